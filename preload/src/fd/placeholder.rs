//! Taking a descriptor number for a session, and changing what the kernel has behind it.

use std::ffi::c_int;
use std::os::fd::{AsFd, BorrowedFd, IntoRawFd};

use fastsock_session::Errno;
use fastsock_session::client::Socket;
use fastsock_session::hidden_fd::Lease;

use crate::abi::raw_syscall::system_call;
use crate::fd::table::{self, Entry};
use crate::fd::{backing, duplicate};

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
        let placeholder =
            Self(duplicate::to_lowest(template()?.as_fd(), close_on_exec)?.into_raw_fd());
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
    // SAFETY: no pointer is involved.
    let flags = unsafe { system_call(libc::SYS_fcntl, [fd as usize, libc::F_GETFD as usize]) };
    flags.is_ok_and(|flags| flags as c_int & libc::FD_CLOEXEC == 0)
}

/// Makes `fd` a copy of `with`, and leaves its close-on-exec flag as it is.
pub(crate) fn replace(fd: c_int, with: BorrowedFd) -> Result<(), Errno> {
    duplicate::onto(with, fd, !survives_exec(fd))
}
