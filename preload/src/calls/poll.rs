//! `poll`, `select` and their variants. A call that involves none of the shim's descriptors goes
//! straight to the kernel.

use std::ffi::{c_int, c_short};
use std::time::Duration;

use fastsock_session::Errno;
use fastsock_session::client::Wait;
use fastsock_session::client::thread::SignalMask;
use fastsock_session::wake::ones;
use libc::{fd_set, nfds_t, pollfd, sigset_t, timespec, timeval};

use crate::abi::pointers::{slice, slice_mut};
use crate::abi::raw_syscall::system_call;
use crate::abi::real;
use crate::entry::{call, call_under, cancellation_point};
use crate::fd::table;
use crate::interfaces::netlink;
use crate::wait::poll::{self, Entries, Style};

pub(super) unsafe fn duration(timeout: *const timespec) -> Result<Option<Duration>, Errno> {
    let convert = |timeout: &timespec| match (u64::try_from(timeout.tv_sec), timeout.tv_nsec) {
        (Ok(seconds), nanoseconds @ 0..1_000_000_000) => {
            Ok(Duration::new(seconds, nanoseconds as u32))
        }
        _ => Err(Errno::INVAL),
    };
    timeout.as_ref().map(convert).transpose()
}

/// Converts a timeout in milliseconds. A negative one means no timeout.
pub(super) fn milliseconds(timeout: c_int) -> Option<Duration> {
    u64::try_from(timeout).ok().map(Duration::from_millis)
}

pub(super) unsafe fn signal_mask(mask: *const sigset_t) -> Option<SignalMask> {
    mask.cast::<SignalMask>().as_ref().copied()
}

/// A netlink socket needs the shim's wait only to look for a new daemon to subscribe to.
#[inline]
fn needs_shim(fd: c_int) -> bool {
    table::has(fd) && (!table::is_netlink(fd) || netlink::has_subscriptions())
}

#[inline]
unsafe fn poll_entries(
    entries: *mut pollfd,
    count: nfds_t,
    timeout: Result<Option<Duration>, Errno>,
    mask: Option<SignalMask>,
    in_kernel: impl FnOnce() -> c_int,
) -> c_int {
    let may_have_ours = table::end() > 0 && count as usize <= table::CAPACITY;
    let has_ours = |entries: &[pollfd]| entries.iter().any(|entry| needs_shim(entry.fd));
    if !may_have_ours || !slice(entries, count as usize).is_ok_and(has_ours) {
        return in_kernel();
    }
    cancellation_point();
    call_under(mask, in_kernel, || {
        let entries = slice_mut(entries, count as usize)?;
        Ok(poll::poll(entries, &mut Wait::new(timeout?), mask, Style::Poll)? as c_int)
    })
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn poll(
    entries: *mut pollfd,
    count: nfds_t,
    timeout: c_int,
) -> c_int {
    let in_kernel = || real::poll(entries, count, timeout);
    poll_entries(entries, count, Ok(milliseconds(timeout)), None, in_kernel)
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn ppoll(
    entries: *mut pollfd,
    count: nfds_t,
    timeout: *const timespec,
    mask: *const sigset_t,
) -> c_int {
    let in_kernel = || real::ppoll(entries, count, timeout, mask);
    poll_entries(entries, count, duration(timeout), signal_mask(mask), in_kernel)
}

/// For each of `select`'s three sets: the event to poll for, and the events that mark a descriptor
/// as ready.
const SET_EVENTS: [(c_short, c_short); 3] = [
    (libc::POLLIN, libc::POLLIN | libc::POLLHUP | libc::POLLERR),
    (libc::POLLOUT, libc::POLLOUT | libc::POLLERR),
    (libc::POLLPRI, libc::POLLPRI),
];

/// The three sets of a `select`. Each is null or has room for `count` bits.
#[derive(Clone, Copy)]
struct Sets {
    count: usize,
    words: [*mut u64; 3],
}

impl Sets {
    fn new(count: c_int, sets: [*mut fd_set; 3]) -> Self {
        Self { count: usize::try_from(count).unwrap_or(0), words: sets.map(<*mut fd_set>::cast) }
    }

    /// The number of bits that are safe to read. Programs pass their descriptor limit as the count,
    /// with sets of only the standard size. That works on Linux, which stops at the size of its
    /// descriptor table.
    unsafe fn len(self) -> usize {
        let has_high =
            || table::end() as usize > libc::FD_SETSIZE || is_open_beyond_standard(self.count);
        if self.count > libc::FD_SETSIZE && !has_high() { libc::FD_SETSIZE } else { self.count }
    }

    unsafe fn entries(self, len: usize) -> impl Iterator<Item = pollfd> {
        (0..len.div_ceil(64)).flat_map(move |index| {
            let words = self.words.map(|set| if set.is_null() { 0 } else { *set.add(index) });
            let bits =
                ones(words[0] | words[1] | words[2]).filter(move |bit| index * 64 + bit < len);
            bits.map(move |bit| {
                let asked = words.iter().zip(SET_EVENTS).filter(|(word, _)| *word >> bit & 1 == 1);
                let events = asked.fold(0, |events, (_, (event, _))| events | event);
                pollfd { fd: (index * 64 + bit) as c_int, events, revents: 0 }
            })
        })
    }

    unsafe fn has_ours(self) -> bool {
        self.entries(self.count.min(table::end() as usize)).any(|entry| needs_shim(entry.fd))
    }

    unsafe fn wait(self, wait: &mut Wait, mask: Option<SignalMask>) -> Result<c_int, Errno> {
        let len = self.len();
        let mut entries: Entries = self.entries(len).collect();
        poll::poll(&mut entries, wait, mask, Style::Select)?;
        if entries.iter().any(|entry| entry.revents & libc::POLLNVAL != 0) {
            return Err(Errno::BADF);
        }
        let mut total = 0;
        for (set, (asked, counted)) in
            self.words.into_iter().zip(SET_EVENTS).filter(|(set, _)| !set.is_null())
        {
            set.write_bytes(0, len.div_ceil(64));
            for entry in entries
                .iter()
                .filter(|entry| entry.events & asked != 0 && entry.revents & counted != 0)
            {
                *set.add(entry.fd as usize / 64) |= 1 << (entry.fd % 64);
                total += 1;
            }
        }
        Ok(total)
    }
}

/// Whether descriptor `count - 1` is open. A program that really has larger sets passes its highest
/// descriptor plus one.
fn is_open_beyond_standard(count: usize) -> bool {
    // SAFETY: no pointer is involved.
    unsafe { system_call(libc::SYS_fcntl, [count - 1, libc::F_GETFD as usize]) }.is_ok()
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn select(
    count: c_int,
    read: *mut fd_set,
    write: *mut fd_set,
    except: *mut fd_set,
    timeout: *mut timeval,
) -> c_int {
    let in_kernel = || real::select(count, read, write, except, timeout);
    let sets = Sets::new(count, [read, write, except]);
    if !sets.has_ours() {
        return in_kernel();
    }
    cancellation_point();
    call(in_kernel, || {
        let convert =
            |timeout: &timeval| match (timeout.tv_sec.try_into(), timeout.tv_usec.try_into()) {
                (Ok(seconds), Ok(micros)) => {
                    Ok(Duration::from_secs(seconds) + Duration::from_micros(micros))
                }
                _ => Err(Errno::INVAL),
            };
        let mut wait = Wait::new(timeout.as_ref().map(convert).transpose()?);
        let ready = sets.wait(&mut wait, None);
        if let Some(timeout) = timeout.as_mut().filter(|_| wait.has_begun()) {
            let left = wait.remaining();
            *timeout =
                timeval { tv_sec: left.as_secs() as _, tv_usec: left.subsec_micros().into() };
        }
        Ok(ready?)
    })
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn pselect(
    count: c_int,
    read: *mut fd_set,
    write: *mut fd_set,
    except: *mut fd_set,
    timeout: *const timespec,
    mask: *const sigset_t,
) -> c_int {
    let in_kernel = || real::pselect(count, read, write, except, timeout, mask);
    let (sets, mask) = (Sets::new(count, [read, write, except]), signal_mask(mask));
    if !sets.has_ours() {
        return in_kernel();
    }
    cancellation_point();
    call_under(mask, in_kernel, || Ok(sets.wait(&mut Wait::new(duration(timeout)?), mask)?))
}
