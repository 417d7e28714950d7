//! Finding whom a received segment is for: a connection, a handshake, a TIME-WAIT record, a
//! listener, or nobody.

use fastsock_session::Errno;

use super::connection::Connection;
use super::engine::{Engine, Output};
use super::handshake::{Handshake, Step, mss_for};
use super::offload::{MAX_PAYLOAD, Run, is_plain};
use super::output::{Flow, Sender, reply};
use super::segment::{ACK, FIN, Header, RST, SYN, Seq};
use super::socket::{Socket, State};
use super::{Holder, SelectedEngine, Tcp};
use crate::bindings::{Claim, Role};
use crate::checksum::Sum;
use crate::counters::Counter;
use crate::flow::{FlowKey, Purpose};
use crate::net::icmp::{Problem, Report};
use crate::net::ip::{Arrival, Packet};
use crate::net::{Io, Net};
use crate::ready::Turn;
use crate::seam::{Event, Sessions};
use crate::wire::{Verified, Wire};

const MAX_HALF_OPEN: usize = 16384;
/// Linux's `min_pmtu`, and IPv6's least MTU.
const MIN_PATH_MTU_V4: u32 = 552;
const MIN_PATH_MTU_V6: u32 = 1280;

impl Tcp {
    /// The segment may begin a run, which [`Tcp::join`] adds to. [`Tcp::end_run`] must follow
    /// before anything else is called.
    #[inline]
    pub fn receive<W: Wire>(
        &mut self,
        io: &mut Io<W>,
        sessions: &mut impl Sessions,
        packet: &Packet,
        arrival: Arrival,
    ) -> Result<(), Counter> {
        let (header, length) = Header::parse(packet.payload).ok_or(Counter::TcpMalformed)?;
        let (head, payload) = packet.payload.split_at(length);
        let key = FlowKey {
            local_address: packet.destination,
            remote_address: packet.source,
            local_port: u16::from_be_bytes([head[2], head[3]]),
            remote_port: u16::from_be_bytes([head[0], head[1]]),
        };
        if payload.len() > MAX_PAYLOAD || header.flags & (SYN | FIN) == SYN | FIN {
            return Err(Counter::TcpMalformed);
        }
        self.stage.clear();
        let headers = || packet.pseudo_header(packet.payload.len()) + Sum::of(head);
        if !self.stage.append(payload, (!arrival.verified).then(headers)) {
            return Err(Counter::TcpBadChecksum);
        }
        match self.tables.flows.get(&key) {
            Some(&Holder::Socket(socket)) => {
                match self.sockets.get(socket).map(|socket| &socket.state) {
                    Some(State::Open(_, connection)) => {
                        if is_plain(&header, payload) && connection.engine.joins(header.seq) {
                            self.stage.run = Some(Run { socket, header });
                        } else {
                            self.hand_over(io, sessions, socket, &header);
                        }
                        Ok(())
                    }
                    _ => self.continue_handshake(io, sessions, socket, &header),
                }
            }
            Some(&Holder::TimeWait(serial)) => {
                self.answer_in_time_wait(io, sessions, serial, &header)
            }
            None => self.begin_handshake(io, sessions, &key, &header, None),
        }
    }

    /// Returns whether `frame` has joined a run that the frame `first` began.
    #[inline]
    pub fn join(&mut self, first: &[u8], frame: &[u8], verified: Verified) -> bool {
        self.stage.join(first, frame, verified).is_some()
    }

    /// Hands the joined segments to their connection.
    #[inline]
    pub fn end_run<W: Wire>(&mut self, io: &mut Io<W>, sessions: &mut impl Sessions) {
        if let Some(run) = self.stage.run.take() {
            self.hand_over(io, sessions, run.socket, &run.header);
        }
    }

    /// Acts on an ICMP error. `None` if it is about nothing that we have in flight.
    pub fn report(&mut self, report: &Report) -> Option<()> {
        let &Holder::Socket(index) = self.tables.flows.get(&report.flow)? else { return None };
        let seq = Seq(report.sequence);
        match (&mut self.sockets.get_mut(index)?.state, report.problem) {
            (State::Opening(_, handshake), Problem::Soft(errno) | Problem::Hard(errno))
                if handshake.has_sent(seq) =>
            {
                handshake.error = Some(errno);
                self.tables.ready.push(index);
            }
            (State::Open(flow, connection), problem) if connection.engine.is_in_flight(seq) => {
                match problem {
                    // RFC 5927 §5.2: no error ends a connection that has worked.
                    Problem::Soft(errno) | Problem::Hard(errno) => {
                        connection.soft_error = Some(errno)
                    }
                    Problem::TooBig { mtu } => {
                        let is_ipv4 = flow.key.local_address.is_ipv4();
                        let least = if is_ipv4 { MIN_PATH_MTU_V4 } else { MIN_PATH_MTU_V6 };
                        flow.path.mtu = flow.path.mtu.min(mtu.max(least));
                        connection.engine.lower_mss(mss_for(flow, flow.path.mtu));
                    }
                }
            }
            _ => return None,
        }
        Some(())
    }

    fn hand_over<W: Wire>(
        &mut self,
        io: &mut Io<W>,
        sessions: &mut impl Sessions,
        index: u32,
        header: &Header,
    ) {
        let Some(socket) = self.sockets.get_mut(index) else { return };
        let is_urgent = socket.receive(&mut self.tables, io, sessions, self.stage.segment(header));
        if !is_urgent || self.serve(io, sessions, index) != Turn::Done {
            self.tables.ready.push(index);
        }
    }

    fn answer_in_time_wait<W: Wire>(
        &mut self,
        io: &mut Io<W>,
        sessions: &mut impl Sessions,
        serial: u32,
        header: &Header,
    ) -> Result<(), Counter> {
        let record = *self.tables.time_wait.get(serial).ok_or(Counter::TcpInTimeWait)?;
        let ahead = header.seq - record.receive_next;
        // RFC 1122 §4.2.2.13: a SYN beyond the old connection may start a new one.
        if header.flags & (SYN | ACK | RST) == SYN && ahead > 0 {
            let old_send_next = self.tables.end_time_wait(serial);
            return self.begin_handshake(io, sessions, &record.key, header, old_send_next);
        }
        if header.has(RST) && ahead == 0 {
            self.tables.end_time_wait(serial);
            return Ok(());
        }
        // A bare ACK gets no answer, or two ends in TIME-WAIT could keep each other busy.
        if !header.has(RST) && header.span(self.stage.payload_len()) > 0 {
            reply(io, &record.key, &record.ack());
        }
        Err(Counter::TcpInTimeWait)
    }

    fn begin_handshake<W: Wire>(
        &mut self,
        io: &mut Io<W>,
        sessions: &mut impl Sessions,
        key: &FlowKey,
        header: &Header,
        old_send_next: Option<Seq>,
    ) -> Result<(), Counter> {
        let is_syn = header.flags & (SYN | ACK | RST) == SYN;
        let Some(listener) = is_syn.then(|| self.listener(io.net, key)).flatten() else {
            if !header.has(RST) {
                reply(io, key, &header.reset_reply(self.stage.payload_len()));
            }
            return Err(Counter::TcpNoSocket);
        };
        if !listener.tag.is_some_and(|tag| sessions.can_accept(tag)) {
            return Err(Counter::TcpAcceptQueueFull);
        }
        if self.tables.half_open == MAX_HALF_OPEN {
            return Err(Counter::TcpHalfOpenFull);
        }
        let path = io.net.routes.path(key.local_address, key.remote_address);
        let flow = Flow { key: *key, path: path.map_err(|_| Counter::NoRoute)? };
        let (owner, options) = (listener.owner, listener.options);
        let handshake = Handshake::new(Some(header), old_send_next, &options, &self.tables.config);
        let state = State::Opening(flow, handshake);
        let index = self.sockets.insert(|index| Socket::new(index, None, owner, options, state));
        self.tables.flows.insert(*key, Holder::Socket(index));
        self.tables.half_open += 1;
        self.serve(io, sessions, index);
        Ok(())
    }

    fn continue_handshake<W: Wire>(
        &mut self,
        io: &mut Io<W>,
        sessions: &mut impl Sessions,
        index: u32,
        header: &Header,
    ) -> Result<(), Counter> {
        let socket = self.sockets.get_mut(index).ok_or(Counter::TcpNoSocket)?;
        let State::Opening(flow, handshake) = &mut socket.state else { return Ok(()) };
        let mut sender = Sender { io, flow, marks: (&socket.options).into() };
        let (key, is_passive) = (flow.key, handshake.is_passive);
        match handshake.receive(header, &mut sender, &socket.options) {
            Step::Pending => return Ok(()),
            Step::Dropped(reason) => {
                self.tables.ready.push(index);
                return Err(reason);
            }
            Step::Refused => {
                handshake.error = Some(Errno::CONNREFUSED);
                self.serve(io, sessions, index);
                return Ok(());
            }
            Step::Complete if is_passive => self.accept(io, sessions, index, &key, header)?,
            Step::Complete => {
                socket.tag.into_iter().for_each(|it| sessions.event(it, Event::Connected))
            }
        }
        self.establish(io, index, header);
        if header.has(SYN) {
            self.tables.ready.push(index);
        } else {
            self.hand_over(io, sessions, index, header);
        }
        Ok(())
    }

    /// Gives a completed handshake to a session. The listener is looked up anew, so a handshake
    /// outlives its listener if the port has another.
    fn accept<W: Wire>(
        &mut self,
        io: &mut Io<W>,
        sessions: &mut impl Sessions,
        index: u32,
        key: &FlowKey,
        header: &Header,
    ) -> Result<(), Counter> {
        let listener =
            self.listener(io.net, key).and_then(|it| Some((it.tag?, it.owner, it.options)));
        if listener.is_some_and(|(tag, ..)| !sessions.can_accept(tag)) {
            // As in Linux: the SYN-ACK's retransmission will bring the peer back.
            return Err(Counter::TcpAcceptQueueFull);
        }
        let id = self.sockets.id(index);
        let socket = self.sockets.get_mut(index).ok_or(Counter::TcpNoSocket)?;
        socket.tag =
            listener.and_then(|(tag, ..)| sessions.accepted(tag, id, key.local(), key.remote()));
        let Some((_, owner, options)) = listener.filter(|_| socket.tag.is_some()) else {
            if let State::Opening(flow, _) = &socket.state {
                Sender { io, flow, marks: Default::default() }.send_bare(&header.reset_reply(0));
            }
            socket.abandon_handshake(&mut self.tables);
            self.remove(index);
            return Err(if listener.is_some() {
                Counter::TcpNoSession
            } else {
                Counter::TcpNoSocket
            });
        };
        (socket.owner, socket.options) = (owner, options);
        let claim = Claim::new(key.local(), Role::Connection, owner, &options);
        self.tables.bindings.add(*socket.claim.insert(claim));
        self.tables.half_open -= 1;
        Ok(())
    }

    fn establish<W>(&mut self, io: &Io<W>, index: u32, last: &Header) {
        let Some(socket) = self.sockets.get_mut(index) else { return };
        let (State::Opening(flow, handshake), tables) = (&socket.state, &mut self.tables) else {
            return;
        };
        let (flow, options) = (*flow, &socket.options);
        if let Some(claim) = socket.claim.as_mut().filter(|it| matches!(it.role, Role::Bound(_))) {
            let connected = Claim::new(flow.key.local(), Role::Connection, socket.owner, options);
            tables.bindings.replace(claim, connected);
        }
        let terms = handshake.agreement(io.now, last, &flow, options, &tables.config);
        let engine = SelectedEngine::start(&mut tables.engines, io.now, &terms, options);
        socket.state = State::Open(flow, Connection::new(engine, io.now));
    }

    fn listener(&self, net: &Net, key: &FlowKey) -> Option<&Socket> {
        let score = |claim: &Claim| match claim.role {
            Role::Listening(index) if claim.covers(key.local_address) => {
                Some((claim.rank(), index))
            }
            _ => None,
        };
        let hash = || net.secret.hash(Purpose::Group, key);
        self.sockets.get(self.tables.bindings.choose(key.local_port, score, hash)?)
    }
}
