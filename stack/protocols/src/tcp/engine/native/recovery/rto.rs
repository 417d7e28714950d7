//! The retransmission timer (RFC 6298 §5).

use crate::tcp::tcb::rtt::{MAX_RTO, Rtt};
use crate::util::time::Instant;

/// Enough to take any timeout to the greatest.
const MAX_BACKOFF: u8 = 10;

pub struct RetransmissionTimer {
    pub deadline: Instant,
    /// How often it has doubled since the last good sample.
    pub backoff: u8,
}

impl RetransmissionTimer {
    pub fn new() -> Self {
        Self { deadline: Instant::NEVER, backoff: 0 }
    }

    #[inline]
    pub fn span(&self, rtt: &Rtt) -> u64 {
        (rtt.rto() << self.backoff).min(MAX_RTO)
    }

    #[inline]
    pub fn restart(&mut self, now: Instant, rtt: &Rtt) {
        self.deadline = now.plus_nanos(self.span(rtt));
    }

    pub fn fired(&mut self, now: Instant, rtt: &Rtt) {
        self.backoff = (self.backoff + 1).min(MAX_BACKOFF);
        self.restart(now, rtt);
    }
}
