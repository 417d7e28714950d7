//! A rule, and the box of 5-tuples that it matches.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;
use serde::Serialize;

use crate::net::ip;
use crate::net::transit::protocol_has_ports;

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
/// What a later fragment has in place of what only the first one shows. Each is one past the most
/// that [`Area::everything`] has.
pub const UNKNOWN_PORT: u32 = NO_PORT + 1;
pub const UNKNOWN_PROTOCOL: u32 = 1 << 8;
pub const FIELDS: usize = 5;
/// The fields that every fragment shows come first.
pub const ADDRESS_FIELDS: usize = 2;
const ACK_OR_RST: u8 = 0x14;

/// The source and destination addresses, the two ports, and the protocol.
pub type Tuple = [u128; FIELDS];

/// Both corners are inside.
#[derive(Clone, Copy, Debug)]
pub struct Area {
    pub least: Tuple,
    pub most: Tuple,
    /// Whether an unknown port or protocol is inside, even if the field is narrowed. It is for a
    /// `permit` and not for a `deny`, so that all fragments of a permitted datagram pass.
    pub holds_unknown: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Permit,
    Deny,
}

/// `None` matches anything.
#[derive(Debug, PartialEq, Eq)]
pub struct Rule {
    pub action: Action,
    pub protocol: Option<u8>,
    pub source: End,
    pub destination: End,
    pub flags: Option<Flags>,
    /// With this, the rule is for frames that are not IP, and has no other condition.
    pub ethertype: Option<u16>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct End {
    pub prefix: Option<IpNet>,
    pub ports: Option<RangeInclusive<u16>>,
}

/// A test of TCP's flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flags {
    /// ACK or RST is set, as in every segment but the one that opens a connection.
    Established,
    Masked {
        value: u8,
        mask: u8,
    },
}

impl Area {
    pub fn everything(is_ipv6: bool) -> Self {
        let (address, port) = (if is_ipv6 { u128::MAX } else { u32::MAX.into() }, NO_PORT.into());
        let most = [address, address, port, port, u8::MAX.into()];
        Self { least: [0; FIELDS], most, holds_unknown: true }
    }

    pub fn around(self, other: Self) -> Self {
        Self {
            least: std::array::from_fn(|field| self.least[field].min(other.least[field])),
            most: std::array::from_fn(|field| self.most[field].max(other.most[field])),
            holds_unknown: self.holds_unknown || other.holds_unknown,
        }
    }
}

impl Rule {
    pub fn deny_all() -> Self {
        let (protocol, source, destination, flags, ethertype) = Default::default();
        Self { action: Action::Deny, protocol, source, destination, flags, ethertype }
    }

    /// `None` if the rule is not for that IP version.
    pub fn area(&self, is_ipv6: bool) -> Option<Area> {
        self.ethertype.is_none().then_some(())?;
        let holds_unknown = self.action == Action::Permit;
        let mut area = Area { holds_unknown, ..Area::everything(is_ipv6) };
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

    /// `flags` is `None` in a later fragment.
    #[inline]
    pub fn matches_flags(&self, flags: Option<u8>) -> bool {
        match (self.flags, flags) {
            (None, _) => true,
            (Some(_), None) => self.action == Action::Permit,
            (Some(Flags::Established), Some(flags)) => flags & ACK_OR_RST != 0,
            (Some(Flags::Masked { value, mask }), Some(flags)) => flags & mask == value,
        }
    }

    pub fn matches_all_ip(&self) -> bool {
        *self == Self { action: self.action, ..Self::deny_all() }
    }

    /// Whether it names ports of a protocol that has none, and so matches nothing.
    pub fn has_impossible_ports(&self) -> bool {
        let has_ports = self.source.ports.is_some() || self.destination.ports.is_some();
        has_ports && self.protocol.is_some_and(|protocol| !protocol_has_ports(protocol))
    }
}

pub fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}
