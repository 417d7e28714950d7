//! An established connection around its engine: when to give up, and what to tell the session.

use std::time::Duration;

use fastsock_session::{Errno, Options, TcpState};

use super::either::Either;
use super::engine::{Output, Wait};
use super::limitation::Limits;
use super::segment::{ACK, Header, RST};
use crate::counters::Counter;
use crate::seam::Event;
use crate::time::Instant;

/// What Linux's default `tcp_retries2` and `tcp_orphan_retries` come to.
const RETRY_LIMIT: Duration = Duration::from_secs(924);
const ORPHAN_RETRY_LIMIT: Duration = Duration::from_secs(102);
/// Linux's `tcp_fin_timeout`.
const FIN_WAIT_2_LIMIT: Duration = Duration::from_secs(60);

pub struct Connection {
    pub engine: Either,
    pub limits: Limits,
    /// Set once no more segments are sent or received. Delivery may go on.
    pub outcome: Option<Result<(), Errno>>,
    /// An ICMP error, reported in place of a timeout.
    pub soft_error: Option<Errno>,
    last_heard: Instant,
    keepalives: u32,
    last_keepalive: Instant,
    /// When the program was first seen to have closed it.
    orphaned_at: Instant,
    told_peer_finished: bool,
    told_send_finished: bool,
    told_failure: bool,
}

impl Connection {
    pub fn new(engine: Either, now: Instant) -> Self {
        Self {
            engine,
            limits: Limits::new(now),
            outcome: None,
            soft_error: None,
            last_heard: now,
            keepalives: 0,
            last_keepalive: now,
            orphaned_at: Instant::NEVER,
            told_peer_finished: false,
            told_send_finished: false,
            told_failure: false,
        }
    }

    pub fn state(&self) -> TcpState {
        if self.outcome.is_some() { TcpState::Closed } else { self.engine.state() }
    }

    pub fn heard(&mut self, now: Instant) {
        (self.last_heard, self.keepalives, self.soft_error) = (now, 0, None);
    }

    pub fn orphan(&mut self, now: Instant) {
        self.orphaned_at = self.orphaned_at.min(now);
    }

    pub fn reset_by_peer(&mut self) {
        let had_finished = self.engine.state() == TcpState::CloseWait;
        self.outcome = Some(Err(if had_finished { Errno::PIPE } else { Errno::CONNRESET }));
    }

    pub fn reset(&mut self, now: Instant, errno: Errno, output: &mut impl Output) {
        if self.outcome.is_none() {
            output.send_bare(&Header { flags: RST | ACK, window: 0, ..self.engine.bare_ack(now) });
            self.outcome = Some(Err(errno));
        }
    }

    /// Sends keepalives and enforces the time limits. Returns when to call again.
    pub fn watch(&mut self, now: Instant, options: &Options, output: &mut impl Output) -> Instant {
        let is_orphan = self.orphaned_at != Instant::NEVER;
        let user_limit = Some(Duration::from_millis(options.user_timeout_ms.into()));
        let user_limit = user_limit.filter(|limit| !limit.is_zero());
        let limit = user_limit.unwrap_or(if is_orphan { ORPHAN_RETRY_LIMIT } else { RETRY_LIMIT });
        let give_up_at = match self.engine.wait() {
            // RFC 9293 §3.8.6.1: a peer that answers may keep its window shut for ever.
            Wait::Window(since) if user_limit.is_none() && !is_orphan => {
                since.max(self.last_heard) + limit
            }
            Wait::Window(since) if user_limit.is_none() => since.max(self.orphaned_at) + limit,
            Wait::Window(since) | Wait::Acknowledgement(since) => since + limit,
            Wait::Nothing if is_orphan => self.last_heard.max(self.orphaned_at) + FIN_WAIT_2_LIMIT,
            Wait::Nothing if options.keepalive => self.keep_alive(now, options, user_limit, output),
            Wait::Nothing => Instant::NEVER,
        };
        if now >= give_up_at {
            output.count(Counter::TcpTimeout, 1);
            self.reset(now, self.soft_error.unwrap_or(Errno::TIMEDOUT), output);
        }
        give_up_at.min(self.engine.deadline())
    }

    /// RFC 9293 §3.8.4. Returns the time of the next probe, which is past if none is left.
    fn keep_alive(
        &mut self,
        now: Instant,
        options: &Options,
        user_limit: Option<Duration>,
        output: &mut impl Output,
    ) -> Instant {
        let seconds = |count: u32| Duration::from_secs(count.max(1).into());
        let due = match self.keepalives {
            0 => self.last_heard + seconds(options.keepalive_idle_s),
            _ => self.last_keepalive + seconds(options.keepalive_interval_s),
        };
        // tcp(7): a user timeout overrides the count.
        let is_over = match user_limit {
            Some(limit) => self.keepalives > 0 && now - self.last_heard >= limit,
            None => self.keepalives >= options.keepalive_count.max(1),
        };
        if now < due || is_over {
            return due;
        }
        let ack = self.engine.bare_ack(now);
        output.send_bare(&Header { seq: ack.seq.previous(), ..ack });
        (self.keepalives, self.last_keepalive) = (self.keepalives.saturating_add(1), now);
        now + seconds(options.keepalive_interval_s)
    }

    /// Tells what is new. A failure waits behind undelivered data, unless the program `is_writing`:
    /// it may be blocked there, and would never make room.
    pub fn tell(&mut self, is_writing: bool, mut tell: impl FnMut(Event)) {
        use TcpState::{CloseWait, Closed, Closing, FinWait2, LastAck, TimeWait};
        let state = self.engine.state();
        if state == TcpState::Established && self.outcome.is_none() || self.told_failure {
            return;
        }
        let is_delivered = !self.engine.has_undelivered();
        let mut once = |told: &mut bool, event| {
            if !std::mem::replace(told, true) {
                tell(event);
            }
        };
        if is_delivered && matches!(state, CloseWait | LastAck | Closing | TimeWait | Closed) {
            once(&mut self.told_peer_finished, Event::PeerFinished);
        }
        if matches!(state, FinWait2 | TimeWait | Closed) {
            once(&mut self.told_send_finished, Event::SendFinished);
        }
        if let Some(Err(errno)) = self.outcome.filter(|_| is_delivered || is_writing) {
            once(&mut self.told_failure, Event::Failed(errno));
        }
    }

    pub fn may_deliver(&self) -> bool {
        self.engine.has_undelivered() && !self.told_failure
    }
}
