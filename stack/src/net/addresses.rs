//! The host's own addresses, and the groups that it is in.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv6Net};

use crate::host_config::{Mac, PortConfig};

pub const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
const ALL_SYSTEMS: Ipv4Addr = Ipv4Addr::new(224, 0, 0, 1);
const ALL_ROUTERS: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(224, 0, 0, 2)),
    IpAddr::V6(Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 2)),
];

pub struct Addresses {
    /// Each with its port.
    own: Vec<(IpNet, u16)>,
    broadcasts: Vec<IpAddr>,
    is_router: bool,
}

impl Addresses {
    pub fn new(ports: &[PortConfig]) -> Self {
        let mut own = Vec::new();
        for (port, spec) in (0..).zip(ports) {
            let subnets = spec.addresses.iter().copied().chain([link_local(spec.mac)]);
            own.extend(subnets.map(|subnet| (subnet, port)));
        }
        let broadcasts = own.iter().filter_map(|(subnet, _)| Self::broadcast_of(subnet));
        let broadcasts = broadcasts.chain([Ipv4Addr::BROADCAST.into()]).collect();
        Self { own, broadcasts, is_router: ports.iter().any(|port| port.forwarding) }
    }

    /// RFC 3021: a /31 has none.
    pub fn broadcast_of(subnet: &IpNet) -> Option<IpAddr> {
        (subnet.addr().is_ipv4() && subnet.prefix_len() < 31).then(|| subnet.broadcast())
    }

    /// The host's own addresses and its broadcast addresses.
    pub fn all(&self) -> impl Iterator<Item = IpAddr> {
        self.own.iter().map(|(own, _)| own.addr()).chain(self.broadcasts.iter().copied())
    }

    /// Those that are configured.
    pub fn subnets(&self) -> impl Iterator<Item = IpNet> {
        self.own.iter().map(|(own, _)| own.trunc()).filter(|subnet| !is_link_local(subnet.addr()))
    }

    #[inline]
    pub fn is_local(&self, address: IpAddr) -> bool {
        self.port_of(address).is_some() || address.is_loopback()
    }

    pub fn is_broadcast(&self, address: IpAddr) -> bool {
        self.broadcasts.contains(&address)
    }

    /// Whether the address names more than one host.
    pub fn is_group(&self, address: IpAddr) -> bool {
        address.is_multicast() || self.is_broadcast(address)
    }

    /// Whether the address is a group that every host or router is in, or a solicited node of ours.
    pub fn is_our_group(&self, address: IpAddr) -> bool {
        let solicits = |(own, _): &(IpNet, u16)| match own.addr() {
            IpAddr::V4(_) => false,
            IpAddr::V6(own) => solicited_node(own) == address,
        };
        self.is_broadcast(address)
            || address == ALL_SYSTEMS
            || address == ALL_NODES
            || (self.is_router && ALL_ROUTERS.contains(&address))
            || self.own.iter().any(solicits)
    }

    /// The port that has this address.
    #[inline]
    pub fn port_of(&self, address: IpAddr) -> Option<u16> {
        self.own.iter().find(|(own, _)| own.addr() == address).map(|(_, port)| *port)
    }

    /// The port on whose subnet the address is.
    pub fn port_towards(&self, address: IpAddr) -> Option<u16> {
        let around = self.own.iter().filter(|(subnet, _)| subnet.contains(&address));
        around.min_by_key(|(subnet, _)| !subnet.prefix_len()).map(|(_, port)| *port)
    }

    /// An address of ours that suits `destination`, the port's own if it has one.
    pub fn source_for(&self, port: u16, destination: IpAddr) -> Option<IpAddr> {
        self.source_via(port, destination, destination)
    }

    /// Among the port's own, it prefers one on the next hop's subnet.
    pub fn source_via(&self, port: u16, next_hop: IpAddr, destination: IpAddr) -> Option<IpAddr> {
        let suitable = self.own.iter().filter(|(own, _)| same_scope(own.addr(), destination));
        let best = suitable.min_by_key(|(own, owner)| (*owner != port, !own.contains(&next_hop)));
        best.map(|(own, _)| own.addr())
    }
}

/// RFC 4291 §2.7.1.
pub fn solicited_node(address: Ipv6Addr) -> Ipv6Addr {
    Ipv6Addr::from_bits(0xff02 << 112 | 0x1_ff00_0000 | address.to_bits() & 0xff_ffff)
}

pub fn is_link_local(address: IpAddr) -> bool {
    matches!(address, IpAddr::V6(it) if it.is_unicast_link_local() || it.segments()[0] == 0xff02)
}

fn same_scope(one: IpAddr, other: IpAddr) -> bool {
    one.is_ipv4() == other.is_ipv4() && is_link_local(one) == is_link_local(other)
}

/// RFC 4291 appendix A.
fn link_local([a, b, c, d, e, f]: Mac) -> IpNet {
    let interface = u64::from_be_bytes([a ^ 2, b, c, 0xff, 0xfe, d, e, f]);
    Ipv6Net::new_assert(Ipv6Addr::from_bits(0xfe80 << 112 | u128::from(interface)), 64).into()
}
