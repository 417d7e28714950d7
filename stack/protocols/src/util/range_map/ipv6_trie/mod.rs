//! A map of IPv6 addresses for routes: a multibit trie whose nodes are as wide as the number of
//! prefixes under them pays for. It is changed by making a new one that shares most of its nodes.
//!
//! | Part | Indexed by |
//! |---|---|
//! | Root | The first 20 bits within 2000::/4, where the Internet's prefixes are; elsewhere the first 4 |
//! | Array | The next 4, 8 or 12 bits |
//! | List | Comparison with three addresses. It is one cache line, and skips any number of bits |
//!
//! A word of any part is a value or points to a node. Its top byte says which, and the rest is the
//! value or the number of the node's first cache line.

mod build;

use std::hint::select_unpredictable;

use fastsock_session::wake::ones;
use fearless_simd::prelude::*;
use ipnet::Ipv6Net;

use super::Interval;
use super::levels::Levels;
use crate::util::simd::{Lanes, Words, first_lanes, gather, groups, prefetch_word};
use build::Builder;

/// The first four bits of the addresses that the root divides finely.
const GLOBAL: usize = 2;
/// The root has a word for each /4, and then one for each global /20.
const ROOT: usize = 16 + (1 << 16);
const GLOBAL_SHIFT: u32 = 108;

/// The words in a cache line.
const LINE: usize = 16;
const LINE_MASK: u32 = (1 << 24) - 1;
const MAX_WORDS: usize = LINE << 24;
/// An array's top byte then has five bits for its shift and two for its width, both in nibbles.
const IS_ARRAY: u32 = 1 << 31;
/// An array whose shift is 64 or more.
const IS_HIGH_ARRAY: u32 = 3 << 30;
const IS_LIST: u32 = 1 << 30;
/// A list has the last addresses of its first three intervals, and then the words of all four.
const LIST_LEN: usize = 4;
const LIST_WORDS: usize = LINE - LIST_LEN;

/// Most prefixes of up to 48 bits are found within this many arrays.
const COMMON_LEVELS: usize = 3;

/// The words that one level's arrays may take together, which sets the budget of each interval.
const WORDS_PER_LEVEL: usize = 1 << 24;

pub struct Ipv6Trie {
    levels: Levels<ROOT>,
    /// The words that an array may have for each interval that it covers. More make the trie
    /// shallower and larger.
    budget: usize,
}

impl Ipv6Trie {
    /// Builds a map. The first interval must start at 0. The room for changes grows with `prefixes`, the
    /// number that a new map would be built from.
    pub fn new(intervals: &[Interval<u128>], prefixes: usize) -> Self {
        let budget = (WORDS_PER_LEVEL / intervals.len()).clamp(8, 64);
        let (mut root, mut builder) = (vec![0; ROOT], Builder::after(&[], budget));
        builder.fill_root(&mut root, intervals);
        Self { levels: Levels::new(&root, &builder.words, prefixes, MAX_WORDS), budget }
    }

    /// Returns a new map in which `spans` have new contents. They must be in order, and must not
    /// overlap. `intervals` gives the new contents of a span or of a part of one. Returns `None` if the
    /// arena is full, or this is not its newest map.
    pub fn changed(
        &self,
        spans: &[Ipv6Net],
        intervals: &dyn Fn(Ipv6Net) -> Vec<Interval<u128>>,
    ) -> Option<Self> {
        let (mut root, mut builder) =
            (self.levels.root().to_vec(), Builder::after(self.levels.nodes(), self.budget));
        builder.patch_root(&mut root, spans, intervals);
        Some(Self { levels: self.levels.changed(&root, &builder.words)?, budget: self.budget })
    }

    #[inline]
    pub fn get(&self, address: u128) -> u32 {
        let mut word = self.levels.root()[root_index(address)];
        while word >= IS_LIST {
            word = next_word(self.levels.nodes(), word, address);
        }
        word
    }

    /// Looks up the first `count` addresses, given as their four words with the most significant first.
    /// Each level is done for all of them together, and prefetches the next. The levels of the
    /// Internet's usual prefixes take no branch for each address.
    #[inline(always)]
    pub(crate) fn get_all<S: Simd>(
        &self,
        simd: S,
        addresses: &[Lanes; 4],
        count: usize,
        words: &mut Lanes,
    ) {
        let (root, nodes, [first, second, ..]) =
            (self.levels.root(), self.levels.nodes(), addresses);
        for group in groups(count) {
            let top = first.load(simd, group) >> (GLOBAL_SHIFT - 96);
            let place = (top >> 16).simd_eq(GLOBAL as u32).select((top & 0xffff) + 16, top >> 16);
            words.store(group, gather(simd, root, place));
        }
        let mut places = Lanes::ZERO;
        for level in 0.. {
            let mut highest = Words::splat(simd, 0);
            for group in groups(count) {
                let word = words.load(simd, group);
                places.store(
                    group,
                    next_places(simd, word, first.load(simd, group), second.load(simd, group)),
                );
                highest = highest.max(word);
            }
            if highest.simd_lt(IS_LIST).all_true() {
                return;
            }
            places.prefetch(count, nodes);
            if level == COMMON_LEVELS || highest.simd_lt(IS_HIGH_ARRAY).all_true() {
                break;
            }
            for group in groups(count) {
                let (word, next) =
                    (words.load(simd, group), gather(simd, nodes, places.load(simd, group)));
                words.store(group, word.simd_ge(IS_HIGH_ARRAY).select(next, word));
            }
        }
        let address =
            |lane: usize| addresses.iter().fold(0, |all, it| all << 32 | u128::from(it[lane]));
        for lane in ones(words.between(simd, IS_LIST, IS_ARRAY - 1) & first_lanes(count)) {
            words[lane] = list_word(nodes, words[lane], address(lane));
        }
        let mut unfinished = words.between(simd, IS_LIST, u32::MAX) & first_lanes(count);
        while unfinished != 0 {
            for lane in ones(unfinished) {
                prefetch_word(nodes, next_place(words[lane], address(lane)) as u32);
            }
            for lane in ones(unfinished) {
                words[lane] = next_word(nodes, words[lane], address(lane));
                unfinished &= !(u64::from(words[lane] < IS_LIST) << lane);
            }
        }
    }
}

/// The word for `address` in the node that `word` points to.
#[inline(always)]
fn next_word(nodes: &[u32], word: u32, address: u128) -> u32 {
    if word < IS_ARRAY {
        return list_word(nodes, word, address);
    }
    nodes[next_place(word, address)]
}

/// For an array, the place of the word for `address`. For a list, its start.
#[inline(always)]
fn next_place(word: u32, address: u128) -> usize {
    let slot = (address >> array_shift(word)) as usize & ((1 << array_width(word)) - 1);
    node_start(word) + slot
}

/// Like [`next_place`] for lists and for arrays within the address's high half, which is `first` and
/// `second`. A value gives 0.
#[inline(always)]
fn next_places<S: Simd>(simd: S, word: Words<S>, first: Words<S>, second: Words<S>) -> Words<S> {
    let (shift, width) = ((word >> 24) & 0b1_1100, (word >> 22) & 0b1100);
    let across = (second >> shift) | ((first << 1) << (shift ^ 31));
    let bits = word.simd_ge(IS_ARRAY | 96 << 24).select(first >> shift, across);
    let slot = bits & !(Words::splat(simd, u32::MAX) << width);
    word.simd_ge(IS_LIST).select(((word & LINE_MASK) << LINE.ilog2()) + slot, Words::splat(simd, 0))
}

#[inline(always)]
fn root_index(address: u128) -> usize {
    let top = (address >> GLOBAL_SHIFT) as usize;
    select_unpredictable(top >> 16 == GLOBAL, 16 + (top & 0xffff), top >> 16)
}

#[inline(always)]
fn node_start(word: u32) -> usize {
    (word & LINE_MASK) as usize * LINE
}

/// The number of address bits below those that index an array.
#[inline(always)]
const fn array_shift(word: u32) -> u32 {
    word >> 24 & 0b111_1100
}

/// The number of address bits that index an array.
#[inline(always)]
const fn array_width(word: u32) -> u32 {
    word >> 22 & 0b1100
}

#[inline(always)]
fn list(nodes: &[u32], word: u32) -> &[u32; LINE] {
    &nodes.as_chunks().0[(word & LINE_MASK) as usize]
}

/// The index in `list` of the word for `address`.
#[inline(always)]
fn list_index(list: &[u32; LINE], address: u128) -> usize {
    let is_before = |at: usize| {
        let half = |at: usize| u64::from(list[at]) | u64::from(list[at + 1]) << 32;
        usize::from(u128::from(half(at)) | u128::from(half(at + 2)) << 64 < address)
    };
    LIST_WORDS + is_before(0) + is_before(4) + is_before(8)
}

#[inline(always)]
fn list_word(nodes: &[u32], word: u32, address: u128) -> u32 {
    let list = list(nodes, word);
    list[list_index(list, address)]
}
