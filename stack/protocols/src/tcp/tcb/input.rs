//! The control block's part in a segment's arrival (RFC 9293 §3.10.7.4).

use std::ops::Range;

use super::delayed_ack::GRO_START_BYTES;
use super::rtt::SECOND;
use super::sequence::{Admitted, Answer, Refusal};
use super::{AckInfo, Tcb};
use crate::counters::Counter;
use crate::tcp::io::Placement;
use crate::tcp::segment::{ACK, ECE, ECN_CE, Header, PSH, RST, SYN, Seq};
use crate::util::time::Instant;

/// How long TS.Recent stays valid. After 24 days the peer's clock may have wrapped (RFC 7323 §5.5).
const TIMESTAMP_LIFE: u64 = 24 * 24 * 3600 * SECOND;

impl Tcb {
    /// A payload goes straight to the receive queue if it lies within the window.
    #[inline]
    pub(crate) fn placement(&self, seq: Seq) -> Placement {
        match usize::try_from(seq - self.seq.rcv_nxt) {
            Ok(offset) if !self.seq.fin_received => Placement {
                offset: Some(offset),
                room: self.seq.rcv_wnd_end.past(seq),
                joins: self.stats.bytes_received >= GRO_START_BYTES,
            },
            _ => Placement::BUFFER,
        }
    }

    /// Checks a segment's timestamp (PAWS, RFC 7323 §5.3), and then its sequence numbers.
    #[inline]
    pub(crate) fn admit(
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
            let answer = if header.seg_len(length) > 0 { Answer::Ack } else { Answer::Challenge };
            return Err(Refusal::Drop(Counter::TcpOldTimestamp, answer));
        }
        let admitted = self.seq.admit(now, header, length)?;
        // Update TS.Recent (RFC 7323 §4.3).
        if header.seq - self.acks.last_sent <= 0 {
            ours.remember(stamp);
            self.ts_recent_at = now;
        }
        Ok(admitted)
    }

    /// Like `admit`, for a steady connection and a payload within the window. Returns how far the ACK
    /// advances, or `None` without any change if the segment is not the predicted one.
    #[inline(always)]
    pub(crate) fn admit_predicted(
        &mut self,
        now: Instant,
        header: &Header,
        length: usize,
    ) -> Option<usize> {
        let advance = (header.ack - self.seq.snd_una) as usize;
        let is_predicted = header.flags & !PSH == ACK
            && header.seq == self.seq.rcv_nxt
            && advance <= self.seq.in_flight()
            // With data in flight, an empty segment may be a duplicate ACK.
            && (advance + length > 0 || self.seq.in_flight() == 0)
            && header.window > 0
            && header.ecn != ECN_CE
            && header.sack.is_empty();
        is_predicted.then_some(())?;
        if let Some((ours, stamp)) = self.timestamps.as_mut().zip(header.timestamp) {
            (ours.lead_of(stamp) >= 0).then_some(())?;
            if header.seq - self.acks.last_sent <= 0 {
                ours.remember(stamp);
                self.ts_recent_at = now;
            }
        }
        self.seq.update_send_window(header, advance > 0);
        Some(advance)
    }

    /// What the segment's ACK tells the sender, or `None` if it tells nothing new.
    #[inline]
    pub(crate) fn feedback(
        &self,
        now: Instant,
        header: &Header,
        length: usize,
        admitted: &Admitted,
    ) -> Option<AckInfo> {
        let advance = admitted.advance.max(0) as u64;
        let is_duplicate =
            admitted.advance == 0 && !admitted.window_moved && header.seg_len(length) == 0;
        let has_ece = self.ecn.is_some() && header.has(ECE);
        let has_news = advance > 0 || (is_duplicate || has_ece) && self.seq.in_flight() > 0;
        if !has_news && header.sack.is_empty() {
            return None;
        }
        let stamps = self.timestamps.zip(header.timestamp);
        let mut feedback = AckInfo {
            acked: self.sender.acked + advance,
            echoed: stamps.and_then(|(ours, stamp)| ours.echoed_time(now, stamp)),
            is_duplicate,
            has_ece,
            ..AckInfo::default()
        };
        if self.sender.reads_sack && !header.sack.is_empty() {
            self.read_blocks(header, &mut feedback);
        }
        Some(feedback)
    }

    /// Converts the SACK blocks to stream offsets. The first is a D-SACK if it is below the ACK or
    /// within the second (RFC 2883 §5).
    fn read_blocks(&self, header: &Header, feedback: &mut AckInfo) {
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

    /// Advances `snd_una` to `ack`, which must be beyond it.
    #[inline]
    pub(crate) fn advance_snd_una(&mut self, now: Instant, ack: Seq) {
        let has_fin = self.has_sent_fin() && ack == self.seq.snd_nxt;
        let bytes = ack.past(self.seq.snd_una) - usize::from(has_fin);
        self.seq.note_acknowledged(now, ack);
        self.unconsumed += bytes as u32;
        self.stats.bytes_acked += bytes as u64;
    }

    /// Advances `rcv_nxt` over `bytes` that the program can now read, and over a FIN after them.
    #[inline]
    pub(crate) fn advance_rcv_nxt(&mut self, now: Instant, bytes: usize, fin: bool) {
        self.seq.rcv_nxt = self.seq.rcv_nxt + bytes + usize::from(fin);
        self.seq.fin_received |= fin;
        self.stats.bytes_received += bytes as u64;
        self.acks.received_data(now);
    }

    /// Notes the ECN marks of a data segment. Returns whether they call for an ACK at once.
    #[inline]
    pub(crate) fn note_ecn_marks(&mut self, header: &Header) -> bool {
        self.ecn.as_mut().is_some_and(|ecn| ecn.received_data(header))
    }

    /// The part of a segment that had arrived before (RFC 2883 §4).
    pub(crate) fn duplicate_part(&self, header: &Header, length: usize) -> Option<(Seq, Seq)> {
        let old = self.seq.rcv_nxt.past(header.seq).min(header.seg_len(length));
        (old > 0 && !header.has(SYN)).then(|| (header.seq, header.seq + old))
    }
}
