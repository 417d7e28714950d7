//! Closing descriptors.

use std::ffi::{c_int, c_uint};

use fastsock_session::Errno;
use fastsock_session::client::thread;
use fastsock_session::hidden_fd;
use smallvec::SmallVec;

use crate::abi::errno::fail;
use crate::abi::raw_syscall::system_call;
use crate::abi::real;
use crate::entry::call;
use crate::fd::table::{self, Entry};
use crate::vfork::is_vfork_child;

/// Releases the table entry of a closed descriptor. The caller closes the kernel's descriptor
/// first, because it may be a token, which would keep the session open.
pub(super) fn release(entry: Option<Entry>) {
    if let Some(Entry::Socket(socket)) = entry {
        socket.close();
    }
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn close(fd: c_int) -> c_int {
    let raw_close = || system_call(libc::SYS_close, [fd as usize]).map(|_| 0);
    if thread::are_signals_deferred() {
        // The shim is dropping one of its own descriptors in the middle of a call, so this must not
        // be a cancellation point.
        return raw_close().unwrap_or_else(fail);
    }
    if !table::has(fd) || is_vfork_child() {
        return if hidden_fd::contains(fd) { fail(Errno::BADF) } else { real::close(fd) };
    }
    call(
        || real::close(fd),
        || {
            let mut table = table::lock();
            let (entry, closed) = (table.set(fd, None), raw_close());
            drop(table);
            release(entry);
            Ok(closed?)
        },
    )
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn close_range(
    first: c_uint,
    last: c_uint,
    flags: c_int,
) -> c_int {
    let raw = |first: c_uint, last: c_uint| {
        system_call(libc::SYS_close_range, [first as usize, last as usize, flags as usize])
            .map(|_| 0)
    };
    if first > last || flags as c_uint & libc::CLOSE_RANGE_CLOEXEC != 0 {
        return raw(first, last).unwrap_or_else(fail);
    }
    call(
        || -1,
        || {
            // Probe with an empty range, to learn whether the kernel has this call before anything
            // is closed.
            raw(c_uint::MAX, c_uint::MAX)?;
            let within = |&fd: &c_int| (first..=last).contains(&(fd as c_uint));
            for fd in
                (0..table::end()).filter(within).filter(|&fd| table::has(fd) && !is_vfork_child())
            {
                let mut table = table::lock();
                let entry = table.set(fd, None);
                raw(fd as c_uint, fd as c_uint)?;
                drop(table);
                release(entry);
            }
            let mut ours: SmallVec<[c_int; 64]> = hidden_fd::all().filter(within).collect();
            ours.sort_unstable();
            let mut from = first;
            for kept in ours.into_iter().map(|fd| fd as c_uint) {
                if from < kept {
                    raw(from, kept - 1)?;
                }
                from = kept + 1;
            }
            Ok(if from <= last { raw(from, last)? } else { 0 })
        },
    )
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn closefrom(first: c_int) {
    if close_range(first.max(0) as c_uint, c_uint::MAX, 0) != 0 {
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
        let end = limit.unwrap_or(u64::MAX).min(table::CAPACITY as u64) as c_int;
        (first.max(0)..end).for_each(|fd| _ = close(fd));
    }
}
