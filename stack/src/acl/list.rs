//! The rules in their order, and what finds the first that matches.

use super::classifier::Classifier;
use super::rule::{Action, Rule, RuleReport};
use super::syntax;
use crate::lines::{self, Refusal};

const MOST_RULES: usize = 250_000;

pub struct Acl {
    pub(super) rules: Vec<Rule>,
    /// The rules' actions alone, which stay in the cache.
    pub(super) actions: Vec<Action>,
    /// For IPv4, and for IPv6.
    pub(super) classifiers: [Classifier; 2],
}

impl Acl {
    /// Each line is a rule in our format or in ClassBench's.
    pub fn parse(text: &str) -> Result<Self, Refusal> {
        let mut rules = Vec::new();
        for (number, line) in lines::numbered(text) {
            let refusal = Refusal::at(number);
            if rules.len() == MOST_RULES {
                return Err(refusal(format!("an ACL may have {MOST_RULES} rules: load fewer")));
            }
            rules.push(syntax::rule(line).map_err(refusal)?);
        }
        if rules.is_empty() {
            let reason = "there is no rule in it: `fastsock acl clear` removes an ACL";
            return Err(reason.to_owned().into());
        }
        let classifiers = [false, true].map(|is_ipv6| Classifier::new(&rules, is_ipv6));
        Ok(Self { actions: rules.iter().map(|rule| rule.action).collect(), rules, classifiers })
    }

    pub fn rule_count(&self) -> usize {
        self.rules.len()
    }

    /// `index` counts from 0.
    pub fn report(&self, index: usize, hits: u64) -> RuleReport {
        self.rules[index].report(index + 1, hits)
    }
}
