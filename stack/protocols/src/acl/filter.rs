//! Applying an ACL to frames.

use std::net::IpAddr;
use std::sync::Arc;

use fearless_simd::{Level, Simd, dispatch};

use super::batch::Batch;
use super::classifier::NO_RULE;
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
type FrameMask = u64;

/// An ACL with one lcore's hit counts.
pub struct Filter {
    acl: Arc<Acl>,
    hits: Vec<u64>,
    /// One batch for IPv4, and one for IPv6.
    batches: Box<[Batch; 2]>,
    /// The rule that each frame of the batch has matched. An entry is reset to `NO_RULE` only for
    /// frames that get a second look, so the others may be stale.
    matched: [u32; BATCH],
    denied_datagrams: DeniedDatagrams,
    dropped: Vec<FrameMask>,
    level: Level,
}

/// How many frames a filter has dropped.
#[derive(Clone, Copy, Default)]
pub struct Drops {
    pub denied: usize,
    /// Frames that the rules cannot be applied to. They are dropped so that they cannot bypass the
    /// ACL.
    pub unreadable: usize,
}

/// What is known so far about the frames of a batch.
#[derive(Default)]
struct Verdicts {
    denied: FrameMask,
    unreadable: FrameMask,
    fragments: FrameMask,
    not_ip: FrameMask,
}

impl Filter {
    pub fn new(acl: Arc<Acl>) -> Self {
        Self {
            hits: vec![0; acl.rule_count()],
            batches: Box::new([false, true].map(|is_ipv6| Batch::new(is_ipv6, acl.reads))),
            acl,
            matched: [NO_RULE; _],
            denied_datagrams: DeniedDatagrams::new(),
            dropped: Vec::new(),
            level: Level::new(),
        }
    }

    /// For each rule, the number of packets for which it was the first match.
    pub fn hits(&self) -> &[u64] {
        &self.hits
    }

    /// Filters `burst[first..]`, dropping the frames that may not pass. `is_last_hop` says whether
    /// a packet to a unicast destination ends here, rather than being forwarded.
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
                self.classify_with_extensions(frames, &mut verdicts);
            } else {
                verdicts.denied = self.classify();
            }
            if verdicts.fragments | verdicts.not_ip != 0 {
                self.classify_exceptions(frames, &mut verdicts);
            }
            drops.denied += verdicts.denied.count_ones() as usize;
            drops.unreadable += verdicts.unreadable.count_ones() as usize;
            self.dropped.push(verdicts.unreadable | verdicts.denied);
        }
        if drops.denied + drops.unreadable > 0 {
            let mut is_dropped = (0..).map(|at| self.dropped[at / BATCH] >> (at % BATCH) & 1 != 0);
            burst.extract_if(first.., |_| is_dropped.next() == Some(true)).for_each(drop);
        }
        drops
    }

    /// Parses the frames, and adds the IP packets to the batches.
    #[inline(always)]
    fn read(&mut self, frames: &[impl Frame], is_last_hop: impl Fn(IpAddr) -> bool) -> Verdicts {
        self.batches.iter_mut().for_each(Batch::clear);
        let ([ipv4, ipv6], mut verdicts) = (&mut *self.batches, Verdicts::default());
        let plain = dispatch!(self.level, simd => ipv4.fill_with_plain_ipv4(simd, frames));
        for (position, frame) in frames.iter().enumerate().skip(plain) {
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

    /// Classifies both batches and counts the hits. Returns the frames that are denied.
    #[inline(never)]
    fn classify(&mut self) -> FrameMask {
        dispatch!(self.level, simd => self.classify_with(simd))
    }

    #[inline(always)]
    fn classify_with(&mut self, simd: impl Simd) -> FrameMask {
        let (acl, hits, matched, mut denied) =
            (&*self.acl, &mut self.hits[..], &mut self.matched, 0);
        let actions = &acl.actions[..];
        for (classifier, batch) in acl.classifiers.iter().zip(&*self.batches) {
            let positions = batch.positions();
            if positions.is_empty() {
                continue;
            }
            let mut found = [NO_RULE; _];
            if acl.reads.any() {
                let has_details = |index, rule: u32| {
                    acl.rules[rule as usize].matches_details(batch.details(index))
                };
                classifier.classify(simd, batch, has_details, &mut found);
            } else {
                classifier.classify(simd, batch, |_, _| true, &mut found);
            }
            // This loop is apart, since later loads would wait for the address of each count's store.
            for (&position, &rule) in positions.iter().zip(&found) {
                let Some(count) = hits.get_mut(rule as usize) else { continue };
                *count += 1;
                matched[usize::from(position) % BATCH] = rule;
                denied |= FrameMask::from(actions[rule as usize] == Action::Deny) << position;
            }
        }
        denied
    }

    /// Like [`Self::classify`], but an earlier rule that names one of a packet's IPv6 extension
    /// headers takes precedence.
    #[cold]
    fn classify_with_extensions(&mut self, frames: &[impl Frame], verdicts: &mut Verdicts) {
        self.matched.fill(NO_RULE);
        verdicts.denied = self.classify();
        for index in 0..self.batches[1].positions().len() {
            let position = usize::from(self.batches[1].positions()[index]);
            let rule = ethernet::untagged(frames[position].head())
                .and_then(|(_, ipv6)| self.acl.first_by_extension(ipv6));
            if let Some(rule) = rule.filter(|rule| *rule < self.matched[position]) {
                self.undo_match(position, verdicts);
                self.apply_rule(rule, position, verdicts);
            }
        }
    }

    /// Classifies the frames that are not IP, and applies the extra checks for fragments.
    #[cold]
    fn classify_exceptions(&mut self, frames: &[impl Frame], verdicts: &mut Verdicts) {
        for (position, frame) in frames.iter().enumerate() {
            let bit = 1 << position;
            let Some((ethertype, payload)) = ethernet::untagged(frame.head()) else { continue };
            if verdicts.fragments & bit != 0 {
                self.classify_fragment(position, payload, verdicts);
            } else if verdicts.not_ip & bit != 0 {
                match self.acl.by_ethertype.get(&ethertype) {
                    Some(&rule) => self.apply_rule(rule, position, verdicts),
                    None if ethernet::is_link_control(ethertype, payload) => {}
                    None => verdicts.unreadable |= bit,
                }
            }
        }
    }

    fn classify_fragment(&mut self, position: usize, ip: &[u8], verdicts: &mut Verdicts) {
        let (bit, matched) = (1 << position, self.matched[position]);
        let Some(packet) = Packet::parse(ip) else { return };
        let Some(fragment) = packet.fragment else { return };
        let denied_by = (verdicts.denied & bit != 0).then_some(matched);
        let first_denied_by = self.denied_datagrams.track(&packet, fragment, denied_by);
        // RFC 1858 §3.2: a fragment at offset 8 would overwrite the first fragment's TCP flags.
        let overwrites_header = packet.protocol == ip::TCP && fragment.offset == 8;
        if denied_by.is_some() || (first_denied_by.is_none() && !overwrites_header) {
            return;
        }
        self.undo_match(position, verdicts);
        match first_denied_by {
            Some(rule) => self.apply_rule(rule, position, verdicts),
            None => verdicts.unreadable |= bit,
        }
    }

    /// Counts a hit for `rule`, and applies its action to the frame.
    fn apply_rule(&mut self, rule: u32, position: usize, verdicts: &mut Verdicts) {
        self.hits[rule as usize] += 1;
        self.matched[position] = rule;
        verdicts.denied |=
            FrameMask::from(self.acl.actions[rule as usize] == Action::Deny) << position;
    }

    /// Undoes the hit and the verdict of the rule that a frame has matched, if any.
    fn undo_match(&mut self, position: usize, verdicts: &mut Verdicts) {
        if self.matched[position] != NO_RULE {
            self.hits[self.matched[position] as usize] -= 1;
        }
        verdicts.denied &= !(1 << position);
    }
}

/// Whether the packet is neighbour discovery, which is exempt so that no rule blocks it by
/// accident. Such a packet has not been forwarded (RFC 4861 §7.1) and will not be, and has no
/// extension header that could fragment or redirect it.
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
