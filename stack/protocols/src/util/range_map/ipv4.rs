//! A map of IPv4 addresses that answers in two loads, and is changed by making a new one that
//! shares most of the old one's memory.
//!
//! | Level | Indexed by | A word holds |
//! |---|---|---|
//! | Root | The first 16 bits | Where the /16's node starts, and how many of the other bits it ignores |
//! | Node | Up to 8 more bits | A value, or where a list starts if the /24 is divided |
//! | List | A search for the last byte | Its length; then each interval's last byte and value |

use std::ops::RangeInclusive;

use fastsock_session::wake::ones;
use ipnet::Ipv4Net;

use super::lanes::{lanes_with, prefetched};
use super::levels::Levels;
use super::{BATCH, Interval, take_intervals};

const SLOTS: usize = 1 << 16;
const SHIFT_BITS: u32 = 5;
const IS_LIST: u32 = 1 << 31;
const VALUE_BITS: u32 = 24;
/// Most lists have two or three intervals. Padded to this length, they are searched without a
/// branch.
const MIN_LIST_LEN: usize = 4;
const MAX_WORDS: usize = 1 << (u32::BITS - SHIFT_BITS);

pub struct Ipv4Map(Levels<SLOTS>);

impl Ipv4Map {
    /// The length of the prefixes by which a map is changed.
    pub const SPAN_LENGTH: u8 = 16;

    /// Builds a map. The first interval must start at 0.
    pub fn new(intervals: &[Interval<u32>]) -> Self {
        let mut root = vec![0; SLOTS];
        let words = encode(&mut root, 0..=u32::MAX, intervals, 0);
        Self(Levels::new(&root, &words, MAX_WORDS))
    }

    /// Returns a new map in which `intervals` gives the contents of each of `spans`, none of which
    /// may be longer than [`Self::SPAN_LENGTH`]. Returns `None` if the arena is full, or this is not
    /// its newest map.
    pub fn changed(
        &self,
        spans: &[Ipv4Net],
        intervals: &dyn Fn(Ipv4Net) -> Vec<Interval<u32>>,
    ) -> Option<Self> {
        let (mut root, mut words) = (self.0.root().to_vec(), Vec::new());
        for span in spans {
            let range = span.network().to_bits()..=span.broadcast().to_bits();
            let base = self.0.nodes().len() + words.len();
            words.extend(encode(&mut root, range, &intervals(*span), base));
        }
        self.0.changed(&root, &words).map(Self)
    }

    #[inline]
    pub fn get(&self, address: u32) -> u32 {
        let word = self.0.nodes()[index(self.0.root(), address) as usize];
        if word & IS_LIST == 0 { word } else { search(self.0.nodes(), word, address) }
    }

    /// Looks up at most [`BATCH`] addresses. Each level is done for all of them together, in short
    /// loops without branches, so that their cache misses overlap.
    #[inline]
    pub fn get_all(&self, addresses: &[u32], values: &mut [u32; BATCH]) {
        let (root, arena) = (self.0.root(), self.0.nodes());
        for (value, address) in values.iter_mut().zip(addresses) {
            *value = prefetched(arena, index(root, *address));
        }
        let mut flags = 0;
        for value in &mut values[..addresses.len()] {
            *value = arena[*value as usize];
            flags |= *value;
        }
        if flags & IS_LIST != 0 {
            search_all(arena, addresses, values);
        }
    }

    /// Begins to look up the first `count` addresses, and returns a function that finishes one. The
    /// nodes are prefetched, so that their cache misses overlap with the caller's work.
    #[inline(always)]
    pub fn get_in_turn<'a>(
        &'a self,
        addresses: &'a [u32; BATCH],
        count: usize,
        places: &'a mut [u32; BATCH],
    ) -> impl Fn(usize) -> u32 + 'a {
        let (root, arena) = (self.0.root(), self.0.nodes());
        for (place, address) in places.iter_mut().zip(&addresses[..count]) {
            *place = prefetched(arena, index(root, *address));
        }
        #[inline(always)]
        move |nth| {
            let word = arena[places[nth] as usize];
            if word & IS_LIST == 0 {
                return word;
            }
            std::hint::cold_path();
            search(arena, word, addresses[nth])
        }
    }
}

#[inline(always)]
fn index(root: &[u32; SLOTS], address: u32) -> u32 {
    let slot = root[(address >> 16) as usize];
    // `wrapping_shr` uses only the slot's low five bits, which hold the shift.
    (slot >> SHIFT_BITS) + (address & 0xffff).wrapping_shr(slot)
}

/// Replaces each word that points to a list with the value found in that list.
fn search_all(arena: &[u32], addresses: &[u32], words: &mut [u32; BATCH]) {
    for lane in ones(lanes_with(words, addresses.len(), |top| top >= (IS_LIST >> 24) as u8)) {
        words[lane] = search(arena, words[lane], addresses[lane]);
    }
}

#[inline(always)]
fn search(arena: &[u32], word: u32, address: u32) -> u32 {
    let start = (word & !IS_LIST) as usize;
    let list = &arena[start + 1..][..arena[start] as usize];
    let is_before = |interval: &u32| *interval < address << VALUE_BITS;
    let position = match list {
        [a, b, c, _] => {
            [a, b, c].into_iter().map(|interval| usize::from(is_before(interval))).sum()
        }
        _ => list.partition_point(is_before),
    };
    list[position] & ((1 << VALUE_BITS) - 1)
}

/// Fills in the root for `span`, and returns the words to put in the arena at `base`.
fn encode(
    root: &mut [u32],
    span: RangeInclusive<u32>,
    mut intervals: &[Interval<u32>],
    base: usize,
) -> Vec<u32> {
    let mut words = Vec::new();
    let (mut slot, limit) = (span.start() >> 16, (span.end() >> 16) + 1);
    while slot < limit {
        let inside = take_intervals(&mut intervals, slot << 16, slot << 16 | 0xffff);
        // Consecutive /16s that lie entirely within one interval share a node.
        let end = intervals.get(1).map_or(limit, |next| next.start >> 16).clamp(slot + 1, limit);
        root[slot as usize..end as usize].fill(encode_node(&mut words, base, slot << 16, inside));
        slot = end;
    }
    words
}

/// Appends the node for one /16 to `words`, and returns the root's word for it.
fn encode_node(
    words: &mut Vec<u32>,
    base: usize,
    first: u32,
    mut intervals: &[Interval<u32>],
) -> u32 {
    let alignment = intervals[1..].iter().map(|interval| interval.start.trailing_zeros()).min();
    let (shift, node) = (alignment.unwrap_or(16).max(8), words.len());
    words.resize(node + (SLOTS >> shift), 0);
    for index in 0..SLOTS >> shift {
        let start = first + ((index as u32) << shift);
        let inside = take_intervals(&mut intervals, start, start | ((1 << shift) - 1));
        if let [only] = inside {
            words[node + index] = only.value;
            continue;
        }
        words[node + index] = IS_LIST | (base + words.len()) as u32;
        let length = inside.len().max(MIN_LIST_LEN);
        words.push(length as u32);
        let last_bytes = inside[1..].iter().map(|next| next.start - 1).chain([0xff]);
        words.extend(
            inside.iter().zip(last_bytes).map(|(interval, end)| end << VALUE_BITS | interval.value),
        );
        words.extend(std::iter::repeat_n(u32::MAX, length - inside.len()));
    }
    ((base + node) as u32) << SHIFT_BITS | shift
}
