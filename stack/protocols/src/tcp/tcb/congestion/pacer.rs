//! Spreading a window over its round trip, so that no burst overruns a short queue (RFC 9002 §7.7
//! describes the method).

use crate::tcp::tcb::rtt::MICROSECOND;
use crate::util::time::Instant;

/// A burst is what the rate allows in this long.
const BURST_TIME: f32 = (250 * MICROSECOND) as f32;

/// A bucket of credit, in bytes.
pub struct Pacer {
    credit: f32,
    filled_at: Instant,
    /// When there will be credit for what was last refused.
    pub deadline: Instant,
}

pub struct Pace {
    /// In bytes a nanosecond.
    pub rate: f32,
    pub least_burst: usize,
    pub longest_burst: usize,
}

impl Pacer {
    pub fn new(now: Instant) -> Self {
        Self { credit: f32::MAX, filled_at: now, deadline: Instant::NEVER }
    }

    /// How much may go now. `None` unless that is all that is `wanted`, or half a burst: the other
    /// half makes up for a timer that fires late.
    #[inline]
    pub fn allowance(&mut self, now: Instant, wanted: usize, pace: Pace) -> Option<usize> {
        let burst =
            (pace.rate * BURST_TIME).max(pace.least_burst as f32).min(pace.longest_burst as f32);
        self.credit = (self.credit + now.nanos_since(self.filled_at) as f32 * pace.rate).min(burst);
        self.filled_at = now;
        let missing = (wanted as f32).min(burst / 2.0) - self.credit;
        if missing > 0.0 {
            self.deadline = now.plus_nanos((missing / pace.rate) as u64 + MICROSECOND);
            return None;
        }
        Some(self.credit as usize)
    }

    #[inline]
    pub fn sent(&mut self, bytes: usize) {
        self.credit = (self.credit - bytes as f32).max(0.0);
    }
}
