//! Deciding how much smoltcp is given to send, and putting what it sends on the wire.
//!
//! It gets only bytes that may leave now, but for its congestion window. So the peer's window,
//! Nagle's rule, the cork and window probes are all dealt with here.

use fastsock_session::Limit;
use smoltcp::socket::tcp::State;

use super::SmolEngine;
use super::driver::{Driver, Emitted};
use crate::ready::Turn;
use crate::seam::Stream;
use crate::tcp::engine::{Engine, MAX_RUN, Output, Wishes};
use crate::tcp::segment::Header;
use crate::time::Instant;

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
        if self.congestion != wishes.options.congestion {
            self.congestion = wishes.options.congestion;
            self.socket.change_congestion(self.congestion);
        }
        let mut queued = stream.queued();
        self.holding.catch_up(now, self.ledger.unacknowledged);
        let must_ack = self.acks.due_at <= now && !self.is_ring_idle() || self.may_update_window;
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
        let turn = match has_sent && (queued > 0 || self.retransmit_at <= now) {
            _ if is_starved => Turn::Starved,
            true => Turn::Again,
            false => Turn::Done,
        };
        self.limit = self.find_limit(queued, turn);
        turn
    }

    /// `queued` is what smoltcp has not been given.
    #[inline]
    fn find_limit(&self, queued: usize, turn: Turn) -> Limit {
        let (ledger, is_held) = (&self.ledger, self.fed - self.ledger.sent > 0);
        let space = || self.socket.get().send_capacity() - self.fed.past(ledger.unacknowledged);
        match queued.min(self.mss) {
            _ if self.observer.is_recovering() => Limit::Recovery,
            _ if is_held && turn == Turn::Done => Limit::CongestionWindow,
            next if ledger.send_edge.past(self.fed) < next => Limit::PeerWindow,
            _ if space() < self.mss => Limit::SendBuffer,
            next if turn == Turn::Done || next == 0 && !is_held => Limit::Application,
            _ => Limit::Port,
        }
    }

    fn may_send(&self) -> bool {
        matches!(self.state, State::Established | State::CloseWait)
    }

    /// Whether smoltcp holds data or a FIN that is not acknowledged.
    fn is_busy(&self) -> bool {
        self.fed - self.ledger.unacknowledged > 0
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
            self.fed = self.fed + done;
        }
        if done == queued {
            self.holding.sent_all();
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
        let (buffered, unsent) = (self.fed.past(ledger.unacknowledged), self.fed.past(ledger.sent));
        let space = self.socket.get().send_capacity() - buffered;
        let allowed =
            ledger.send_edge.past(self.fed).min(space).min(MAX_RUN.saturating_sub(unsent));
        let count = queued.min(allowed);
        let partial = ((unsent + count) % mss).min(count);
        let holds = match count < queued {
            // RFC 9293 §3.8.6.2.1: no silly segment while an ACK is on its way.
            true => buffered > 0 || count >= mss,
            false => partial > 0 && self.holding.holds_tail(now, wishes),
        };
        if partial > 0 && !holds {
            self.holding.sent_partial(self.fed + count);
        }
        if holds { count - partial } else { count }
    }

    /// Gives smoltcp one turn. Returns whether it sent a segment.
    #[inline]
    fn run_smoltcp(&mut self, driver: &mut Driver, now: Instant, output: &mut impl Output) -> bool {
        // Its own Nagle rule only keeps it from filling a sliver of congestion window.
        let has_full_segment = self.fed.past(self.ledger.sent) >= self.mss;
        self.socket.get_mut().set_nagle_enabled(has_full_segment);
        let repeated = driver.egress(&mut self.socket, now).map(|it| self.emit(now, it, output));
        // A deadline of zero was no timer: smoltcp had more to send.
        if repeated == Some(true) && self.retransmit_at <= now && self.retransmit_at > Instant::ZERO
        {
            self.tally.retransmit_timeout(output);
        }
        self.may_update_window = false;
        self.retransmit_at = driver.deadline(&self.socket, now);
        let is_held_back = self.fed - self.ledger.sent > 0 && self.retransmit_at > now;
        self.observer.in_flight(self.ledger.in_flight(), is_held_back);
        repeated.is_some()
    }

    /// Returns whether it was a retransmission.
    #[inline]
    pub(super) fn emit(
        &mut self,
        now: Instant,
        emitted: Emitted,
        output: &mut impl Output,
    ) -> bool {
        let ((mut header, payload), ledger) = (emitted, &mut self.ledger);
        let span = header.span(payload.len());
        // After a timeout smoltcp numbers its ACKs from the old data, and peers would drop them.
        header.seq = if span == 0 { ledger.sent } else { header.seq + self.shift as usize };
        self.shortcut.renumber(&mut header);
        ledger.receive_edge = header.ack + (usize::from(header.window) << ledger.receive_scale);
        header.window = self.promised_window(header.window);
        output.send(&header, payload, self.mss);

        self.tally.sent(payload.len(), self.mss);
        self.acks.sent(now, header.ack, span == 0);
        let repeated = self.ledger.sent.past(header.seq).min(span);
        if repeated > 0 {
            self.tally.resent(repeated.min(payload.len()), self.mss, output);
            self.observer.resent(self.ledger.sent);
        } else if span > 0 {
            self.observer.sent_new(now, header.seq + span);
        }
        if span > repeated {
            self.ledger.note_sent(now, header.seq + span);
        }
        repeated > 0
    }

    /// As in Linux, a probe is an old sequence number and carries no data.
    #[inline]
    fn probe_window(&mut self, now: Instant, queued: usize, output: &mut impl Output) {
        let is_stuck =
            queued > 0 && !self.is_busy() && self.may_send() && self.ledger.is_send_window_shut();
        if self.holding.persist(now, is_stuck, || self.observer.rto()) {
            output.send_bare(&Header { seq: self.ledger.sent.previous(), ..self.bare_ack(now) });
            self.tally.sent(0, self.mss);
            self.tally.persist_timeout(output);
        }
    }
}
