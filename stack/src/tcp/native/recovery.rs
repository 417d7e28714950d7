//! How the sender answers ACKs and timers: into recovery and out again (RFC 8985 §6, RFC 5681 §3,
//! and RFC 6582 §3 for a peer without SACK).

use super::control::{Control, Phase};
use super::feedback::Feedback;
use super::prr::{Progress, Prr};
use super::scoreboard::{Delivery, Fate};
use super::undo::Undo;
use crate::time::Instant;

/// So many segments that overtake one show that it is lost, on a path that keeps order.
const DUPLICATE_THRESHOLD: usize = 3;

impl Control {
    #[inline]
    pub fn take_feedback(&mut self, now: Instant, feedback: &Feedback) {
        let (was_limited, advance) = (self.acked < self.limited_until, feedback.acked - self.acked);
        let mut delivery = Delivery::default();
        self.acked = feedback.acked;
        self.board.acknowledge(self.acked, &mut delivery);
        for block in feedback.blocks.iter().filter(|block| !block.is_empty()) {
            self.board.sack(block, &mut delivery);
        }
        self.measure(now, &delivery, feedback);
        self.rack.update(now, &delivery, &self.rtt);

        let is_routine = self.phase == Phase::Open
            && self.undo.is_none()
            && self.board.sacked + self.duplicate_acks as usize == 0
            && delivery.last_resent.is_none()
            && feedback.received_twice.is_none()
            && !(feedback.is_duplicate || feedback.is_congested);
        if self.probe.has_repaired(feedback) && self.phase == Phase::Open {
            let window = self.back_off();
            self.window.set_size(window);
        }
        let may_grow =
            is_routine || self.take_trouble(now, feedback, advance as usize, delivery.bytes);
        if may_grow && was_limited {
            self.window.grow(now, delivery.bytes, self.mss, &self.rtt);
        }

        if delivery.bytes > 0 {
            self.probe.heard();
        }
        if self.flight() == 0 {
            [self.timeout.deadline, self.probe.deadline, self.rack.deadline] = [Instant::NEVER; 3];
            self.is_probing = false;
        } else if advance > 0 || delivery.bytes > 0 {
            if advance > 0 {
                self.timeout.restart(now, &self.rtt);
            }
            self.arm_probe(now);
        }
    }

    /// Karn's rule, but for a retransmission whose timestamp is echoed (RFC 6298 §3).
    #[inline]
    fn measure(&mut self, now: Instant, delivery: &Delivery, feedback: &Feedback) {
        let records = [delivery.last_original, delivery.last_resent].into_iter().flatten();
        let Some(last) = records.max_by_key(|record| record.sent_at) else { return };
        let sample = now.nanos_since(last.sent_at);
        let is_echoed = feedback.echoed.is_some_and(|echoed| echoed >= last.sent_at);
        if last.fate == Fate::Flying && (!last.was_resent || is_echoed && sample >= self.rtt.least)
        {
            self.rtt.sample(sample);
            self.timeout.backoff = 0;
            self.window.sampled(sample, self.acked, self.sent);
        }
    }

    /// For an ACK that has to do with loss or congestion. Returns whether the window may grow.
    fn take_trouble(
        &mut self,
        now: Instant,
        feedback: &Feedback,
        advance: usize,
        delivered: usize,
    ) -> bool {
        if feedback.received_twice.is_some() {
            self.rack.saw_duplicate(self.acked, self.sent);
        }
        if self.undo.as_mut().is_some_and(|undo| undo.is_proved_by(feedback)) {
            self.take_back();
        }
        let has_ended = self.phase != Phase::Open && self.acked >= self.phase_end;
        if has_ended {
            self.end_phase();
        }
        // By now any duplicates would have been reported.
        self.undo.take_if(|_| self.acked > self.phase_end + self.window.size() as u64);

        let (is_newly_lost, delivered) = match self.has_sack {
            true => (self.detect_by_time(now), delivered),
            false => self.detect_by_count(feedback, advance),
        };
        if is_newly_lost || has_ended && self.board.lost > 0 {
            self.begin_recovery();
        }
        if feedback.is_congested {
            self.undo = None;
            // RFC 3168 §6.1.2: once for each window of data.
            if self.phase == Phase::Open && self.acked > self.phase_end {
                self.begin_phase(Phase::Reducing);
            }
        }
        self.reduce(delivered, advance > 0 && !is_newly_lost);
        self.phase == Phase::Loss || self.phase == Phase::Open && !has_ended
    }

    fn detect_by_time(&mut self, now: Instant) -> bool {
        let is_sure = self.is_recovering() || self.board.sacked >= DUPLICATE_THRESHOLD * self.mss;
        self.rack.detect(now, &mut self.board, &self.rtt, is_sure)
    }

    /// NewReno. Returns whether a segment is newly lost, and how much has newly arrived.
    fn detect_by_count(&mut self, feedback: &Feedback, advance: usize) -> (bool, usize) {
        let (counted, mss) = (self.duplicate_acks as usize, self.mss);
        let (count, is_lost, delivered) = match self.phase {
            Phase::Loss => (0, false, advance),
            // A partial ACK stops at the next hole. All but one of its segments were counted.
            Phase::Recovery if advance > 0 => {
                let known = counted.min((advance - 1) / mss);
                (counted - known, true, advance - known * mss)
            }
            _ if advance > 0 => (0, false, advance),
            _ if feedback.is_duplicate && self.flight() > 0 => {
                // RFC 6582 §4: retransmissions after a timeout draw duplicates too.
                let is_fresh = self.acked > self.phase_end
                    || self.phase_end == 0
                    || self.phase == Phase::Reducing;
                let count = (counted + 1).min(self.flight().div_ceil(mss).max(DUPLICATE_THRESHOLD));
                (
                    count,
                    is_fresh && count == DUPLICATE_THRESHOLD,
                    (count - counted.min(count)) * mss,
                )
            }
            _ => (counted, false, 0),
        };
        self.duplicate_acks = count as u32;
        if is_lost {
            self.board.lose(self.acked..self.sent.min(self.acked + mss as u64));
        }
        (is_lost, delivered)
    }

    fn begin_recovery(&mut self) {
        match self.phase {
            Phase::Open => self.begin_phase(Phase::Recovery),
            // It has slowed down for this window already.
            Phase::Reducing => (self.phase, self.phase_end) = (Phase::Recovery, self.sent),
            Phase::Recovery | Phase::Loss => {}
        }
    }

    fn begin_phase(&mut self, phase: Phase) {
        let undo = (phase != Phase::Reducing).then(|| Undo::new(self.window, self.acked).into());
        self.prr = Prr::new(self.flight());
        self.back_off();
        (self.phase, self.undo) = (phase, undo);
    }

    /// Returns the window to come down to.
    fn back_off(&mut self) -> usize {
        (self.phase_end, self.owes_cwr, self.undo) = (self.sent, true, None);
        self.probe.forget();
        self.window.back_off(self.mss)
    }

    fn reduce(&mut self, delivered: usize, is_safe: bool) {
        if let (Phase::Reducing | Phase::Recovery, Some(target)) =
            (self.phase, self.window.threshold())
        {
            let progress = Progress { delivered, pipe: self.pipe(), is_safe };
            let size = self.prr.window(progress, target, self.mss);
            self.window.set_size(size);
        }
    }

    fn end_phase(&mut self) {
        if let Some(target) = self.window.threshold().filter(|_| self.phase != Phase::Loss) {
            self.window.set_size(target);
        }
        self.rack.recovery_ended();
        (self.phase, self.duplicate_acks) = (Phase::Open, 0);
    }

    /// RFC 4015 §3.
    fn take_back(&mut self) {
        let Some(undo) = self.undo.take() else { return };
        self.rack.has_seen_reordering |= self.phase != Phase::Loss;
        (self.window, self.phase, self.duplicate_acks) = (undo.window, Phase::Open, 0);
        self.board.pardon();
    }

    #[inline]
    pub(super) fn arm_probe(&mut self, now: Instant) {
        if self.has_sack && self.timeout.backoff == 0 {
            let may_be_delayed = self.flight() <= self.mss && !self.is_recovering();
            self.probe.arm(now, &self.rtt, may_be_delayed, self.timeout.deadline);
        }
    }

    /// Returns whether it was the retransmission timer.
    #[cold]
    pub(super) fn fire_timers(&mut self, now: Instant) -> bool {
        if self.rack.deadline <= now && self.detect_by_time(now) {
            self.begin_recovery();
            self.reduce(0, false);
            self.arm_probe(now);
        }
        if self.probe.deadline <= now {
            self.probe.fired();
            self.timeout.restart(now, &self.rtt);
            self.is_probing = true;
        }
        let has_timed_out = self.timeout.deadline <= now;
        if has_timed_out {
            self.time_out(now);
        }
        has_timed_out
    }

    /// RFC 5681 §3.1: all is taken for lost, and the window starts again from one segment.
    fn time_out(&mut self, now: Instant) {
        if self.phase == Phase::Open {
            self.begin_phase(Phase::Loss);
        }
        (self.phase, self.phase_end, self.duplicate_acks) = (Phase::Loss, self.sent, 0);
        self.window.restart(self.mss);
        self.board.forget_false_sacks();
        self.board.lose(self.acked..self.sent);
        self.timeout.fired(now, &self.rtt);
        [self.probe.deadline, self.rack.deadline] = [Instant::NEVER; 2];
        self.is_probing = true;
    }

    /// What was in flight while the peer's window was shut need not wait out a long back-off.
    pub fn window_reopened(&mut self, now: Instant) {
        self.timeout.backoff = 0;
        self.timeout.restart(now, &self.rtt);
        self.probe.heard();
        self.arm_probe(now);
    }
}
