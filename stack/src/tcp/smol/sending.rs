//! Deciding how much smoltcp is given to send, and putting what it sends on the wire.
//!
//! It gets only bytes that may leave now, but for its congestion window. So the peer's window,
//! Nagle's rule, the cork and window probes are all dealt with here.

use std::time::Duration;

use smoltcp::socket::tcp::State;

use super::driver::{Driver, Emitted};
use super::{ACK_DELAY, SmolEngine};
use crate::counters::Counter;
use crate::ready::Turn;
use crate::seam::Stream;
use crate::tcp::engine::{MAX_RUN, Output, Wishes};
use crate::tcp::segment::{Header, Seq};
use crate::time::Instant;

/// tcp(7).
const CORK_LIMIT: Duration = Duration::from_millis(200);
const MAX_PROBE_INTERVAL: Duration = Duration::from_secs(60);

/// Why queued bytes are held back.
pub struct Holding {
    /// Past the last partial segment, until that is acknowledged.
    partial_end: Seq,
    cork: Cork,
    probing: Option<Probing>,
}

#[derive(Clone, Copy)]
enum Cork {
    Empty,
    Until(Instant),
    Expired,
}

struct Probing {
    since: Instant,
    next_at: Instant,
    interval: Duration,
}

impl Holding {
    pub fn new(send_next: Seq) -> Self {
        Self { partial_end: send_next, cork: Cork::Empty, probing: None }
    }

    #[inline]
    pub fn deadline(&self) -> Instant {
        let uncork_at = if let Cork::Until(at) = self.cork { at } else { Instant::NEVER };
        self.probing.as_ref().map_or(uncork_at, |probing| probing.next_at.min(uncork_at))
    }

    pub fn probing_since(&self) -> Option<Instant> {
        self.probing.as_ref().map(|probing| probing.since)
    }

    /// Whether the last, partial segment of the queue must wait.
    fn holds_tail(&mut self, now: Instant, wishes: Wishes, unacknowledged: Seq) -> bool {
        if wishes.finish {
            return false;
        }
        if !wishes.options.cork {
            // Nagle's rule as Linux has it: only an earlier partial segment holds one back.
            return !wishes.options.no_delay && self.partial_end - unacknowledged > 0;
        }
        if let Cork::Empty = self.cork {
            self.cork = Cork::Until(now + CORK_LIMIT);
        }
        matches!(self.cork, Cork::Until(_))
    }
}

impl SmolEngine {
    /// Sends one run at most, so that its frames are still in the cache when they are read.
    pub(super) fn send(
        &mut self,
        driver: &mut Driver,
        now: Instant,
        wishes: Wishes,
        stream: &mut impl Stream,
        output: &mut impl Output,
    ) -> Turn {
        let mut queued = stream.queued();
        if matches!(self.holding.cork, Cork::Until(at) if at <= now) {
            self.holding.cork = Cork::Expired;
        }
        let must_ack = self.ack_at <= now || self.may_update_window;
        let wants_room = queued > 0 || self.is_busy() || (wishes.finish && self.may_send());
        let is_starved = wants_room && !output.has_room();
        if !is_starved {
            queued -= self.feed(now, queued, wishes, stream);
        }
        // Without a turn smoltcp cannot acknowledge, which is how ACKs are delayed.
        let has_sent =
            (must_ack || (self.is_busy() && !is_starved)) && self.run_smoltcp(driver, now, output);
        if !self.is_busy() {
            self.retransmit_at = Instant::NEVER;
        }
        self.probe_window(now, queued, output);
        match has_sent && (queued > 0 || self.retransmit_at <= now) {
            _ if is_starved => Turn::Starved,
            true => Turn::Again,
            false => Turn::Done,
        }
    }

    fn may_send(&self) -> bool {
        matches!(self.state, State::Established | State::CloseWait)
    }

    /// Whether smoltcp holds data or a FIN that is not acknowledged.
    fn is_busy(&self) -> bool {
        self.ledger.fed - self.ledger.unacknowledged > 0
            || matches!(self.state, State::FinWait1 | State::Closing | State::LastAck)
    }

    /// Moves bytes from the program's queue to smoltcp's, then the FIN. Returns how many.
    #[inline]
    fn feed(
        &mut self,
        now: Instant,
        queued: usize,
        wishes: Wishes,
        stream: &mut impl Stream,
    ) -> usize {
        if !self.may_send() {
            return 0;
        }
        let count = if queued > 0 { self.sendable(now, queued, wishes) } else { 0 };
        let (socket, mut done) = (self.socket.get_mut(), 0);
        while done < count {
            let copied = socket.send(|ring| {
                let part = ring.len().min(count - done);
                stream.peek(done, &mut ring[..part]);
                (part, part)
            });
            let Ok(part @ 1..) = copied else { break };
            done += part;
        }
        if done > 0 {
            stream.consume(done);
            self.ledger.fed = self.ledger.fed + done;
        }
        if done == queued {
            self.holding.cork = Cork::Empty;
            // (4) In LAST-ACK smoltcp ignores duplicate ACKs, so it gets there with no data left.
            if wishes.finish && (self.state == State::Established || socket.send_queue() == 0) {
                socket.close();
                self.state = socket.state();
            }
        }
        done
    }

    #[inline]
    fn sendable(&mut self, now: Instant, queued: usize, wishes: Wishes) -> usize {
        let (ledger, mss) = (&self.ledger, self.mss);
        let (buffered, unsent) =
            (ledger.fed.past(ledger.unacknowledged), ledger.fed.past(ledger.sent));
        // Keeps the mark from falling 2 GiB behind, where it would seem to be ahead.
        if self.holding.partial_end - ledger.unacknowledged < 0 {
            self.holding.partial_end = ledger.unacknowledged;
        }
        let space = self.socket.get().send_capacity() - buffered;
        let allowed =
            ledger.send_edge.past(ledger.fed).min(space).min(MAX_RUN.saturating_sub(unsent));
        let count = queued.min(allowed);
        let partial = ((unsent + count) % mss).min(count);
        let holds = match count < queued {
            // RFC 9293 §3.8.6.2.1: no silly segment while an ACK is on its way.
            true => buffered > 0 || count >= mss,
            false => partial > 0 && self.holding.holds_tail(now, wishes, ledger.unacknowledged),
        };
        if partial > 0 && !holds {
            self.holding.partial_end = ledger.fed + count;
        }
        if holds { count - partial } else { count }
    }

    /// Gives smoltcp one turn. Returns whether it sent a segment.
    #[inline]
    fn run_smoltcp(&mut self, driver: &mut Driver, now: Instant, output: &mut impl Output) -> bool {
        // Its own Nagle rule only keeps it from filling a sliver of congestion window.
        let has_full_segment = self.ledger.fed.past(self.ledger.sent) >= self.mss;
        self.socket.get_mut().set_nagle_enabled(has_full_segment);
        let has_sent = driver.egress(&mut self.socket, now).map(|it| self.emit(now, it, output));
        self.may_update_window = false;
        self.retransmit_at = driver.deadline(&self.socket, now);
        let is_held_back = self.ledger.fed - self.ledger.sent > 0 && self.retransmit_at > now;
        self.observer.in_flight(self.ledger.sent.past(self.ledger.unacknowledged), is_held_back);
        has_sent.is_some()
    }

    #[inline]
    pub(super) fn emit(&mut self, now: Instant, emitted: Emitted, output: &mut impl Output) {
        let ((mut header, payload), ledger) = (emitted, &mut self.ledger);
        let span = header.span(payload.len());
        // After a timeout smoltcp numbers its ACKs from the old data, and peers would drop them.
        header.seq = if span == 0 { ledger.sent } else { header.seq + self.shift as usize };
        ledger.receive_edge = header.ack + (usize::from(header.window) << ledger.receive_scale);
        header.window = ledger.promised_window(header.window);
        output.send(&header, payload, self.mss);

        let segments = |bytes: usize| if bytes <= self.mss { 1 } else { bytes.div_ceil(self.mss) };
        self.observer.sent(segments(payload.len()), payload.len());
        let repeated = ledger.sent.past(header.seq).min(span);
        if repeated > 0 {
            let bytes = repeated.min(payload.len());
            self.observer.resent(segments(bytes), bytes);
            output.count(Counter::TcpRetransmitted, segments(bytes));
        } else if span > 0 {
            self.observer.sent_new(now, header.seq + span);
        }
        if span > repeated {
            ledger.sent = header.seq + span;
            self.waiting_since.get_or_insert(now);
        }
        if span > 0 {
            self.is_interactive |= now <= self.last_data_at + ACK_DELAY;
        } else if self.ack_at <= now && now >= self.last_data_at + ACK_DELAY {
            self.is_interactive = false;
        }
        (self.last_ack_sent, self.ack_at) = (header.ack, Instant::NEVER);
    }

    /// RFC 9293 §3.8.6.1. As in Linux, a probe is an old sequence number and carries no data.
    #[inline]
    fn probe_window(&mut self, now: Instant, queued: usize, output: &mut impl Output) {
        if queued == 0 || self.is_busy() || !self.may_send() || !self.ledger.is_send_window_shut() {
            self.holding.probing = None;
            return;
        }
        let interval = self.observer.rto();
        let first = Probing { since: now, next_at: now + interval, interval };
        let probing = self.holding.probing.get_or_insert(first);
        if now >= probing.next_at {
            probing.interval = (probing.interval * 2).min(MAX_PROBE_INTERVAL);
            probing.next_at = now + probing.interval;
            output
                .send_bare(&Header { seq: self.ledger.sent.previous(), ..self.ledger.bare_ack() });
            self.observer.sent(1, 0);
        }
    }
}
