//! Finding out that a recovery was needless, by timestamps (RFC 3522) or duplicates (RFC 3708).

use super::CongestionWindow;
use crate::tcp::tcb::feedback::Feedback;
use crate::util::time::Instant;

pub struct Undo {
    /// As it was before.
    pub window: CongestionWindow,
    /// The first unacknowledged byte at the start.
    start: u64,
    /// Until an ACK has covered that byte.
    first_resent_at: Option<Instant>,
    /// Retransmitted, and not reported as duplicates.
    unrefuted: usize,
}

impl Undo {
    pub fn new(window: CongestionWindow, start: u64) -> Self {
        Self { window, start, first_resent_at: None, unrefuted: 0 }
    }

    pub fn resent(&mut self, now: Instant, start: u64, bytes: usize) {
        if start == self.start {
            self.first_resent_at.get_or_insert(now);
        }
        self.unrefuted += bytes;
    }

    /// Whether this ACK proves that nothing was lost.
    pub fn is_proved_by(&mut self, feedback: &Feedback) -> bool {
        let resent_at = self.first_resent_at.take_if(|_| feedback.acked > self.start);
        if resent_at.zip(feedback.echoed).is_some_and(|(resent_at, echoed)| echoed < resent_at) {
            return true;
        }
        let duplicate = feedback.dsack.as_ref().filter(|range| range.start >= self.start);
        duplicate.filter(|_| self.unrefuted > 0).is_some_and(|range| {
            self.unrefuted = self.unrefuted.saturating_sub((range.end - range.start) as usize);
            self.unrefuted == 0
        })
    }
}
