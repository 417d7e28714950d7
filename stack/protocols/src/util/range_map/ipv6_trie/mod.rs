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
use ipnet::Ipv6Net;

use super::lanes::{lanes_with, prefetched};
use super::levels::Levels;
use super::{BATCH, Interval};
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
    /// Builds a map. The first interval must start at 0.
    pub fn new(intervals: &[Interval<u128>]) -> Self {
        let budget = (WORDS_PER_LEVEL / intervals.len()).clamp(8, 64);
        let (mut root, mut builder) = (vec![0; ROOT], Builder::after(&[], budget));
        builder.fill_root(&mut root, intervals);
        Self { levels: Levels::new(&root, &builder.words, MAX_WORDS), budget }
    }

    /// Returns a new map in which `spans` have new contents. They must be in order, and must not
    /// overlap. `intervals` gives the new contents of any prefix. Returns `None` if the arena is
    /// full, or this is not its newest map.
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

    /// Looks up at most [`BATCH`] addresses. Each level is done for all of them together, and prefetches
    /// the next. The levels of the Internet's usual prefixes take short loops without branches.
    #[inline]
    pub fn get_all(&self, addresses: &[u128], words: &mut [u32; BATCH]) {
        let (root, nodes) = (self.levels.root(), self.levels.nodes());
        let (mut places, mut flags) = ([0; BATCH], 0);
        for ((word, place), address) in words.iter_mut().zip(&mut places).zip(addresses) {
            *word = root[root_index(*address)];
            *place = prefetch_next(nodes, *word, *address);
            flags |= *word;
        }
        for _ in 0..COMMON_LEVELS {
            if flags < IS_ARRAY {
                break;
            }
            flags = 0;
            for ((word, place), address) in words.iter_mut().zip(&mut places).zip(addresses) {
                *word = select_unpredictable(*word >= IS_HIGH_ARRAY, nodes[*place as usize], *word);
                *place = prefetch_next(nodes, *word, *address);
                flags |= *word;
            }
        }
        if flags < IS_LIST {
            return;
        }
        for lane in ones(lanes_with(words, addresses.len(), |top| top == (IS_LIST >> 24) as u8)) {
            words[lane] = list_word(nodes, words[lane], addresses[lane]);
            prefetch_next(nodes, words[lane], addresses[lane]);
        }
        let mut unfinished = lanes_with(words, addresses.len(), |top| top != 0);
        while unfinished != 0 {
            for lane in ones(unfinished) {
                words[lane] = next_word(nodes, words[lane], addresses[lane]);
                prefetch_next(nodes, words[lane], addresses[lane]);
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
    let slot = (address >> array_shift(word)) as usize & ((1 << array_width(word)) - 1);
    nodes[node_start(word) + slot]
}

/// Prefetches from a list, or from an array within the address's high half. For such an array, returns
/// the place of the next word. For any other word, the place is only sure to exist.
#[inline(always)]
fn prefetch_next(nodes: &[u32], word: u32, address: u128) -> u32 {
    /// By a word's top byte: the shift, the mask of the slot, and the mask of the line.
    static STEPS: [(u16, u16, u32); 256] = {
        let (mut steps, mut top) = ([(0, 0, 0); 256], IS_HIGH_ARRAY >> 24);
        while top < 256 {
            let (shift, width) = (array_shift(top << 24) - 64, array_width(top << 24));
            steps[top as usize] = (shift as u16, (1 << width) - 1, LINE_MASK);
            top += 1;
        }
        steps[(IS_LIST >> 24) as usize].2 = LINE_MASK;
        steps
    };
    let (shift, slot_mask, line_mask) = STEPS[(word >> 24) as usize];
    let slot = ((address >> 64) as u64).wrapping_shr(shift.into()) as u16 & slot_mask;
    prefetched(nodes, (word & line_mask) * LINE as u32 + u32::from(slot))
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
