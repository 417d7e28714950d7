//! A thread's signal mask.
#![allow(unsafe_code)]

use std::ffi::c_int;

use super::system_call::syscall;
use crate::seccomp;

/// The kernel's signal set: bit `n - 1` is signal `n`.
pub type SignalMask = u64;

pub(super) fn bit(signal: c_int) -> SignalMask {
    1 << (signal - 1)
}

pub(super) fn can_change() -> bool {
    seccomp::allows(&[libc::SYS_rt_sigprocmask])
}

/// Returns the earlier mask. Does nothing, and returns an empty one, unless [`can_change`].
pub(super) fn change(how: c_int, mask: SignalMask) -> SignalMask {
    let mut before: SignalMask = 0;
    let (new, old) = (&raw const mask as usize, &raw mut before as usize);
    if can_change() {
        // SAFETY: both pointers are to live masks of the size given.
        unsafe { syscall(libc::SYS_rt_sigprocmask, [how as usize, new, old, 8, 0, 0]) };
    }
    before
}
