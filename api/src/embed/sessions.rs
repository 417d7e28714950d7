//! One lcore's own sockets, as the stack sees them.

use std::collections::VecDeque;
use std::io;
use std::marker::PhantomData;
use std::net::SocketAddr;

use fastsock_protocols::boundary::sessions::{self, Queue, Sessions, SocketId, Stream, Sum, Tag};
use fastsock_protocols::util::working_set::WorkingSet;
use fastsock_runtime::dataplane::EMBEDDED_TAG;
use fastsock_session::DatagramInfo;
use fastsock_session::prefetch::{Access, prefetch};

use super::event_queue::EventQueue;
use super::queues::{Incoming, Outgoing, Spares};

/// The capacity of a UDP socket's queue in each direction.
pub(super) const MAX_DATAGRAMS: usize = 1024;

/// A listener, a connection or a UDP socket of one lcore. Once it is closed, calls on it fail or
/// find nothing, even if its index is in use again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Socket {
    index: u32,
    generation: u32,
    stays_on_its_thread: PhantomData<*const ()>,
}

impl Socket {
    /// A small number that is unique among the lcore's open sockets, so that their state can be
    /// kept in a `Vec`.
    pub fn index(self) -> usize {
        self.index as usize
    }

    fn new(index: u32, generation: u32) -> Self {
        Self { index, generation, stays_on_its_thread: PhantomData }
    }

    #[inline]
    pub(super) fn tag(self) -> Tag {
        Tag(u64::from(self.generation) << 32 | EMBEDDED_TAG | u64::from(self.index))
    }

    #[inline]
    pub(super) fn of(Tag(bits): Tag) -> Self {
        Self::new((bits & !EMBEDDED_TAG) as u32, (bits >> 32) as u32)
    }
}

/// Something that has happened to a socket. A socket that has been closed gets no more events.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// A listener has a new connection.
    Accepted {
        /// The socket that [`crate::Lcore::listen`] returned.
        listener: Socket,
        /// The new connection.
        socket: Socket,
    },
    /// A connection that [`crate::Lcore::connect`] started is now established.
    Connected(Socket),
    /// More bytes or datagrams wait to be received.
    Received(Socket),
    /// The send queue has room again, after [`crate::Lcore::has_room`] returned false.
    Room(Socket),
    /// The peer will send no more, and all that it sent has been received.
    Finished(Socket),
    /// A connection has failed, and the program should close it.
    Failed(Socket, io::Error),
}

impl Event {
    /// The socket that the event is about. For `Accepted`, this is the new connection.
    pub fn socket(&self) -> Socket {
        match *self {
            Self::Accepted { socket, .. }
            | Self::Connected(socket)
            | Self::Received(socket)
            | Self::Room(socket)
            | Self::Finished(socket)
            | Self::Failed(socket, _) => socket,
        }
    }
}

pub(super) type Datagrams = VecDeque<(Vec<u8>, SocketAddr)>;

pub(super) struct Session {
    pub host: usize,
    /// The host's id for the socket, or `None` once the program has closed it.
    pub id: Option<SocketId>,
    pub local: SocketAddr,
    /// The peer's address. Only a TCP connection has one.
    pub peer: Option<SocketAddr>,
    pub incoming: Incoming,
    pub outgoing: Outgoing,
    /// A UDP socket's receive queue and send queue, in that order.
    pub datagrams: Option<Box<[Datagrams; 2]>>,
    pub wants_room: bool,
    pub is_write_over: bool,
    /// Whether the peer's FIN has arrived and `Event::Finished` is waiting for the unread data to
    /// be received.
    pub is_finish_pending: bool,
    /// Whether an `Event::Received` for this session is already queued.
    has_received_event: bool,
}

impl Session {
    pub(super) fn new(host: usize, local: SocketAddr) -> Self {
        Self {
            host,
            id: None,
            local,
            peer: None,
            incoming: Incoming::default(),
            outgoing: Outgoing::default(),
            datagrams: None,
            wants_room: false,
            is_write_over: false,
            is_finish_pending: false,
            has_received_event: false,
        }
    }
}

/// A place for a session, after the generation of its current or next one.
type Entry = (u32, Option<Session>);

pub(super) struct Table {
    entries: Vec<Entry>,
    busy: WorkingSet<Entry>,
    vacant: Vec<u32>,
    limit: usize,
    pub events: EventQueue,
    pub spares: Spares,
}

/// A session, with the parts of the table that its queues need.
struct Queues<'a> {
    socket: Socket,
    session: &'a mut Session,
    events: &'a mut EventQueue,
    spares: &'a mut Spares,
}

impl Table {
    pub(super) fn new(limit: usize) -> Self {
        let (entries, busy, vacant, events, spares) = Default::default();
        Self { entries, busy, vacant, limit, events, spares }
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len() - self.vacant.len()
    }

    /// Adds a session. Returns `None` if the table is at its limit.
    pub(super) fn insert(&mut self, session: Session) -> Option<Socket> {
        if self.len() >= self.limit {
            return None;
        }
        let index = self.vacant.pop().unwrap_or_else(|| {
            self.entries.push((0, None));
            self.entries.len() as u32 - 1
        });
        let len = self.len();
        self.busy.follow_len(&mut self.entries, len);
        let (generation, place) = self.busy.get_mut(&mut self.entries, index)?;
        *place = Some(session);
        Some(Socket::new(index, *generation))
    }

    fn remove(&mut self, socket: Socket) {
        self.busy.evict(&mut self.entries, socket.index);
        self.entries[socket.index()] = (socket.generation.wrapping_add(1), None);
        self.vacant.push(socket.index);
        let len = self.len();
        self.busy.follow_len(&mut self.entries, len);
    }

    #[inline]
    fn entry(&self, index: u32) -> Option<&Entry> {
        self.busy.get(&self.entries, index)
    }

    /// Looks up a session that the program has not closed.
    #[inline(always)]
    pub(super) fn open(&mut self, socket: Socket) -> Option<&mut Session> {
        self.get(socket).filter(|session| session.id.is_some())
    }

    #[inline(always)]
    pub(super) fn get(&mut self, socket: Socket) -> Option<&mut Session> {
        self.queues(socket).map(|queues| queues.session)
    }

    pub(super) fn peek(&self, socket: Socket) -> Option<&Session> {
        let (generation, session) = self.entry(socket.index)?;
        session.as_ref().filter(|it| *generation == socket.generation && it.id.is_some())
    }

    pub(super) fn sockets(&self) -> Vec<Socket> {
        let entries = (0..).map_while(|index| Some((index, self.entry(index)?)));
        let taken = entries.filter(|(_, (_, session))| session.is_some());
        taken.map(|(index, (generation, _))| Socket::new(index, *generation)).collect()
    }

    #[inline(always)]
    pub(super) fn next_event(&mut self) -> Option<Event> {
        loop {
            let event = self.events.pop()?;
            if self.busy.misses_often()
                && let Some(later) = self.events.second_receiver()
            {
                self.prefetch(later);
            }
            if let Some(session) = self.open(event.socket()) {
                session.has_received_event &= !matches!(event, Event::Received(_));
                return Some(event);
            }
        }
    }

    #[inline(always)]
    fn queues(&mut self, socket: Socket) -> Option<Queues<'_>> {
        let (generation, session) = self.busy.get_mut(&mut self.entries, socket.index)?;
        let session = session.as_mut().filter(|_| *generation == socket.generation)?;
        Some(Queues { socket, session, events: &mut self.events, spares: &mut self.spares })
    }
}

impl Queues<'_> {
    #[inline]
    fn report_received(&mut self) {
        if !std::mem::replace(&mut self.session.has_received_event, true) {
            self.events.push_received(self.socket);
        }
    }

    #[inline]
    fn offer_room(&mut self, is_half_empty: bool) {
        if is_half_empty && std::mem::take(&mut self.session.wants_room) {
            self.events.push(Event::Room(self.socket));
        }
    }
}

impl Stream for Queues<'_> {
    #[inline]
    fn queued(&mut self) -> usize {
        self.session.outgoing.queued
    }

    #[inline]
    fn peek(&mut self, offset: usize, into: &mut [u8]) {
        let count = into.len();
        let copy = |at: usize, part: &[u8]| into[at..at + part.len()].copy_from_slice(part);
        self.session.outgoing.peek(offset, count, copy);
    }

    #[inline]
    fn peek_summing(&mut self, offset: usize, into: &mut [u8]) -> Sum {
        let mut sum = Sum::default();
        self.session.outgoing.peek(offset, into.len(), |at, part| {
            sum = sum + Sum::copying(&mut into[at..at + part.len()], part).at(at);
        });
        sum
    }

    #[inline]
    fn consume(&mut self, count: usize) {
        let outgoing = &mut self.session.outgoing;
        outgoing.consume(count, self.spares);
        let is_half_empty = outgoing.queued <= outgoing.capacity / 2;
        self.offer_room(is_half_empty);
    }

    #[inline]
    fn deliver(&mut self, bytes: &[u8]) -> usize {
        let incoming = &mut self.session.incoming;
        let count = bytes.len().min(incoming.capacity.saturating_sub(incoming.unread));
        if count < bytes.len() {
            incoming.wake_below = incoming.capacity;
        }
        if count > 0 {
            incoming.append(&bytes[..count], self.spares);
            self.report_received();
        }
        count
    }

    #[inline]
    fn write_ahead(&mut self, offset: usize, bytes: &[u8]) -> Option<Sum> {
        Some(self.session.incoming.write_ahead(offset, bytes, self.spares))
    }

    #[inline]
    fn publish(&mut self, count: usize, keeps_rest: bool) {
        self.session.incoming.publish(count, keeps_rest, self.spares);
        if count > 0 {
            self.report_received();
        }
    }

    #[inline]
    fn unread(&mut self) -> usize {
        self.session.incoming.unread
    }

    fn await_reader(&mut self, unread: usize) {
        self.session.incoming.wake_below = unread;
    }

    #[inline]
    fn capacity(&mut self, queue: Queue) -> usize {
        *self.session.capacity(queue)
    }

    fn grow(&mut self, queue: Queue, capacity: usize) {
        let present = self.session.capacity(queue);
        *present = capacity.max(*present);
    }
}

impl Session {
    #[inline]
    fn capacity(&mut self, queue: Queue) -> &mut usize {
        match queue {
            Queue::Send => &mut self.outgoing.capacity,
            Queue::Receive => &mut self.incoming.capacity,
        }
    }
}

impl Sessions for Table {
    #[inline(always)]
    fn stream(&mut self, tag: Tag) -> impl Stream {
        self.queues(Socket::of(tag))
    }

    #[inline]
    fn prefetch(&mut self, tag: Tag) {
        self.entry(Socket::of(tag).index).inspect(|entry| prefetch(*entry, Access::Read));
    }

    fn can_accept(&mut self, listener: Tag) -> bool {
        self.open(Socket::of(listener)).is_some()
    }

    fn accepted(
        &mut self,
        listener: Tag,
        id: SocketId,
        local: SocketAddr,
        peer: SocketAddr,
    ) -> Option<Tag> {
        let listener = Socket::of(listener);
        let session = Session::new(self.open(listener)?.host, local);
        let socket = self.insert(Session { id: Some(id), peer: Some(peer), ..session })?;
        self.events.push(Event::Accepted { listener, socket });
        Some(socket.tag())
    }

    fn event(&mut self, tag: Tag, event: sessions::Event) {
        let socket = Socket::of(tag);
        let Some(Queues { session, events, .. }) = self.queues(socket) else { return };
        match event {
            sessions::Event::Connected => events.push(Event::Connected(socket)),
            sessions::Event::PeerFinished if session.incoming.unread > 0 => {
                session.is_finish_pending = true
            }
            sessions::Event::PeerFinished => events.push(Event::Finished(socket)),
            sessions::Event::SendFinished => {}
            sessions::Event::Failed(error) => {
                session.is_write_over = true;
                events.push(Event::Failed(socket, error.into()));
            }
            sessions::Event::Released => self.remove(socket),
        }
    }

    #[inline]
    fn deliver_datagram(&mut self, tag: Tag, info: &DatagramInfo, payload: &[u8]) -> bool {
        let Some(mut queues) = self.queues(Socket::of(tag)) else { return false };
        let Some([received, _]) = queues.session.datagrams.as_deref_mut() else { return false };
        let has_room = received.len() < MAX_DATAGRAMS;
        if has_room {
            let mut buffer = queues.spares.take();
            buffer.extend(payload);
            received.push_back((buffer, info.remote));
            queues.report_received();
        }
        has_room
    }

    #[inline]
    fn next_datagram(&mut self, tag: Tag, payload: &mut [u8]) -> Option<(DatagramInfo, usize)> {
        let mut queues = self.queues(Socket::of(tag))?;
        let [_, unsent] = queues.session.datagrams.as_deref_mut()?;
        let ((buffer, remote), left) = (unsent.pop_front()?, unsent.len());
        let (len, local) = (buffer.len(), queues.session.local.ip());
        payload[..len].copy_from_slice(&buffer);
        queues.spares.give(buffer);
        queues.offer_room(left <= MAX_DATAGRAMS / 2);
        Some((DatagramInfo { local, ..DatagramInfo::to(remote) }, len))
    }
}

#[test]
fn busy_sessions_of_a_large_table_are_found_listed_and_released() {
    let (mut table, local) = (Table::new(usize::MAX), ([198, 18, 0, 1], 80).into());
    let all: Vec<_> =
        (0..5000).map(|host| table.insert(Session::new(host, local)).unwrap()).collect();
    let busy: Vec<_> = all.iter().copied().step_by(50).collect();
    for &socket in busy.iter().cycle().take(100_000) {
        assert_eq!(table.get(socket).unwrap().host, socket.index());
    }
    assert!(busy.iter().any(|socket| table.entries[socket.index()].1.is_none()), "none has moved");
    assert_eq!(table.sockets(), all);
    busy.iter().for_each(|socket| table.event(socket.tag(), sessions::Event::Released));
    for &old in busy.iter().rev() {
        let new = table.insert(Session::new(0, local)).unwrap();
        assert!(new.index() == old.index() && table.get(old).is_none() && table.get(new).is_some());
    }
}
