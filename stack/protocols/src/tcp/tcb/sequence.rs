//! The send and receive sequence spaces (`snd_una`, `snd_nxt`, `rcv_nxt` and both windows), and the
//! checks that a segment must pass (RFC 9293 §3.10.7.4, RFC 5961).

use std::ops::Range;

use super::negotiated::{Negotiated, WindowOffer};
use crate::counters::Counter;
use crate::tcp::segment::{ACK, FIN, Header, RST, SYN, Seq};
use crate::util::time::Instant;

#[derive(Clone, Copy, Debug)]
pub(crate) struct SequenceSpace {
    /// The oldest sequence number that is not acknowledged.
    pub snd_una: Seq,
    /// The first sequence number that has never been sent.
    pub snd_nxt: Seq,
    /// SND.UNA + SND.WND: the first number beyond the peer's window.
    pub snd_wnd_end: Seq,
    /// The sequence number of the segment that last updated the peer's window.
    snd_wl1: Seq,
    max_snd_wnd: u32,
    pub snd_wscale: u8,
    /// The next sequence number that is expected in order.
    pub rcv_nxt: Seq,
    /// RCV.NXT + RCV.WND: the first number beyond the window that we last offered.
    pub rcv_wnd_end: Seq,
    pub rcv_wscale: u8,
    pub fin_received: bool,
    /// When `snd_una` last advanced or the flight began. `NEVER` while nothing is in flight.
    pub waiting_since: Instant,
}

/// Since when, and for what, the sender has been waiting without progress.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Wait {
    Nothing,
    Acknowledgement(Instant),
    Window(Instant),
}

/// Why a segment is not processed: it is a valid reset, or it is dropped and perhaps answered.
pub(crate) enum Refusal {
    Reset,
    Drop(Counter, Answer),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Answer {
    None,
    /// A challenge ACK. These are rate-limited, so that two confused ends cannot loop
    /// (RFC 5961 §7).
    Challenge,
    Ack,
}

/// What `admit` has found out about an acceptable segment.
pub(crate) struct Admitted {
    /// How far the segment's ACK is beyond `snd_una`. Negative if a newer ACK has overtaken it.
    pub advance: isize,
    pub window_moved: bool,
    /// The peer's window had fallen to zero with data in flight, and is open again.
    pub has_reopened: bool,
    /// The part of the payload that is new and within the window.
    pub payload: Range<usize>,
    /// The segment has a new FIN, and the window cut off no data before it.
    pub fin: bool,
}

impl SequenceSpace {
    pub(crate) fn new(negotiated: &Negotiated, WindowOffer { window, scale }: WindowOffer) -> Self {
        let Negotiated { snd_nxt, peer_syn, .. } = *negotiated;
        Self {
            snd_una: snd_nxt,
            snd_nxt,
            snd_wnd_end: snd_nxt + peer_syn.window.into(),
            snd_wl1: peer_syn.seq,
            max_snd_wnd: peer_syn.window.into(),
            snd_wscale: peer_syn.scale.unwrap_or(0),
            rcv_nxt: peer_syn.seq + 1,
            rcv_wnd_end: peer_syn.seq + 1 + window.into(),
            rcv_wscale: peer_syn.scale.map_or(0, |_| scale),
            fin_received: false,
            waiting_since: Instant::NEVER,
        }
    }

    /// Checks that a segment is acceptable, and trims it to the window. If it is, the peer's window
    /// is updated, but `snd_una` and `rcv_nxt` are left to the caller.
    #[inline]
    pub(crate) fn admit(
        &mut self,
        now: Instant,
        header: &Header,
        length: usize,
    ) -> Result<Admitted, Refusal> {
        let offset = header.seq - self.rcv_nxt;
        let window = self.rcv_wnd() as isize;
        let seg_len = header.seg_len(length);
        if header.flags & (RST | SYN | ACK) != ACK {
            return Err(self.refuse_control(header, offset));
        }
        // An ACK that follows a FIN at the window's edge lies one beyond it.
        if offset + (seg_len as isize) < 0 || offset > window + 1 {
            let answer = if seg_len > 0 { Answer::Ack } else { Answer::Challenge };
            return Err(Refusal::Drop(Counter::TcpOutOfWindow, answer));
        }
        // The ACK must not cover unsent data, nor be more than a window old (RFC 5961 §5.2).
        let advance = header.ack - self.snd_una;
        if advance > self.in_flight() as isize || -advance > self.max_snd_wnd as isize {
            return Err(Refusal::Drop(Counter::TcpBadAck, Answer::Challenge));
        }
        let was_zero = self.is_snd_wnd_zero() && self.in_flight() > 0;
        let window_moved = advance >= 0 && self.update_send_window(header, advance > 0);
        let has_reopened = was_zero && !self.is_snd_wnd_zero();
        if has_reopened {
            // Time spent with a zero window does not count against the retry limit.
            self.waiting_since = now;
        }

        let start = (-offset).clamp(0, length as isize) as usize;
        let room = if self.fin_received { 0 } else { (window - offset.max(0)).max(0) as usize };
        let payload = start..length.min(start + room);
        let is_whole = payload.end == length && offset <= window && offset + length as isize >= 0;
        let fin = header.has(FIN) && is_whole && !self.fin_received;
        Ok(Admitted { advance, window_moved, has_reopened, payload, fin })
    }

    /// Handles a segment with RST or SYN, or without ACK (RFC 5961 §3.2 and §4.2). As in Linux, a
    /// reset may also have the sequence number of the peer's FIN.
    fn refuse_control(&self, header: &Header, offset: isize) -> Refusal {
        match offset {
            _ if !header.has(RST | SYN) => Refusal::Drop(Counter::TcpBadAck, Answer::None),
            _ if !header.has(RST) => Refusal::Drop(Counter::TcpUnexpectedSyn, Answer::Challenge),
            0 => Refusal::Reset,
            -1 if self.fin_received => Refusal::Reset,
            _ if (0..=self.rcv_wnd() as isize).contains(&offset) => {
                Refusal::Drop(Counter::TcpBadReset, Answer::Challenge)
            }
            _ => Refusal::Drop(Counter::TcpBadReset, Answer::None),
        }
    }

    /// Takes the peer's window from a segment, unless that is old. Returns whether the edge moved.
    #[inline(always)]
    pub(super) fn update_send_window(&mut self, header: &Header, acks_more: bool) -> bool {
        let window = u32::from(header.window) << self.snd_wscale;
        let (edge, newer) = (header.ack + window as usize, header.seq - self.snd_wl1);
        if !(acks_more || newer > 0 || newer == 0 && (edge - self.snd_wnd_end > 0 || window == 0)) {
            return false;
        }
        self.snd_wl1 = header.seq;
        self.max_snd_wnd = self.max_snd_wnd.max(window);
        std::mem::replace(&mut self.snd_wnd_end, edge) != edge
    }

    /// Advances `snd_nxt` to `end`.
    #[inline]
    pub(crate) fn note_sent(&mut self, now: Instant, end: Seq) {
        (self.snd_nxt, self.waiting_since) = (end, self.waiting_since.min(now));
    }

    /// Advances `snd_una` to `end`.
    #[inline]
    pub(crate) fn note_acknowledged(&mut self, now: Instant, end: Seq) {
        self.snd_una = end;
        self.waiting_since = if end == self.snd_nxt { Instant::NEVER } else { now };
    }

    /// What the sender is waiting for. `probing_since` is when the persist timer started, if it
    /// has.
    #[inline]
    pub(crate) fn wait(&self, probing_since: Option<Instant>) -> Wait {
        match Some(self.waiting_since).filter(|_| self.in_flight() > 0).or(probing_since) {
            None => Wait::Nothing,
            Some(since) if self.is_snd_wnd_zero() => Wait::Window(since),
            Some(since) => Wait::Acknowledgement(since),
        }
    }

    #[inline]
    pub(crate) fn in_flight(&self) -> usize {
        self.snd_nxt.past(self.snd_una)
    }

    /// Whether `seq` is sent and unacknowledged, as a genuine ICMP error's is (RFC 5927 §4.1).
    pub(crate) fn is_in_flight(&self, seq: Seq) -> bool {
        (0..=self.in_flight() as isize).contains(&(seq - self.snd_una))
    }

    #[inline]
    pub(crate) fn is_snd_wnd_zero(&self) -> bool {
        self.snd_wnd_end - self.snd_una <= 0
    }

    #[inline]
    pub(crate) fn rcv_wnd(&self) -> usize {
        self.rcv_wnd_end.past(self.rcv_nxt)
    }

    #[inline]
    pub(crate) fn bare_ack(&self) -> Header {
        let units = (self.rcv_wnd() >> self.rcv_wscale).min(u16::MAX.into());
        Header::new(ACK, self.snd_nxt, self.rcv_nxt, units as u16)
    }
}
