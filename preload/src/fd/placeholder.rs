//! Taking a descriptor number for a session, and changing what the kernel has behind it.

use std::ffi::c_int;
use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd};

use fastsock_session::Errno;
use fastsock_session::client::Socket;
use fastsock_session::hidden_fd::Lease;
use rustix::io::FdFlags;

use crate::abi::raw_syscall::{borrow_fd, system_call};
use crate::fd::backing;
use crate::fd::table::{self, Entry};

/// Leases the template. The first call creates it under the table's lock, so the caller must not
/// hold that lock then.
#[inline]
pub(crate) fn template() -> Result<Lease, Errno> {
    if let Some(template) = backing::template() {
        return Ok(template);
    }
    let _one_at_a_time = table::lock();
    backing::ensure_template()?;
    backing::template().ok_or(Errno::MFILE)
}

/// A descriptor number that has been reserved, but does not refer to a session yet.
pub(crate) struct Placeholder(c_int);

impl Placeholder {
    #[inline]
    pub(crate) fn new(close_on_exec: bool) -> Result<Self, Errno> {
        let command = if close_on_exec { libc::F_DUPFD_CLOEXEC } else { libc::F_DUPFD };
        let template = template()?;
        let arguments = [template.as_raw_fd() as usize, command as usize, 0];
        // SAFETY: no pointer is involved.
        let placeholder = Self(unsafe { system_call(libc::SYS_fcntl, arguments) }? as c_int);
        ((placeholder.0 as usize) < table::CAPACITY).then_some(placeholder).ok_or(Errno::MFILE)
    }

    #[inline]
    pub(crate) fn assign(self, socket: Socket) -> c_int {
        let fd = self.into_raw_fd();
        table::lock().set(fd, Some(Entry::Socket(socket)));
        fd
    }
}

impl IntoRawFd for Placeholder {
    fn into_raw_fd(self) -> c_int {
        std::mem::ManuallyDrop::new(self).0
    }
}

impl Drop for Placeholder {
    fn drop(&mut self) {
        // SAFETY: nobody else knows the number.
        unsafe { rustix::io::close(self.0) };
    }
}

pub(crate) fn survives_exec(fd: c_int) -> bool {
    rustix::io::fcntl_getfd(borrow_fd(fd)).is_ok_and(|flags| !flags.contains(FdFlags::CLOEXEC))
}

/// Makes `fd` a copy of `with`, and leaves its close-on-exec flag as it is.
pub(crate) fn replace(fd: c_int, with: BorrowedFd) -> Result<(), Errno> {
    let flags = if survives_exec(fd) { 0 } else { libc::O_CLOEXEC };
    let arguments = [with.as_raw_fd(), fd, flags].map(|number| number as usize);
    // SAFETY: no pointer is involved, and `fd` is the shim's to change.
    unsafe { system_call(libc::SYS_dup3, arguments) }.map(drop)
}
