//! A map of IPv4 addresses that answers in two loads, and is changed by making a new one that
//! shares most of the old one's memory.
//!
//! | Level | Indexed by | A word holds |
//! |---|---|---|
//! | Root | The first 16 bits | Where the /16's node starts, and how many of the other bits it ignores |
//! | Node | Up to 8 more bits | A value, or where a list starts if the /24 is divided |
//! | List | A search for the last byte | Its length; then each interval's last byte and value |
//!
//! In a map of few intervals, a batch is compared with each of them instead.

use std::ops::RangeInclusive;

use arrayvec::ArrayVec;
use fastsock_session::wake::ones;
use fearless_simd::prelude::*;
use ipnet::Ipv4Net;

use super::levels::Levels;
use super::{BATCH, Interval, take_intervals};
use crate::util::simd::{GROUP, Lanes, Words, first_lanes, gather, groups, prefetch_word};

const SLOTS: usize = 1 << 16;
const SHIFT_BITS: u32 = 5;
const IS_LIST: u32 = 1 << 31;
const VALUE_BITS: u32 = 24;
/// Most lists have two or three intervals. Padded to this length, they are searched without a
/// branch.
const MIN_LIST_LEN: usize = 4;
/// A map with no more words than this stays in the L1 cache.
const CACHED_WORDS: usize = 4096;
const MAX_WORDS: usize = 1 << (u32::BITS - SHIFT_BITS);

/// Comparing a vector with as many intervals as it has lanes is no slower than two loads for each lane.
/// The widest has this many.
const FEW: usize = 16;

pub struct Ipv4Map {
    levels: Levels<SLOTS>,
    /// All the intervals, if they are few, as on a router with some subnets and a default route.
    few: Option<ArrayVec<Interval<u32>, FEW>>,
}

impl Ipv4Map {
    /// The length of the prefixes by which a map is changed.
    pub const SPAN_LENGTH: u8 = 16;

    /// Builds a map. The first interval must start at 0. The room for changes grows with `prefixes`, the
    /// number that a new map would be built from.
    pub fn new(intervals: &[Interval<u32>], prefixes: usize) -> Self {
        let mut root = vec![0; SLOTS];
        let words = encode(&mut root, 0..=u32::MAX, intervals, 0);
        Self::of(Levels::new(&root, &words, prefixes, MAX_WORDS))
    }

    fn of(levels: Levels<SLOTS>) -> Self {
        let map = Self { levels, few: None };
        Self { few: map.few_intervals(), ..map }
    }

    /// Reads the intervals back from the nodes, unless they are more than [`FEW`].
    fn few_intervals(&self) -> Option<ArrayVec<Interval<u32>, FEW>> {
        let (root, mut few) = (self.levels.root(), ArrayVec::<Interval<u32>, FEW>::new());
        let mut next = Some(0);
        while let Some(start) = next {
            let (slot, value) = (root[(start >> 16) as usize], self.get(start));
            if few.last().is_none_or(|last| last.value != value) {
                few.try_push(Interval { start, value }).ok()?;
            }
            let is_divided = self.levels.nodes()[index(root, start) as usize] & IS_LIST != 0;
            let step = match slot % (1 << SHIFT_BITS) {
                _ if is_divided => 1,
                16 => {
                    (root[(start >> 16) as usize..].iter().take_while(|it| **it == slot).count()
                        as u64)
                        << 16
                }
                shift => 1 << shift,
            };
            next = u32::try_from(u64::from(start) + step).ok();
        }
        Some(few)
    }

    /// Returns a new map in which `intervals` gives the contents of each of `spans`, none of which
    /// may be longer than [`Self::SPAN_LENGTH`]. Returns `None` if the arena is full, or this is not
    /// its newest map.
    pub fn changed(
        &self,
        spans: &[Ipv4Net],
        intervals: &dyn Fn(Ipv4Net) -> Vec<Interval<u32>>,
    ) -> Option<Self> {
        let (mut root, mut words) = (self.levels.root().to_vec(), Vec::new());
        for span in spans {
            let range = span.network().to_bits()..=span.broadcast().to_bits();
            let base = self.levels.nodes().len() + words.len();
            words.extend(encode(&mut root, range, &intervals(*span), base));
        }
        self.levels.changed(&root, &words).map(Self::of)
    }

    #[inline]
    pub fn get(&self, address: u32) -> u32 {
        let word = self.levels.nodes()[index(self.levels.root(), address) as usize];
        if word & IS_LIST == 0 { word } else { search(self.levels.nodes(), word, address) }
    }

    /// Looks up the first `count` addresses. Each level is done for all of them together, in short loops
    /// without branches, so that their cache misses overlap.
    #[inline(always)]
    pub(crate) fn get_all<S: Simd>(
        &self,
        simd: S,
        addresses: &Lanes,
        count: usize,
        words: &mut Lanes,
    ) {
        if let Some(few) = self.few.as_ref().filter(|few| few.len() <= S::u32s::LEN) {
            return compare_all(simd, few, addresses, words);
        }
        let (root, arena) = (self.levels.root(), self.levels.nodes());
        for group in groups(count) {
            let address = addresses.load(simd, group);
            let slot = gather(simd, root, address >> 16);
            words.store(group, (slot >> SHIFT_BITS) + ((address & 0xffff) >> (slot & 31)));
        }
        if arena.len() > CACHED_WORDS {
            words.prefetch(count, arena);
        }
        let mut flags = Words::splat(simd, 0);
        for group in groups(count) {
            let word = gather(simd, arena, words.load(simd, group));
            words.store(group, word);
            flags |= word;
        }
        if flags.simd_ge(IS_LIST).any_true() {
            search_all(
                arena,
                addresses,
                words.between(simd, IS_LIST, u32::MAX) & first_lanes(count),
                words,
            );
        }
    }
}

/// Looks up a whole batch by comparing it with the start of each interval.
#[inline(always)]
fn compare_all<S: Simd>(
    simd: S,
    intervals: &[Interval<u32>],
    addresses: &Lanes,
    values: &mut Lanes,
) {
    let mut found = [Words::splat(simd, intervals[0].value); BATCH / GROUP];
    for Interval { start, value } in &intervals[1..] {
        for (group, found) in found.iter_mut().enumerate() {
            *found = addresses
                .load(simd, group)
                .simd_ge(*start)
                .select(Words::splat(simd, *value), *found);
        }
    }
    for (group, found) in found.into_iter().enumerate() {
        values.store(group, found);
    }
}

/// Replaces the words of `lanes`, which point to lists, with the values found in those.
#[inline(never)]
fn search_all(arena: &[u32], addresses: &Lanes, lanes: u64, words: &mut Lanes) {
    ones(lanes).for_each(|lane| prefetch_word(arena, words[lane] & !IS_LIST));
    ones(lanes).for_each(|lane| words[lane] = search(arena, words[lane], addresses[lane]));
}

#[inline(always)]
fn index(root: &[u32; SLOTS], address: u32) -> u32 {
    let slot = root[(address >> 16) as usize];
    // `wrapping_shr` uses only the slot's low five bits, which hold the shift.
    (slot >> SHIFT_BITS) + (address & 0xffff).wrapping_shr(slot)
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

#[test]
fn a_map_is_read_back_only_if_it_has_few_intervals() {
    // The intervals end between /16s, between /24s, and within a /24.
    for (count, width) in (1..FEW as u32 + 3).flat_map(|it| [(it, 1 << 20), (it, 1 << 9), (it, 3)])
    {
        let interval = |nth| Interval { start: nth * width, value: nth % 2 };
        let intervals: Vec<_> = (0..count).map(interval).collect();
        let map = Ipv4Map::new(&intervals, 0);
        assert_eq!(map.few.as_deref(), Some(&intervals[..]).filter(|it| it.len() <= FEW));
    }
}
