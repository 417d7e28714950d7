//! A connection's turn to send: retransmissions, then new data, then an ACK if one is still due.

use fastsock_session::{Limit, TcpState};

use super::Connection;
use crate::boundary::sessions::{Queue, Stream};
use crate::tcp::engine::{AnyEngine, Context, Engine, Engines};
use crate::tcp::io::Output;
use crate::tcp::segment::Header;
use crate::tcp::tcb::time_accounting::CurrentLimit;
use crate::tcp::tcb::{SendOptions, SendRange, SpareLists, Tail, Tcb};
use crate::util::ready_list::Turn;
use crate::util::time::Instant;

impl Connection {
    /// Runs the timers that are due by `now`, and sends at most one burst.
    #[inline]
    pub(crate) fn transmit(
        &mut self,
        engines: &mut Engines,
        now: Instant,
        mut send_options: SendOptions,
        stream: &mut impl Stream,
        output: &mut impl Output,
    ) -> Turn {
        if matches!(self.tcb.state(), TcpState::TimeWait | TcpState::Closed) {
            self.transmit_last(engines, now, stream, output);
            return Turn::Done;
        }
        let (engine, spares) = (&mut self.engine, &mut engines.spares);
        let cx = &mut Context { now, tcb: &mut self.tcb, driver: &mut engines.driver };
        cx.tcb.begin_turn(now, send_options, stream);
        engine.move_if_due(cx, send_options.options, output);
        if engine.run_timers(cx) {
            cx.tcb.count_timeout(now, output);
        }
        // Data segments have no room for SACK blocks, so those go first in a bare ACK.
        if cx.tcb.acks.due_at <= now && engine.has_sack_blocks() {
            acknowledge(engine, cx, stream, output);
        }
        let (queued, marks) = (stream.queued(), stream.write_marks(cx.tcb.seq.in_flight()));
        send_options.tail = match marks.record_end {
            Some(_) => Tail::EndsRecord,
            None if marks.expects_more && !send_options.is_aborting => Tail::AwaitsMore,
            None => Tail::Nagle,
        };
        send_options.finish &= marks.record_end.is_none() && engine.may_finish(cx.tcb, queued);
        let queued = marks.record_end.unwrap_or(queued);
        let (mut limit, mut turn) =
            send_burst(engine, cx, spares, send_options, queued, stream, output);
        if marks.record_end == Some(cx.tcb.seq.in_flight()) {
            (limit, turn) = (Limit::Port, Turn::Again);
        }
        if matches!(limit, Limit::Application | Limit::SendBuffer) {
            cx.tcb.sender.note_application_limit();
        }
        cx.tcb.probe_window(now, limit, output);
        let mss = cx.tcb.sender.mss;
        if cx.tcb.acks.due_at <= now || cx.tcb.buffers.wants_window_update(&cx.tcb.seq, mss, stream)
        {
            acknowledge(engine, cx, stream, output);
        }

        let tcb = &mut self.tcb;
        tcb.buffers.watch_reader(stream);
        tcb.give_back_if_idle(spares);
        let limit = if tcb.sender.is_recovering() { Limit::Recovery } else { limit };
        self.limit_times.enter(now, CurrentLimit::new(limit, &tcb.seq, &tcb.sender.rtt));
        self.review_steadiness(limit, send_options.options);
        turn
    }

    /// The turn once the peer's FIN has arrived and ours is acknowledged. At most an ACK is left to send.
    #[inline]
    fn transmit_last(
        &mut self,
        engines: &mut Engines,
        now: Instant,
        stream: &mut impl Stream,
        output: &mut impl Output,
    ) {
        let cx = &mut Context { now, tcb: &mut self.tcb, driver: &mut engines.driver };
        cx.tcb.drop_acknowledged(stream);
        if cx.tcb.acks.due_at <= now {
            send_ack(&mut self.engine, cx, cx.tcb.bare_ack(now), output);
        }
        let Tcb { seq, sender, .. } = &self.tcb;
        self.limit_times.enter(now, CurrentLimit::new(Limit::Application, seq, &sender.rtt));
    }
}

/// Sends at most one burst, so that its frames are still in the cache when they are read. Returns
/// what stopped the sending, and how the turn ended.
#[inline(always)]
fn send_burst(
    engine: &mut AnyEngine,
    cx: &mut Context,
    spares: &mut SpareLists,
    send_options: SendOptions,
    queued: usize,
    stream: &mut impl Stream,
    output: &mut impl Output,
) -> (Limit, Turn) {
    let (now, mss, mut budget) = (cx.now, cx.tcb.sender.mss, cx.tcb.sender.max_burst());
    loop {
        let mut range = match cx.tcb.next_range(now, send_options, queued) {
            Ok(range) => range,
            Err(_) if cx.tcb.sender.probe_with_tail() => continue,
            Err(Limit::Application) if is_full(queued, stream) => {
                return (Limit::SendBuffer, Turn::Done);
            }
            Err(limit) => return (limit, Turn::Done),
        };
        let Some(allowed) = cx.tcb.sender.allowance(now, range.bytes, !send_options.is_aborting)
        else {
            return (Limit::CongestionWindow, Turn::Done);
        };
        if budget < mss {
            return (Limit::Port, Turn::Again);
        }
        if !output.has_room() {
            return (Limit::Port, Turn::Starved);
        }
        // CWR belongs on one segment only, and not every port's TSO clears it on the others.
        let allowed = allowed.min(if cx.tcb.owes_cwr() { mss } else { budget });
        if range.bytes > allowed {
            range = SendRange { bytes: allowed - allowed % mss, fin: false, ..range };
        }
        engine.move_to_send(range, cx, output);
        let range = engine.on_send(cx, range);
        cx.tcb.sender.scoreboard.borrow(spares);
        cx.tcb.send_range(now, range, (queued, send_options.tail), stream, output);
        budget -= range.bytes.max(mss);
    }
}

#[inline]
pub(super) fn acknowledge(
    engine: &mut AnyEngine,
    cx: &mut Context,
    stream: &mut impl Stream,
    output: &mut impl Output,
) {
    cx.tcb.buffers.open_window(&mut cx.tcb.seq, cx.tcb.sender.mss, stream);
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

/// Whether a writer would block, which it does until a third of the send queue is free.
#[inline]
fn is_full(queued: usize, stream: &mut impl Stream) -> bool {
    queued > 0 && queued > stream.capacity(Queue::Send) / 3 * 2
}
