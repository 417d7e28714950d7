//! IP reassembly: the table of incomplete datagrams, in bounded memory.

mod datagram;

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::hash::BuildHasher;
use std::net::IpAddr;
use std::time::Duration;

use foldhash::HashMap;
use foldhash::quality::FixedState;

pub(crate) use self::datagram::Datagram;
use self::datagram::Fragments;
use super::ip::{Fragment, Packet};
use crate::counters::{Counter, Counters};
use crate::util::time::Instant;

const LIFETIME: Duration = Duration::from_secs(30);
/// The memory limit for all fragments together.
const MAX_BYTES: usize = 64 << 20;
/// A datagram that has waited this long for its next fragment has probably lost it.
const LONG_GAP: Duration = Duration::from_secs(1);
/// The number of later fragments from the same source that may overtake a fragment. This is Linux's
/// `ipfrag_max_dist`.
const MAX_REORDERING: u64 = 64;
/// The number of other fragments from the same source that may arrive between two fragments of a
/// datagram.
const MAX_INTERLEAVING: u64 = 1024;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    source: IpAddr,
    destination: IpAddr,
    id: u32,
    /// RFC 8200 §4.5: in IPv6 only the first fragment's protocol counts.
    protocol: Option<u8>,
}

/// A datagram that lacks fragments.
struct Incomplete {
    key: Key,
    fragments: Fragments,
    expiry: Instant,
    latest_at: Instant,
    has_long_gap: bool,
    /// The source's `position` when this datagram's first and latest fragments arrived.
    first_position: u64,
    latest_position: u64,
}

/// A sender that has incomplete datagrams here.
#[derive(Default)]
struct Source {
    incomplete: usize,
    /// The number of fragments received from this source while it has had incomplete datagrams.
    position: u64,
    /// The highest `first_position` of a datagram that has been completed.
    completed_position: u64,
}

#[derive(Default)]
pub(crate) struct Reassembly {
    /// The incomplete datagrams by serial number, so the oldest is first.
    datagrams: BTreeMap<u64, Incomplete>,
    serials: HashMap<Key, u64>,
    sources: HashMap<IpAddr, Source>,
    next_serial: u64,
    bytes: usize,
    pub limit: usize,
}

impl Reassembly {
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    /// Adds a fragment, and returns the datagram if that completes it. If not, `frame` is kept too,
    /// so that it can be passed to a kernel tap later.
    pub(crate) fn add(
        &mut self,
        now: Instant,
        packet: &Packet,
        fragment: Fragment,
        frame: Option<&[u8]>,
        counters: &mut Counters,
    ) -> Result<Option<Datagram>, Counter> {
        let Packet { source, destination, .. } = *packet;
        let protocol = source.is_ipv4().then_some(packet.protocol);
        let key = Key { source, destination, id: fragment.id, protocol };
        if let Some(&serial) = self.serials.get(&key)
            && self.is_id_reused(now, &self.datagrams[&serial], packet, fragment)
        {
            self.remove(serial);
            counters.count(Counter::ReassemblyIdReused);
        }

        let (serial, datagram) = self.note_arrival(now, key);
        let before = datagram.fragments.bytes();
        let added = datagram.fragments.add(packet, fragment, frame);
        self.bytes += datagram.fragments.bytes() - before;
        match added {
            Ok(true) => Ok(self.complete(serial)),
            Ok(false) => {
                while self.datagrams.len() > self.limit || self.bytes > MAX_BYTES {
                    self.evict(now);
                    counters.count(Counter::ReassemblyEvicted);
                }
                Ok(None)
            }
            Err(Counter::FragmentDuplicate) => Err(Counter::FragmentDuplicate),
            Err(counter) => {
                self.remove(serial);
                Err(counter)
            }
        }
    }

    #[inline]
    pub(crate) fn expire(&mut self, now: Instant, counters: &mut Counters) {
        while let Some((&serial, _)) = self.oldest().filter(|(_, it)| it.expiry <= now) {
            self.remove(serial);
            counters.count(Counter::ReassemblyTimeout);
        }
    }

    pub(crate) fn deadline(&self) -> Instant {
        self.oldest().map_or(Instant::NEVER, |(_, datagram)| datagram.expiry)
    }

    #[inline]
    fn oldest(&self) -> Option<(&u64, &Incomplete)> {
        // This runs on every turn, and even an emptied `BTreeMap` has a root node to read.
        (self.bytes > 0).then(|| self.datagrams.first_key_value())?
    }

    /// Whether `old` is what remains of an earlier datagram with this fragment's id. IPv4's 16 bits
    /// repeat well within `LIFETIME` (RFC 4963), and IPv6's 32 do not.
    fn is_id_reused(&self, now: Instant, old: &Incomplete, new: &Packet, part: Fragment) -> bool {
        let source = &self.sources[&old.key.source];
        let is_overtaken = source.completed_position > old.latest_position + MAX_REORDERING
            || source.position > old.latest_position + MAX_INTERLEAVING;
        // Unfragmented packets use up ids too, without being counted here. After a long gap, only a
        // checksum would catch fragments of two datagrams being joined.
        let is_unverifiable = (old.has_long_gap || now - old.latest_at > LONG_GAP)
            && old.fragments.lacks_checksum(new, part);
        new.source.is_ipv4()
            && (is_overtaken || is_unverifiable || old.fragments.contradicts(new, part))
    }

    /// Finds or creates the datagram that a fragment belongs to, and records the arrival.
    fn note_arrival(&mut self, now: Instant, key: Key) -> (u64, &mut Incomplete) {
        let source = self.sources.entry(key.source).or_default();
        source.position += 1;
        let serial = *self.serials.entry(key).or_insert_with(|| {
            source.incomplete += 1;
            self.next_serial += 1;
            self.next_serial
        });
        let datagram = self.datagrams.entry(serial).or_insert_with(|| Incomplete {
            key,
            fragments: Fragments::default(),
            expiry: now + LIFETIME,
            latest_at: now,
            has_long_gap: false,
            first_position: source.position,
            latest_position: source.position,
        });
        datagram.has_long_gap |= now - datagram.latest_at > LONG_GAP;
        (datagram.latest_at, datagram.latest_position) = (now, source.position);
        (serial, datagram)
    }

    fn complete(&mut self, serial: u64) -> Option<Datagram> {
        let Incomplete { key, fragments, first_position, .. } = self.remove(serial)?;
        if let Some(source) = self.sources.get_mut(&key.source) {
            source.completed_position = source.completed_position.max(first_position);
        }
        Some(fragments.join())
    }

    /// Drops the oldest datagram if it has stalled, and otherwise a random one. If it were always
    /// the oldest, too many interleaved datagrams would evict each other and none would complete.
    fn evict(&mut self, now: Instant) {
        let Some((&oldest, datagram)) = self.oldest() else { return };
        let mut victim = oldest;
        if now - datagram.latest_at <= LONG_GAP {
            let random = FixedState::default().hash_one((self.next_serial, self.bytes));
            let drawn = oldest + random % (self.next_serial - oldest + 1);
            victim = self.datagrams.range(drawn..).next().map_or(oldest, |(serial, _)| *serial);
        }
        self.remove(victim);
    }

    fn remove(&mut self, serial: u64) -> Option<Incomplete> {
        let datagram = self.datagrams.remove(&serial)?;
        self.serials.remove(&datagram.key);
        self.bytes -= datagram.fragments.bytes();
        if let Entry::Occupied(mut source) = self.sources.entry(datagram.key.source) {
            source.get_mut().incomplete -= 1;
            if source.get().incomplete == 0 {
                source.remove();
            }
        }
        Some(datagram)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::ip;

    fn add(
        table: &mut Reassembly,
        source: u8,
        part: Fragment,
        payload: &[u8],
    ) -> Result<Option<Datagram>, Counter> {
        let packet = Packet {
            source: [198, 18, 0, source].into(),
            destination: [198, 18, 1, 1].into(),
            protocol: ip::UDP,
            hop_limit: 64,
            traffic_class: 0,
            fragment: Some(part),
            payload,
            original: payload,
            truncated: false,
        };
        table.add(Instant::ZERO, &packet, part, None, &mut Counters::new())
    }

    #[test]
    fn random_fragments_keep_the_table_within_its_limit_and_leave_nothing_behind() {
        let (mut table, mut random) = (Reassembly::new(20), fastrand::Rng::with_seed(1));
        let mut completed = 0;
        for _ in 0..20_000 {
            let (id, offset) = (random.u32(..8), 8 * random.usize(..3));
            let part = Fragment { id, offset, more: offset == 0 || random.bool() };
            let payload = vec![random.u8(1..3); 8 * random.usize(..3)];
            let added = add(&mut table, random.u8(..8), part, &payload);
            completed += usize::from(matches!(added, Ok(Some(_))));

            let count = table.datagrams.len();
            assert!(count <= 20 && table.serials.len() == count);
            assert_eq!(table.sources.values().map(|it| it.incomplete).sum::<usize>(), count);
            let bytes = table.datagrams.values().map(|it| it.fragments.bytes());
            assert_eq!(bytes.sum::<usize>(), table.bytes);
        }
        assert!(completed > 100, "{completed}");
        table.expire(Instant::ZERO + LIFETIME, &mut Counters::new());
        assert_eq!((table.bytes, table.serials.len(), table.sources.len()), (0, 0, 0));
    }

    #[test]
    fn large_fragments_meet_the_limit_on_bytes_first() {
        let mut table = Reassembly::new(4096);
        for id in 0..1100 {
            add(&mut table, 1, Fragment { id, offset: 0, more: true }, &[1; 64_000]).unwrap();
        }
        assert!((MAX_BYTES - 65_000..=MAX_BYTES).contains(&table.bytes));
    }
}
