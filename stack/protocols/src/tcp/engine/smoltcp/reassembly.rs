//! Reassembly in smoltcp's receive ring, on a connection that is pinned to smoltcp.
//!
//! `rcv_nxt` advances only over bytes that have reached the session's queue. Bytes that wait in the
//! ring for memory are not acknowledged, so the peer retransmits them and we try again.

use super::{Mode, SmoltcpEngine};
use crate::boundary::sessions::Stream;
use crate::tcp::engine::{Context, NewData, Reassembled};
use crate::tcp::io::HEADROOM;
use crate::tcp::segment::{ACK, SackBlocks, Seq};

/// The extent of the data that the ring may hold, in the wire's sequence numbers.
#[derive(Clone, Copy)]
pub(super) struct OutOfOrder {
    end: Seq,
    /// smoltcp's last SACK block.
    pub blocks: SackBlocks,
}

impl SmoltcpEngine {
    pub(super) fn reassemble_in_ring(
        &mut self,
        cx: &mut Context,
        NewData { seq, buffer, range, fin }: NewData,
        stream: &mut impl Stream,
    ) -> Option<Reassembled> {
        let (rcv_nxt, end) = (cx.tcb.seq.rcv_nxt, seq + range.len());
        let Mode::Pinned(pinned) = &self.mode else { return Some(Reassembled::default()) };
        let mut held =
            pinned.held.unwrap_or(OutOfOrder { end: rcv_nxt, blocks: SackBlocks::default() });
        if let Some(buffer) = buffer.filter(|_| !range.is_empty()) {
            if !self.socket.charge_receive_ring() {
                return Some(Reassembled { is_refused: true, ..Reassembled::default() });
            }
            let buffer = &mut buffer[..HEADROOM + range.end];
            let inward = self.rcv_nxt + seq.past(rcv_nxt);
            held.blocks = self.inject_data(cx, inward, buffer, HEADROOM + range.start, rcv_nxt);
            held.end = if end - held.end > 0 { end } else { held.end };
        }
        let bytes = self.drain_ring(stream);
        if bytes > 0 {
            // smoltcp updates its window only when it sends an ACK, so draw one with an old byte.
            let (old, buffer) = (self.rcv_nxt.previous(), &mut [0; HEADROOM + 1]);
            held.blocks = self.inject_data(cx, old, buffer, HEADROOM, rcv_nxt + bytes);
        }
        // smoltcp gets a FIN only in order. It would end the stream at one that overtook data.
        let has_fin = fin && end == rcv_nxt + bytes;
        let is_stuck = bytes == 0 && self.socket.get().can_recv();
        if let Mode::Pinned(pinned) = &mut self.mode {
            pinned.held = Some(held).filter(|held| held.end - (rcv_nxt + bytes) > 0);
        }
        (has_fin || !is_stuck).then_some(Reassembled { bytes, has_fin, is_refused: false })
    }

    /// Gives smoltcp a data segment, and returns the SACK block of its answer. `rcv_nxt` is the
    /// sequence number on the wire that corresponds to `self.rcv_nxt`.
    fn inject_data(
        &mut self,
        cx: &mut Context,
        seq: Seq,
        buffer: &mut [u8],
        payload_at: usize,
        rcv_nxt: Seq,
    ) -> SackBlocks {
        let header = self.header(cx.tcb, ACK, seq);
        let answer = cx.driver.ingress(&mut self.socket, cx.now, &header, buffer, payload_at);
        let (mut blocks, outward) =
            (SackBlocks::default(), |seq: Seq| rcv_nxt + seq.past(self.rcv_nxt));
        for &(left, right) in answer.iter().flat_map(|answer| answer.sack.iter()) {
            blocks.push((outward(left), outward(right)));
        }
        blocks
    }

    /// Moves in-order bytes from the ring to beyond the end of the receive queue. Returns how many.
    fn drain_ring(&mut self, stream: &mut impl Stream) -> usize {
        let (socket, mut done) = (self.socket.get_mut(), 0);
        while socket.can_recv() {
            let copied = socket.recv(|bytes| {
                let count = stream.write_ahead(done, bytes).map_or(0, |_| bytes.len());
                (count, count)
            });
            let Ok(count @ 1..) = copied else { break };
            done += count;
        }
        self.rcv_nxt = self.rcv_nxt + done;
        done
    }
}
