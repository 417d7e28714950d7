//! Calls from signal handlers.
//!
//! This library does not wrap the program's signal handlers, so one can run at any instruction. A
//! thread is marked as busy while it uses its worker, and never waits for a peer while marked. A
//! handler that finds the mark must not touch the worker. Its call is refused or, if it closes
//! something, is deferred until the interrupted work ends.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicUsize, compiler_fence};

use fastsock_session::Errno;

const MAX_DEFERRED: usize = 256;
/// The kernel puts at least this much between a handler's stack and the code that it interrupts:
/// the red zone, a `ucontext`, a `siginfo` and the FPU's state.
const MIN_SIGNAL_FRAME: usize = 1024;

/// A call that closes something. It is a value so that it can be deferred.
#[derive(Clone, Copy)]
pub(crate) enum Closing {
    /// Closes the session or epoll set with this handle.
    Session(u32),
    SessionWithReset(u32),
    Worker,
    App,
}

/// One thread's state. The fields are atomic only because signal handlers share them with the
/// thread.
struct State {
    /// The stack address of the work under way, or 0.
    busy_at: AtomicUsize,
    deferred_count: AtomicUsize,
    deferred: [Cell<Closing>; MAX_DEFERRED],
}

thread_local! {
    static STATE: State = const {
        State {
            busy_at: AtomicUsize::new(0),
            deferred_count: AtomicUsize::new(0),
            deferred: [const { Cell::new(Closing::Session(0)) }; MAX_DEFERRED],
        }
    };
}

/// Proof that nothing else in this thread is using a worker or one of the library's locks.
pub(crate) struct Exclusive<'a>(&'a State);

impl Drop for Exclusive<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.mark(0);
    }
}

/// Runs `work`, and then `close` for each close that was deferred in the meantime. Fails with
/// `EDEADLK` if called from a signal handler that has interrupted other work.
#[inline]
pub(crate) fn exclusively<T>(
    work: impl FnOnce(&mut Exclusive) -> Result<T, Errno>,
    close: impl Fn(Closing, &mut Exclusive) -> Result<(), Errno>,
) -> Result<T, Errno> {
    STATE.with(|state| {
        let outcome = work(&mut state.enter().ok_or(Errno::DEADLK)?);
        if state.deferred_count.load(Relaxed) != 0 {
            state.run_deferred(close);
        }
        outcome
    })
}

/// Queues `closing` until the interrupted work ends. Fails with `EDEADLK` if the queue is full.
pub(crate) fn defer(closing: Closing) -> Result<(), Errno> {
    STATE.with(|state| {
        let one_more = |count| (count < MAX_DEFERRED).then_some(count + 1);
        let index = state.deferred_count.fetch_update(SeqCst, SeqCst, one_more);
        index.map(|index| state.deferred[index].set(closing)).map_err(|_| Errno::DEADLK)
    })
}

impl State {
    #[inline]
    fn enter(&self) -> Option<Exclusive<'_>> {
        let (local, busy_at) = (0u8, self.busy_at.load(Relaxed));
        let here = ptr::from_ref(&local).addr();
        if busy_at != 0 && is_interrupting(busy_at, here) {
            return None;
        }
        self.mark(here);
        Some(Exclusive(self))
    }

    #[inline]
    fn mark(&self, address: usize) {
        compiler_fence(SeqCst);
        self.busy_at.store(address, Relaxed);
        compiler_fence(SeqCst);
    }

    #[cold]
    fn run_deferred(&self, close: impl Fn(Closing, &mut Exclusive) -> Result<(), Errno>) {
        while self.deferred_count.load(Relaxed) != 0
            && let Some(mut exclusive) = self.enter()
        {
            let mut done = 0;
            // Further handlers may add to the list meanwhile.
            while self.deferred_count.compare_exchange(done, 0, SeqCst, SeqCst).is_err() {
                let _has_no_caller_to_tell = close(self.deferred[done].get(), &mut exclusive);
                done += 1;
            }
        }
    }
}

/// Whether this thread is in a signal handler that interrupted the work at `busy_at`. If not, a
/// handler has left that work by `longjmp`, and it will never resume.
#[cold]
fn is_interrupting(busy_at: usize, here: usize) -> bool {
    let mut stack = libc::stack_t { ss_sp: ptr::null_mut(), ss_flags: 0, ss_size: 0 };
    // SAFETY: this changes nothing, and writes only to `stack`.
    unsafe { libc::sigaltstack(ptr::null(), &raw mut stack) };
    here + MIN_SIGNAL_FRAME < busy_at || stack.ss_flags & libc::SS_ONSTACK != 0
}
