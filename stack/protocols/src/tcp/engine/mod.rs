//! The two TCP engines, and a connection's move from smoltcp to the native one.
//!
//! An engine releases the data, runs the retransmission timer, detects losses, and reassembles
//! data that arrives out of order. Everything else is in the control block, so a move copies no
//! bytes and the peer cannot see it.

mod any;
mod native;
mod smoltcp;

use std::ops::Range;

use fastsock_session::TcpState;

pub(super) use self::any::{AnyEngine, Engines};
use super::io::Placement;
use super::segment::{SackBlocks, Seq};
use super::tcb::{AckInfo, SendRange, Tcb};
use crate::boundary::sessions::Stream;
use crate::util::time::Instant;

/// What an engine works on during one call.
pub(super) struct Context<'a> {
    pub now: Instant,
    pub tcb: &'a mut Tcb,
    pub driver: &'a mut smoltcp::Driver,
}

/// The part of a received segment that is new and lies within the window.
pub(super) struct NewData<'a> {
    pub seq: Seq,
    /// The segment's buffer, unless the payload is already in the receive queue.
    pub buffer: Option<&'a mut [u8]>,
    /// Where the new part lies in the payload.
    pub range: Range<usize>,
    pub fin: bool,
}

impl NewData<'_> {
    /// Copies the bytes to their place beyond the end of the receive queue, unless GRO already has.
    /// Returns `None` if the queue has no memory for them.
    #[inline]
    pub(super) fn place(&self, rcv_nxt: Seq, stream: &mut impl Stream) -> Option<()> {
        let Some(buffer) = self.buffer.as_ref().filter(|_| !self.range.is_empty()) else {
            return Some(());
        };
        let bytes = &buffer[super::io::HEADROOM..][self.range.clone()];
        stream.write_ahead(self.seq.past(rcv_nxt), bytes).map(drop)
    }
}

/// The data that a segment has put in order, so that `rcv_nxt` can advance over it.
#[derive(Default)]
pub(super) struct Reassembled {
    pub bytes: usize,
    /// The peer's FIN follows the bytes.
    pub has_fin: bool,
    /// The segment was dropped, because no more out-of-order data can be held.
    pub is_refused: bool,
}

pub(super) trait Engine {
    fn state(&self, tcb: &Tcb) -> TcpState;

    /// When [`Self::run_timers`] next has something to do.
    fn deadline(&self, tcb: &Tcb) -> Instant;

    /// The retransmission timeout in nanoseconds, with its back-off.
    fn rto(&self, tcb: &Tcb) -> u64;

    /// Marks overdue data as lost. Returns whether the retransmission timer has expired.
    fn run_timers(&mut self, cx: &mut Context) -> bool;

    /// Whether a FIN may follow `queued` bytes before those are acknowledged.
    fn may_finish(&self, tcb: &Tcb, queued: usize) -> bool;

    /// Called just before `range` is sent. Returns the range that the engine lets out.
    fn on_send(&mut self, cx: &mut Context, range: SendRange) -> SendRange;

    /// Passes an ACK to the sender, and marks what it shows to be lost.
    fn on_ack(&mut self, cx: &mut Context, feedback: &AckInfo);

    /// Whether the engine has no loss or reordering to deal with, so that header prediction may apply.
    fn is_steady(&self, tcb: &Tcb) -> bool;

    /// Called when a steady sender has taken an ACK of bytes that were last sent at `sent_at`.
    fn on_predicted_ack(&mut self, cx: &mut Context, sent_at: Instant);

    /// Called when the peer's window reopens, after falling to zero with data in flight.
    fn on_window_reopened(&mut self, cx: &mut Context);

    /// Called when the peer's FIN and all the data before it have arrived.
    fn on_fin(&mut self, cx: &mut Context);

    /// Whether the engine holds out-of-order data, beyond `rcv_nxt`.
    fn has_holes(&self) -> bool;

    /// Where a payload that starts at `seq` may be copied before its checksum is known. A corrupt
    /// payload must overwrite nothing of value there.
    fn placement(&self, tcb: &Tcb, seq: Seq) -> Placement;

    /// Takes data that is out of order, or that arrives while there are holes. The bytes that it
    /// puts in order are then ready to publish. Returns `None` if the receive queue has no memory.
    fn reassemble(
        &mut self,
        cx: &mut Context,
        data: NewData,
        stream: &mut impl Stream,
    ) -> Option<Reassembled>;

    /// Makes the next ACK report `range` as received twice (D-SACK, RFC 2883 §4).
    fn note_duplicate(&mut self, range: (Seq, Seq));

    fn has_sack_blocks(&self) -> bool;

    fn take_sack_blocks(&mut self) -> SackBlocks;
}
