//! Both sequence spaces, and the checks that a segment must pass (RFC 9293 §3.10.7.4, RFC 5961).

use std::ops::Range;

use super::engine::{Agreement, Wait};
use super::segment::{ACK, FIN, Header, RST, SYN, Seq};
use crate::counters::Counter;
use crate::time::Instant;

#[derive(Clone, Copy, Debug)]
pub struct Ledger {
    pub unacknowledged: Seq,
    /// Past the highest number sent.
    pub sent: Seq,
    /// Past the peer's window.
    pub send_edge: Seq,
    /// Of the segment that last set `send_edge`: SND.WL1.
    window_seq: Seq,
    largest_send_window: u32,
    pub send_scale: u8,
    pub receive_next: Seq,
    /// Past the window that we last offered.
    pub receive_edge: Seq,
    pub receive_scale: u8,
    pub peer_finished: bool,
    /// Since when data or a FIN has been out without progress.
    waiting_since: Instant,
}

pub enum Refusal {
    Reset,
    Drop(Counter, Answer),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    None,
    /// An ACK, at a limited rate so that two confused ends cannot loop (RFC 5961 §7).
    Challenge,
    Ack,
}

pub struct Admitted {
    /// How far its ACK is beyond the last; negative if it was overtaken.
    pub advance: isize,
    pub window_moved: bool,
    /// The peer's window had shut on data in flight, and is open again.
    pub has_reopened: bool,
    /// The part of the payload that is new and within the window.
    pub payload: Range<usize>,
    /// It has a new FIN, and nothing before that was cut off.
    pub fin: bool,
}

impl Ledger {
    /// `window` and `scale` are what our SYN offered.
    pub fn new(terms: &Agreement, window: u16, scale: u8) -> Self {
        let Agreement { send_next, peer, .. } = *terms;
        Self {
            unacknowledged: send_next,
            sent: send_next,
            send_edge: send_next + peer.window.into(),
            window_seq: peer.seq,
            largest_send_window: peer.window.into(),
            send_scale: peer.scale.unwrap_or(0),
            receive_next: peer.seq + 1,
            receive_edge: peer.seq + 1 + window.into(),
            receive_scale: peer.scale.map_or(0, |_| scale),
            peer_finished: false,
            waiting_since: Instant::NEVER,
        }
    }

    /// Takes the peer's window from a segment that passes, and nothing else.
    #[inline]
    pub fn admit(
        &mut self,
        now: Instant,
        header: &Header,
        length: usize,
    ) -> Result<Admitted, Refusal> {
        let offset = header.seq - self.receive_next;
        let window = self.receive_window() as isize;
        let span = header.span(length);
        if header.flags & (RST | SYN | ACK) != ACK {
            return Err(self.refuse_control(header, offset));
        }
        // An ACK that follows a FIN at the window's edge lies one beyond it.
        if offset + (span as isize) < 0 || offset > window + 1 {
            let answer = if span > 0 { Answer::Ack } else { Answer::Challenge };
            return Err(Refusal::Drop(Counter::TcpOutOfWindow, answer));
        }
        // RFC 5961 §5.2.
        let advance = header.ack - self.unacknowledged;
        if advance > self.in_flight() as isize || -advance > self.largest_send_window as isize {
            return Err(Refusal::Drop(Counter::TcpBadAck, Answer::Challenge));
        }
        let was_shut = self.is_send_window_shut() && self.in_flight() > 0;
        let window_moved = advance >= 0 && self.update_send_window(header, advance > 0);
        let has_reopened = was_shut && !self.is_send_window_shut();
        if has_reopened {
            // The time behind a shut window does not count against the retry limit.
            self.waiting_since = now;
        }

        let start = (-offset).clamp(0, length as isize) as usize;
        let room = if self.peer_finished { 0 } else { (window - offset.max(0)).max(0) as usize };
        let payload = start..length.min(start + room);
        let is_whole = payload.end == length && offset <= window && offset + length as isize >= 0;
        let fin = header.has(FIN) && is_whole && !self.peer_finished;
        Ok(Admitted { advance, window_moved, has_reopened, payload, fin })
    }

    /// RFC 5961 §3.2 and §4.2. As in Linux, a reset may also take the place of the FIN.
    fn refuse_control(&self, header: &Header, offset: isize) -> Refusal {
        match offset {
            _ if !header.has(RST | SYN) => Refusal::Drop(Counter::TcpBadAck, Answer::None),
            _ if !header.has(RST) => Refusal::Drop(Counter::TcpUnexpectedSyn, Answer::Challenge),
            0 => Refusal::Reset,
            -1 if self.peer_finished => Refusal::Reset,
            _ if (0..=self.receive_window() as isize).contains(&offset) => {
                Refusal::Drop(Counter::TcpBadReset, Answer::Challenge)
            }
            _ => Refusal::Drop(Counter::TcpBadReset, Answer::None),
        }
    }

    /// Returns whether the window's edge has moved.
    #[inline]
    fn update_send_window(&mut self, header: &Header, acks_more: bool) -> bool {
        let window = u32::from(header.window) << self.send_scale;
        let (edge, newer) = (header.ack + window as usize, header.seq - self.window_seq);
        if !(acks_more || newer > 0 || newer == 0 && (edge - self.send_edge > 0 || window == 0)) {
            return false;
        }
        self.window_seq = header.seq;
        self.largest_send_window = self.largest_send_window.max(window);
        std::mem::replace(&mut self.send_edge, edge) != edge
    }

    /// Numbers up to `end` have been sent for the first time.
    #[inline]
    pub fn note_sent(&mut self, now: Instant, end: Seq) {
        (self.sent, self.waiting_since) = (end, self.waiting_since.min(now));
    }

    /// Numbers up to `end` have been acknowledged for the first time.
    #[inline]
    pub fn note_acknowledged(&mut self, now: Instant, end: Seq) {
        self.unacknowledged = end;
        self.waiting_since = if end == self.sent { Instant::NEVER } else { now };
    }

    /// `probing_since` is when the persist timer started, if it runs.
    #[inline]
    pub fn wait(&self, probing_since: Option<Instant>) -> Wait {
        match Some(self.waiting_since).filter(|_| self.in_flight() > 0).or(probing_since) {
            None => Wait::Nothing,
            Some(since) if self.is_send_window_shut() => Wait::Window(since),
            Some(since) => Wait::Acknowledgement(since),
        }
    }

    #[inline]
    pub fn in_flight(&self) -> usize {
        self.sent.past(self.unacknowledged)
    }

    pub fn is_in_flight(&self, seq: Seq) -> bool {
        (0..=self.in_flight() as isize).contains(&(seq - self.unacknowledged))
    }

    #[inline]
    pub fn is_send_window_shut(&self) -> bool {
        self.send_edge - self.unacknowledged <= 0
    }

    #[inline]
    pub fn receive_window(&self) -> usize {
        self.receive_edge.past(self.receive_next)
    }

    #[inline]
    pub fn bare_ack(&self) -> Header {
        let units = (self.receive_window() >> self.receive_scale).min(u16::MAX.into());
        Header::new(ACK, self.sent, self.receive_next, units as u16)
    }
}
