//! A map of IPv6 addresses for a block of ACL rules: a sorted list, which is short enough to search
//! and far smaller than a trie.

use std::hint::select_unpredictable;

use super::{BATCH, Interval};

pub struct Ipv6Map {
    starts: Vec<u128>,
    values: Vec<u32>,
}

impl Ipv6Map {
    /// Builds a map. The first interval must start at 0.
    pub fn new(intervals: &[Interval<u128>]) -> Self {
        let (starts, values) =
            intervals.iter().map(|interval| (interval.start, interval.value)).unzip();
        Self { starts, values }
    }

    #[inline]
    pub fn get(&self, address: u128) -> u32 {
        self.values[self.starts.partition_point(|start| *start <= address) - 1]
    }

    /// Looks up a batch. Each step of the binary search is done for all addresses together, so that
    /// their cache misses overlap.
    #[inline]
    pub fn get_all(&self, addresses: &[u128], values: &mut [u32; BATCH]) {
        let positions = &mut values[..addresses.len()];
        positions.fill(0);
        let mut size = self.starts.len() as u32;
        while size > 1 {
            let half = size / 2;
            for (position, address) in positions.iter_mut().zip(addresses) {
                let middle = *position + half;
                let is_after = self.starts[middle as usize] <= *address;
                *position = select_unpredictable(is_after, middle, *position);
            }
            size -= half;
        }
        positions.iter_mut().for_each(|position| *position = self.values[*position as usize]);
    }
}
