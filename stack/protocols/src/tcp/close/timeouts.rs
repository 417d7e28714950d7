//! When a connection gives up: retry limits, `TCP_USER_TIMEOUT`, keepalive and FIN-WAIT-2.

use std::time::Duration;

use fastsock_session::{Errno, Options, TcpInfo};

use crate::tcp::io::Output;
use crate::tcp::tcb::rtt::{MILLISECOND, SECOND, millis};
use crate::tcp::tcb::{Tcb, Wait};
use crate::util::time::Instant;

/// The times that Linux's default `tcp_retries2` and `tcp_orphan_retries` add up to. An orphan is a
/// connection that its program has closed.
const RETRY_LIMIT: Duration = Duration::from_secs(924);
const ORPHAN_RETRY_LIMIT: Duration = Duration::from_secs(102);
/// Long enough for two zero-window probes at the longest interval to go unanswered.
const ORPHAN_PROBE_LIMIT: Duration = Duration::from_secs(250);

pub(crate) struct Timeouts {
    /// The last ICMP error. If the connection times out, this is reported in place of `ETIMEDOUT`.
    pub soft_error: Option<Errno>,
    /// When TCP first saw that the program had closed the socket, or `NEVER`.
    pub orphaned_at: Instant,
    last_received_at: Instant,
    keepalives: u32,
    last_keepalive: Instant,
}

impl Timeouts {
    pub(crate) fn new(now: Instant) -> Self {
        let (soft_error, orphaned_at) = (None, Instant::NEVER);
        Self { soft_error, orphaned_at, last_received_at: now, keepalives: 0, last_keepalive: now }
    }

    #[inline]
    pub(crate) fn on_segment(&mut self, now: Instant) {
        (self.last_received_at, self.keepalives, self.soft_error) = (now, 0, None);
    }

    pub(crate) fn describe(&self, now: Instant, info: TcpInfo) -> TcpInfo {
        let probes = info.probes.saturating_add(self.keepalives.try_into().unwrap_or(u8::MAX));
        TcpInfo { probes, since_ack_ms: millis(now.nanos_since(self.last_received_at)), ..info }
    }

    pub(crate) fn orphan(&mut self, now: Instant) {
        self.orphaned_at = self.orphaned_at.min(now);
    }

    #[inline]
    pub(crate) fn is_orphan(&self) -> bool {
        self.orphaned_at != Instant::NEVER
    }

    /// Whether the program closed long ago and the peer's window is still zero. Like Linux, a host
    /// that is short of memory ends such a connection, or peers that never read could hold it all.
    #[inline]
    pub(crate) fn is_stuck_orphan(&self, now: Instant, tcb: &Tcb) -> bool {
        let is_long_ago = |since: Instant| now >= since.max(self.orphaned_at) + ORPHAN_RETRY_LIMIT;
        self.is_orphan() && matches!(tcb.wait(), Wait::Window(since) if is_long_ago(since))
    }

    /// When to call `deadline`, for a steady connection. It may be early.
    #[inline]
    pub(crate) fn steady_deadline(&self, tcb: &Tcb, options: &Options) -> Instant {
        match (tcb.seq.in_flight(), options.user_timeout_ms) {
            (0, _) if self.keepalives > 0 => Instant::ZERO,
            (0, _) if options.keepalive => {
                self.last_received_at.plus_nanos(u64::from(options.keepalive_idle_s) * SECOND)
            }
            // The retransmission timer comes long before `RETRY_LIMIT`.
            (0, _) | (_, 0) => Instant::NEVER,
            (_, limit) => tcb.seq.waiting_since.plus_nanos(u64::from(limit) * MILLISECOND),
        }
    }

    /// Sends a keepalive if one is due. Returns when to call again. A time that has passed means
    /// that the connection has timed out.
    #[inline]
    pub(crate) fn deadline(
        &mut self,
        now: Instant,
        tcb: &Tcb,
        options: &Options,
        output: &mut impl Output,
    ) -> Instant {
        let user_limit = Some(Duration::from_millis(options.user_timeout_ms.into()));
        let user_limit = user_limit.filter(|limit| !limit.is_zero());
        match (tcb.wait(), user_limit) {
            (Wait::Window(since) | Wait::Acknowledgement(since), Some(limit)) => since + limit,
            // RFC 9293 §3.8.6.1: a peer that answers probes may keep a zero window for ever.
            (Wait::Window(since), None) if self.is_orphan() => {
                since.max(self.last_received_at) + ORPHAN_PROBE_LIMIT
            }
            (Wait::Window(since), None) => since.max(self.last_received_at) + RETRY_LIMIT,
            (Wait::Acknowledgement(since), None) if self.is_orphan() => since + ORPHAN_RETRY_LIMIT,
            (Wait::Acknowledgement(since), None) => since + RETRY_LIMIT,
            _ if self.is_orphan() => {
                let limit = Duration::from_secs(options.fin_wait_2_s.unsigned_abs().into());
                self.last_received_at.max(self.orphaned_at) + limit
            }
            _ if options.keepalive => self.keep_alive(now, tcb, options, user_limit, output),
            _ => Instant::NEVER,
        }
    }

    /// Sends a keepalive probe if one is due (RFC 9293 §3.8.4). Returns the time of the next probe,
    /// which is in the past if the last one has gone unanswered.
    fn keep_alive(
        &mut self,
        now: Instant,
        tcb: &Tcb,
        options: &Options,
        user_limit: Option<Duration>,
        output: &mut impl Output,
    ) -> Instant {
        let seconds = |count: u32| Duration::from_secs(count.max(1).into());
        let due = match self.keepalives {
            0 => self.last_received_at + seconds(options.keepalive_idle_s),
            _ => self.last_keepalive + seconds(options.keepalive_interval_s),
        };
        // tcp(7): `TCP_USER_TIMEOUT` overrides `TCP_KEEPCNT`.
        let is_over = match user_limit {
            Some(limit) => self.keepalives > 0 && now - self.last_received_at >= limit,
            None => self.keepalives >= options.keepalive_count.max(1),
        };
        if now < due || is_over {
            return due;
        }
        output.send_bare(&tcb.probe(now));
        (self.keepalives, self.last_keepalive) = (self.keepalives.saturating_add(1), now);
        now + seconds(options.keepalive_interval_s)
    }
}
