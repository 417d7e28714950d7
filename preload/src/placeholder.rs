//! The kernel descriptor that holds a session's number. It is a copy of one unconnected Unix
//! socket: a copy costs a fraction of a new socket, and a stray raw write to it fails.

use std::ffi::c_int;
use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd};

use fastsock_session::client::Socket;
use fastsock_session::client::hidden::HiddenFd;
use fastsock_session::{Errno, control};
use rustix::io::FdFlags;
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use crate::entry::system_call;
use crate::table::{self, Entry};

static TEMPLATE: HiddenFd = HiddenFd::empty();

pub fn borrow(fd: c_int) -> BorrowedFd<'static> {
    // SAFETY: a number that is not open only makes the calls on it fail. -1 may not be borrowed.
    unsafe { BorrowedFd::borrow_raw(if fd == -1 { c_int::MAX } else { fd }) }
}

/// Not to be called first with the table locked.
#[inline]
pub fn template() -> Result<BorrowedFd<'static>, Errno> {
    if TEMPLATE.get().is_none() {
        let _one_at_a_time = table::lock();
        if TEMPLATE.get().is_none() {
            let (unix, stream) = (AddressFamily::UNIX, SocketType::STREAM);
            TEMPLATE.set(rustix::net::socket_with(unix, stream, SocketFlags::CLOEXEC, None)?)?;
        }
    }
    TEMPLATE.get().ok_or(Errno::MFILE)
}

/// A number that is taken, but stands for nothing yet.
pub struct Placeholder(c_int);

impl Placeholder {
    #[inline]
    pub fn new(close_on_exec: bool) -> Result<Self, Errno> {
        let command = if close_on_exec { libc::F_DUPFD_CLOEXEC } else { libc::F_DUPFD };
        let arguments = [template()?.as_raw_fd() as usize, command as usize, 0];
        // SAFETY: no pointer is involved.
        let placeholder = Self(unsafe { system_call(libc::SYS_fcntl, arguments) }? as c_int);
        ((placeholder.0 as usize) < table::CAPACITY).then_some(placeholder).ok_or(Errno::MFILE)
    }

    #[inline]
    pub fn stand_for(self, socket: Socket) -> c_int {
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

/// Whether `fd` is a copy of the template.
pub fn is_plain(fd: c_int) -> bool {
    let identity = |fd| rustix::fs::fstat(fd).ok().map(|status| (status.st_dev, status.st_ino));
    TEMPLATE.get().and_then(identity).is_some_and(|ours| identity(borrow(fd)) == Some(ours))
}

pub fn is_token(fd: c_int) -> bool {
    control::token_application(borrow(fd)).is_some()
}

pub fn is_ours(fd: c_int) -> bool {
    is_plain(fd) || is_token(fd)
}

pub fn survives_exec(fd: c_int) -> bool {
    rustix::io::fcntl_getfd(borrow(fd)).is_ok_and(|flags| !flags.contains(FdFlags::CLOEXEC))
}

/// Makes `fd` a copy of `with`, and leaves its close-on-exec flag as it is.
pub fn replace(fd: c_int, with: BorrowedFd) -> Result<(), Errno> {
    let flags = if survives_exec(fd) { 0 } else { libc::O_CLOEXEC };
    let arguments = [with.as_raw_fd(), fd, flags].map(|number| number as usize);
    // SAFETY: no pointer is involved, and `fd` is the shim's to change.
    unsafe { system_call(libc::SYS_dup3, arguments) }.map(drop)
}
