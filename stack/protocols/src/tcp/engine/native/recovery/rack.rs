//! Telling loss by time: a segment is lost if one sent well after it has arrived (RFC 8985 §6).

use crate::tcp::tcb::rtt::Rtt;
use crate::tcp::tcb::{Delivery, Record, Sender};
use crate::util::time::Instant;

/// For so many recoveries after a duplicate, the wider allowance for reordering stays.
const PERSISTENCE: u8 = 16;

pub struct Rack {
    /// The order of the last segment sent that has arrived, and its round trip.
    latest: (Instant, u64),
    rtt: u64,
    highest_end: u64,
    /// When a segment that may be only late will count as lost.
    pub deadline: Instant,
    pub has_seen_reordering: bool,
    /// The allowance for reordering, in quarters of the least round trip.
    quarters: u8,
    persistence: u8,
    /// It widens once a round trip: not again until this is acknowledged.
    widened_until: u64,
}

impl Rack {
    pub fn new() -> Self {
        Self {
            latest: (Instant::ZERO, 0),
            rtt: 0,
            highest_end: 0,
            deadline: Instant::NEVER,
            has_seen_reordering: false,
            quarters: 1,
            persistence: 0,
            widened_until: 0,
        }
    }

    /// §6.2, steps 2 and 3.
    #[inline]
    pub fn update(&mut self, now: Instant, delivery: &Delivery, rtt: &Rtt) {
        // An answer that comes so soon was to an earlier copy.
        let resent = delivery.last_resent.filter(|it| now.nanos_since(it.sent_at) >= rtt.min_rtt);
        for record in [delivery.last_original, resent].into_iter().flatten() {
            if record.order() > self.latest {
                (self.latest, self.rtt) = (record.order(), now.nanos_since(record.sent_at));
            }
        }
        self.has_seen_reordering |=
            delivery.lowest_original_end.is_some_and(|end| end < self.highest_end);
        self.highest_end = self.highest_end.max(delivery.highest_end);
    }

    /// §6.2, step 4: the peer got something twice, so we may have been too quick.
    pub fn saw_duplicate(&mut self, acked: u64, sent: u64) {
        if acked >= self.widened_until {
            (self.quarters, self.widened_until) =
                (self.quarters.saturating_add(1), sent.max(acked + 1));
            self.persistence = PERSISTENCE;
        }
    }

    pub fn recovery_ended(&mut self) {
        self.persistence = self.persistence.saturating_sub(1);
        if self.persistence == 0 {
            self.quarters = 1;
        }
    }

    /// §6.2, step 5. Returns whether anything is newly lost.
    pub fn detect(&mut self, now: Instant, sender: &mut Sender) -> bool {
        let is_overtaken_thrice =
            sender.scoreboard.sacked >= Sender::DUPLICATE_THRESHOLD * sender.mss;
        let (is_sure, rtt) = (sender.is_recovering() || is_overtaken_thrice, sender.rtt);
        let allowance = match is_sure && !self.has_seen_reordering {
            true => 0,
            false => (u64::from(self.quarters) * rtt.min_rtt / 4).min(rtt.srtt),
        };
        self.deadline = Instant::NEVER;
        sender.mark_lost_while(now, |record: &Record| {
            let lost_at = record.sent_at.plus_nanos(self.rtt + allowance);
            let is_overtaken = record.order() < self.latest;
            if is_overtaken && lost_at > now {
                self.deadline = self.deadline.min(lost_at);
            }
            is_overtaken && lost_at <= now
        })
    }
}
