//! The way into and out of every call: signals put off, restarts, `errno` and cancellation.

use std::ffi::{c_int, c_long};

use fastsock_session::Errno;
use fastsock_session::client::thread::{self, SignalMask};
use fastsock_session::client::{DORMANT, Socket};

use crate::{restart, table};

/// Not an error: the descriptor is the kernel's, or has just become so, and the call goes there.
pub const IN_KERNEL: Errno = Errno::REMCHG;

unsafe extern "C-unwind" {
    safe fn pthread_testcancel();
}

#[inline]
pub fn errno() -> c_int {
    // SAFETY: the C library gives each thread a valid place.
    unsafe { *libc::__errno_location() }
}

#[inline]
pub fn set_errno(value: c_int) {
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = value };
}

pub struct SavedErrno(c_int);

impl SavedErrno {
    pub fn now() -> Self {
        Self(errno())
    }
}

impl Drop for SavedErrno {
    fn drop(&mut self) {
        set_errno(self.0);
    }
}

pub fn fail<T: From<i8>>(error: Errno) -> T {
    set_errno(error.raw_os_error());
    T::from(-1)
}

/// Runs `body` with handlers put off, again if one restarts it, and then `kernel` if it says so.
/// A handler may jump out of this, so the caller must own nothing that needs dropping.
#[inline]
pub fn call_under<T: Copy + From<i8>>(
    mask: Option<SignalMask>,
    kernel: impl FnOnce() -> T,
    mut body: impl FnMut() -> Result<T, Errno>,
) -> T {
    let before = errno();
    loop {
        let outcome = thread::shielded_under(mask, &mut body);
        set_errno(before);
        return match outcome {
            Ok(value) => value,
            Err(IN_KERNEL) => kernel(),
            Err(thread::RESTART) if thread::is_shielded() => fail(Errno::INTR),
            Err(thread::RESTART) => continue,
            Err(DORMANT) => {
                quietly(restart::revive_listeners);
                continue;
            }
            Err(error) => fail(error),
        };
    }
}

#[inline]
pub fn call<T: Copy + From<i8>>(
    kernel: impl FnOnce() -> T,
    body: impl FnMut() -> Result<T, Errno>,
) -> T {
    call_under(None, kernel, body)
}

/// For work on the side of a call, which cannot fail it.
pub fn quietly<T: Copy>(work: impl FnOnce() -> T) -> T {
    let before = errno();
    let result = thread::shielded(work);
    set_errno(before);
    result
}

#[inline]
pub fn on_socket<T: Copy + From<i8>>(
    fd: c_int,
    kernel: impl FnOnce() -> T,
    mut body: impl FnMut(&Socket) -> Result<T, Errno>,
) -> T {
    if !table::is_socket(fd) {
        return kernel();
    }
    call(kernel, || body(&table::socket(fd).ok_or(IN_KERNEL)?))
}

/// [`on_socket`] for a call that is a cancellation point even when it need not wait.
#[inline]
pub fn on_socket_cancellable<T: Copy + From<i8>>(
    fd: c_int,
    kernel: impl FnOnce() -> T,
    body: impl FnMut(&Socket) -> Result<T, Errno>,
) -> T {
    if table::is_socket(fd) {
        cancellation_point();
    }
    on_socket(fd, kernel, body)
}

#[inline]
pub fn cancellation_point() {
    if !thread::is_shielded() {
        pthread_testcancel();
    }
}

/// A system call of our own: it passes by the shim, `errno` and cancellation.
#[inline]
pub unsafe fn system_call<const N: usize>(
    number: c_long,
    given: [usize; N],
) -> Result<usize, Errno> {
    let mut arguments = [0; 6];
    arguments[..N].copy_from_slice(&given);
    thread::check(thread::syscall(number, arguments))
}

pub unsafe fn borrow<'a, T>(pointer: *const T) -> Result<&'a T, Errno> {
    pointer.as_ref().ok_or(Errno::FAULT)
}

pub unsafe fn borrow_mut<'a, T>(pointer: *mut T) -> Result<&'a mut T, Errno> {
    pointer.as_mut().ok_or(Errno::FAULT)
}

#[inline]
pub unsafe fn slice<'a, T>(start: *const T, len: usize) -> Result<&'a [T], Errno> {
    match len {
        0 => Ok(&[]),
        _ if start.is_null() => Err(Errno::FAULT),
        _ => Ok(std::slice::from_raw_parts(start, len)),
    }
}

#[inline]
pub unsafe fn slice_mut<'a, T>(start: *mut T, len: usize) -> Result<&'a mut [T], Errno> {
    match len {
        0 => Ok(&mut []),
        _ if start.is_null() => Err(Errno::FAULT),
        _ => Ok(std::slice::from_raw_parts_mut(start, len)),
    }
}
