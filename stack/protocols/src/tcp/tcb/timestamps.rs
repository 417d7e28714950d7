//! The timestamp option (RFC 7323 §3 to §5), on a clock of about a millisecond.

use crate::tcp::segment::Timestamp;
use crate::util::time::Instant;

const TICK_BITS: u32 = 20;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Timestamps {
    /// Added to our clock. It is secret, so that timestamps reveal nothing (§7.1). It is the same
    /// for all connections with the same addresses and ports, so that their clock never goes back.
    offset: u32,
    /// The peer's timestamp that we echo.
    ts_recent: u32,
}

fn ticks(now: Instant) -> u32 {
    (now.as_nanos() >> TICK_BITS) as u32
}

impl Timestamps {
    /// `first` is the timestamp option of the peer's SYN.
    pub(crate) fn new(offset: u32, first: Timestamp) -> Self {
        Self { offset, ts_recent: first.tsval }
    }

    /// Rebuilds the state from the option `last`, which we sent at `now`.
    pub(crate) fn resume(now: Instant, last: Timestamp) -> Self {
        Self { offset: last.tsval.wrapping_sub(ticks(now)), ts_recent: last.tsecr }
    }

    #[inline]
    pub(crate) fn stamp(&self, now: Instant) -> Timestamp {
        Timestamp { tsval: ticks(now).wrapping_add(self.offset), tsecr: self.ts_recent }
    }

    /// By how many ticks the peer's `stamp` is newer than `ts_recent`. Negative if it is older.
    #[inline]
    pub(crate) fn lead_of(&self, stamp: Timestamp) -> i32 {
        stamp.tsval.wrapping_sub(self.ts_recent) as i32
    }

    #[inline]
    pub(crate) fn remember(&mut self, stamp: Timestamp) {
        self.ts_recent = stamp.tsval;
    }

    /// The latest time at which we can have sent the segment that `stamp` echoes.
    #[inline]
    pub(crate) fn echoed_time(&self, now: Instant, stamp: Timestamp) -> Option<Instant> {
        let age = self.stamp(now).tsval.wrapping_sub(stamp.tsecr);
        let tick = (now.as_nanos() >> TICK_BITS).checked_sub(age.into())?;
        Some(Instant::from_nanos(((tick + 1) << TICK_BITS) - 1))
    }
}
