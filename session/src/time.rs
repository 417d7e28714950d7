//! Conversion to the kernel's time format, and a cheap clock.

pub(crate) fn timespec(duration: std::time::Duration) -> rustix::fs::Timespec {
    let tv_sec = duration.as_secs().try_into().unwrap_or(i64::MAX);
    rustix::fs::Timespec { tv_sec, tv_nsec: duration.subsec_nanos().into() }
}

/// The monotonic clock in milliseconds. It is cheap to read, and accurate to a few milliseconds.
pub(crate) fn coarse_now_ms() -> i64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::MonotonicCoarse);
    now.tv_sec * 1000 + now.tv_nsec / 1_000_000
}
