//! Detects a spurious retransmission, by timestamps (Eifel, RFC 3522) or by D-SACK (RFC 3708), so
//! that the reduction of the congestion window can be undone.

use super::CongestionWindow;
use crate::tcp::tcb::feedback::AckInfo;
use crate::util::time::Instant;

pub(crate) struct Undo {
    /// The congestion window from before the recovery.
    pub window: CongestionWindow,
    /// The stream offset of `snd_una` when the recovery began.
    start: u64,
    /// When the byte at `start` was first retransmitted. Cleared once an ACK covers that byte.
    first_resent_at: Option<Instant>,
    /// The retransmitted bytes that no D-SACK has yet reported as duplicates.
    undo_retrans: usize,
}

impl Undo {
    pub(crate) fn new(window: CongestionWindow, start: u64) -> Self {
        Self { window, start, first_resent_at: None, undo_retrans: 0 }
    }

    pub(crate) fn resent(&mut self, now: Instant, start: u64, bytes: usize) {
        if start == self.start {
            self.first_resent_at.get_or_insert(now);
        }
        self.undo_retrans += bytes;
    }

    /// Whether this ACK proves that nothing was lost.
    pub(crate) fn is_spurious(&mut self, feedback: &AckInfo) -> bool {
        let resent_at = self.first_resent_at.take_if(|_| feedback.acked > self.start);
        if resent_at.zip(feedback.echoed).is_some_and(|(resent_at, echoed)| echoed < resent_at) {
            return true;
        }
        let duplicate = feedback.dsack.as_ref().filter(|range| range.start >= self.start);
        duplicate.filter(|_| self.undo_retrans > 0).is_some_and(|range| {
            self.undo_retrans =
                self.undo_retrans.saturating_sub((range.end - range.start) as usize);
            self.undo_retrans == 0
        })
    }
}
