//! HyStart++: ending the first slow start when a queue builds, before it overflows (RFC 9406 §4).

use crate::tcp::tcb::rtt::micros;

const N_RTT_SAMPLE: u8 = 8;
/// The RTT must rise by an eighth to count, but within these bounds, in microseconds.
const MIN_RTT_THRESH: u32 = 4000;
const MAX_RTT_THRESH: u32 = 16_000;
const CSS_ROUNDS: u8 = 5;
const CSS_GROWTH_DIVISOR: usize = 4;

/// The names are the RFC's. Round-trip times are in microseconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct HyStart {
    window_end: u64,
    last_round_min_rtt: u32,
    current_round_min_rtt: u32,
    rtt_sample_count: u8,
    /// The round of conservative slow start (CSS), or 0 outside it. CSS follows a rise in the RTT,
    /// and grows the window more slowly in case the rise was only jitter.
    css_round: u8,
    css_baseline_min_rtt: u32,
}

impl Default for HyStart {
    fn default() -> Self {
        let (last_round_min_rtt, current_round_min_rtt) = (u32::MAX, u32::MAX);
        Self {
            window_end: 0,
            last_round_min_rtt,
            current_round_min_rtt,
            rtt_sample_count: 0,
            css_round: 0,
            css_baseline_min_rtt: 0,
        }
    }
}

impl HyStart {
    pub(super) fn divisor(&self) -> usize {
        if self.css_round > 0 { CSS_GROWTH_DIVISOR } else { 1 }
    }

    /// Takes an RTT sample, and returns whether slow start should end.
    #[inline]
    pub(super) fn is_over_after(&mut self, rtt: u64, acked: u64, sent: u64) -> bool {
        if acked > self.window_end {
            (self.window_end, self.last_round_min_rtt) = (sent, self.current_round_min_rtt);
            (self.current_round_min_rtt, self.rtt_sample_count) = (u32::MAX, 0);
            self.css_round += u8::from(self.css_round > 0);
        }
        self.current_round_min_rtt = self.current_round_min_rtt.min(micros(rtt));
        self.rtt_sample_count = self.rtt_sample_count.saturating_add(1);
        if self.rtt_sample_count >= N_RTT_SAMPLE {
            let rtt_thresh = (self.last_round_min_rtt / 8).clamp(MIN_RTT_THRESH, MAX_RTT_THRESH);
            if self.css_round == 0
                && self.current_round_min_rtt >= self.last_round_min_rtt.saturating_add(rtt_thresh)
            {
                (self.css_round, self.css_baseline_min_rtt) = (1, self.current_round_min_rtt);
            } else if self.current_round_min_rtt < self.css_baseline_min_rtt {
                self.css_round = 0;
            }
        }
        self.css_round > CSS_ROUNDS
    }
}
