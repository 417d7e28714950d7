//! The wait loop of `epoll_wait`.

use std::ffi::c_int;
use std::sync::Arc;

use fastsock_session::Errno;
use fastsock_session::client::thread::SignalMask;
use fastsock_session::client::{Sleeper, WAKE_SOCKETS_PER_SLEEP, Wait};
use libc::{POLLIN, epoll_event, pollfd};

use super::poll::{SleepGuards, UNUSED, check_signals};
use crate::fd::epoll::Epoll;
use crate::restart;

/// Waits until the instance has events, fills `events` with them, and returns how many.
pub fn wait_for_events(
    epoll: &Arc<Epoll>,
    fd: c_int,
    events: &mut [epoll_event],
    wait: &mut Wait,
    mask: Option<SignalMask>,
) -> Result<usize, Errno> {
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
        if !wait.spin() {
            let (mut sleeper, mut guards) = (Sleeper::default(), SleepGuards::new());
            epoll.watch(&mut sleeper, &mut guards);
            let mut kernel = [UNUSED; 1 + WAKE_SOCKETS_PER_SLEEP];
            kernel[0] = pollfd { fd, events: POLLIN, revents: 0 };
            sleeper.sleep(|| epoll.has_session_events(), &mut kernel, wait.remaining(), mask)?;
            if kernel[0].revents != 0 {
                // Another process may have added to the instance, or closed it.
                epoll.note_kernel_member();
            }
        }
    }
}
