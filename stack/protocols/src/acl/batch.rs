//! The 5-tuples of a batch of packets of one IP version, stored as one array for each field.

use std::net::IpAddr;

use super::rule::{Details, FIELDS, NO_PORT, Tuple, UNKNOWN_PORT, UNKNOWN_PROTOCOL};
use crate::net::ip;
use crate::net::transit::{EXTENSIONS, Transit, protocol_has_ports};
use crate::util::range_map::BATCH;

const TCP_FLAGS_AT: usize = 13;

/// Which protocols' [`Details`] the rules test.
#[derive(Clone, Copy)]
pub(super) struct Reads {
    pub tcp_flags: bool,
    pub icmp_types: bool,
}

impl Reads {
    #[inline(always)]
    pub(super) fn any(self) -> bool {
        self.tcp_flags | self.icmp_types
    }
}

pub(super) struct Batch {
    /// The fields that fit 32 bits, which is all but IPv6 addresses. Those are in `wide`.
    narrow: [[u32; BATCH]; FIELDS],
    wide: [[u128; BATCH]; 2],
    /// Filled in only as far as `reads` says.
    details: [Option<Details>; BATCH],
    /// Each packet's index among the frames that are being filtered.
    positions: [u8; BATCH],
    count: usize,
    is_ipv6: bool,
    reads: Reads,
}

impl Batch {
    pub(super) fn new(is_ipv6: bool, reads: Reads) -> Self {
        let (narrow, wide) = ([[0; _]; _], [[0; _]; _]);
        Self { narrow, wide, details: [None; _], positions: [0; _], count: 0, is_ipv6, reads }
    }

    pub(super) fn clear(&mut self) {
        self.count = 0;
    }

    /// Adds a packet. Returns `None` if it is truncated before the ports, flags or type that the
    /// rules need.
    #[inline(always)]
    pub(super) fn push(&mut self, position: usize, packet: &Transit) -> Option<()> {
        let (ports, protocol) = match packet.transport {
            Some(_) if packet.has_ports() => {
                (packet.ports()?.map(u32::from), packet.protocol.into())
            }
            Some(_) => ([NO_PORT; 2], packet.protocol.into()),
            None => later_fragment_fields(packet.protocol, self.is_ipv6),
        };
        let index = self.count % BATCH;
        if self.reads.any() {
            self.details[index] = match (packet.transport, packet.protocol) {
                (Some(tcp), ip::TCP) if self.reads.tcp_flags => Some([*tcp.get(TCP_FLAGS_AT)?, 0]),
                (Some(icmp), ip::ICMP | ip::ICMPV6) if self.reads.icmp_types => {
                    Some(*icmp.first_chunk()?)
                }
                _ => None,
            };
        }
        for (field, address) in [packet.source, packet.destination].into_iter().enumerate() {
            match address {
                IpAddr::V4(address) => self.narrow[field][index] = address.to_bits(),
                IpAddr::V6(address) => self.wide[field][index] = address.to_bits(),
            }
            self.narrow[2 + field][index] = ports[field];
        }
        self.narrow[4][index] = protocol;
        (self.positions[index], self.count) = (position as u8, index + 1);
        Some(())
    }

    pub(super) fn positions(&self) -> &[u8] {
        &self.positions[..self.count]
    }

    pub(super) fn narrow(&self, field: usize) -> &[u32] {
        &self.narrow[field][..self.count]
    }

    pub(super) fn wide(&self, field: usize) -> &[u128] {
        &self.wide[field][..self.count]
    }

    pub(super) fn details(&self, index: usize) -> Option<Details> {
        self.details[index]
    }

    pub(super) fn tuple(&self, index: usize) -> Tuple {
        std::array::from_fn(|field| match self.wide.get(field).filter(|_| self.is_ipv6) {
            Some(addresses) => addresses[index],
            None => self.narrow[field][index].into(),
        })
    }
}

/// The ports and protocol to match a non-first fragment with. In IPv6, `protocol` is only the
/// header after the fragment header, so it may be another extension header.
#[cold]
fn later_fragment_fields(protocol: u8, is_ipv6: bool) -> ([u32; 2], u32) {
    if is_ipv6 && EXTENSIONS.contains(&protocol) {
        return ([UNKNOWN_PORT; 2], UNKNOWN_PROTOCOL);
    }
    ([if protocol_has_ports(protocol) { UNKNOWN_PORT } else { NO_PORT }; 2], protocol.into())
}
