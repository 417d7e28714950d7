//! The epoll calls.

use std::ffi::c_int;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastsock_session::Errno;
use fastsock_session::client::{Registration, Wait};
use libc::{EPOLL_CTL_ADD, EPOLL_CTL_DEL, EPOLL_CTL_MOD, epoll_event, sigset_t, timespec};

use super::poll::{duration, milliseconds, signal_mask};
use crate::abi::errno::{fail, with_errno_saved};
use crate::abi::pointers::{borrow, slice_mut};
use crate::abi::real;
use crate::entry::{EarlyExit, call, call_under, cancellation_point};
use crate::fd::epoll::{Epoll, SleepGuard, control_short, kernel_control, without_kicks};
use crate::fd::lookup::Peeked;
use crate::fd::table::{self, Entry};
use crate::interfaces::netlink;
use crate::restart;
use crate::vfork::is_vfork_child;
use crate::wait::epoll::wait_for_events;

/// epoll_ctl(2): the flags that may be combined with `EPOLLEXCLUSIVE`.
const WITH_EXCLUSIVE: c_int = libc::EPOLLIN
    | libc::EPOLLOUT
    | libc::EPOLLERR
    | libc::EPOLLHUP
    | libc::EPOLLWAKEUP
    | libc::EPOLLET
    | libc::EPOLLEXCLUSIVE;

fn register_epoll(fd: c_int) -> c_int {
    if fd >= 0 && !is_vfork_child() {
        with_errno_saved(|| drop(table::lock().set(fd, Some(Entry::Epoll(Arc::default())))));
    }
    fd
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn epoll_create(size: c_int) -> c_int {
    register_epoll(real::epoll_create(size))
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn epoll_create1(flags: c_int) -> c_int {
    register_epoll(real::epoll_create1(flags))
}

/// The epoll instance behind `fd`. One that came from another program is added to the table here.
fn instance(fd: c_int, socket: c_int) -> Result<Arc<Epoll>, Errno> {
    if !table::is_epoll(fd) {
        match kernel_control(fd, EPOLL_CTL_DEL, Registration { key: socket, interest: 0, data: 0 })
        {
            Err(Errno::NOENT) => {
                table::epoll(register_epoll(fd)).inspect(|epoll| epoll.note_kernel_member())
            }
            outcome => return Err(outcome.err().unwrap_or(Errno::INVAL)),
        };
    }
    table::epoll(fd).ok_or(Errno::BADF)
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn epoll_ctl(
    epoll: c_int,
    operation: c_int,
    fd: c_int,
    event: *mut epoll_event,
) -> c_int {
    let short = || {
        let member = registration(operation, fd, event).ok()?;
        (member.interest as c_int & libc::EPOLLEXCLUSIVE == 0).then_some(())?;
        restart::reopen_listeners();
        match operation {
            EPOLL_CTL_ADD => control_short(epoll, operation, &*table::socket(fd)?, member),
            // These change only an existing registration, and a close ends that, so they need no reference.
            EPOLL_CTL_MOD | EPOLL_CTL_DEL => {
                control_short(epoll, operation, Peeked::at(fd)?.handle, member)
            }
            _ => None,
        }
    };
    match table::is_socket(fd).then(|| with_errno_saved(short)).flatten() {
        Some(outcome) => outcome.map_or_else(fail, |()| 0),
        None => control_fully(epoll, operation, fd, event),
    }
}

#[inline(always)]
unsafe fn registration(
    operation: c_int,
    fd: c_int,
    event: *const epoll_event,
) -> Result<Registration, Errno> {
    let event = if operation == EPOLL_CTL_DEL {
        epoll_event { events: 0, u64: 0 }
    } else {
        *borrow(event)?
    };
    Ok(Registration { key: fd, interest: event.events, data: event.u64 })
}

#[inline(never)]
unsafe fn control_fully(
    epoll: c_int,
    operation: c_int,
    fd: c_int,
    event: *mut epoll_event,
) -> c_int {
    let in_kernel = || real::epoll_ctl(epoll, operation, fd, event);
    call(in_kernel, || {
        let member = registration(operation, fd, event)?;
        restart::reopen_listeners();
        let Some(socket) = table::socket(fd) else {
            let outer = table::epoll(epoll).ok_or(EarlyExit::InKernel)?;
            outer.note_kernel_member();
            let inner = table::epoll(fd).ok_or(EarlyExit::InKernel)?;
            kernel_control(epoll, operation, member)?;
            outer.control_nested(epoll, operation, &inner, member);
            return Ok(0);
        };
        let instance = instance(epoll, fd)?;
        let events = member.interest as c_int;
        if ![EPOLL_CTL_ADD, EPOLL_CTL_MOD, EPOLL_CTL_DEL].contains(&operation)
            || events & libc::EPOLLEXCLUSIVE != 0 && events & !WITH_EXCLUSIVE != 0
        {
            return Err(Errno::INVAL.into());
        }
        instance.control(epoll, operation, &socket, member)?;
        Ok(0)
    })
}

/// Drops a [`SleepGuard`] with signals deferred, even when the thread is cancelled.
struct DeferredDrop(Option<SleepGuard>);

impl Drop for DeferredDrop {
    fn drop(&mut self) {
        if self.0.is_some() {
            with_errno_saved(|| self.0 = None);
        }
    }
}

#[inline]
unsafe fn wait(
    fd: c_int,
    events: *mut epoll_event,
    capacity: c_int,
    timeout: Result<Option<Duration>, Errno>,
    mask: *const sigset_t,
    in_kernel: impl Fn() -> c_int,
) -> c_int {
    let (Ok(mut timeout), true) = (timeout, table::is_epoll(fd) && capacity > 0) else {
        return in_kernel();
    };
    cancellation_point();
    let (mask, mut guard, mut is_kicked) = (signal_mask(mask), DeferredDrop(None), false);
    loop {
        // If the instance has no sessions, wait in the kernel. A kick ends that wait when a session
        // is added. A netlink subscriber waits in the shim, which looks for a new daemon.
        let count = call_under(
            mask,
            || 0,
            || {
                let epoll = table::epoll(fd).ok_or(Errno::BADF)?;
                let needs_shim = is_kicked || netlink::has_subscriptions();
                guard.0 = if needs_shim { None } else { epoll.leave_to_kernel() };
                if guard.0.is_some() {
                    return Err(EarlyExit::InKernel);
                }
                let events = slice_mut(events, capacity as usize)?;
                Ok(wait_for_events(&epoll, fd, events, &mut Wait::new(timeout), mask)? as c_int)
            },
        );
        if guard.0.is_none() {
            return count;
        }
        let began = Instant::now();
        let count = in_kernel();
        guard = DeferredDrop(None);
        match slice_mut(events, count.max(0) as usize).map_or(0, without_kicks) {
            0 if count > 0 => is_kicked = true,
            0 => return count,
            kept => return kept as c_int,
        }
        timeout = timeout.map(|timeout| timeout.saturating_sub(began.elapsed()));
    }
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn epoll_wait(
    fd: c_int,
    events: *mut epoll_event,
    capacity: c_int,
    timeout: c_int,
) -> c_int {
    let in_kernel = || real::epoll_wait(fd, events, capacity, timeout);
    wait(fd, events, capacity, Ok(milliseconds(timeout)), std::ptr::null(), in_kernel)
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn epoll_pwait(
    fd: c_int,
    events: *mut epoll_event,
    capacity: c_int,
    timeout: c_int,
    mask: *const sigset_t,
) -> c_int {
    let in_kernel = || real::epoll_pwait(fd, events, capacity, timeout, mask);
    wait(fd, events, capacity, Ok(milliseconds(timeout)), mask, in_kernel)
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn epoll_pwait2(
    fd: c_int,
    events: *mut epoll_event,
    capacity: c_int,
    timeout: *const timespec,
    mask: *const sigset_t,
) -> c_int {
    let in_kernel = || real::epoll_pwait2(fd, events, capacity, timeout, mask);
    wait(fd, events, capacity, duration(timeout), mask, in_kernel)
}
