//! A tap's state, read from one of the driver's descriptors. The driver looks its interface up by
//! name, and so loses track of one that is renamed or moved to another network namespace.

#![allow(unsafe_code)]

use std::os::fd::{BorrowedFd, RawFd};

use rustix::event::{PollFd, PollFlags, Timespec};

use crate::sysfs;

/// It must not outlive the port.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TapQueue(RawFd);

impl TapQueue {
    /// The driver does not expose its descriptors, so this searches the process's.
    pub(crate) fn find(interface: &str) -> Option<Self> {
        let line = format!("iff:\t{interface}");
        let is_attached = |fd: &RawFd| {
            let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{fd}"));
            info.is_ok_and(|info| info.lines().any(|it| it == line))
        };
        let descriptors =
            sysfs::names("/proc/self/fd").into_iter().filter_map(|it| it.parse().ok());
        descriptors.filter(is_attached).min().map(Self)
    }

    /// Whether the interface is up, or `None` if it has been deleted.
    pub(crate) fn is_up(self) -> Option<bool> {
        // SAFETY: the driver keeps the descriptor until the port is closed.
        let queue = unsafe { BorrowedFd::borrow_raw(self.0) };
        let mut entry = [PollFd::new(&queue, PollFlags::OUT)];
        let _ = rustix::io::retry_on_intr(|| {
            rustix::event::poll(&mut entry, Some(&Timespec::default()))
        });
        let events = entry[0].revents();
        (!events.contains(PollFlags::ERR)).then_some(events.contains(PollFlags::OUT))
    }
}
