//! Parses one rule.
//!
//! ```text
//! permit|deny [PROTOCOL] [from [PREFIX] [port PORTS]] [to [PREFIX] [port PORTS]]
//!     [established | flags VALUE/MASK | type TYPE [code CODE]]
//! permit|deny ethertype NUMBER|llc
//! @PREFIX PREFIX FIRST : LAST FIRST : LAST PROTOCOL/MASK [FLAGS/MASK] [permit|deny]
//! ```

use std::iter::Peekable;
use std::ops::RangeInclusive;
use std::str::SplitWhitespace;

use super::ethernet::{self, LLC, MIN_ETHERTYPE};
use super::icmp::IcmpMatch;
use super::rule::{Action, Endpoint, Flags, PROTOCOLS, Rule};
use crate::net::ip;
use crate::util::lines::{self, expected};

const MAX_RULE_LEN: usize = 4096;
const PORTS: &str = "a port from 0 to 65535, or a rising range such as 1024-65535";
/// The names of TCP's flags, from the lowest bit up.
const FLAG_NAMES: [&str; 8] = ["fin", "syn", "rst", "psh", "ack", "urg", "ece", "cwr"];

type Words<'t> = Peekable<SplitWhitespace<'t>>;

/// Parses one line. Increments `unknown_masks` for a ClassBench `deny` whose flag mask is ignored.
pub(super) fn rule(line: &str, unknown_masks: &mut usize) -> Result<Rule, String> {
    if line.len() > MAX_RULE_LEN {
        return Err(format!("a rule may have {MAX_RULE_LEN} bytes: put each on a line of its own"));
    }
    let line = line.to_ascii_lowercase();
    let rule = match line.strip_prefix('@') {
        Some(rest) => classbench(&mut rest.split_whitespace().peekable(), unknown_masks)?,
        None => plain(&mut line.split_whitespace().peekable())?,
    };
    match (rule.source.prefix, rule.destination.prefix) {
        (Some(from), Some(to)) if from.addr().is_ipv4() != to.addr().is_ipv4() => {
            Err(format!("{from} and {to} are of different IP versions: write a rule for each"))
        }
        _ => Ok(rule),
    }
}

fn plain(words: &mut Words) -> Result<Rule, String> {
    let word = words.next();
    let action = word.and_then(action).ok_or_else(|| expected("`permit` or `deny`", word))?;
    if words.next_if_eq(&"ethertype").is_some() {
        return Ok(Rule { action, ethertype: Some(ethertype(words)?), ..Rule::deny_all() });
    }
    let protocol = words.next_if(|word| !["from", "to", "type"].contains(word));
    let protocol = protocol.filter(|word| *word != "any").map(named_protocol).transpose()?;
    // nftables has the type right after the protocol, and other tools after the addresses.
    let early_icmp = plain_icmp(words, protocol)?;
    let (source, destination) = (plain_endpoint(words, "from")?, plain_endpoint(words, "to")?);
    let flags = plain_flags(words)?;
    let icmp = if early_icmp.is_some() { early_icmp } else { plain_icmp(words, protocol)? };
    if let Some(word) = words.next() {
        let rest =
            "`from`, then `to`, then `established`, `flags` or `type`, then the end of the line";
        return Err(expected(rest, Some(word)));
    }
    let rule = Rule { action, protocol, source, destination, flags, icmp, ethertype: None };
    if rule.has_impossible_ports() {
        return Err("that protocol has no ports: leave them out".into());
    }
    if flags.is_some() && protocol != Some(ip::TCP) {
        return Err("only TCP has flags: put `tcp` after the action".into());
    }
    Ok(rule)
}

fn plain_flags(words: &mut Words) -> Result<Option<Flags>, String> {
    if words.next_if_eq(&"flags").is_none() {
        return Ok(words.next_if_eq(&"established").map(|_| Flags::Established));
    }
    let word = words.next();
    let halves = word.and_then(|word| word.split_once('/'));
    match halves.and_then(|(value, mask)| flag_bits(value).zip(flag_bits(mask))) {
        Some((value, mask)) if value & !mask == 0 => Ok(masked_flags(value, mask)),
        _ => Err(expected("TCP's flags within their mask, such as syn/syn,ack or 0x02/0x12", word)),
    }
}

/// Parses a number, or names with commas between them.
fn flag_bits(word: &str) -> Option<u8> {
    let bit = |name| FLAG_NAMES.iter().position(|known| *known == name).map(|bit| 1 << bit);
    match number(word) {
        Some(bits) => bits.try_into().ok(),
        None => word.split(',').try_fold(0, |bits, name| Some(bits | bit(name)?)),
    }
}

fn plain_icmp(words: &mut Words, protocol: Option<u8>) -> Result<Option<IcmpMatch>, String> {
    if words.next_if_eq(&"type").is_none() {
        return Ok(None);
    }
    let icmp = IcmpMatch::of_type(protocol, words.next())?;
    if words.next_if_eq(&"code").is_some() {
        icmp.with_code(words.next()).map(Some)
    } else {
        Ok(Some(icmp))
    }
}

fn ethertype(words: &mut Words) -> Result<u16, String> {
    let word = words.next();
    // `0x` is required: other tools read a bare EtherType as hexadecimal, so it would be ambiguous.
    let ethertype = match (word, word.filter(|it| it.starts_with("0x")).and_then(number)) {
        (Some("llc"), _) => LLC,
        (_, Some(ethertype)) if ethernet::is_ip_or_vlan(ethertype) => {
            return Err(
                "IP packets, tagged or not, take the other rules: write one of those".into()
            );
        }
        (_, Some(ethertype @ MIN_ETHERTYPE..)) => ethertype,
        _ => return Err(expected("an EtherType from 0x0600 to 0xffff, or `llc`", word)),
    };
    words.next().map_or(Ok(ethertype), |word| Err(expected("the end of the line", Some(word))))
}

fn plain_endpoint(words: &mut Words, keyword: &str) -> Result<Endpoint, String> {
    let mut end = Endpoint::default();
    if words.next_if_eq(&keyword).is_none() {
        return Ok(end);
    }
    if words.peek() != Some(&"port") && words.next_if_eq(&"any").is_none() {
        end.prefix = Some(lines::prefix(words.next())?);
    }
    if words.next_if_eq(&"port").is_some() && words.next_if_eq(&"any").is_none() {
        let word = words.next().ok_or_else(|| expected(PORTS, None))?;
        let (first, last) = word.split_once('-').unwrap_or((word, word));
        end.ports = ports(first, last).ok_or_else(|| expected(PORTS, Some(word)))?;
    }
    Ok(end)
}

/// Parses a ClassBench rule. That format has no action, so the default is `deny`, as in DPDK's
/// l3fwd.
fn classbench(words: &mut Words, unknown_masks: &mut usize) -> Result<Rule, String> {
    let mut prefix = || {
        // ClassBench's generator leaves host bits set.
        let word = words.next();
        word.and_then(lines::subnet).map_or_else(|| lines::prefix(word), |net| Ok(net.trunc()))
    };
    let (from, to) = (prefix()?, prefix()?);
    let source = Endpoint { prefix: Some(from), ports: classbench_ports(words)? };
    let destination = Endpoint { prefix: Some(to), ports: classbench_ports(words)? };
    let word = words.next();
    let protocol = match word.and_then(masked) {
        Some((_, 0)) => None,
        Some((protocol @ 0..=0xff, 0xff)) => Some(protocol as u8),
        _ => return Err(expected("a protocol such as 0x06/0xFF, or 0x00/0x00 for any", word)),
    };
    let flags = words.next_if(|flags| masked(flags).is_some()).and_then(masked);
    let action = words.next_if(|word| action(word).is_some()).and_then(action);
    let action = action.unwrap_or(Action::Deny);
    if let Some(word) = words.next() {
        return Err(expected("`permit`, `deny` or the end of the line", Some(word)));
    }
    // The format does not define the flags field. Its seed files put TCP's flags in the high byte.
    let (value, mask) = flags.unwrap_or_default();
    let flags = match mask.to_be_bytes() {
        [0, 0] => None,
        [mask, 0] if protocol == Some(ip::TCP) => masked_flags(value.to_be_bytes()[0], mask),
        _ if action == Action::Deny => {
            *unknown_masks += 1;
            None
        }
        _ => {
            let known = "only TCP's flags in the high byte are known, as in 0x1000/0x1000 for ACK";
            return Err(format!(
                "the mask {mask:#06x} cannot be tested: {known}. Write that, or none"
            ));
        }
    };
    Ok(Rule { action, protocol, source, destination, flags, icmp: None, ethertype: None })
}

/// Parses `FIRST : LAST`, with or without the spaces.
fn classbench_ports(words: &mut Words) -> Result<Option<RangeInclusive<u16>>, String> {
    const RANGE: &str = "a rising range of ports such as `0 : 65535`";
    let mut range = String::new();
    while !range.contains(':') || range.ends_with(':') {
        let word = words.next().ok_or_else(|| expected(RANGE, None))?;
        if !(range.is_empty() || range.ends_with(':') || word.starts_with(':')) {
            return Err(expected(RANGE, Some(&range)));
        }
        range += word;
    }
    let ports = range.split_once(':').and_then(|(first, last)| ports(first, last));
    ports.ok_or_else(|| expected(RANGE, Some(&range)))
}

/// Parses a port range. The full range gives `Some(None)`: it is no condition at all, and so also
/// matches packets without ports.
fn ports(first: &str, last: &str) -> Option<Option<RangeInclusive<u16>>> {
    let range = Some(first.parse().ok()?..=last.parse().ok()?).filter(|it| !it.is_empty())?;
    Some(Some(range).filter(|range| *range != (0..=u16::MAX)))
}

fn masked(word: &str) -> Option<(u16, u16)> {
    word.split_once('/').and_then(|(value, mask)| number(value).zip(number(mask)))
}

fn number(word: &str) -> Option<u16> {
    match word.strip_prefix("0x") {
        Some(hex) => u16::from_str_radix(hex, 16).ok(),
        None => word.parse().ok(),
    }
}

/// `None` if the mask tests nothing.
fn masked_flags(value: u8, mask: u8) -> Option<Flags> {
    (mask != 0).then_some(Flags::Masked { value: value & mask, mask })
}

fn action(word: &str) -> Option<Action> {
    match word {
        "permit" => Some(Action::Permit),
        "deny" => Some(Action::Deny),
        _ => None,
    }
}

fn named_protocol(word: &str) -> Result<u8, String> {
    let named = PROTOCOLS.iter().find(|(name, _)| *name == word).map(|(_, number)| *number);
    named.or(word.parse().ok()).ok_or_else(|| {
        let names = PROTOCOLS.map(|(name, _)| name).join(", ");
        expected(&format!("`from`, `to` or a protocol ({names}, any, or 0 to 255)"), Some(word))
    })
}
