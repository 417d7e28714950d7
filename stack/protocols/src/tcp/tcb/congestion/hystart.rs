//! HyStart++: ending the first slow start when a queue builds, before it overflows (RFC 9406 §4).

use crate::tcp::tcb::rtt::micros;

const MIN_SAMPLES: u8 = 8;
/// The rise in the round trip that counts is an eighth, within these microseconds.
const MIN_RISE: u32 = 4000;
const MAX_RISE: u32 = 16_000;
const CAUTIOUS_ROUNDS: u8 = 5;
const CAUTIOUS_DIVISOR: usize = 4;

/// Round trips are in microseconds.
#[derive(Clone, Copy, Debug)]
pub struct HyStart {
    round_end: u64,
    last_least: u32,
    least: u32,
    samples: u8,
    /// 0 unless a rise has been seen. Growth is then slower, in case it was only jitter.
    cautious_round: u8,
    risen_to: u32,
}

impl Default for HyStart {
    fn default() -> Self {
        let (last_least, least) = (u32::MAX, u32::MAX);
        Self { round_end: 0, last_least, least, samples: 0, cautious_round: 0, risen_to: 0 }
    }
}

impl HyStart {
    pub fn divisor(&self) -> usize {
        if self.cautious_round > 0 { CAUTIOUS_DIVISOR } else { 1 }
    }

    #[inline]
    pub fn is_over_after(&mut self, rtt: u64, acked: u64, sent: u64) -> bool {
        if acked > self.round_end {
            (self.round_end, self.last_least) = (sent, self.least);
            (self.least, self.samples) = (u32::MAX, 0);
            self.cautious_round += u8::from(self.cautious_round > 0);
        }
        self.least = self.least.min(micros(rtt));
        self.samples = self.samples.saturating_add(1);
        if self.samples >= MIN_SAMPLES {
            let rise = (self.last_least / 8).clamp(MIN_RISE, MAX_RISE);
            if self.cautious_round == 0 && self.least >= self.last_least.saturating_add(rise) {
                (self.cautious_round, self.risen_to) = (1, self.least);
            } else if self.least < self.risen_to {
                self.cautious_round = 0;
            }
        }
        self.cautious_round > CAUTIOUS_ROUNDS
    }
}
