//! RACK, loss detection by time: a segment is lost if one that was sent sufficiently later has been
//! delivered (RFC 8985 §6).

use crate::tcp::tcb::rtt::Rtt;
use crate::tcp::tcb::{Delivery, Sender, SentRecord};
use crate::util::time::Instant;

/// The number of recoveries for which a reordering window that a D-SACK has widened stays wide.
const REO_WND_PERSIST: u8 = 16;

pub(super) struct Rack {
    /// RACK.xmit_ts and RACK.end_seq, of the most recently sent segment that has been delivered.
    /// `rtt` is that segment's round-trip time.
    latest: (Instant, u64),
    rtt: u64,
    /// The highest stream offset that has been acknowledged or SACKed.
    pub fack: u64,
    /// The reordering timer: when a segment that may only be late will count as lost.
    pub deadline: Instant,
    pub reordering_seen: bool,
    /// The reordering window, in quarters of `min_rtt`.
    reo_wnd_mult: u8,
    reo_wnd_persist: u8,
    /// The reordering window widens once a round trip: not again until this offset is acknowledged.
    dsack_round: u64,
}

impl Rack {
    pub(super) fn new() -> Self {
        Self {
            latest: (Instant::ZERO, 0),
            rtt: 0,
            fack: 0,
            deadline: Instant::NEVER,
            reordering_seen: false,
            reo_wnd_mult: 1,
            reo_wnd_persist: 0,
            dsack_round: 0,
        }
    }

    /// Notes what an ACK has delivered, and detects reordering (§6.2, steps 2 and 3). Returns whether
    /// this ACK shows any.
    #[inline]
    pub(super) fn update(&mut self, now: Instant, delivery: &Delivery, rtt: &Rtt) -> bool {
        // An ACK within `min_rtt` of a retransmission must be for an earlier copy.
        let resent = delivery.last_resent.filter(|it| now.nanos_since(it.sent_at) >= rtt.min_rtt);
        delivery.last_original.inspect(|record| self.note_delivered(now, record.order()));
        resent.inspect(|record| self.note_delivered(now, record.order()));
        let is_reordered = delivery.lowest_original_end.is_some_and(|end| end < self.fack);
        self.reordering_seen |= is_reordered;
        self.fack = self.fack.max(delivery.highest_end);
        is_reordered
    }

    /// `order` is that of a [`SentRecord`].
    #[inline]
    pub(super) fn note_delivered(&mut self, now: Instant, order @ (sent_at, _): (Instant, u64)) {
        if order > self.latest {
            (self.latest, self.rtt) = (order, now.nanos_since(sent_at));
        }
    }

    /// Widens the reordering window, since a retransmission may have been needless (§6.2, step 4).
    pub(super) fn on_dsack(&mut self, acked: u64, sent: u64) {
        if acked >= self.dsack_round {
            (self.reo_wnd_mult, self.dsack_round) =
                (self.reo_wnd_mult.saturating_add(1), sent.max(acked + 1));
            self.reo_wnd_persist = REO_WND_PERSIST;
        }
    }

    pub(super) fn recovery_ended(&mut self) {
        self.reo_wnd_persist = self.reo_wnd_persist.saturating_sub(1);
        if self.reo_wnd_persist == 0 {
            self.reo_wnd_mult = 1;
        }
    }

    /// Marks overdue segments as lost (§6.2, step 5). Returns whether there were any.
    pub(super) fn detect_loss(&mut self, now: Instant, sender: &mut Sender) -> bool {
        let has_dup_thresh = sender.scoreboard.sacked >= Sender::DUP_THRESH * sender.mss;
        let (is_sure, rtt) = (sender.is_recovering() || has_dup_thresh, sender.rtt);
        let reo_wnd = match is_sure && !self.reordering_seen {
            true => 0,
            false => (u64::from(self.reo_wnd_mult) * rtt.min_rtt / 4).min(rtt.srtt),
        };
        self.deadline = Instant::NEVER;
        sender.mark_lost_while(now, |record: &SentRecord| {
            let lost_at = record.sent_at.plus_nanos(self.rtt + reo_wnd);
            let is_overtaken = record.order() < self.latest;
            if is_overtaken && lost_at > now {
                self.deadline = self.deadline.min(lost_at);
            }
            is_overtaken && lost_at <= now
        })
    }
}
