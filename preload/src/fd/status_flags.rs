//! `O_NONBLOCK` on a kernel socket that other programs may share.

use std::ffi::c_int;
use std::os::fd::{AsRawFd, BorrowedFd};

use fastsock_session::Errno;

use crate::abi::raw_syscall::system_call;

/// A flag that means nothing on a socket. It tells the next program that inherits the socket that the
/// shim set `O_NONBLOCK`, and not the socket's owner.
const SET_BY_SHIM: c_int = libc::O_APPEND;

fn fcntl(fd: BorrowedFd, command: c_int, argument: c_int) -> Result<c_int, Errno> {
    let arguments = [fd.as_raw_fd(), command, argument].map(|number| number as usize);
    // SAFETY: the commands of this file take no pointer.
    unsafe { system_call(libc::SYS_fcntl, arguments) }.map(|result| result as c_int)
}

/// Sets the flag as the program wants it.
pub(crate) fn set_nonblocking(fd: BorrowedFd, on: bool) -> Result<(), Errno> {
    let flags = libc::O_RDWR | if on { libc::O_NONBLOCK } else { 0 };
    // A seccomp filter allows whichever of the two calls its program uses.
    fcntl(fd, libc::F_SETFL, flags).map(drop).or_else(|_| {
        let on = c_int::from(on);
        let arguments = [fd.as_raw_fd() as usize, libc::FIONBIO as usize, &raw const on as usize];
        // SAFETY: the kernel reads only `on`.
        unsafe { system_call(libc::SYS_ioctl, arguments) }.map(drop)
    })
}

pub(crate) fn is_nonblocking_for_owner(fd: BorrowedFd) -> Result<bool, Errno> {
    Ok(fcntl(fd, libc::F_GETFL, 0)? & (libc::O_NONBLOCK | SET_BY_SHIM) == libc::O_NONBLOCK)
}

/// Sets the flag, as `accept` on a kernel half needs.
pub(crate) fn force_nonblocking(fd: BorrowedFd) -> Result<(), Errno> {
    let flags = fcntl(fd, libc::F_GETFL, 0)?;
    if flags & libc::O_NONBLOCK == 0 {
        fcntl(fd, libc::F_SETFL, flags | libc::O_NONBLOCK | SET_BY_SHIM)?;
    }
    Ok(())
}
