//! Applying an ACL to frames.

use std::net::IpAddr;
use std::sync::Arc;

use super::batch::Batch;
use super::ethernet;
use super::fragments::DeniedDatagrams;
use super::list::Acl;
use super::rule::Action;
use crate::boundary::device::Frame;
use crate::net::ip::{self, Packet};
use crate::net::transit::Transit;
use crate::net::{ETHERTYPE_IPV4, ETHERTYPE_IPV6, ndp};
use crate::route::addresses::is_link_local;
use crate::util::range_map::BATCH;

/// A bit for each frame of a batch.
type Chosen = u64;

/// In place of the rule of a frame that matches none.
const NO_RULE: u32 = u32::MAX;

/// An ACL with one lcore's counts.
pub struct Filter {
    acl: Arc<Acl>,
    hits: Vec<u64>,
    /// For IPv4, and for IPv6.
    batches: Box<[Batch; 2]>,
    /// The rule that each frame of the batch has matched. `NO_RULE` is written only for the frames
    /// that are looked at again.
    matched: [u32; BATCH],
    denied_datagrams: DeniedDatagrams,
    dropped: Vec<Chosen>,
}

/// How many frames a filter has dropped.
#[derive(Clone, Copy, Default)]
pub struct Drops {
    pub denied: usize,
    /// The rules cannot be applied to these, which must not be a way past them.
    pub unreadable: usize,
}

/// What is known of a batch's frames.
#[derive(Default)]
struct Verdicts {
    denied: Chosen,
    unreadable: Chosen,
    fragments: Chosen,
    not_ip: Chosen,
}

impl Filter {
    pub fn new(acl: Arc<Acl>) -> Self {
        Self {
            hits: vec![0; acl.rule_count()],
            batches: Box::new([false, true].map(|is_ipv6| Batch::new(is_ipv6, acl.reads_flags))),
            acl,
            matched: [NO_RULE; _],
            denied_datagrams: DeniedDatagrams::new(),
            dropped: Vec::new(),
        }
    }

    /// For each rule, the packets for which it was the first match.
    pub fn hits(&self) -> &[u64] {
        &self.hits
    }

    /// Drops the frames from `first` on that may not pass. `is_last_hop` tells of a unicast
    /// destination whether the packet will not be forwarded from here.
    #[inline(never)]
    pub fn apply(
        &mut self,
        burst: &mut Vec<impl Frame>,
        first: usize,
        is_last_hop: impl Fn(IpAddr) -> bool,
    ) -> Drops {
        let mut drops = Drops::default();
        self.dropped.clear();
        for frames in burst[first..].chunks(BATCH) {
            let mut verdicts = self.read(frames, &is_last_hop);
            if self.acl.names_extensions {
                self.judge_with_extensions(frames, &mut verdicts);
            } else {
                verdicts.denied = self.judge();
            }
            if verdicts.fragments | verdicts.not_ip != 0 {
                self.judge_exceptions(frames, &mut verdicts);
            }
            drops.denied += verdicts.denied.count_ones() as usize;
            drops.unreadable += verdicts.unreadable.count_ones() as usize;
            self.dropped.push(verdicts.unreadable | verdicts.denied);
        }
        if drops.denied + drops.unreadable > 0 {
            let mut goes = (0..).map(|at| self.dropped[at / BATCH] >> (at % BATCH) & 1 != 0);
            burst.extract_if(first.., |_| goes.next() == Some(true)).for_each(drop);
        }
        drops
    }

    /// Fills the batches with the IP packets.
    #[inline(always)]
    fn read(&mut self, frames: &[impl Frame], is_last_hop: impl Fn(IpAddr) -> bool) -> Verdicts {
        self.batches.iter_mut().for_each(Batch::clear);
        let ([ipv4, ipv6], mut verdicts) = (&mut *self.batches, Verdicts::default());
        for (position, frame) in frames.iter().enumerate() {
            let is_fragment = match ethernet::untagged(frame.head()) {
                Some((ETHERTYPE_IPV4, ip)) => Transit::parse_v4(ip)
                    .and_then(|packet| ipv4.push(position, &packet).map(|()| packet.is_fragment)),
                Some((ETHERTYPE_IPV6, ip)) => match Transit::parse_v6(ip) {
                    Some(packet) if is_neighbor_discovery(ip, &packet, &is_last_hop) => continue,
                    Some(packet) => ipv6.push(position, &packet).map(|()| packet.is_fragment),
                    None => None,
                },
                Some(_) => {
                    verdicts.not_ip |= 1 << position;
                    continue;
                }
                None => None,
            };
            match is_fragment {
                Some(false) => {}
                Some(true) => {
                    verdicts.fragments |= 1 << position;
                    self.matched[position] = NO_RULE;
                }
                None => verdicts.unreadable |= 1 << position,
            }
        }
        verdicts
    }

    /// Counts the batches' hits, and returns the packets that are denied.
    #[inline(never)]
    fn judge(&mut self) -> Chosen {
        let (acl, hits, matched, mut denied) =
            (&*self.acl, &mut self.hits[..], &mut self.matched, 0);
        let actions = &acl.actions[..];
        for (classifier, batch) in acl.classifiers.iter().zip(&*self.batches) {
            let positions = batch.positions();
            if positions.is_empty() {
                continue;
            }
            let hit = |index: usize, rule: u32| {
                hits[rule as usize] += 1;
                matched[usize::from(positions[index]) % BATCH] = rule;
                denied |= Chosen::from(actions[rule as usize] == Action::Deny) << positions[index];
            };
            if acl.reads_flags {
                let has_flags =
                    |index, rule: u32| acl.rules[rule as usize].matches_flags(batch.flags(index));
                classifier.classify(batch, has_flags, hit);
            } else {
                classifier.classify(batch, |_, _| true, hit);
            }
        }
        denied
    }

    /// As [`Self::judge`], but an earlier rule for one of a packet's extension headers decides.
    #[cold]
    fn judge_with_extensions(&mut self, frames: &[impl Frame], verdicts: &mut Verdicts) {
        self.matched.fill(NO_RULE);
        verdicts.denied = self.judge();
        for index in 0..self.batches[1].positions().len() {
            let position = usize::from(self.batches[1].positions()[index]);
            let rule = ethernet::untagged(frames[position].head())
                .and_then(|(_, ipv6)| self.acl.first_by_extension(ipv6));
            if let Some(rule) = rule.filter(|rule| *rule < self.matched[position]) {
                self.revoke(position, verdicts);
                self.charge(rule, position, verdicts);
            }
        }
    }

    /// Decides on the frames that are not IP, and looks again at the fragments.
    #[cold]
    fn judge_exceptions(&mut self, frames: &[impl Frame], verdicts: &mut Verdicts) {
        for (position, frame) in frames.iter().enumerate() {
            let bit = 1 << position;
            let Some((ethertype, payload)) = ethernet::untagged(frame.head()) else { continue };
            if verdicts.fragments & bit != 0 {
                self.judge_fragment(position, payload, verdicts);
            } else if verdicts.not_ip & bit != 0 {
                match self.acl.by_ethertype.get(&ethertype) {
                    Some(&rule) => self.charge(rule, position, verdicts),
                    None if ethernet::is_link_control(ethertype, payload) => {}
                    None => verdicts.unreadable |= bit,
                }
            }
        }
    }

    fn judge_fragment(&mut self, position: usize, ip: &[u8], verdicts: &mut Verdicts) {
        let (bit, matched) = (1 << position, self.matched[position]);
        let Some(packet) = Packet::parse(ip) else { return };
        let Some(fragment) = packet.fragment else { return };
        let denied_by = (verdicts.denied & bit != 0).then_some(matched);
        let first_denied_by = self.denied_datagrams.track(&packet, fragment, denied_by);
        // RFC 1858 §3.2: this one would overwrite the flags of the first fragment.
        let overwrites_header = packet.protocol == ip::TCP && fragment.offset == 8;
        if denied_by.is_some() || (first_denied_by.is_none() && !overwrites_header) {
            return;
        }
        self.revoke(position, verdicts);
        match first_denied_by {
            Some(rule) => self.charge(rule, position, verdicts),
            None => verdicts.unreadable |= bit,
        }
    }

    /// Has `rule` decide on a frame.
    fn charge(&mut self, rule: u32, position: usize, verdicts: &mut Verdicts) {
        self.hits[rule as usize] += 1;
        self.matched[position] = rule;
        verdicts.denied |=
            Chosen::from(self.acl.actions[rule as usize] == Action::Deny) << position;
    }

    /// Takes back the hit and the verdict of the rule that a frame has matched, if any.
    fn revoke(&mut self, position: usize, verdicts: &mut Verdicts) {
        if self.matched[position] != NO_RULE {
            self.hits[self.matched[position] as usize] -= 1;
        }
        verdicts.denied &= !(1 << position);
    }
}

/// IPv6's ARP, which no rule should cut off by accident. It has not been forwarded (RFC 4861 §7.1)
/// and will not be, and has no extension header that could fragment or redirect it.
#[inline(always)]
fn is_neighbor_discovery(
    ip: &[u8],
    packet: &Transit,
    is_last_hop: impl Fn(IpAddr) -> bool,
) -> bool {
    ip[6..8] == [ip::ICMPV6, u8::MAX]
        && matches!(packet.icmp_type(), Some(ndp::SOLICITATION | ndp::ADVERTISEMENT))
        && (is_link_local(packet.destination) || is_last_hop(packet.destination))
}
