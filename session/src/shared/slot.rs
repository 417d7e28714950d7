//! One session's shared state, grouped by who writes it so that few cache lines travel.
//!
//! A slot's queues and locks outlive its sessions: the next one carries on at the same positions,
//! with the same warm chunks. The stack resets the rest before it frees the slot.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::fifo::ProducerWords;
use super::limits::{MAX_EVENT_SETS, MAX_WAKE_SOCKETS};
use super::lock::Lock;
use super::options::OptionValues;
use super::records::AddressCell;
use crate::wake::{Mask, SleepFlag};
use crate::{Errno, Options, Protocol, TcpInfo};

/// What the stack says of a session.
pub mod status {
    pub const BOUND: u32 = 1 << 0;
    pub const LISTENING: u32 = 1 << 1;
    pub const CONNECTED: u32 = 1 << 2;
    pub const PEER_FINISHED: u32 = 1 << 3;
    pub const SEND_FINISHED: u32 = 1 << 4;
    pub const FAILED: u32 = 1 << 5;
    /// The bits from here up count news that changes no flag, such as a second ICMP error.
    pub const NEWS: u32 = 1 << 8;
}

/// What the application asks of the stack without waiting for an answer.
pub mod request {
    pub const SHUT_WRITE: u32 = 1 << 0;
    /// Tell whoever watches the session to look again.
    pub const SIGNAL: u32 = 1 << 1;
    pub const OPTIONS_CHANGED: u32 = 1 << 2;
    /// Give up a connection that is not yet established.
    pub const STOP_CONNECTING: u32 = 1 << 3;
    /// Both directions are shut down, so further data draws a reset.
    pub const REFUSE_DATA: u32 = 1 << 4;
}

/// What the application's processes know about a socket.
pub mod kind {
    pub const UDP: u32 = 1 << 0;
    pub const IPV6: u32 = 1 << 1;
    pub const NONBLOCKING: u32 = 1 << 2;
    /// A TCP connection was asked for, or was accepted.
    pub const DIALLED: u32 = 1 << 3;
    /// The outcome of that has been returned by `connect` or `accept`.
    pub const ANNOUNCED: u32 = 1 << 4;
    pub const READ_SHUT: u32 = 1 << 5;
    pub const WRITE_SHUT: u32 = 1 << 6;
    /// It is to listen or connect with its `tls_profile`.
    pub const TLS: u32 = 1 << 7;
}

/// What the application asks of the stack, one at a time, for an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Bind = 1,
    Listen,
    Connect,
    /// Back to a socket that is at most bound.
    Disconnect,
    Describe,
    /// Binds to `local` first. In one step, so that no other peer's datagram gets in between.
    BindAndConnect,
}

impl Command {
    pub fn from_code(code: u32) -> Option<Self> {
        [
            Self::Bind,
            Self::Listen,
            Self::Connect,
            Self::Disconnect,
            Self::Describe,
            Self::BindAndConnect,
        ]
        .into_iter()
        .find(|&command| command as u32 == code)
    }
}

#[repr(C)]
pub struct Slot {
    pub stack: StackLine,
    pub app: AppLine,
    pub watchers: Watchers,
    pub own: OwnLine,
    pub local: AddressCell,
    pub remote: AddressCell,
    /// Of `Bind` and `Connect`.
    pub argument: AddressCell,
    pub options: OptionValues,
    /// The answer to `Describe`.
    pub info: [AtomicU64; size_of::<TcpInfo>() / 8],
}

#[repr(C, align(64))]
pub struct StackLine {
    pub(super) receive: ProducerWords,
    pub(super) send_head: AtomicU64,
    /// How many sessions have ended in this slot.
    pub generation: AtomicU64,
    pub status: AtomicU32,
    /// An errno that has yet to be reported. The application takes it.
    pub error: AtomicU32,
    /// Counts the times that room to send came back after it was wanted.
    pub space_events: AtomicU32,
    /// The stack has more to deliver.
    pub wants_room: AtomicU32,
    pub commands_done: AtomicU32,
    pub command_errno: AtomicU32,
}

#[repr(C, align(64))]
pub struct AppLine {
    pub(super) send: ProducerWords,
    pub(super) receive_head: AtomicU64,
    /// One more than the latest generation that some holder has let go of.
    pub released: AtomicU64,
    pub requests: AtomicU32,
    /// The application has more to send. The stack clears it.
    pub wants_space: AtomicU32,
    pub commands_issued: AtomicU32,
    pub command: AtomicU32,
    pub backlog: AtomicU32,
}

/// A set of wake sockets, by number.
pub type WakeSockets = Mask<{ MAX_WAKE_SOCKETS / 64 }>;

/// Whom to tell when the session changes. A stale entry costs only a needless wake-up.
#[repr(C, align(64))]
pub struct Watchers {
    pub event_sets: Mask<{ MAX_EVENT_SETS / 64 }>,
    pub wake_sockets: WakeSockets,
    /// For threads that wait on this session alone.
    pub futex: SleepFlag,
}

/// The stack reads this only when a session starts.
#[repr(C, align(64))]
pub struct OwnLine {
    pub kind: AtomicU32,
    pub send_lock: Lock,
    pub receive_lock: Lock,
    pub command_lock: Lock,
    pub tls_profile: AtomicU32,
    /// Names the socket under an earlier daemon that this one stands for, or is 0.
    pub origin: AtomicU64,
}

impl Slot {
    #[inline]
    pub fn protocol(&self) -> Protocol {
        if self.own.kind.load(Relaxed) & kind::UDP == 0 { Protocol::Tcp } else { Protocol::Udp }
    }

    pub fn tls_profile(&self) -> Option<u32> {
        let wants_tls = self.own.kind.load(Relaxed) & (kind::TLS | kind::UDP) == kind::TLS;
        wants_tls.then(|| self.own.tls_profile.load(Relaxed))
    }

    /// `peer` is the address that it is about to connect to, if any.
    pub fn options_for_stack(&self, peer: Option<SocketAddr>) -> Options {
        let is_connected = self.stack.status.load(Relaxed) & status::CONNECTED != 0;
        let peer = peer.or_else(|| is_connected.then(|| self.remote.load()));
        let is_ipv6 = || self.own.kind.load(Relaxed) & kind::IPV6 != 0;
        self.options.for_stack(peer.map_or_else(is_ipv6, |peer| peer.is_ipv6()))
    }

    pub fn set_error(&self, error: Errno) {
        self.stack.error.store(error.raw_os_error().unsigned_abs(), Release);
    }

    /// Readies the slot for its next session.
    pub fn reset(&self, generation: u64) {
        let (stack, app) = (&self.stack, &self.app);
        for word in
            [&stack.status, &stack.error, &stack.wants_room, &app.requests, &app.wants_space]
        {
            word.store(0, Relaxed);
        }
        stack.commands_done.store(app.commands_issued.load(Relaxed), Relaxed);
        self.watchers.event_sets.drain(MAX_EVENT_SETS, |_| ());
        self.options.clear();
        stack.generation.store(generation, Release);
    }
}
