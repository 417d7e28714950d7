//! Applying an ACL to frames as they come in.

use std::sync::Arc;

use super::batch::Batch;
use super::list::Acl;
use super::rule::Action;
use crate::addresses::Addresses;
use crate::counters::{Counter, Counters};
use crate::net::transit::Transit;
use crate::net::{ETHERNET_HEADER, ETHERTYPE_IPV4, ETHERTYPE_IPV6, ndp};
use crate::runs::BATCH;
use crate::wire::Frame;

/// A bit for each frame of a batch.
type Chosen = u64;

/// An ACL with one lcore's counts.
pub struct Filter {
    acl: Arc<Acl>,
    hits: Vec<u64>,
    /// For IPv4, and for IPv6.
    batches: Box<[Batch; 2]>,
    dropped: Vec<Chosen>,
}

impl Filter {
    pub fn new(acl: Arc<Acl>) -> Self {
        let batches = Box::new([false, true].map(Batch::new));
        Self { hits: vec![0; acl.rule_count()], acl, batches, dropped: Vec::new() }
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
        self.dropped.clear();
        for frames in burst.chunks(BATCH) {
            let (unreadable, denied) = (self.read(frames, own), self.judge());
            counters.add(Counter::AclUnreadable, unreadable.count_ones() as usize);
            counters.add(Counter::AclDenied, denied.count_ones() as usize);
            self.dropped.push(unreadable | denied);
        }
        if self.dropped.iter().any(|chosen| *chosen != 0) {
            let mut stays = (0..).map(|at| self.dropped[at / BATCH] >> (at % BATCH) & 1 == 0);
            burst.retain(|_| stays.next() == Some(true));
        }
    }

    /// Fills the batches. Returns the packets whose headers are cut short, which must not be a
    /// way past the rules.
    #[inline(always)]
    fn read(&mut self, frames: &[impl Frame], own: &Addresses) -> Chosen {
        self.batches.iter_mut().for_each(Batch::clear);
        let ([ipv4, ipv6], mut unreadable) = (&mut *self.batches, 0);
        for (position, frame) in frames.iter().enumerate() {
            let Some((ethernet, ip)) = frame.head().split_first_chunk::<ETHERNET_HEADER>() else {
                continue;
            };
            let read = match u16::from_be_bytes([ethernet[12], ethernet[13]]) {
                ETHERTYPE_IPV4 => Transit::parse_v4(ip).and_then(|it| ipv4.push(position, &it)),
                ETHERTYPE_IPV6 => match Transit::parse_v6(ip) {
                    Some(packet) if is_neighbor_discovery(&packet, own) => continue,
                    packet => packet.and_then(|packet| ipv6.push(position, &packet)),
                },
                _ => continue,
            };
            if read.is_none() {
                unreadable |= 1 << position;
            }
        }
        unreadable
    }

    /// Counts the batches' hits, and returns the packets that are denied.
    #[inline(never)]
    fn judge(&mut self) -> Chosen {
        let (hits, actions, mut denied) = (&mut self.hits[..], &self.acl.actions[..], 0);
        for (classifier, batch) in self.acl.classifiers.iter().zip(&*self.batches) {
            let positions = batch.positions();
            if !positions.is_empty() {
                classifier.classify(batch, |index, rule| {
                    hits[rule as usize] += 1;
                    denied |=
                        Chosen::from(actions[rule as usize] == Action::Deny) << positions[index];
                });
            }
        }
        denied
    }
}

/// IPv6's ARP, which no rule should cut off by accident. What would be forwarded is not that.
#[inline(always)]
fn is_neighbor_discovery(packet: &Transit, own: &Addresses) -> bool {
    matches!(packet.icmp_type(), Some(ndp::SOLICITATION | ndp::ADVERTISEMENT))
        && (packet.destination.is_multicast() || own.is_local(packet.destination))
}
