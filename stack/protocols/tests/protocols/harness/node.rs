//! A host with its port, and plain queues in place of sessions.

use std::collections::VecDeque;
use std::net::SocketAddr;

use fastsock_protocols::Host;
use fastsock_protocols::boundary::sessions::{
    Event, Queue, Sessions, SocketId, Sockets, Stream, Sum, Tag,
};
use fastsock_protocols::host_config::{HostConfig, TcpEngine};
use fastsock_protocols::summary::{MoveReason, SocketSummary};
use fastsock_session::{DatagramInfo, Errno, Options, Protocol, TcpInfo, TcpState};

use super::wire::Port;

/// A queue's initial capacity, unless the program chooses one.
const CAPACITY: usize = 256 << 10;

pub struct Session {
    pub id: SocketId,
    /// The peer's address, for a connection that was accepted.
    pub remote: Option<SocketAddr>,
    pub to_send: VecDeque<u8>,
    /// The program writes zeros while fewer than this are queued, and the queue has room.
    backlog: usize,
    pub received: Vec<u8>,
    /// How much more the program takes: bytes, datagrams or connections.
    pub room: usize,
    /// Bytes that are published but that the program has had no room to read.
    pub unread: VecDeque<u8>,
    /// The bytes written ahead, and for each position whether it has been written.
    ahead: (Vec<u8>, Vec<bool>),
    /// The host has asked to be woken when the program reads.
    is_awaited: bool,
    /// For sending and receiving: the sizes that the program chose, or 0, and those grown to.
    chosen: [usize; 2],
    pub grown: [usize; 2],
    /// While set, `write_ahead` fails and memory for sending counts as scarce.
    lacks_memory: bool,
    pub events: Vec<Event>,
    pub accepted: VecDeque<usize>,
    pub datagrams: Vec<(DatagramInfo, Vec<u8>)>,
    datagrams_to_send: VecDeque<(DatagramInfo, Vec<u8>)>,
}

/// A session's tag is its index.
#[derive(Default)]
pub(crate) struct Programs(Vec<Session>);

impl Programs {
    fn add(&mut self, id: SocketId, chosen: [usize; 2]) -> usize {
        self.0.push(Session {
            id,
            remote: None,
            to_send: VecDeque::new(),
            backlog: 0,
            received: Vec::new(),
            room: usize::MAX,
            unread: VecDeque::new(),
            ahead: Default::default(),
            is_awaited: false,
            chosen,
            grown: [CAPACITY; 2],
            lacks_memory: false,
            events: Vec::new(),
            accepted: VecDeque::new(),
            datagrams: Vec::new(),
            datagrams_to_send: VecDeque::new(),
        });
        self.0.len() - 1
    }

    fn live(&mut self, tag: Tag) -> &mut Session {
        let session = &mut self.0[tag.0 as usize];
        assert!(!session.events.contains(&Event::Released), "{tag:?} is used after its release");
        session
    }
}

impl Stream for &mut Session {
    fn queued(&mut self) -> usize {
        let wanted = self.backlog.min(self.capacity(Queue::Send));
        if self.to_send.len() < wanted {
            self.to_send.append(&mut vec![0; wanted - self.to_send.len()].into());
        }
        self.to_send.len()
    }

    fn peek(&mut self, offset: usize, into: &mut [u8]) {
        let ((front, back), end) = (self.to_send.as_slices(), offset + into.len());
        let (head, tail) = into.split_at_mut(front.len().clamp(offset, end) - offset);
        head.copy_from_slice(&front[offset.min(front.len())..end.min(front.len())]);
        tail.copy_from_slice(&back[offset.saturating_sub(front.len())..][..tail.len()]);
    }

    fn consume(&mut self, count: usize) {
        self.to_send.drain(..count);
    }

    fn deliver(&mut self, bytes: &[u8]) -> usize {
        assert!(!self.events.contains(&Event::PeerFinished), "data after the end");
        assert!(self.ahead.0.is_empty(), "bytes are written ahead");
        let count = bytes.len().min(self.room);
        self.received.extend(&bytes[..count]);
        self.room -= count;
        self.is_awaited |= count < bytes.len();
        count
    }

    fn write_ahead(&mut self, offset: usize, bytes: &[u8]) -> Option<Sum> {
        if self.lacks_memory {
            return None;
        }
        let ((ahead, is_written), end) = (&mut self.ahead, offset + bytes.len());
        ahead.resize(ahead.len().max(end), 0);
        is_written.resize(ahead.len(), false);
        ahead[offset..end].copy_from_slice(bytes);
        is_written[offset..end].fill(true);
        Some(Sum::of(bytes))
    }

    fn publish(&mut self, count: usize, keeps_rest: bool) {
        assert!(count == 0 || !self.events.contains(&Event::PeerFinished), "data after the end");
        let (ahead, is_written) = &mut self.ahead;
        assert!(!is_written[..count].contains(&false), "a hole is published");
        self.unread.extend(&ahead[..count]);
        let done = if keeps_rest { count } else { ahead.len() };
        _ = (ahead.drain(..done), is_written.drain(..done));
        self.read();
    }

    fn unread(&mut self) -> usize {
        self.unread.len()
    }

    fn await_reader(&mut self, unread: usize) {
        assert!(unread > 0 && unread == self.unread.len());
        self.is_awaited = true;
    }

    fn capacity(&mut self, queue: Queue) -> usize {
        Some(self.chosen[queue as usize])
            .filter(|size| *size > 0)
            .unwrap_or(self.grown[queue as usize])
    }

    fn grow(&mut self, queue: Queue, capacity: usize) {
        self.grown[queue as usize] = self.grown[queue as usize].max(capacity);
    }

    fn is_send_memory_scarce(&mut self) -> bool {
        self.lacks_memory
    }
}

impl Session {
    /// Moves what the program has room for out of `unread`.
    fn read(&mut self) {
        let count = self.unread.len().min(self.room);
        self.received.extend(&self.unread.make_contiguous()[..count]);
        self.unread.drain(..count);
        self.room -= count;
    }
}

impl Sessions for Programs {
    fn stream(&mut self, tag: Tag) -> impl Stream {
        self.live(tag)
    }

    fn can_accept(&mut self, listener: Tag) -> bool {
        self.live(listener).room > 0
    }

    fn accepted(
        &mut self,
        listener: Tag,
        id: SocketId,
        _: SocketAddr,
        remote: SocketAddr,
    ) -> Option<Tag> {
        let chosen = self.live(listener).chosen;
        let session = self.add(id, chosen);
        self.0[session].remote = Some(remote);
        self.live(listener).room -= 1;
        self.live(listener).accepted.push_back(session);
        Some(Tag(session as u64))
    }

    fn event(&mut self, tag: Tag, event: Event) {
        self.live(tag).events.push(event);
    }

    fn deliver_datagram(&mut self, tag: Tag, info: &DatagramInfo, payload: &[u8]) -> bool {
        let session = self.live(tag);
        let fits = session.datagrams.len() < session.room;
        session.datagrams.extend(fits.then(|| (*info, payload.to_vec())));
        fits
    }

    fn next_datagram(&mut self, tag: Tag, payload: &mut [u8]) -> Option<(DatagramInfo, usize)> {
        let (info, bytes) = self.live(tag).datagrams_to_send.pop_front()?;
        payload[..bytes.len()].copy_from_slice(&bytes);
        Some((info, bytes.len()))
    }
}

pub(crate) struct Node {
    pub host: Host,
    pub port: Port,
    pub programs: Programs,
    /// The options for the next socket that is opened.
    pub options: Options,
    pub owner: u32,
}

impl std::ops::Index<usize> for Node {
    type Output = Session;

    fn index(&self, session: usize) -> &Session {
        &self.programs.0[session]
    }
}

impl Node {
    pub(crate) fn new(config: &HostConfig) -> Self {
        let port = Port { mtu: config.ports[0].mtu.into(), ..Port::default() };
        let (programs, options, owner) = Default::default();
        Self { host: Host::new(config), port, programs, options, owner }
    }

    pub(crate) fn open(&mut self, protocol: Protocol) -> usize {
        let tag = Tag(self.programs.0.len() as u64);
        let chosen =
            [self.options.send_buffer, self.options.receive_buffer].map(|size| size as usize);
        self.programs.add(self.host.open(protocol, tag, self.owner, &self.options), chosen)
    }

    pub(crate) fn bind(&mut self, protocol: Protocol, address: &str) -> Result<usize, Errno> {
        let session = self.open(protocol);
        self.host.bind(self[session].id, address.parse().unwrap()).map(|_| session)
    }

    pub(crate) fn listen(&mut self, address: &str) -> Result<usize, Errno> {
        let session = self.bind(Protocol::Tcp, address)?;
        self.host.listen(self[session].id).map(|()| session)
    }

    pub(crate) fn connect_socket(
        &mut self,
        session: usize,
        address: &str,
    ) -> Result<SocketAddr, Errno> {
        self.host.connect(self[session].id, address.parse().unwrap())
    }

    pub(crate) fn connect(&mut self, address: &str) -> usize {
        let session = self.open(Protocol::Tcp);
        self.connect_socket(session, address).unwrap();
        session
    }

    pub(crate) fn accept(&mut self, listener: usize) -> usize {
        self.programs.0[listener].accepted.pop_front().expect("no connection to accept")
    }

    pub(crate) fn write(&mut self, session: usize, bytes: &[u8]) {
        self.programs.0[session].to_send.extend(bytes);
        self.host.wake(self[session].id);
    }

    pub(crate) fn keep_full(&mut self, session: usize, backlog: usize) {
        self.programs.0[session].backlog = backlog;
        self.host.wake(self[session].id);
    }

    pub(crate) fn send_to(&mut self, session: usize, address: &str, bytes: &[u8]) {
        let (remote, local) = (address.parse().unwrap(), [0; 4].into());
        let info = DatagramInfo { local, ..DatagramInfo::to(remote) };
        self.send_datagram(session, info, bytes);
    }

    pub(crate) fn send_datagram(&mut self, session: usize, info: DatagramInfo, bytes: &[u8]) {
        self.programs.0[session].datagrams_to_send.push_back((info, bytes.to_vec()));
        self.host.wake(self[session].id);
    }

    pub(crate) fn set_room(&mut self, session: usize, room: usize) {
        let session = &mut self.programs.0[session];
        session.room = room;
        session.read();
        if std::mem::take(&mut session.is_awaited) {
            self.host.wake(session.id);
        }
    }

    pub(crate) fn set_lacking_memory(&mut self, session: usize, lacks_memory: bool) {
        self.programs.0[session].lacks_memory = lacks_memory;
    }

    pub(crate) fn set_options(&mut self, session: usize, options: Options) {
        self.host.set_options(self[session].id, &options);
    }

    pub(crate) fn shutdown(&mut self, session: usize) {
        self.host.shutdown_write(self[session].id);
    }

    /// Closes the socket. As with real sessions, unread data turns the close into an abort.
    pub(crate) fn close(&mut self, session: usize) {
        match self[session].unread.is_empty() {
            true => self.host.close(self[session].id),
            false => self.abort(session),
        }
    }

    pub(crate) fn abort(&mut self, session: usize) {
        self.host.abort(self[session].id);
    }

    pub(crate) fn saw(&self, session: usize, event: Event) -> bool {
        self[session].events.contains(&event)
    }

    pub(crate) fn failure(&self, session: usize) -> Option<Errno> {
        self[session].events.iter().find_map(|event| match event {
            Event::Failed(errno) => Some(*errno),
            _ => None,
        })
    }

    pub(crate) fn info(&self, session: usize) -> TcpInfo {
        self.host.tcp_info(self[session].id)
    }

    pub(crate) fn has_released_all(&self) -> bool {
        self.programs.0.iter().all(|session| session.events.last() == Some(&Event::Released))
    }

    pub(crate) fn states(&self) -> Vec<TcpState> {
        self.host.sockets().map(|socket| socket.state).collect()
    }

    pub(crate) fn socket(&self, session: usize) -> SocketSummary {
        self.host.sockets().find(|socket| socket.tag == Some(Tag(session as u64))).unwrap()
    }

    /// The engine of the session's connection, with the reason if it has moved.
    pub(crate) fn engine(&self, session: usize) -> (TcpEngine, Option<MoveReason>) {
        let socket = self.socket(session);
        (socket.engine.expect("it is not connected"), socket.moved_for)
    }

    pub(crate) fn counter(&self, name: &str) -> u64 {
        self.host.counters().find(|counter| counter.0 == name).expect("no such counter").1
    }
}
