//! A connection's turn to send: what is lost, then what is new, then an ACK if none has gone.

use fastsock_session::Limit;

use super::Connection;
use crate::boundary::sessions::{Queue, Stream};
use crate::tcp::engine::{AnyEngine, Context, Engine, Engines};
use crate::tcp::io::Output;
use crate::tcp::segment::Header;
use crate::tcp::tcb::limitation::Limitation;
use crate::tcp::tcb::{Piece, SendOptions, Spares};
use crate::util::ready_list::Turn;
use crate::util::time::Instant;

impl Connection {
    /// Sends a bounded amount, and does what is due by `now`.
    #[inline]
    pub fn transmit(
        &mut self,
        engines: &mut Engines,
        now: Instant,
        mut wanted: SendOptions,
        stream: &mut impl Stream,
        output: &mut impl Output,
    ) -> Turn {
        let (engine, spares) = (&mut self.engine, &mut engines.spares);
        let cx = &mut Context { now, tcb: &mut self.tcb, driver: &mut engines.driver };
        cx.tcb.begin_turn(now, wanted, stream);
        engine.move_if_due(cx, wanted.options, output);
        if engine.run_timers(cx) {
            cx.tcb.count_timeout(output);
        }
        // Data segments have no room for SACK blocks.
        if cx.tcb.acks.due_at <= now && engine.has_sack_blocks() {
            acknowledge(engine, cx, stream, output);
        }
        let queued = stream.queued();
        wanted.finish = wanted.finish && engine.may_finish(cx.tcb, queued);
        let (limit, turn) = send_burst(engine, cx, spares, wanted, queued, stream, output);
        if matches!(limit, Limit::Application | Limit::SendBuffer) {
            cx.tcb.sender.note_application_limit();
        }
        cx.tcb.probe_window(now, limit, output);
        let mss = cx.tcb.sender.mss;
        if cx.tcb.acks.due_at <= now || cx.tcb.buffers.wants_update(&cx.tcb.seq, mss, stream) {
            acknowledge(engine, cx, stream, output);
        }

        let tcb = &mut self.tcb;
        tcb.buffers.watch_reader(stream);
        if tcb.seq.in_flight() == 0 {
            tcb.sender.scoreboard.give_back(spares);
        }
        let limit = if tcb.sender.is_recovering() { Limit::Recovery } else { limit };
        self.limits.enter(now, Limitation::new(limit, &tcb.seq, &tcb.sender.rtt));
        turn
    }
}

/// Sends one run at most, so that its frames are still in the cache when they are read.
#[inline]
fn send_burst(
    engine: &mut AnyEngine,
    cx: &mut Context,
    spares: &mut Spares,
    wanted: SendOptions,
    queued: usize,
    stream: &mut impl Stream,
    output: &mut impl Output,
) -> (Limit, Turn) {
    let (now, mss, mut budget) = (cx.now, cx.tcb.sender.mss, cx.tcb.sender.longest_run());
    loop {
        let mut piece = match cx.tcb.next_piece(now, wanted, queued) {
            Ok(piece) => piece,
            Err(_) if cx.tcb.sender.probe_with_tail() => continue,
            Err(Limit::Application) if is_full(queued, stream) => {
                return (Limit::SendBuffer, Turn::Done);
            }
            Err(limit) => return (limit, Turn::Done),
        };
        let Some(allowed) = cx.tcb.sender.allowance(now, piece.bytes, !wanted.is_aborting) else {
            return (Limit::CongestionWindow, Turn::Done);
        };
        if budget < mss {
            return (Limit::Port, Turn::Again);
        }
        if !output.has_room() {
            return (Limit::Port, Turn::Starved);
        }
        // CWR goes on one segment only, and not every port sees to that when it cuts a run.
        let allowed = allowed.min(if cx.tcb.owes_cwr() { mss } else { budget });
        if piece.bytes > allowed {
            piece = Piece { bytes: allowed - allowed % mss, fin: false, ..piece };
        }
        engine.move_to_send(piece, cx, output);
        let piece = engine.on_send(cx, piece);
        cx.tcb.sender.scoreboard.borrow(spares);
        cx.tcb.send_piece(now, piece, queued, stream, output);
        budget -= piece.bytes.max(mss);
    }
}

#[inline]
fn acknowledge(
    engine: &mut AnyEngine,
    cx: &mut Context,
    stream: &mut impl Stream,
    output: &mut impl Output,
) {
    cx.tcb.buffers.open(&mut cx.tcb.seq, cx.tcb.sender.mss, stream);
    send_ack(engine, cx, cx.tcb.bare_ack(cx.now), output);
}

pub(super) fn send_ack(
    engine: &mut AnyEngine,
    cx: &mut Context,
    mut header: Header,
    output: &mut impl Output,
) {
    if engine.has_sack_blocks() {
        let blocks = engine.take_sack_blocks();
        header.sack = if cx.tcb.has_sack { blocks } else { header.sack };
    }
    cx.tcb.send_ack(cx.now, header, output);
}

/// Whether a writer would be kept waiting, which it is until a third of the queue is free.
#[inline]
fn is_full(queued: usize, stream: &mut impl Stream) -> bool {
    queued > 0 && queued > stream.capacity(Queue::Send) / 3 * 2
}
