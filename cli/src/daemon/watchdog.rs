//! systemd's watchdog, which restarts a daemon that is stopped or has a stuck lcore.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use fastsock_runtime::control::Stack;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use sd_notify::NotifyState;

/// If the service has a watchdog, feeds it each time that every lcore has answered, until `stopping`
/// is readable.
pub(super) fn feed(stack: &Stack, stopping: BorrowedFd) {
    let mut limit_us = 0;
    if !sd_notify::watchdog_enabled(false, &mut limit_us) {
        return;
    }
    let interval = Timespec::try_from(Duration::from_micros(limit_us / 4)).ok();
    while poll(&mut [PollFd::new(&stopping, PollFlags::IN)], interval.as_ref()) != Ok(1) {
        stack.ask_all(|_| ());
        _ = sd_notify::notify(false, &[NotifyState::Watchdog]);
    }
}
