//! The congestion window (`cwnd`) and the slow start threshold (`ssthresh`), in bytes: slow start,
//! then congestion avoidance by Reno (RFC 5681 §3.1, RFC 3465) or by CUBIC.

use fastsock_session::Congestion;

use super::cubic::Cubic;
use super::hystart::HyStart;
use crate::tcp::tcb::rtt::Rtt;
use crate::util::time::Instant;

const MAX_CWND: usize = 1 << 28;
const NO_SSTHRESH: u32 = u32::MAX;

#[derive(Clone, Copy, Debug)]
pub(crate) struct CongestionWindow {
    algorithm: Congestion,
    /// The congestion window: the most bytes that may be in the network.
    cwnd: u32,
    /// The slow start threshold. `cwnd` grows exponentially while it is below this.
    ssthresh: u32,
    /// Growth of less than a byte, carried over.
    fraction: f32,
    cubic: Cubic,
    hystart: HyStart,
}

/// The initial congestion window: normally ten segments (RFC 6928 §2).
pub(crate) fn initial_window(mss: usize) -> usize {
    (10 * mss).min((2 * mss).max(14600))
}

impl CongestionWindow {
    pub(crate) fn new(mss: usize) -> Self {
        let (algorithm, fraction, cubic, hystart) = Default::default();
        let cwnd = initial_window(mss) as u32;
        Self { algorithm, cwnd, ssthresh: NO_SSTHRESH, fraction, cubic, hystart }
    }

    /// Changes the algorithm and keeps `cwnd`. CUBIC's state is reset, since Reno leaves it stale.
    pub(crate) fn choose(&mut self, algorithm: Congestion) {
        (self.algorithm, self.cubic) = (algorithm, Cubic::default());
    }

    #[inline]
    pub(crate) fn algorithm(&self) -> Congestion {
        self.algorithm
    }

    #[inline]
    pub(crate) fn cwnd(&self) -> usize {
        self.cwnd as usize
    }

    pub(crate) fn set_cwnd(&mut self, cwnd: usize) {
        self.cwnd = cwnd.min(MAX_CWND) as u32;
    }

    /// `None` until the first slow start has ended.
    pub(crate) fn ssthresh(&self) -> Option<usize> {
        (self.ssthresh != NO_SSTHRESH).then_some(self.ssthresh as usize)
    }

    #[inline]
    pub(crate) fn is_in_slow_start(&self) -> bool {
        self.cwnd < self.ssthresh
    }

    pub(crate) fn end_slow_start(&mut self) {
        self.ssthresh = self.cwnd;
    }

    /// Feeds an RTT sample to HyStart++, which may end slow start. `acked` and `sent` are the
    /// stream offsets of `snd_una` and `snd_nxt`.
    #[inline]
    pub(crate) fn on_rtt_sample(&mut self, rtt: u64, acked: u64, sent: u64) {
        if self.ssthresh == NO_SSTHRESH && self.hystart.is_over_after(rtt, acked, sent) {
            self.ssthresh = self.cwnd;
        }
    }

    /// Grows `cwnd` for `bytes` that were delivered while it was the limit.
    pub(crate) fn grow(&mut self, now: Instant, mut bytes: usize, mss: usize, rtt: &Rtt) {
        if self.is_in_slow_start() {
            // Pacing makes RFC 3465's limit for each ACK needless (RFC 9406 §4.3).
            let step = bytes.min((self.ssthresh - self.cwnd) as usize);
            let divisor = if self.ssthresh == NO_SSTHRESH { self.hystart.divisor() } else { 1 };
            self.set_cwnd(self.cwnd() + step / divisor);
            bytes -= step;
        }
        if bytes > 0 {
            let (cwnd, bytes, mss) = (self.cwnd as f32, bytes.min(self.cwnd()) as f32, mss as f32);
            self.fraction += match self.algorithm {
                Congestion::Reno => bytes * mss / cwnd,
                _ => self.cubic.growth(now, cwnd, bytes, mss, rtt),
            };
            self.set_cwnd(self.cwnd() + self.fraction as usize);
            self.fraction -= self.fraction as usize as f32;
        }
    }

    /// Lowers `ssthresh` after a sign of congestion, and returns it.
    pub(crate) fn back_off(&mut self, mss: usize) -> usize {
        let ssthresh = match self.algorithm {
            Congestion::Reno => self.cwnd() / 2,
            _ => self.cubic.back_off(self.cwnd as f32) as usize,
        };
        self.ssthresh = ssthresh.max(2 * mss) as u32;
        self.ssthresh as usize
    }

    /// Restarts from one segment after a retransmission timeout (RFC 9438 §4.8).
    pub(crate) fn restart(&mut self, mss: usize) {
        self.set_cwnd(mss);
        self.cubic = Cubic::default();
    }

    /// Halves `cwnd` for each RTO that the connection has been idle (RFC 2861 §3).
    pub(crate) fn decay(&mut self, timeouts: u64, mss: usize) {
        let restart_window = initial_window(mss).min(self.cwnd());
        self.ssthresh = self.ssthresh.max(self.cwnd / 4 * 3);
        self.set_cwnd((self.cwnd() >> timeouts.min(31)).max(restart_window));
        self.cubic.pause();
    }
}
