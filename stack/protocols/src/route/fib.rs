//! The forwarding information base (FIB): the routes in the form that lcores look up.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;

use super::Target;
use super::prefix_list::PrefixList;
use crate::util::range_map::{Ipv4Map, Ipv6Trie};

/// An index into `Fib::targets`.
pub(crate) type TargetId = u16;

/// An immutable snapshot of the routes. Each value in the maps is a [`TargetId`] and no more, so that
/// neighbouring routes with one target merge, and more of a full table stays in the cache.
pub struct Fib {
    pub(crate) ipv4: Arc<Ipv4Map>,
    pub(crate) ipv6: Arc<Ipv6Trie>,
    pub(crate) targets: Vec<Target>,
    /// For reports, which name the route that matches.
    pub(super) prefixes: PrefixList,
}

impl Fib {
    /// The id that a map gives where it has no prefix. Its target is that of the IP version's default
    /// route, or [`Target::NoRoute`].
    pub(super) fn default_id(like: IpAddr) -> TargetId {
        like.is_ipv6().into()
    }

    #[inline]
    pub(crate) fn target(&self, address: IpAddr) -> &Target {
        &self.targets[usize::from(self.get(address))]
    }

    /// The longest matching prefix for the address.
    pub(crate) fn prefix(&self, address: IpAddr) -> Option<IpNet> {
        let mut covering = std::iter::successors(Some(address.into()), IpNet::supernet);
        let prefix = covering.find(|prefix| self.prefixes.contains(prefix));
        prefix.filter(|_| *self.target(address) != Target::NoRoute)
    }

    #[inline]
    fn get(&self, address: IpAddr) -> TargetId {
        match address {
            IpAddr::V4(address) => self.ipv4.get(address.to_bits()) as TargetId,
            IpAddr::V6(address) => self.ipv6.get(address.to_bits()) as TargetId,
        }
    }
}
