//! net_tap announces each packet with a real-time signal, and reads none until its handler has run.

#![allow(unsafe_code)]

/// Blocks the signals on this thread and those that it starts, which they would wake needlessly.
/// Each lcore unblocks them for itself.
pub(crate) fn block_on_this_thread() {
    mask(libc::SIG_BLOCK);
    // SAFETY: no handler is involved. A full signal queue raises SIGIO, which would kill the
    // process.
    unsafe { libc::signal(libc::SIGIO, libc::SIG_IGN) };
}

pub(crate) fn unblock_on_this_thread() {
    mask(libc::SIG_UNBLOCK);
}

fn mask(how: i32) {
    // SAFETY: all zeros is an empty set, and only this thread's mask changes.
    unsafe {
        let mut set = std::mem::zeroed();
        for signal in libc::SIGRTMIN()..=libc::SIGRTMAX() {
            libc::sigaddset(&mut set, signal);
        }
        libc::pthread_sigmask(how, &set, std::ptr::null_mut());
    }
}
