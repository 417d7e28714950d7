//! What every call does on entry and exit: signal deferral, restarts and cancellation.

use std::ffi::c_int;

use fastsock_session::Errno;
use fastsock_session::client::thread::{self, SignalMask, Thread};
use fastsock_session::client::{ANSWER_TIMEOUT, CallError, Socket, take_daemon_timeout};

use crate::abi::errno::{errno_cell, with_errno_saved};
use crate::fd::lookup::Peeked;
use crate::fd::table;
use crate::{restart, settings, tls};

/// How the body of a call ends without a result.
#[derive(Clone, Copy)]
pub(crate) enum EarlyExit {
    /// An errno that is passed to the program unchanged. It may come from a file, so it can have
    /// any value.
    Errno(Errno),
    Session(CallError),
    /// The descriptor belongs to the kernel, or has just moved there, so the call must go to the
    /// kernel.
    InKernel,
}

impl From<Errno> for EarlyExit {
    #[inline]
    fn from(errno: Errno) -> Self {
        Self::Errno(errno)
    }
}

impl From<CallError> for EarlyExit {
    #[inline]
    fn from(error: CallError) -> Self {
        Self::Session(error)
    }
}

unsafe extern "C-unwind" {
    safe fn pthread_testcancel();
}

/// Runs `body` with signals deferred, and repeats it if it asks for a restart. Runs `kernel` if
/// `body` returns [`EarlyExit::InKernel`]. A handler may `longjmp` out of this function, so the
/// caller must own nothing that needs dropping.
#[inline(always)]
pub(crate) fn call_under<T: Copy + From<i8>>(
    mask: Option<SignalMask>,
    kernel: impl FnOnce() -> T,
    body: impl FnMut() -> Result<T, EarlyExit>,
) -> T {
    call_in(Thread::current(), mask, kernel, body)
}

#[inline(always)]
fn call_in<T: Copy + From<i8>>(
    thread: Thread,
    mask: Option<SignalMask>,
    kernel: impl FnOnce() -> T,
    mut body: impl FnMut() -> Result<T, EarlyExit>,
) -> T {
    let errno = errno_cell();
    let before = errno.get();
    loop {
        #[expect(clippy::redundant_closure, reason = "a call through `&mut body` is not inlined")]
        let outcome = thread.with_signals_deferred(
            mask,
            #[inline(always)]
            || body(),
        );
        errno.set(before);
        match outcome.map_err(next_step) {
            Ok(value) => return value,
            Err(Step::Repeat) => {}
            Err(Step::UseKernel) => return kernel(),
            Err(Step::Fail(error)) => {
                errno.set(error.raw_os_error());
                return T::from(-1);
            }
        }
    }
}

/// What follows an [`EarlyExit`].
enum Step {
    Repeat,
    UseKernel,
    Fail(Errno),
}

#[inline(never)]
fn next_step(exit: EarlyExit) -> Step {
    match exit {
        EarlyExit::InKernel => Step::UseKernel,
        // The gate repeats the call itself, once the handler has run.
        EarlyExit::Session(CallError::Restart) if !thread::are_signals_deferred() => {
            if thread::is_interrupted() {
                Step::Fail(Errno::RESTART)
            } else {
                Step::Repeat
            }
        }
        EarlyExit::Session(CallError::Dormant) => {
            with_errno_saved(restart::reopen_listeners);
            Step::Repeat
        }
        EarlyExit::Session(CallError::Errno(Errno::KEYREJECTED)) => {
            with_errno_saved(tls::explain_refused_certificate);
            Step::Fail(Errno::KEYREJECTED)
        }
        EarlyExit::Errno(Errno::TIMEDOUT)
        | EarlyExit::Session(CallError::Errno(Errno::TIMEDOUT)) => {
            with_errno_saved(explain_timeout);
            Step::Fail(Errno::TIMEDOUT)
        }
        EarlyExit::Session(error) => Step::Fail(error.errno()),
        EarlyExit::Errno(errno) => Step::Fail(errno),
    }
}

#[cold]
fn explain_timeout() {
    if take_daemon_timeout() {
        let seconds = ANSWER_TIMEOUT.as_secs();
        settings::warn(format_args!(
            "the daemon has not answered for {seconds} s, so a call has failed: continue the daemon if it is \
             stopped, or restart it"
        ));
    }
}

#[inline(always)]
pub(crate) fn call<T: Copy + From<i8>>(
    kernel: impl FnOnce() -> T,
    body: impl FnMut() -> Result<T, EarlyExit>,
) -> T {
    call_under(None, kernel, body)
}

/// Runs `body` if `fd` is a session, and `kernel` otherwise.
///
/// This is always inlined so that the kernel path is a tail call. Where the kernel clears the
/// return predictor, each frame left to return through costs a misprediction.
#[inline(always)]
pub(crate) fn on_socket<T: Copy + From<i8>>(
    fd: c_int,
    kernel: impl FnOnce() -> T,
    body: impl FnMut(&Socket) -> Result<T, EarlyExit>,
) -> T {
    if table::is_socket(fd) { call_on_socket::<false, T>(fd, kernel, body) } else { kernel() }
}

/// [`on_socket`] for a call that is a cancellation point even when it need not wait.
#[inline(always)]
pub(crate) fn on_socket_cancellable<T: Copy + From<i8>>(
    fd: c_int,
    kernel: impl FnOnce() -> T,
    body: impl FnMut(&Socket) -> Result<T, EarlyExit>,
) -> T {
    if table::is_socket(fd) { call_on_socket::<true, T>(fd, kernel, body) } else { kernel() }
}

/// [`on_socket_cancellable`] for a call that has a short path. `short` gets the session without a
/// reference, and returns `None` to leave the call to `body`.
#[inline(always)]
pub(crate) fn on_socket_short(
    fd: c_int,
    kernel: impl FnOnce() -> isize,
    short: impl FnOnce(Peeked) -> Option<usize>,
    body: impl FnMut(&Socket) -> Result<isize, EarlyExit>,
) -> isize {
    if table::is_socket(fd) { call_short(fd, kernel, short, body) } else { kernel() }
}

/// A short path does not call the C library, and so leaves `errno` alone.
#[inline(never)]
fn call_short(
    fd: c_int,
    kernel: impl FnOnce() -> isize,
    short: impl FnOnce(Peeked) -> Option<usize>,
    body: impl FnMut(&Socket) -> Result<isize, EarlyExit>,
) -> isize {
    let thread = Thread::current();
    if !thread.are_signals_deferred() {
        pthread_testcancel();
    }
    let count = thread.with_signals_deferred(
        None,
        #[inline(always)]
        || short(Peeked::at(fd)?),
    );
    count.map_or_else(|| call_on_socket::<false, _>(fd, kernel, body), |count| count as isize)
}

#[inline(never)]
fn call_on_socket<const IS_CANCELLABLE: bool, T: Copy + From<i8>>(
    fd: c_int,
    kernel: impl FnOnce() -> T,
    mut body: impl FnMut(&Socket) -> Result<T, EarlyExit>,
) -> T {
    let thread = Thread::current();
    if IS_CANCELLABLE && !thread.are_signals_deferred() {
        pthread_testcancel();
    }
    call_in(
        thread,
        None,
        kernel,
        #[inline(always)]
        || body(&table::socket(fd).ok_or(EarlyExit::InKernel)?),
    )
}

#[inline]
pub(crate) fn cancellation_point() {
    if !thread::are_signals_deferred() {
        pthread_testcancel();
    }
}
