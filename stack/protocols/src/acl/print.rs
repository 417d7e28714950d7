//! A rule as a row of `fastsock show acl`, and as the line that `syntax` reads.

use std::fmt::{self, Display, Formatter};
use std::ops::RangeInclusive;

use serde::Serialize;

use super::ethernet::LLC;
use super::icmp::IcmpMatch;
use super::rule::{Action, Endpoint, Flags, PROTOCOLS, Rule};

/// The field names are those of `fastsock show acl --json`.
#[derive(Debug, Serialize)]
pub struct RuleReport {
    /// The rule's number, counted from 1.
    pub rule: usize,
    action: Action,
    protocol: String,
    source: String,
    source_ports: String,
    destination: String,
    destination_ports: String,
    flags: String,
    icmp_type: String,
    pub hits: u64,
    /// The rule as `fastsock acl load` reads it.
    line: String,
}

impl Rule {
    pub(super) fn report(&self, number: usize, hits: u64) -> RuleReport {
        let or_any = |text: Option<String>| text.unwrap_or_else(|| "any".to_owned());
        let prefix = |end: &Endpoint| or_any(end.prefix.map(|prefix| prefix.to_string()));
        let ports = |end: &Endpoint| or_any(end.ports.as_ref().map(port_range));
        let ethertype = self.ethertype.map(|it| format!("ethertype:{}", ethertype_name(it)));
        RuleReport {
            rule: number,
            action: self.action,
            protocol: or_any(ethertype.or(self.protocol.map(protocol_name))),
            source: prefix(&self.source),
            source_ports: ports(&self.source),
            destination: prefix(&self.destination),
            destination_ports: ports(&self.destination),
            flags: or_any(self.flags.map(|flags| flags.to_string())),
            icmp_type: or_any(self.icmp.map(IcmpMatch::brief)),
            hits,
            line: self.to_string(),
        }
    }
}

impl Display for Rule {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        let action = if self.action == Action::Permit { "permit" } else { "deny" };
        let ends = [&self.source, &self.destination];
        // Only ClassBench's format can give ports for a protocol that has none.
        if let (Some(protocol), [Some(from), Some(to)]) = (self.protocol, ends.map(|it| it.prefix))
            && self.has_impossible_ports()
        {
            let [(a, b), (c, d)] =
                ends.map(|end| end.ports.clone().unwrap_or(0..=u16::MAX).into_inner());
            return write!(formatter, "@{from} {to} {a}:{b} {c}:{d} {protocol:#04x}/0xff {action}");
        }
        formatter.write_str(action)?;
        if let Some(ethertype) = self.ethertype {
            write!(formatter, " ethertype {}", ethertype_name(ethertype))?;
        }
        if let Some(protocol) = self.protocol {
            write!(formatter, " {}", protocol_name(protocol))?;
        }
        for (keyword, end) in ["from", "to"].into_iter().zip(ends) {
            match end.prefix {
                Some(prefix) => write!(formatter, " {keyword} {prefix}")?,
                None if end.ports.is_some() => write!(formatter, " {keyword}")?,
                None => {}
            }
            if let Some(ports) = &end.ports {
                write!(formatter, " port {}", port_range(ports))?;
            }
        }
        if let Some(icmp) = self.icmp {
            write!(formatter, " {icmp}")?;
        }
        match self.flags {
            Some(flags @ Flags::Established) => write!(formatter, " {flags}"),
            Some(flags) => write!(formatter, " flags {flags}"),
            None => Ok(()),
        }
    }
}

impl Display for Flags {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        match self {
            Self::Established => formatter.write_str("established"),
            Self::Masked { value, mask } => write!(formatter, "{value:#04x}/{mask:#04x}"),
        }
    }
}

fn port_range(ports: &RangeInclusive<u16>) -> String {
    match ports.clone().into_inner() {
        (first, last) if first == last => first.to_string(),
        (first, last) => format!("{first}-{last}"),
    }
}

fn protocol_name(number: u8) -> String {
    let named = PROTOCOLS.iter().find(|(_, known)| *known == number);
    named.map_or_else(|| number.to_string(), |(name, _)| (*name).to_owned())
}

fn ethertype_name(ethertype: u16) -> String {
    if ethertype == LLC { "llc".to_owned() } else { format!("{ethertype:#06x}") }
}
