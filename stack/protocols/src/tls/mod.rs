//! TLS, as a layer between a host's TCP and its sessions.
//!
//! For a secured socket, TCP works on queues of TLS records in place of the session's queues, and
//! the session's calls are intercepted here. Each socket then gets a turn in which rustls moves
//! bytes between the two sets of queues. While no socket is secured, the only cost to plain sockets
//! is a test for an empty table.

mod connection;
mod listeners;
mod profile;
mod provider;
mod records;
mod registry;
mod verifier;

use std::net::SocketAddr;
use std::sync::Arc;

use fastsock_session::{DatagramInfo, Protocol, QueuedError};
use foldhash::HashMap;
use rustls::ServerConnection;

use self::connection::TlsConnection;
pub(crate) use self::listeners::Listeners;
pub use self::profile::Profile;
pub use self::registry::Registry;
use crate::boundary::sessions::{Event, OneOf, Role, Security, Sessions, SocketId, Stream, Tag};
use crate::counters::Counters;
use crate::demux::slab::Slab;
use crate::memory::{Budget, Need};
use crate::tcp::{Intent, Tcp};
use crate::util::ready_list::ReadyList;
use crate::util::time::Instant;
use crate::util::timer_wheel::TimerWheel;

const TURNS_PER_POLL: usize = 16;

pub(crate) struct Tls {
    listeners: Arc<Listeners>,
    connections: Slab<TlsConnection>,
    by_tag: HashMap<Tag, u32>,
    by_socket: HashMap<SocketId, u32>,
    ready: ReadyList,
    timers: TimerWheel,
    plaintext: Box<[u8]>,
    budget: Budget,
}

impl Tls {
    pub(crate) fn new(listeners: Arc<Listeners>, budget: Budget) -> Self {
        let (by_tag, by_socket, ready) = Default::default();
        let (connections, timers) = (Slab::new(Protocol::Tcp), TimerWheel::new());
        let plaintext = vec![0; connection::MAX_RECORD].into();
        Self { listeners, connections, by_tag, by_socket, ready, timers, plaintext, budget }
    }

    pub(crate) fn secure(&mut self, socket: SocketId, tag: Tag, security: Security) {
        match security.0 {
            Role::Server(config) => self.listeners.add(tag, config),
            Role::Client(connection) => {
                // A socket whose attempt to connect has failed may try again.
                self.forget(tag);
                self.add(TlsConnection::new(socket, tag, (*connection).into(), &self.budget));
            }
        }
    }

    /// Wraps `sessions`, so that TCP sees the record queues of secured sockets.
    #[inline]
    pub(crate) fn over<'a, S: Sessions>(&'a mut self, sessions: &'a mut S) -> Secured<'a, S> {
        Secured { tls: self, sessions }
    }

    /// Takes over a call meant for TCP if the socket is secured, and returns whether it is.
    /// `Intent::Use` only wakes the connection.
    #[inline(always)]
    pub(crate) fn intercept(&mut self, socket: SocketId, intent: Intent) -> bool {
        !self.by_socket.is_empty() && self.request(socket, intent)
    }

    fn request(&mut self, socket: SocketId, intent: Intent) -> bool {
        let Some(&index) = self.by_socket.get(&socket) else { return false };
        if let Some(connection) = self.connections.get_mut(index) {
            connection.request(intent);
        }
        self.ready.push(index);
        true
    }

    #[inline]
    pub(crate) fn poll(
        &mut self,
        now: Instant,
        tcp: &mut Tcp,
        sessions: &mut impl Sessions,
        counters: &mut Counters,
    ) -> bool {
        if self.by_tag.is_empty() {
            return false;
        }
        for _ in 0..TURNS_PER_POLL {
            let Some(index) = self.timers.pop(now) else { break };
            self.ready.push(index);
        }
        let turns = self.ready.len().min(TURNS_PER_POLL);
        for _ in 0..turns {
            let Some(index) = self.ready.pop() else { break };
            let Some(connection) = self.connections.get_mut(index) else { continue };
            let was_handshaking = connection.is_handshaking();
            self.timers
                .arm(index, connection.serve(now, tcp, sessions, counters, &mut self.plaintext));
            // One handshake per poll: a signature can take a millisecond, and the ports are
            // waiting.
            if was_handshaking {
                break;
            }
        }
        if turns > 0 {
            tcp.schedule_reclaim();
        }
        turns > 0
    }

    /// The bytes of TLS records that this session's peer has not yet acknowledged.
    pub(crate) fn unacknowledged(&self, tag: Tag) -> usize {
        let connection = self.by_tag.get(&tag).and_then(|index| self.connections.get(*index));
        connection.map_or(0, |connection| connection.records.outgoing.len())
    }

    pub(crate) fn deadline(&self) -> Instant {
        match self.ready.len() {
            _ if self.by_tag.is_empty() => Instant::NEVER,
            0 => self.timers.deadline(),
            _ => Instant::ZERO,
        }
    }

    fn add(&mut self, connection: TlsConnection) {
        let (socket, tag) = (connection.socket, connection.tag);
        let (index, _) = self.connections.insert(|_| connection);
        self.by_tag.insert(tag, index);
        self.by_socket.insert(socket, index);
        self.ready.push(index);
    }

    fn forget(&mut self, tag: Tag) {
        let Some(index) = self.by_tag.remove(&tag) else { return };
        if let Some(connection) = self.connections.get(index) {
            self.by_socket.remove(&connection.socket);
        }
        self.timers.cancel(index);
        self.connections.remove(index);
    }

    /// The session's TLS connection, if it has one. TCP is about to change its queues or state, so
    /// the connection is also given a turn.
    #[inline(always)]
    fn find_and_wake(&mut self, tag: Tag) -> Option<&mut TlsConnection> {
        if self.by_tag.is_empty() { None } else { self.find_and_wake_slow(tag) }
    }

    #[inline(never)]
    fn find_and_wake_slow(&mut self, tag: Tag) -> Option<&mut TlsConnection> {
        let index = *self.by_tag.get(&tag)?;
        self.ready.push(index);
        self.connections.get_mut(index)
    }

    #[inline]
    fn is_unused(&self) -> bool {
        self.by_tag.is_empty() && self.listeners.is_empty()
    }
}

pub(crate) struct Secured<'a, S> {
    tls: &'a mut Tls,
    sessions: &'a mut S,
}

impl<S: Sessions> Sessions for Secured<'_, S> {
    #[inline(always)]
    fn stream(&mut self, tag: Tag) -> impl Stream {
        match self.tls.find_and_wake(tag) {
            Some(connection) => OneOf::Second(&mut connection.records),
            None => OneOf::First(self.sessions.stream(tag)),
        }
    }

    #[inline(always)]
    fn prefetch(&mut self, tag: Tag) {
        self.sessions.prefetch(tag);
    }

    #[inline]
    fn can_accept(&mut self, listener: Tag) -> bool {
        self.sessions.can_accept(listener)
    }

    /// The session is accepted before the TLS handshake. So the backlog and the program's own
    /// timeouts bound the clients that never finish it.
    fn accepted(
        &mut self,
        listener: Tag,
        socket: SocketId,
        local: SocketAddr,
        remote: SocketAddr,
    ) -> Option<Tag> {
        let Some(config) = self.tls.listeners.get(listener) else {
            return self.sessions.accepted(listener, socket, local, remote);
        };
        self.tls.budget.has_room(records::BASE_BYTES, Need::Admission).then_some(())?;
        let connection = ServerConnection::new(config).ok()?;
        let tag = self.sessions.accepted(listener, socket, local, remote)?;
        self.tls.add(TlsConnection::new(socket, tag, connection.into(), &self.tls.budget));
        Some(tag)
    }

    #[inline]
    fn event(&mut self, tag: Tag, event: Event) {
        if event == Event::Released && !self.tls.is_unused() {
            self.tls.listeners.remove(tag);
            self.tls.forget(tag);
        } else if let Some(connection) = self.tls.find_and_wake(tag) {
            return connection.on_tcp_event(event);
        }
        self.sessions.event(tag, event);
    }

    #[inline]
    fn deliver_datagram(&mut self, tag: Tag, info: &DatagramInfo, payload: &[u8]) -> bool {
        self.sessions.deliver_datagram(tag, info, payload)
    }

    fn deliver_error(&mut self, tag: Tag, entry: &QueuedError, payload: &[u8]) -> bool {
        self.sessions.deliver_error(tag, entry, payload)
    }

    #[inline]
    fn next_datagram(&mut self, tag: Tag, payload: &mut [u8]) -> Option<(DatagramInfo, usize)> {
        self.sessions.next_datagram(tag, payload)
    }
}
