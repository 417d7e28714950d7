//! The two engines, and a connection's move from smoltcp to the native one.
//!
//! An engine runs the state machine, finds losses and reassembles what comes out of order. All
//! else is in the control block, so a move copies no bytes and the peer cannot see it.

mod any;
mod native;
mod smoltcp;

use std::ops::Range;

use fastsock_session::TcpState;

pub use self::any::{AnyEngine, Engines};
use super::io::Placement;
use super::segment::{Blocks, Seq};
use super::tcb::{Feedback, Piece, Tcb};
use crate::boundary::sessions::Stream;
use crate::util::time::Instant;

/// What an engine works on during one call.
pub struct Context<'a> {
    pub now: Instant,
    pub tcb: &'a mut Tcb,
    pub driver: &'a mut smoltcp::Driver,
}

/// The new part of a segment, which lies within the window.
pub struct Data<'a> {
    pub seq: Seq,
    /// The segment's buffer, unless the payload is already in the receive queue.
    pub buffer: Option<&'a mut [u8]>,
    /// Where the new part lies in the payload.
    pub range: Range<usize>,
    pub fin: bool,
}

impl Data<'_> {
    /// Puts the bytes at their place beyond the end of the receive queue, unless they are there.
    /// `None` if the queue has no memory for them.
    #[inline]
    pub fn place(&self, rcv_nxt: Seq, stream: &mut impl Stream) -> Option<()> {
        let Some(buffer) = self.buffer.as_ref().filter(|_| !self.range.is_empty()) else {
            return Some(());
        };
        let bytes = &buffer[super::io::HEADROOM..][self.range.clone()];
        stream.write_ahead(self.seq.past(rcv_nxt), bytes).map(drop)
    }
}

/// What a segment has made complete.
#[derive(Default)]
pub struct Arrival {
    pub bytes: usize,
    /// The FIN follows them.
    pub is_end: bool,
    /// The segment was not kept.
    pub is_refused: bool,
}

pub trait Engine {
    fn state(&self, tcb: &Tcb) -> TcpState;

    /// When [`Self::run_timers`] next has something to do.
    fn deadline(&self, tcb: &Tcb) -> Instant;

    /// The retransmission timeout, with its back-off.
    fn rto(&self, tcb: &Tcb) -> u64;

    /// Marks what is overdue as lost. Returns whether the retransmission timer has run out.
    fn run_timers(&mut self, cx: &mut Context) -> bool;

    /// Whether a FIN may follow `queued` bytes before those are acknowledged.
    fn may_finish(&self, tcb: &Tcb, queued: usize) -> bool;

    /// For a piece that is about to leave. Returns it as the engine has released it.
    fn on_send(&mut self, cx: &mut Context, piece: Piece) -> Piece;

    /// Takes an ACK to the sender, and marks what it shows to be lost.
    fn on_ack(&mut self, cx: &mut Context, feedback: &Feedback);

    /// The peer's window had shut on data in flight, and is open again.
    fn on_window_reopened(&mut self, cx: &mut Context);

    /// The peer's FIN has come, with all before it.
    fn on_fin(&mut self, cx: &mut Context);

    /// Whether it holds anything beyond RCV.NXT.
    fn has_holes(&self) -> bool;

    /// For a payload that starts at `seq`. Nothing there is lost if it proves to be damaged.
    fn placement(&self, tcb: &Tcb, seq: Seq) -> Placement;

    /// For data that is out of order, or comes while other data is. What it completes is then
    /// ready to be published. `None` if the receive queue has no memory.
    fn reassemble(
        &mut self,
        cx: &mut Context,
        data: Data,
        stream: &mut impl Stream,
    ) -> Option<Arrival>;

    /// Has the next ACK report numbers that came twice (RFC 2883 §4).
    fn note_duplicate(&mut self, range: (Seq, Seq));

    fn has_sack_blocks(&self) -> bool;

    fn take_sack_blocks(&mut self) -> Blocks;
}
