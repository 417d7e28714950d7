//! The control block's part in a segment's arrival (RFC 9293 §3.10.7.4).

use std::ops::Range;

use super::acks::STARTING_BYTES;
use super::rtt::SECOND;
use super::sequence::{Admitted, Answer, Refusal};
use super::{Feedback, Fin, Tcb};
use crate::counters::Counter;
use crate::tcp::io::Placement;
use crate::tcp::segment::{ECE, Header, RST, SYN, Seq};
use crate::util::time::Instant;

/// RFC 7323 §5.5: after this the peer's clock may have gone round.
const TIMESTAMP_LIFE: u64 = 24 * 24 * 3600 * SECOND;

impl Tcb {
    /// A payload goes straight to the receive queue if it lies within the window.
    #[inline]
    pub fn placement(&self, seq: Seq) -> Placement {
        match usize::try_from(seq - self.seq.rcv_nxt) {
            Ok(offset) if !self.seq.fin_received => Placement {
                offset: Some(offset),
                room: self.seq.rcv_wnd_end.past(seq),
                joins: self.stats.bytes_received >= STARTING_BYTES,
            },
            _ => Placement::BUFFER,
        }
    }

    /// The checks of the sequence numbers, behind that of the timestamp (PAWS, RFC 7323 §5.3).
    #[inline]
    pub fn admit(
        &mut self,
        now: Instant,
        header: &Header,
        length: usize,
    ) -> Result<Admitted, Refusal> {
        let Some((ours, stamp)) = self.timestamps.as_mut().zip(header.timestamp) else {
            return self.seq.admit(now, header, length);
        };
        let is_old = ours.lead_of(stamp) < 0 && now.nanos_since(self.ts_recent_at) < TIMESTAMP_LIFE;
        if is_old && !header.has(RST | SYN) {
            let answer = if header.span(length) > 0 { Answer::Ack } else { Answer::Challenge };
            return Err(Refusal::Drop(Counter::TcpOldTimestamp, answer));
        }
        let admitted = self.seq.admit(now, header, length)?;
        // RFC 7323 §4.3.
        if header.seq - self.acks.last_sent <= 0 {
            ours.remember(stamp);
            self.ts_recent_at = now;
        }
        Ok(admitted)
    }

    /// What the segment's ACK tells the sender, or `None` if that is nothing.
    #[inline]
    pub fn feedback(
        &self,
        now: Instant,
        header: &Header,
        length: usize,
        admitted: &Admitted,
    ) -> Option<Feedback> {
        let advance = admitted.advance.max(0) as u64;
        let is_duplicate =
            admitted.advance == 0 && !admitted.window_moved && header.span(length) == 0;
        let is_congested = self.ecn.is_some() && header.has(ECE);
        let has_news = advance > 0 || (is_duplicate || is_congested) && self.seq.in_flight() > 0;
        if !has_news && header.sack.is_empty() {
            return None;
        }
        let stamps = self.timestamps.zip(header.timestamp);
        let mut feedback = Feedback {
            acked: self.sender.acked + advance,
            echoed: stamps.and_then(|(ours, stamp)| ours.echoed_time(now, stamp)),
            is_duplicate,
            is_congested,
            ..Feedback::default()
        };
        if self.sender.reads_sack && !header.sack.is_empty() {
            self.read_blocks(header, &mut feedback);
        }
        Some(feedback)
    }

    /// RFC 2883 §5: a first block below the ACK, or within the second, tells of a duplicate.
    fn read_blocks(&self, header: &Header, feedback: &mut Feedback) {
        let offset = |seq| self.sender.acked.checked_add_signed((seq - self.seq.snd_una) as i64);
        let range = |&(left, right): &(Seq, Seq)| {
            let range: Range<u64> = offset(left)?..offset(right)?;
            (range.end <= self.sender.sent).then_some(range)
        };
        for (block, place) in header.sack.iter().zip(&mut feedback.blocks) {
            *place = range(block).unwrap_or_default();
        }
        let [first, second, _] = &feedback.blocks;
        let is_within = second.start <= first.start && first.end <= second.end;
        if !first.is_empty() && (header.sack[0].1 - header.ack <= 0 || is_within) {
            feedback.dsack = Some(first.clone());
        }
    }

    /// Moves SND.UNA up to `ack`, which is beyond it.
    #[inline]
    pub fn advance_snd_una(&mut self, now: Instant, ack: Seq) {
        let has_fin = self.fin != Fin::Unsent && ack == self.seq.snd_nxt;
        let bytes = ack.past(self.seq.snd_una) - usize::from(has_fin);
        self.seq.note_acknowledged(now, ack);
        self.unconsumed += bytes as u32;
        self.stats.bytes_acked += bytes as u64;
    }

    /// Moves RCV.NXT over `bytes` that the program can now see, and over a FIN behind them.
    #[inline]
    pub fn advance_rcv_nxt(&mut self, now: Instant, bytes: usize, fin: bool) {
        self.seq.rcv_nxt = self.seq.rcv_nxt + bytes + usize::from(fin);
        self.seq.fin_received |= fin;
        self.stats.bytes_received += bytes as u64;
        self.acks.received_data(now);
    }

    /// For a segment with data. Returns whether its ECN marks call for an ACK at once.
    #[inline]
    pub fn note_marks(&mut self, header: &Header) -> bool {
        self.ecn.as_mut().is_some_and(|ecn| ecn.received_data(header))
    }

    /// The part of a segment that had arrived before (RFC 2883 §4).
    pub fn duplicate_part(&self, header: &Header, length: usize) -> Option<(Seq, Seq)> {
        let old = self.seq.rcv_nxt.past(header.seq).min(header.span(length));
        (old > 0 && !header.has(SYN)).then(|| (header.seq, header.seq + old))
    }
}
