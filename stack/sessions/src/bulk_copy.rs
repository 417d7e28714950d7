//! Choosing how the lcore copies bulk data into an application's receive queues.
//!
//! An ordinary store must first take its cache line back from the reader's CPU. That is cheap if the two
//! share a cache, and otherwise costs over twice what a non-temporal store does. A virtual machine's
//! topology is hidden and changes, so the lcore times both ways.

use std::time::{Duration, Instant};

use fastsock_session::shared::Uncached;

/// A shorter copy is too brief to time, and uses ordinary stores.
const MIN_BULK: usize = 8192;
/// One batch in this many is copied in the way that seems slower.
const TRIAL_INTERVAL: u8 = 64;

#[derive(Default)]
pub(crate) struct BulkCopy {
    /// Nanoseconds for each KiB, with ordinary stores and with non-temporal ones. 0 is unknown.
    costs: [u32; 2],
    samples: u8,
    is_uncached: bool,
    /// When the current batch began, and its length.
    batch: Option<(Instant, usize)>,
}

impl BulkCopy {
    /// Begins a batch of `len` bytes. Returns whether to write them as [`Uncached`].
    #[inline]
    pub(crate) fn begin_write(&mut self, len: usize) -> bool {
        len >= MIN_BULK && {
            self.batch = Some((Instant::now(), len));
            self.is_uncached
        }
    }

    /// Must be called before the bytes are published.
    #[inline]
    pub(crate) fn end_batch(&mut self) {
        if let Some((began, bytes)) = self.batch.take() {
            Uncached::fence();
            self.learn(began.elapsed(), bytes);
        }
    }

    fn learn(&mut self, took: Duration, bytes: usize) {
        let sample = (took.as_nanos() as usize / (bytes >> 10)).min(1 << 20) as u32;
        // An interrupt can only lengthen a sample, so a cost rises slowly.
        let cost = &mut self.costs[usize::from(self.is_uncached)];
        *cost = if *cost == 0 { sample } else { sample.min(*cost + cost.div_ceil(8)) };
        // The reader must then fetch the bytes from memory, so a small gain is not worth it.
        let [cached, uncached] = self.costs;
        self.samples = (self.samples + 1) % TRIAL_INTERVAL;
        self.is_uncached = (3 * cached > 4 * uncached) != (self.samples == 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 1,000 batches go past the cache, if a KiB costs these nanoseconds in each way.
    fn uncached_batches(copy: &mut BulkCopy, costs: [u64; 2]) -> usize {
        let mut batch = |nth| {
            let (is_uncached, interrupt) =
                (copy.is_uncached, if nth % 7 == 3 { 50_000 } else { 0 });
            let took = Duration::from_nanos(32 * costs[usize::from(is_uncached)] + interrupt);
            copy.learn(took, 32 << 10);
            is_uncached
        };
        (0..1000).filter(|&nth| batch(nth)).count()
    }

    #[test]
    fn follows_the_cheaper_way_despite_interrupts() {
        let mut copy = BulkCopy::default();
        for _ in 0..3 {
            assert!(uncached_batches(&mut copy, [60, 110]) < 90);
            assert!(uncached_batches(&mut copy, [250, 110]) > 950);
        }
    }
}
