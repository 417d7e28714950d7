//! A host with its port, and plain queues in place of sessions.

use std::collections::VecDeque;
use std::net::SocketAddr;

use fastsock_session::{DatagramInfo, Errno, Options, Protocol, TcpInfo, TcpState};
use fastsock_stack::Host;
use fastsock_stack::host_config::HostConfig;
use fastsock_stack::seam::{Event, Sessions, SocketId, Sockets, Stream, Tag};

use super::wire::Port;

pub struct Session {
    pub id: SocketId,
    pub to_send: VecDeque<u8>,
    pub received: Vec<u8>,
    /// How much more the program takes: bytes, datagrams or connections.
    pub room: usize,
    pub events: Vec<Event>,
    pub accepted: VecDeque<usize>,
    pub datagrams: Vec<(DatagramInfo, Vec<u8>)>,
    datagrams_to_send: VecDeque<(DatagramInfo, Vec<u8>)>,
}

/// A session's tag is its index.
#[derive(Default)]
pub struct Programs(Vec<Session>);

impl Programs {
    fn add(&mut self, id: SocketId) -> usize {
        let (to_send, received, events, accepted, datagrams, datagrams_to_send) =
            Default::default();
        let room = usize::MAX;
        self.0.push(Session {
            id,
            to_send,
            received,
            room,
            events,
            accepted,
            datagrams,
            datagrams_to_send,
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
        self.to_send.len()
    }

    fn peek(&mut self, offset: usize, into: &mut [u8]) {
        into.copy_from_slice(&self.to_send.make_contiguous()[offset..offset + into.len()]);
    }

    fn consume(&mut self, count: usize) {
        self.to_send.drain(..count);
    }

    fn deliver(&mut self, bytes: &[u8]) -> usize {
        assert!(!self.events.contains(&Event::PeerFinished), "data after the end");
        let count = bytes.len().min(self.room);
        self.received.extend(&bytes[..count]);
        self.room -= count;
        count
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
        _: SocketAddr,
    ) -> Option<Tag> {
        let session = self.add(id);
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

pub struct Node {
    pub host: Host,
    pub port: Port,
    pub programs: Programs,
    /// What the next socket is opened with.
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
    pub fn new(config: &HostConfig) -> Self {
        let port = Port { mtu: config.ports[0].mtu.into(), ..Port::default() };
        let (programs, options, owner) = Default::default();
        Self { host: Host::new(config), port, programs, options, owner }
    }

    pub fn open(&mut self, protocol: Protocol) -> usize {
        let tag = Tag(self.programs.0.len() as u64);
        self.programs.add(self.host.open(protocol, tag, self.owner, &self.options))
    }

    pub fn bind(&mut self, protocol: Protocol, address: &str) -> Result<usize, Errno> {
        let session = self.open(protocol);
        self.host.bind(self[session].id, address.parse().unwrap()).map(|_| session)
    }

    pub fn listen(&mut self, address: &str) -> Result<usize, Errno> {
        let session = self.bind(Protocol::Tcp, address)?;
        self.host.listen(self[session].id).map(|()| session)
    }

    pub fn connect_socket(&mut self, session: usize, address: &str) -> Result<SocketAddr, Errno> {
        self.host.connect(self[session].id, address.parse().unwrap())
    }

    pub fn connect(&mut self, address: &str) -> usize {
        let session = self.open(Protocol::Tcp);
        self.connect_socket(session, address).unwrap();
        session
    }

    pub fn accept(&mut self, listener: usize) -> usize {
        self.programs.0[listener].accepted.pop_front().expect("no connection to accept")
    }

    pub fn write(&mut self, session: usize, bytes: &[u8]) {
        self.programs.0[session].to_send.extend(bytes);
        self.host.wake(self[session].id);
    }

    pub fn send_to(&mut self, session: usize, address: &str, bytes: &[u8]) {
        let (remote, local) = (address.parse().unwrap(), [0; 4].into());
        let info = DatagramInfo { remote, local, port: None, hop_limit: 0, traffic_class: 0 };
        self.send_datagram(session, info, bytes);
    }

    pub fn send_datagram(&mut self, session: usize, info: DatagramInfo, bytes: &[u8]) {
        self.programs.0[session].datagrams_to_send.push_back((info, bytes.to_vec()));
        self.host.wake(self[session].id);
    }

    pub fn set_room(&mut self, session: usize, room: usize) {
        self.programs.0[session].room = room;
        self.host.wake(self[session].id);
    }

    pub fn set_options(&mut self, session: usize, options: Options) {
        self.host.set_options(self[session].id, &options);
    }

    pub fn shutdown(&mut self, session: usize) {
        self.host.shutdown_write(self[session].id);
    }

    pub fn close(&mut self, session: usize) {
        self.host.close(self[session].id);
    }

    pub fn abort(&mut self, session: usize) {
        self.host.abort(self[session].id);
    }

    pub fn saw(&self, session: usize, event: Event) -> bool {
        self[session].events.contains(&event)
    }

    pub fn failure(&self, session: usize) -> Option<Errno> {
        self[session].events.iter().find_map(|event| match event {
            Event::Failed(errno) => Some(*errno),
            _ => None,
        })
    }

    pub fn info(&self, session: usize) -> TcpInfo {
        self.host.tcp_info(self[session].id)
    }

    pub fn states(&self) -> Vec<TcpState> {
        self.host.sockets().map(|socket| socket.state).collect()
    }

    pub fn counter(&self, name: &str) -> u64 {
        self.host.counters().find(|counter| counter.0 == name).expect("no such counter").1
    }
}
