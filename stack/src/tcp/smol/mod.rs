//! The engine on smoltcp's unmodified `tcp::Socket`.
//!
//! smoltcp buffers, reassembles, retransmits, controls congestion and closes. We choose what it is
//! shown ([`guard`], [`shortcut`]), how much it is given to send ([`sending`]) and when it may
//! acknowledge.

mod driver;
mod guard;
mod observer;
mod sending;
mod shortcut;

use fastsock_session::{Congestion, Limit, Options, TcpInfo, TcpState};
use smoltcp::socket::tcp::State;

use super::acks::{Acks, STARTING_BYTES};
use super::engine::{
    Agreement, Engine, HEADROOM, Landing, Limitation, Offer, Output, Segment, Verdict,
};
use super::engine::{Wait, Wishes};
use super::holding::Holding;
use super::ledger::{Admitted, Ledger, Refusal};
use super::rtt::micros;
use super::segment::{ACK, Header, SYN, Seq};
use super::tally::Tally;
use crate::ready::Turn;
use crate::seam::Stream;
use crate::time::Instant;
use driver::{Driver, Solo, ring_size};
use observer::Observer;
use shortcut::Shortcut;

pub struct SmolEngine {
    socket: Solo,
    state: State,
    ledger: Ledger,
    /// Past the last byte given to smoltcp.
    fed: Seq,
    acks: Acks,
    holding: Holding,
    observer: Observer,
    shortcut: Shortcut,
    tally: Tally,
    limit: Limit,
    congestion: Congestion,
    /// Added to smoltcp's own sequence numbers, which are predictable, to give the wire's.
    shift: u32,
    mss: usize,
    has_sack: bool,
    /// smoltcp's deadline, as of its last turn.
    retransmit_at: Instant,
    /// Delivery may have opened the window enough to tell the peer.
    may_update_window: bool,
}

impl Engine for SmolEngine {
    type Shared = Driver;

    const DEFAULT_BUFFER: u32 = 256 << 10;

    fn offer(receive_buffer: u32) -> Offer {
        let size = ring_size(receive_buffer);
        let (window, scale) = (size.min(u16::MAX.into()), (size.ilog2() + 1).saturating_sub(16));
        Offer { window: window as u16, scale: scale as u8, timestamps: false, ecn: false }
    }

    /// Replays the handshake, as SYN cookies would. smoltcp always plays the side that connects,
    /// whose last ACK sets its idea of the window right.
    fn start(driver: &mut Driver, now: Instant, terms: &Agreement, options: &Options) -> Self {
        let sizes = (ring_size(terms.receive_buffer), ring_size(terms.send_buffer));
        let (mut socket, peer) = (driver.open(sizes, options.congestion), terms.peer);
        let began = Instant::from_nanos(now.as_nanos().saturating_sub(terms.rtt.unwrap_or(0)));
        let syn = driver.egress(&mut socket, began).unwrap_or_default().0;
        let syn_ack = Header {
            mss: Some(terms.send_mss),
            scale: peer.scale,
            sack_permitted: peer.sack_permitted,
            ..Header::new(SYN | ACK, peer.seq, syn.seq + 1, peer.window.max(1))
        };
        driver.ingress(&mut socket, now, &syn_ack, &mut [0; HEADROOM], HEADROOM);
        let offered = driver.egress(&mut socket, now).unwrap_or_default().0.window;

        let mut ledger = Ledger::new(terms, 0, syn.scale.unwrap_or(0));
        ledger.receive_edge = ledger.receive_next + (usize::from(offered) << ledger.receive_scale);
        Self {
            state: socket.get().state(),
            socket,
            ledger,
            fed: terms.send_next,
            acks: Acks::new(now, ledger.receive_next, terms.owes_ack),
            holding: Holding::new(),
            observer: Observer::new(terms.rtt),
            shortcut: Shortcut::default(),
            tally: Tally::default(),
            limit: Limit::Application,
            congestion: options.congestion,
            shift: terms.send_next.0.wrapping_sub(syn_ack.ack.0),
            mss: terms.send_mss.into(),
            has_sack: peer.sack_permitted,
            retransmit_at: Instant::NEVER,
            may_update_window: false,
        }
    }

    fn retire(self, driver: &mut Driver) {
        driver.recycle(self.socket);
    }

    /// Segments out of order are not joined: the sender counts their ACKs.
    #[inline]
    fn landing(&self, seq: Seq) -> Landing {
        let joins = seq == self.ledger.receive_next && self.tally.bytes_received >= STARTING_BYTES;
        match self.room_to_land(seq) {
            Some(room) => Landing { offset: Some(0), room, joins },
            None => Landing { joins, ..Landing::BUFFER },
        }
    }

    fn receive(
        &mut self,
        driver: &mut Driver,
        now: Instant,
        segment: Segment,
        stream: Option<&mut impl Stream>,
        output: &mut impl Output,
    ) -> Verdict {
        let (header, length) = (segment.header, segment.length);
        self.tally.received(segment.count, length);
        let mut admitted = match self.ledger.admit(now, header, length) {
            Ok(admitted) => admitted,
            Err(Refusal::Reset) => return Verdict::Reset,
            Err(Refusal::Drop(reason, answer)) => {
                if self.acks.permits(now, answer) {
                    self.acknowledge(now, output);
                }
                return Verdict::Dropped(reason);
            }
        };
        // smoltcp would take a FIN that has overtaken data for the end.
        admitted.fin &= header.seq - self.ledger.receive_next <= 0;
        let new = admitted.payload.clone();
        let was_cut = new.len() + usize::from(admitted.fin) < header.span(length);
        if !new.is_empty() && stream.is_some_and(|it| self.take_shortcut(now, &segment, new, it)) {
            admitted.payload = 0..0;
        }
        self.show(driver, now, segment, &admitted, output);
        let Ledger { receive_next, receive_edge, .. } = self.ledger;
        let is_much = self.acks.plan(now, receive_next, self.mss);
        if !(was_cut || is_much || receive_next - receive_edge > 0 || self.is_over()) {
            return Verdict::Taken;
        }
        if was_cut || receive_next != self.acks.last_sent {
            self.acks.due_at = now;
        }
        Verdict::Urgent
    }

    #[inline]
    fn has_undelivered(&self) -> bool {
        self.socket.get().can_recv()
    }

    fn deliver(&mut self, stream: &mut impl Stream) {
        // A segment that was refused may have left a draft.
        stream.publish(0, false);
        self.shortcut.forget_room();
        let socket = self.socket.get_mut();
        let mut offer = |bytes: &mut [u8]| {
            let taken = stream.deliver(bytes).min(bytes.len());
            (taken, taken == bytes.len())
        };
        while socket.can_recv() && socket.recv(&mut offer) == Ok(true) {}
        // smoltcp announces a window once it has doubled.
        let window = self.ledger.receive_window();
        self.may_update_window |= 2 * window <= socket.recv_capacity() - socket.recv_queue();
    }

    #[inline]
    fn transmit(
        &mut self,
        driver: &mut Driver,
        now: Instant,
        wishes: Wishes,
        stream: &mut impl Stream,
        output: &mut impl Output,
    ) -> Turn {
        // Once it is over smoltcp gets no turn: its TIME-WAIT would drop undelivered data.
        let turn = if self.is_over() {
            Turn::Done
        } else {
            self.send(driver, now, wishes, stream, output)
        };
        if self.acks.due_at <= now {
            self.acknowledge(now, output);
        }
        turn
    }

    #[inline]
    fn deadline(&self) -> Instant {
        self.retransmit_at.min(self.acks.due_at).min(self.holding.deadline())
    }

    #[inline]
    fn state(&self) -> TcpState {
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
    fn wait(&self) -> Wait {
        self.ledger.wait(self.holding.probing_since())
    }

    #[inline]
    fn limitation(&self) -> Limitation {
        Limitation::new(self.limit, &self.ledger, &self.observer.rtt)
    }

    fn bare_ack(&self, _: Instant) -> Header {
        let ack = self.ledger.bare_ack();
        Header { window: self.promised_window(ack.window), ..ack }
    }

    fn is_in_flight(&self, seq: Seq) -> bool {
        self.ledger.is_in_flight(seq)
    }

    fn lower_mss(&mut self, mss: u16) {
        self.mss = self.mss.min(mss.into());
    }

    fn info(&self) -> TcpInfo {
        let window = self.bare_ack(Instant::ZERO).window;
        TcpInfo {
            state: self.state() as u32,
            send_mss: self.mss as u32,
            rto_us: micros(self.observer.rto()),
            congestion_window: self.observer.congestion_window.max(self.mss as u32),
            receive_window: u32::from(window) << self.ledger.receive_scale,
            bytes_buffered: self.fed.past(self.ledger.unacknowledged) as u32,
            has_sack: self.has_sack.into(),
            ..self.tally.info(&self.ledger, &self.observer.rtt)
        }
    }
}

impl SmolEngine {
    fn is_over(&self) -> bool {
        matches!(self.state, State::TimeWait | State::Closed)
    }

    /// Shows smoltcp what there is for it in a segment, and sends its answer.
    #[inline]
    fn show(
        &mut self,
        driver: &mut Driver,
        now: Instant,
        Segment { header, buffer, length, .. }: Segment,
        admitted: &Admitted,
        output: &mut impl Output,
    ) {
        let Some(shown) = self.censor(header, length, admitted).filter(|_| !self.is_over()) else {
            return;
        };
        let (payload, mut headers_alone) = (&admitted.payload, [0; HEADROOM]);
        let buffer = &mut buffer.unwrap_or(&mut headers_alone)[..HEADROOM + payload.end];
        let before = self.socket.get().recv_queue();
        let reply = driver.ingress(&mut self.socket, now, &shown, buffer, HEADROOM + payload.start);
        self.catch_up(now, before);
        if !payload.is_empty() {
            self.shortcut.note_shown(header.seq + payload.end, self.ledger.receive_next);
        }
        if let Some(reply) = reply {
            self.emit(now, reply, output);
        }
    }

    /// Brings the ledger up to what smoltcp made of a segment.
    #[inline]
    fn catch_up(&mut self, now: Instant, undelivered_before: usize) {
        use State::{CloseWait, Closed, Closing, FinWait2, LastAck, TimeWait};
        let (socket, ledger) = (self.socket.get(), &mut self.ledger);
        self.state = socket.state();
        let received = socket.recv_queue() - undelivered_before;
        let finished = matches!(self.state, CloseWait | LastAck | Closing | TimeWait | Closed);
        let got_fin = finished && !std::mem::replace(&mut ledger.peer_finished, true);
        ledger.receive_next = ledger.receive_next + received + usize::from(got_fin);
        if received > 0 {
            self.tally.bytes_received += received as u64;
            self.acks.received_data(now);
        }
        let bytes = self.fed.past(ledger.unacknowledged) - socket.send_queue();
        let fin_is_acked = matches!(self.state, FinWait2 | TimeWait | Closed);
        let acked = if fin_is_acked { ledger.sent } else { ledger.unacknowledged + bytes };
        if acked != ledger.unacknowledged {
            ledger.note_acknowledged(now, acked);
            self.observer.acknowledged(now, acked);
            self.tally.bytes_acked += bytes as u64;
        }
    }

    /// Sends an ACK of our own making, which changes nothing in smoltcp.
    fn acknowledge(&mut self, now: Instant, output: &mut impl Output) {
        output.send_bare(&self.bare_ack(now));
        self.tally.sent(0, self.mss);
        match self.is_ring_idle() {
            true => self.acks.sent(now, self.ledger.receive_next, true),
            false => self.acks.due_at = Instant::NEVER,
        }
    }
}
