//! What a host is made from. The values are already checked: a host refuses none of them.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::wire::Offloads;

pub type Mac = [u8; 6];

#[derive(Clone, Debug, Default)]
pub struct HostConfig {
    pub ports: Vec<PortConfig>,
    pub routes: Vec<RouteConfig>,
    pub neighbors: Vec<NeighborConfig>,
    pub tcp: TcpConfig,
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

/// Buffer sizes in bytes, for sockets that set none.
#[derive(Clone, Copy, Debug)]
pub struct TcpConfig {
    pub send_buffer: u32,
    pub receive_buffer: u32,
}

impl Default for TcpConfig {
    fn default() -> Self {
        Self { send_buffer: 256 << 10, receive_buffer: 256 << 10 }
    }
}
