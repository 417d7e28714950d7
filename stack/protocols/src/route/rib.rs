//! The routes by prefix, and how a FIB's maps are built from them or brought up to date.

use std::collections::BTreeMap;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::{Fib, TargetId};
use crate::util::range_map::{Interval, Ipv4Map, Ipv6Trie, flatten};

/// A map is built afresh if that is quicker: if a change has more parts than this, and than one
/// for every eight routes.
const MIN_PATCHES: usize = 64;

/// The targets of one prefix. 0 is none.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Entry {
    /// From a port's address, the config or a command.
    pub own: TargetId,
    /// From the kernel.
    pub learnt: TargetId,
}

impl Entry {
    pub(super) fn in_force(self) -> TargetId {
        if self.own != 0 { self.own } else { self.learnt }
    }
}

#[derive(Default)]
pub(super) struct Rib {
    /// They are sorted in the order that `flatten` needs.
    entries: BTreeMap<IpNet, Entry>,
    /// The number of IPv4 prefixes, and of IPv6 ones.
    counts: [usize; 2],
}

impl Rib {
    pub(super) fn counts(&self) -> [usize; 2] {
        self.counts
    }

    pub(super) fn get(&self, prefix: &IpNet) -> Entry {
        self.entries.get(prefix).copied().unwrap_or_default()
    }

    pub(super) fn set(&mut self, prefix: IpNet, entry: Entry) {
        let count = &mut self.counts[usize::from(prefix.addr().is_ipv6())];
        if entry == Entry::default() {
            *count -= usize::from(self.entries.remove(&prefix).is_some());
        } else {
            *count += usize::from(self.entries.insert(prefix, entry).is_none());
        }
    }

    /// Sets the prefix's own target and returns the old one, in one search unless the entry goes.
    pub(super) fn set_own(&mut self, prefix: IpNet, own: TargetId) -> TargetId {
        let entry = self.entries.entry(prefix).or_insert_with(|| {
            self.counts[usize::from(prefix.addr().is_ipv6())] += 1;
            Entry::default()
        });
        let old = std::mem::replace(&mut entry.own, own);
        if *entry == Entry::default() {
            self.set(prefix, Entry::default());
        }
        old
    }

    /// The entries that sort after `prefix`, in order of address, IPv4 first.
    pub(super) fn after(&self, prefix: Option<IpNet>) -> impl Iterator<Item = (IpNet, Entry)> {
        let start = prefix.map_or(Bound::Unbounded, Bound::Excluded);
        self.entries.range((start, Bound::Unbounded)).map(|(to, entry)| (*to, *entry))
    }

    pub(super) fn prefixes(&self, range: impl RangeBounds<IpNet>) -> impl Iterator<Item = IpNet> {
        self.entries.range(range).map(|(to, _)| *to)
    }

    pub(super) fn ipv4_map(&self) -> Ipv4Map {
        Ipv4Map::new(&self.ipv4_intervals(Ipv4Net::default()), self.counts[0])
    }

    pub(super) fn ipv6_map(&self) -> Ipv6Trie {
        Ipv6Trie::new(&self.ipv6_intervals(Ipv6Net::default()), self.counts[1])
    }

    /// The maps of `fib`, with the present routes to the `changed` prefixes.
    pub(super) fn next_maps(&self, fib: &Fib, changed: &[IpNet]) -> (Arc<Ipv4Map>, Arc<Ipv6Trie>) {
        let (mut ipv4, mut ipv6) = (Vec::new(), Vec::new());
        for prefix in changed.iter().filter(|prefix| is_in_map(prefix)) {
            match prefix {
                IpNet::V4(net) => {
                    let length = net.prefix_len().min(Ipv4Map::SPAN_LENGTH);
                    ipv4.push(Ipv4Net::new_assert(net.addr(), length).trunc());
                }
                IpNet::V6(net) => ipv6.push(*net),
            }
        }
        ipv4.sort_unstable();
        ipv4.dedup_by(|inner, outer| outer.contains(&*inner));
        ipv6.sort_unstable();
        ipv6.dedup_by(|inner, outer| outer.contains(&*inner));

        let is_small = |parts: usize, routes: usize| parts <= MIN_PATCHES.max(routes / 8);
        let next_ipv4 = || {
            let patch = || fib.ipv4.changed(&ipv4, &|span| self.ipv4_intervals(span));
            let patched = is_small(ipv4.len(), self.counts[0]).then(patch).flatten();
            Arc::new(patched.unwrap_or_else(|| self.ipv4_map()))
        };
        let next_ipv6 = || {
            let patch = || fib.ipv6.changed(&ipv6, &|span| self.ipv6_intervals(span));
            let patched = is_small(ipv6.len(), self.counts[1]).then(patch).flatten();
            Arc::new(patched.unwrap_or_else(|| self.ipv6_map()))
        };
        (
            if ipv4.is_empty() { fib.ipv4.clone() } else { next_ipv4() },
            if ipv6.is_empty() { fib.ipv6.clone() } else { next_ipv6() },
        )
    }

    fn ipv4_intervals(&self, span: Ipv4Net) -> Vec<Interval<u32>> {
        let outside = Interval { start: span.network().to_bits(), value: self.around(span.into()) };
        let prefixes = self.within(span.into()).filter_map(|(to, value)| {
            let IpNet::V4(net) = to else { return None };
            Some((net.network().to_bits(), net.broadcast().to_bits(), value))
        });
        flatten(outside, prefixes)
    }

    fn ipv6_intervals(&self, span: Ipv6Net) -> Vec<Interval<u128>> {
        let outside = Interval { start: span.network().to_bits(), value: self.around(span.into()) };
        let prefixes = self.within(span.into()).filter_map(|(to, value)| {
            let IpNet::V6(net) = to else { return None };
            Some((net.network().to_bits(), net.broadcast().to_bits(), value))
        });
        flatten(outside, prefixes)
    }

    /// The map's value for the longest prefix that is wider than `span`.
    fn around(&self, span: IpNet) -> u32 {
        let mut wider = std::iter::successors(span.supernet(), IpNet::supernet).filter(is_in_map);
        let found = wider.find_map(|to| self.entries.get(&to));
        found.map_or(Fib::default_id(span.addr()), |entry| entry.in_force()).into()
    }

    /// The prefixes within `span`, with the map's value for each.
    fn within(&self, span: IpNet) -> impl Iterator<Item = (IpNet, u32)> {
        let inside = self.entries.range(span..=span.broadcast().into());
        inside.filter(|(to, _)| is_in_map(to)).map(|(to, it)| (*to, it.in_force().into()))
    }
}

/// A default route would be in every gap of its map, so the FIB keeps it apart.
fn is_in_map(prefix: &IpNet) -> bool {
    prefix.prefix_len() > 0
}
