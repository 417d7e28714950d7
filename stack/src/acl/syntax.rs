//! One rule as text.
//!
//! ```text
//! permit|deny [PROTOCOL] [from [PREFIX] [port PORTS]] [to [PREFIX] [port PORTS]]
//! @PREFIX PREFIX FIRST : LAST FIRST : LAST PROTOCOL/MASK [FLAGS/MASK] [permit|deny]
//! ```

use std::iter::Peekable;
use std::ops::RangeInclusive;
use std::str::SplitWhitespace;

use super::rule::{Action, End, PROTOCOLS, Rule};
use crate::lines::{self, expected};
use crate::net::transit::protocol_has_ports;

const PORTS: &str = "a port from 0 to 65535, or a rising range such as 1024-65535";

type Words<'t> = Peekable<SplitWhitespace<'t>>;

pub fn rule(line: &str) -> Result<Rule, String> {
    let line = line.to_ascii_lowercase();
    let rule = match line.strip_prefix('@') {
        Some(rest) => classbench(&mut rest.split_whitespace().peekable())?,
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
    let protocol = words.next_if(|word| !["from", "to"].contains(word));
    let protocol = protocol.filter(|word| *word != "any").map(named_protocol).transpose()?;
    let (source, destination) = (plain_end(words, "from")?, plain_end(words, "to")?);
    if let Some(word) = words.next() {
        return Err(expected("`from`, then `to`, then the end of the line", Some(word)));
    }
    let has_ports = source.ports.is_some() || destination.ports.is_some();
    if has_ports && protocol.is_some_and(|protocol| !protocol_has_ports(protocol)) {
        return Err("that protocol has no ports: leave them out".into());
    }
    Ok(Rule { action, protocol, source, destination })
}

fn plain_end(words: &mut Words, keyword: &str) -> Result<End, String> {
    let mut end = End::default();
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

/// ClassBench's rules have no action. As in DPDK's l3fwd, they deny.
fn classbench(words: &mut Words) -> Result<Rule, String> {
    let mut prefix = || {
        // Its generator leaves host bits set.
        let word = words.next();
        word.and_then(lines::subnet).map_or_else(|| lines::prefix(word), |net| Ok(net.trunc()))
    };
    let (from, to) = (prefix()?, prefix()?);
    let source = End { prefix: Some(from), ports: classbench_ports(words)? };
    let destination = End { prefix: Some(to), ports: classbench_ports(words)? };
    let word = words.next();
    let protocol = match word.and_then(masked) {
        Some((_, 0)) => None,
        Some((protocol @ 0..=0xff, 0xff)) => Some(protocol as u8),
        _ => return Err(expected("a protocol such as 0x06/0xFF, or 0x00/0x00 for any", word)),
    };
    words.next_if(|flags| masked(flags).is_some());
    let action = words.next_if(|word| action(word).is_some()).and_then(action);
    match words.next() {
        None => Ok(Rule { action: action.unwrap_or(Action::Deny), protocol, source, destination }),
        word => Err(expected("`permit`, `deny` or the end of the line", word)),
    }
}

/// `FIRST : LAST`, with or without the spaces.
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

/// The whole range is no condition at all, and so matches packets without ports too.
fn ports(first: &str, last: &str) -> Option<Option<RangeInclusive<u16>>> {
    let range = Some(first.parse().ok()?..=last.parse().ok()?).filter(|it| !it.is_empty())?;
    Some(Some(range).filter(|range| *range != (0..=u16::MAX)))
}

fn masked(word: &str) -> Option<(u16, u16)> {
    let number = |text: &str| match text.strip_prefix("0x") {
        Some(hex) => u16::from_str_radix(hex, 16).ok(),
        None => text.parse().ok(),
    };
    word.split_once('/').and_then(|(value, mask)| number(value).zip(number(mask)))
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
