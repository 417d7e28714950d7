//! The round-trip time (RFC 6298 §2), in nanoseconds.

pub const MICROSECOND: u64 = 1000;
pub const MILLISECOND: u64 = 1000 * MICROSECOND;
pub const SECOND: u64 = 1000 * MILLISECOND;
/// Linux's.
pub const MIN_RTO: u64 = 200 * MILLISECOND;

/// All zero until the first sample.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rtt {
    pub smoothed: u64,
    pub variance: u64,
    pub least: u64,
    pub latest: u64,
}

impl Rtt {
    pub fn new(first: Option<u64>) -> Self {
        let mut rtt = Self::default();
        first.inspect(|sample| rtt.sample(*sample));
        rtt
    }

    #[inline]
    pub fn sample(&mut self, sample: u64) {
        self.latest = sample.max(MICROSECOND);
        if self.smoothed == 0 {
            (self.smoothed, self.variance, self.least) = (self.latest, sample / 2, self.latest);
            return;
        }
        self.variance = (3 * self.variance + self.smoothed.abs_diff(self.latest)) / 4;
        self.smoothed = (7 * self.smoothed + self.latest) / 8;
        self.least = self.least.min(self.latest);
    }
}

/// For `TCP_INFO`.
pub fn micros(nanos: u64) -> u32 {
    (nanos / MICROSECOND).try_into().unwrap_or(u32::MAX)
}
