//! A thread's dealings with signals and cancellation.
//!
//! Programs use sockets from handlers, and `longjmp` out of them. So a signal that arrives inside
//! a call is put off: it is blocked and raised again, the call gives up any wait and returns, and
//! the signal is let in once nothing is held.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_long};
use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64, compiler_fence};
use std::time::Duration;

use super::CallError;
use crate::Errno;

/// The kernel's signal set: bit `n - 1` is signal `n`.
pub type SignalMask = u64;

/// Atomics only because handlers share them with their thread.
struct State {
    depth: AtomicU32,
    defer_signal: AtomicU64,
    /// Those of them that the program has blocked, and let in only for the length of a `ppoll`.
    kept_blocked: AtomicU64,
    /// Some handler among those put off lacks `SA_RESTART`.
    interrupts: AtomicBool,
    /// The next sleep is to end at once.
    skips_sleep: AtomicBool,
    /// The `timespec` of the sleep that is about to begin. Putting a signal off zeroes it, which
    /// closes the gap between the last look and the system call.
    timeout: [AtomicI64; 2],
}

thread_local! {
    static STATE: State = const {
        State {
            depth: AtomicU32::new(0),
            defer_signal: AtomicU64::new(0),
            kept_blocked: AtomicU64::new(0),
            interrupts: AtomicBool::new(false),
            skips_sleep: AtomicBool::new(false),
            timeout: [AtomicI64::new(0), AtomicI64::new(0)],
        }
    };
}

struct SignalDeferral<'a>(&'a State, u32);

impl Drop for SignalDeferral<'_> {
    #[inline]
    fn drop(&mut self) {
        compiler_fence(SeqCst);
        self.0.depth.store(self.1, Relaxed);
        compiler_fence(SeqCst);
    }
}

/// Runs `call` with handlers put off, and then the handlers. They may never return, so the caller
/// must own nothing that needs dropping.
#[inline]
pub fn with_signals_deferred<T: Copy>(call: impl FnOnce() -> T) -> T {
    with_signals_deferred_under(None, call)
}

/// The same for a call that waits under `mask`, as `ppoll` does.
#[inline]
pub fn with_signals_deferred_under<T: Copy>(
    mask: Option<SignalMask>,
    call: impl FnOnce() -> T,
) -> T {
    STATE.with(|state| {
        let outer = state.depth.load(Relaxed);
        state.depth.store(outer + 1, Relaxed);
        compiler_fence(SeqCst);
        let shield = SignalDeferral(state, outer);
        let result = call();
        drop(shield);
        if state.defer_signal.load(Relaxed) != 0 && outer == 0 {
            let_in(state, mask);
        }
        result
    })
}

/// For a shield that spans calls, as around `fork`. Pair with [`end_deferral`].
pub fn begin_deferral() {
    STATE.with(|state| state.depth.fetch_add(1, SeqCst));
}

pub fn end_deferral() {
    STATE.with(|state| state.depth.fetch_sub(1, SeqCst));
    with_signals_deferred(|| ());
}

#[cold]
fn let_in(state: &State, mask: Option<SignalMask>) {
    state.interrupts.store(false, Relaxed);
    let defer_signal = state.defer_signal.swap(0, Relaxed) & !state.kept_blocked.swap(0, Relaxed);
    match mask {
        Some(mask) => {
            let usual = change_mask(libc::SIG_SETMASK, mask);
            change_mask(libc::SIG_SETMASK, usual & !defer_signal)
        }
        None => change_mask(libc::SIG_UNBLOCK, defer_signal),
    };
}

fn change_mask(how: c_int, mask: SignalMask) -> SignalMask {
    let mut before: SignalMask = 0;
    let (new, old) = (&raw const mask as usize, &raw mut before as usize);
    // SAFETY: both pointers are to live masks of the size given.
    unsafe { syscall(libc::SYS_rt_sigprocmask, [how as usize, new, old, 8, 0, 0]) };
    before
}

static IS_CONFINED: AtomicBool = AtomicBool::new(false);

/// The process has installed a seccomp filter. From now on, waiting makes only the system calls
/// that any filter allows to a program that waits: `ppoll`, `read`, `write` and `futex`.
pub fn confine() {
    IS_CONFINED.store(true, Relaxed);
}

pub fn is_confined() -> bool {
    IS_CONFINED.load(Relaxed)
}

pub fn are_signals_deferred() -> bool {
    STATE.with(|state| state.depth.load(Relaxed) > 0)
}

/// For a handler that found its thread shielded. `resumed_mask` is the mask in its context.
pub fn defer_signal(info: &libc::siginfo_t, resumed_mask: &mut SignalMask, restarts: bool) {
    let bit = 1 << (info.si_signo - 1);
    change_mask(libc::SIG_BLOCK, bit);
    STATE.with(|state| state.kept_blocked.fetch_or(*resumed_mask & bit, Relaxed));
    *resumed_mask |= bit;
    let (process, thread) = (rustix::process::getpid(), rustix::thread::gettid());
    let [process, thread] = [process, thread].map(|id| id.as_raw_nonzero().get() as usize);
    let arguments = [process, thread, info.si_signo as usize, ptr::from_ref(info) as usize, 0, 0];
    // SAFETY: `info` is the kernel's own record, and a thread may send itself any.
    unsafe { syscall(libc::SYS_rt_tgsigqueueinfo, arguments) };
    STATE.with(|state| {
        state.defer_signal.fetch_or(bit, Relaxed);
        state.interrupts.fetch_or(!restarts, Relaxed);
        state.timeout.iter().for_each(|field| field.store(0, Relaxed));
    });
}

/// For a handler that is not put off, and has changed what its thread waits for. The thread may
/// have had its last look already, and be about to sleep.
pub fn skip_next_sleep() {
    STATE.with(|state| {
        state.skips_sleep.store(true, Relaxed);
        state.timeout.iter().for_each(|field| field.store(0, Relaxed));
    });
}

/// `EINTR` or [`CallError::Restart`] if a handler is waiting to run.
pub fn check_signals() -> Result<(), CallError> {
    STATE.with(|state| match state.defer_signal.load(Relaxed) {
        0 => Ok(()),
        _ if state.interrupts.load(Relaxed) => Err(Errno::INTR.into()),
        _ => Err(CallError::Restart),
    })
}

/// Sleeps while `word` holds `value`. It may also return for no reason.
pub(super) fn sleep_on_futex(word: &AtomicU32, value: u32, timeout: Duration) {
    let (word, wait) = (word.as_ptr() as usize, libc::FUTEX_WAIT as usize);
    // SAFETY: the word and the timeout outlive the call.
    with_timeout(timeout, |timeout| unsafe {
        cancellable_syscall(libc::SYS_futex, [word, wait, value as usize, timeout, 0, 0])
    });
}

/// `ppoll`. Returns how many entries are ready.
pub(super) fn sleep_on_fds(
    fds: &mut [libc::pollfd],
    timeout: Duration,
    mask: Option<SignalMask>,
) -> Result<usize, Errno> {
    let mask = mask.as_ref().map_or(0, |mask| ptr::from_ref(mask) as usize);
    let (entries, count) = (fds.as_mut_ptr() as usize, fds.len());
    // SAFETY: the entries, the timeout and the mask outlive the call.
    let ready = with_timeout(timeout, |timeout| unsafe {
        cancellable_syscall(libc::SYS_ppoll, [entries, count, timeout, mask, 8, 0])
    });
    check(ready)
}

fn with_timeout(timeout: Duration, sleep: impl FnOnce(usize) -> isize) -> isize {
    STATE.with(|state| {
        let timeout = super::timespec(timeout);
        state.timeout[0].store(timeout.tv_sec, Relaxed);
        state.timeout[1].store(timeout.tv_nsec, Relaxed);
        compiler_fence(SeqCst);
        if check_signals().is_err() || state.skips_sleep.load(Relaxed) {
            state.skips_sleep.store(false, Relaxed);
            return -(libc::EINTR as isize);
        }
        sleep(state.timeout.as_ptr() as usize)
    })
}

unsafe extern "C-unwind" {
    fn pthread_setcanceltype(kind: c_int, before: *mut c_int) -> c_int;
}

/// A cancellation point. `pthread_cancel` can unwind from any instruction in here, so this must
/// stay a function of its own with nothing to drop.
#[inline(never)]
unsafe fn cancellable_syscall(number: c_long, arguments: [usize; 6]) -> isize {
    const ASYNCHRONOUS: c_int = 1;
    let mut before = 0;
    // SAFETY: the caller vouches for the arguments, and holds no lock.
    unsafe {
        pthread_setcanceltype(ASYNCHRONOUS, &raw mut before);
        let result = syscall(number, arguments);
        pthread_setcanceltype(before, &raw mut before);
        result
    }
}

/// The result of [`syscall`].
#[inline]
pub fn check(result: isize) -> Result<usize, Errno> {
    match result {
        -4095..0 => Err(Errno::from_raw_os_error(-result as i32)),
        _ => Ok(result as usize),
    }
}

/// A system call that passes by the C library, and so by the shim, `errno` and cancellation.
///
/// # Safety
/// The arguments must be valid for that call.
#[inline(always)]
pub unsafe fn syscall(number: c_long, arguments: [usize; 6]) -> isize {
    let result;
    // SAFETY: this is x86-64 Linux's calling convention; the rest is up to the caller.
    unsafe {
        std::arch::asm!(
            "syscall",
            inlateout("rax") number as isize => result,
            in("rdi") arguments[0], in("rsi") arguments[1], in("rdx") arguments[2],
            in("r10") arguments[3], in("r8") arguments[4], in("r9") arguments[5],
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
}
