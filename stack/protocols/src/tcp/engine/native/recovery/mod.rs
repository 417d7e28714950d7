//! Loss detection: by RACK-TLP (RFC 8985), by NewReno's fast retransmit for a peer without SACK
//! (RFC 6582), and by the retransmission timer (RTO, RFC 6298).

mod rack;
mod rto;
mod tlp;

use self::rack::Rack;
use self::rto::RetransmissionTimer;
use self::tlp::TailLossProbe;
use crate::tcp::tcb::{AckInfo, AckOutcome, SendRange, Sender};
use crate::util::time::Instant;

pub(super) struct Recovery {
    rack: Rack,
    tlp: TailLossProbe,
    rto: RetransmissionTimer,
}

impl Recovery {
    pub(super) fn new() -> Self {
        Self { rack: Rack::new(), tlp: TailLossProbe::new(), rto: RetransmissionTimer::new() }
    }

    /// Starts the timers for data that is already in flight.
    pub(super) fn resume(&mut self, sender: &Sender, progress_at: Instant, active_at: Instant) {
        self.rto.restart(progress_at, &sender.rtt);
        self.arm_probe(active_at, sender, sender.flight());
    }

    #[inline]
    pub(super) fn deadline(&self) -> Instant {
        self.rto.deadline.min(self.tlp.deadline).min(self.rack.deadline)
    }

    pub(super) fn rto(&self, sender: &Sender) -> u64 {
        self.rto.timeout(&sender.rtt)
    }

    /// Arms the timers for `range`. Must be called before `sender` counts it as sent.
    #[inline]
    pub(super) fn on_send(&mut self, now: Instant, sender: &Sender, range: SendRange) {
        let end = range.offset + range.seg_len();
        if sender.is_probing && !sender.is_recovering() && range.offset < sender.flight() {
            self.tlp.retransmitted(sender.acked + end as u64);
        }
        if range.offset == 0 {
            self.rto.restart(now, &sender.rtt);
        }
        self.arm_probe(now, sender, sender.flight().max(end));
    }

    #[inline]
    pub(super) fn on_ack(&mut self, now: Instant, sender: &mut Sender, feedback: &AckInfo) {
        if !sender.is_open() {
            self.tlp.clear_end_seq();
        }
        let ack = sender.take_ack(now, feedback);
        if ack.rtt.is_some() {
            self.rto.backoff = 0;
        }
        if self.rack.update(now, &ack.delivery, &sender.rtt) {
            sender.reorderings = sender.reorderings.saturating_add(1);
        }
        if self.tlp.has_repaired(feedback) {
            sender.on_repaired_loss();
        }
        let is_newly_lost = !ack.is_routine && self.detect_loss(now, sender, feedback, &ack);
        sender.respond(now, feedback, &ack, is_newly_lost);

        if ack.delivery.bytes > 0 {
            self.tlp.on_delivery();
        }
        if sender.flight() == 0 || ack.advance > 0 {
            self.restart_timers(now, sender);
        } else if ack.delivery.bytes > 0 {
            self.arm_probe(now, sender, sender.flight());
        }
    }

    #[inline]
    pub(super) fn is_steady(&self, sender: &Sender) -> bool {
        !self.tlp.awaits_verdict() && self.rack.fack <= sender.acked
    }

    #[inline(always)]
    pub(super) fn on_predicted_ack(&mut self, now: Instant, sender: &Sender, sent_at: Instant) {
        self.rto.backoff = 0;
        self.rack.note_delivered(now, (sent_at, sender.acked));
        self.rack.fack = sender.acked;
        self.tlp.on_delivery();
        self.restart_timers(now, sender);
    }

    #[inline(always)]
    fn restart_timers(&mut self, now: Instant, sender: &Sender) {
        if sender.flight() == 0 {
            [self.rto.deadline, self.tlp.deadline, self.rack.deadline] = [Instant::NEVER; 3];
        } else {
            self.rto.restart(now, &sender.rtt);
            self.arm_probe(now, sender, sender.flight());
        }
    }

    /// Returns whether anything is newly lost.
    fn detect_loss(
        &mut self,
        now: Instant,
        sender: &mut Sender,
        feedback: &AckInfo,
        ack: &AckOutcome,
    ) -> bool {
        if feedback.dsack.is_some() {
            self.rack.on_dsack(sender.acked, sender.sent);
        }
        self.rack.reordering_seen |= ack.has_shown_reordering;
        if ack.has_ended_episode {
            self.rack.recovery_ended();
        }
        if sender.reads_sack {
            return self.rack.detect_loss(now, sender);
        }
        let is_lost =
            sender.is_partial(ack) || feedback.is_duplicate && sender.has_third_duplicate();
        if is_lost {
            sender.mark_first_lost(now);
        }
        is_lost
    }

    #[inline]
    fn arm_probe(&mut self, now: Instant, sender: &Sender, flight: usize) {
        if sender.reads_sack && self.rto.backoff == 0 {
            let may_be_delayed = flight <= sender.mss && !sender.is_recovering();
            self.tlp.arm(now, sender.rtt.pto(may_be_delayed), self.rto.deadline);
        }
    }

    /// Runs the timers that are due. Returns whether the retransmission timer was one of them.
    #[cold]
    pub(super) fn fire_timers(&mut self, now: Instant, sender: &mut Sender) -> bool {
        if self.rack.deadline <= now && self.rack.detect_loss(now, sender) {
            sender.on_loss();
            self.arm_probe(now, sender, sender.flight());
        }
        if self.tlp.deadline <= now {
            self.tlp.on_expiry();
            self.rto.restart(now, &sender.rtt);
            sender.is_probing = true;
        }
        let has_timed_out = self.rto.deadline <= now;
        if has_timed_out {
            sender.on_timeout(now);
            self.rto.on_expiry(now, &sender.rtt);
            [self.tlp.deadline, self.rack.deadline] = [Instant::NEVER; 2];
        }
        has_timed_out
    }

    /// Clears the back-off, so that data sent into a zero window is retransmitted soon.
    pub(super) fn on_window_reopened(&mut self, now: Instant, sender: &Sender) {
        self.rto.backoff = 0;
        self.rto.restart(now, &sender.rtt);
        self.tlp.on_delivery();
        self.arm_probe(now, sender, sender.flight());
    }
}
