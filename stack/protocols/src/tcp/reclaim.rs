//! Returns memory to the system shortly after connections have finished with it.

use std::time::Duration;

use super::Tcp;
use crate::memory::{is_short, restore_reserve, trim_heap};
use crate::util::time::Instant;

/// How long freed memory is kept, so that a busy host's next connections can reuse it.
const DELAY: Duration = Duration::from_secs(1);
/// Trimming the heap stalls the lcore, so it waits until this many bytes or sockets are freed.
const TRIM_BYTES: usize = 4 << 20;
const TRIM_SOCKETS: usize = 1024;
/// A table is shrunk once its capacity is this many times its length.
const SLACK: usize = 8;

pub(super) struct Reclaim {
    pub due_at: Instant,
    /// The highest number of sockets since the heap was last trimmed.
    peak_sockets: usize,
}

impl Reclaim {
    pub(super) fn new() -> Self {
        Self { due_at: Instant::NEVER, peak_sockets: 0 }
    }

    /// Schedules a reclaim, because something may have been freed.
    #[inline]
    pub(super) fn schedule(&mut self, now: Instant, sockets: usize) {
        self.peak_sockets = self.peak_sockets.max(sockets);
        if self.due_at == Instant::NEVER {
            self.due_at = now + DELAY;
        }
    }
}

impl Tcp {
    /// Schedules a reclaim for a caller, such as TLS, that has freed memory charged to the budget.
    pub(crate) fn schedule_reclaim(&mut self) {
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
            tables.flows.shrink();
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
        // The remaining spares wait for a whole `DELAY`, so that an idle lcore seldom wakes.
        if reclaim.due_at != Instant::NEVER || is_short() {
            reclaim.due_at = self.now + DELAY;
        }
    }
}
