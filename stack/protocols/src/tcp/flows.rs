//! The flow table: which socket or TIME-WAIT record has a pair of addresses and ports.

use std::hash::{BuildHasher, Hash, Hasher};
use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroU32;

use fastsock_session::prefetch::{Access, prefetch};
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use crate::net::flow::FlowKey;
use crate::net::{ETHERNET_HEADER, ETHERTYPE_IPV4, ETHERTYPE_IPV6};

/// A socket's index, or the serial number of a TIME-WAIT record.
#[derive(Clone, Copy, Debug)]
pub(super) enum FlowEntry {
    Socket(u32),
    TimeWait(u32),
}

/// The addresses and then the ports, as a received segment has them, so that its headers can be
/// looked up without being parsed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct WireKey<const WORDS: usize>([u32; WORDS]);

pub(super) type Ipv4Key = WireKey<3>;
pub(super) type Ipv6Key = WireKey<9>;

/// Where the source address is in each IP header.
pub(super) const IPV4_SOURCE_AT: usize = 12;
pub(super) const IPV6_SOURCE_AT: usize = 8;

impl<const WORDS: usize> WireKey<WORDS> {
    /// `bytes` begins at the source address of an IP header that TCP's follows directly.
    #[inline(always)]
    pub(super) fn at(bytes: &[u8]) -> Option<Self> {
        Some(Self(bytes.as_chunks().0.first_chunk()?.map(u32::from_ne_bytes)))
    }
}

impl<const WORDS: usize> Hash for WireKey<WORDS> {
    #[inline(always)]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.iter().for_each(|word| hasher.write_u32(*word));
    }
}

/// The flows of one IP version.
#[derive(Default)]
pub(super) struct FlowMap<const WORDS: usize> {
    all: HashTable<(WireKey<WORDS>, FlowEntry)>,
    hasher: RandomState,
    /// A direct-mapped cache of the flows whose sockets have lately had a segment. It keeps the busy
    /// flows on a few pages, however many idle ones and TIME-WAIT records `all` has. It is empty until the
    /// first flow comes. A peer that makes its flows collide costs others only a lookup in `all`.
    recent: Box<[Option<(WireKey<WORDS>, SocketIndex)>]>,
}

/// One more than a socket's index, so that an entry of `recent` needs no room to say that it is empty.
type SocketIndex = NonZeroU32;

const RECENT_BITS: u32 = 11;

impl<const WORDS: usize> WireKey<WORDS> {
    #[inline(always)]
    fn place_in_recent(&self) -> usize {
        let folded = self.0.iter().fold(0, |all: u32, word| all.rotate_left(5) ^ word);
        (folded.swap_bytes().wrapping_mul(0x9e37_79b1) >> (u32::BITS - RECENT_BITS)) as usize
    }
}

impl<const WORDS: usize> FlowMap<WORDS> {
    /// The index of the flow's socket, if it has one.
    #[inline(always)]
    pub(super) fn socket(&mut self, key: WireKey<WORDS>) -> Option<u32> {
        match self.recent.get(key.place_in_recent())? {
            Some((known, index)) if *known == key => Some(index.get() - 1),
            _ => self.look_up_socket(key),
        }
    }

    #[inline]
    fn get(&self, key: WireKey<WORDS>) -> Option<FlowEntry> {
        self.all.find(self.hasher.hash_one(key), |it| it.0 == key).map(|it| it.1)
    }

    /// This reads only the table's control bytes, which are small enough to stay in the cache.
    #[inline]
    fn prefetch(&self, key: WireKey<WORDS>) {
        self.all
            .iter_hash(self.hasher.hash_one(key))
            .next()
            .inspect(|it| prefetch(*it, Access::Write));
    }

    #[inline(never)]
    fn look_up_socket(&mut self, key: WireKey<WORDS>) -> Option<u32> {
        let entry @ FlowEntry::Socket(index) = self.get(key)? else { return None };
        self.note_recent(key, entry);
        Some(index)
    }

    #[inline]
    fn note_recent(&mut self, key: WireKey<WORDS>, entry: FlowEntry) {
        match entry {
            FlowEntry::Socket(index) => {
                self.recent[key.place_in_recent()] = SocketIndex::new(index + 1).map(|it| (key, it))
            }
            FlowEntry::TimeWait(_) => self.forget_recent(key),
        }
    }

    #[inline]
    fn forget_recent(&mut self, key: WireKey<WORDS>) {
        if let Some(place) = self.recent.get_mut(key.place_in_recent()) {
            place.take_if(|(known, _)| *known == key);
        }
    }

    #[inline]
    fn insert(&mut self, key: WireKey<WORDS>, entry: FlowEntry) {
        if self.recent.is_empty() {
            self.recent = vec![None; 1 << RECENT_BITS].into();
        }
        self.note_recent(key, entry);
        let Self { all, hasher, .. } = self;
        match all.entry(hasher.hash_one(key), |it| it.0 == key, |it| hasher.hash_one(it.0)) {
            Entry::Occupied(mut known) => known.get_mut().1 = entry,
            Entry::Vacant(place) => _ = place.insert((key, entry)),
        }
    }

    #[inline]
    fn remove(&mut self, key: WireKey<WORDS>) -> bool {
        self.forget_recent(key);
        let found = self.all.find_entry(self.hasher.hash_one(key), |it| it.0 == key);
        found.map(|it| it.remove()).is_ok()
    }

    #[inline]
    fn reserve(&mut self) -> bool {
        self.all.try_reserve(1, |it| self.hasher.hash_one(it.0)).is_ok()
    }

    fn shrink(&mut self) {
        self.all.shrink_to(2 * self.all.len(), |it| self.hasher.hash_one(it.0));
    }
}

/// Each IP version has its own map, since IPv4's short keys keep far more flows in the cache.
#[derive(Default)]
pub(super) struct Flows {
    pub ipv4: FlowMap<3>,
    pub ipv6: FlowMap<9>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Key {
    Ipv4(Ipv4Key),
    Ipv6(Ipv6Key),
}

impl Key {
    /// The key that a frame has if it is a plain TCP segment. Nothing is checked.
    #[inline(always)]
    pub(super) fn of_frame(frame: &[u8]) -> Option<Self> {
        let (&[.., high, low], ip) = frame.split_first_chunk::<ETHERNET_HEADER>()?;
        match u16::from_be_bytes([high, low]) {
            ETHERTYPE_IPV4 => WireKey::at(ip.get(IPV4_SOURCE_AT..)?).map(Self::Ipv4),
            ETHERTYPE_IPV6 => WireKey::at(ip.get(IPV6_SOURCE_AT..)?).map(Self::Ipv6),
            _ => None,
        }
    }
}

impl From<&FlowKey> for Key {
    #[inline(always)]
    fn from(key: &FlowKey) -> Self {
        let ports = (u32::from(key.remote_port) << 16 | u32::from(key.local_port)).to_be();
        let addresses = [key.remote_address, key.local_address];
        if let [IpAddr::V4(remote), IpAddr::V4(local)] = addresses {
            return Self::Ipv4(WireKey([remote.to_bits().to_be(), local.to_bits().to_be(), ports]));
        }
        let octets = addresses.map(|address| as_ipv6(address).octets());
        let mut words = [ports; _];
        for (word, bytes) in words.iter_mut().zip(octets.as_flattened().as_chunks().0) {
            *word = u32::from_ne_bytes(*bytes);
        }
        Self::Ipv6(WireKey(words))
    }
}

fn as_ipv6(address: IpAddr) -> Ipv6Addr {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    }
}

impl Flows {
    #[inline]
    pub(super) fn get(&self, key: &FlowKey) -> Option<FlowEntry> {
        match key.into() {
            Key::Ipv4(key) => self.ipv4.get(key),
            Key::Ipv6(key) => self.ipv6.get(key),
        }
    }

    /// The index of the flow's socket, if it has one.
    #[inline(always)]
    pub(super) fn socket(&mut self, key: Key) -> Option<u32> {
        match key {
            Key::Ipv4(key) => self.ipv4.socket(key),
            Key::Ipv6(key) => self.ipv6.socket(key),
        }
    }

    #[inline]
    pub(super) fn insert(&mut self, key: &FlowKey, entry: FlowEntry) {
        match key.into() {
            Key::Ipv4(key) => self.ipv4.insert(key, entry),
            Key::Ipv6(key) => self.ipv6.insert(key, entry),
        }
    }

    #[inline]
    pub(super) fn prefetch(&self, key: &FlowKey) {
        match key.into() {
            Key::Ipv4(key) => self.ipv4.prefetch(key),
            Key::Ipv6(key) => self.ipv6.prefetch(key),
        }
    }

    /// Returns whether the flow was in the table.
    #[inline]
    pub(super) fn remove(&mut self, key: &FlowKey) -> bool {
        match key.into() {
            Key::Ipv4(key) => self.ipv4.remove(key),
            Key::Ipv6(key) => self.ipv6.remove(key),
        }
    }

    /// Makes room for one more flow of either version. Returns whether there was memory for it.
    #[inline]
    pub(super) fn reserve(&mut self) -> bool {
        self.ipv4.reserve() && self.ipv6.reserve()
    }

    pub(super) fn len(&self) -> usize {
        self.ipv4.all.len() + self.ipv6.all.len()
    }

    pub(super) fn capacity(&self) -> usize {
        self.ipv4.all.capacity() + self.ipv6.all.capacity()
    }

    /// Leaves room for as many flows again.
    pub(super) fn shrink(&mut self) {
        self.ipv4.shrink();
        self.ipv6.shrink();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_never_disagrees_with_the_table() {
        let (mut random, mut map) = (fastrand::Rng::with_seed(5), FlowMap::<3>::default());
        let mut model = std::collections::HashMap::new();
        for _ in 0..200_000 {
            // There are several keys for each place in the cache.
            let (words, number) = ([7, random.u32(..3), random.u32(..2000)], random.u32(..1000));
            let key = WireKey(words);
            match random.u8(..6) {
                0 => assert_eq!(map.remove(key), model.remove(&words).is_some()),
                1 => {
                    map.insert(key, FlowEntry::Socket(number));
                    model.insert(words, Some(number));
                }
                2 => {
                    map.insert(key, FlowEntry::TimeWait(number));
                    model.insert(words, None);
                }
                _ => assert_eq!(map.socket(key), model.get(&words).copied().flatten()),
            }
        }
    }
}
