//! A rule, and the range of 5-tuples that it matches.

use std::ops::RangeInclusive;

use ipnet::IpNet;
use serde::Serialize;

use super::icmp::IcmpMatch;
use crate::net::ip;
use crate::net::transit::protocol_has_ports;

pub(super) const PROTOCOLS: [(&str, u8); 7] = [
    ("icmp", ip::ICMP),
    ("tcp", ip::TCP),
    ("udp", ip::UDP),
    ("gre", 47),
    ("esp", 50),
    ("icmpv6", ip::ICMPV6),
    ("sctp", ip::SCTP),
];

/// The port value for a protocol without ports. Only a rule for any port matches it.
pub(super) const NO_PORT: u32 = 1 << 16;
/// The port and protocol values for a non-first fragment, which does not carry them. Each is one
/// above its field's maximum in [`TupleRange::full`].
pub(super) const UNKNOWN_PORT: u32 = NO_PORT + 1;
pub(super) const UNKNOWN_PROTOCOL: u32 = 1 << 8;
pub(super) const FIELDS: usize = 5;
/// The addresses come first in a tuple. They are the fields that every fragment carries.
pub(super) const ADDRESS_FIELDS: usize = 2;
const ACK_OR_RST: u8 = 0x14;

/// The source and destination addresses, the two ports, and the protocol.
pub(super) type Tuple = [u128; FIELDS];

/// What rules test beyond the tuple: TCP's flags and a zero, or ICMP's type and code.
pub(super) type Details = [u8; 2];

/// The tuples whose every field lies between `min` and `max`, inclusive.
#[derive(Clone, Copy, Debug)]
pub(super) struct TupleRange {
    pub min: Tuple,
    pub max: Tuple,
    /// Whether an unknown port or protocol matches even if the rule restricts that field. It does
    /// for a `permit` and not for a `deny`, so that all fragments of a permitted datagram pass.
    pub matches_unknown: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Action {
    Permit,
    Deny,
}

/// One rule. A condition that is `None` matches anything.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Rule {
    pub action: Action,
    pub protocol: Option<u8>,
    pub source: Endpoint,
    pub destination: Endpoint,
    pub flags: Option<Flags>,
    pub icmp: Option<IcmpMatch>,
    /// If set, the rule is for frames that are not IP, and has no other condition.
    pub ethertype: Option<u16>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Endpoint {
    pub prefix: Option<IpNet>,
    pub ports: Option<RangeInclusive<u16>>,
}

/// A test of TCP's flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flags {
    /// ACK or RST is set, as in every segment but the one that opens a connection.
    Established,
    Masked {
        value: u8,
        mask: u8,
    },
}

impl TupleRange {
    pub(super) fn full(is_ipv6: bool) -> Self {
        let (address, port) = (if is_ipv6 { u128::MAX } else { u32::MAX.into() }, NO_PORT.into());
        let max = [address, address, port, port, u8::MAX.into()];
        Self { min: [0; FIELDS], max, matches_unknown: true }
    }

    pub(super) fn bounding(self, other: Self) -> Self {
        Self {
            min: std::array::from_fn(|field| self.min[field].min(other.min[field])),
            max: std::array::from_fn(|field| self.max[field].max(other.max[field])),
            matches_unknown: self.matches_unknown || other.matches_unknown,
        }
    }
}

impl Rule {
    pub(super) fn deny_all() -> Self {
        let (protocol, source, destination, flags, icmp, ethertype) = Default::default();
        Self { action: Action::Deny, protocol, source, destination, flags, icmp, ethertype }
    }

    /// The tuples that the rule matches. `None` if it does not apply to that IP version.
    pub(super) fn range(&self, is_ipv6: bool) -> Option<TupleRange> {
        self.ethertype.is_none().then_some(())?;
        let matches_unknown = self.action == Action::Permit;
        let mut range = TupleRange { matches_unknown, ..TupleRange::full(is_ipv6) };
        let mut narrow = |field: usize, min, max| {
            (range.min[field], range.max[field]) = (min, max);
        };
        for (field, end) in [&self.source, &self.destination].into_iter().enumerate() {
            if let Some(prefix) = end.prefix {
                (prefix.addr().is_ipv6() == is_ipv6).then_some(())?;
                narrow(field, ip::bits(prefix.network()), ip::bits(prefix.broadcast()));
            }
            if let Some(ports) = &end.ports {
                narrow(2 + field, (*ports.start()).into(), (*ports.end()).into());
            }
        }
        self.protocol.inspect(|&protocol| narrow(4, protocol.into(), protocol.into()));
        Some(range)
    }

    /// Tests a packet that matches the rule's tuples. `details` is `None` for a non-first fragment.
    #[inline]
    pub(super) fn matches_details(&self, details: Option<Details>) -> bool {
        match (self.flags, self.icmp, details) {
            (None, None, _) => true,
            (_, _, None) => self.action == Action::Permit,
            (Some(Flags::Established), _, Some([flags, _])) => flags & ACK_OR_RST != 0,
            (Some(Flags::Masked { value, mask }), _, Some([flags, _])) => flags & mask == value,
            (None, Some(icmp), Some(details)) => icmp.matches(details),
        }
    }

    pub(super) fn matches_all_ip(&self) -> bool {
        *self == Self { action: self.action, ..Self::deny_all() }
    }

    /// Whether the rule names ports for a protocol that has none, and so matches nothing.
    pub(super) fn has_impossible_ports(&self) -> bool {
        let has_ports = self.source.ports.is_some() || self.destination.ports.is_some();
        has_ports && self.protocol.is_some_and(|protocol| !protocol_has_ports(protocol))
    }
}
