//! A connection's turn to send: what is lost, then what is new, then an ACK if none has gone
//! (RFC 9293 §3.8.6, RFC 6675 §5).

use fastsock_session::Limit;

use super::scoreboard::Spares;
use super::{Fin, NativeEngine};
use crate::checksum::Sum;
use crate::ready::Turn;
use crate::seam::{Queue, Stream};
use crate::tcp::engine::{Engine, Output, Payload, Wishes};
use crate::tcp::segment::{CWR, ECN_CAPABLE, FIN, Header, PSH};
use crate::time::Instant;

/// Numbers to send together.
#[derive(Clone, Copy)]
struct Piece {
    /// From the first unacknowledged byte, which is the head of the send queue.
    offset: usize,
    bytes: usize,
    fin: bool,
}

struct Queued<'a, S> {
    stream: &'a mut S,
    piece: Piece,
}

impl<S: Stream> Payload for Queued<'_, S> {
    #[inline]
    fn len(&self) -> usize {
        self.piece.bytes
    }

    #[inline]
    fn copy(&mut self, offset: usize, into: &mut [u8]) -> Sum {
        self.stream.peek_summing(self.piece.offset + offset, into)
    }
}

impl NativeEngine {
    #[inline]
    pub(super) fn take_turn(
        &mut self,
        spares: &mut Spares,
        now: Instant,
        wishes: Wishes,
        stream: &mut impl Stream,
        output: &mut impl Output,
    ) -> Turn {
        if self.unconsumed > 0 {
            let acknowledged = std::mem::take(&mut self.unconsumed) as usize;
            let count = acknowledged.min(stream.queued());
            stream.consume(count);
            self.buffers.tune_sending(self.control.window.size(), stream);
        }
        self.holding.catch_up(now, self.ledger.unacknowledged);
        self.control.window.choose(wishes.options.congestion);
        if self.control.run_timers(now) {
            match self.ledger.is_send_window_shut() {
                true => self.tally.persist_timeout(output),
                false => self.tally.retransmit_timeout(output),
            }
        }
        self.buffers.tune_receiving(now, self.tally.bytes_received, self.control.rtt.least, stream);
        // Data segments have no room for SACK blocks.
        if self.acks.due_at <= now && self.reassembly.has_blocks() {
            self.acknowledge(now, stream, output);
        }
        let queued = stream.queued();
        let (limit, turn) = self.send_burst(spares, now, wishes, queued, stream, output);
        self.limit = if self.control.is_recovering() { Limit::Recovery } else { limit };

        let is_stuck = limit == Limit::PeerWindow && self.ledger.in_flight() == 0;
        if self.holding.persist(now, is_stuck, || self.control.rto()) {
            // As in Linux, a probe is an old sequence number and carries no data.
            output.send_bare(&Header { seq: self.ledger.sent.previous(), ..self.bare_ack(now) });
            self.tally.sent(0, self.control.mss);
            self.tally.persist_timeout(output);
        }
        if self.acks.due_at <= now
            || self.buffers.wants_update(&self.ledger, self.control.mss, stream)
        {
            self.acknowledge(now, stream, output);
        }
        self.buffers.watch_reader(stream);
        if self.ledger.in_flight() == 0 {
            self.control.board.give_back(spares);
        }
        turn
    }

    /// Sends one run at most, so that its frames are still in the cache when they are read.
    #[inline]
    fn send_burst(
        &mut self,
        spares: &mut Spares,
        now: Instant,
        wishes: Wishes,
        queued: usize,
        stream: &mut impl Stream,
        output: &mut impl Output,
    ) -> (Limit, Turn) {
        let (mss, mut budget) = (self.control.mss, self.control.longest_run());
        loop {
            let mut piece = match self.next_piece(now, wishes, queued) {
                Ok(piece) => piece,
                Err(_) if self.control.probe_with_tail() => continue,
                Err(Limit::Application) if is_full(queued, stream) => {
                    return (Limit::SendBuffer, Turn::Done);
                }
                Err(limit) => return (limit, Turn::Done),
            };
            let Some(allowed) = self.control.allowance(now, piece.bytes) else {
                return (Limit::CongestionWindow, Turn::Done);
            };
            if budget < mss {
                return (Limit::Port, Turn::Again);
            }
            if !output.has_room() {
                return (Limit::Port, Turn::Starved);
            }
            // CWR goes on one segment only, and not every port sees to that when it cuts a run.
            let has_cwr = self.ecn.is_some() && self.control.owes_cwr;
            let allowed = allowed.min(if has_cwr { mss } else { budget });
            if piece.bytes > allowed {
                piece = Piece { bytes: allowed - allowed % mss, fin: false, ..piece };
            }
            self.control.board.borrow(spares);
            self.send_piece(now, piece, queued, stream, output);
            budget -= piece.bytes.max(mss);
        }
    }

    /// What could go now, but for congestion.
    #[inline]
    fn next_piece(&mut self, now: Instant, wishes: Wishes, queued: usize) -> Result<Piece, Limit> {
        let (flight, mss) = (self.ledger.in_flight(), self.control.mss);
        let window = self.ledger.send_edge.past(self.ledger.unacknowledged);
        let has_fin = self.fin != Fin::Unsent;
        if let Some(lost) = self.control.next_lost() {
            let (offset, fin) = (lost.start, has_fin && lost.end == flight);
            let bytes = lost.len() - usize::from(fin);
            return match window.checked_sub(offset).filter(|room| *room > 0 || bytes == 0) {
                // The program has dropped its queue, and a reset is about to follow.
                _ if offset + bytes > queued => Err(Limit::Application),
                Some(room) if bytes > room.max(mss) => {
                    Ok(Piece { offset, bytes: room.max(mss), fin: false })
                }
                None if !self.control.is_probing() => Err(Limit::PeerWindow),
                _ => Ok(Piece { offset, bytes, fin }),
            };
        }
        let unsent = queued.saturating_sub(flight);
        if has_fin || unsent == 0 && !wishes.finish {
            return Err(Limit::Application);
        }
        let ceiling = self.buffers.send_ceiling as usize;
        let room = window.min(ceiling).saturating_sub(flight);
        let whole_segments = |bytes: usize| if bytes < mss { 0 } else { bytes - bytes % mss };
        let (bytes, limit) = if unsent > room {
            // RFC 9293 §3.8.6.2.1: no silly segment while an ACK is on its way.
            let bytes = if flight == 0 && room < mss { room } else { whole_segments(room) };
            (bytes, if window <= ceiling { Limit::PeerWindow } else { Limit::SendBuffer })
        } else if whole_segments(unsent) < unsent && self.holding.holds_tail(now, wishes) {
            (whole_segments(unsent), Limit::Application)
        } else {
            return Ok(Piece { offset: flight, bytes: unsent, fin: wishes.finish });
        };
        if bytes > 0 { Ok(Piece { offset: flight, bytes, fin: false }) } else { Err(limit) }
    }

    #[inline]
    fn send_piece(
        &mut self,
        now: Instant,
        piece: Piece,
        queued: usize,
        stream: &mut impl Stream,
        output: &mut impl Output,
    ) {
        let (mss, span) = (self.control.mss, piece.bytes + usize::from(piece.fin));
        let (is_new, is_last) =
            (piece.offset == self.ledger.in_flight(), piece.offset + piece.bytes >= queued);
        self.buffers.open(&mut self.ledger, mss, stream);
        let mut header = self.bare_ack(now);
        header.seq = self.ledger.unacknowledged + piece.offset;
        header.flags |=
            if piece.fin { FIN } else { 0 } | if is_last && piece.bytes > 0 { PSH } else { 0 };
        if let Some(ecn) = &self.ecn {
            header.flags |= ecn.flags();
            // RFC 3168 §6.1.5: only new data may be marked in place of being dropped.
            if is_new && piece.bytes > 0 {
                header.ecn = ECN_CAPABLE;
                header.flags |= if std::mem::take(&mut self.control.owes_cwr) { CWR } else { 0 };
            }
        }
        output.send(&header, Queued { stream, piece }, mss);
        self.tally.sent(piece.bytes, mss);
        self.acks.sent(now, header.ack, false);
        if !is_new {
            self.tally.resent(piece.bytes, mss, output);
            return self.control.resent(now, piece.offset, span);
        }
        self.control.sent_new(now, span);
        self.ledger.note_sent(now, header.seq + span);
        if is_last {
            self.holding.sent_all();
        }
        if piece.bytes < mss || is_last && !piece.bytes.is_multiple_of(mss) {
            self.holding.sent_partial(self.ledger.sent);
        }
        if piece.fin {
            self.fin = if self.ledger.peer_finished { Fin::AfterPeers } else { Fin::BeforePeers };
        }
    }

    #[inline]
    fn acknowledge(&mut self, now: Instant, stream: &mut impl Stream, output: &mut impl Output) {
        self.buffers.open(&mut self.ledger, self.control.mss, stream);
        self.send_ack(now, self.bare_ack(now), output);
    }

    pub(super) fn send_ack(&mut self, now: Instant, mut header: Header, output: &mut impl Output) {
        if self.reassembly.has_blocks() {
            let blocks = self.reassembly.take_blocks();
            header.sack = if self.control.has_sack { blocks } else { header.sack };
        }
        header.flags |= self.ecn.as_ref().map_or(0, |ecn| ecn.flags());
        output.send_bare(&header);
        self.tally.sent(0, self.control.mss);
        self.acks.sent(now, header.ack, true);
    }
}

/// Whether a writer would be kept waiting, which it is until a third of the queue is free.
#[inline]
fn is_full(queued: usize, stream: &mut impl Stream) -> bool {
    queued > 0 && queued > stream.capacity(Queue::Send) / 3 * 2
}
