//! The latency of the probes.

use std::collections::BTreeMap;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use crate::time::Nanos;

/// The histogram's upper bound. A time stamp wraps before this.
const LONGEST: Nanos = 1 << 34;
/// The histogram's significant digits. Two make percentiles accurate to 1%.
const DIGITS: u8 = 2;

/// One-way latency, from when a frame is written until it is read. Times are in microseconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Latency {
    pub probes: u64,
    pub min_us: f64,
    pub mean_us: f64,
    pub p50_us: f64,
    pub p90_us: f64,
    pub p99_us: f64,
    pub p999_us: f64,
    pub max_us: f64,
    /// The mean difference between one probe and the next (RFC 4689 §3.2.5).
    pub jitter_us: f64,
    /// The number of probes at each latency, which is rounded down to one significant digit.
    pub histogram: BTreeMap<u64, u64>,
}

#[derive(Clone, Debug)]
pub(super) struct Samples {
    histogram: Histogram<u64>,
    least: Nanos,
    most: Nanos,
    total: u128,
    previous: Option<Nanos>,
    differences: u64,
    total_difference: u128,
}

impl Default for Samples {
    fn default() -> Self {
        Self {
            histogram: Histogram::new_with_max(LONGEST, DIGITS).expect("these bounds are valid"),
            least: Nanos::MAX,
            most: 0,
            total: 0,
            previous: None,
            differences: 0,
            total_difference: 0,
        }
    }
}

impl Samples {
    pub(super) fn add(&mut self, time: Nanos) {
        self.histogram.saturating_record(time);
        (self.least, self.most) = (self.least.min(time), self.most.max(time));
        self.total += u128::from(time);
        if let Some(previous) = self.previous.replace(time) {
            self.differences += 1;
            self.total_difference += u128::from(time.abs_diff(previous));
        }
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.histogram.add(&other.histogram).expect("they have the same bounds");
        (self.least, self.most) = (self.least.min(other.least), self.most.max(other.most));
        self.total += other.total;
        self.differences += other.differences;
        self.total_difference += other.total_difference;
    }

    /// `None` if no probe came.
    pub(super) fn summary(&self) -> Option<Latency> {
        let probes = Some(self.histogram.len()).filter(|&count| count > 0)?;
        let micros = |time: Nanos| time.clamp(self.least, self.most) as f64 / 1e3;
        let percentile = |share| micros(self.histogram.value_at_quantile(share));
        let mut histogram = BTreeMap::new();
        for bucket in self.histogram.iter_recorded() {
            let time = micros(bucket.value_iterated_to()) as u64;
            let unit = 10_u64.pow(time.checked_ilog10().unwrap_or(0));
            *histogram.entry(time / unit * unit).or_default() += bucket.count_at_value();
        }
        Some(Latency {
            probes,
            min_us: micros(self.least),
            mean_us: self.total as f64 / probes as f64 / 1e3,
            p50_us: percentile(0.5),
            p90_us: percentile(0.9),
            p99_us: percentile(0.99),
            p999_us: percentile(0.999),
            max_us: micros(self.most),
            jitter_us: self.total_difference as f64 / self.differences.max(1) as f64 / 1e3,
            histogram,
        })
    }
}

#[test]
fn percentiles_and_jitter_are_those_of_the_samples() {
    let mut samples = Samples::default();
    (1..=1000).for_each(|micros| samples.add(micros * 1000));
    let it = samples.summary().unwrap();
    assert_eq!((it.min_us, it.mean_us, it.max_us, it.jitter_us), (1.0, 500.5, 1000.0, 1.0));
    for (found, exact) in [(it.p50_us, 500.0), (it.p90_us, 900.0), (it.p99_us, 990.0)] {
        assert!((found / exact - 1.0).abs() < 0.01, "{found} for {exact}");
    }
    assert_eq!((it.histogram[&20], it.histogram.values().sum()), (10, 1000));
}
