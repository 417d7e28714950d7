//! The sockets on which the daemon wakes a process's threads.

use std::sync::atomic::AtomicU32;

use super::hidden_fd::HiddenFd;
use crate::shared::MAX_WAKE_SOCKETS;
use crate::wake::Mask;

/// The bells of one process, made when first needed and lent to one thread at a time.
pub(super) struct WakeSockets {
    pub lent: Mask<{ MAX_WAKE_SOCKETS / 64 }>,
    pub numbers: [AtomicU32; MAX_WAKE_SOCKETS],
    pub sockets: [HiddenFd; MAX_WAKE_SOCKETS],
}

impl Default for WakeSockets {
    fn default() -> Self {
        Self {
            lent: Mask::default(),
            numbers: [const { AtomicU32::new(0) }; MAX_WAKE_SOCKETS],
            sockets: std::array::from_fn(|_| HiddenFd::default()),
        }
    }
}

impl WakeSockets {
    /// For the child of a fork: these are its parent's.
    pub fn close_all(&self) {
        self.sockets.iter().for_each(HiddenFd::close);
        self.lent.drain(MAX_WAKE_SOCKETS, |_| ());
    }
}
