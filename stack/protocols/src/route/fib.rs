//! The forwarding information base (FIB): the routes in the form that lcores look up.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;

use super::Target;
use crate::util::range_map::{Ipv4Map, Ipv6Trie};

/// An index into `Fib::targets`.
pub(crate) type TargetId = u16;

/// An immutable snapshot of the routes. Each value in the maps is a [`TargetId`], with the prefix
/// length in the bits above it.
pub struct Fib {
    pub(crate) ipv4: Arc<Ipv4Map>,
    pub(crate) ipv6: Arc<Ipv6Trie>,
    pub(crate) targets: Vec<Target>,
}

impl Fib {
    /// The id that a map gives where it has no prefix. Its target is that of the IP version's default
    /// route, or [`Target::NoRoute`].
    pub(super) fn default_id(like: IpAddr) -> TargetId {
        like.is_ipv6().into()
    }

    pub(super) fn value(prefix: &IpNet, target: TargetId) -> u32 {
        u32::from(prefix.prefix_len()) << TargetId::BITS | u32::from(target)
    }

    #[inline]
    pub(crate) fn target(&self, address: IpAddr) -> &Target {
        &self.targets[usize::from(self.get(address) as TargetId)]
    }

    /// The longest matching prefix for the address.
    pub(crate) fn prefix(&self, address: IpAddr) -> Option<IpNet> {
        let value = Some(self.get(address)).filter(|_| *self.target(address) != Target::NoRoute)?;
        Some(IpNet::new(address, (value >> TargetId::BITS) as u8).ok()?.trunc())
    }

    #[inline]
    fn get(&self, address: IpAddr) -> u32 {
        match address {
            IpAddr::V4(address) => self.ipv4.get(address.to_bits()),
            IpAddr::V6(address) => self.ipv6.get(address.to_bits()),
        }
    }
}
