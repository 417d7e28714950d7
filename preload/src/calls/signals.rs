//! Wraps the program's signal handlers, so that none runs in the middle of a call to the shim.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

use fastsock_session::client::thread;
use libc::{SA_SIGINFO, SIG_DFL, SIG_ERR, SIG_IGN, sighandler_t, siginfo_t};

use super::aliases;
use crate::abi::errno::SavedErrno;
use crate::abi::real;
use crate::vfork::is_vfork_child;

/// A bit that is stored with a handler's address if the program asked for `SA_SIGINFO`.
const WANTS_INFO: usize = 1 << 63;
/// Synchronous signals. The running instruction causes them, so they cannot be deferred.
const FAULTS: [c_int; 7] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGILL,
    libc::SIGTRAP,
    libc::SIGSYS,
    libc::SIGABRT,
];

static HANDLERS: [AtomicUsize; 65] = [const { AtomicUsize::new(0) }; 65];

type Handler = unsafe extern "C-unwind" fn(c_int, *mut siginfo_t, *mut c_void);

fn wrapper() -> sighandler_t {
    dispatch as Handler as sighandler_t
}

unsafe extern "C-unwind" fn dispatch(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    if !thread::are_signals_deferred() {
        let handler = HANDLERS[signal as usize].load(Acquire) & !WANTS_INFO;
        // A handler that takes only the number never looks at the other two registers.
        return std::mem::transmute::<usize, Handler>(handler)(signal, info, context);
    }
    let (_errno, mut action) = (SavedErrno::now(), std::mem::zeroed());
    real::sigaction(signal, ptr::null(), &raw mut action);
    if action.sa_flags & libc::SA_RESETHAND != 0 && action.sa_sigaction == SIG_DFL {
        // `SA_RESETHAND` has removed the handler, but it has not run yet. Reinstall it for the
        // deferred delivery.
        action.sa_sigaction = wrapper();
        real::sigaction(signal, &raw const action, ptr::null_mut());
    }
    let resumed_mask = &raw mut (*context.cast::<libc::ucontext_t>()).uc_sigmask;
    thread::defer_signal(
        &*info,
        &mut *resumed_mask.cast(),
        action.sa_flags & libc::SA_RESTART != 0,
    );
}

fn handler_slot(signal: c_int) -> Option<&'static AtomicUsize> {
    HANDLERS.get(signal as usize).filter(|_| !FAULTS.contains(&signal))
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    let Some(slot) = handler_slot(signal) else { return real::sigaction(signal, new, old) };
    let (before, mut new) = (slot.load(Acquire), new.as_ref().copied());
    let needs_wrapping = |new: &&mut libc::sigaction| {
        ![SIG_DFL, SIG_IGN, wrapper()].contains(&new.sa_sigaction) && !is_vfork_child()
    };
    if let Some(new) = new.as_mut().filter(needs_wrapping) {
        slot.store(
            new.sa_sigaction | if new.sa_flags & SA_SIGINFO == 0 { 0 } else { WANTS_INFO },
            Release,
        );
        (new.sa_sigaction, new.sa_flags) = (wrapper(), new.sa_flags | SA_SIGINFO);
    }
    let outcome = real::sigaction(signal, new.as_ref().map_or(ptr::null(), ptr::from_ref), old);
    if let Some(old) = old.as_mut().filter(|old| outcome == 0 && old.sa_sigaction == wrapper()) {
        old.sa_sigaction = before & !WANTS_INFO;
        old.sa_flags &= if before & WANTS_INFO == 0 { !SA_SIGINFO } else { !0 };
    }
    outcome
}

aliases!(sigaction: __sigaction);

/// Runs `install` and then wraps the handler. The older calls such as `signal` do not go through
/// the shim's `sigaction`.
unsafe fn wrap_after(signal: c_int, install: impl FnOnce() -> sighandler_t) -> sighandler_t {
    let before = handler_slot(signal).map_or(0, |slot| slot.load(Acquire)) & !WANTS_INFO;
    let (old, mut action) = (install(), std::mem::zeroed::<libc::sigaction>());
    if old != SIG_ERR
        && real::sigaction(signal, ptr::null(), &raw mut action) == 0
        && ![SIG_DFL, SIG_IGN].contains(&action.sa_sigaction)
    {
        sigaction(signal, &raw const action, ptr::null_mut());
    }
    if old == wrapper() { before } else { old }
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn signal(
    number: c_int,
    handler: sighandler_t,
) -> sighandler_t {
    wrap_after(number, || real::signal(number, handler))
}

aliases!(signal: bsd_signal, ssignal);

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn sysv_signal(
    number: c_int,
    handler: sighandler_t,
) -> sighandler_t {
    wrap_after(number, || real::sysv_signal(number, handler))
}

aliases!(sysv_signal: __sysv_signal);

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn sigset(
    number: c_int,
    handler: sighandler_t,
) -> sighandler_t {
    wrap_after(number, || real::sigset(number, handler))
}
