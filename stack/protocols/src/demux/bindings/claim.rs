//! A claim on a local port, and Linux's rules for sharing a port (socket(7)).

use std::net::{IpAddr, SocketAddr};

use fastsock_session::{Interface, Options};

/// Identifies a socket across lcores: its lcore, and its index in that lcore's slab.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Location {
    pub lcore: u16,
    pub index: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Bound(Location),
    Listening(Location),
    /// A UDP socket that hears only its peer.
    Peered(Location),
    /// A connection, or its TIME-WAIT record, on a port that was bound.
    Connection,
    /// A connection, or its TIME-WAIT record, on an ephemeral port that `connect` picked.
    /// Connections to other peers may use the same port.
    Outgoing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Claim {
    pub address: IpAddr,
    pub port: u16,
    pub role: Role,
    pub interface: Interface,
    owner: u32,
    v6_only: bool,
    reuse_address: bool,
    pub(super) reuse_port: bool,
    pub stays_on_lcore: bool,
}

impl Claim {
    pub(crate) fn new(local: SocketAddr, role: Role, owner: u32, options: &Options) -> Self {
        let Options { v6_only, reuse_address, reuse_port, stays_on_lcore, interface, .. } =
            *options;
        let (address, port) = (local.ip(), local.port());
        Self {
            address,
            port,
            role,
            interface,
            owner,
            v6_only,
            reuse_address,
            reuse_port,
            stays_on_lcore,
        }
    }

    pub(crate) fn with_role(self, role: Role) -> Self {
        Self { role, ..self }
    }

    pub(crate) fn with_options(self, options: &Options) -> Self {
        Self::new(self.local(), self.role, self.owner, options)
    }

    /// The socket that holds the claim, if it is bound or listening. Such claims are in every
    /// lcore's table.
    pub(crate) fn location(&self) -> Option<Location> {
        match self.role {
            Role::Bound(location) | Role::Listening(location) | Role::Peered(location) => {
                Some(location)
            }
            Role::Connection | Role::Outgoing => None,
        }
    }

    pub(crate) fn local(&self) -> SocketAddr {
        SocketAddr::new(self.address, self.port)
    }

    pub(crate) fn covers(&self, address: IpAddr) -> bool {
        let has_family = match self.address {
            IpAddr::V4(_) => address.is_ipv4(),
            IpAddr::V6(_) => address.is_ipv6() || !self.v6_only,
        };
        self.address == address || (self.address.is_unspecified() && has_family)
    }

    /// Whether the claim takes a packet to `address` that has arrived by `interface`.
    #[inline]
    pub(crate) fn takes(&self, address: IpAddr, interface: Interface) -> bool {
        self.covers(address) && self.interface.admits(interface)
    }

    /// How specific the claim is. Of two claims that cover an address, the higher rank gets the
    /// packets.
    pub(crate) fn rank(&self) -> u8 {
        u8::from(!self.address.is_unspecified()) * 4
            + u8::from(!self.interface.is_any()) * 2
            + u8::from(self.address.is_ipv4())
    }

    pub(super) fn overlaps(&self, other: &Self) -> bool {
        (self.covers(other.address) || other.covers(self.address))
            && (self.interface.admits(other.interface) || other.interface.is_any())
    }

    pub(super) fn conflicts_with(&self, held: &Self) -> bool {
        let listens = matches!(held.role, Role::Listening(_));
        let by_address = self.reuse_address && held.reuse_address && !listens;
        let by_port = self.reuse_port && held.reuse_port && self.owner == held.owner;
        self.overlaps(held) && !by_address && !by_port
    }
}
