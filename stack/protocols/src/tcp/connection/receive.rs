//! A segment arrives (RFC 9293 §3.10.7.4). Any sign of loss or congestion moves the connection
//! before its engine hears of it.

use fastsock_session::TcpState;

use super::Connection;
use super::transmit::send_ack;
use crate::boundary::sessions::Stream;
use crate::counters::Counter;
use crate::summary::MoveReason;
use crate::tcp::engine::{AnyEngine, Arrival, Context, Data, Engine, Engines};
use crate::tcp::io::{Output, Placement, Segment, Verdict};
use crate::tcp::segment::{ECN_CONGESTED, Header, Seq};
use crate::tcp::tcb::{Admitted, Refusal};
use crate::util::time::Instant;

impl Connection {
    #[inline]
    pub fn placement(&self, seq: Seq) -> Placement {
        self.engine.placement(&self.tcb, seq)
    }

    /// There is no `stream` once the program has closed.
    #[inline]
    pub fn receive(
        &mut self,
        engines: &mut Engines,
        now: Instant,
        segment: Segment,
        stream: Option<impl Stream>,
        output: &mut impl Output,
    ) -> Verdict {
        let (header, length, engine) = (segment.header, segment.length, &mut self.engine);
        let cx = &mut Context { now, tcb: &mut self.tcb, driver: &mut engines.driver };
        cx.tcb.stats.received(segment.count, length);
        let admitted = match cx.tcb.admit(now, header, length) {
            Ok(admitted) => admitted,
            Err(Refusal::Reset) => return Verdict::Reset,
            Err(Refusal::Drop(reason, answer)) => {
                if cx.tcb.acks.permits(now, answer) {
                    note_duplicate(engine, cx, header, length, output);
                    send_duplicate_ack(engine, cx, output);
                }
                return Verdict::Dropped(reason);
            }
        };
        self.timeouts.heard(now);
        if cx.tcb.seq.in_flight() > 0 || !header.sack.is_empty() {
            take_ack(engine, cx, header, length, &admitted, output);
        }
        let verdict = match header.span(length) {
            0 => Verdict::Taken,
            _ if stream.is_none() && !admitted.payload.is_empty() => {
                self.has_refused_data = true;
                Verdict::Urgent
            }
            _ => take_data(engine, cx, segment, &admitted, &mut { stream }, output),
        };
        if !matches!(self.state(), TcpState::TimeWait | TcpState::Closed) {
            return verdict;
        }
        if self.tcb.acks.last_sent != self.tcb.seq.rcv_nxt {
            self.tcb.acks.due_at = now;
        }
        Verdict::Urgent
    }
}

#[inline]
fn take_ack(
    engine: &mut AnyEngine,
    cx: &mut Context,
    header: &Header,
    length: usize,
    admitted: &Admitted,
    output: &mut impl Output,
) {
    if admitted.has_reopened {
        engine.on_window_reopened(cx);
    }
    let Some(feedback) = cx.tcb.feedback(cx.now, header, length, admitted) else { return };
    if feedback.is_congested {
        engine.move_for(MoveReason::Ecn, cx, output);
    } else if feedback.is_duplicate || !header.sack.is_empty() {
        engine.move_for(MoveReason::Loss, cx, output);
    }
    engine.on_ack(cx, &feedback);
    if admitted.advance > 0 {
        cx.tcb.advance_snd_una(cx.now, header.ack);
    }
}

#[inline]
fn take_data(
    engine: &mut AnyEngine,
    cx: &mut Context,
    Segment { header, buffer, length, .. }: Segment,
    admitted: &Admitted,
    stream: &mut impl Stream,
    output: &mut impl Output,
) -> Verdict {
    let (now, range, fin) = (cx.now, admitted.payload.clone(), admitted.fin);
    let is_marked = cx.tcb.note_marks(header);
    if is_marked && header.ecn == ECN_CONGESTED {
        engine.move_for(MoveReason::Ecn, cx, output);
    }
    let is_whole = range.len() + usize::from(fin) == header.span(length);
    if !is_whole {
        note_duplicate(engine, cx, header, length, output);
    }
    if range.is_empty() && !fin {
        cx.tcb.acks.due_at = now;
        return Verdict::Urgent;
    }
    let data = Data { seq: header.seq + range.start, buffer, range, fin };
    let (is_early, had_holes) = (data.seq != cx.tcb.seq.rcv_nxt, engine.has_holes());
    let arrival = if is_early || had_holes {
        engine.move_for(MoveReason::Reordering, cx, output);
        engine.reassemble(cx, data, stream)
    } else {
        let arrival = Arrival { bytes: data.range.len(), is_end: fin, is_refused: false };
        data.place(data.seq, stream).map(|()| arrival)
    };
    let Some(arrival) = arrival else {
        // A shut window makes the peer's retries probes, of which it never tires.
        send_ack(engine, cx, Header { window: 0, ..cx.tcb.bare_ack(now) }, output);
        return Verdict::Taken;
    };
    stream.publish(arrival.bytes, engine.has_holes());
    cx.tcb.advance_rcv_nxt(now, arrival.bytes, arrival.is_end);
    if arrival.is_end {
        engine.on_fin(cx);
    }
    if arrival.is_refused {
        output.count(Counter::TcpTooManyHoles, 1);
    }

    // RFC 5681 §4.2 and RFC 3168 §6.1.3 want these acknowledged at once.
    if is_early {
        send_duplicate_ack(engine, cx, output);
    } else if had_holes || is_marked || !is_whole {
        cx.tcb.acks.due_at = now;
        return Verdict::Urgent;
    } else if cx.tcb.acks.plan(now, cx.tcb.seq.rcv_nxt, cx.tcb.sender.mss) {
        return Verdict::Urgent;
    }
    Verdict::Taken
}

/// Has the next ACK say what part of the segment we had already.
fn note_duplicate(
    engine: &mut AnyEngine,
    cx: &mut Context,
    header: &Header,
    length: usize,
    output: &mut impl Output,
) {
    if let Some(range) = cx.tcb.duplicate_part(header, length) {
        engine.move_for(MoveReason::Loss, cx, output);
        engine.note_duplicate(range);
    }
}

/// Its window is that of the last ACK, or a peer without SACK would not count it.
fn send_duplicate_ack(engine: &mut AnyEngine, cx: &mut Context, output: &mut impl Output) {
    send_ack(engine, cx, cx.tcb.bare_ack(cx.now), output);
}
