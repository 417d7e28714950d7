//! One TCP socket in any state, and its turn in the ready list.

use fastsock_session::{Errno, Options, Protocol, TcpInfo, TcpState};

use super::connection::Connection;
use super::engine::{Segment, Verdict, Wishes};
use super::handshake::Handshake;
use super::output::{Flow, Sender};
use super::time_wait::Record;
use super::{Intent, Tables};
use crate::bindings::{Claim, Role};
use crate::checksum::Sum;
use crate::counters::Counter;
use crate::net::Io;
use crate::ready::Turn;
use crate::seam::{Event, Queue, Sessions, Stream, Tag};
use crate::summary::SocketSummary;
use crate::time::Instant;
use crate::wire::Wire;

pub struct Socket {
    pub index: u32,
    /// `None` before a connection is accepted and after it is released.
    pub tag: Option<Tag>,
    pub owner: u32,
    pub options: Options,
    pub claim: Option<Claim>,
    pub intent: Intent,
    pub state: State,
}

// Most sockets are open, and a box would cost each of their segments a cache miss.
#[allow(clippy::large_enum_variant)]
pub enum State {
    Idle,
    Listening,
    Opening(Flow, Handshake),
    Open(Flow, Connection),
}

// An idle connection on the native engine holds nothing else, and there may be a million.
const _: () = assert!(size_of::<Socket>() <= 1280);

/// Stands in for the queues of a connection that has been released.
struct NoStream;

impl Stream for NoStream {
    fn queued(&mut self) -> usize {
        0
    }

    fn peek(&mut self, _offset: usize, _into: &mut [u8]) {}

    fn consume(&mut self, _count: usize) {}

    fn deliver(&mut self, _bytes: &[u8]) -> usize {
        0
    }

    fn draft(&mut self, _offset: usize, _bytes: &[u8]) -> Option<Sum> {
        None
    }

    fn publish(&mut self, _count: usize, _keeps_rest: bool) {}

    fn unread(&mut self) -> usize {
        0
    }

    fn await_reader(&mut self, _unread: usize) {}

    fn capacity(&mut self, _queue: Queue) -> usize {
        0
    }

    fn grow(&mut self, _queue: Queue, _capacity: usize) {}
}

impl Socket {
    pub fn new(index: u32, tag: Option<Tag>, owner: u32, options: Options, state: State) -> Self {
        Self { index, tag, owner, options, claim: None, intent: Intent::Use, state }
    }

    /// The session that wants what arrives.
    #[inline]
    pub fn reader(&self) -> Option<Tag> {
        self.tag.filter(|_| self.intent < Intent::Close)
    }

    /// Does all that is due. `None` means that the socket is finished and holds nothing.
    pub fn serve<W: Wire>(
        &mut self,
        tables: &mut Tables,
        io: &mut Io<W>,
        sessions: &mut impl Sessions,
    ) -> Option<Turn> {
        let is_given_up = self.intent >= Intent::Close;
        match &mut self.state {
            State::Open(..) => return self.serve_connection(tables, io, sessions),
            State::Opening(flow, handshake) if !is_given_up => {
                let mut sender = Sender { io, flow, marks: (&self.options).into() };
                match handshake.poll(&mut sender, &self.options) {
                    Ok(deadline) => tables.arm(io.now, self.index, deadline),
                    Err(errno) => {
                        self.abandon_handshake(tables);
                        sessions.event(self.tag?, Event::Failed(errno));
                    }
                }
            }
            _ if is_given_up => {
                self.release(tables, sessions);
                return None;
            }
            _ => {}
        }
        Some(Turn::Done)
    }

    /// Returns whether the socket should be served before the next segment.
    #[inline]
    pub fn receive<W: Wire>(
        &mut self,
        tables: &mut Tables,
        io: &mut Io<W>,
        sessions: &mut impl Sessions,
        segment: Segment,
    ) -> bool {
        let mut stream = self.reader().map(|tag| sessions.stream(tag));
        let State::Open(flow, connection) = &mut self.state else { return false };
        let (now, mut sender) = (io.now, Sender { io, flow, marks: (&self.options).into() });
        let (engine, shared) = (&mut connection.engine, &mut tables.engines);
        let verdict = engine.receive(shared, now, segment, stream.as_mut(), &mut sender);
        match verdict {
            Verdict::Dropped(reason) => io.count(reason),
            Verdict::Reset => {
                io.count(Counter::TcpResetByPeer);
                connection.reset_by_peer();
                tables.remove_flow(&flow.key);
            }
            Verdict::Taken | Verdict::Urgent => connection.heard(now),
        }
        // At once, while the bytes are in the cache.
        if let Some(stream) = stream.as_mut().filter(|_| connection.may_deliver()) {
            connection.engine.deliver(stream);
        }
        verdict == Verdict::Urgent
    }

    /// Goes back to `Idle`, as Linux does, so that the program may connect again.
    pub fn abandon_handshake(&mut self, tables: &mut Tables) {
        let State::Opening(flow, handshake) = &self.state else { return };
        tables.half_open -= usize::from(handshake.is_passive);
        tables.remove_flow(&flow.key);
        if let Some(claim) = self.claim.take_if(|claim| claim.role == Role::Outgoing) {
            tables.bindings.remove(&claim);
        }
        self.state = State::Idle;
    }

    pub fn free_port(&mut self, tables: &mut Tables) {
        if let Some(claim) = self.claim.take() {
            tables.bindings.remove(&claim);
        }
    }

    fn serve_connection<W: Wire>(
        &mut self,
        tables: &mut Tables,
        io: &mut Io<W>,
        sessions: &mut impl Sessions,
    ) -> Option<Turn> {
        let (turn, has_queued) = match self.tag {
            Some(tag) => self.exchange(tables, io, &mut sessions.stream(tag)),
            None => self.exchange(tables, io, &mut NoStream),
        };
        let State::Open(_, connection) = &mut self.state else { return Some(turn) };
        if let Some(tag) = self.tag {
            connection.tell(has_queued, |event| sessions.event(tag, event));
        }
        if self.intent >= Intent::Close && connection.outcome.is_some() {
            self.release(tables, sessions);
            return None;
        }
        if let Some(tag) = self.tag.take_if(|_| self.intent >= Intent::Close && !has_queued) {
            sessions.event(tag, Event::Released);
        }
        Some(turn)
    }

    /// Moves bytes both ways. Also returns whether the program has more queued, where that matters.
    fn exchange<W: Wire>(
        &mut self,
        tables: &mut Tables,
        io: &mut Io<W>,
        stream: &mut impl Stream,
    ) -> (Turn, bool) {
        let State::Open(flow, connection) = &mut self.state else { return (Turn::Done, false) };
        let (now, options, is_given_up) = (io.now, &self.options, self.intent >= Intent::Close);
        if is_given_up {
            connection.orphan(now);
        } else if connection.may_deliver() {
            connection.engine.deliver(stream);
        }
        if connection.outcome.is_some() {
            let has_queued = stream.queued() > 0;
            self.free_port(tables);
            return (Turn::Done, has_queued);
        }
        // RFC 2525 §2.17: the peer must learn that its data was not read.
        let loses_data = self.intent == Intent::Close && connection.engine.has_undelivered();
        let resets = loses_data || self.intent == Intent::Abort;
        // Linux sends within `write`, so what the window allows goes out even ahead of a reset.
        let wishes = Wishes { options, finish: self.intent > Intent::Use && !resets };
        let sender = &mut Sender { io, flow, marks: options.into() };
        let turn = connection.engine.transmit(&mut tables.engines, now, wishes, stream, sender);
        connection.limits.enter(now, connection.engine.limitation());

        let (state, mut deadline) = (connection.engine.state(), Instant::NEVER);
        if resets {
            connection.reset(now, Errno::CONNABORTED, sender);
            io.net.counters.add(Counter::TcpDataAfterClose, loses_data.into());
        } else if matches!(state, TcpState::TimeWait | TcpState::Closed) {
            connection.outcome = Some(Ok(()));
        } else {
            deadline = connection.watch(now, options, sender);
        }
        if connection.outcome.is_none() {
            tables.arm(io.now, self.index, deadline);
            return (turn, is_given_up && stream.queued() > 0);
        }
        if state == TcpState::TimeWait && !resets {
            let last = connection.engine.bare_ack(now);
            tables.enter_time_wait(io, Record::new(now, flow.key, self.claim.take(), &last));
        } else {
            tables.remove_flow(&flow.key);
            self.free_port(tables);
        }
        (Turn::Done, stream.queued() > 0)
    }

    fn release(&mut self, tables: &mut Tables, sessions: &mut impl Sessions) {
        self.abandon_handshake(tables);
        self.free_port(tables);
        if let State::Open(_, connection) = std::mem::replace(&mut self.state, State::Idle) {
            connection.engine.retire(&mut tables.engines);
        }
        if let Some(tag) = self.tag.take() {
            sessions.event(tag, Event::Released);
        }
    }

    pub fn summary(&self, now: Instant) -> SocketSummary {
        let (state, flow, info) = match &self.state {
            State::Idle => (TcpState::Closed, None, TcpInfo::default()),
            State::Listening => (TcpState::Listen, None, TcpInfo::default()),
            State::Opening(flow, handshake) => (handshake.state(), Some(flow), TcpInfo::default()),
            State::Open(flow, connection) => {
                let limited_us =
                    connection.limits.micros(connection.outcome.is_none().then_some(now));
                (connection.state(), Some(flow), TcpInfo { limited_us, ..connection.engine.info() })
            }
        };
        let path_mtu = flow.map_or(0, |flow| flow.path.mtu.min(u16::MAX.into()));
        SocketSummary {
            protocol: Protocol::Tcp,
            state,
            local: flow.map(|flow| flow.key.local()).or(self.claim.map(|claim| claim.local())),
            remote: flow.map(|flow| flow.key.remote()),
            tag: self.tag,
            engine: match &self.state {
                State::Open(_, connection) => Some(connection.engine.kind()),
                _ => None,
            },
            info: TcpInfo { state: state as u32, path_mtu, ..info },
        }
    }
}
