//! Where a connection's time goes, for `TCP_INFO`.

use fastsock_session::Limit;

use super::rtt::{MICROSECOND, MILLISECOND, Rtt};
use super::sequence::{SequenceSpace, Wait};
use crate::util::time::Instant;

/// An ACK is overdue this long after two round trips.
const PATIENCE: u64 = 10 * MILLISECOND;

/// What ended a connection's last turn.
#[derive(Clone, Copy)]
pub struct Limitation {
    limit: Limit,
    /// From then on an ACK is overdue, and the wait is for a loss to be found.
    until: Instant,
}

impl Limitation {
    #[inline]
    pub fn new(limit: Limit, seq: &SequenceSpace, rtt: &Rtt) -> Self {
        let until = match seq.wait(None) {
            Wait::Acknowledgement(since) if limit != Limit::Application && rtt.srtt > 0 => {
                since.plus_nanos(2 * rtt.srtt + PATIENCE)
            }
            _ => Instant::NEVER,
        };
        Self { limit, until }
    }
}

/// The nanoseconds spent under each limit.
#[derive(Clone, Copy)]
pub struct Limits {
    spent: [u64; Limit::COUNT],
    current: Limitation,
    since: Instant,
}

impl Limits {
    pub fn new(now: Instant) -> Self {
        let current = Limitation { limit: Limit::Application, until: Instant::NEVER };
        Self { spent: [0; _], current, since: now }
    }

    #[inline]
    pub fn enter(&mut self, now: Instant, limitation: Limitation) {
        let overdue = now.nanos_since(self.current.until.max(self.since));
        self.spent[self.current.limit as usize] += now.nanos_since(self.since) - overdue;
        self.spent[Limit::Recovery as usize] += overdue;
        (self.current, self.since) = (limitation, now);
    }

    /// Up to `now`, or else to the last turn.
    pub fn micros(mut self, now: Option<Instant>) -> [u64; Limit::COUNT] {
        self.enter(now.unwrap_or(self.since), self.current);
        self.spent.map(|nanos| nanos / MICROSECOND)
    }
}
