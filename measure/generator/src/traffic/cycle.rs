//! The sizes and spacing of a profile's frames, which repeat.

use std::time::Duration;

use super::sizes::PREAMBLE_AND_GAP;

#[derive(Debug)]
pub(crate) struct Cycle {
    /// The number of bytes before each frame, followed by the whole cycle's total.
    bytes_before: Vec<u64>,
    /// When each frame starts, in mean gaps.
    starts: Vec<f64>,
}

impl Cycle {
    /// A larger frame is followed by a longer gap, so the wire is equally busy at all times.
    pub(crate) fn even(sizes: &[usize]) -> Self {
        Self::spaced(sizes, sizes.iter().map(|size| (size + PREAMBLE_AND_GAP) as f64).collect())
    }

    /// `gaps` follow the frames, and are not all zero.
    pub(crate) fn with_gaps(sizes: &[usize], gaps: &[Duration]) -> Self {
        Self::spaced(sizes, gaps.iter().map(Duration::as_secs_f64).collect())
    }

    fn spaced(sizes: &[usize], gaps: Vec<f64>) -> Self {
        let mean_gap = gaps.iter().sum::<f64>() / gaps.len() as f64;
        let (mut bytes_before, mut starts, mut start) = (vec![0], Vec::new(), 0.0);
        for (index, (size, gap)) in sizes.iter().zip(gaps).enumerate() {
            bytes_before.push(bytes_before[index] + *size as u64);
            starts.push(start / mean_gap);
            start += gap;
        }
        Self { bytes_before, starts }
    }

    fn len(&self) -> u64 {
        self.starts.len() as u64
    }

    pub(crate) fn mean_size(&self) -> f64 {
        self.bytes_in(self.len()) as f64 / self.len() as f64
    }

    /// The bytes of the first `frames` frames.
    pub(crate) fn bytes_in(&self, frames: u64) -> u64 {
        let whole_cycle = self.bytes_before[self.starts.len()];
        frames / self.len() * whole_cycle + self.bytes_before[(frames % self.len()) as usize]
    }

    /// When frame `index` starts, in mean gaps.
    pub(crate) fn start_of(&self, index: u64) -> f64 {
        let within = index % self.len();
        (index - within) as f64 + self.starts[within as usize]
    }

    /// How many frames start before `time`, which is in mean gaps.
    #[inline]
    pub(crate) fn started_before(&self, time: f64) -> u64 {
        let earlier = (time / self.len() as f64) as u64 * self.len();
        let within = time - earlier as f64;
        earlier + self.starts.partition_point(|&start| start < within) as u64
    }
}
