//! The tail loss probe (TLP): when ACKs stop, one segment is sent to draw an ACK long before the
//! retransmission timer would expire (RFC 8985 §7).
//!
//! Unlike in the RFC, it also runs during recovery, and a lost probe is followed by a second.
//! Otherwise one lost retransmission at the end of a flight would cost 200 ms.

use crate::tcp::tcb::AckInfo;
use crate::util::time::Instant;

const MAX_PROBES: u8 = 2;

pub(super) struct TailLossProbe {
    pub deadline: Instant,
    /// The number of probes since an ACK last showed any delivery.
    probes_sent: u8,
    /// TLP.end_seq: the end of a retransmitted probe, until we know whether it repaired a loss.
    end_seq: Option<u64>,
}

impl TailLossProbe {
    pub(super) fn new() -> Self {
        Self { deadline: Instant::NEVER, probes_sent: 0, end_seq: None }
    }

    /// Schedules the next probe (§7.2). `pto` is the probe timeout, and `timeout_at` is the RTO's.
    #[inline]
    pub(super) fn arm(&mut self, now: Instant, pto: u64, timeout_at: Instant) {
        self.deadline = match self.probes_sent {
            0 => now.plus_nanos(pto).min(timeout_at),
            1..MAX_PROBES => now.plus_nanos(pto << self.probes_sent),
            _ => Instant::NEVER,
        };
    }

    pub(super) fn on_expiry(&mut self) {
        (self.deadline, self.probes_sent) = (Instant::NEVER, self.probes_sent + 1);
    }

    #[inline]
    pub(super) fn on_delivery(&mut self) {
        self.probes_sent = 0;
    }

    pub(super) fn retransmitted(&mut self, end: u64) {
        self.end_seq = Some(end);
    }

    /// Whether it is still unknown if the last probe repaired a loss.
    #[inline]
    pub(super) fn awaits_verdict(&self) -> bool {
        self.end_seq.is_some()
    }

    /// Forgets the last probe. Recovery has begun, and has already responded to any loss.
    #[inline]
    pub(super) fn clear_end_seq(&mut self) {
        self.end_seq = None;
    }

    /// Returns whether this ACK proves that a probe repaired a loss (§7.4.2).
    #[inline]
    pub(super) fn has_repaired(&mut self, feedback: &AckInfo) -> bool {
        let Some(end) = self.end_seq.filter(|end| feedback.acked >= *end) else { return false };
        let was_needless = feedback.dsack.as_ref().is_some_and(|range| range.end >= end)
            || feedback.is_duplicate && feedback.blocks[0].is_empty();
        if was_needless || feedback.acked > end {
            self.end_seq = None;
        }
        !was_needless && feedback.acked > end
    }
}
