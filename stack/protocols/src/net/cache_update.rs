//! What one lcore's copy of a host has learnt from the wire, for the other copies.

use std::net::IpAddr;

use super::{Io, Net};
use crate::boundary::device::Wire;
use crate::host_config::Mac;

#[derive(Clone, Copy, Debug)]
pub enum Lesson {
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
    pub(super) fn publish(&mut self, lesson: Lesson) {
        self.lessons.iter_mut().for_each(|lessons| lessons.push(lesson));
    }
}

impl<W: Wire> Io<'_, W> {
    pub fn take_lesson(&mut self, lesson: Lesson) {
        match lesson {
            Lesson::Neighbor { port, address, mac, create } => {
                self.update_neighbor((port, address), mac, create)
            }
            Lesson::PathMtu { destination, mtu } => {
                self.net.path_mtus.lower(self.now, destination, mtu);
            }
        }
    }
}
