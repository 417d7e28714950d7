//! Returning memory to the system, a moment after connections have finished with it.

use std::time::Duration;

use super::Tcp;
use crate::memory::{is_short, restore_reserve, trim_heap};
use crate::util::time::Instant;

/// Long enough for the next connections of a busy host to find it still there.
const DELAY: Duration = Duration::from_secs(1);
/// Trimming the heap holds the lcore up, so it waits until so much has been freed.
const TRIM_BYTES: usize = 4 << 20;
const TRIM_SOCKETS: usize = 1024;
/// A table shrinks once it has room for this many times what it holds.
const SLACK: usize = 8;

pub struct Reclaim {
    pub due_at: Instant,
    /// The most sockets there have been since the heap was last trimmed.
    peak_sockets: usize,
}

impl Reclaim {
    pub fn new() -> Self {
        Self { due_at: Instant::NEVER, peak_sockets: 0 }
    }

    /// Something may have been freed.
    #[inline]
    pub fn schedule(&mut self, now: Instant, sockets: usize) {
        self.peak_sockets = self.peak_sockets.max(sockets);
        if self.due_at == Instant::NEVER {
            self.due_at = now + DELAY;
        }
    }
}

impl Tcp {
    /// For another layer that has freed what it had charged.
    pub fn schedule_reclaim(&mut self) {
        self.reclaim.schedule(self.now, self.sockets.len());
    }

    #[cold]
    pub(super) fn reclaim(&mut self) {
        let (tables, reclaim, sockets) = (&mut self.tables, &mut self.reclaim, self.sockets.len());
        reclaim.due_at = tables.engines.reclaim(self.now);
        if reclaim.due_at <= self.now {
            return;
        }
        let has_table_shrunk =
            tables.flows.capacity() > SLACK * tables.flows.len().max(TRIM_SOCKETS);
        if has_table_shrunk {
            tables.flows.shrink_to(2 * tables.flows.len());
            tables.time_wait.shrink();
        }
        let has_fewer_sockets = reclaim.peak_sockets >= sockets + TRIM_SOCKETS;
        if has_fewer_sockets {
            reclaim.peak_sockets = sockets;
            tables.timers.shrink();
        }
        if tables.budget.has_fallen_by(TRIM_BYTES) || has_fewer_sockets || has_table_shrunk {
            trim_heap();
        }
        restore_reserve();
        // Later spares wait for a whole step, so that an lcore that is idle seldom wakes.
        if reclaim.due_at != Instant::NEVER || is_short() {
            reclaim.due_at = self.now + DELAY;
        }
    }
}
