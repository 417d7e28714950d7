//! The SACK scoreboard (RFC 6675 §3): whether each unacknowledged byte is in flight, SACKed or
//! lost, with the send times that RACK needs.
//!
//! Positions are 64-bit stream offsets, which never wrap. A record covers all that was sent
//! together, and is split only when its parts come to differ in state.

use std::collections::VecDeque;
use std::ops::Range;

use crate::util::time::Instant;

/// Limits on the number of records, which tiny writes or tiny SACK blocks could otherwise multiply.
const MAX_RECORDS: usize = 16384;
const MIN_BYTES_PER_RECORD: usize = 256;
const BASE_RECORDS: usize = 64;
const MAX_SPARE_LISTS: usize = 1024;
const MAX_SPARE_RECORDS: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SegmentState {
    InFlight,
    Sacked,
    Lost,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct SentRecord {
    pub start: u64,
    pub end: u64,
    /// When the range was last sent. No two bursts have the same time.
    pub sent_at: Instant,
    pub state: SegmentState,
    pub was_resent: bool,
}

impl SentRecord {
    pub(crate) fn len(&self) -> usize {
        (self.end - self.start) as usize
    }

    /// A key that sorts records in the order in which they were sent (RFC 8985 §6.2).
    pub(crate) fn order(&self) -> (Instant, u64) {
        (self.sent_at, self.end)
    }
}

/// The data that one ACK has newly acknowledged or SACKed.
#[derive(Default)]
pub(crate) struct Delivery {
    pub bytes: usize,
    pub highest_end: u64,
    /// The lowest end among the delivered records that were never retransmitted.
    pub lowest_original_end: Option<u64>,
    pub last_original: Option<SentRecord>,
    pub last_resent: Option<SentRecord>,
}

impl Delivery {
    #[inline]
    pub(crate) fn last_sent(&self) -> Option<SentRecord> {
        match (self.last_original, self.last_resent) {
            (Some(original), Some(resent)) if original.sent_at > resent.sent_at => Some(original),
            (original, resent) => resent.or(original),
        }
    }

    #[inline]
    fn add(&mut self, record: SentRecord) {
        self.bytes += record.len();
        self.highest_end = self.highest_end.max(record.end);
        let last = if record.was_resent { &mut self.last_resent } else { &mut self.last_original };
        if last.is_none_or(|last| last.order() < record.order()) {
            *last = Some(record);
        }
        if !record.was_resent && self.lowest_original_end.is_none_or(|end| record.end < end) {
            self.lowest_original_end = Some(record.end);
        }
    }
}

/// A pool of empty record lists, so that a connection with nothing in flight holds no memory.
#[derive(Default)]
pub(crate) struct SpareLists(Vec<VecDeque<SentRecord>>);

impl SpareLists {
    pub(crate) fn clear(&mut self) {
        self.0 = Vec::new();
    }
}

#[derive(Default)]
pub(crate) struct Scoreboard {
    /// All unacknowledged data, in stream order and without gaps.
    records: VecDeque<SentRecord>,
    /// Retransmissions, in the order of sending. First transmissions were sent in stream order.
    resent: VecDeque<(Range<u64>, Instant)>,
    /// A search hint: no first transmission before this offset is still in flight.
    in_flight_from: u64,
    /// A search hint: nothing before this offset is marked as lost.
    lost_from: u64,
    pub sacked: usize,
    pub lost: usize,
    /// The host is short of memory, so `records` has the lower limit.
    pub is_memory_scarce: bool,
}

impl Scoreboard {
    /// Takes a record list from the pool, unless the scoreboard has one.
    #[inline]
    pub(crate) fn borrow(&mut self, spares: &mut SpareLists) {
        if self.records.capacity() == 0 {
            self.records = spares.0.pop().unwrap_or_default();
        }
    }

    #[inline]
    pub(crate) fn give_back(&mut self, spares: &mut SpareLists) {
        if self.records.capacity() > 0 {
            let mut records = std::mem::take(self).records;
            if records.capacity() <= MAX_SPARE_RECORDS && spares.0.len() < MAX_SPARE_LISTS {
                records.clear();
                spares.0.push(records);
            }
        }
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.records.len() >= if self.is_memory_scarce { BASE_RECORDS } else { MAX_RECORDS }
    }

    /// Whether every record is a first transmission that is still in flight.
    #[inline]
    pub(crate) fn is_in_order(&self) -> bool {
        self.sacked + self.lost + self.resent.len() == 0
    }

    /// Whether one more record needs no charge to the memory budget.
    #[inline]
    pub(crate) fn is_short(&self) -> bool {
        self.records.len() < BASE_RECORDS
    }

    /// The bytes that have been retransmitted and are in flight.
    pub(crate) fn resent_in_flight(&self) -> usize {
        let in_repair = |it: &&SentRecord| it.was_resent && it.state == SegmentState::InFlight;
        if self.resent.is_empty() {
            0
        } else {
            self.records.iter().filter(in_repair).map(SentRecord::len).sum()
        }
    }

    #[inline]
    pub(crate) fn heap_bytes(&self) -> usize {
        self.records.capacity() * size_of::<SentRecord>()
            + self.resent.capacity() * size_of::<(Range<u64>, Instant)>()
    }

    #[inline]
    pub(crate) fn push(&mut self, Range { start, end }: Range<u64>, sent_at: Instant) {
        // The record is filled in its place, since copying fields that were just written would stall.
        static BLANK: SentRecord = SentRecord {
            start: 0,
            end: 0,
            sent_at: Instant::ZERO,
            state: SegmentState::InFlight,
            was_resent: false,
        };
        let record = self.records.push_back_mut(BLANK);
        (record.start, record.end, record.sent_at) = (start, end, sent_at);
    }

    #[inline]
    pub(crate) fn acknowledge(&mut self, up_to: u64, delivery: &mut Delivery) {
        while let Some(first) = self.records.front_mut().filter(|first| first.start < up_to) {
            let part = SentRecord { end: first.end.min(up_to), ..*first };
            first.start = part.end;
            if first.start == first.end {
                self.records.pop_front();
            }
            match part.state {
                SegmentState::Sacked => self.sacked -= part.len(),
                SegmentState::Lost => self.lost -= part.len(),
                SegmentState::InFlight => {}
            }
            if part.state != SegmentState::Sacked {
                delivery.add(part);
            }
        }
        while self.resent.pop_front_if(|(range, _)| range.end <= up_to).is_some() {}
    }

    /// Like `acknowledge`, if `is_in_order`. Returns when the last of the bytes was sent.
    #[inline(always)]
    pub(crate) fn acknowledge_in_order(&mut self, up_to: u64) -> Instant {
        let mut sent_at = Instant::ZERO;
        while let Some(first) = self.records.front_mut().filter(|first| first.start < up_to) {
            debug_assert!(first.state == SegmentState::InFlight && !first.was_resent);
            (sent_at, first.start) = (first.sent_at, up_to);
            if first.end <= up_to {
                self.records.pop_front();
            }
        }
        sent_at
    }

    pub(crate) fn sack(&mut self, block: &Range<u64>, delivery: &mut Delivery) {
        let Some((first, last)) = self.records.front().zip(self.records.back()) else { return };
        let most = BASE_RECORDS + (last.end - first.start) as usize / MIN_BYTES_PER_RECORD;
        if self.records.len() < most && !self.is_full() {
            self.split(block.start);
            self.split(block.end);
        }
        let from = self.records.partition_point(|record| record.start < block.start);
        let mut to = from;
        while let Some(record) = self.records.get_mut(to).filter(|it| it.end <= block.end) {
            if record.state != SegmentState::Sacked {
                delivery.add(*record);
                self.lost -= if record.state == SegmentState::Lost { record.len() } else { 0 };
                self.sacked += record.len();
                record.state = SegmentState::Sacked;
            }
            to += 1;
        }
        if from < to {
            let is_sacked =
                |at: usize| self.records.get(at).is_some_and(|it| it.state == SegmentState::Sacked);
            self.merge(
                from - usize::from(is_sacked(from.wrapping_sub(1)))
                    ..to + usize::from(is_sacked(to)),
            );
        }
    }

    /// The first range that awaits retransmission. Records are added until it has `enough` bytes.
    #[inline]
    pub(crate) fn next_lost(&mut self, enough: usize) -> Option<Range<u64>> {
        if self.lost == 0 {
            return None;
        }
        let is_lost = |record: &&SentRecord| record.state == SegmentState::Lost;
        let mut rest = self.records.range(self.index_of(self.lost_from)..);
        let first = rest.find(is_lost)?;
        let adjoining = rest.take_while(|it| is_lost(it) && it.start < first.start + enough as u64);
        self.lost_from = first.start;
        Some(first.start..adjoining.last().unwrap_or(first).end)
    }

    /// Records the retransmission of `range`, all of which must be marked as lost.
    pub(crate) fn resend(&mut self, range: Range<u64>, sent_at: Instant) {
        self.split(range.end);
        let from = self.index_of(range.start);
        self.merge(from..self.index_of(range.end));
        let record = &mut self.records[from];
        *record =
            SentRecord { sent_at, state: SegmentState::InFlight, was_resent: true, ..*record };
        self.lost -= record.len();
        self.resent.push_back((range, sent_at));
    }

    /// Marks records in flight as lost, in the order of sending, for as long as `is_lost` returns
    /// true. Returns whether it marked any.
    pub(crate) fn mark_lost_while(&mut self, mut is_lost: impl FnMut(&SentRecord) -> bool) -> bool {
        let (before, end) = (self.lost, self.records.back().map_or(0, |last| last.end));
        let survivor = self.sweep(self.in_flight_from..end, |it| !it.was_resent, &mut is_lost);
        self.in_flight_from = survivor.unwrap_or(end);
        while let Some((range, sent_at)) = self.resent.front().cloned()
            && self.sweep(range, |it| it.sent_at == sent_at, &mut is_lost).is_none()
        {
            self.resent.pop_front();
        }
        self.lost > before
    }

    /// Marks all of `range` that is in flight as lost, and calls `visit` for each such record.
    pub(crate) fn mark_lost(&mut self, range: Range<u64>, mut visit: impl FnMut(&SentRecord)) {
        self.split(range.start);
        self.split(range.end);
        self.sweep(range, |_| true, &mut |record| {
            visit(record);
            true
        });
    }

    /// The last `bytes` of the last record in flight.
    pub(crate) fn tail(&self, bytes: usize) -> Option<Range<u64>> {
        let last = self.records.iter().rfind(|record| record.state == SegmentState::InFlight)?;
        Some(last.end - bytes.min(last.len()) as u64..last.end)
    }

    /// Marks all SACKed data as lost if the peer has reneged, that is, discarded it. That shows
    /// when its cumulative ACK stops at data that it has SACKed (RFC 2018 §8).
    pub(crate) fn handle_reneging(&mut self) {
        if self.records.front().is_some_and(|first| first.state == SegmentState::Sacked) {
            for record in
                self.records.iter_mut().filter(|record| record.state == SegmentState::Sacked)
            {
                (record.state, record.was_resent) = (SegmentState::Lost, true);
            }
            self.lost += std::mem::take(&mut self.sacked);
            self.lost_from = 0;
        }
    }

    /// Marks lost data as in flight again, unless it has been retransmitted.
    pub(crate) fn unmark_lost(&mut self) {
        for record in
            self.records.iter_mut().filter(|it| it.state == SegmentState::Lost && !it.was_resent)
        {
            record.state = SegmentState::InFlight;
            self.lost -= record.len();
        }
        self.in_flight_from = 0;
    }

    /// Marks as lost the records in flight within `range` that `selects` picks, and stops at the
    /// first for which `is_lost` is false. Returns the start of that record.
    fn sweep(
        &mut self,
        range: Range<u64>,
        selects: impl Fn(&SentRecord) -> bool,
        is_lost: &mut impl FnMut(&SentRecord) -> bool,
    ) -> Option<u64> {
        let records = self.records.range_mut(self.index_of(range.start)..);
        for record in records.take_while(|record| record.start < range.end) {
            if record.state == SegmentState::InFlight && selects(record) {
                if !is_lost(record) {
                    return Some(record.start);
                }
                record.state = SegmentState::Lost;
                self.lost += record.len();
                self.lost_from = self.lost_from.min(record.start);
            }
        }
        None
    }

    /// The index of the first record that ends after `offset`.
    fn index_of(&self, offset: u64) -> usize {
        self.records.partition_point(|record| record.end <= offset)
    }

    fn split(&mut self, at: u64) {
        let index = self.index_of(at);
        let is_across =
            |record: &&mut SentRecord| record.start < at && record.state != SegmentState::Sacked;
        if let Some(record) = self.records.get_mut(index).filter(is_across) {
            let front = SentRecord { end: at, ..*record };
            record.start = at;
            self.records.insert(index, front);
        }
    }

    fn merge(&mut self, indices: Range<usize>) {
        if indices.len() > 1 {
            self.records[indices.start].end = self.records[indices.end - 1].end;
            self.records.drain(indices.start + 1..indices.end);
        }
    }
}

#[cfg(test)]
#[path = "scoreboard_tests.rs"]
mod tests;
