//! The congestion window: slow start and Reno, counting bytes (RFC 5681 §3.1, RFC 3465), or CUBIC.

use fastsock_session::Congestion;

use super::cubic::Cubic;
use super::hystart::HyStart;
use crate::tcp::rtt::Rtt;
use crate::time::Instant;

const MAX_WINDOW: usize = 1 << 28;
const NO_THRESHOLD: u32 = u32::MAX;

#[derive(Clone, Copy, Debug)]
pub struct Window {
    algorithm: Congestion,
    size: u32,
    threshold: u32,
    /// Growth of less than a byte, carried over.
    fraction: f32,
    cubic: Cubic,
    hystart: HyStart,
}

/// RFC 6928 §2.
pub fn first_window(mss: usize) -> usize {
    (10 * mss).min((2 * mss).max(14600))
}

impl Window {
    pub fn new(mss: usize) -> Self {
        let (algorithm, fraction, cubic, hystart) = Default::default();
        let size = first_window(mss) as u32;
        Self { algorithm, size, threshold: NO_THRESHOLD, fraction, cubic, hystart }
    }

    /// The window is kept. CUBIC's curve is not, since Reno would leave it stale.
    #[inline]
    pub fn choose(&mut self, algorithm: Congestion) {
        if self.algorithm != algorithm {
            (self.algorithm, self.cubic) = (algorithm, Cubic::default());
        }
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.size as usize
    }

    pub fn set_size(&mut self, size: usize) {
        self.size = size.min(MAX_WINDOW) as u32;
    }

    /// `None` until the first slow start has ended.
    pub fn threshold(&self) -> Option<usize> {
        (self.threshold != NO_THRESHOLD).then_some(self.threshold as usize)
    }

    #[inline]
    pub fn is_starting(&self) -> bool {
        self.size < self.threshold
    }

    /// For each round trip measured. `acked` and `sent` are places in the stream.
    #[inline]
    pub fn sampled(&mut self, rtt: u64, acked: u64, sent: u64) {
        if self.threshold == NO_THRESHOLD && self.hystart.is_over_after(rtt, acked, sent) {
            self.threshold = self.size;
        }
    }

    /// For `bytes` that have arrived while the window was the limit.
    pub fn grow(&mut self, now: Instant, mut bytes: usize, mss: usize, rtt: &Rtt) {
        if self.is_starting() {
            // Pacing makes RFC 3465's limit for each ACK needless (RFC 9406 §4.3).
            let step = bytes.min((self.threshold - self.size) as usize);
            let divisor = if self.threshold == NO_THRESHOLD { self.hystart.divisor() } else { 1 };
            self.set_size(self.size() + step / divisor);
            bytes -= step;
        }
        if bytes > 0 {
            let (size, bytes, mss) = (self.size as f32, bytes.min(self.size()) as f32, mss as f32);
            self.fraction += match self.algorithm {
                Congestion::Reno => bytes * mss / size,
                Congestion::Cubic => self.cubic.growth(now, size, bytes, mss, rtt),
            };
            self.set_size(self.size() + self.fraction as usize);
            self.fraction -= self.fraction as usize as f32;
        }
    }

    /// Sets the threshold after a sign of congestion, and returns it.
    pub fn back_off(&mut self, mss: usize) -> usize {
        let threshold = match self.algorithm {
            Congestion::Reno => self.size() / 2,
            Congestion::Cubic => self.cubic.back_off(self.size as f32) as usize,
        };
        self.threshold = threshold.max(2 * mss) as u32;
        self.threshold as usize
    }

    /// After a timeout (RFC 9438 §4.8).
    pub fn restart(&mut self, mss: usize) {
        self.set_size(mss);
        self.cubic = Cubic::default();
    }

    /// RFC 2861 §3: it halves for each timeout's length of idleness.
    pub fn decay(&mut self, timeouts: u64, mss: usize) {
        let least = first_window(mss).min(self.size());
        self.threshold = self.threshold.max(self.size / 4 * 3);
        self.set_size((self.size() >> timeouts.min(31)).max(least));
        self.cubic.pause();
    }
}
