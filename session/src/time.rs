//! Conversion to the kernel's time format, and the clocks.

pub(crate) fn timespec(duration: std::time::Duration) -> rustix::fs::Timespec {
    let tv_sec = duration.as_secs().try_into().unwrap_or(i64::MAX);
    rustix::fs::Timespec { tv_sec, tv_nsec: duration.subsec_nanos().into() }
}

/// The monotonic clock in milliseconds. It is cheap to read, and accurate to a few milliseconds.
pub(crate) fn coarse_now_ms() -> i64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::MonotonicCoarse);
    now.tv_sec * 1000 + now.tv_nsec / 1_000_000
}

/// The real-time clock, in nanoseconds since 1970.
pub fn wall_clock() -> u64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Realtime);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}
