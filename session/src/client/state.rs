//! What the socket API has no call for, and VCL's has.

use super::Handle;
use crate::shared::{AcceptRecord, Opt, kind, status};

/// How far a session has come towards its peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Unconnected,
    Connecting,
    /// The attempt to connect has failed.
    Refused,
    Connected,
    /// It was connected, and has failed since.
    Broken,
}

impl Handle {
    #[inline]
    pub fn progress(&self) -> Progress {
        let status = self.status();
        let has_failed = status & status::FAILED != 0 || self.attachment().is_dead();
        match (status & status::CONNECTED != 0, has_failed) {
            (true, false) => Progress::Connected,
            (true, true) => Progress::Broken,
            _ if !self.is(kind::DIALLED) => Progress::Unconnected,
            (false, false) => Progress::Connecting,
            (false, true) => Progress::Refused,
        }
    }

    /// For a socket that is not yet bound.
    pub fn set_ipv6(&self, on: bool) {
        if on { self.mark(kind::IPV6) } else { self.unmark(kind::IPV6) }
    }

    /// Makes the queue behind `SendBuffer` or `ReceiveBuffer` hold `bytes`, within its limits.
    pub fn set_capacity(&self, buffer: Opt, bytes: u32) {
        let _is_never_refused = self.set_option(buffer, (bytes / 2) as i32);
    }

    /// For a listener: how many connections wait to be accepted.
    pub fn backlog(&self) -> usize {
        self.attachment().segment.receive_fifo(self.id()).len() / size_of::<AcceptRecord>()
    }
}
