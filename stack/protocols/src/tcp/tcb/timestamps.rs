//! The timestamp option (RFC 7323 §3 to §5), on a clock of about a millisecond.

use crate::tcp::segment::Timestamp;
use crate::util::time::Instant;

const TICK_BITS: u32 = 20;

#[derive(Clone, Copy, Debug)]
pub struct Timestamps {
    /// Secret, so that the clock tells nothing (§7.1), and the same for every connection between
    /// the same ends, so that it never goes back for them.
    offset: u32,
    /// TS.Recent.
    recent: u32,
}

fn ticks(now: Instant) -> u32 {
    (now.as_nanos() >> TICK_BITS) as u32
}

impl Timestamps {
    /// `first` is the peer's.
    pub fn new(offset: u32, first: Timestamp) -> Self {
        Self { offset, recent: first.value }
    }

    /// Carries on from a stamp of ours that was made at `now`.
    pub fn resume(now: Instant, last: Timestamp) -> Self {
        Self { offset: last.value.wrapping_sub(ticks(now)), recent: last.echo }
    }

    #[inline]
    pub fn stamp(&self, now: Instant) -> Timestamp {
        Timestamp { value: ticks(now).wrapping_add(self.offset), echo: self.recent }
    }

    /// By how many ticks the peer's stamp is newer than the one that we echo.
    #[inline]
    pub fn lead_of(&self, stamp: Timestamp) -> i32 {
        stamp.value.wrapping_sub(self.recent) as i32
    }

    #[inline]
    pub fn remember(&mut self, stamp: Timestamp) {
        self.recent = stamp.value;
    }

    /// The latest time at which the segment that `stamp` echoes can have left.
    #[inline]
    pub fn echoed_time(&self, now: Instant, stamp: Timestamp) -> Option<Instant> {
        let age = self.stamp(now).value.wrapping_sub(stamp.echo);
        let tick = (now.as_nanos() >> TICK_BITS).checked_sub(age.into())?;
        Some(Instant::from_nanos(((tick + 1) << TICK_BITS) - 1))
    }
}
