//! The host's own addresses, and the way to every other.

use std::cmp::Reverse;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use fastsock_session::Errno;
use ipnet::{IpNet, Ipv6Net};

use crate::host_config::{HostConfig, Mac};

/// IPv6's largest packet, so that no datagram is fragmented on loopback.
const LOOPBACK_MTU: u32 = 65535 + 40;

/// How packets reach one destination.
#[derive(Clone, Copy, Debug)]
pub struct Path {
    /// `None` is loopback.
    pub port: Option<u16>,
    pub source: IpAddr,
    pub next_hop: IpAddr,
    pub mtu: u32,
}

struct Route {
    to: IpNet,
    via: Option<IpAddr>,
    port: u16,
    source: IpAddr,
}

pub struct Routes {
    /// Longest prefix first.
    routes: Vec<Route>,
    addresses: Vec<(IpAddr, u16)>,
    broadcasts: Vec<IpAddr>,
    mtus: Vec<u16>,
}

impl Routes {
    pub fn new(config: &HostConfig) -> Self {
        let mut routes = Vec::new();
        for (port, spec) in (0..).zip(&config.ports) {
            for subnet in spec.addresses.iter().copied().chain([link_local(spec.mac)]) {
                routes.push(Route { to: subnet.trunc(), via: None, port, source: subnet.addr() });
            }
        }
        let addresses = routes.iter().map(|route| (route.source, route.port)).collect();
        // RFC 3021: a /31 has no broadcast address.
        let wide = routes.iter().filter(|it| it.source.is_ipv4() && it.to.prefix_len() < 31);
        let broadcasts = wide.map(|it| it.to.broadcast()).chain([Ipv4Addr::BROADCAST.into()]);
        let (broadcasts, mtus) = (broadcasts.collect(), config.ports.iter().map(|it| it.mtu));
        let mut table = Self { routes, addresses, broadcasts, mtus: mtus.collect() };
        table.sort();
        for route in &config.routes {
            let Some(&Route { port, source, .. }) = table.subnet_of(route.via) else { continue };
            let source = Some(source).filter(|it| same_scope(*it, route.to.addr()));
            if let Some(source) = source.or_else(|| table.source_for(port, route.to.addr())) {
                table.routes.push(Route { to: route.to, via: Some(route.via), port, source });
            }
        }
        table.sort();
        table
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

    /// Whether the address is a group that every host is in, or a solicited node of ours.
    pub fn is_our_group(&self, address: IpAddr) -> bool {
        const ALL_SYSTEMS: Ipv4Addr = Ipv4Addr::new(224, 0, 0, 1);
        let solicits = |(own, _): &(IpAddr, u16)| match own {
            IpAddr::V4(_) => false,
            IpAddr::V6(own) => solicited_node(*own) == address,
        };
        self.is_broadcast(address)
            || address == ALL_SYSTEMS
            || address == ALL_NODES
            || self.addresses.iter().any(solicits)
    }

    /// The port that has this address.
    #[inline]
    pub fn port_of(&self, address: IpAddr) -> Option<u16> {
        self.addresses.iter().find(|(own, _)| *own == address).map(|(_, port)| *port)
    }

    /// The port on whose subnet the address is.
    pub fn port_towards(&self, address: IpAddr) -> Option<u16> {
        self.subnet_of(address).map(|route| route.port)
    }

    /// An address of ours that suits `destination`, the port's own if it has one.
    pub fn source_for(&self, port: u16, destination: IpAddr) -> Option<IpAddr> {
        let suitable = self.addresses.iter().filter(|(own, _)| same_scope(*own, destination));
        suitable.min_by_key(|(_, owner)| *owner != port).map(|(own, _)| *own)
    }

    /// An unspecified `source` is chosen here.
    pub fn path(&self, source: IpAddr, destination: IpAddr) -> Result<Path, Errno> {
        let source = Some(source).filter(|it| !it.is_unspecified() && !self.is_group(*it));
        if source.is_some_and(|source| source.is_ipv4() != destination.is_ipv4()) {
            return Err(Errno::AFNOSUPPORT);
        }
        if self.is_local(destination) {
            let own = if destination.is_loopback() { loopback(destination) } else { destination };
            return Ok(Self::loopback_path(source.unwrap_or(own)));
        }
        if source.is_some_and(|source| source.is_loopback()) {
            return Err(Errno::INVAL);
        }
        // These exist on every link, so the source address says which link is meant.
        let on_any_link = is_link_local(destination)
            || destination.is_multicast()
            || destination == Ipv4Addr::BROADCAST;
        let route = self.routes.iter().find(|route| route.to.contains(&destination));
        let (port, own, via) = if on_any_link {
            let port = source.and_then(|it| self.port_of(it)).or(route.map(|route| route.port));
            (port.unwrap_or(0), self.source_for(port.unwrap_or(0), destination), None)
        } else {
            route.map(|it| (it.port, Some(it.source), it.via)).ok_or(Errno::NETUNREACH)?
        };
        let source = source.or(own).ok_or(Errno::NETUNREACH)?;
        Ok(self.link_path(port, source, via.unwrap_or(destination)))
    }

    pub fn link_path(&self, port: u16, source: IpAddr, next_hop: IpAddr) -> Path {
        Path { port: Some(port), source, next_hop, mtu: self.mtus[usize::from(port)].into() }
    }

    pub fn loopback_path(source: IpAddr) -> Path {
        Path { port: None, source, next_hop: source, mtu: LOOPBACK_MTU }
    }

    fn subnet_of(&self, address: IpAddr) -> Option<&Route> {
        self.routes.iter().find(|route| route.via.is_none() && route.to.contains(&address))
    }

    fn sort(&mut self) {
        self.routes.sort_by_key(|route| Reverse(route.to.prefix_len()));
    }
}

pub const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);

/// RFC 4291 §2.7.1.
pub fn solicited_node(address: Ipv6Addr) -> Ipv6Addr {
    Ipv6Addr::from_bits(0xff02 << 112 | 0x1_ff00_0000 | address.to_bits() & 0xff_ffff)
}

/// As in Linux, sending to the unspecified address reaches this host.
pub fn or_loopback(address: IpAddr) -> IpAddr {
    if address.is_unspecified() { loopback(address) } else { address }
}

/// The unspecified address of the same family.
pub fn unspecified(like: IpAddr) -> IpAddr {
    if like.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() }
}

fn loopback(like: IpAddr) -> IpAddr {
    if like.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() }
}

fn is_link_local(address: IpAddr) -> bool {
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
