//! A rule, and the box of 5-tuples that it matches.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;
use serde::Serialize;

use crate::net::ip;

pub const PROTOCOLS: [(&str, u8); 7] = [
    ("icmp", ip::ICMP),
    ("tcp", ip::TCP),
    ("udp", ip::UDP),
    ("gre", 47),
    ("esp", 50),
    ("icmpv6", ip::ICMPV6),
    ("sctp", ip::SCTP),
];

/// The port of a packet that has none, which only a rule for any port matches.
pub const NO_PORT: u32 = 1 << 16;
pub const FIELDS: usize = 5;

/// The source and destination addresses, the two ports, and the protocol.
pub type Tuple = [u128; FIELDS];

/// Both corners are inside.
#[derive(Clone, Copy, Debug)]
pub struct Area {
    pub least: Tuple,
    pub most: Tuple,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Permit,
    Deny,
}

/// `None` matches anything.
#[derive(Debug)]
pub struct Rule {
    pub action: Action,
    pub protocol: Option<u8>,
    pub source: End,
    pub destination: End,
}

#[derive(Debug, Default)]
pub struct End {
    pub prefix: Option<IpNet>,
    pub ports: Option<RangeInclusive<u16>>,
}

/// The field names are those of `fastsock show acl --json`.
#[derive(Debug, Serialize)]
pub struct RuleReport {
    /// Counted from 1.
    pub rule: usize,
    action: Action,
    protocol: String,
    source: String,
    source_ports: String,
    destination: String,
    destination_ports: String,
    pub hits: u64,
}

impl Area {
    pub fn everything(is_ipv6: bool) -> Self {
        let (address, port) = (if is_ipv6 { u128::MAX } else { u32::MAX.into() }, NO_PORT.into());
        Self { least: [0; FIELDS], most: [address, address, port, port, u8::MAX.into()] }
    }

    pub fn around(self, other: Self) -> Self {
        Self {
            least: std::array::from_fn(|field| self.least[field].min(other.least[field])),
            most: std::array::from_fn(|field| self.most[field].max(other.most[field])),
        }
    }
}

impl Rule {
    /// `None` if the rule is for the other IP version.
    pub fn area(&self, is_ipv6: bool) -> Option<Area> {
        let mut area = Area::everything(is_ipv6);
        let mut narrow = |field: usize, least, most| {
            (area.least[field], area.most[field]) = (least, most);
        };
        for (field, end) in [&self.source, &self.destination].into_iter().enumerate() {
            if let Some(prefix) = end.prefix {
                (prefix.addr().is_ipv6() == is_ipv6).then_some(())?;
                narrow(field, bits(prefix.network()), bits(prefix.broadcast()));
            }
            if let Some(ports) = &end.ports {
                narrow(2 + field, (*ports.start()).into(), (*ports.end()).into());
            }
        }
        self.protocol.inspect(|&protocol| narrow(4, protocol.into(), protocol.into()));
        Some(area)
    }

    pub fn report(&self, number: usize, hits: u64) -> RuleReport {
        let or_any = |text: Option<String>| text.unwrap_or_else(|| "any".to_owned());
        let prefix = |end: &End| or_any(end.prefix.map(|prefix| prefix.to_string()));
        let ports = |end: &End| {
            or_any(end.ports.clone().map(|ports| match ports.into_inner() {
                (first, last) if first == last => first.to_string(),
                (first, last) => format!("{first}-{last}"),
            }))
        };
        let protocol = self.protocol.map(|number| {
            let named = PROTOCOLS.iter().find(|(_, known)| *known == number);
            named.map_or_else(|| number.to_string(), |(name, _)| (*name).to_owned())
        });
        RuleReport {
            rule: number,
            action: self.action,
            protocol: or_any(protocol),
            source: prefix(&self.source),
            source_ports: ports(&self.source),
            destination: prefix(&self.destination),
            destination_ports: ports(&self.destination),
            hits,
        }
    }
}

fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}
