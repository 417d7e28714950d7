//! Accounts for a connection's time by what kept it from sending more, for `TCP_INFO`.

use fastsock_session::Limit;

use super::rtt::{MICROSECOND, MILLISECOND, Rtt};
use super::sequence::{SequenceSpace, Wait};
use crate::util::time::Instant;

/// An ACK counts as overdue after two round trips plus this margin.
const OVERDUE_MARGIN: u64 = 10 * MILLISECOND;

/// The limit that stopped the sending in a connection's last turn.
#[derive(Clone, Copy)]
pub(crate) struct CurrentLimit {
    limit: Limit,
    /// When an ACK becomes overdue. The time after that is counted as loss recovery.
    until: Instant,
}

impl CurrentLimit {
    #[inline]
    pub(crate) fn new(limit: Limit, seq: &SequenceSpace, rtt: &Rtt) -> Self {
        let until = match seq.wait(None) {
            Wait::Acknowledgement(since) if limit != Limit::Application && rtt.srtt > 0 => {
                since.plus_nanos(2 * rtt.srtt + OVERDUE_MARGIN)
            }
            _ => Instant::NEVER,
        };
        Self { limit, until }
    }
}

/// The nanoseconds spent under each limit.
#[derive(Clone, Copy)]
pub(crate) struct LimitTimes {
    spent: [u64; Limit::COUNT],
    current: CurrentLimit,
    since: Instant,
}

impl LimitTimes {
    pub(crate) fn new(now: Instant) -> Self {
        let current = CurrentLimit { limit: Limit::Application, until: Instant::NEVER };
        Self { spent: [0; _], current, since: now }
    }

    #[inline]
    pub(crate) fn enter(&mut self, now: Instant, next: CurrentLimit) {
        let overdue = now.nanos_since(self.current.until.max(self.since));
        self.spent[self.current.limit as usize] += now.nanos_since(self.since) - overdue;
        self.spent[Limit::Recovery as usize] += overdue;
        (self.current, self.since) = (next, now);
    }

    /// The microseconds under each limit, up to `now` if given, or else up to the last turn.
    pub(crate) fn micros(mut self, now: Option<Instant>) -> [u64; Limit::COUNT] {
        self.enter(now.unwrap_or(self.since), self.current);
        self.spent.map(|nanos| nanos / MICROSECOND)
    }
}
