//! Reaching the kernel without the C library.

use std::ffi::{c_int, c_long};
use std::os::fd::BorrowedFd;

use fastsock_session::client::thread;
use fastsock_session::{Errno, seccomp};

/// Makes a system call directly, bypassing the shim's own wrappers, `errno` and cancellation. A call for
/// which a seccomp filter would end the process fails with `EPERM`.
#[inline]
pub(crate) unsafe fn system_call<const N: usize>(
    number: c_long,
    given: [usize; N],
) -> Result<usize, Errno> {
    let mut arguments = [0; 6];
    arguments[..N].copy_from_slice(&given);
    let number = if seccomp::has_filter() { allowed_form(number, &arguments)? } else { number };
    unchecked_call(number, arguments)
}

/// The call itself or, if a filter refuses it, one that does the same with these arguments. A filter
/// allows the form that its program uses.
#[cold]
fn allowed_form(number: c_long, arguments: &[usize; 6]) -> Result<c_long, Errno> {
    let check = |number| seccomp::check(number, arguments).map(|()| number);
    check(number).or_else(|error| match (number, arguments) {
        (libc::SYS_accept4, [_, _, _, 0, ..]) => check(libc::SYS_accept),
        (libc::SYS_dup3, [_, _, 0, ..]) => check(libc::SYS_dup2),
        (libc::SYS_epoll_wait, _) => check(libc::SYS_epoll_pwait),
        _ => Err(error),
    })
}

/// Makes a system call that the program itself has asked for, whatever its filter does about it.
#[inline]
pub(crate) unsafe fn unchecked_call(number: c_long, arguments: [usize; 6]) -> Result<usize, Errno> {
    thread::check(thread::syscall(number, arguments))
}

pub(crate) fn borrow_fd(fd: c_int) -> BorrowedFd<'static> {
    // SAFETY: a number that is not open only makes the calls on it fail. -1 may not be borrowed.
    unsafe { BorrowedFd::borrow_raw(if fd == -1 { c_int::MAX } else { fd }) }
}
