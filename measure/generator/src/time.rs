//! The generator's time.

use std::time::Duration;

/// Nanoseconds on a clock that all lcores share.
pub type Nanos = u64;

pub const MILLISECOND: Nanos = 1_000_000;
/// A span so long that it never ends, and yet can be added to a time without overflow.
pub const LONGEST_SPAN: Nanos = 1 << 60;

pub fn nanos(span: Duration) -> Nanos {
    span.as_nanos().min(LONGEST_SPAN.into()) as Nanos
}
