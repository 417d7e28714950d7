//! The wait loop of `epoll_wait`.

use std::ffi::c_int;
use std::sync::Arc;

use fastsock_session::Errno;
use fastsock_session::client::thread::SignalMask;
use fastsock_session::client::{Sleeper, Wait};
use libc::epoll_event;

use super::poll::{SleepGuards, check_signals};
use crate::fd::epoll::Epoll;
use crate::interfaces::netlink;
use crate::restart;

/// Waits until the instance has events, fills `events` with them, and returns how many.
pub(crate) fn wait_for_events(
    epoll: &Arc<Epoll>,
    fd: c_int,
    events: &mut [epoll_event],
    wait: &mut Wait,
    mask: Option<SignalMask>,
) -> Result<usize, Errno> {
    let mut lead = None;
    loop {
        restart::reopen_listeners();
        let count = epoll.collect(fd, events)?;
        if count > 0 {
            return Ok(count);
        }
        if wait.remaining().is_zero() {
            epoll.check_daemon();
            return Ok(0);
        }
        check_signals()?;
        // A signal mask can be changed for the length of a sleep only by `ppoll`.
        if lead.is_none() && mask.is_none() {
            lead = epoll.turnstile.try_lead();
            if lead.is_none() {
                lead = epoll.turnstile.follow(wait.remaining())?;
                continue;
            }
        }
        let mut guards = SleepGuards::new();
        let watch = |sleeper: &mut Sleeper| {
            netlink::before_sleep(sleeper);
            epoll.watch(sleeper, &mut guards);
        };
        if wait.spin_or_sleep(Some(fd), mask, watch, || epoll.has_session_events())? {
            // Another process may have added to the instance, or closed it.
            epoll.note_kernel_member();
        }
    }
}
