//! A socket as `show session` lists it.

use std::net::SocketAddr;

use fastsock_session::{Protocol, TcpInfo, TcpState};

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
    /// Zeros for all but TCP connections.
    pub info: TcpInfo,
}
