//! The kernel descriptor behind a session's number. It is either a token or a *placeholder*: a
//! duplicate of the template, which is one unconnected Unix socket. A duplicate costs a fraction of
//! a new socket, and a stray raw write to it fails.

use std::ffi::c_int;
use std::os::fd::{AsFd, BorrowedFd};

use fastsock_session::hidden_fd::{HiddenFd, Lease};
use fastsock_session::{Errno, control, seccomp};
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use crate::abi::raw_syscall::borrow_fd;

static TEMPLATE: HiddenFd = HiddenFd::empty();

#[inline]
pub(crate) fn template() -> Option<Lease> {
    TEMPLATE.get()
}

/// Creates the template if there is none. Only one thread may call this at a time.
pub(crate) fn ensure_template() -> Result<(), Errno> {
    if !TEMPLATE.is_set() {
        let kind = libc::SOCK_STREAM | libc::SOCK_CLOEXEC;
        seccomp::check(libc::SYS_socket, &[libc::AF_UNIX as usize, kind as usize])?;
        let (unix, stream) = (AddressFamily::UNIX, SocketType::STREAM);
        TEMPLATE.set(rustix::net::socket_with(unix, stream, SocketFlags::CLOEXEC, None)?)?;
    }
    Ok(())
}

/// The device and inode that the kernel reports for `fd`.
pub(crate) fn identity(fd: BorrowedFd) -> Option<(u64, u64)> {
    seccomp::check(libc::SYS_fstat, &[]).ok()?;
    rustix::fs::fstat(fd).ok().map(|status| (status.st_dev, status.st_ino))
}

/// Whether `fd` is a copy of the template.
pub(crate) fn is_placeholder(fd: c_int) -> bool {
    TEMPLATE
        .get()
        .and_then(|ours| identity(ours.as_fd()))
        .is_some_and(|ours| identity(borrow_fd(fd)) == Some(ours))
}

pub(crate) fn is_token(fd: c_int) -> bool {
    control::token_application(borrow_fd(fd)).is_some()
}

pub(crate) fn is_ours(fd: c_int) -> bool {
    is_placeholder(fd) || is_token(fd)
}
