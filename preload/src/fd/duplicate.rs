//! Duplicating descriptors for the shim, also under a seccomp filter that allows none of the calls for
//! it, as chronyd's does. The process then sends the descriptor to itself over a socket pair.

use std::ffi::c_int;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd};
use std::sync::{Mutex, MutexGuard};

use fastsock_session::hidden_fd::HiddenFd;
use fastsock_session::{Errno, client, control, seccomp};
use rustix::io::FdFlags;
use rustix::net::RecvFlags;

use crate::abi::raw_syscall::system_call;

static PAIR: Mutex<Pair> = Mutex::new(Pair(None));

pub(crate) struct Pair(Option<[HiddenFd; 2]>);

pub(crate) fn pair() -> MutexGuard<'static, Pair> {
    client::lock(&PAIR)
}

impl Pair {
    /// Call this before a filter is installed, since it may not allow `socketpair` either.
    pub(crate) fn open(&mut self) {
        let open = || {
            let (sender, receiver) = control::pair().ok()?;
            Some([HiddenFd::new(sender).ok()?, HiddenFd::new(receiver).ok()?])
        };
        self.0 = self.0.take().or_else(open);
    }

    /// For the child of a fork, which must not receive its parent's messages.
    pub(crate) fn reopen(&mut self) {
        if self.0.take().is_some() {
            self.open();
        }
    }

    fn pass(&self, fd: BorrowedFd) -> Result<OwnedFd, Errno> {
        let [sender, receiver] = self.0.as_ref().ok_or(Errno::PERM)?;
        let (sender, receiver) = sender.get().zip(receiver.get()).ok_or(Errno::PERM)?;
        control::send(sender, &0u8, &[fd])?;
        let (_, [copy, ..]) = control::receive::<u8>(receiver, RecvFlags::DONTWAIT)?;
        copy.ok_or(Errno::MFILE)
    }
}

/// Copies `fd` to the lowest free number.
#[inline]
pub(crate) fn to_lowest(fd: BorrowedFd, close_on_exec: bool) -> Result<OwnedFd, Errno> {
    if !close_on_exec && !seccomp::has_filter() {
        // The kernel does less for this than for `fcntl`.
        return rustix::io::dup(fd);
    }
    let command = if close_on_exec { libc::F_DUPFD_CLOEXEC } else { libc::F_DUPFD };
    let arguments = [fd.as_raw_fd() as usize, command as usize, 0];
    if seccomp::check(libc::SYS_fcntl, &arguments).is_err() {
        return without_fcntl(fd, close_on_exec);
    }
    // SAFETY: no pointer is involved, and the result is a new descriptor.
    unsafe { system_call(libc::SYS_fcntl, arguments).map(|copy| OwnedFd::from_raw_fd(copy as _)) }
}

#[cold]
fn without_fcntl(fd: BorrowedFd, close_on_exec: bool) -> Result<OwnedFd, Errno> {
    let (copy, has_flag) = match seccomp::allows(&[libc::SYS_dup]) {
        true => (rustix::io::dup(fd)?, false),
        false => (pair().pass(fd)?, true),
    };
    let flags = if close_on_exec { FdFlags::CLOEXEC } else { FdFlags::empty() };
    if has_flag != close_on_exec {
        let arguments = [copy.as_raw_fd() as usize, libc::F_SETFD as usize, flags.bits() as usize];
        // SAFETY: no pointer is involved. A filter that refuses this is unlikely to allow an exec.
        let _ = unsafe { system_call(libc::SYS_fcntl, arguments) };
    }
    Ok(copy)
}

/// Makes `number`, which must be open and the shim's to change, a copy of `fd`.
pub(crate) fn onto(fd: BorrowedFd, number: c_int, close_on_exec: bool) -> Result<(), Errno> {
    let flags = if close_on_exec { libc::O_CLOEXEC } else { 0 };
    let arguments = [fd.as_raw_fd(), number, flags].map(|number| number as usize);
    // SAFETY: no pointer is involved.
    match unsafe { system_call(libc::SYS_dup3, arguments) } {
        Err(_) if seccomp::check(libc::SYS_dup3, &arguments).is_err() => {}
        outcome => return outcome.map(drop),
    }
    // Take every free number below `number`, so that it is the lowest once it has been closed.
    let mut lower = Vec::new();
    while let Some(copy) = Some(to_lowest(fd, true)?).filter(|copy| copy.as_raw_fd() < number) {
        lower.push(copy);
    }
    // SAFETY: the caller gives up the descriptor.
    unsafe { rustix::io::close(number) };
    let copy = Some(to_lowest(fd, close_on_exec)?).filter(|copy| copy.as_raw_fd() == number);
    // Another thread may have opened or closed a descriptor in between.
    copy.map(|copy| _ = copy.into_raw_fd()).ok_or(Errno::BUSY)
}
