//! Pacing: spreading a window over its round trip, so that no burst overruns a short queue.
//! RFC 9002 §7.7 describes the method.

use crate::tcp::tcb::rtt::MICROSECOND;
use crate::util::time::Instant;

/// A burst holds what the pacing rate allows in this many nanoseconds.
const BURST_TIME: f32 = (250 * MICROSECOND) as f32;

/// A token bucket, whose credit is in bytes.
pub(crate) struct Pacer {
    credit: f32,
    filled_at: Instant,
    /// When there will be credit for what was last refused.
    pub deadline: Instant,
}

pub(crate) struct Pace {
    /// The pacing rate, in bytes per nanosecond.
    pub rate: f32,
    pub min_burst: usize,
    pub max_burst: usize,
}

impl Pacer {
    pub(crate) fn new(now: Instant) -> Self {
        Self { credit: f32::MAX, filled_at: now, deadline: Instant::NEVER }
    }

    /// How many bytes may be sent now. `None` until the credit covers `wanted` or half a burst. The
    /// other half leaves room to catch up after a timer that fires late.
    #[inline]
    pub(crate) fn allowance(&mut self, now: Instant, wanted: usize, pace: Pace) -> Option<usize> {
        let burst = (pace.rate * BURST_TIME).max(pace.min_burst as f32).min(pace.max_burst as f32);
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
    pub(crate) fn sent(&mut self, bytes: usize) {
        self.credit = (self.credit - bytes as f32).max(0.0);
    }
}
