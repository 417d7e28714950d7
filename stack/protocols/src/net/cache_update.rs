//! Neighbour and path MTU updates that one lcore's copy of a host passes to the other copies.

use std::net::IpAddr;

use super::ndp::Advertisement;
use super::{Io, Net};
use crate::boundary::device::Device;
use crate::host_config::Mac;

#[derive(Clone, Copy, Debug)]
pub enum CacheUpdate {
    Neighbor {
        port: u16,
        address: IpAddr,
        mac: Mac,
        /// Whether the update may create an entry, rather than only refresh one.
        create: bool,
    },
    Advertisement {
        port: u16,
        advertisement: Advertisement,
    },
    PathMtu {
        destination: IpAddr,
        mtu: u32,
    },
}

impl Net {
    pub(super) fn publish(&mut self, update: CacheUpdate) {
        self.cache_updates.iter_mut().for_each(|cache_updates| cache_updates.push(update));
    }
}

impl<D: Device> Io<'_, D> {
    pub(crate) fn take_cache_update(&mut self, update: CacheUpdate) {
        match update {
            CacheUpdate::Neighbor { port, address, mac, create } => {
                self.update_neighbor((port, address), mac, create)
            }
            CacheUpdate::Advertisement { port, advertisement } => {
                self.apply_advertisement(port, advertisement)
            }
            CacheUpdate::PathMtu { destination, mtu } => {
                self.net.path_mtus.lower(self.now, destination, mtu);
            }
        }
    }
}
