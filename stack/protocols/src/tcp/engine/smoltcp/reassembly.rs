//! Reassembly in smoltcp's receive ring, on a connection that is pinned to it.
//!
//! RCV.NXT moves only over bytes that have reached the session's queue. Any that wait in the ring
//! for memory are not acknowledged, so the peer's retransmission brings another try.

use super::{Mode, SmoltcpEngine};
use crate::boundary::sessions::Stream;
use crate::tcp::engine::{Arrival, Context, Data};
use crate::tcp::io::HEADROOM;
use crate::tcp::segment::{ACK, Blocks, Seq};

/// What the ring may be holding, in the wire's numbers.
#[derive(Clone, Copy)]
pub struct Held {
    end: Seq,
    /// smoltcp's last SACK block.
    pub blocks: Blocks,
}

impl SmoltcpEngine {
    pub(super) fn reassemble_in_ring(
        &mut self,
        cx: &mut Context,
        Data { seq, buffer, range, fin }: Data,
        stream: &mut impl Stream,
    ) -> Option<Arrival> {
        let (rcv_nxt, end) = (cx.tcb.seq.rcv_nxt, seq + range.len());
        let Mode::Pinned(pinned) = &self.mode else { return Some(Arrival::default()) };
        let mut held = pinned.held.unwrap_or(Held { end: rcv_nxt, blocks: Blocks::default() });
        if let Some(buffer) = buffer.filter(|_| !range.is_empty()) {
            if !self.socket.charge_receive_ring() {
                return Some(Arrival { is_refused: true, ..Arrival::default() });
            }
            let buffer = &mut buffer[..HEADROOM + range.end];
            let inward = self.rcv_nxt + seq.past(rcv_nxt);
            held.blocks = self.show_data(cx, inward, buffer, HEADROOM + range.start, rcv_nxt);
            held.end = if end - held.end > 0 { end } else { held.end };
        }
        let bytes = self.drain_ring(stream);
        if bytes > 0 {
            // smoltcp's window moves only when it answers, which it does to any old byte.
            let (old, buffer) = (self.rcv_nxt.previous(), &mut [0; HEADROOM + 1]);
            held.blocks = self.show_data(cx, old, buffer, HEADROOM, rcv_nxt + bytes);
        }
        // smoltcp is shown a FIN only in order: it would take one that overtakes data for the end.
        let is_end = fin && end == rcv_nxt + bytes;
        let is_stuck = bytes == 0 && self.socket.get().can_recv();
        if let Mode::Pinned(pinned) = &mut self.mode {
            pinned.held = Some(held).filter(|held| held.end - (rcv_nxt + bytes) > 0);
        }
        (is_end || !is_stuck).then_some(Arrival { bytes, is_end, is_refused: false })
    }

    /// Returns the SACK block of smoltcp's answer. `rcv_nxt` is the wire's number for `self.rcv_nxt`.
    fn show_data(
        &mut self,
        cx: &mut Context,
        seq: Seq,
        buffer: &mut [u8],
        payload_at: usize,
        rcv_nxt: Seq,
    ) -> Blocks {
        let header = self.header(cx.tcb, ACK, seq);
        let answer = cx.driver.ingress(&mut self.socket, cx.now, &header, buffer, payload_at);
        let (mut blocks, outward) =
            (Blocks::default(), |seq: Seq| rcv_nxt + seq.past(self.rcv_nxt));
        for &(left, right) in answer.iter().flat_map(|answer| answer.sack.iter()) {
            blocks.push((outward(left), outward(right)));
        }
        blocks
    }

    /// Moves what is in order from the ring to beyond the end of the queue. Returns how much.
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
