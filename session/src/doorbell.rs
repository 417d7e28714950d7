//! Doorbells: the eventfds on which the daemon's threads sleep.
//!
//! Each lcore has one [`Doorbell`], which serves every queue that other threads of the daemon fill
//! for it. It applies the wake-up protocol of [`crate::wake`], so a sender makes a system call only
//! if the lcore is asleep. An application's doorbell is a bare [`eventfd`], because its sleep flags
//! are in the shared segment.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::EventfdFlags;

use crate::Errno;
use crate::wake::SleepFlag;

/// Wakes one thread for any number of queues and senders.
///
/// It is aligned so that two lcores' flags never share a cache line.
#[repr(align(128))]
pub struct Doorbell {
    sleep_flag: SleepFlag,
    eventfd: OwnedFd,
}

impl Doorbell {
    pub fn new() -> Result<Self, Errno> {
        Ok(Self { sleep_flag: SleepFlag::default(), eventfd: eventfd()? })
    }

    /// Wakes the owner if it is asleep. A sender calls this after it has queued something.
    #[inline]
    pub fn notify(&self) {
        if self.sleep_flag.notify() {
            signal(&self.eventfd);
        }
    }

    /// Ends the owner's current or next sleep, for a reason that its `is_idle` cannot see.
    pub fn interrupt(&self) {
        signal(&self.eventfd);
    }

    /// Returns whether the owner may sleep until the descriptor is readable. `is_idle` must check
    /// every queue whose senders call [`Self::notify`]. Call [`Self::end_sleep`] either way.
    pub fn prepare_sleep(&self, is_idle: impl FnOnce() -> bool) -> bool {
        self.sleep_flag.prepare_sleep(is_idle)
    }

    /// Tells senders that the owner is awake, which spares them the system call.
    pub fn end_sleep(&self) {
        self.sleep_flag.ring();
    }

    /// Consumes the signals sent so far, and returns whether there were any.
    pub fn take_signals(&self) -> bool {
        rustix::io::read(&self.eventfd, &mut [0; 8]).is_ok()
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.eventfd.as_fd()
    }
}

/// Creates a non-blocking eventfd.
pub fn eventfd() -> Result<OwnedFd, Errno> {
    rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
}

/// Makes an eventfd readable. The daemon must not call this on one that a program shares, because
/// the program could make the write block.
pub fn signal(eventfd: &OwnedFd) {
    let _ = rustix::io::write(eventfd, &1u64.to_ne_bytes());
}
