//! CUBIC's congestion avoidance (RFC 9438 §4). Windows are in bytes and times in seconds.

use crate::tcp::tcb::rtt::{Rtt, SECOND};
use crate::util::time::Instant;

const C: f32 = 0.4;
const BETA: f32 = 0.7;
/// The additive increase that makes CUBIC as fast as Reno, given its gentler back-off (§4.3).
const ALPHA: f32 = 3.0 * (1.0 - BETA) / (1.0 + BETA);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cubic {
    /// The window at which the curve is flat.
    w_max: f32,
    /// The window at the last back-off.
    cwnd_prior: f32,
    epoch: Option<Epoch>,
}

#[derive(Clone, Copy, Debug)]
struct Epoch {
    /// The seconds that the curve takes to reach `w_max`.
    k: f32,
    /// The nanoseconds for which the window has been in use (§5.8).
    elapsed: u64,
    updated_at: Instant,
    /// The window that Reno would have.
    w_est: f64,
}

impl Cubic {
    /// The bytes to add to `cwnd` when `acked` bytes are acknowledged.
    pub(super) fn growth(
        &mut self,
        now: Instant,
        cwnd: f32,
        acked: f32,
        mss: f32,
        rtt: &Rtt,
    ) -> f32 {
        let epoch = self.epoch.get_or_insert_with(|| {
            self.w_max = self.w_max.max(cwnd);
            let k = ((self.w_max - cwnd) / mss / C).cbrt();
            Epoch { k, elapsed: 0, updated_at: now, w_est: cwnd.into() }
        });
        // While the window is in use, an ACK comes every round trip. A longer gap is idle time.
        epoch.elapsed += now.nanos_since(epoch.updated_at).min(2 * rtt.srtt);
        epoch.updated_at = now;
        let alpha = if epoch.w_est >= self.cwnd_prior.into() { 1.0 } else { ALPHA };
        epoch.w_est += f64::from(alpha * acked * mss / cwnd);

        let time = (epoch.elapsed + rtt.srtt) as f32 / SECOND as f32 - epoch.k;
        let target = (self.w_max + C * time * time * time * mss).clamp(cwnd, 1.5 * cwnd);
        let behind_reno = (epoch.w_est - f64::from(cwnd)) as f32;
        ((target - cwnd) * acked / cwnd).max(behind_reno)
    }

    /// Multiplicative decrease (§4.6), with fast convergence (§4.7). Returns the new window.
    pub(super) fn back_off(&mut self, cwnd: f32) -> f32 {
        let w_max = if cwnd < self.w_max { cwnd * (1.0 + BETA) / 2.0 } else { cwnd };
        *self = Self { w_max, cwnd_prior: cwnd, epoch: None };
        cwnd * BETA
    }

    /// Ends the epoch. Something else has changed the window, so the curve must start from there.
    pub(super) fn pause(&mut self) {
        self.epoch = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tcp::tcb::rtt::MILLISECOND;

    /// The window, in segments, after each round trip from a loss at `before`.
    fn windows(before: f32, rtt_ms: u64) -> impl Iterator<Item = f32> {
        let (mut cubic, rtt) = (Cubic::default(), Rtt::new(Some(rtt_ms * MILLISECOND)));
        let mut cwnd = cubic.back_off(before * 1000.0);
        (0..).map(move |round| {
            let now = Instant::from_nanos(round * rtt.srtt);
            cwnd += cubic.growth(now, cwnd, cwnd, 1000.0, &rtt);
            cwnd / 1000.0
        })
    }

    #[test]
    fn a_long_path_follows_the_curve() {
        // K is the cube root of 300 / 0.4: 9.09 s.
        let at = |seconds: usize| windows(1000.0, 100).nth(seconds * 10 - 1).unwrap().round();
        assert_eq!([at(1), at(9), at(18)], [789.0, 1000.0, 1283.0]);
    }

    #[test]
    fn a_short_path_keeps_up_with_reno() {
        let at = |round: usize| windows(100.0, 1).nth(round - 1).unwrap().round();
        assert_eq!([at(17), at(57), at(67)], [79.0, 100.0, 110.0]);
    }
}
