//! The waiters of one process: the entries through which the daemon wakes its threads. Each is
//! claimed when first needed, and is used by one thread at a time.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU32};

use super::coarse_now_ms;
use crate::hidden_fd::HiddenFd;
use crate::shared::{Backing, MAX_WATCHERS, Table};
use crate::wake::Mask;

/// How long threads poll before they try again to get a waiter or a wake socket.
const REFUSAL_PAUSE_MS: i64 = 1000;

pub(super) struct Entry {
    /// One more than the waiter's number in the segment, or 0 if none has been claimed.
    pub number: AtomicU32,
    /// The wake socket, if a thread has had to wait for the kernel's descriptors too.
    pub socket: HiddenFd,
}

pub(super) struct Waiters {
    in_use: Mask<{ MAX_WATCHERS / 64 }>,
    entries: Table<Entry, MAX_WATCHERS, 256>,
    paused_until_ms: AtomicI64,
}

impl Default for Waiters {
    fn default() -> Self {
        // SAFETY: all zeros is a valid `Entry`.
        let entries = unsafe { Table::new(Backing::Private) };
        Self { in_use: Mask::default(), entries, paused_until_ms: 0.into() }
    }
}

impl Waiters {
    pub(super) fn borrow(&self) -> Option<(usize, &Entry)> {
        let index = self.in_use.claim()?;
        let entry = self.entries.get(index);
        entry.map(|entry| (index, entry)).or_else(|| {
            self.give_back(index);
            None
        })
    }

    pub(super) fn give_back(&self, index: usize) {
        self.in_use.remove(index);
    }

    /// Runs `attempt` unless one has failed a moment ago.
    pub(super) fn unless_refused<T>(&self, attempt: impl FnOnce() -> Option<T>) -> Option<T> {
        let is_due = coarse_now_ms() >= self.paused_until_ms.load(Relaxed);
        is_due.then(attempt)?.or_else(|| {
            self.note_refusal();
            None
        })
    }

    pub(super) fn note_refusal(&self) {
        self.paused_until_ms.store(coarse_now_ms() + REFUSAL_PAUSE_MS, Relaxed);
    }

    pub(super) fn close_sockets(&self) {
        self.all().for_each(|entry| entry.socket.close());
    }

    /// For the child of a fork, since the waiters belong to its parent.
    pub(super) fn forget_all(&self) {
        self.close_sockets();
        self.all()
            .filter(|it| it.number.load(Relaxed) != 0)
            .for_each(|it| it.number.store(0, Relaxed));
        self.in_use.for_each(|index| self.give_back(index));
    }

    fn all(&self) -> impl Iterator<Item = &Entry> {
        (0..MAX_WATCHERS).map_while(|index| self.entries.get_if_mapped(index))
    }
}
