//! Which numbers have come out of order, and the SACK blocks that say so (RFC 2018 §4).
//!
//! The bytes themselves are already in their place, beyond the end of the receive queue.

use std::collections::VecDeque;

use crate::tcp::engine::Arrival;
use crate::tcp::segment::{Blocks, Seq};

/// Each costs a little memory and time, and a peer chooses how many there are.
const MAX_RANGES: usize = 4096;
const FRUGAL_RANGES: usize = 32;
/// RFC 5681 §3.2: so many duplicate ACKs tell any sender of a loss.
const ALERTS: u8 = 3;

type Range = (Seq, Seq);

#[derive(Default)]
pub struct Reassembly {
    /// In order, and no two touch. A FIN counts as one number.
    ranges: VecDeque<Range>,
    /// A number in each of the ranges that changed last, the latest first.
    recent: [Seq; 3],
    fin_at: Option<Seq>,
    duplicate: Option<Range>,
    /// Segments out of order since the last that was not, up to `ALERTS`.
    early_segments: u8,
    /// The host is short of memory, so the list must stay short.
    pub is_frugal: bool,
}

impl Reassembly {
    #[inline]
    pub fn has_holes(&self) -> bool {
        !self.ranges.is_empty()
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.ranges.capacity() * size_of::<Range>()
    }

    pub fn has_alerted_peer(&self) -> bool {
        self.early_segments == ALERTS
    }

    /// How many numbers from `seq` on are not held.
    #[inline]
    pub fn gap_at(&self, seq: Seq) -> usize {
        if self.ranges.is_empty() {
            return usize::MAX;
        }
        self.first_ending_after(seq).map_or(usize::MAX, |(start, _)| start.past(seq))
    }

    /// `next` is the first number not yet received. `start` is not before it.
    pub fn add(&mut self, next: Seq, start: Seq, bytes: usize, fin: bool) -> Arrival {
        // Of two FINs the earlier ends the stream.
        let fin = fin && self.fin_at.is_none_or(|at| start + bytes - at <= 0);
        let end = start + bytes + usize::from(fin);
        if start == end || !self.insert((start, end), start == next) {
            return Arrival { is_refused: start != end, ..Arrival::default() };
        }
        self.fin_at = if fin { Some(start + bytes) } else { self.fin_at };
        let Some((_, end)) = self.ranges.pop_front_if(|(first, _)| *first == next) else {
            self.early_segments = (self.early_segments + 1).min(ALERTS);
            return Arrival::default();
        };
        let fin_at = self.fin_at.filter(|at| end - *at > 0);
        self.early_segments = 0;
        if fin_at.is_some() || self.ranges.is_empty() {
            *self = Self { duplicate: self.duplicate, ..Self::default() };
        }
        Arrival {
            bytes: fin_at.unwrap_or(end).past(next),
            is_end: fin_at.is_some(),
            is_refused: false,
        }
    }

    /// Returns false if that would make too many ranges.
    fn insert(&mut self, (start, end): Range, is_next: bool) -> bool {
        if let Some((left, right)) = self.first_ending_after(start).filter(|it| end - it.0 > 0) {
            self.duplicate = Some((later(left, start), earlier(right, end)));
        }
        let from = self.ranges.partition_point(|(_, right)| *right - start < 0);
        let to = self.ranges.partition_point(|(left, _)| *left - end <= 0);
        let merged = if from < to {
            let merged = (earlier(self.ranges[from].0, start), later(self.ranges[to - 1].1, end));
            self.ranges.drain(from + 1..to);
            self.ranges[from] = merged;
            merged
        } else if self.ranges.len() < if self.is_frugal { FRUGAL_RANGES } else { MAX_RANGES }
            || is_next
        {
            self.ranges.insert(from, (start, end));
            (start, end)
        } else {
            return false;
        };
        let stale = self.recent.iter().position(|seq| covers(merged, *seq));
        self.recent[..=stale.unwrap_or(2)].rotate_right(1);
        self.recent[0] = start;
        true
    }

    pub fn note_duplicate(&mut self, range: Range) {
        self.duplicate = Some(range);
    }

    #[inline]
    pub fn has_blocks(&self) -> bool {
        self.has_holes() || self.duplicate.is_some()
    }

    /// A duplicate, which is told once; the ranges that changed last; then the highest.
    pub fn take_blocks(&mut self) -> Blocks {
        let (mut blocks, duplicate) = (Blocks::default(), self.duplicate.take());
        duplicate.inspect(|range| blocks.push(*range));
        let told = blocks.len();
        let holder = |seq: &Seq| self.first_ending_after(*seq).filter(|range| covers(*range, *seq));
        let recent = self.recent.iter().filter_map(holder);
        for range in recent.chain(self.ranges.iter().rev().take(3).copied()) {
            if !blocks[told..].contains(&range) {
                blocks.push(range);
            }
        }
        blocks
    }

    fn first_ending_after(&self, seq: Seq) -> Option<Range> {
        self.ranges.get(self.ranges.partition_point(|(_, right)| *right - seq <= 0)).copied()
    }
}

fn covers((left, right): Range, seq: Seq) -> bool {
    seq - left >= 0 && right - seq > 0
}

fn earlier(one: Seq, other: Seq) -> Seq {
    if one - other < 0 { one } else { other }
}

fn later(one: Seq, other: Seq) -> Seq {
    if one - other < 0 { other } else { one }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_bitmap() {
        const LENGTH: usize = 200;
        for seed in 0..500 {
            let (mut random, base) = (fastrand::Rng::with_seed(seed), Seq(u32::MAX - 100));
            let (mut reassembly, mut held, mut next) =
                (Reassembly::default(), [false; LENGTH + 1], 0);
            loop {
                let start = random.usize(next..=LENGTH);
                let end = (start + random.usize(1..12)).min(LENGTH + 1);
                let gap = held[start..].iter().position(|is_held| *is_held);
                assert_eq!(reassembly.gap_at(base + start), gap.unwrap_or(usize::MAX));
                let was_held = held[start..end].contains(&true);
                held[start..end].fill(true);
                let arrival = reassembly.add(
                    base + next,
                    base + start,
                    end.min(LENGTH) - start,
                    end > LENGTH,
                );
                next += arrival.bytes;
                assert_eq!(next, held.iter().position(|is_held| !is_held).unwrap_or(LENGTH));
                assert_eq!(arrival.is_end, !held.contains(&false));
                if arrival.is_end {
                    break;
                }
                let blocks = reassembly.take_blocks();
                let span = |(left, right): Range| left.past(base)..right.past(base);
                assert!(blocks.iter().all(|block| !held[span(*block)].contains(&false)));
                assert!(start < next || covers(blocks[usize::from(was_held)], base + start));
            }
        }
    }
}
