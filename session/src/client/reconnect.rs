//! The state that a process keeps from its daemon's death until it finds a new one.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

static DAEMONS_LOST: AtomicU32 = AtomicU32::new(0);

/// The number of attachments that this process has found dead.
#[inline]
pub fn daemons_lost() -> u32 {
    DAEMONS_LOST.load(Acquire)
}

pub(super) fn count_lost_daemon() {
    DAEMONS_LOST.fetch_add(1, Release);
}

/// An attachment's wait for a new daemon.
#[derive(Default)]
pub(super) struct Reconnect {
    /// Whether listeners and bound UDP sockets become dormant, instead of failing with the daemon.
    pub reopens_sockets: AtomicBool,
    /// A fork has made a child that shares sessions without being in their tallies.
    pub has_uncounted_holders: AtomicBool,
}
