//! Applying an ACL to frames as they come in.

use std::sync::Arc;

use super::Acl;
use super::block::Rows;
use super::rule::{Action, NO_PORT, Tuple, bits};
use crate::counters::{Counter, Counters};
use crate::net::addresses::Addresses;
use crate::net::transit::Transit;
use crate::net::{ETHERNET_HEADER, ETHERTYPE_IPV4, ETHERTYPE_IPV6};
use crate::wire::Frame;

const BATCH: usize = 64;

/// An ACL with one lcore's counts.
pub struct Filter {
    acl: Arc<Acl>,
    hits: Vec<u64>,
    /// Positions in the burst, in rising order.
    dropped: Vec<usize>,
}

#[derive(Clone, Copy)]
enum Probe {
    Exempt,
    /// Headers that hide the ports must not get a packet past the rules.
    Unreadable,
    Begun {
        is_ipv6: bool,
        rows: Rows,
    },
}

impl Filter {
    pub fn new(acl: Arc<Acl>) -> Self {
        Self { hits: vec![0; acl.rule_count()], acl, dropped: Vec::new() }
    }

    /// For each rule, the packets for which it was the first match.
    pub fn hits(&self) -> &[u64] {
        &self.hits
    }

    /// Drops and counts the frames that may not pass.
    #[inline(never)]
    pub(crate) fn apply(
        &mut self,
        burst: &mut Vec<impl Frame>,
        own: &Addresses,
        counters: &mut Counters,
    ) {
        let Self { acl, hits, dropped } = self;
        for (batch, frames) in burst.chunks(BATCH).enumerate() {
            let mut probes = [Probe::Exempt; BATCH];
            for (probe, frame) in probes.iter_mut().zip(frames) {
                *probe = acl.probe(frame.head(), own);
            }
            for (index, (probe, frame)) in probes.iter().zip(frames).enumerate() {
                if let Err(reason) = acl.judge(*probe, frame, hits) {
                    counters.count(reason);
                    dropped.push(batch * BATCH + index);
                }
            }
        }
        if !dropped.is_empty() {
            let (mut dropped, mut positions) = (dropped.drain(..).peekable(), 0..);
            burst.retain(|_| positions.next().and_then(|at| dropped.next_if_eq(&at)).is_none());
        }
    }
}

impl Acl {
    #[inline(always)]
    fn probe(&self, frame: &[u8], own: &Addresses) -> Probe {
        let Some((ethernet, packet)) = frame.split_first_chunk::<ETHERNET_HEADER>() else {
            return Probe::Exempt;
        };
        match u16::from_be_bytes([ethernet[12], ethernet[13]]) {
            ETHERTYPE_IPV4 => self.begin(Transit::parse_v4(packet), false),
            ETHERTYPE_IPV6 => match Transit::parse_v6(packet) {
                Some(parsed) if is_neighbor_discovery(&parsed, own) => Probe::Exempt,
                parsed => self.begin(parsed, true),
            },
            _ => Probe::Exempt,
        }
    }

    #[inline(always)]
    fn begin(&self, packet: Option<Transit>, is_ipv6: bool) -> Probe {
        match packet.and_then(tuple) {
            Some(tuple) => {
                Probe::Begun { is_ipv6, rows: self.classifiers[usize::from(is_ipv6)].begin(&tuple) }
            }
            None => Probe::Unreadable,
        }
    }

    #[inline(always)]
    fn judge(&self, probe: Probe, frame: &impl Frame, hits: &mut [u64]) -> Result<(), Counter> {
        let (is_ipv6, rows) = match probe {
            Probe::Exempt => return Ok(()),
            Probe::Unreadable => return Err(Counter::AclUnreadable),
            Probe::Begun { is_ipv6, rows } => (is_ipv6, rows),
        };
        let again = || {
            let parse = if is_ipv6 { Transit::parse_v6 } else { Transit::parse_v4 };
            parse(&frame.head()[ETHERNET_HEADER..]).and_then(tuple)
        };
        let Some(rule) = self.classifiers[usize::from(is_ipv6)].finish(rows, again) else {
            return Ok(());
        };
        hits[rule as usize] += 1;
        if self.actions[rule as usize] == Action::Deny { Err(Counter::AclDenied) } else { Ok(()) }
    }
}

#[inline(always)]
fn tuple(packet: Transit) -> Option<Tuple> {
    let [from, to] = if packet.has_ports() { packet.ports()?.map(u32::from) } else { [NO_PORT; 2] };
    let (source, destination) = (bits(packet.source), bits(packet.destination));
    Some([source, destination, from.into(), to.into(), packet.protocol.into()])
}

/// IPv6's ARP, which no rule should cut off by accident. What would be forwarded is not that.
#[inline(always)]
fn is_neighbor_discovery(packet: &Transit, own: &Addresses) -> bool {
    matches!(packet.icmp_type(), Some(135 | 136))
        && (packet.destination.is_multicast() || own.is_local(packet.destination))
}
