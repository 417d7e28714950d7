//! Deferred signals that the kernel cannot be asked to deliver again. The thread keeps them, and calls
//! their handlers itself at the end of the call.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicUsize, compiler_fence};
use std::{mem, ptr};

use super::signal_mask::{self, SignalMask};

/// A signal is blocked while it is held, so this limits the different signals during one call.
const CAPACITY: usize = 32;
/// The kernel's first real-time signal. Those below it are merged while they are pending.
const FIRST_QUEUED: c_int = 32;

pub type SignalHandler = unsafe extern "C-unwind" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// What the program has given to `sigaction`.
#[derive(Clone, Copy)]
pub struct SignalAction {
    pub handler: SignalHandler,
    pub mask: SignalMask,
    pub flags: c_int,
}

/// The part of a `siginfo_t` that the kernel fills in.
type Info = [u64; 6];

#[derive(Clone, Copy)]
struct Held {
    number: c_int,
    info: Info,
    action: SignalAction,
}

thread_local! {
    static HELD: [Cell<Option<Held>>; CAPACITY] = const { [const { Cell::new(None) }; CAPACITY] };
    /// Atomic, because one handler may interrupt another.
    static COUNT: AtomicUsize = const { AtomicUsize::new(0) };
}

pub(super) fn hold(info: &libc::siginfo_t, action: SignalAction) {
    // SAFETY: `Info` is shorter than `siginfo_t`, and no more aligned.
    let (number, info) = (info.si_signo, unsafe { ptr::from_ref(info).cast::<Info>().read() });
    HELD.with(|all| {
        let mut earlier = all.iter().take(COUNT.with(|it| it.load(SeqCst))).filter_map(Cell::get);
        if (number >= FIRST_QUEUED || earlier.all(|held| held.number != number))
            && let Some(place) = all.get(COUNT.with(|it| it.fetch_add(1, SeqCst)))
        {
            place.set(Some(Held { number, info, action }));
        }
    });
}

pub(super) fn is_empty() -> bool {
    COUNT.with(|it| it.load(SeqCst)) == 0
}

/// Calls each handler as the kernel would if the thread's mask were `mask_for` that signal. The caller
/// must then set the mask. If a handler does not return, the later signals are lost, as on Linux.
pub(super) fn run_handlers(mask_for: impl Fn(c_int) -> SignalMask) {
    // A handler that runs between these two steps and makes a call empties the list itself.
    let all = HELD.with(|all| all.each_ref().map(Cell::get));
    compiler_fence(SeqCst);
    let count = COUNT.with(|it| it.swap(0, SeqCst));
    for &Held { number, info, action } in all.iter().take(count).flatten() {
        let own = if action.flags & libc::SA_NODEFER == 0 { signal_mask::bit(number) } else { 0 };
        signal_mask::change(libc::SIG_SETMASK, mask_for(number) | action.mask | own);
        // SAFETY: all zeros is valid for both structures, and the handler is the program's for this
        // signal. Nothing resumes the context, so `getcontext` returns once.
        unsafe {
            let (mut whole, mut context): (libc::siginfo_t, libc::ucontext_t) = mem::zeroed();
            (&raw mut whole).cast::<Info>().write(info);
            if signal_mask::can_change() {
                libc::getcontext(&raw mut context);
            }
            (&raw mut context.uc_sigmask).cast::<SignalMask>().write(mask_for(number));
            (action.handler)(number, &raw mut whole, (&raw mut context).cast());
        }
    }
}
