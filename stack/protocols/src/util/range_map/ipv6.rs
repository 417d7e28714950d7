//! A map of IPv6 addresses for routes: a static B-tree of the first 64 bits of each interval's start.
//! Only an address in a /64 that a longer prefix divides needs a search of all 128 bits.

use super::{BATCH, Interval, SortedMap};

/// The keys that fill a cache line.
const FAN_OUT: usize = 8;
/// Marks the value of an interval that starts inside a /64. Values need no more than 24 bits.
const DIVIDES: u32 = 1 << 31;

/// The first key of each child, padded with `u64::MAX`.
#[repr(align(64))]
struct Node([u64; FAN_OUT]);

pub struct Ipv6Map {
    exact: SortedMap,
    values: Vec<u32>,
    /// From the root to the leaves, whose children are the intervals.
    levels: Vec<Vec<Node>>,
}

impl Ipv6Map {
    /// Builds a map. The first interval must start at 0.
    pub fn new(intervals: &[Interval<u128>]) -> Self {
        let marked =
            |it: &Interval<u128>| it.value | if it.start as u64 == 0 { 0 } else { DIVIDES };
        let (exact, values) = (SortedMap::new(intervals), intervals.iter().map(marked).collect());
        let mut levels = vec![level_above(intervals, |interval| key_of(interval.start))];
        while levels[0].len() > 1 {
            levels.insert(0, level_above(&levels[0], |node| node.0[0]));
        }
        Self { exact, values, levels }
    }

    #[inline]
    pub fn get(&self, address: u128) -> u32 {
        let key = key_of(address);
        self.value(self.levels.iter().fold(0, |at, level| descend(level, at, key)), address)
    }

    /// Looks up a batch. Each level is done for all addresses together, so that their cache misses
    /// overlap.
    #[inline]
    pub fn get_all(&self, addresses: &[u128], values: &mut [u32; BATCH]) {
        let positions = &mut values[..addresses.len()];
        positions.fill(0);
        for level in &self.levels {
            for (position, address) in positions.iter_mut().zip(addresses) {
                *position = descend(level, *position, key_of(*address));
            }
        }
        for (position, address) in positions.iter_mut().zip(addresses) {
            *position = self.value(*position, *address);
        }
    }

    /// `position` is that of the last interval whose key is at most the address's.
    #[inline(always)]
    fn value(&self, position: u32, address: u128) -> u32 {
        match self.values[position as usize] {
            value if value & DIVIDES == 0 && key_of(address) < LAST_KEY => value,
            _ => self.exact.get(address),
        }
    }
}

/// The last two /64s share this key, so that no search ends in a node's padding.
const LAST_KEY: u64 = u64::MAX - 1;

#[inline(always)]
fn key_of(address: u128) -> u64 {
    ((address >> 64) as u64).min(LAST_KEY)
}

fn level_above<T>(children: &[T], first_key: impl Fn(&T) -> u64) -> Vec<Node> {
    let key = |group: &[T], nth| group.get(nth).map_or(u64::MAX, &first_key);
    children.chunks(FAN_OUT).map(|group| Node(std::array::from_fn(|nth| key(group, nth)))).collect()
}

/// The position, in the next level, of the last child of node `at` whose first key is at most `key`.
#[inline(always)]
fn descend(level: &[Node], at: u32, key: u64) -> u32 {
    let keys = &level[at as usize].0;
    let step = |child: usize, by: usize| child + usize::from(keys[child + by] <= key) * by;
    at * FAN_OUT as u32 + step(step(step(0, 4), 2), 1) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_sorted_list_around_every_boundary() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in [0, 1, 7, 8, 63, 64, 65, 3000] {
            let start = |_| match random.u8(..4) {
                0 => u128::MAX - random.u128(..3 << 64),
                1 => random.u128(..4 << 64),
                _ => random.u128(..) >> 80 << 80,
            };
            let starts: std::collections::BTreeSet<_> = (0..count).map(start).chain([0]).collect();
            let intervals: Vec<_> =
                starts.iter().zip(0..).map(|(&start, value)| Interval { start, value }).collect();
            let (map, model) = (Ipv6Map::new(&intervals), SortedMap::new(&intervals));
            for &start in &starts {
                let near = [0, 1, 1 << 64, u128::MAX].map(|step| start.wrapping_add(step));
                let (mut found, expected) = ([0; BATCH], near.map(|address| model.get(address)));
                map.get_all(&near, &mut found);
                assert_eq!(found[..near.len()], expected);
                assert_eq!(near.map(|address| map.get(address)), expected);
            }
        }
    }
}
