//! A map of IPv4 addresses that answers in two loads, and is changed by making a new one that
//! shares most of the old one's memory.
//!
//! | Level | Indexed by | A word holds |
//! |---|---|---|
//! | Root | The first 16 bits | Where the /16's node starts, and how many of the other bits it ignores |
//! | Node | Up to 8 more bits | A value, or where a list starts if the /24 is divided |
//! | List | A search for the last byte | Its length; then each interval's last byte and value |
//!
//! Nodes and lists are in an arena that is only appended to, so a reader of an older map never
//! sees a word change.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::{BATCH, Interval};

const SLOTS: usize = 1 << 16;
const SHIFT_BITS: u32 = 5;
const IS_LIST: u32 = 1 << 31;
const VALUE_BITS: u32 = 24;
/// Most lists have two or three intervals. Padded to this length, they are searched without a
/// branch.
const MIN_LIST_LEN: usize = 4;
/// The words reserved for later changes, in addition to an eighth of those in use.
const MIN_SPARE: usize = 1024;

pub struct Ipv4Map {
    root: Box<[u32; SLOTS]>,
    arena: Arc<Vec<AtomicU32>>,
    used: usize,
}

impl Ipv4Map {
    /// Builds a map. The first interval must start at 0.
    pub fn new(intervals: &[Interval<u32>]) -> Self {
        let mut root: Box<[u32; SLOTS]> = vec![0; SLOTS].try_into().expect("it has that length");
        let words = encode(&mut root, 0..=u32::MAX, intervals, 0);
        let (used, capacity) = (words.len(), words.len() + words.len() / 8 + MIN_SPARE);
        let mut arena = Vec::with_capacity(capacity);
        prefer_huge_pages(arena.spare_capacity_mut());
        arena.extend(words.into_iter().map(AtomicU32::new));
        arena.resize_with(capacity, AtomicU32::default);
        Self { root, arena: Arc::new(arena), used }
    }

    /// Returns a new map in which `intervals` replace the contents of `span`, which must consist of
    /// whole /16s. Returns `None` if the arena is full. Call this only on an arena's newest map.
    pub fn changed(&self, span: RangeInclusive<u32>, intervals: &[Interval<u32>]) -> Option<Self> {
        let mut root = self.root.clone();
        let words = encode(&mut root, span, intervals, self.used);
        let used = self.used + words.len();
        for (cell, word) in self.arena.get(self.used..used)?.iter().zip(words) {
            // Handing the new map to another thread orders these stores.
            cell.store(word, Relaxed);
        }
        Some(Self { root, arena: self.arena.clone(), used })
    }

    #[inline]
    pub fn get(&self, address: u32) -> u32 {
        let word = self.arena[index(&self.root, address) as usize].load(Relaxed);
        if word & IS_LIST == 0 { word } else { search(&self.arena, word, address) }
    }

    /// Looks up at most [`BATCH`] addresses. Each level is done for all of them together, in short
    /// loops without branches, so that their cache misses overlap.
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
    // `wrapping_shr` uses only the slot's low five bits, which hold the shift.
    (slot >> SHIFT_BITS) + (address & 0xffff).wrapping_shr(slot)
}

/// Replaces each word that points to a list with the value found in that list.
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
    let is_before = |interval: &AtomicU32| interval.load(Relaxed) < address << VALUE_BITS;
    let position = match list {
        [a, b, c, _] => {
            [a, b, c].into_iter().map(|interval| usize::from(is_before(interval))).sum()
        }
        _ => list.partition_point(is_before),
    };
    list[position].load(Relaxed) & ((1 << VALUE_BITS) - 1)
}

/// Fills in the root for `span`, and returns the words to put in the arena at `base`.
fn encode(
    root: &mut [u32; SLOTS],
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

/// The intervals that overlap `first..=last`. Those that end before `first` are removed from
/// `intervals`.
fn take_intervals<'r>(
    intervals: &mut &'r [Interval<u32>],
    first: u32,
    last: u32,
) -> &'r [Interval<u32>] {
    while intervals.get(1).is_some_and(|next| next.start <= first) {
        *intervals = &intervals[1..];
    }
    &intervals[..intervals.iter().take_while(|interval| interval.start <= last).count()]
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
