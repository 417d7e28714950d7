//! The engine built on smoltcp's unmodified `tcp::Socket`.
//!
//! smoltcp takes the ACKs and releases each segment of data. It is given lengths and not bytes,
//! since its send ring cannot be read back after a move. Data that arrives in order goes straight
//! to the session's queue. So smoltcp's sequence numbers differ from the wire's.
//!
//! A movable connection goes to the native engine at the first sign of loss. Its socket is shown no
//! FIN, so that it stays established and the next connection can take it over without a handshake.
//!
//! A pinned connection stays, and smoltcp then also closes it, detects its losses ([`pinned`]) and
//! reassembles in its receive ring ([`reassembly`]).

mod device;
mod driver;
mod movable;
mod pinned;
mod pool;
mod reassembly;
mod socket;

use fastsock_session::{Options, TcpState};
use smoltcp::socket::tcp::State;

pub(super) use self::driver::Driver;
use self::movable::Movable;
use self::pinned::Pinned;
use self::socket::{Rings, SingleSocket};
use super::{Context, Engine, NewData, Reassembled};
use crate::boundary::sessions::Stream;
use crate::memory::Need;
use crate::summary::MoveReason;
use crate::tcp::io::{HEADROOM, Placement};
use crate::tcp::segment::{ACK, FIN, Header, MAX_SCALE, SYN, SackBlocks, Seq};
use crate::tcp::tcb::{AckInfo, Negotiated, SendRange, Tcb};
use crate::util::time::Instant;

/// The peer's window as smoltcp sees it: always the largest. The control block enforces the real
/// one. smoltcp would stall for good if the window fell to zero with data in flight.
const FIXED_WINDOW: u16 = u16::MAX;
/// More movable sockets than this would cost more in mappings and cache than they are worth.
const MAX_MOVABLE: usize = 4096;
/// A movable connection's ACKs are joined until they cover this much. All that smoltcp does with them
/// is to free its ring.
const JOINED_ACK_BYTES: u32 = 4096;

pub(super) struct SmoltcpEngine {
    socket: SingleSocket,
    /// smoltcp's sequence number for the first byte that we send.
    first_seq: Seq,
    /// smoltcp's own RCV.NXT, which counts only the bytes that have passed through its ring.
    rcv_nxt: Seq,
    mode: Mode,
}

enum Mode {
    Movable(Movable),
    Pinned(Pinned),
}

impl SmoltcpEngine {
    /// An engine that the connection may later leave. `None` if no socket is available.
    #[inline]
    pub(super) fn movable(cx: &mut Context) -> Option<Self> {
        let pool = &mut cx.driver.pool;
        (pool.in_use() < MAX_MOVABLE).then_some(())?;
        let (socket, mode) =
            (pool.take(Rings::MOVABLE, Need::Speed)?, Mode::Movable(Movable::new(cx.now)));
        if socket.get().state() != State::Established {
            return Some(Self::open(cx, socket, mode, 0));
        }
        // What the last connection has left in the ring is freed with this one's joined ACKs.
        let first_seq = socket.snd_una + socket.get().send_queue();
        Some(Self { socket, first_seq, rcv_nxt: Seq(1), mode })
    }

    /// An engine that keeps the connection to its end. `None` if no socket is available.
    pub(super) fn pinned(cx: &mut Context, negotiated: &Negotiated) -> Option<Self> {
        let rings = Rings::holding(negotiated.send_buffer, negotiated.receive_buffer);
        let socket = cx.driver.pool.take(rings, Need::Admission)?;
        cx.tcb.buffers.limit_to(rings.send, rings.receive);
        cx.tcb.sender.reads_sack = false;
        Some(Self::open(cx, socket, Mode::Pinned(Pinned::new()), negotiated.rtt.unwrap_or(0)))
    }

    /// Replays the finished handshake to smoltcp, which always plays the side that connects.
    #[inline(never)]
    fn open(cx: &mut Context, mut socket: SingleSocket, mode: Mode, rtt: u64) -> Self {
        let clock = mode.clock(cx.now);
        let began = Instant::from_nanos(clock.as_nanos().saturating_sub(rtt));
        let first_seq = cx.driver.connect(&mut socket, began) + 1;
        let syn_ack = Header {
            mss: Some(cx.tcb.sender.mss as u16),
            scale: Some(MAX_SCALE),
            sack_permitted: matches!(mode, Mode::Pinned(_)),
            ..Header::new(SYN | ACK, Seq(0), first_seq, FIXED_WINDOW)
        };
        cx.driver.ingress(&mut socket, clock, &syn_ack, &mut [0; HEADROOM], HEADROOM);
        let mut engine = Self { socket, first_seq, rcv_nxt: Seq(1), mode };
        // Exchange one ACK each way. Until smoltcp has sent one, it treats its own SYN's window as
        // scaled. Until it has had one, it sends no more than the SYN-ACK's window, which is not.
        engine.egress(cx);
        engine.inject(cx, ACK);
        engine
    }

    pub(super) fn retire(self, cx: &mut Context) {
        cx.driver.pool.give_back(cx.now, self.socket);
    }

    /// When the connection last sent data or received an ACK. `None` if it is pinned.
    pub(super) fn movable_since(&self) -> Option<Instant> {
        if let Mode::Movable(movable) = &self.mode { Some(movable.active_at) } else { None }
    }

    #[inline]
    pub(super) fn due_move(&mut self, cx: &Context, options: &Options) -> Option<MoveReason> {
        let Mode::Movable(movable) = &mut self.mode else { return None };
        movable.due_move(cx.now, cx.tcb, options)
    }

    #[inline]
    pub(super) fn move_to_send(&self, tcb: &Tcb, range: SendRange) -> Option<MoveReason> {
        match self.mode {
            Mode::Pinned(_) => None,
            _ if range.offset < tcb.seq.in_flight() => Some(MoveReason::Loss),
            _ => (range.offset + range.bytes > Rings::MOVABLE.send).then_some(MoveReason::Rings),
        }
    }

    /// A header for smoltcp, in its sequence numbers, that acknowledges all that the peer has.
    #[inline]
    fn header(&self, tcb: &Tcb, flags: u8, seq: Seq) -> Header {
        Header::new(flags, seq, self.first_seq + tcb.sender.acked as usize, FIXED_WINDOW)
    }

    /// Gives smoltcp a segment without payload, as if from the peer.
    #[inline(never)]
    fn inject(&mut self, cx: &mut Context, flags: u8) {
        let waiting = if self.has_holes() { self.socket.get().recv_queue() } else { 0 };
        let (header, clock) =
            (self.header(cx.tcb, flags, self.rcv_nxt + waiting), self.mode.clock(cx.now));
        cx.driver.ingress(&mut self.socket, clock, &header, &mut [0; HEADROOM], HEADROOM);
        self.socket.snd_una = header.ack;
    }

    /// The bytes that the peer has acknowledged and smoltcp still has in its ring.
    #[inline]
    fn joined_bytes(&self, tcb: &Tcb) -> u32 {
        (self.first_seq + tcb.sender.acked as usize).past(self.socket.snd_una) as u32
    }

    /// Notes that a movable connection's `snd_una` has advanced.
    #[inline(always)]
    fn join_ack(&mut self, cx: &mut Context) {
        // Once a FIN is sent, an ACK may cover a sequence number that smoltcp has not seen.
        if self.joined_bytes(cx.tcb) >= JOINED_ACK_BYTES && !cx.tcb.has_sent_fin() {
            self.inject(cx, ACK);
        }
        if let Mode::Movable(movable) = &mut self.mode {
            movable.note_activity(cx.now);
        }
    }

    /// Polls smoltcp once, and returns the range that it sends.
    #[inline(always)]
    fn egress(&mut self, cx: &mut Context) -> Option<SendRange> {
        let sent = cx.driver.egress(&mut self.socket, self.mode.clock(cx.now))?;
        let offset = sent.seq.past(self.first_seq + cx.tcb.sender.acked as usize);
        Some(SendRange { offset, bytes: sent.bytes, fin: sent.fin })
    }

    /// Queues the range's length and FIN in smoltcp, and returns what smoltcp then sends.
    #[inline(never)]
    fn release(&mut self, cx: &mut Context, range: SendRange) -> SendRange {
        let joined = self.joined_bytes(cx.tcb) as usize;
        if joined > 0 && joined + range.offset + range.bytes > self.socket.rings.send {
            self.inject(cx, ACK);
        }
        let (socket, mut left) = (self.socket.get_mut(), range.bytes);
        while left > 0
            && let Ok(queued @ 1..) =
                socket.send(|ring| (ring.len().min(left), ring.len().min(left)))
        {
            left -= queued;
        }
        if range.fin {
            socket.close();
        }
        // smoltcp sends two segments if the range wraps round the end of its ring.
        let mut released = SendRange { bytes: 0, fin: false, ..range };
        while released.seg_len() < range.seg_len()
            && let Some(part) = self.egress(cx)
        {
            debug_assert_eq!(part.offset, released.offset + released.bytes);
            (released.bytes, released.fin) = (released.bytes + part.bytes, part.fin);
        }
        debug_assert_eq!(released, range, "smoltcp has no window or timer to hold it back");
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
    fn state(&self, tcb: &Tcb) -> TcpState {
        if let Mode::Movable(_) = self.mode {
            return tcb.state();
        }
        match self.socket.get().state() {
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

    /// smoltcp ignores duplicate ACKs in LAST-ACK, so a pinned connection enters that state only
    /// when all its data is acknowledged.
    #[inline]
    fn may_finish(&self, tcb: &Tcb, queued: usize) -> bool {
        matches!(self.mode, Mode::Movable(_)) || !tcb.seq.fin_received || queued == 0
    }

    #[inline(always)]
    fn on_send(&mut self, cx: &mut Context, range: SendRange) -> SendRange {
        let is_new = range.offset == cx.tcb.seq.in_flight();
        if let Mode::Movable(movable) = &mut self.mode {
            movable.note_activity(cx.now);
            if is_new && range.bytes > 0 {
                self.release(cx, SendRange { fin: false, ..range });
            }
            return range;
        }
        let range = if is_new { self.release(cx, range) } else { range };
        if let Mode::Pinned(pinned) = &mut self.mode {
            pinned.retransmit_at = cx.driver.deadline(&self.socket, cx.now);
        }
        range
    }

    #[inline]
    fn on_ack(&mut self, cx: &mut Context, feedback: &AckInfo) {
        let sender = &mut cx.tcb.sender;
        let ack = sender.take_ack(cx.now, feedback);
        // smoltcp repairs one loss per window, and would leave the others to its timeout.
        let is_lost = sender.is_partial(&ack);
        if is_lost {
            sender.mark_first_lost(cx.now);
        }
        sender.respond(cx.now, feedback, &ack, is_lost);
        // smoltcp would stall for good on three duplicate ACKs when only a FIN is in flight.
        if ack.advance > 0 || feedback.is_duplicate && self.socket.get().send_queue() > 0 {
            let Mode::Pinned(pinned) = &mut self.mode else { return self.join_ack(cx) };
            pinned.note_ack(ack.advance > 0);
            self.inject(cx, ACK);
        }
    }

    #[inline]
    fn is_steady(&self, _: &Tcb) -> bool {
        matches!(self.mode, Mode::Movable(_))
    }

    #[inline(always)]
    fn on_predicted_ack(&mut self, cx: &mut Context, _: Instant) {
        self.join_ack(cx);
    }

    fn on_window_reopened(&mut self, cx: &mut Context) {
        if let Mode::Movable(movable) = &mut self.mode {
            movable.note_activity(cx.now);
        }
    }

    #[inline]
    fn on_fin(&mut self, cx: &mut Context) {
        if let Mode::Pinned(pinned) = &mut self.mode {
            pinned.note_ack(false);
            self.inject(cx, ACK | FIN);
            self.rcv_nxt = self.rcv_nxt + 1;
        }
    }

    #[inline]
    fn has_holes(&self) -> bool {
        matches!(&self.mode, Mode::Pinned(pinned) if pinned.held.is_some())
    }

    /// GRO must not join out-of-order segments, because the sender counts their duplicate ACKs.
    #[inline]
    fn placement(&self, tcb: &Tcb, seq: Seq) -> Placement {
        let is_next = seq == tcb.seq.rcv_nxt && !self.has_holes();
        if is_next { tcb.placement(seq) } else { Placement::BUFFER }
    }

    fn reassemble(
        &mut self,
        cx: &mut Context,
        data: NewData,
        stream: &mut impl Stream,
    ) -> Option<Reassembled> {
        self.reassemble_in_ring(cx, data, stream)
    }

    /// smoltcp has no D-SACK.
    fn note_duplicate(&mut self, _: (Seq, Seq)) {}

    #[inline]
    fn has_sack_blocks(&self) -> bool {
        self.has_holes()
    }

    fn take_sack_blocks(&mut self) -> SackBlocks {
        let Mode::Pinned(Pinned { held: Some(held), .. }) = &self.mode else {
            return SackBlocks::default();
        };
        held.blocks
    }
}
