//! The 5-tuples of a batch of packets of one IP version, field by field.

use std::net::IpAddr;

use super::rule::{FIELDS, NO_PORT, Tuple};
use crate::net::transit::Transit;
use crate::runs::BATCH;

pub struct Batch {
    /// Every field but IPv6 addresses.
    narrow: [[u32; BATCH]; FIELDS],
    wide: [[u128; BATCH]; 2],
    /// Where each packet is among the frames.
    positions: [u8; BATCH],
    count: usize,
    is_ipv6: bool,
}

impl Batch {
    pub fn new(is_ipv6: bool) -> Self {
        Self { narrow: [[0; _]; _], wide: [[0; _]; _], positions: [0; _], count: 0, is_ipv6 }
    }

    pub fn clear(&mut self) {
        self.count = 0;
    }

    /// `None` if it should have ports and they are cut off.
    #[inline(always)]
    pub fn push(&mut self, position: usize, packet: &Transit) -> Option<()> {
        let ports = if packet.has_ports() { packet.ports()?.map(u32::from) } else { [NO_PORT; 2] };
        let index = self.count % BATCH;
        for (field, address) in [packet.source, packet.destination].into_iter().enumerate() {
            match address {
                IpAddr::V4(address) => self.narrow[field][index] = address.to_bits(),
                IpAddr::V6(address) => self.wide[field][index] = address.to_bits(),
            }
            self.narrow[2 + field][index] = ports[field];
        }
        self.narrow[4][index] = packet.protocol.into();
        (self.positions[index], self.count) = (position as u8, index + 1);
        Some(())
    }

    pub fn positions(&self) -> &[u8] {
        &self.positions[..self.count]
    }

    pub fn narrow(&self, field: usize) -> &[u32] {
        &self.narrow[field][..self.count]
    }

    pub fn wide(&self, field: usize) -> &[u128] {
        &self.wide[field][..self.count]
    }

    pub fn tuple(&self, index: usize) -> Tuple {
        std::array::from_fn(|field| match self.wide.get(field).filter(|_| self.is_ipv6) {
            Some(addresses) => addresses[index],
            None => self.narrow[field][index].into(),
        })
    }
}
