//! The lock under which threads and forks share the application's end of a session.
//!
//! The lock word names the process that holds it, so another can take the lock over once the daemon
//! has seen that process die. What it guards is consistent after every single store, so nothing
//! needs repair. An lcore never takes it, and the rest of the daemon never waits for it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::limits::MAX_PROCESSES;
use crate::sync::AtomicU32;

/// Identifies a process: its index in the table of processes, and a serial number that tells it
/// from earlier users of that index. It is never 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner(pub u32);

impl Owner {
    /// The daemon, which has the first entry in the table.
    pub const DAEMON: Self = Self(MAX_PROCESSES as u32);

    pub fn new(index: usize, serial: u32) -> Self {
        let serials = u32::MAX / MAX_PROCESSES as u32;
        Self((serial % serials + 1) * MAX_PROCESSES as u32 + index as u32)
    }

    pub fn index(self) -> usize {
        self.0 as usize % MAX_PROCESSES
    }
}

#[derive(Default)]
#[repr(transparent)]
pub struct Lock(AtomicU32);

pub struct LockGuard<'a>(&'a Lock);

impl Lock {
    #[inline]
    pub fn try_lock(&self, me: Owner) -> Option<LockGuard<'_>> {
        self.take_from(0, me)
    }

    #[inline]
    pub fn is_held_by(&self, owner: Owner) -> bool {
        self.0.load(Acquire) == owner.0
    }

    /// Takes the lock if it is free, or if `is_alive` says that its holder has died.
    pub fn try_take(&self, me: Owner, is_alive: impl Fn(Owner) -> bool) -> Option<LockGuard<'_>> {
        let holder = self.0.load(Relaxed);
        (holder == 0 || !is_alive(Owner(holder))).then(|| self.take_from(holder, me))?
    }

    /// Waits for the lock until `gives_up`, which is told the holder, says so.
    ///
    /// Holders only copy bytes, so waiting is brief and unlocking need not wake anyone.
    #[cold]
    pub fn wait(
        &self,
        me: Owner,
        is_alive: &dyn Fn(Owner) -> bool,
        gives_up: &mut dyn FnMut(Owner) -> bool,
    ) -> Option<LockGuard<'_>> {
        let mut attempts = 0u32;
        loop {
            match (self.try_take(me, is_alive), self.0.load(Relaxed)) {
                (None, holder) if holder == 0 || !gives_up(Owner(holder)) => {}
                (taken, _) => return taken,
            }
            attempts = attempts.saturating_add(1);
            back_off(attempts);
        }
    }

    #[inline]
    fn take_from(&self, holder: u32, me: Owner) -> Option<LockGuard<'_>> {
        self.0.compare_exchange(holder, me.0, Acquire, Relaxed).ok().map(|_| LockGuard(self))
    }
}

impl Drop for LockGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.0.store(0, Release);
    }
}

/// Spins, then yields, then sleeps, as the failed attempts add up.
#[cfg(not(loom))]
#[inline]
fn back_off(attempts: u32) {
    match attempts {
        ..64 => std::hint::spin_loop(),
        64..128 => crate::pause::yield_now(),
        _ => crate::pause::sleep(),
    }
}

#[cfg(loom)]
fn back_off(_attempts: u32) {
    loom::thread::yield_now();
}
