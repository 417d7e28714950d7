//! A host's ports, addresses and routes, as the daemon describes them to programs.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, TryFromBytes};

/// The interface index of the first port, well above those of the kernel's interfaces.
pub const FIRST_PORT_INDEX: u32 = crate::Interface::FIRST_PORT.0;
/// How many added routes of each IP version programs are told about. A route counts once for each
/// of its next hops.
pub const MAX_ROUTES: usize = 4096;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Network {
    pub ports: Vec<Port>,
    pub addresses: Vec<Address>,
    /// A route with several next hops has an entry for each, and they are adjacent.
    pub routes: Vec<Route>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Port {
    /// Padded with zeros, of which there is at least one.
    pub name: [u8; 16],
    pub mac: [u8; 6],
    pub number: u16,
    pub mtu: u16,
    /// Whether the port is administratively up.
    pub is_up: bool,
    pub has_carrier: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, TryFromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Address {
    pub ip: Ip,
    pub length: u16,
    pub port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, TryFromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Route {
    pub to: Ip,
    /// This and `weight` count only for [`RouteKind::Via`].
    pub gateway: Ip,
    pub weight: u16,
    /// It counts only if the kind [has a port](RouteKind::has_port).
    pub port: u16,
    pub length: u16,
    pub kind: RouteKind,
    /// Whether the route comes from one of the host's addresses.
    pub is_connected: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, TryFromBytes, IntoBytes, Immutable)]
#[repr(u8)]
pub enum RouteKind {
    Local,
    Broadcast,
    Link,
    Via,
    Blackhole,
    Unreachable,
    Prohibit,
}

/// An `IpAddr` with a fixed layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Ip {
    octets: [u8; 16],
    is_ipv6: u32,
}

pub fn interface_index(port: u16) -> u32 {
    crate::Interface::of(Some(port)).0
}

impl Network {
    pub fn to_bytes(&self) -> Vec<u8> {
        let Self { ports, addresses, routes } = self;
        let counts = [ports.len(), addresses.len(), routes.len()].map(|count| count as u32);
        [counts.as_bytes(), ports.as_bytes(), addresses.as_bytes(), routes.as_bytes()].concat()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let ([ports, addresses, routes], mut rest) = <[u32; 3]>::read_from_prefix(bytes).ok()?;
        let network = Self {
            ports: take(&mut rest, ports)?,
            addresses: take(&mut rest, addresses)?,
            routes: take(&mut rest, routes)?,
        };
        rest.is_empty().then_some(network)
    }

    pub fn port_at(&self, index: u32) -> Option<&Port> {
        self.ports.iter().find(|port| port.index() == index)
    }

    pub fn port_named(&self, name: &[u8]) -> Option<&Port> {
        self.ports.iter().find(|port| port.name() == name)
    }

    pub fn addresses_with_ports(&self) -> impl Iterator<Item = (&Address, &Port)> {
        self.addresses.iter().filter_map(|it| Some((it, self.ports.get(usize::from(it.port))?)))
    }

    /// Each route, as the list of its next hops.
    pub fn whole_routes(&self) -> impl Iterator<Item = &[Route]> {
        self.routes.chunk_by(|a, b| (a.to, a.length) == (b.to, b.length))
    }
}

fn take<T: TryFromBytes>(bytes: &mut &[u8], count: u32) -> Option<Vec<T>> {
    let next = |_| {
        let item;
        (item, *bytes) = T::try_read_from_prefix(bytes).ok()?;
        Some(item)
    };
    (0..count).map(next).collect()
}

impl Port {
    /// A value for the field `name`, or `None` if the text is too long.
    pub fn padded_name(text: &str) -> Option<[u8; 16]> {
        let mut name = [0; 16];
        name[..15].get_mut(..text.len())?.copy_from_slice(text.as_bytes());
        Some(name)
    }

    pub fn name(&self) -> &[u8] {
        self.name.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    pub fn index(&self) -> u32 {
        interface_index(self.number)
    }

    /// The `IFF_` flags of netdevice(7).
    pub fn flags(&self) -> u32 {
        let state = match (self.is_up, self.has_carrier) {
            (true, true) => libc::IFF_UP | libc::IFF_RUNNING | libc::IFF_LOWER_UP,
            (true, false) => libc::IFF_UP,
            (false, _) => 0,
        };
        (libc::IFF_BROADCAST | libc::IFF_MULTICAST | state) as u32
    }
}

impl Address {
    pub fn is_link_local(&self) -> bool {
        matches!(self.ip.get(), IpAddr::V6(ip) if ip.is_unicast_link_local())
    }

    pub fn netmask(&self) -> IpAddr {
        let mask = !u128::MAX.checked_shr(self.length.into()).unwrap_or(0);
        Ip { octets: mask.to_be_bytes(), ..self.ip }.get()
    }

    /// IPv6 has no broadcast address, nor has a /31 (RFC 3021) or a /32.
    pub fn broadcast(&self) -> Option<IpAddr> {
        match (self.ip.get(), self.netmask()) {
            (IpAddr::V4(own), IpAddr::V4(mask)) if self.length < 31 => Some((own | !mask).into()),
            _ => None,
        }
    }

    pub fn subnet_contains(&self, other: Ip) -> bool {
        let differing = u128::from_be_bytes(self.ip.octets) ^ u128::from_be_bytes(other.octets);
        self.ip.is_ipv6() == other.is_ipv6() && differing.leading_zeros() >= self.length.into()
    }
}

impl RouteKind {
    pub fn has_port(self) -> bool {
        matches!(self, Self::Local | Self::Broadcast | Self::Link | Self::Via)
    }
}

impl Ip {
    pub fn get(self) -> IpAddr {
        let [a, b, c, d, ..] = self.octets;
        match self.is_ipv6() {
            true => Ipv6Addr::from(self.octets).into(),
            false => Ipv4Addr::new(a, b, c, d).into(),
        }
    }

    pub fn is_ipv6(self) -> bool {
        self.is_ipv6 != 0
    }

    /// Four or sixteen bytes, in network order.
    pub fn octets(&self) -> &[u8] {
        &self.octets[..if self.is_ipv6() { 16 } else { 4 }]
    }
}

impl From<IpAddr> for Ip {
    fn from(address: IpAddr) -> Self {
        let mut ip = Self::new_zeroed();
        match address {
            IpAddr::V4(v4) => ip.octets[..4].copy_from_slice(&v4.octets()),
            IpAddr::V6(v6) => (ip.octets, ip.is_ipv6) = (v6.octets(), 1),
        }
        ip
    }
}
