//! Data that comes in order goes straight to the session's queue, while that has room.
//!
//! smoltcp walks all round its receive ring however little it holds, so even a quiet connection
//! would keep 256 KiB of cold memory in use. It is therefore shown only such a segment's ACK, and
//! its numbers for the peer's bytes leave these out. Its ring takes whatever has to wait.

use std::ops::Range;

use super::SmolEngine;
use crate::seam::{Queue, Stream};
use crate::tcp::engine::{HEADROOM, Segment};
use crate::tcp::offload::MAX_PAYLOAD;
use crate::tcp::segment::{Blocks, Header, Seq};
use crate::time::Instant;

#[derive(Default)]
pub struct Shortcut {
    /// How many bytes smoltcp has not seen. It wraps, as sequence numbers do.
    skipped: u32,
    /// The least that the session's queue has free.
    queue_room: usize,
    /// Past all that smoltcp may be holding out of order.
    held_to: Option<Seq>,
}

impl Shortcut {
    /// From the peer's number on the wire to smoltcp's.
    #[inline]
    pub fn inward(&self, seq: Seq) -> Seq {
        Seq(seq.0.wrapping_sub(self.skipped))
    }

    /// Gives a segment of smoltcp's the peer's numbers on the wire.
    #[inline]
    pub fn renumber(&self, header: &mut Header) {
        let outward = |seq| seq + self.skipped as usize;
        header.ack = outward(header.ack);
        for &(left, right) in &*std::mem::take::<Blocks>(&mut header.sack) {
            header.sack.push((outward(left), outward(right)));
        }
    }

    /// For when the queue is filled in another way.
    #[inline]
    pub fn forget_room(&mut self) {
        self.queue_room = 0;
    }

    /// smoltcp has been shown bytes up to `end`, and has all before `receive_next`.
    #[inline]
    pub fn note_shown(&mut self, end: Seq, receive_next: Seq) {
        let end = self.held_to.filter(|held| *held - end > 0).unwrap_or(end);
        self.held_to = Some(end).filter(|end| *end - receive_next > 0);
    }
}

impl SmolEngine {
    /// Whether smoltcp holds none of the peer's bytes, owes no ACK and has offered its whole ring.
    #[inline]
    pub(super) fn is_ring_idle(&self) -> bool {
        let (socket, ledger) = (self.socket.get(), &self.ledger);
        let widest = socket.recv_capacity().min(usize::from(u16::MAX) << ledger.receive_scale);
        ledger.receive_window() == widest
            && socket.recv_queue() == 0
            && self.shortcut.held_to.is_none()
            && !ledger.peer_finished
    }

    /// How much may be drafted before its segment is seen, if a whole run is sure of room.
    #[inline]
    pub(super) fn room_to_land(&self, seq: Seq) -> Option<usize> {
        let is_open = self.shortcut.queue_room >= MAX_PAYLOAD && self.is_ring_idle();
        (is_open && seq == self.ledger.receive_next).then(|| self.ledger.receive_window())
    }

    /// Gives the session the `new` part of the payload, and returns true; or else does nothing.
    /// It must take all that `room_to_land` let in, since that is in no buffer for smoltcp.
    #[inline]
    pub(super) fn take_shortcut(
        &mut self,
        now: Instant,
        segment: &Segment,
        new: Range<usize>,
        stream: &mut impl Stream,
    ) -> bool {
        let count = new.len();
        if segment.header.seq + new.start != self.ledger.receive_next || !self.is_ring_idle() {
            return false;
        }
        let room = stream.capacity(Queue::Receive).saturating_sub(stream.unread());
        if let Some(buffer) = &segment.buffer
            && (count > room || stream.draft(0, &buffer[HEADROOM..][new]).is_none())
        {
            return false;
        }
        stream.publish(count, false);
        self.shortcut.queue_room = room.saturating_sub(count);
        self.shortcut.skipped = self.shortcut.skipped.wrapping_add(count as u32);
        self.ledger.receive_next = self.ledger.receive_next + count;
        self.ledger.receive_edge = self.ledger.receive_edge + count;
        self.tally.bytes_received += count as u64;
        self.acks.received_data(now);
        true
    }
}
