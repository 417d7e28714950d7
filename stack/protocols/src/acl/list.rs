//! An ACL: its rules in order, and the classifiers that find the first match.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::batch::Reads;
use super::classifier::Classifier;
use super::print::RuleReport;
use super::rule::{Action, NO_PORT, Rule};
use super::syntax;
use crate::net::ip;
use crate::net::transit::{EXTENSIONS, Transit};
use crate::util::lines::{self, Refusal};

const MAX_RULES: usize = 250_000;

pub struct Acl {
    pub(super) rules: Vec<Rule>,
    /// A compact copy of the rules' actions, small enough to stay in the cache.
    pub(super) actions: Vec<Action>,
    /// One classifier for IPv4, and one for IPv6.
    pub(super) classifiers: [Classifier; 2],
    /// The first rule for each EtherType that any rule names.
    pub(super) by_ethertype: BTreeMap<u16, u32>,
    pub(super) reads: Reads,
    /// Whether any rule's protocol is an IPv6 extension header.
    pub(super) names_extensions: bool,
    pub loaded: Loaded,
}

/// What the user should know about how an ACL file was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loaded {
    /// The number of rules in the file, without the implicit `deny`.
    pub rules: usize,
    /// The file had only `permit` rules, so a `deny` was appended.
    pub has_implicit_deny: bool,
    /// The file ends with `permit` rules that have no effect, since unmatched packets pass too.
    pub has_idle_permits: bool,
    /// The number of ClassBench rules that deny regardless of flags, because their flag masks have
    /// no known meaning.
    pub unknown_masks: usize,
}

impl Acl {
    /// Parses one rule from each line, in our format or in ClassBench's.
    pub fn parse(text: &str) -> Result<Self, Refusal> {
        let (mut rules, mut unknown_masks) = (Vec::new(), 0);
        for (number, line) in lines::numbered(text) {
            let refusal = Refusal::at(number);
            let rule = syntax::rule(line, &mut unknown_masks).map_err(&refusal)?;
            // Printing a full list adds its implicit `deny`, and the result must load again.
            if rules.len() >= MAX_RULES + usize::from(rule == Rule::deny_all()) {
                return Err(refusal(format!("an ACL may have {MAX_RULES} rules: load fewer")));
            }
            rules.push(rule);
        }
        if rules.is_empty() {
            let reason = "there is no rule in it: `fastsock acl clear` removes an ACL";
            return Err(reason.to_owned().into());
        }
        let loaded = Loaded::of(&rules, unknown_masks);
        rules.extend(loaded.has_implicit_deny.then(Rule::deny_all));
        let mut by_ethertype = BTreeMap::new();
        for (index, rule) in (0..).zip(&rules) {
            if let Some(ethertype) = rule.ethertype {
                by_ethertype.entry(ethertype).or_insert(index);
            }
        }
        Ok(Self {
            actions: rules.iter().map(|rule| rule.action).collect(),
            classifiers: [false, true].map(|is_ipv6| Classifier::new(&rules, is_ipv6)),
            by_ethertype,
            reads: Reads {
                tcp_flags: rules.iter().any(|rule| rule.flags.is_some()),
                icmp_types: rules.iter().any(|rule| rule.icmp.is_some()),
            },
            names_extensions: (rules.iter().filter_map(|rule| rule.protocol))
                .any(|protocol| EXTENSIONS.contains(&protocol)),
            rules,
            loaded,
        })
    }

    /// The first rule that matches an IPv6 packet when one of its extension headers is taken as its
    /// protocol.
    pub(super) fn first_by_extension(&self, ipv6: &[u8]) -> Option<u32> {
        let mut seen = [false; 256];
        let packet = Transit::walk_v6(ipv6, |number| seen[usize::from(number)] = true)?;
        let ([from, to], port) =
            ([packet.source, packet.destination].map(ip::bits), NO_PORT.into());
        let first =
            |number: u8| self.classifiers[1].first_match(&[from, to, port, port, number.into()]);
        EXTENSIONS.into_iter().filter(|number| seen[usize::from(*number)]).filter_map(first).min()
    }

    /// The number of rules, including the implicit `deny`.
    pub fn rule_count(&self) -> usize {
        self.rules.len()
    }

    /// The report for one rule. `index` counts from 0.
    pub fn report(&self, index: usize, hits: u64) -> RuleReport {
        self.rules[index].report(index + 1, hits)
    }
}

impl Loaded {
    fn of(rules: &[Rule], unknown_masks: usize) -> Self {
        let is_permit = |rule: &Rule| rule.action == Action::Permit;
        let is_open = !rules.iter().any(Rule::matches_all_ip);
        let has_implicit_deny = is_open && rules.iter().all(is_permit);
        let last_for_ip = rules.iter().rfind(|rule| rule.ethertype.is_none());
        let has_idle_permits = is_open && !has_implicit_deny && last_for_ip.is_some_and(is_permit);
        Self { rules: rules.len(), has_implicit_deny, has_idle_permits, unknown_masks }
    }
}

impl PartialEq for Acl {
    fn eq(&self, other: &Self) -> bool {
        self.rules == other.rules
    }
}

/// Prints the rules in the format that [`Acl::parse`] reads.
impl fmt::Display for Acl {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.rules.iter().try_for_each(|rule| writeln!(formatter, "{rule}"))
    }
}

impl fmt::Debug for Acl {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Acl").field("rules", &self.rules.len()).finish_non_exhaustive()
    }
}
