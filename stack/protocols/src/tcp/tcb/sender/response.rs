//! How the sender responds to ACKs, losses and ECN marks: entering and leaving fast recovery, and
//! setting `cwnd` and `ssthresh` (RFC 5681 §3, RFC 6582 §3, RFC 3168 §6.1.2).
//!
//! For each ACK an engine calls [`Sender::take_ack`], marks what it finds lost, and then calls
//! [`Sender::respond`]. Header prediction calls [`Sender::take_predicted_ack`] in their place. An
//! *episode* is one recovery, or one reduction for an ECN mark.

use std::ops::Range;

use super::{CongestionState, Sender};
use crate::tcp::tcb::congestion::{Acknowledged, Bbr, Progress, Prr, Undo};
use crate::tcp::tcb::feedback::AckInfo;
use crate::tcp::tcb::scoreboard::{Delivery, SegmentState, SentRecord};
use crate::util::time::Instant;

/// What one ACK has changed.
#[derive(Default)]
pub(crate) struct AckOutcome {
    pub delivery: Delivery,
    /// How far the cumulative ACK has moved.
    pub advance: usize,
    pub rtt: Option<u64>,
    /// The fast path applies: neither the ACK nor the data in flight shows loss or congestion.
    pub is_routine: bool,
    /// The ACK has ended a recovery, or a reduction for an ECN mark.
    pub has_ended_episode: bool,
    /// The ACK has proved that a fast retransmission was spurious.
    pub has_shown_reordering: bool,
    /// The bytes that have newly left the network, which without SACK is an estimate.
    delivered: usize,
    was_cwnd_limited: bool,
}

impl Sender {
    /// A segment counts as lost once this many later ones have arrived (RFC 5681 §3.2).
    pub(crate) const DUP_THRESH: usize = 3;

    #[inline]
    pub(crate) fn take_ack(&mut self, now: Instant, feedback: &AckInfo) -> AckOutcome {
        let mut ack = AckOutcome {
            advance: (feedback.acked - self.acked) as usize,
            was_cwnd_limited: self.acked < self.limited_until,
            ..AckOutcome::default()
        };
        self.acked = feedback.acked;
        self.scoreboard.acknowledge(self.acked, &mut ack.delivery);
        for block in feedback.blocks.iter().filter(|block| !block.is_empty()) {
            self.scoreboard.sack(block, &mut ack.delivery);
        }
        (ack.delivered, ack.rtt) = (ack.delivery.bytes, self.measure(now, &ack.delivery, feedback));
        ack.is_routine = self.is_open()
            && self.undo.is_none()
            && self.scoreboard.sacked + self.duplicate_acks as usize == 0
            && ack.delivery.last_resent.is_none()
            && feedback.dsack.is_none()
            && !(feedback.is_duplicate || feedback.has_ece);
        if !ack.is_routine {
            self.review_episode(feedback, &mut ack);
        }
        ack
    }

    /// `take_ack` and `respond` in one, for a steady sender. Returns when the last of the bytes was sent.
    #[inline(always)]
    pub(crate) fn take_predicted_ack(&mut self, now: Instant, advance: usize) -> Instant {
        let was_cwnd_limited = self.acked < self.limited_until;
        self.acked += advance as u64;
        let sent_at = self.scoreboard.acknowledge_in_order(self.acked);
        self.sample_rtt(now.nanos_since(sent_at));
        if was_cwnd_limited {
            self.window.grow(now, advance, self.mss, &self.rtt);
        }
        sent_at
    }

    #[inline(always)]
    fn sample_rtt(&mut self, sample: u64) {
        self.rtt.sample(sample);
        self.window.on_rtt_sample(sample, self.acked, self.sent);
    }

    /// Takes an RTT sample. By Karn's algorithm a retransmission gives none, unless the ACK echoes
    /// its timestamp (RFC 6298 §3).
    #[inline]
    fn measure(&mut self, now: Instant, delivery: &Delivery, feedback: &AckInfo) -> Option<u64> {
        let last = delivery.last_sent().filter(|last| last.state == SegmentState::InFlight)?;
        let sample = now.nanos_since(last.sent_at);
        let is_echoed = feedback.echoed.is_some_and(|echoed| echoed >= last.sent_at);
        (!last.was_resent || is_echoed && sample >= self.rtt.min_rtt).then(|| {
            self.sample_rtt(sample);
            self.rtt.latest
        })
    }

    /// Undoes a spurious recovery, ends a finished one, and counts duplicate ACKs.
    fn review_episode(&mut self, feedback: &AckInfo, ack: &mut AckOutcome) {
        if let Some(undo) = self.undo.take_if(|undo| undo.is_spurious(feedback)) {
            // Restore the state from before the recovery (RFC 4015 §3).
            ack.has_shown_reordering = self.state != CongestionState::Loss;
            (self.window, self.state, self.duplicate_acks) =
                (undo.window, CongestionState::Open, 0);
            self.scoreboard.unmark_lost();
            self.with_bbr(|bbr, _| bbr.on_spurious_loss());
        }
        ack.has_ended_episode = !self.is_open() && self.acked >= self.recover;
        if ack.has_ended_episode {
            let ssthresh = self.window.ssthresh().filter(|_| self.state != CongestionState::Loss);
            if let (false, Some(ssthresh)) = (self.with_bbr(|bbr, _| bbr.restore_cwnd()), ssthresh)
            {
                self.window.set_cwnd(ssthresh);
            }
            (self.state, self.duplicate_acks) = (CongestionState::Open, 0);
        }
        // A window past the recovery point, any D-SACK would have arrived, so stop waiting for one.
        let reported_by = self.recover + self.cwnd() as u64;
        self.undo.take_if(|_| self.acked > reported_by);
        if !self.reads_sack {
            ack.delivered = self.count_duplicates(feedback, ack.advance);
        }
    }

    /// Counts duplicate ACKs for a peer without SACK. Returns the bytes that have newly left the
    /// network.
    fn count_duplicates(&mut self, feedback: &AckInfo, advance: usize) -> usize {
        let (counted, mss) = (self.duplicate_acks as usize, self.mss);
        let (count, delivered) = match self.state {
            CongestionState::Loss => (0, advance),
            // A partial ACK stops at the next hole. Duplicate ACKs have already counted all but one
            // of the segments that it covers.
            CongestionState::Recovery if advance > 0 => {
                let known = counted.min((advance - 1) / mss);
                (counted - known, advance - known * mss)
            }
            _ if advance > 0 => (0, advance),
            _ if feedback.is_duplicate && self.flight() > 0 => {
                let most = self.flight().div_ceil(mss).max(Self::DUP_THRESH);
                let count = (counted + 1).min(most);
                (count, (count - counted.min(count)) * mss)
            }
            _ => (counted, 0),
        };
        self.duplicate_acks = count as u32;
        delivered
    }

    /// Whether this is a partial ACK, which stops at the next lost segment (RFC 6582 §3.2).
    pub(crate) fn is_partial(&self, ack: &AckOutcome) -> bool {
        self.state == CongestionState::Recovery && ack.advance > 0
    }

    /// Whether to fast retransmit. Duplicate ACKs that the retransmissions after a timeout have
    /// drawn do not count (RFC 6582 §4).
    pub(crate) fn has_third_duplicate(&self) -> bool {
        let is_fresh =
            self.acked > self.recover || self.recover == 0 || self.state == CongestionState::Cwr;
        is_fresh && self.duplicate_acks as usize == Self::DUP_THRESH
    }

    pub(crate) fn mark_first_lost(&mut self, now: Instant) {
        self.mark_lost(now, self.acked..self.sent.min(self.acked + self.mss as u64));
    }

    fn mark_lost(&mut self, now: Instant, range: Range<u64>) {
        let (flight, bbr) = (self.flight_now(), &mut self.bbr);
        self.scoreboard.mark_lost(range, |record| {
            bbr.iter_mut().for_each(|bbr| bbr.on_lost(now, record, flight));
        });
    }

    /// Marks data in flight as lost, in the order of sending, for as long as `is_lost` returns
    /// true. Returns whether it marked any.
    pub(crate) fn mark_lost_while(
        &mut self,
        now: Instant,
        mut is_lost: impl FnMut(&SentRecord) -> bool,
    ) -> bool {
        let (flight, bbr) = (self.flight_now(), &mut self.bbr);
        self.scoreboard.mark_lost_while(|record| {
            let is_lost = is_lost(record);
            bbr.iter_mut().filter(|_| is_lost).for_each(|bbr| bbr.on_lost(now, record, flight));
            is_lost
        })
    }

    /// Updates `cwnd` after an ACK. `is_newly_lost` means that the engine has just marked a loss.
    #[inline]
    pub(crate) fn respond(
        &mut self,
        now: Instant,
        feedback: &AckInfo,
        ack: &AckOutcome,
        is_newly_lost: bool,
    ) {
        let may_grow = ack.is_routine || self.on_congestion(feedback, ack, is_newly_lost);
        let is_bbr = self.with_bbr(|bbr, flight| {
            let acknowledged = Acknowledged {
                bytes: ack.delivered,
                last_sent_at: ack.delivery.last_sent().map(|record| record.sent_at),
                rtt: ack.rtt,
                was_cwnd_limited: ack.was_cwnd_limited,
            };
            bbr.on_ack(now, &acknowledged, flight);
        });
        if may_grow && ack.was_cwnd_limited && !is_bbr {
            self.window.grow(now, ack.delivery.bytes, self.mss, &self.rtt);
        }
        self.is_probing &= self.flight() > 0;
    }

    /// Handles an ACK that is off the fast path. Returns whether `cwnd` may grow.
    fn on_congestion(&mut self, feedback: &AckInfo, ack: &AckOutcome, is_newly_lost: bool) -> bool {
        if is_newly_lost || ack.has_ended_episode && self.scoreboard.lost > 0 {
            self.begin_recovery();
        }
        if feedback.has_ece {
            self.undo = None;
            // Reduce at most once for each window of data (RFC 3168 §6.1.2).
            if self.is_open() && self.acked > self.recover {
                self.begin_episode(CongestionState::Cwr);
            }
        }
        self.reduce(ack.delivered, ack.advance > 0 && !is_newly_lost);
        self.state == CongestionState::Loss || self.is_open() && !ack.has_ended_episode
    }

    /// Begins recovery for a loss that the engine has marked outside the handling of an ACK.
    pub(crate) fn on_loss(&mut self) {
        self.begin_recovery();
        self.reduce(0, false);
    }

    /// Reduces `cwnd` because a tail loss probe has repaired a loss (RFC 8985 §7.4).
    pub(crate) fn on_repaired_loss(&mut self) {
        self.back_off();
        if let (None, Some(ssthresh)) = (&self.bbr, self.window.ssthresh()) {
            self.window.set_cwnd(ssthresh);
        }
    }

    /// Handles an expiry of the retransmission timer: all data in flight is marked as lost, and
    /// `cwnd` restarts from one segment (RFC 5681 §3.1).
    pub(crate) fn on_timeout(&mut self, now: Instant) {
        if self.is_open() {
            self.begin_episode(CongestionState::Loss);
        }
        (self.state, self.recover, self.duplicate_acks) = (CongestionState::Loss, self.sent, 0);
        self.scoreboard.handle_reneging();
        self.mark_lost(now, self.acked..self.sent);
        if !self.with_bbr(Bbr::on_timeout) {
            self.window.restart(self.mss);
        }
        self.is_probing = true;
    }

    fn begin_recovery(&mut self) {
        match self.state {
            CongestionState::Open => self.begin_episode(CongestionState::Recovery),
            // The window was already reduced for an ECN mark, so it is not reduced again.
            CongestionState::Cwr => {
                (self.state, self.recover) = (CongestionState::Recovery, self.sent);
            }
            CongestionState::Recovery | CongestionState::Loss => {}
        }
    }

    fn begin_episode(&mut self, state: CongestionState) {
        let may_undo = state != CongestionState::Cwr;
        let undo = may_undo.then(|| Undo::new(self.window, self.acked).into());
        self.prr = Prr::new(self.flight());
        self.back_off();
        (self.state, self.undo) = (state, undo);
    }

    fn back_off(&mut self) {
        (self.recover, self.owes_cwr, self.undo) = (self.sent, true, None);
        if !self.with_bbr(Bbr::note_congestion) {
            self.window.back_off(self.mss);
        }
    }

    fn reduce(&mut self, delivered: usize, is_safe: bool) {
        if let (CongestionState::Cwr | CongestionState::Recovery, None, Some(ssthresh)) =
            (self.state, &self.bbr, self.window.ssthresh())
        {
            let progress = Progress { delivered, pipe: self.pipe(), is_safe };
            let cwnd = self.prr.cwnd(progress, ssthresh, self.mss);
            self.window.set_cwnd(cwnd);
        }
    }
}
