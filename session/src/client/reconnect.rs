//! What a process notes when it finds its daemon gone.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32};

use crate::time::coarse_now_ms;

/// How long dormant sockets are silent, before they say that the network is down.
const GRACE_MS: i64 = 10_000;

static DAEMONS_LOST: AtomicU32 = AtomicU32::new(0);

/// Grows with each attachment that this process finds dead.
#[inline]
pub fn daemons_lost() -> u32 {
    DAEMONS_LOST.load(Acquire)
}

/// An attachment's wait for a new daemon.
#[derive(Default)]
pub(super) struct Reconnect {
    pub is_kept: AtomicBool,
    pub complains_at_ms: AtomicI64,
}

impl Reconnect {
    pub fn begin(&self, mark_dead: impl FnOnce()) {
        self.complains_at_ms.store(coarse_now_ms() + GRACE_MS, Relaxed);
        mark_dead();
        DAEMONS_LOST.fetch_add(1, Release);
    }
}
