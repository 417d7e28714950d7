//! What a host is made from. The values are already checked: a host refuses none of them.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::boundary::device::Offloads;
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
    /// Keys sequence numbers, ports and hash tables, so outside tests it must be secret.
    pub seed: u128,
}

#[derive(Clone, Debug)]
pub struct PortConfig {
    pub name: String,
    pub mac: Mac,
    /// The largest IP packet.
    pub mtu: u16,
    /// Each brings a route to its subnet. An IPv6 link-local address is added to them.
    pub addresses: Vec<IpNet>,
    pub offloads: Offloads,
    /// Whether packets that come in for other machines are sent on.
    pub forwarding: bool,
    /// The wire's port, past the host's own, that takes the frames which the host does not claim.
    pub kernel_tap: Option<u16>,
}

impl PortConfig {
    /// RFC 8200 §5.
    pub const LEAST_IPV6_MTU: u16 = 1280;
}

/// A route whose next hop is on no port's subnet is ignored. Several to one prefix share its flows.
#[derive(Clone, Copy, Debug)]
pub struct RouteConfig {
    pub to: IpNet,
    pub via: IpAddr,
}

/// A neighbour that is never asked for and never expires. One on no port's subnet is ignored.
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

    /// The most that a queue grows to, unless the config or the program says otherwise.
    pub(crate) fn default_buffer(self) -> u32 {
        if self == Self::Smoltcp { TcpConfig::SMOLTCP_BUFFER } else { 16 << 20 }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct TcpConfig {
    pub engine: TcpEngine,
    /// In bytes, for sockets that set no size. `None` leaves it to the engine.
    pub send_buffer: Option<u32>,
    pub receive_buffer: Option<u32>,
    /// Further SYNs are answered with cookies.
    pub max_half_open: usize,
}

impl TcpConfig {
    /// The size of smoltcp's rings, unless a pinned connection is given another.
    pub const SMOLTCP_BUFFER: u32 = 256 << 10;
}

impl Default for TcpConfig {
    fn default() -> Self {
        let (engine, send_buffer, receive_buffer) = Default::default();
        Self { engine, send_buffer, receive_buffer, max_half_open: 16384 }
    }
}
