//! Letting another thread or process finish a short step.

use std::sync::atomic::AtomicU32;

use rustix::thread::futex;

use crate::seccomp;

pub(crate) fn yield_now() {
    if seccomp::allows(&[libc::SYS_sched_yield]) { rustix::thread::sched_yield() } else { sleep() }
}

/// Sleeps for 100 µs on a futex. The C library's sleep is a cancellation point, and some seccomp filters
/// forbid `nanosleep`.
pub(crate) fn sleep() {
    let pause = futex::Timespec { tv_sec: 0, tv_nsec: 100_000 };
    let _ = futex::wait(&AtomicU32::new(0), futex::Flags::PRIVATE, 0, Some(&pause));
}
