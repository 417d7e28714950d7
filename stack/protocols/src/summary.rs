//! Sockets and neighbours as `fastsock show` lists them.

use std::net::{IpAddr, SocketAddr};

use fastsock_session::{Protocol, TcpInfo, TcpState};

use crate::boundary::sessions::Tag;
use crate::counters::Counter;
use crate::host_config::{Mac, TcpEngine};

#[derive(Clone, Copy, Debug)]
pub struct SocketSummary {
    pub protocol: Protocol,
    /// As in Linux, a UDP socket is `Established` if connected and `Closed` if not.
    pub state: TcpState,
    pub local: Option<SocketAddr>,
    pub remote: Option<SocketAddr>,
    /// `None` before a connection is accepted and after it is released.
    pub tag: Option<Tag>,
    /// `None` for everything but TCP connections.
    pub engine: Option<TcpEngine>,
    pub moved_for: Option<MoveReason>,
    /// All zeros for everything but TCP connections.
    pub info: TcpInfo,
}

/// What it takes to count or filter a socket. It costs far less to make than a [`SocketSummary`].
#[derive(Clone, Copy, Debug)]
pub struct SocketBrief {
    pub protocol: Protocol,
    pub state: TcpState,
    pub local_port: Option<u16>,
    pub remote_port: Option<u16>,
    pub tag: Option<Tag>,
    /// For a half-open connection, the listener that will get it.
    pub half_open_for: Option<Tag>,
}

impl SocketSummary {
    /// For a socket that is not half-open.
    pub(crate) fn brief(&self) -> SocketBrief {
        let Self { protocol, state, tag, .. } = *self;
        let [local_port, remote_port] = [self.local, self.remote].map(|it| Some(it?.port()));
        SocketBrief { protocol, state, local_port, remote_port, tag, half_open_for: None }
    }
}

/// Why a connection has left smoltcp for the native engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum MoveReason {
    /// A segment that we sent was lost or is overdue, or the peer has sent data twice.
    Loss,
    /// Data came out of order: the path has lost or reordered what the peer sent.
    Reordering,
    /// A router has marked a packet with ECN's Congestion Experienced.
    Ecn,
    /// The data in flight has outgrown smoltcp's send ring.
    Rings,
    Idle,
    Bbr,
    /// No smoltcp socket was available for the connection.
    Memory,
}

impl MoveReason {
    pub(crate) fn counter(self) -> Counter {
        match self {
            Self::Loss => Counter::TcpMovedForLoss,
            Self::Reordering => Counter::TcpMovedForReordering,
            Self::Ecn => Counter::TcpMovedForEcn,
            Self::Rings => Counter::TcpMovedForRings,
            Self::Idle => Counter::TcpMovedForIdle,
            Self::Bbr => Counter::TcpMovedForBbr,
            Self::Memory => Counter::TcpMovedForMemory,
        }
    }
}

/// The TCP connections that stopping a host would reset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Unfinished {
    pub connections: u64,
    /// The number of those connections whose peer has yet to acknowledge data or a FIN.
    pub sending: u64,
    /// The number of bytes that programs have written and peers have not acknowledged.
    pub bytes: u64,
}

impl std::fmt::Display for Unfinished {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { connections, bytes, .. } = self;
        write!(out, "reset {connections} connection{}", if *connections == 1 { "" } else { "s" })?;
        match bytes {
            0 => write!(out, "; peers had acknowledged all that was written"),
            _ => write!(
                out,
                " with {bytes} bytes unacknowledged; a longer `drain` in the config would wait for them"
            ),
        }
    }
}

impl std::iter::Sum for Unfinished {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |all, part| Self {
            connections: all.connections + part.connections,
            sending: all.sending + part.sending,
            bytes: all.bytes + part.bytes,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NeighborSummary {
    pub port: u16,
    pub address: IpAddr,
    pub mac: Option<Mac>,
    pub state: NeighborState,
}

/// The state of a neighbour, ordered from the most certain to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum NeighborState {
    Static,
    Reachable,
    /// The MAC address is still used, and is probed on its next use.
    Stale,
    /// A request has been sent, and there is no answer yet.
    Incomplete,
}

/// How far a listing of a host's sockets has got.
#[derive(Clone, Copy)]
pub enum SocketCursor {
    Tcp(usize),
    TimeWait(Option<u32>),
    Udp(usize),
}

impl Default for SocketCursor {
    fn default() -> Self {
        Self::Tcp(0)
    }
}
