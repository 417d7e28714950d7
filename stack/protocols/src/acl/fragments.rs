//! Denies the later fragments of a datagram whose first fragment was denied.
//!
//! Only the first fragment has ports. A later one may pass if it arrives early or its entry has
//! been evicted, but nothing can be reassembled from it. A permitted datagram needs no entry, so
//! flooding the table cannot harm it.

use std::hash::BuildHasher;
use std::net::IpAddr;

use foldhash::fast::RandomState;

use crate::net::ip::{Fragment, Packet};

const SLOTS: usize = 256;

/// RFC 791 §3.2 and RFC 8200 §4.5: the addresses, the identification and, in IPv4, the protocol.
type Key = (IpAddr, IpAddr, u32, Option<u8>);

pub(super) struct DeniedDatagrams {
    /// Each denied datagram, with the rule that denied it. On a hash collision the newer one wins.
    slots: Box<[Option<(Key, u32)>; SLOTS]>,
    hasher: RandomState,
}

impl DeniedDatagrams {
    pub(super) fn new() -> Self {
        Self { slots: Box::new([None; _]), hasher: RandomState::default() }
    }

    /// Records a fragment. `denied_by` is the rule that denies the fragment on its own. For a
    /// non-first fragment, returns the rule that denied the first one.
    pub(super) fn track(
        &mut self,
        packet: &Packet,
        fragment: Fragment,
        denied_by: Option<u32>,
    ) -> Option<u32> {
        let protocol = packet.source.is_ipv4().then_some(packet.protocol);
        let key = (packet.source, packet.destination, fragment.id, protocol);
        let slot = &mut self.slots[self.hasher.hash_one(key) as usize % SLOTS];
        let known = slot.filter(|(known, _)| *known == key).map(|(_, rule)| rule);
        let is_first = fragment.offset == 0;
        match denied_by {
            Some(rule) if is_first => *slot = Some((key, rule)),
            // The datagram has ended, or a permitted one has reused its identification.
            _ if known.is_some() && (is_first || !fragment.more) => *slot = None,
            _ => {}
        }
        known.filter(|_| !is_first)
    }
}
