//! Checks each segment before smoltcp sees it, against our own record of both sequence spaces.
//!
//! The numbers name the faults in smoltcp 0.14 that `docs/protocols.md` lists.

use std::ops::Range;

use crate::counters::Counter;
use crate::tcp::segment::{ACK, FIN, Header, RST, SYN, Seq};

/// Both directions, in the sequence numbers of the wire.
#[derive(Clone, Copy, Debug)]
pub struct Ledger {
    pub unacknowledged: Seq,
    /// Past the highest number sent.
    pub sent: Seq,
    /// Past the last byte given to smoltcp.
    pub fed: Seq,
    /// Past the peer's window.
    pub send_edge: Seq,
    /// Of the segment that last set `send_edge`: SND.WL1.
    pub window_seq: Seq,
    pub largest_send_window: usize,
    pub send_scale: u8,
    pub receive_next: Seq,
    /// Past the window that smoltcp last offered.
    pub receive_edge: Seq,
    pub receive_scale: u8,
    pub peer_finished: bool,
}

pub enum Ruling {
    Reset,
    Drop(Counter, Answer),
    Admit(Admitted),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    None,
    /// An ACK, at a limited rate so that two confused ends cannot loop (RFC 5961 §7).
    Challenge,
    Ack,
}

pub struct Admitted {
    /// What smoltcp is shown, unless there is nothing in it for smoltcp.
    pub header: Option<Header>,
    /// The part of the payload that is new and within the window.
    pub payload: Range<usize>,
    /// Something was cut off, so the peer should hear where we are.
    pub was_cut: bool,
}

impl Ledger {
    #[inline]
    pub fn rule(&mut self, header: &Header, length: usize) -> Ruling {
        let offset = header.seq - self.receive_next;
        let window = self.receive_edge.past(self.receive_next) as isize;
        let span = header.span(length);
        if header.has(RST) {
            // (5) RFC 5961 §3.2. As in Linux, a reset may also take the place of the FIN.
            return match offset {
                0 => Ruling::Reset,
                -1 if self.peer_finished => Ruling::Reset,
                _ if (0..=window).contains(&offset) => {
                    Ruling::Drop(Counter::TcpBadReset, Answer::Challenge)
                }
                _ => Ruling::Drop(Counter::TcpBadReset, Answer::None),
            };
        }
        if header.has(SYN) {
            return Ruling::Drop(Counter::TcpUnexpectedSyn, Answer::Challenge);
        }
        if !header.has(ACK) {
            return Ruling::Drop(Counter::TcpBadAck, Answer::None);
        }
        // An ACK that follows a FIN at the window's edge lies one beyond it.
        if offset + (span as isize) < 0 || offset > window + 1 {
            let answer = if span > 0 { Answer::Ack } else { Answer::Challenge };
            return Ruling::Drop(Counter::TcpOutOfWindow, answer);
        }
        // (5) RFC 5961 §5.2.
        let advance = header.ack - self.unacknowledged;
        if advance > self.sent - self.unacknowledged || -advance > self.largest_send_window as isize
        {
            return Ruling::Drop(Counter::TcpBadAck, Answer::Challenge);
        }
        let window_moved = advance >= 0 && self.update_send_window(header, advance > 0);

        // (1) Nothing beyond the window gets in, (5) nor a FIN unless all before it does.
        let start = (-offset).clamp(0, length as isize) as usize;
        let room = if self.peer_finished { 0 } else { (window - offset.max(0)).max(0) as usize };
        let payload = start..length.min(start + room);
        let is_whole = offset <= 0 && payload.end == length && offset + length as isize >= 0;
        let fin = header.has(FIN) && is_whole && !self.peer_finished;
        let was_cut = payload.len() + usize::from(fin) < span;

        // smoltcp would drop the data of a segment whose ACK was overtaken.
        let ack = if advance < 0 { self.unacknowledged } else { header.ack };
        let buffered = self.fed.past(ack);
        // (2) A duplicate ACK starts a retransmission only if there is data to retransmit.
        let only_fin_is_out = buffered == 0 && self.sent != ack;
        let is_duplicate = span == 0 && advance == 0 && buffered > 0;
        let has_news = advance > 0 || is_duplicate || (window_moved && !only_fin_is_out);
        // (3) smoltcp is given no more than the peer's window, and so need never see it close.
        let shown = self.send_edge.past(ack).max(buffered).max(1);
        let shown = shown.div_ceil(1 << self.send_scale).min(u16::MAX.into()) as u16;
        let seq = if payload.is_empty() { self.receive_next } else { header.seq + start };
        let header = Header::new(if fin { ACK | FIN } else { ACK }, seq, ack, shown);
        let header = (has_news || fin || !payload.is_empty()).then_some(header);
        Ruling::Admit(Admitted { header, payload, was_cut })
    }

    /// RFC 9293 §3.10.7.4. Returns whether the window's edge has moved.
    #[inline]
    fn update_send_window(&mut self, header: &Header, acks_more: bool) -> bool {
        let window = usize::from(header.window) << self.send_scale;
        let (edge, newer) = (header.ack + window, header.seq - self.window_seq);
        if !(acks_more || newer > 0 || newer == 0 && (edge - self.send_edge > 0 || window == 0)) {
            return false;
        }
        self.window_seq = header.seq;
        self.largest_send_window = self.largest_send_window.max(window);
        std::mem::replace(&mut self.send_edge, edge) != edge
    }

    /// The window to put on the wire when smoltcp offers `units`.
    ///
    /// Rounding to the scale makes smoltcp's edge waver by less than a unit, and it drops what is
    /// beyond the edge of the moment. Promising a unit less keeps every promise (RFC 7323 §2.4).
    pub fn promised_window(&self, units: u16) -> u16 {
        units.saturating_sub((self.receive_scale > 0).into())
    }

    pub fn is_send_window_shut(&self) -> bool {
        self.send_edge - self.unacknowledged <= 0
    }

    pub fn bare_ack(&self) -> Header {
        let units = self.receive_edge.past(self.receive_next) >> self.receive_scale;
        Header::new(ACK, self.sent, self.receive_next, self.promised_window(units as u16))
    }
}
