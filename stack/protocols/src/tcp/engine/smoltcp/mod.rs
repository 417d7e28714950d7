//! The engine on smoltcp's unmodified `tcp::Socket`.
//!
//! smoltcp runs the state machine, takes each ACK and releases each segment. It is given lengths
//! and not bytes, since its send ring cannot be read back after a move; and data that comes in
//! order goes straight to the session's queue. Its sequence numbers are therefore its own.
//!
//! A movable connection leaves at the first sign of loss. A pinned one stays, and smoltcp then also
//! finds its losses ([`pinned`]) and reassembles in its receive ring ([`reassembly`]).

mod device;
mod driver;
mod movable;
mod pinned;
mod pool;
mod reassembly;
mod socket;

use fastsock_session::{Options, TcpState};
use smoltcp::socket::tcp::State;

pub use self::driver::Driver;
use self::movable::Movable;
use self::pinned::Pinned;
use self::socket::{Rings, SingleSocket};
use super::{Arrival, Context, Data, Engine};
use crate::boundary::sessions::Stream;
use crate::memory::Need;
use crate::summary::MoveReason;
use crate::tcp::io::{HEADROOM, Placement};
use crate::tcp::segment::{ACK, Blocks, FIN, Header, MAX_SCALE, SYN, Seq};
use crate::tcp::tcb::{Feedback, Negotiated, Piece, Tcb};
use crate::util::time::Instant;

/// The control block keeps to the peer's window, so smoltcp is always shown the widest. It would
/// stall for good on one that shrinks to zero with data out.
const SHOWN_WINDOW: u16 = u16::MAX;
/// Movable sockets beyond this would cost more in mappings and cache than they are worth.
const MAX_MOVABLE: usize = 4096;

pub struct SmoltcpEngine {
    socket: SingleSocket,
    state: State,
    /// smoltcp's number for our first byte.
    first_seq: Seq,
    /// smoltcp's number for RCV.NXT, which counts only what has passed through its ring.
    rcv_nxt: Seq,
    mode: Mode,
}

enum Mode {
    Movable(Movable),
    Pinned(Pinned),
}

impl SmoltcpEngine {
    /// `None` if no socket can be had.
    #[inline]
    pub fn movable(cx: &mut Context) -> Option<Self> {
        let pool = &mut cx.driver.pool;
        let socket = (pool.in_use() < MAX_MOVABLE).then(|| pool.take(Rings::MOVABLE, Need::Speed));
        Some(Self::open(cx, socket??, Mode::Movable(Movable::new(cx.now)), 0))
    }

    /// `None` if no socket can be had.
    pub fn pinned(cx: &mut Context, terms: &Negotiated) -> Option<Self> {
        let rings = Rings::holding(terms.send_buffer, terms.receive_buffer);
        let socket = cx.driver.pool.take(rings, Need::Admission)?;
        cx.tcb.buffers.limit_to(rings.send, rings.receive);
        cx.tcb.sender.reads_sack = false;
        let mut engine =
            Self::open(cx, socket, Mode::Pinned(Pinned::new()), terms.rtt.unwrap_or(0));
        // smoltcp takes its own SYN's window for a scaled one until it has sent an ACK, and counts
        // no duplicate ACK whose window differs from the SYN-ACK's.
        engine.egress(cx);
        engine.show(cx, ACK);
        Some(engine)
    }

    /// Replays the handshake, as SYN cookies would. smoltcp always plays the side that connects.
    #[inline]
    fn open(cx: &mut Context, mut socket: SingleSocket, mode: Mode, rtt: u64) -> Self {
        let clock = mode.clock(cx.now);
        let began = Instant::from_nanos(clock.as_nanos().saturating_sub(rtt));
        let first_seq = cx.driver.connect(&mut socket, began) + 1;
        let syn_ack = Header {
            mss: Some(cx.tcb.sender.mss as u16),
            scale: Some(MAX_SCALE),
            sack_permitted: true,
            ..Header::new(SYN | ACK, Seq(0), first_seq, SHOWN_WINDOW)
        };
        cx.driver.ingress(&mut socket, clock, &syn_ack, &mut [0; HEADROOM], HEADROOM);
        Self { state: socket.get().state(), socket, first_seq, rcv_nxt: Seq(1), mode }
    }

    pub fn retire(self, cx: &mut Context) {
        cx.driver.pool.give_back(cx.now, self.socket);
    }

    /// When it last sent something or heard of an arrival, unless it is pinned.
    pub fn movable_since(&self) -> Option<Instant> {
        if let Mode::Movable(movable) = &self.mode { Some(movable.active_at) } else { None }
    }

    #[inline]
    pub fn due_move(&mut self, cx: &Context, options: &Options) -> Option<MoveReason> {
        let Mode::Movable(movable) = &mut self.mode else { return None };
        movable.due_move(cx.now, cx.tcb, options)
    }

    #[inline]
    pub fn move_to_send(&self, tcb: &Tcb, piece: Piece) -> Option<MoveReason> {
        match self.mode {
            Mode::Pinned(_) => None,
            _ if piece.offset < tcb.seq.in_flight() => Some(MoveReason::Loss),
            _ => (piece.offset + piece.bytes > Rings::MOVABLE.send).then_some(MoveReason::Rings),
        }
    }

    /// A header that acknowledges what the peer has, in smoltcp's numbers.
    #[inline]
    fn header(&self, tcb: &Tcb, flags: u8, seq: Seq) -> Header {
        Header::new(flags, seq, self.first_seq + tcb.sender.acked as usize, SHOWN_WINDOW)
    }

    /// Shows smoltcp a segment without payload.
    #[inline]
    fn show(&mut self, cx: &mut Context, flags: u8) {
        let waiting = if self.has_holes() { self.socket.get().recv_queue() } else { 0 };
        let (header, clock) =
            (self.header(cx.tcb, flags, self.rcv_nxt + waiting), self.mode.clock(cx.now));
        cx.driver.ingress(&mut self.socket, clock, &header, &mut [0; HEADROOM], HEADROOM);
        self.state = self.socket.get().state();
    }

    /// Gives smoltcp a turn, and returns what it sends.
    #[inline]
    fn egress(&mut self, cx: &mut Context) -> Option<Piece> {
        let (header, bytes) = cx.driver.egress(&mut self.socket, self.mode.clock(cx.now))?;
        let offset = header.seq.past(self.first_seq + cx.tcb.sender.acked as usize);
        Some(Piece { offset, bytes, fin: header.has(FIN) })
    }

    /// Queues a piece's length and FIN in smoltcp, and returns what that sends.
    #[inline]
    fn release(&mut self, cx: &mut Context, piece: Piece) -> Piece {
        let (socket, mut left) = (self.socket.get_mut(), piece.bytes);
        while left > 0
            && let Ok(queued @ 1..) =
                socket.send(|ring| (ring.len().min(left), ring.len().min(left)))
        {
            left -= queued;
        }
        if piece.fin {
            socket.close();
            self.state = socket.state();
        }
        // It takes two turns where the ring wraps round.
        let mut released = Piece { bytes: 0, fin: false, ..piece };
        while released.span() < piece.span()
            && let Some(part) = self.egress(cx)
        {
            debug_assert_eq!(part.offset, released.offset + released.bytes);
            (released.bytes, released.fin) = (released.bytes + part.bytes, part.fin);
        }
        debug_assert_eq!(released, piece, "smoltcp has no window or timer to hold it back");
        released
    }
}

impl Mode {
    /// A movable connection's clock stands still, so that smoltcp's timers never fire.
    #[inline]
    fn clock(&self, now: Instant) -> Instant {
        if let Self::Pinned(_) = self { now } else { Instant::ZERO }
    }
}

impl Engine for SmoltcpEngine {
    #[inline]
    fn state(&self, _: &Tcb) -> TcpState {
        match self.state {
            State::Closed => TcpState::Closed,
            State::Listen => TcpState::Listen,
            State::SynSent => TcpState::SynSent,
            State::SynReceived => TcpState::SynReceived,
            State::Established => TcpState::Established,
            State::FinWait1 => TcpState::FinWait1,
            State::FinWait2 => TcpState::FinWait2,
            State::CloseWait => TcpState::CloseWait,
            State::Closing => TcpState::Closing,
            State::LastAck => TcpState::LastAck,
            State::TimeWait => TcpState::TimeWait,
        }
    }

    #[inline]
    fn deadline(&self, tcb: &Tcb) -> Instant {
        match &self.mode {
            Mode::Movable(movable) => movable.deadline(tcb),
            Mode::Pinned(pinned) => pinned.retransmit_at,
        }
    }

    fn rto(&self, tcb: &Tcb) -> u64 {
        tcb.sender.rtt.rto()
    }

    #[inline]
    fn run_timers(&mut self, cx: &mut Context) -> bool {
        matches!(&self.mode, Mode::Pinned(pinned) if pinned.wants_turn(cx.now))
            && self.find_losses(cx)
    }

    /// In LAST-ACK smoltcp ignores duplicate ACKs, so a pinned connection gets there with no data.
    #[inline]
    fn may_finish(&self, tcb: &Tcb, queued: usize) -> bool {
        matches!(self.mode, Mode::Movable(_)) || !tcb.seq.fin_received || queued == 0
    }

    #[inline]
    fn on_send(&mut self, cx: &mut Context, piece: Piece) -> Piece {
        let is_new = piece.offset == cx.tcb.seq.in_flight();
        let piece = if is_new { self.release(cx, piece) } else { piece };
        match &mut self.mode {
            Mode::Movable(movable) => movable.note_activity(cx.now),
            Mode::Pinned(pinned) => pinned.retransmit_at = cx.driver.deadline(&self.socket, cx.now),
        }
        piece
    }

    #[inline]
    fn on_ack(&mut self, cx: &mut Context, feedback: &Feedback) {
        let sender = &mut cx.tcb.sender;
        let ack = sender.take_ack(cx.now, feedback);
        // smoltcp repairs one loss in a window, and would leave the others to its timeout.
        let is_lost = sender.is_partial(&ack);
        if is_lost {
            sender.mark_first_lost(cx.now);
        }
        sender.respond(cx.now, feedback, &ack, is_lost);
        // smoltcp would stall for good on three duplicates when only a FIN is out.
        if ack.advance > 0 || feedback.is_duplicate && self.socket.get().send_queue() > 0 {
            self.show(cx, ACK);
            match &mut self.mode {
                Mode::Movable(movable) => movable.note_activity(cx.now),
                Mode::Pinned(pinned) => pinned.note_ack(ack.advance > 0),
            }
        }
    }

    fn on_window_reopened(&mut self, cx: &mut Context) {
        if let Mode::Movable(movable) = &mut self.mode {
            movable.note_activity(cx.now);
        }
    }

    #[inline]
    fn on_fin(&mut self, cx: &mut Context) {
        self.show(cx, ACK | FIN);
        self.rcv_nxt = self.rcv_nxt + 1;
        if let Mode::Pinned(pinned) = &mut self.mode {
            pinned.note_ack(false);
        }
    }

    #[inline]
    fn has_holes(&self) -> bool {
        matches!(&self.mode, Mode::Pinned(pinned) if pinned.held.is_some())
    }

    /// Segments out of order are not joined: the sender counts their ACKs.
    #[inline]
    fn placement(&self, tcb: &Tcb, seq: Seq) -> Placement {
        let is_next = seq == tcb.seq.rcv_nxt && !self.has_holes();
        if is_next { tcb.placement(seq) } else { Placement::BUFFER }
    }

    fn reassemble(
        &mut self,
        cx: &mut Context,
        data: Data,
        stream: &mut impl Stream,
    ) -> Option<Arrival> {
        self.reassemble_in_ring(cx, data, stream)
    }

    /// smoltcp has no D-SACK.
    fn note_duplicate(&mut self, _: (Seq, Seq)) {}

    #[inline]
    fn has_sack_blocks(&self) -> bool {
        self.has_holes()
    }

    fn take_sack_blocks(&mut self) -> Blocks {
        let Mode::Pinned(Pinned { held: Some(held), .. }) = &self.mode else {
            return Blocks::default();
        };
        held.blocks
    }
}
