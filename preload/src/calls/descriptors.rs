//! Closing, copying and flagging descriptors.

use std::ffi::{c_int, c_uint};

use fastsock_session::Errno;
use fastsock_session::client::{Recipient, hidden_fd, thread};
use smallvec::SmallVec;

use super::{aliases, stdio};
use crate::abi::errno::fail;
use crate::abi::raw_syscall::system_call;
use crate::abi::real;
use crate::entry::{EarlyExit, call, on_socket};
use crate::fd::backing;
use crate::fd::table::{self, Entry, note_kernel_descriptor};
use crate::vfork::is_vfork_child;

/// Releases the table entry of a closed descriptor. The caller closes the kernel's descriptor
/// first, because it may be a token, which would keep the session open.
fn release(entry: Option<Entry>) {
    if let Some(Entry::Socket(socket)) = entry {
        socket.close();
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn close(fd: c_int) -> c_int {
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
pub unsafe extern "C-unwind" fn close_range(first: c_uint, last: c_uint, flags: c_int) -> c_int {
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
pub unsafe extern "C-unwind" fn closefrom(first: c_int) {
    if close_range(first.max(0) as c_uint, c_uint::MAX, 0) != 0 {
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
        let end = limit.unwrap_or(u64::MAX).min(table::CAPACITY as u64) as c_int;
        (first.max(0)..end).for_each(|fd| _ = close(fd));
    }
}

/// Runs `copy`, a system call that duplicates the descriptor that it is given, and makes the same
/// change in the table.
fn duplicate(fd: c_int, copy: impl Fn(usize) -> Result<usize, Errno>) -> Result<c_int, EarlyExit> {
    if is_vfork_child() {
        // The table belongs to the parent and must not change, so the copy has to be a token, which
        // identifies its session by itself.
        let socket =
            table::socket(fd).filter(|_| backing::is_placeholder(fd)).ok_or(EarlyExit::InKernel)?;
        let token =
            hidden_fd::HiddenFd::new(socket.attachment().export(&socket, Recipient::Child)?)?;
        return Ok(copy(token.number() as usize)? as c_int);
    }
    let mut table = table::lock();
    let (entry, copied) = (table.get(fd), copy(fd as usize)? as c_int);
    let replaced = table.set(copied, entry);
    drop(table);
    release(replaced);
    stdio::follow_descriptor(copied);
    Ok(copied)
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn dup(fd: c_int) -> c_int {
    let in_kernel = || note_kernel_descriptor(real::dup(fd));
    if !table::has(fd) {
        return in_kernel();
    }
    call(in_kernel, || duplicate(fd, |fd| system_call(libc::SYS_dup, [fd])))
}

unsafe fn duplicate_onto(
    fd: c_int,
    copy: c_int,
    flags: c_int,
    in_kernel: impl Fn() -> c_int,
) -> c_int {
    if fd == copy || !table::has(fd) && !table::has(copy) && !hidden_fd::contains(copy) {
        return in_kernel();
    }
    call(in_kernel, || {
        if !is_vfork_child() {
            hidden_fd::evict(copy)?;
        }
        duplicate(fd, |fd| system_call(libc::SYS_dup3, [fd, copy as usize, flags as usize]))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn dup2(fd: c_int, copy: c_int) -> c_int {
    duplicate_onto(fd, copy, 0, || real::dup2(fd, copy))
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn dup3(fd: c_int, copy: c_int, flags: c_int) -> c_int {
    duplicate_onto(fd, copy, flags, || real::dup3(fd, copy, flags))
}

/// Variadic in C, but on x86-64 its one optional argument arrives like any other.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn fcntl(fd: c_int, command: c_int, argument: usize) -> c_int {
    let in_kernel = || real::fcntl(fd, command, argument);
    match command {
        libc::F_DUPFD | libc::F_DUPFD_CLOEXEC if table::has(fd) => call(in_kernel, || {
            duplicate(fd, |fd| system_call(libc::SYS_fcntl, [fd, command as usize, argument]))
        }),
        libc::F_GETFL => on_socket(fd, in_kernel, |socket| {
            Ok(libc::O_RDWR | if socket.is_nonblocking() { libc::O_NONBLOCK } else { 0 })
        }),
        libc::F_SETFL => on_socket(fd, in_kernel, |socket| match argument as c_int {
            flags if flags & (libc::O_ASYNC | libc::O_DIRECT) != 0 => Err(Errno::INVAL.into()),
            flags => {
                socket.set_nonblocking(flags & libc::O_NONBLOCK != 0);
                Ok(0)
            }
        }),
        _ => in_kernel(),
    }
}

aliases!(fcntl: fcntl64);
