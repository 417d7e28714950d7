//! A host's configuration. The values have already been validated, so a host refuses none of them.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;

use crate::boundary::device::PortOffloads;
use crate::demux::toeplitz::Toeplitz;
use crate::limits::Limits;

pub type Mac = [u8; 6];

pub fn mac_text(mac: Mac) -> String {
    mac.map(|byte| format!("{byte:02x}")).join(":")
}

#[derive(Clone, Debug, Default)]
pub struct HostConfig {
    pub ports: Vec<PortConfig>,
    pub routes: Vec<RouteConfig>,
    pub neighbors: Vec<NeighborConfig>,
    pub tcp: TcpConfig,
    pub limits: Limits,
    /// The hash by which a card spreads flows over the lcores. It must [serve](Toeplitz::serves)
    /// them all. Without one, the host uses the hash of the cables.
    pub rss: Option<Arc<Toeplitz>>,
    /// The key for sequence numbers, ephemeral ports and hash tables. Outside tests it must be
    /// secret.
    pub seed: u128,
}

#[derive(Clone, Debug)]
pub struct PortConfig {
    pub name: String,
    pub mac: Mac,
    /// The largest IP packet.
    pub mtu: u16,
    /// Each address adds a connected route to its subnet. The port also gets an IPv6 link-local
    /// address.
    pub addresses: Vec<IpNet>,
    pub offloads: PortOffloads,
    /// Whether packets that arrive on this port for other machines are forwarded.
    pub forwarding: bool,
    /// The device port, numbered after the host's own ports, that passes unclaimed frames to the
    /// kernel.
    pub kernel_tap: Option<u16>,
}

impl PortConfig {
    /// The minimum MTU of an IPv6 link (RFC 8200 §5).
    pub const MIN_IPV6_MTU: u16 = 1280;
}

/// A static route. It is ignored if its next hop is on no port's subnet. Several routes to one
/// prefix share its flows (ECMP).
#[derive(Clone, Copy, Debug)]
pub struct RouteConfig {
    pub to: IpNet,
    pub via: IpAddr,
}

/// A static neighbour, which is never resolved and never expires. It is ignored if it is on no
/// port's subnet.
#[derive(Clone, Copy, Debug)]
pub struct NeighborConfig {
    pub address: IpAddr,
    pub mac: Mac,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TcpEngine {
    /// smoltcp, until a connection needs the native engine.
    #[default]
    Auto,
    Smoltcp,
    Native,
}

impl TcpEngine {
    pub const ALL: [Self; 3] = [Self::Auto, Self::Smoltcp, Self::Native];

    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Smoltcp => "smoltcp",
            Self::Native => "native",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|engine| engine.name() == name)
    }

    /// The size that a queue may grow to, unless the config or the program sets another.
    pub(crate) fn default_buffer(self) -> u32 {
        if self == Self::Smoltcp { TcpConfig::SMOLTCP_BUFFER } else { 16 << 20 }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct TcpConfig {
    pub engine: TcpEngine,
    /// The buffer sizes in bytes, for sockets that set none. `None` leaves the size to the engine.
    pub send_buffer: Option<u32>,
    pub receive_buffer: Option<u32>,
    /// The limit on half-open connections. Further SYNs are answered with SYN cookies.
    pub max_half_open: usize,
}

impl TcpConfig {
    /// The size of smoltcp's ring buffers, unless a connection that is pinned to smoltcp is given
    /// another.
    pub const SMOLTCP_BUFFER: u32 = 256 << 10;
}

impl Default for TcpConfig {
    fn default() -> Self {
        let (engine, send_buffer, receive_buffer) = Default::default();
        Self { engine, send_buffer, receive_buffer, max_half_open: 16384 }
    }
}
