//! What one lcore's copy of a host has learnt from the wire, for the other copies.

use std::net::IpAddr;

use super::{Io, Net};
use crate::boundary::device::Device;
use crate::host_config::Mac;

#[derive(Clone, Copy, Debug)]
pub enum CacheUpdate {
    Neighbor {
        port: u16,
        address: IpAddr,
        /// `None` confirms the one that is known.
        mac: Option<Mac>,
        /// Whether it may make an entry, or only bring one up to date.
        create: bool,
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
    pub fn take_cache_update(&mut self, update: CacheUpdate) {
        match update {
            CacheUpdate::Neighbor { port, address, mac, create } => {
                self.update_neighbor((port, address), mac, create)
            }
            CacheUpdate::PathMtu { destination, mtu } => {
                self.net.path_mtus.lower(self.now, destination, mtu);
            }
        }
    }
}
