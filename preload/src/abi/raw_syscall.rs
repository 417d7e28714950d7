//! Reaching the kernel without the C library.

use std::ffi::{c_int, c_long};
use std::os::fd::BorrowedFd;

use fastsock_session::Errno;
use fastsock_session::client::thread;

/// Makes a system call directly, bypassing the shim's own wrappers, `errno` and cancellation.
#[inline]
pub(crate) unsafe fn system_call<const N: usize>(
    number: c_long,
    given: [usize; N],
) -> Result<usize, Errno> {
    let mut arguments = [0; 6];
    arguments[..N].copy_from_slice(&given);
    thread::check(thread::syscall(number, arguments))
}

pub(crate) fn borrow_fd(fd: c_int) -> BorrowedFd<'static> {
    // SAFETY: a number that is not open only makes the calls on it fail. -1 may not be borrowed.
    unsafe { BorrowedFd::borrow_raw(if fd == -1 { c_int::MAX } else { fd }) }
}
