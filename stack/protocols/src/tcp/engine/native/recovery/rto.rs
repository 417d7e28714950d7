//! The retransmission timer and its exponential back-off (RFC 6298 §5). [`Rtt::rto`] computes the
//! timeout (RTO) from `srtt` and `rttvar`.

use crate::tcp::tcb::rtt::{MAX_RTO, Rtt};
use crate::util::time::Instant;

/// Enough doublings to take any timeout to `MAX_RTO`.
const MAX_BACKOFF: u8 = 10;

pub(super) struct RetransmissionTimer {
    pub deadline: Instant,
    /// The number of times that the timeout has doubled since the last valid RTT sample.
    pub backoff: u8,
}

impl RetransmissionTimer {
    pub(super) fn new() -> Self {
        Self { deadline: Instant::NEVER, backoff: 0 }
    }

    /// The RTO with its back-off, in nanoseconds.
    #[inline]
    pub(super) fn timeout(&self, rtt: &Rtt) -> u64 {
        (rtt.rto() << self.backoff).min(MAX_RTO)
    }

    #[inline]
    pub(super) fn restart(&mut self, now: Instant, rtt: &Rtt) {
        self.deadline = now.plus_nanos(self.timeout(rtt));
    }

    pub(super) fn on_expiry(&mut self, now: Instant, rtt: &Rtt) {
        self.backoff = (self.backoff + 1).min(MAX_BACKOFF);
        self.restart(now, rtt);
    }
}
