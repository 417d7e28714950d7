//! Why queued bytes may wait although the congestion window is open: Nagle's algorithm, `TCP_CORK`,
//! and a zero window, for which the persist timer sends probes.

use fastsock_session::Options;

use super::rtt::{MILLISECOND, SECOND};
use crate::tcp::segment::Seq;
use crate::util::time::Instant;

/// The longest that `TCP_CORK` holds data back (tcp(7)).
const CORK_LIMIT: u64 = 200 * MILLISECOND;
const MAX_PROBE_INTERVAL: u64 = 60 * SECOND;

/// What the program wants of the sending side.
#[derive(Clone, Copy)]
pub(crate) struct SendOptions<'a> {
    pub options: &'a Options,
    /// Send a FIN after what is queued.
    pub finish: bool,
    /// A reset follows this turn, so pacing is skipped: data that it held back would never be sent.
    pub is_aborting: bool,
    pub tail: Tail,
}

/// What the program's last writes ask for a partial segment at the end of the bytes to send.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tail {
    Nagle,
    /// `MSG_MORE`, which acts as a cork.
    AwaitsMore,
    /// `MSG_EOR`, with later bytes behind it. Nothing can join the segment, so it need not wait.
    EndsRecord,
}

pub(crate) struct NaglePersist {
    /// The end of the last segment smaller than the MSS, until it is acknowledged.
    partial_end: Option<Seq>,
    cork: Cork,
    probing: Option<PersistTimer>,
}

#[derive(Clone, Copy)]
enum Cork {
    Empty,
    Until(Instant),
    /// The time is up, or the program has pushed. Nothing is held until the queue has been sent.
    Expired,
}

struct PersistTimer {
    since: Instant,
    next_at: Instant,
    interval: u64,
}

impl NaglePersist {
    pub(crate) fn new() -> Self {
        Self { partial_end: None, cork: Cork::Empty, probing: None }
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Instant {
        let uncork_at = if let Cork::Until(at) = self.cork { at } else { Instant::NEVER };
        self.probing.as_ref().map_or(uncork_at, |probing| probing.next_at.min(uncork_at))
    }

    pub(crate) fn probing_since(&self) -> Option<Instant> {
        self.probing.as_ref().map(|probing| probing.since)
    }

    /// Drops state that an ACK or the time has made stale. Called at the start of each turn.
    #[inline]
    pub(crate) fn catch_up(&mut self, now: Instant, snd_una: Seq) {
        self.partial_end.take_if(|end| *end - snd_una <= 0);
        if matches!(self.cork, Cork::Until(at) if at <= now) {
            self.cork = Cork::Expired;
        }
    }

    /// Whether the last, partial segment of the queue must wait (RFC 9293 §3.7.4).
    #[inline]
    pub(crate) fn holds_tail(&mut self, now: Instant, send_options: SendOptions) -> bool {
        if send_options.finish
            || send_options.tail == Tail::EndsRecord
            || matches!(self.cork, Cork::Expired)
        {
            return false;
        }
        if !send_options.options.cork && send_options.tail != Tail::AwaitsMore {
            return self.holds_for_nagle(send_options.options);
        }
        if let Cork::Empty = self.cork {
            self.cork = Cork::Until(now.plus_nanos(CORK_LIMIT));
        }
        true
    }

    /// Linux's variant of Nagle's algorithm: wait only for an earlier partial segment's ACK.
    #[inline]
    pub(crate) fn holds_for_nagle(&self, options: &Options) -> bool {
        !options.no_delay && self.partial_end.is_some()
    }

    #[inline]
    pub(crate) fn is_steady(&self) -> bool {
        matches!(self.cork, Cork::Empty) && self.probing.is_none()
    }

    pub(crate) fn push(&mut self) {
        self.cork = Cork::Expired;
    }

    #[inline]
    pub(crate) fn sent_partial(&mut self, end: Seq) {
        self.partial_end = Some(end);
    }

    #[inline]
    pub(crate) fn sent_all(&mut self) {
        self.cork = Cork::Empty;
    }

    /// Runs the persist timer (RFC 9293 §3.8.6.1). `is_stuck` means that only the peer's window
    /// holds data back, with nothing in flight. Returns whether a zero-window probe is due.
    #[inline]
    pub(crate) fn persist(&mut self, now: Instant, is_stuck: bool, rto: impl Fn() -> u64) -> bool {
        if !is_stuck {
            self.probing = None;
            return false;
        }
        let first = || PersistTimer { since: now, next_at: now.plus_nanos(rto()), interval: rto() };
        let probing = self.probing.get_or_insert_with(first);
        let is_due = now >= probing.next_at;
        if is_due {
            probing.interval = (probing.interval * 2).min(MAX_PROBE_INTERVAL);
            probing.next_at = now.plus_nanos(probing.interval);
        }
        is_due
    }
}
