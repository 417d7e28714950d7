//! The sockets on which the daemon wakes a process's threads.

use std::sync::atomic::AtomicU32;

use super::hidden_fd::HiddenFd;
use crate::shared::MAX_BELLS;
use crate::wake::Mask;

/// The bells of one process, made when first needed and lent to one thread at a time.
pub(super) struct Bells {
    pub lent: Mask<{ MAX_BELLS / 64 }>,
    pub numbers: [AtomicU32; MAX_BELLS],
    pub sockets: [HiddenFd; MAX_BELLS],
}

impl Default for Bells {
    fn default() -> Self {
        Self {
            lent: Mask::default(),
            numbers: [const { AtomicU32::new(0) }; MAX_BELLS],
            sockets: std::array::from_fn(|_| HiddenFd::default()),
        }
    }
}

impl Bells {
    /// For the child of a fork: these are its parent's.
    pub fn close_all(&self) {
        self.sockets.iter().for_each(HiddenFd::close);
        self.lent.drain(MAX_BELLS, |_| ());
    }
}
