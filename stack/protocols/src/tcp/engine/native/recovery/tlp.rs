//! The tail loss probe: one segment sent into a silence, to draw an ACK long before the timeout
//! (RFC 8985 §7).
//!
//! Beyond the RFC, it also runs during recovery and a lost probe gets a second. Else one lost
//! retransmission at the end of a flight would cost 200 ms.

use crate::tcp::tcb::Feedback;
use crate::util::time::Instant;

const MAX_PROBES: u8 = 2;

pub struct TailLossProbe {
    pub deadline: Instant,
    /// Since anything last arrived.
    sent: u8,
    /// The end of a probe that was a retransmission, until it is known whether that repaired a loss.
    unresolved: Option<u64>,
}

impl TailLossProbe {
    pub fn new() -> Self {
        Self { deadline: Instant::NEVER, sent: 0, unresolved: None }
    }

    /// §7.2.
    #[inline]
    pub fn arm(&mut self, now: Instant, pto: u64, timeout_at: Instant) {
        self.deadline = match self.sent {
            0 => now.plus_nanos(pto).min(timeout_at),
            1..MAX_PROBES => now.plus_nanos(pto << self.sent),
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
    #[inline]
    pub fn forget(&mut self) {
        self.unresolved = None;
    }

    /// §7.4.2. Returns whether a probe has proved to have repaired a loss.
    #[inline]
    pub fn has_repaired(&mut self, feedback: &Feedback) -> bool {
        let Some(end) = self.unresolved.filter(|end| feedback.acked >= *end) else { return false };
        let was_needless = feedback.dsack.as_ref().is_some_and(|range| range.end >= end)
            || feedback.is_duplicate && feedback.blocks[0].is_empty();
        if was_needless || feedback.acked > end {
            self.unresolved = None;
        }
        !was_needless && feedback.acked > end
    }
}
