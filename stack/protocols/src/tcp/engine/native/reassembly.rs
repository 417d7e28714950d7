//! The sequence ranges that have arrived out of order, and their SACK blocks (RFC 2018 §4).
//!
//! The bytes themselves are already in their place, beyond the end of the receive queue.

use std::collections::VecDeque;

use crate::tcp::engine::Reassembled;
use crate::tcp::segment::{SackBlocks, Seq};

/// Limits on the number of ranges, since each costs memory and time and the peer creates them.
const MAX_RANGES: usize = 4096;
const MAX_RANGES_IF_SCARCE: usize = 32;
/// RFC 5681 §3.2: this many duplicate ACKs tell any sender of a loss.
const DUP_THRESH: u8 = 3;

type Range = (Seq, Seq);

#[derive(Default)]
pub(super) struct Reassembly {
    /// The ranges held, in order. No two are adjacent. A FIN counts as one sequence number.
    ranges: VecDeque<Range>,
    /// One sequence number from each of the ranges that changed most recently, the latest first.
    recent: [Seq; 3],
    fin_at: Option<Seq>,
    duplicate: Option<Range>,
    /// Out-of-order segments since the last in-order one, counted up to `DUP_THRESH`.
    out_of_order_segments: u8,
    /// The host is short of memory, so `ranges` has the lower limit.
    pub is_memory_scarce: bool,
}

impl Reassembly {
    #[inline]
    pub(super) fn has_holes(&self) -> bool {
        !self.ranges.is_empty()
    }

    #[inline]
    pub(super) fn heap_bytes(&self) -> usize {
        self.ranges.capacity() * size_of::<Range>()
    }

    pub(super) fn has_reached_dup_thresh(&self) -> bool {
        self.out_of_order_segments == DUP_THRESH
    }

    /// The distance from `seq` to the next range that is held, or `usize::MAX` if there is none.
    #[inline]
    pub(super) fn gap_at(&self, seq: Seq) -> usize {
        if self.ranges.is_empty() {
            return usize::MAX;
        }
        self.first_ending_after(seq).map_or(usize::MAX, |(start, _)| start.past(seq))
    }

    /// Records a segment, and returns what is now in order. `start` must not be before `rcv_nxt`.
    pub(super) fn add(&mut self, rcv_nxt: Seq, start: Seq, bytes: usize, fin: bool) -> Reassembled {
        // If the peer sends two different FINs, the earlier one ends the stream.
        let fin = fin && self.fin_at.is_none_or(|at| start + bytes - at <= 0);
        let end = start + bytes + usize::from(fin);
        if start == end || !self.insert((start, end), start == rcv_nxt) {
            return Reassembled { is_refused: start != end, ..Reassembled::default() };
        }
        self.fin_at = if fin { Some(start + bytes) } else { self.fin_at };
        let Some((_, end)) = self.ranges.pop_front_if(|(first, _)| *first == rcv_nxt) else {
            self.out_of_order_segments = (self.out_of_order_segments + 1).min(DUP_THRESH);
            return Reassembled::default();
        };
        let fin_at = self.fin_at.filter(|at| end - *at > 0);
        self.out_of_order_segments = 0;
        if fin_at.is_some() || self.ranges.is_empty() {
            *self = Self { duplicate: self.duplicate, ..Self::default() };
        }
        Reassembled {
            bytes: fin_at.unwrap_or(end).past(rcv_nxt),
            has_fin: fin_at.is_some(),
            is_refused: false,
        }
    }

    /// Adds a range, merged with its neighbours. Returns false if there would be too many ranges.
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
        } else if self.ranges.len()
            < if self.is_memory_scarce { MAX_RANGES_IF_SCARCE } else { MAX_RANGES }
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

    pub(super) fn note_duplicate(&mut self, range: Range) {
        self.duplicate = Some(range);
    }

    #[inline]
    pub(super) fn has_blocks(&self) -> bool {
        self.has_holes() || self.duplicate.is_some()
    }

    /// The blocks for the next ACK: a D-SACK block, which is sent only once, then the ranges that
    /// changed most recently, then the highest ones.
    pub(super) fn take_blocks(&mut self) -> SackBlocks {
        let (mut blocks, duplicate) = (SackBlocks::default(), self.duplicate.take());
        duplicate.inspect(|range| blocks.push(*range));
        let dsack_count = blocks.len();
        let range_at =
            |seq: &Seq| self.first_ending_after(*seq).filter(|range| covers(*range, *seq));
        let recent = self.recent.iter().filter_map(range_at);
        for range in recent.chain(self.ranges.iter().rev().take(3).copied()) {
            if !blocks[dsack_count..].contains(&range) {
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
            let (mut reassembly, mut held, mut rcv_nxt) =
                (Reassembly::default(), [false; LENGTH + 1], 0);
            loop {
                let start = random.usize(rcv_nxt..=LENGTH);
                let end = (start + random.usize(1..12)).min(LENGTH + 1);
                let gap = held[start..].iter().position(|is_held| *is_held);
                assert_eq!(reassembly.gap_at(base + start), gap.unwrap_or(usize::MAX));
                let was_held = held[start..end].contains(&true);
                held[start..end].fill(true);
                let reassembled = reassembly.add(
                    base + rcv_nxt,
                    base + start,
                    end.min(LENGTH) - start,
                    end > LENGTH,
                );
                rcv_nxt += reassembled.bytes;
                assert_eq!(rcv_nxt, held.iter().position(|is_held| !is_held).unwrap_or(LENGTH));
                assert_eq!(reassembled.has_fin, !held.contains(&false));
                if reassembled.has_fin {
                    break;
                }
                let blocks = reassembly.take_blocks();
                let seg_len = |(left, right): Range| left.past(base)..right.past(base);
                assert!(blocks.iter().all(|block| !held[seg_len(*block)].contains(&false)));
                assert!(start < rcv_nxt || covers(blocks[usize::from(was_held)], base + start));
            }
        }
    }
}
