//! The engine on smoltcp's unmodified `tcp::Socket`.
//!
//! smoltcp buffers, reassembles, retransmits, controls congestion and closes. We choose what it is
//! shown ([`guard`]), how much it is given to send ([`sending`]) and when it may acknowledge.

mod driver;
mod guard;
mod observer;
mod sending;

use std::time::Duration;

use fastsock_session::{Options, TcpInfo, TcpState};
use smoltcp::socket::tcp::State;

use super::engine::{Agreement, Engine, HEADROOM, Output, Segment, Verdict, Wait, Wishes};
use super::segment::{ACK, Header, SYN, Seq};
use crate::ready::Turn;
use crate::seam::Stream;
use crate::time::Instant;
use driver::{Driver, Solo, ring_size};
use guard::{Admitted, Answer, Ledger, Ruling};
use observer::Observer;
use sending::Holding;

/// How long an ACK waits for a reply to ride on.
const ACK_DELAY: Duration = Duration::from_millis(2);
/// More than this is acknowledged at once: every second segment, on Ethernet (RFC 5681 §4.2).
const MAX_DELAYED_BYTES: usize = 1460;
/// A sender's window opens by the ACK, so its first bytes are not joined and get many.
const STARTING_BYTES: u64 = 128 << 10;
/// Linux's `tcp_invalid_ratelimit`.
const CHALLENGE_INTERVAL: Duration = Duration::from_millis(500);

pub struct SmolEngine {
    socket: Solo,
    state: State,
    ledger: Ledger,
    observer: Observer,
    holding: Holding,
    /// Added to smoltcp's own sequence numbers, which are predictable, to give the wire's.
    shift: u32,
    mss: usize,
    /// smoltcp's deadline, as of its last turn.
    retransmit_at: Instant,
    /// Since when data or a FIN has been out without progress.
    waiting_since: Option<Instant>,
    last_ack_sent: Seq,
    ack_at: Instant,
    last_data_at: Instant,
    /// The program tends to answer at once, so ACKs are worth delaying.
    is_interactive: bool,
    /// Delivery may have opened the window enough to tell the peer.
    may_update_window: bool,
    challenge_at: Instant,
}

impl Engine for SmolEngine {
    type Shared = Driver;

    fn offer(receive_buffer: u32) -> (u16, u8) {
        let size = ring_size(receive_buffer);
        (size.min(u16::MAX.into()) as u16, (size.ilog2() + 1).saturating_sub(16) as u8)
    }

    /// Replays the handshake, as SYN cookies would. smoltcp always plays the side that connects,
    /// whose last ACK sets its idea of the window right.
    fn start(driver: &mut Driver, now: Instant, terms: &Agreement, options: &Options) -> Self {
        let sizes = (ring_size(terms.receive_buffer), ring_size(terms.send_buffer));
        let (mut socket, peer) = (driver.open(sizes, options.congestion), terms.peer);
        let rtt = terms.rtt.unwrap_or_default().as_nanos() as u64;
        let began = Instant::from_nanos(now.as_nanos().saturating_sub(rtt));
        let syn = driver.egress(&mut socket, began).unwrap_or_default().0;
        let (flags, ack, window) = (SYN | ACK, syn.seq + 1, peer.window.max(1));
        let syn_ack = Header { flags, ack, window, mss: Some(terms.send_mss), sack: None, ..peer };
        driver.ingress(&mut socket, now, &syn_ack, &mut [0; HEADROOM], HEADROOM);
        let offered = driver.egress(&mut socket, now).unwrap_or_default().0.window;

        let (send_next, receive_next) = (terms.send_next, peer.seq + 1);
        let receive_scale = peer.scale.and(syn.scale).unwrap_or(0);
        let ledger = Ledger {
            unacknowledged: send_next,
            sent: send_next,
            fed: send_next,
            send_edge: send_next + peer.window.into(),
            window_seq: peer.seq,
            largest_send_window: peer.window.into(),
            send_scale: peer.scale.unwrap_or(0),
            receive_next,
            receive_edge: receive_next + (usize::from(offered) << receive_scale),
            receive_scale,
            peer_finished: false,
        };
        Self {
            state: socket.get().state(),
            socket,
            ledger,
            observer: Observer::new(terms.rtt),
            holding: Holding::new(send_next),
            shift: send_next.0.wrapping_sub(ack.0),
            mss: terms.send_mss.into(),
            retransmit_at: Instant::NEVER,
            waiting_since: None,
            last_ack_sent: receive_next,
            ack_at: if terms.owes_ack { now } else { Instant::NEVER },
            last_data_at: now,
            is_interactive: true,
            may_update_window: false,
            challenge_at: Instant::ZERO,
        }
    }

    fn retire(self, driver: &mut Driver) {
        driver.recycle(self.socket);
    }

    /// Segments out of order are not joined: the sender counts their ACKs.
    #[inline]
    fn joins(&self, seq: Seq) -> bool {
        seq == self.ledger.receive_next && self.observer.info.bytes_received >= STARTING_BYTES
    }

    fn receive(
        &mut self,
        driver: &mut Driver,
        now: Instant,
        segment: Segment,
        output: &mut impl Output,
    ) -> Verdict {
        let was_shut = self.ledger.is_send_window_shut();
        let ruling = self.ledger.rule(segment.header, segment.payload_len());
        if was_shut && !self.ledger.is_send_window_shut() {
            // The time behind a shut window does not count against the retry limit.
            self.waiting_since = self.waiting_since.and(Some(now));
        }
        self.observer.received(segment.count, segment.payload_len());
        let Admitted { header, payload, was_cut } = match ruling {
            Ruling::Admit(admitted) => admitted,
            Ruling::Reset => return Verdict::Reset,
            Ruling::Drop(reason, answer) => {
                self.answer(now, answer, output);
                return Verdict::Dropped(reason);
            }
        };
        if let Some(mut header) = header.filter(|_| !self.is_over()) {
            header.ack.0 = header.ack.0.wrapping_sub(self.shift);
            let buffer = &mut segment.buffer[..HEADROOM + payload.end];
            let before = self.socket.get().recv_queue();
            let reply =
                driver.ingress(&mut self.socket, now, &header, buffer, HEADROOM + payload.start);
            self.catch_up(now, before);
            if let Some(reply) = reply {
                self.emit(now, reply, output);
            }
        }
        let owed = self.ledger.receive_next.past(self.last_ack_sent);
        let is_past_edge = self.ledger.receive_next - self.ledger.receive_edge > 0;
        if was_cut || owed > self.mss.min(MAX_DELAYED_BYTES) || is_past_edge || self.is_over() {
            if was_cut || owed > 0 {
                self.ack_at = now;
            }
            return Verdict::Urgent;
        }
        if owed > 0 {
            self.ack_at = self.ack_at.min(if self.is_interactive { now + ACK_DELAY } else { now });
        }
        Verdict::Taken
    }

    #[inline]
    fn has_undelivered(&self) -> bool {
        self.socket.get().can_recv()
    }

    fn deliver(&mut self, stream: &mut impl Stream) {
        let socket = self.socket.get_mut();
        let mut offer = |bytes: &mut [u8]| {
            let taken = stream.deliver(bytes).min(bytes.len());
            (taken, taken == bytes.len())
        };
        while socket.can_recv() && socket.recv(&mut offer) == Ok(true) {}
        // smoltcp announces a window once it has doubled.
        let window = self.ledger.receive_edge.past(self.ledger.receive_next);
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
        if self.ack_at <= now {
            self.answer(now, Answer::Ack, output);
        }
        turn
    }

    #[inline]
    fn deadline(&self) -> Instant {
        self.retransmit_at.min(self.ack_at).min(self.holding.deadline())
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
        match self.waiting_since.or(self.holding.probing_since()) {
            None => Wait::Nothing,
            Some(since) if self.ledger.is_send_window_shut() => Wait::Window(since),
            Some(since) => Wait::Acknowledgement(since),
        }
    }

    fn bare_ack(&self) -> Header {
        self.ledger.bare_ack()
    }

    fn is_in_flight(&self, seq: Seq) -> bool {
        let Ledger { unacknowledged, sent, .. } = self.ledger;
        (0..=sent - unacknowledged).contains(&(seq - unacknowledged))
    }

    fn lower_mss(&mut self, mss: u16) {
        self.mss = self.mss.min(mss.into());
    }

    fn info(&self) -> TcpInfo {
        let (ledger, observed) = (&self.ledger, self.observer.info);
        TcpInfo {
            state: self.state() as u32,
            send_mss: self.mss as u32,
            receive_mss: observed.receive_mss.max(536),
            rto_us: self.observer.rto().as_micros() as u32,
            congestion_window: observed.congestion_window.max(self.mss as u32),
            send_window: ledger.send_edge.past(ledger.unacknowledged) as u32,
            receive_window: u32::from(ledger.bare_ack().window) << ledger.receive_scale,
            bytes_in_flight: ledger.sent.past(ledger.unacknowledged) as u32,
            bytes_buffered: ledger.fed.past(ledger.unacknowledged) as u32,
            send_window_scale: ledger.send_scale.into(),
            receive_window_scale: ledger.receive_scale.into(),
            ..observed
        }
    }
}

impl SmolEngine {
    fn is_over(&self) -> bool {
        matches!(self.state, State::TimeWait | State::Closed)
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
            self.observer.info.bytes_received += received as u64;
            self.last_data_at = now;
        }
        let bytes = ledger.fed.past(ledger.unacknowledged) - socket.send_queue();
        let fin_is_acked = matches!(self.state, FinWait2 | TimeWait | Closed);
        let acked = if fin_is_acked { ledger.sent } else { ledger.unacknowledged + bytes };
        if std::mem::replace(&mut ledger.unacknowledged, acked) != acked {
            self.observer.acknowledged(now, acked, bytes);
            self.waiting_since = (acked != ledger.sent).then_some(now);
        }
    }

    /// Sends an ACK of our own making, which changes nothing in smoltcp.
    fn answer(&mut self, now: Instant, answer: Answer, output: &mut impl Output) {
        match answer {
            Answer::None => return,
            Answer::Challenge if now < self.challenge_at => return,
            Answer::Challenge => self.challenge_at = now + CHALLENGE_INTERVAL,
            Answer::Ack => self.ack_at = Instant::NEVER,
        }
        output.send_bare(&self.ledger.bare_ack());
        self.observer.sent(1, 0);
    }
}
