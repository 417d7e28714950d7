//! A segment arrives (RFC 9293 §3.10.7.4). At any sign of loss or congestion, the connection moves
//! to the native engine before an engine sees the segment.

use fastsock_session::TcpState;

use super::Connection;
use super::transmit::send_ack;
use crate::boundary::sessions::Stream;
use crate::counters::Counter;
use crate::summary::MoveReason;
use crate::tcp::engine::{AnyEngine, Context, Engine, Engines, NewData, Reassembled};
use crate::tcp::io::{Output, Placement, Segment, Verdict};
use crate::tcp::segment::{ECN_CE, Header, Seq};
use crate::tcp::tcb::{Admitted, Refusal};
use crate::util::time::Instant;

impl Connection {
    #[inline]
    pub(crate) fn placement(&self, seq: Seq) -> Placement {
        self.engine.placement(&self.tcb, seq)
    }

    /// Processes a segment. `stream` is `None` once the program has closed the socket.
    #[inline]
    pub(crate) fn receive(
        &mut self,
        engines: &mut Engines,
        now: Instant,
        segment: Segment,
        stream: Option<impl Stream>,
        output: &mut impl Output,
    ) -> Verdict {
        self.require_full_turn();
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
        self.timeouts.on_segment(now);
        cx.tcb.stats.note_answer(now, header.ack, admitted.advance > 0);
        if cx.tcb.seq.in_flight() > 0 || !header.sack.is_empty() {
            take_ack(engine, cx, header, length, &admitted, output);
        }
        let verdict = match header.seg_len(length) {
            0 => Verdict::Taken,
            _ if stream.is_none() && !admitted.payload.is_empty() => {
                self.has_data_after_close = true;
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
    if feedback.has_ece || feedback.dsack.is_some() {
        cx.tcb.stats.note_feedback(&feedback, admitted.advance.max(0) as usize, cx.tcb.sender.mss);
    }
    if feedback.has_ece {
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
    Segment { header, buffer, length, count, .. }: Segment,
    admitted: &Admitted,
    stream: &mut impl Stream,
    output: &mut impl Output,
) -> Verdict {
    let (now, range, fin) = (cx.now, admitted.payload.clone(), admitted.fin);
    let is_marked = cx.tcb.note_ecn_marks(header);
    if header.ecn == ECN_CE {
        cx.tcb.stats.note_congestion_mark(count);
    }
    if is_marked && header.ecn == ECN_CE {
        engine.move_for(MoveReason::Ecn, cx, output);
    }
    let is_whole = range.len() + usize::from(fin) == header.seg_len(length);
    if !is_whole {
        note_duplicate(engine, cx, header, length, output);
    }
    if range.is_empty() && !fin {
        cx.tcb.acks.due_at = now;
        return Verdict::Urgent;
    }
    let data = NewData { seq: header.seq + range.start, buffer, range, fin };
    let (is_out_of_order, had_holes) = (data.seq != cx.tcb.seq.rcv_nxt, engine.has_holes());
    let reassembled = if is_out_of_order || had_holes {
        engine.move_for(MoveReason::Reordering, cx, output);
        engine.reassemble(cx, data, stream)
    } else {
        let reassembled = Reassembled { bytes: data.range.len(), has_fin: fin, is_refused: false };
        data.place(data.seq, stream).map(|()| reassembled)
    };
    let Some(reassembled) = reassembled else {
        // The receive queue has no memory. Advertise a zero window, so that the peer treats its
        // retransmissions as window probes and does not time out.
        send_ack(engine, cx, Header { window: 0, ..cx.tcb.bare_ack(now) }, output);
        return Verdict::Taken;
    };
    stream.publish(reassembled.bytes, engine.has_holes());
    cx.tcb.advance_rcv_nxt(now, reassembled.bytes, reassembled.has_fin);
    if reassembled.has_fin {
        engine.on_fin(cx);
    }
    if reassembled.is_refused {
        output.count(Counter::TcpTooManyHoles, 1);
    }

    // RFC 5681 §4.2 and RFC 3168 §6.1.3: acknowledge at once a segment that is out of order, fills
    // a hole, was trimmed or has a new ECN mark.
    if is_out_of_order {
        cx.tcb.stats.note_out_of_order(count);
        send_duplicate_ack(engine, cx, output);
    } else if had_holes || is_marked || !is_whole {
        cx.tcb.acks.due_at = now;
        return Verdict::Urgent;
    } else if cx.tcb.acks.schedule(now, cx.tcb.seq.rcv_nxt, cx.tcb.sender.mss) {
        return Verdict::Urgent;
    }
    Verdict::Taken
}

/// Makes the next ACK report, in a D-SACK block, the part of the segment that had arrived before.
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

/// The window is the same as in the last ACK, or a peer without SACK would not count a duplicate.
fn send_duplicate_ack(engine: &mut AnyEngine, cx: &mut Context, output: &mut impl Output) {
    send_ack(engine, cx, cx.tcb.bare_ack(cx.now), output);
}
