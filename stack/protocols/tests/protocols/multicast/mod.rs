//! Multicast: the host's side of IGMP and MLD, source filters, and delivery to sockets.

mod delivery;
mod filters;
mod limits;
mod reports;
pub(crate) mod wire;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use fastsock_protocols::boundary::sessions::Sockets;
use fastsock_session::{Errno, Interface, Membership, Protocol, Sources};

use self::wire::{Record, read_report};
use crate::harness::Pair;
use crate::harness::node::Node;

/// A group of each family, from the ranges for documentation (RFC 6676).
pub(crate) const GROUPS: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(233, 252, 0, 1)),
    IpAddr::V6(Ipv6Addr::new(0xff0e, 0, 0, 0, 0, 0xdb8, 0, 1)),
];

/// Another group of the same family.
fn sibling(group: IpAddr, number: u8) -> IpAddr {
    match group {
        IpAddr::V4(group) => Ipv4Addr::from_bits(group.to_bits() + u32::from(number)).into(),
        IpAddr::V6(group) => Ipv6Addr::from_bits(group.to_bits() + u128::from(number)).into(),
    }
}

/// The address of another host, of the group's family.
pub(crate) fn source(group: IpAddr, number: u16) -> IpAddr {
    match group {
        IpAddr::V4(_) => Ipv4Addr::from_bits(0xc613_0100 + u32::from(number)).into(),
        IpAddr::V6(_) => Ipv6Addr::new(0xfd00, 0x18, 1, 0, 0, 0, 1, number).into(),
    }
}

impl Node {
    /// A UDP socket on port 7 of every address, which shares that port.
    pub(crate) fn receiver(&mut self) -> usize {
        self.options.reuse_address = true;
        self.bind(Protocol::Udp, "[::]:7").unwrap()
    }

    pub(crate) fn join(
        &mut self,
        session: usize,
        group: IpAddr,
        sources: Sources,
    ) -> Result<(), Errno> {
        self.host.join(self[session].id, Membership { interface: Interface::ANY, group, sources })
    }

    fn leave(&mut self, session: usize, group: IpAddr, sources: Sources) -> Result<(), Errno> {
        self.host.leave(self[session].id, Membership { interface: Interface::ANY, group, sources })
    }
}

impl Pair {
    /// Lets `span` pass, and returns the records of the reports that `b` has sent.
    pub(crate) fn reports(&mut self, span: Duration) -> Vec<Record> {
        self.run_for(span);
        self.take_captured().iter().flat_map(|frame| read_report(frame)).collect()
    }
}
