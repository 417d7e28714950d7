//! Telling the child of a `vfork` from its parent, whose memory it shares.

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rustix::process::Pid;

thread_local! {
    /// The process that this thread was in when it last called `vfork`.
    static VFORKED_FROM: Cell<Option<Pid>> = const { Cell::new(None) };
}

/// Spares most programs a look at thread-local storage in every call.
static HAS_VFORKED: AtomicBool = AtomicBool::new(false);

/// Whether this runs in its parent's memory, where it must leave the table alone.
#[inline]
pub fn is_vfork_child() -> bool {
    HAS_VFORKED.load(Relaxed)
        && VFORKED_FROM.get().is_some_and(|parent| {
            let is_child = rustix::process::getpid() != parent;
            VFORKED_FROM.set(is_child.then_some(parent));
            is_child
        })
}

/// For just before a `vfork`.
pub fn note_parent() {
    if !is_vfork_child() {
        HAS_VFORKED.store(true, Relaxed);
        VFORKED_FROM.set(Some(rustix::process::getpid()));
    }
}

/// For the child of a true fork, whose memory is its own.
pub fn forget_parent() {
    VFORKED_FROM.set(None);
}
