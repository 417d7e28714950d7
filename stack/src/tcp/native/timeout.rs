//! The retransmission timer (RFC 6298 §5).

use crate::tcp::rtt::{MIN_RTO, Rtt, SECOND};
use crate::time::Instant;

/// §2.1.
const FIRST_RTO: u64 = SECOND;
/// Linux's.
const MAX_RTO: u64 = 120 * SECOND;
/// Enough to take any timeout to the greatest.
const MAX_BACKOFF: u8 = 10;

pub struct Timeout {
    pub deadline: Instant,
    /// How often it has doubled since the last good sample.
    pub backoff: u8,
}

impl Timeout {
    pub fn new() -> Self {
        Self { deadline: Instant::NEVER, backoff: 0 }
    }

    /// As in Linux the floor is on the margin, which so never vanishes on a long, steady path.
    #[inline]
    pub fn span(&self, rtt: &Rtt) -> u64 {
        let base = match rtt.smoothed {
            0 => FIRST_RTO,
            smoothed => smoothed + (4 * rtt.variance).max(MIN_RTO),
        };
        (base.min(MAX_RTO) << self.backoff).min(MAX_RTO)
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
