//! Building the trie's nodes from intervals, and copying the path to those that a change replaces.

use std::net::Ipv6Addr;
use std::ops::Range;

use ipnet::Ipv6Net;

use super::{
    GLOBAL, GLOBAL_SHIFT, IS_ARRAY, IS_LIST, LINE, LIST_LEN, LIST_WORDS, ROOT, array_shift,
    array_width, list, list_index, next_word, node_start,
};
use crate::util::range_map::{Interval, begin, take_intervals};

/// A change copies each array above it, so a wider one would make changes slow.
const MAX_WIDTH: u32 = 12;

type Intervals<'i> = &'i [Interval<u128>];
/// Gives the new contents of a prefix.
type Source<'s> = &'s dyn Fn(Ipv6Net) -> Vec<Interval<u128>>;

pub(super) struct Builder<'o> {
    old: &'o [u32],
    /// The words that an array may have for each interval that it covers.
    budget: usize,
    /// The new nodes, which will follow the old ones in the arena.
    pub words: Vec<u32>,
}

impl<'o> Builder<'o> {
    pub(super) fn after(old: &'o [u32], budget: usize) -> Self {
        // A lookup reads the first word in place of an array that it does not need.
        Self { old, budget, words: if old.is_empty() { vec![0; LINE] } else { Vec::new() } }
    }

    pub(super) fn fill_root(&mut self, root: &mut [u32], mut intervals: Intervals) {
        for (region, slots, shift) in root_regions() {
            let inside = take_intervals(&mut intervals, first_of(region), last_of(region));
            self.fill(&mut root[slots], first_of(region), shift, inside);
        }
    }

    pub(super) fn patch_root(&mut self, root: &mut [u32], spans: &[Ipv6Net], source: Source) {
        for (region, slots, shift) in root_regions() {
            let clip = |span: &Ipv6Net| match span.contains(&region) {
                true => Some(region),
                false => region.contains(span).then_some(*span),
            };
            let inside: Vec<_> = spans.iter().filter_map(clip).collect();
            self.patch_slots(&mut root[slots], shift, &inside, source);
        }
    }

    /// Sets the words of consecutive prefixes, each of `shift` host bits, from address `first`.
    fn fill(&mut self, slots: &mut [u32], first: u128, shift: u32, mut intervals: Intervals) {
        let mut slot = 0;
        while slot < slots.len() {
            let start = first + ((slot as u128) << shift);
            let inside = take_intervals(&mut intervals, start, start | ones(shift));
            // Slots that lie entirely within one interval are set together.
            let next = intervals.get(1).map_or(u128::MAX, |next| (next.start - first) >> shift);
            let end = next.clamp(slot as u128 + 1, slots.len() as u128) as usize;
            slots[slot..end].fill(self.build(start, shift, inside));
            slot = end;
        }
    }

    /// The word for the prefix that starts at `first` and has `bits` host bits. `intervals` must be
    /// just those that overlap it.
    fn build(&mut self, first: u128, bits: u32, intervals: Intervals) -> u32 {
        let (before, later) = (intervals[0], &intervals[1..]);
        let (Some(second), Some(after)) = (later.first(), later.last()) else {
            return before.value;
        };
        let alignment = later.iter().fold(0, |all, it| all | it.start).trailing_zeros();
        let needed = (bits - alignment).next_multiple_of(4);
        let affordable = (intervals.len() * self.budget).ilog2() / 4 * 4;
        let width = needed.min(affordable).min(MAX_WIDTH);
        if width < needed && intervals.len() <= LIST_LEN {
            return self.push_list(intervals);
        }
        // If the intervals all begin within one slot of the array, a list skips down to them.
        let inner_bits = 128 - (second.start ^ (after.start - 1)).leading_zeros();
        let inner_bits = inner_bits.next_multiple_of(4);
        if width < needed && inner_bits + width <= bits {
            let start = second.start & !ones(inner_bits);
            let end = start | ones(inner_bits);
            let inner = self.build(start, inner_bits, take_intervals(&mut &*intervals, start, end));
            let parts = [
                (start > first).then_some(before),
                Some(Interval { start, value: inner }),
                end.checked_add(1).map(|start| Interval { start, value: after.value }),
            ];
            return self.push_list(&parts.into_iter().flatten().collect::<Vec<_>>());
        }
        let mut slots = vec![0; 1 << width];
        self.fill(&mut slots, first, bits - width, intervals);
        self.push_array(&slots, bits - width)
    }

    /// Changes the words of an array or of a part of the root. `spans` must lie within it.
    fn patch_slots(&mut self, slots: &mut [u32], shift: u32, spans: &[Ipv6Net], source: Source) {
        for group in spans.chunk_by(|a, b| first_of(*a) >> shift == first_of(*b) >> shift) {
            let (first, bits) = (first_of(group[0]), 128 - u32::from(group[0].prefix_len()));
            let slot = (first >> shift) as usize % slots.len();
            if bits >= shift {
                let covered = &mut slots[slot..][..1 << (bits - shift)];
                self.fill(covered, first, shift, &source(group[0]));
            } else {
                slots[slot] = self.patch(slots[slot], prefix(first, shift), group, source);
            }
        }
    }

    /// The new word for `whole`, within which `spans` have changed.
    fn patch(&mut self, word: u32, whole: Ipv6Net, spans: &[Ipv6Net], source: Source) -> u32 {
        let address = first_of(spans[0]);
        if word >= IS_ARRAY {
            let mut slots = self.old[node_start(word)..][..1 << array_width(word)].to_vec();
            self.patch_slots(&mut slots, array_shift(word), spans, source);
            return self.push_array(&slots, array_shift(word));
        }
        if word >= IS_LIST {
            let mut list = *list(self.old, word);
            let index = list_index(&list, address);
            let child = list[index];
            // A node in a list stands for a prefix.
            let inner = (child >= IS_LIST).then(|| {
                let (first, last) = range_in_list(&list, address);
                let (first, last) = (first.max(first_of(whole)), last.min(last_of(whole)));
                prefix(first, (last - first).count_ones())
            });
            let inner = inner.filter(|inner| spans.iter().all(|span| inner.contains(span)));
            if let Some(inner) = inner {
                list[index] = self.patch(child, inner, spans, source);
                return IS_LIST | self.push(&list);
            }
        }
        // Routes merge, so `whole` may have far more of them than intervals. Only `spans` are asked for.
        let news: Vec<_> = spans.iter().map(|span| (*span, contents(*span, source))).collect();
        let is_same = |(span, new): &(Ipv6Net, Vec<_>)| {
            let mut old = Vec::new();
            self.read(word, first_of(*span), last_of(*span), &mut old);
            old == *new
        };
        if news.iter().all(is_same) {
            return word;
        }
        let (mut intervals, mut next) = (Vec::new(), Some(first_of(whole)));
        for (span, new) in news {
            if let Some(next) = next.filter(|next| *next < first_of(span)) {
                self.read(word, next, first_of(span) - 1, &mut intervals);
            }
            new.iter().for_each(|it| begin(&mut intervals, it.start, it.value));
            next = last_of(span).checked_add(1);
        }
        if let Some(next) = next.filter(|next| *next <= last_of(whole)) {
            self.read(word, next, last_of(whole), &mut intervals);
        }
        self.build(first_of(whole), 128 - u32::from(whole.prefix_len()), &intervals)
    }

    /// Appends the old intervals of `first..=last`, which must lie under `word`.
    fn read(&self, word: u32, mut first: u128, last: u128, intervals: &mut Vec<Interval<u128>>) {
        if word < IS_LIST {
            return begin(intervals, first, word);
        }
        loop {
            let end = last.min(match word >= IS_ARRAY {
                true => first | ones(array_shift(word)),
                false => range_in_list(list(self.old, word), first).1,
            });
            self.read(next_word(self.old, word, first), first, end, intervals);
            if end == last {
                return;
            }
            first = end + 1;
        }
    }

    fn push_array(&mut self, slots: &[u32], shift: u32) -> u32 {
        IS_ARRAY | shift << 24 | slots.len().ilog2() << 22 | self.push(slots)
    }

    /// Each interval's `value` may be any word.
    fn push_list(&mut self, intervals: Intervals) -> u32 {
        let mut list = [u32::MAX; LINE];
        for (words, next) in list.as_chunks_mut().0.iter_mut().zip(&intervals[1..]) {
            *words = [0, 32, 64, 96].map(|shift| ((next.start - 1) >> shift) as u32);
        }
        list[LIST_WORDS..].iter_mut().zip(intervals).for_each(|(word, it)| *word = it.value);
        IS_LIST | self.push(&list)
    }

    /// Returns the number of the node's first line.
    fn push(&mut self, node: &[u32]) -> u32 {
        let line = (self.old.len() + self.words.len()) / LINE;
        self.words.extend_from_slice(node);
        line as u32
    }
}

/// The new intervals of `span`, and none beyond it.
fn contents(span: Ipv6Net, source: Source) -> Vec<Interval<u128>> {
    let mut intervals = source(span);
    intervals.retain(|interval| interval.start <= last_of(span));
    intervals
}

/// The first and last address of the list's interval that has `address`. The outer two reach to the ends
/// of the address space.
fn range_in_list(list: &[u32; LINE], address: u128) -> (u128, u128) {
    let join = |words: &[u32; 4]| words.iter().rfold(0, |all, it| all << 32 | u128::from(*it));
    let mut ends = list[..LIST_WORDS].as_chunks().0.iter().map(join);
    let before = ends.clone().rfind(|end| *end < address);
    (before.map_or(0, |end| end + 1), ends.find(|end| *end >= address).unwrap_or(u128::MAX))
}

/// Each /4, with its words in the root and the host bits of each word's prefix.
fn root_regions() -> impl Iterator<Item = (Ipv6Net, Range<usize>, u32)> {
    (0..16).map(|nibble| {
        let region = prefix((nibble as u128) << 124, 124);
        match nibble {
            GLOBAL => (region, 16..ROOT, GLOBAL_SHIFT),
            _ => (region, nibble..nibble + 1, 124),
        }
    })
}

fn prefix(address: u128, host_bits: u32) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::from_bits(address & !ones(host_bits)), 128 - host_bits as u8)
}

fn first_of(prefix: Ipv6Net) -> u128 {
    prefix.network().to_bits()
}

fn last_of(prefix: Ipv6Net) -> u128 {
    prefix.broadcast().to_bits()
}

fn ones(bits: u32) -> u128 {
    (1 << bits) - 1
}
