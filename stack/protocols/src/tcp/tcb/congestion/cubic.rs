//! CUBIC's congestion avoidance (RFC 9438 §4). Windows are in bytes and times in seconds.

use crate::tcp::tcb::rtt::{Rtt, SECOND};
use crate::util::time::Instant;

const C: f32 = 0.4;
const BETA: f32 = 0.7;
/// The growth that makes it as fast as Reno, given its gentler back-off.
const ALPHA: f32 = 3.0 * (1.0 - BETA) / (1.0 + BETA);

#[derive(Clone, Copy, Debug, Default)]
pub struct Cubic {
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
    /// How much to add to `window` for `acked` bytes.
    pub fn growth(&mut self, now: Instant, window: f32, acked: f32, mss: f32, rtt: &Rtt) -> f32 {
        let epoch = self.epoch.get_or_insert_with(|| {
            self.w_max = self.w_max.max(window);
            let k = ((self.w_max - window) / mss / C).cbrt();
            Epoch { k, elapsed: 0, updated_at: now, w_est: window.into() }
        });
        // While the window is in use, an ACK comes at least every round trip.
        epoch.elapsed += now.nanos_since(epoch.updated_at).min(2 * rtt.srtt);
        epoch.updated_at = now;
        let alpha = if epoch.w_est >= self.cwnd_prior.into() { 1.0 } else { ALPHA };
        epoch.w_est += f64::from(alpha * acked * mss / window);

        let time = (epoch.elapsed + rtt.srtt) as f32 / SECOND as f32 - epoch.k;
        let target = (self.w_max + C * time * time * time * mss).clamp(window, 1.5 * window);
        let behind_reno = (epoch.w_est - f64::from(window)) as f32;
        ((target - window) * acked / window).max(behind_reno)
    }

    /// §4.6, with the fast convergence of §4.7. Returns the new window.
    pub fn back_off(&mut self, window: f32) -> f32 {
        let w_max = if window < self.w_max { window * (1.0 + BETA) / 2.0 } else { window };
        *self = Self { w_max, cwnd_prior: window, epoch: None };
        window * BETA
    }

    /// The window was changed by something else, so the curve must start from the new one.
    pub fn pause(&mut self) {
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
        let mut window = cubic.back_off(before * 1000.0);
        (0..).map(move |round| {
            let now = Instant::from_nanos(round * rtt.srtt);
            window += cubic.growth(now, window, window, 1000.0, &rtt);
            window / 1000.0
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
