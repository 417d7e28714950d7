//! A snapshot of the prefixes that have routes, which shares most of its memory with the last.

use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use ipnet::IpNet;

use super::rib::Rib;

/// A change copies the prefixes of one chunk, and a pointer for each other chunk.
const MAX_CHUNK: usize = 512;

#[derive(Default)]
pub(super) struct PrefixList {
    /// Sorted, and none is empty.
    chunks: Vec<Arc<[IpNet]>>,
}

impl PrefixList {
    pub(super) fn contains(&self, prefix: &IpNet) -> bool {
        self.chunks.get(self.chunk_for(prefix)).is_some_and(|it| it.binary_search(prefix).is_ok())
    }

    /// The prefixes of `rib`, which must differ from these only by some that are `changed`.
    pub(super) fn updated(&self, rib: &Rib, changed: &[IpNet]) -> Self {
        let mut is_stale = vec![self.chunks.is_empty(); self.chunks.len().max(1)];
        for index in changed.iter().map(|prefix| self.chunk_for(prefix)) {
            // A chunk that has shrunk is joined with the next.
            let is_small = self.chunks.get(index).is_some_and(|it| it.len() < MAX_CHUNK / 4);
            is_stale[index..].iter_mut().take(1 + usize::from(is_small)).for_each(|it| *it = true);
        }
        let (mut chunks, mut index) = (Vec::with_capacity(self.chunks.len()), 0);
        for run in is_stale.chunk_by(bool::eq) {
            let end = index + run.len();
            if run[0] {
                let from = if index == 0 { Unbounded } else { Included(self.chunks[index][0]) };
                let to = self.chunks.get(end).map_or(Unbounded, |next| Excluded(next[0]));
                let prefixes: Vec<_> = rib.prefixes((from, to)).collect();
                let size = prefixes.len().div_ceil(prefixes.len().div_ceil(MAX_CHUNK).max(1));
                chunks.extend(prefixes.chunks(size.max(1)).map(Arc::from));
            } else {
                chunks.extend_from_slice(&self.chunks[index..end]);
            }
            index = end;
        }
        Self { chunks }
    }

    fn chunk_for(&self, prefix: &IpNet) -> usize {
        self.chunks.partition_point(|chunk| chunk[0] <= *prefix).saturating_sub(1)
    }
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, Ipv6Addr};

    use super::*;
    use crate::route::rib::Entry;

    fn random_prefix(random: &mut fastrand::Rng, first: u32) -> IpNet {
        let nth = first + random.u32(..3000);
        match random.bool() {
            true => IpNet::new_assert(Ipv4Addr::from_bits(nth << 8).into(), random.u8(24..26)),
            false => IpNet::new_assert(Ipv6Addr::from_bits(u128::from(nth) << 80).into(), 48),
        }
    }

    #[test]
    fn a_list_follows_the_rib_and_shares_what_has_not_changed() {
        let random = &mut fastrand::Rng::with_seed(3);
        let (mut rib, mut list, mut most) = (Rib::default(), PrefixList::default(), 0);
        for _ in 0..150 {
            let (count, first) = (random.choice([0, 1, 1, 9, 3000]).unwrap(), random.u32(..3000));
            let changed: Vec<_> = match random.u8(..20) {
                0 => rib.prefixes(..).collect(),
                _ => (0..count).map(|_| random_prefix(random, first)).collect(),
            };
            let own = u16::from(changed.len() == count && random.bool());
            changed.iter().for_each(|prefix| rib.set(*prefix, Entry { own, learnt: 0 }));
            let next = list.updated(&rib, &changed);
            assert!(next.chunks.concat().into_iter().eq(rib.prefixes(..)));
            assert!(next.chunks.iter().all(|chunk| (1..=MAX_CHUNK).contains(&chunk.len())));
            assert!(changed.iter().all(|prefix| next.contains(prefix) == (own != 0)));
            let copied = list.chunks.iter().filter(|chunk| Arc::strong_count(chunk) == 1).count();
            assert!(copied <= 2 * changed.len());
            (most, list) = (next.chunks.len().max(most), next);
        }
        assert!(most > 8, "{most}");
    }

    #[test]
    fn chunks_are_joined_as_they_shrink() {
        let prefix = |nth: u32| IpNet::new_assert(Ipv4Addr::from_bits(nth << 8).into(), 24);
        let (mut rib, all) = (Rib::default(), (0..8 * MAX_CHUNK as u32).map(prefix));
        all.clone().for_each(|prefix| rib.set(prefix, Entry { own: 1, learnt: 0 }));
        let mut list = PrefixList::default().updated(&rib, &[]);
        assert_eq!(list.chunks.len(), 8);
        // Each chunk keeps some of its prefixes, so none goes for being empty.
        for (_, prefix) in all.enumerate().filter(|(nth, _)| nth % 64 > 0) {
            rib.set(prefix, Entry { own: 0, learnt: 0 });
            list = list.updated(&rib, &[prefix]);
        }
        assert_eq!(list.chunks.len(), 1);
    }
}
