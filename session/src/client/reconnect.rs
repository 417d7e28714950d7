//! The state that a process keeps from its daemon's death until it finds a new one.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32};

use crate::time::coarse_now_ms;

/// How long dormant sockets wait for a new daemon before their calls begin to fail with `ENETDOWN`.
const GRACE_MS: i64 = 10_000;

static DAEMONS_LOST: AtomicU32 = AtomicU32::new(0);

/// The number of attachments that this process has found dead.
#[inline]
pub fn daemons_lost() -> u32 {
    DAEMONS_LOST.load(Acquire)
}

/// An attachment's wait for a new daemon.
#[derive(Default)]
pub(super) struct Reconnect {
    /// Whether listeners and bound UDP sockets become dormant, instead of failing with the daemon.
    pub reopens_sockets: AtomicBool,
    /// When a call on a dormant socket is next due to fail with `ENETDOWN`.
    pub next_error_at_ms: AtomicI64,
}

impl Reconnect {
    pub(super) fn begin(&self, mark_dead: impl FnOnce()) {
        self.next_error_at_ms.store(coarse_now_ms() + GRACE_MS, Relaxed);
        mark_dead();
        DAEMONS_LOST.fetch_add(1, Release);
    }
}
