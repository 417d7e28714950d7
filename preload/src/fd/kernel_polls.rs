//! When an `epoll_wait` that has found sessions ready may leave the kernel's descriptors to a later call.
//! Most servers have a few that are nearly always idle, and asking costs a system call.

use std::time::{Duration, Instant};

/// The kernel's descriptors count as quiet after this many polls in a row have found nothing.
const EMPTY_POLLS: u8 = 32;
/// How long they then stay quiet, which is the most that an event of theirs can be overtaken by.
const QUIET_FOR: Duration = Duration::from_micros(50);

#[derive(Default)]
pub(super) struct KernelPolls {
    empty: u8,
    quiet_until: Option<Instant>,
}

impl KernelPolls {
    #[inline]
    pub(super) fn is_quiet(&self) -> bool {
        self.quiet_until.is_some_and(|until| Instant::now() < until)
    }

    #[inline]
    pub(super) fn note(&mut self, events: usize) {
        self.empty = if events == 0 { self.empty.saturating_add(1) } else { 0 };
        self.quiet_until = (self.empty >= EMPTY_POLLS).then(|| Instant::now() + QUIET_FOR);
    }
}
