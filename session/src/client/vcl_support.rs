//! Queries and settings that VCL's API needs and the BSD socket API lacks.

use std::sync::atomic::Ordering::Relaxed;

use super::Handle;
use crate::shared::{AcceptRecord, MAX_BACKLOG, Opt, kind, status};

/// The state of a session's connection to its peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConnectState {
    Unconnected,
    Connecting,
    /// The attempt to connect has failed.
    Refused,
    Connected,
    /// The session was connected, and has failed since.
    Broken,
}

impl Handle {
    #[inline]
    pub fn connect_state(&self) -> ConnectState {
        let status = self.status();
        let has_failed = status & status::FAILED != 0 || self.attachment().is_dead();
        match (status & status::CONNECTED != 0, has_failed) {
            (true, false) => ConnectState::Connected,
            (true, true) => ConnectState::Broken,
            _ if !self.is(kind::DIALLED) => ConnectState::Unconnected,
            (false, false) => ConnectState::Connecting,
            (false, true) => ConnectState::Refused,
        }
    }

    /// Changes the address family. The socket must not be bound yet.
    pub fn set_ipv6(&self, on: bool) {
        if on { self.set_kind(kind::IPV6) } else { self.clear_kind(kind::IPV6) }
    }

    /// Sets the capacity of the `SendBuffer` or `ReceiveBuffer` queue to `bytes`, within the
    /// option's limits.
    pub fn set_capacity(&self, buffer: Opt, bytes: u32) {
        let _is_never_refused = self.set_option(buffer, (bytes / 2) as i32);
    }

    /// The most connections that a listener's accept queue holds.
    pub fn backlog_limit(&self) -> u32 {
        self.slot().app.backlog.load(Relaxed).min(MAX_BACKLOG)
    }

    /// The number of connections in a listener's accept queue.
    pub fn backlog(&self) -> usize {
        self.receive_fifo().len() / size_of::<AcceptRecord>()
    }
}
