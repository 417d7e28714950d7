//! The congestion window: slow start and Reno, counting bytes (RFC 5681 §3.1, RFC 3465), or CUBIC.

use fastsock_session::Congestion;

use super::cubic::Cubic;
use super::hystart::HyStart;
use crate::tcp::tcb::rtt::Rtt;
use crate::util::time::Instant;

const MAX_WINDOW: usize = 1 << 28;
const NO_SSTHRESH: u32 = u32::MAX;

#[derive(Clone, Copy, Debug)]
pub struct CongestionWindow {
    algorithm: Congestion,
    cwnd: u32,
    ssthresh: u32,
    /// Growth of less than a byte, carried over.
    fraction: f32,
    cubic: Cubic,
    hystart: HyStart,
}

/// RFC 6928 §2.
pub fn initial_window(mss: usize) -> usize {
    (10 * mss).min((2 * mss).max(14600))
}

impl CongestionWindow {
    pub fn new(mss: usize) -> Self {
        let (algorithm, fraction, cubic, hystart) = Default::default();
        let cwnd = initial_window(mss) as u32;
        Self { algorithm, cwnd, ssthresh: NO_SSTHRESH, fraction, cubic, hystart }
    }

    /// The window is kept. CUBIC's curve is not, since Reno would leave it stale.
    pub fn choose(&mut self, algorithm: Congestion) {
        (self.algorithm, self.cubic) = (algorithm, Cubic::default());
    }

    #[inline]
    pub fn algorithm(&self) -> Congestion {
        self.algorithm
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.cwnd as usize
    }

    pub fn set_size(&mut self, size: usize) {
        self.cwnd = size.min(MAX_WINDOW) as u32;
    }

    /// `None` until the first slow start has ended.
    pub fn ssthresh(&self) -> Option<usize> {
        (self.ssthresh != NO_SSTHRESH).then_some(self.ssthresh as usize)
    }

    #[inline]
    pub fn is_in_slow_start(&self) -> bool {
        self.cwnd < self.ssthresh
    }

    pub fn end_slow_start(&mut self) {
        self.ssthresh = self.cwnd;
    }

    /// For each round trip measured. `acked` and `sent` are places in the stream.
    #[inline]
    pub fn sampled(&mut self, rtt: u64, acked: u64, sent: u64) {
        if self.ssthresh == NO_SSTHRESH && self.hystart.is_over_after(rtt, acked, sent) {
            self.ssthresh = self.cwnd;
        }
    }

    /// For `bytes` that have arrived while the window was the limit.
    pub fn grow(&mut self, now: Instant, mut bytes: usize, mss: usize, rtt: &Rtt) {
        if self.is_in_slow_start() {
            // Pacing makes RFC 3465's limit for each ACK needless (RFC 9406 §4.3).
            let step = bytes.min((self.ssthresh - self.cwnd) as usize);
            let divisor = if self.ssthresh == NO_SSTHRESH { self.hystart.divisor() } else { 1 };
            self.set_size(self.size() + step / divisor);
            bytes -= step;
        }
        if bytes > 0 {
            let (size, bytes, mss) = (self.cwnd as f32, bytes.min(self.size()) as f32, mss as f32);
            self.fraction += match self.algorithm {
                Congestion::Reno => bytes * mss / size,
                _ => self.cubic.growth(now, size, bytes, mss, rtt),
            };
            self.set_size(self.size() + self.fraction as usize);
            self.fraction -= self.fraction as usize as f32;
        }
    }

    /// Sets the ssthresh after a sign of congestion, and returns it.
    pub fn back_off(&mut self, mss: usize) -> usize {
        let ssthresh = match self.algorithm {
            Congestion::Reno => self.size() / 2,
            _ => self.cubic.back_off(self.cwnd as f32) as usize,
        };
        self.ssthresh = ssthresh.max(2 * mss) as u32;
        self.ssthresh as usize
    }

    /// After a timeout (RFC 9438 §4.8).
    pub fn restart(&mut self, mss: usize) {
        self.set_size(mss);
        self.cubic = Cubic::default();
    }

    /// RFC 2861 §3: it halves for each timeout's length of idleness.
    pub fn decay(&mut self, timeouts: u64, mss: usize) {
        let least = initial_window(mss).min(self.size());
        self.ssthresh = self.ssthresh.max(self.cwnd / 4 * 3);
        self.set_size((self.size() >> timeouts.min(31)).max(least));
        self.cubic.pause();
    }
}
