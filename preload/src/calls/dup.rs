//! Duplicating descriptors, and `fcntl`.

use std::ffi::c_int;

use fastsock_session::Errno;
use fastsock_session::client::Recipient;
use fastsock_session::hidden_fd;

use super::close::release;
use super::{aliases, streams};
use crate::abi::raw_syscall::system_call;
use crate::abi::real;
use crate::entry::{EarlyExit, call, on_socket};
use crate::fd::backing;
use crate::fd::table::{self, note_kernel_descriptor};
use crate::kernel::early_server;
use crate::vfork::is_vfork_child;

/// Runs `copy`, a system call that duplicates the descriptor that it is given, and makes the same
/// change in the table.
fn duplicate(fd: c_int, copy: impl Fn(usize) -> Result<usize, Errno>) -> Result<c_int, EarlyExit> {
    if is_vfork_child() {
        if table::peek(fd).is_some_and(early_server::hand_over) {
            return Err(EarlyExit::InKernel);
        }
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
    streams::follow_descriptor(copied);
    Ok(copied)
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn dup(fd: c_int) -> c_int {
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
pub(super) unsafe extern "C-unwind" fn dup2(fd: c_int, copy: c_int) -> c_int {
    duplicate_onto(fd, copy, 0, || real::dup2(fd, copy))
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn dup3(fd: c_int, copy: c_int, flags: c_int) -> c_int {
    duplicate_onto(fd, copy, flags, || real::dup3(fd, copy, flags))
}

/// Variadic in C, but on x86-64 its one optional argument arrives like any other.
#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn fcntl(fd: c_int, command: c_int, argument: usize) -> c_int {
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
