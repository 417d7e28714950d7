//! The way into and out of every call: signals put off, restarts and cancellation.

use std::ffi::c_int;

use fastsock_session::Errno;
use fastsock_session::client::thread::{self, SignalMask};
use fastsock_session::client::{DORMANT, Socket};

use crate::errno::{errno, fail, quietly, set_errno};
use crate::{restart, table, tls};

/// Not an error: the descriptor is the kernel's, or has just become so, and the call goes there.
pub const IN_KERNEL: Errno = Errno::REMCHG;

unsafe extern "C-unwind" {
    safe fn pthread_testcancel();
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
            Err(Errno::KEYREJECTED) => {
                quietly(tls::explain_refused_certificate);
                fail(Errno::KEYREJECTED)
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

/// A kernel descriptor's call ends in a jump. Where the kernel clears the return predictor, each
/// frame that is left to return through costs a misprediction.
#[inline(always)]
pub fn on_socket<T: Copy + From<i8>>(
    fd: c_int,
    kernel: impl FnOnce() -> T,
    body: impl FnMut(&Socket) -> Result<T, Errno>,
) -> T {
    if table::is_socket(fd) { call_on_socket(fd, kernel, body) } else { kernel() }
}

/// [`on_socket`] for a call that is a cancellation point even when it need not wait.
#[inline(always)]
pub fn on_socket_cancellable<T: Copy + From<i8>>(
    fd: c_int,
    kernel: impl FnOnce() -> T,
    body: impl FnMut(&Socket) -> Result<T, Errno>,
) -> T {
    if !table::is_socket(fd) {
        return kernel();
    }
    cancellation_point();
    call_on_socket(fd, kernel, body)
}

#[inline(never)]
fn call_on_socket<T: Copy + From<i8>>(
    fd: c_int,
    kernel: impl FnOnce() -> T,
    mut body: impl FnMut(&Socket) -> Result<T, Errno>,
) -> T {
    call(kernel, || body(&table::socket(fd).ok_or(IN_KERNEL)?))
}

#[inline]
pub fn cancellation_point() {
    if !thread::is_shielded() {
        pthread_testcancel();
    }
}
