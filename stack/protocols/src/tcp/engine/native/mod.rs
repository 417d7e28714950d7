//! fastsock's own engine: SACK, RACK-TLP and reassembly in place. It holds no buffers.

mod reassembly;
mod recovery;

use fastsock_session::TcpState;

use self::reassembly::Reassembly;
use self::recovery::Recovery;
use super::{Context, Engine, NewData, Reassembled};
use crate::boundary::sessions::Stream;
use crate::tcp::io::Placement;
use crate::tcp::segment::{SackBlocks, Seq};
use crate::tcp::tcb::{AckInfo, SendRange, Tcb};
use crate::util::time::Instant;

pub(super) struct NativeEngine {
    recovery: Recovery,
    reassembly: Reassembly,
}

impl NativeEngine {
    pub(super) fn new() -> Self {
        Self { recovery: Recovery::new(), reassembly: Reassembly::default() }
    }

    /// Takes over a connection that has had no loss, and sets its timers as if they had been
    /// running. `active_at` is when it last sent data or received an ACK.
    pub(super) fn resume(tcb: &Tcb, active_at: Instant) -> Self {
        let mut engine = Self::new();
        if tcb.seq.in_flight() > 0 {
            engine.recovery.resume(&tcb.sender, tcb.seq.waiting_since, active_at);
        }
        engine
    }

    #[inline]
    pub(super) fn heap_bytes(&self) -> usize {
        self.reassembly.heap_bytes()
    }
}

impl Engine for NativeEngine {
    #[inline]
    fn state(&self, tcb: &Tcb) -> TcpState {
        tcb.state()
    }

    #[inline]
    fn deadline(&self, _: &Tcb) -> Instant {
        self.recovery.deadline()
    }

    fn rto(&self, tcb: &Tcb) -> u64 {
        self.recovery.rto(&tcb.sender)
    }

    #[inline]
    fn run_timers(&mut self, cx: &mut Context) -> bool {
        self.recovery.deadline() <= cx.now && self.recovery.fire_timers(cx.now, &mut cx.tcb.sender)
    }

    #[inline]
    fn may_finish(&self, _: &Tcb, _: usize) -> bool {
        true
    }

    #[inline]
    fn on_send(&mut self, cx: &mut Context, range: SendRange) -> SendRange {
        self.recovery.on_send(cx.now, &cx.tcb.sender, range);
        range
    }

    #[inline]
    fn on_ack(&mut self, cx: &mut Context, feedback: &AckInfo) {
        self.recovery.on_ack(cx.now, &mut cx.tcb.sender, feedback);
    }

    #[inline]
    fn is_steady(&self, tcb: &Tcb) -> bool {
        self.recovery.is_steady(&tcb.sender) && !self.reassembly.has_blocks()
    }

    #[inline(always)]
    fn on_predicted_ack(&mut self, cx: &mut Context, sent_at: Instant) {
        self.recovery.on_predicted_ack(cx.now, &cx.tcb.sender, sent_at);
    }

    fn on_window_reopened(&mut self, cx: &mut Context) {
        self.recovery.on_window_reopened(cx.now, &cx.tcb.sender);
    }

    #[inline]
    fn on_fin(&mut self, _: &mut Context) {}

    #[inline]
    fn has_holes(&self) -> bool {
        self.reassembly.has_holes()
    }

    /// A payload goes straight to the queue if it overlaps no data that is held there. GRO joins
    /// out-of-order segments only once the sender has had enough duplicate ACKs to see the loss.
    #[inline]
    fn placement(&self, tcb: &Tcb, seq: Seq) -> Placement {
        let Placement { offset, room, joins } = tcb.placement(seq);
        let may_join =
            offset == Some(0) || tcb.has_sack && self.reassembly.has_reached_dup_thresh();
        Placement { offset, room: room.min(self.reassembly.gap_at(seq)), joins: joins && may_join }
    }

    fn reassemble(
        &mut self,
        cx: &mut Context,
        data: NewData,
        stream: &mut impl Stream,
    ) -> Option<Reassembled> {
        let rcv_nxt = cx.tcb.seq.rcv_nxt;
        data.place(rcv_nxt, stream)?;
        self.reassembly.is_memory_scarce = cx.tcb.sender.scoreboard.is_memory_scarce;
        Some(self.reassembly.add(rcv_nxt, data.seq, data.range.len(), data.fin))
    }

    fn note_duplicate(&mut self, range: (Seq, Seq)) {
        self.reassembly.note_duplicate(range);
    }

    #[inline]
    fn has_sack_blocks(&self) -> bool {
        self.reassembly.has_blocks()
    }

    fn take_sack_blocks(&mut self) -> SackBlocks {
        self.reassembly.take_blocks()
    }
}
