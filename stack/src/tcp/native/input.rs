//! A segment arrives (RFC 9293 §3.10.7.4).

use std::ops::Range;

use fastsock_session::TcpState;

use super::feedback::Feedback;
use super::{Fin, NativeEngine};
use crate::counters::Counter;
use crate::seam::Stream;
use crate::tcp::acks::STARTING_BYTES;
use crate::tcp::engine::{Engine, HEADROOM, Landing, Output, Segment, Verdict};
use crate::tcp::ledger::{Admitted, Answer, Refusal};
use crate::tcp::rtt::SECOND;
use crate::tcp::segment::{ECE, Header, RST, SYN, Seq};
use crate::time::Instant;

/// RFC 7323 §5.5: after this the peer's clock may have gone round.
const TIMESTAMP_LIFE: u64 = 24 * 24 * 3600 * SECOND;

impl NativeEngine {
    /// A payload lands in the stream if it is all within the window and covers nothing held.
    #[inline]
    pub(super) fn find_landing(&self, seq: Seq) -> Landing {
        let offset = usize::try_from(seq - self.ledger.receive_next).ok();
        let Some(offset) = offset.filter(|_| !self.ledger.peer_finished) else {
            return Landing::BUFFER;
        };
        let room = self.ledger.receive_edge.past(seq).min(self.reassembly.gap_at(seq));
        let joins = self.tally.bytes_received >= STARTING_BYTES
            && (offset == 0 || self.control.has_sack && self.reassembly.has_alerted_peer());
        Landing { offset: Some(offset), room, joins }
    }

    #[inline]
    pub(super) fn take_segment(
        &mut self,
        now: Instant,
        segment: Segment,
        stream: Option<&mut impl Stream>,
        output: &mut impl Output,
    ) -> Verdict {
        let (header, length) = (segment.header, segment.length);
        self.tally.received(segment.count, length);
        let admitted = match self.admit(now, header, length) {
            Ok(admitted) => admitted,
            Err(Refusal::Reset) => return Verdict::Reset,
            Err(Refusal::Drop(reason, answer)) => {
                if self.acks.permits(now, answer) {
                    self.note_old_data(header, length);
                    self.send_duplicate_ack(now, output);
                }
                return Verdict::Dropped(reason);
            }
        };
        if self.ledger.in_flight() > 0 || !header.sack.is_empty() {
            self.take_ack(now, header, length, &admitted);
        }
        let verdict = match header.span(length) {
            0 => Verdict::Taken,
            _ => self.take_data(now, segment, &admitted, stream, output),
        };
        if !matches!(self.state(), TcpState::TimeWait | TcpState::Closed) {
            return verdict;
        }
        if self.acks.last_sent != self.ledger.receive_next {
            self.acks.due_at = now;
        }
        Verdict::Urgent
    }

    /// The ledger's checks, behind that of the timestamp (PAWS, RFC 7323 §5.3).
    #[inline]
    fn admit(&mut self, now: Instant, header: &Header, length: usize) -> Result<Admitted, Refusal> {
        let Some((ours, stamp)) = self.timestamps.as_mut().zip(header.timestamp) else {
            return self.ledger.admit(now, header, length);
        };
        let is_old = ours.lead_of(stamp) < 0 && now.nanos_since(self.stamped_at) < TIMESTAMP_LIFE;
        if is_old && !header.has(RST | SYN) {
            let answer = if header.span(length) > 0 { Answer::Ack } else { Answer::Challenge };
            return Err(Refusal::Drop(Counter::TcpOldTimestamp, answer));
        }
        let admitted = self.ledger.admit(now, header, length)?;
        // RFC 7323 §4.3.
        if header.seq - self.acks.last_sent <= 0 {
            ours.remember(stamp);
            self.stamped_at = now;
        }
        Ok(admitted)
    }

    #[inline]
    fn take_ack(&mut self, now: Instant, header: &Header, length: usize, admitted: &Admitted) {
        let advance = admitted.advance.max(0) as usize;
        let is_duplicate =
            admitted.advance == 0 && !admitted.window_moved && header.span(length) == 0;
        let is_congested = self.ecn.is_some() && header.has(ECE);
        if admitted.has_reopened {
            self.control.window_reopened(now);
        }
        if advance == 0 && header.sack.is_empty() && !is_duplicate && !is_congested {
            return;
        }
        let stamps = self.timestamps.zip(header.timestamp);
        let mut feedback = Feedback {
            acked: self.control.acked + advance as u64,
            echoed: stamps.and_then(|(ours, stamp)| ours.echoed_time(now, stamp)),
            is_duplicate,
            is_congested,
            ..Feedback::default()
        };
        if self.control.has_sack && !header.sack.is_empty() {
            self.read_blocks(header, &mut feedback);
        }
        self.control.take_feedback(now, &feedback);
        if advance > 0 {
            self.ledger.note_acknowledged(now, header.ack);
            let has_fin = self.fin != Fin::Unsent && header.ack == self.ledger.sent;
            let bytes = advance - usize::from(has_fin);
            self.unconsumed += bytes as u32;
            self.tally.bytes_acked += bytes as u64;
        }
    }

    /// RFC 2883 §5: a first block below the ACK, or within the second, tells of a duplicate.
    fn read_blocks(&self, header: &Header, feedback: &mut Feedback) {
        let offset =
            |seq| self.control.acked.checked_add_signed((seq - self.ledger.unacknowledged) as i64);
        let range = |&(left, right): &(Seq, Seq)| {
            let range: Range<u64> = offset(left)?..offset(right)?;
            (range.end <= self.control.sent).then_some(range)
        };
        for (block, place) in header.sack.iter().zip(&mut feedback.blocks) {
            *place = range(block).unwrap_or_default();
        }
        let [first, second, _] = &feedback.blocks;
        let is_within = second.start <= first.start && first.end <= second.end;
        if !first.is_empty() && (header.sack[0].1 - header.ack <= 0 || is_within) {
            feedback.received_twice = Some(first.clone());
        }
    }

    #[inline]
    fn take_data(
        &mut self,
        now: Instant,
        segment: Segment,
        admitted: &Admitted,
        mut stream: Option<&mut impl Stream>,
        output: &mut impl Output,
    ) -> Verdict {
        let (header, new) = (segment.header, admitted.payload.clone());
        let is_marked = self.ecn.as_mut().is_some_and(|ecn| ecn.received_data(header));
        let is_whole = new.len() + usize::from(admitted.fin) == header.span(segment.length);
        if !is_whole {
            self.note_old_data(header, segment.length);
        }
        if new.is_empty() && !admitted.fin {
            self.acks.due_at = now;
            return Verdict::Urgent;
        }
        let (start, next) = (header.seq + new.start, self.ledger.receive_next);
        if !new.is_empty() {
            let Some(stream) = &mut stream else {
                self.has_refused_data = true;
                return Verdict::Urgent;
            };
            let unplaced = segment.buffer.map(|buffer| &buffer[HEADROOM..][new.clone()]);
            if unplaced.is_some_and(|bytes| stream.draft(start.past(next), bytes).is_none()) {
                // A shut window makes the peer's retries probes, of which it never tires.
                self.send_ack(now, Header { window: 0, ..self.bare_ack(now) }, output);
                return Verdict::Taken;
            }
        }
        let had_holes = self.reassembly.has_holes();
        let (arrival, is_early) =
            (self.reassembly.add(next, start, new.len(), admitted.fin), start != next);
        if let Some(stream) = stream {
            stream.publish(arrival.bytes, self.reassembly.has_holes());
        }
        self.ledger.receive_next = next + arrival.bytes + usize::from(arrival.is_end);
        self.ledger.peer_finished |= arrival.is_end;
        self.tally.bytes_received += arrival.bytes as u64;
        self.acks.received_data(now);
        output.count(Counter::TcpTooManyHoles, arrival.is_refused.into());

        // RFC 5681 §4.2 and RFC 3168 §6.1.3 want these acknowledged at once.
        if is_early {
            self.send_duplicate_ack(now, output);
        } else if had_holes || is_marked || !is_whole {
            self.acks.due_at = now;
            return Verdict::Urgent;
        } else if self.acks.plan(now, self.ledger.receive_next, self.control.mss) {
            return Verdict::Urgent;
        }
        Verdict::Taken
    }

    /// Has the next ACK say what part of the segment we had already (RFC 2883 §4).
    fn note_old_data(&mut self, header: &Header, length: usize) {
        let old = self.ledger.receive_next.past(header.seq).min(header.span(length));
        if old > 0 && !header.has(SYN) {
            self.reassembly.note_duplicate((header.seq, header.seq + old));
        }
    }

    /// Its window is that of the last ACK, or a peer without SACK would not count it.
    fn send_duplicate_ack(&mut self, now: Instant, output: &mut impl Output) {
        self.send_ack(now, self.bare_ack(now), output);
    }
}
