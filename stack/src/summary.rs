//! Sockets and neighbours as `fastsock show` lists them.

use std::net::{IpAddr, SocketAddr};

use fastsock_session::{Protocol, TcpInfo, TcpState};

use crate::host_config::{Mac, TcpEngine};
use crate::seam::Tag;

#[derive(Clone, Copy, Debug)]
pub struct SocketSummary {
    pub protocol: Protocol,
    /// As in Linux, a UDP socket is `Established` if connected and `Closed` if not.
    pub state: TcpState,
    pub local: Option<SocketAddr>,
    pub remote: Option<SocketAddr>,
    /// `None` before a connection is accepted and after it is released.
    pub tag: Option<Tag>,
    /// `None` for all but TCP connections.
    pub engine: Option<TcpEngine>,
    /// Zeros for all but TCP connections.
    pub info: TcpInfo,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NeighborSummary {
    pub port: u16,
    pub address: IpAddr,
    pub mac: Option<Mac>,
    pub state: NeighborState,
}

/// From the best known to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum NeighborState {
    Static,
    Reachable,
    /// Still used, and asked again when it next is.
    Stale,
    /// Asked, with no answer yet.
    Incomplete,
}
