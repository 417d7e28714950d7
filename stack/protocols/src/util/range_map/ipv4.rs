//! A map of IPv4 addresses that answers in two loads, and is changed by making a new one that
//! shares most of the old one's memory.
//!
//! | Level | Indexed by | A word holds |
//! |---|---|---|
//! | Root | The first 16 bits | Where the /16's node starts, and how many of the other bits it ignores |
//! | Node | Up to 8 more bits | A value, or where a list starts if the /24 is divided |
//! | List | A search for the last byte | Its length; then each run's last byte and value |
//!
//! Nodes and lists are in an arena that is only appended to, so a reader of an older map never
//! sees a word change.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::{BATCH, Run};

const SLOTS: usize = 1 << 16;
const SHIFT_BITS: u32 = 5;
const IS_LIST: u32 = 1 << 31;
const VALUE_BITS: u32 = 24;
/// Most lists have two or three runs. Padded to one length, they are searched without a branch.
const SHORTEST_LIST: usize = 4;
/// Words to spare for changes, beside a share of those in use.
const LEAST_SPARE: usize = 1024;

pub struct Ipv4Map {
    root: Box<[u32; SLOTS]>,
    arena: Arc<Vec<AtomicU32>>,
    used: usize,
}

impl Ipv4Map {
    /// The first run starts at 0.
    pub fn new(runs: &[Run<u32>]) -> Self {
        let mut root: Box<[u32; SLOTS]> = vec![0; SLOTS].try_into().expect("it has that length");
        let words = encode(&mut root, 0..=u32::MAX, runs, 0);
        let (used, capacity) = (words.len(), words.len() + words.len() / 8 + LEAST_SPARE);
        let mut arena = Vec::with_capacity(capacity);
        prefer_huge_pages(arena.spare_capacity_mut());
        arena.extend(words.into_iter().map(AtomicU32::new));
        arena.resize_with(capacity, AtomicU32::default);
        Self { root, arena: Arc::new(arena), used }
    }

    /// A map that has `runs` in `span`, which is made of whole /16s. `None` if the arena is full.
    /// Only the newest map of an arena may be asked.
    pub fn changed(&self, span: RangeInclusive<u32>, runs: &[Run<u32>]) -> Option<Self> {
        let mut root = self.root.clone();
        let words = encode(&mut root, span, runs, self.used);
        let used = self.used + words.len();
        for (place, word) in self.arena.get(self.used..used)?.iter().zip(words) {
            // Handing the new map to another thread orders these stores.
            place.store(word, Relaxed);
        }
        Some(Self { root, arena: self.arena.clone(), used })
    }

    #[inline]
    pub fn get(&self, address: u32) -> u32 {
        let word = self.arena[index(&self.root, address) as usize].load(Relaxed);
        if word & IS_LIST == 0 { word } else { search(&self.arena, word, address) }
    }

    /// Takes each level for all addresses together, in loops so short and so free of branches
    /// that their cache misses overlap. There are at most [`BATCH`] addresses.
    #[inline]
    pub fn get_all(&self, addresses: &[u32], values: &mut [u32; BATCH]) {
        let (arena, values) = (self.arena.as_slice(), &mut values[..addresses.len()]);
        for (value, address) in values.iter_mut().zip(addresses) {
            *value = index(&self.root, *address);
        }
        let mut flags = 0;
        for value in values.iter_mut() {
            *value = arena[*value as usize].load(Relaxed);
            flags |= *value;
        }
        if flags & IS_LIST != 0 {
            search_all(arena, addresses, values);
        }
    }
}

#[inline(always)]
fn index(root: &[u32; SLOTS], address: u32) -> u32 {
    let slot = root[(address >> 16) as usize];
    // The shift takes the slot's low bits alone.
    (slot >> SHIFT_BITS) + (address & 0xffff).wrapping_shr(slot)
}

/// Replaces the words that point to lists.
fn search_all(arena: &[AtomicU32], addresses: &[u32], words: &mut [u32]) {
    let (mut listed, mut count) = ([0u8; BATCH], 0);
    for (position, word) in words.iter().enumerate() {
        listed[count % BATCH] = position as u8;
        count += usize::from(word & IS_LIST != 0);
    }
    for position in listed[..count].iter().map(|position| usize::from(*position)) {
        words[position] = search(arena, words[position], addresses[position]);
    }
}

#[inline(always)]
fn search(arena: &[AtomicU32], word: u32, address: u32) -> u32 {
    let start = (word & !IS_LIST) as usize;
    let list = &arena[start + 1..][..arena[start].load(Relaxed) as usize];
    let is_before = |run: &AtomicU32| run.load(Relaxed) < address << VALUE_BITS;
    let position = match list {
        [a, b, c, _] => [a, b, c].into_iter().map(|run| usize::from(is_before(run))).sum(),
        _ => list.partition_point(is_before),
    };
    list[position].load(Relaxed) & ((1 << VALUE_BITS) - 1)
}

/// Fills in the root for `span`, and returns the words to put in the arena at `base`.
fn encode(
    root: &mut [u32; SLOTS],
    span: RangeInclusive<u32>,
    mut runs: &[Run<u32>],
    base: usize,
) -> Vec<u32> {
    let mut words = Vec::new();
    let (mut slot, limit) = (span.start() >> 16, (span.end() >> 16) + 1);
    while slot < limit {
        let inside = take_runs(&mut runs, slot << 16, slot << 16 | 0xffff);
        // The /16s that one run covers whole share a node.
        let end = runs.get(1).map_or(limit, |next| next.start >> 16).clamp(slot + 1, limit);
        root[slot as usize..end as usize].fill(encode_node(&mut words, base, slot << 16, inside));
        slot = end;
    }
    words
}

/// Returns the root's word for the node.
fn encode_node(words: &mut Vec<u32>, base: usize, first: u32, mut runs: &[Run<u32>]) -> u32 {
    let alignment = runs[1..].iter().map(|run| run.start.trailing_zeros()).min();
    let (shift, node) = (alignment.unwrap_or(16).max(8), words.len());
    words.resize(node + (SLOTS >> shift), 0);
    for index in 0..SLOTS >> shift {
        let start = first + ((index as u32) << shift);
        let inside = take_runs(&mut runs, start, start | ((1 << shift) - 1));
        if let [only] = inside {
            words[node + index] = only.value;
            continue;
        }
        words[node + index] = IS_LIST | (base + words.len()) as u32;
        let length = inside.len().max(SHORTEST_LIST);
        words.push(length as u32);
        let last_bytes = inside[1..].iter().map(|next| next.start - 1).chain([0xff]);
        words.extend(inside.iter().zip(last_bytes).map(|(run, end)| end << VALUE_BITS | run.value));
        words.extend(std::iter::repeat_n(u32::MAX, length - inside.len()));
    }
    ((base + node) as u32) << SHIFT_BITS | shift
}

/// The runs that touch `first..=last`. Those that end before it are dropped from `runs`.
fn take_runs<'r>(runs: &mut &'r [Run<u32>], first: u32, last: u32) -> &'r [Run<u32>] {
    while runs.get(1).is_some_and(|next| next.start <= first) {
        *runs = &runs[1..];
    }
    &runs[..runs.iter().take_while(|run| run.start <= last).count()]
}

/// On small pages, nearly every lookup in a full table would miss the TLB.
#[allow(unsafe_code)]
fn prefer_huge_pages<T>(memory: &mut [T]) {
    const HUGE_PAGE: usize = 2 << 20;
    let start = memory.as_mut_ptr().cast::<std::ffi::c_void>();
    let skipped = start.addr().next_multiple_of(HUGE_PAGE) - start.addr();
    let length = size_of_val(memory).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if length > 0 {
        let advice = rustix::mm::Advice::LinuxHugepage;
        // SAFETY: the pages lie within `memory`, and this advice leaves their contents alone.
        _ = unsafe { rustix::mm::madvise(start.wrapping_byte_add(skipped), length, advice) };
    }
}
