//! Maps from every address to a small number. Routes and ACLs both divide the address space into
//! intervals of equal value, and look addresses up here.

mod arena;
mod ipv4;
mod ipv6;
mod ipv6_trie;
mod levels;
#[cfg(test)]
mod tests;

pub use ipv4::Ipv4Map;
pub use ipv6::Ipv6Map;
pub use ipv6_trie::Ipv6Trie;

/// The number of packets that are looked up together. This many stay in the L1 cache from one loop
/// to the next.
pub const BATCH: usize = 64;

/// The keys from `start` up to the next interval's start, and their value, which has at most 24
/// bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval<K> {
    pub start: K,
    pub value: u32,
}

pub trait Key: Copy + Ord {
    fn successor(self) -> Option<Self>;
}

impl Key for u32 {
    fn successor(self) -> Option<Self> {
        self.checked_add(1)
    }
}

impl Key for u128 {
    fn successor(self) -> Option<Self> {
        self.checked_add(1)
    }
}

/// Converts nested prefixes to intervals, starting at `outside.start`, so that each address has the
/// value of its longest matching prefix. Prefixes are `(first, last, value)`, in ascending order
/// and outer before inner.
pub fn flatten<K: Key>(
    outside: Interval<K>,
    prefixes: impl Iterator<Item = (K, K, u32)>,
) -> Vec<Interval<K>> {
    let mut intervals = vec![outside];
    // For each prefix that has begun: its last address, and the value that resumes after it.
    let mut open: Vec<(K, u32)> = Vec::new();
    for (first, last, value) in prefixes {
        while let Some((end, resumed)) = open.pop_if(|(end, _)| *end < first) {
            end.successor().inspect(|&start| begin(&mut intervals, start, resumed));
        }
        open.push((last, intervals[intervals.len() - 1].value));
        begin(&mut intervals, first, value);
    }
    for (end, resumed) in open.into_iter().rev() {
        end.successor().inspect(|&start| begin(&mut intervals, start, resumed));
    }
    intervals
}

fn begin<K: Key>(intervals: &mut Vec<Interval<K>>, start: K, value: u32) {
    intervals.pop_if(|last| last.start == start);
    if intervals.last().is_none_or(|last| last.value != value) {
        intervals.push(Interval { start, value });
    }
}

/// The intervals that overlap `first..=last`. Those that end before `first` are removed from
/// `intervals`.
fn take_intervals<'r, K: Key>(
    intervals: &mut &'r [Interval<K>],
    first: K,
    last: K,
) -> &'r [Interval<K>] {
    while intervals.get(1).is_some_and(|next| next.start <= first) {
        *intervals = &intervals[1..];
    }
    &intervals[..intervals.iter().take_while(|interval| interval.start <= last).count()]
}
