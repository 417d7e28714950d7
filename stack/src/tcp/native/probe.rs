//! The tail loss probe: one segment sent into a silence, to draw an ACK long before the timeout
//! (RFC 8985 §7).
//!
//! Beyond the RFC, it also runs during recovery and a lost probe gets a second. Else one lost
//! retransmission at the end of a flight would cost 200 ms.

use super::feedback::Feedback;
use crate::tcp::rtt::{MILLISECOND, Rtt, SECOND};
use crate::time::Instant;

const MAX_PROBES: u8 = 2;
/// For the jitter of the peer's scheduling, as in Linux.
const MARGIN: u64 = 2 * MILLISECOND;
/// WCDelAckT. Linux, FreeBSD and Windows delay an ACK for 40 ms.
const DELAYED_ACK: u64 = 50 * MILLISECOND;

pub struct Probe {
    pub deadline: Instant,
    /// Since anything last arrived.
    sent: u8,
    /// Past a probe that was a retransmission, until it is known whether that repaired a loss.
    unresolved: Option<u64>,
}

impl Probe {
    pub fn new() -> Self {
        Self { deadline: Instant::NEVER, sent: 0, unresolved: None }
    }

    /// §7.2. `may_be_delayed` says that the peer need not acknowledge the flight at once.
    #[inline]
    pub fn arm(&mut self, now: Instant, rtt: &Rtt, may_be_delayed: bool, timeout_at: Instant) {
        let wait = match rtt.smoothed {
            0 => SECOND,
            smoothed => 2 * smoothed + if may_be_delayed { DELAYED_ACK } else { MARGIN },
        };
        self.deadline = match self.sent {
            0 => now.plus_nanos(wait).min(timeout_at),
            1..MAX_PROBES => now.plus_nanos(wait << self.sent),
            _ => Instant::NEVER,
        };
    }

    pub fn fired(&mut self) {
        (self.deadline, self.sent) = (Instant::NEVER, self.sent + 1);
    }

    #[inline]
    pub fn heard(&mut self) {
        self.sent = 0;
    }

    pub fn retransmitted(&mut self, end: u64) {
        self.unresolved = Some(end);
    }

    /// Recovery has begun, and answers for any loss.
    pub fn forget(&mut self) {
        self.unresolved = None;
    }

    /// §7.4.2. Returns whether a probe has proved to have repaired a loss.
    #[inline]
    pub fn has_repaired(&mut self, feedback: &Feedback) -> bool {
        let Some(end) = self.unresolved.filter(|end| feedback.acked >= *end) else { return false };
        let was_needless = feedback.received_twice.as_ref().is_some_and(|range| range.end >= end)
            || feedback.is_duplicate && feedback.blocks[0].is_empty();
        if was_needless || feedback.acked > end {
            self.unresolved = None;
        }
        !was_needless && feedback.acked > end
    }
}
