//! The sockets on which the daemon wakes a process's threads.

use std::sync::atomic::AtomicU32;

use super::hidden_fd::HiddenFd;
use crate::shared::MAX_WAKE_SOCKETS;
use crate::wake::Mask;

/// The wake sockets of one process. Each is created when first needed, and is used by one thread at
/// a time.
pub(super) struct WakeSockets {
    pub in_use: Mask<{ MAX_WAKE_SOCKETS / 64 }>,
    pub numbers: [AtomicU32; MAX_WAKE_SOCKETS],
    pub sockets: [HiddenFd; MAX_WAKE_SOCKETS],
}

impl Default for WakeSockets {
    fn default() -> Self {
        Self {
            in_use: Mask::default(),
            numbers: [const { AtomicU32::new(0) }; MAX_WAKE_SOCKETS],
            sockets: std::array::from_fn(|_| HiddenFd::default()),
        }
    }
}

impl WakeSockets {
    /// Closes them all, as the child of a fork must, since they belong to its parent.
    pub(super) fn close_all(&self) {
        self.sockets.iter().for_each(HiddenFd::close);
        self.in_use.drain(MAX_WAKE_SOCKETS, |_| ());
    }
}
