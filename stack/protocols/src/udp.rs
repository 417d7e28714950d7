//! UDP sockets (RFC 768), with the behaviour of Linux's udp(7).

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use fastsock_session::{DatagramInfo, Errno, Options, Protocol, TcpInfo, TcpState};
use smoltcp::wire::UdpPacket;

use crate::boundary::device::Device;
use crate::boundary::sessions::{Event, Sessions, SocketId, Tag};
use crate::counters::Counter;
use crate::demux::bindings::{Bindings, Claim, Role, Table};
use crate::demux::slab::Slab;
use crate::net::flow::{FlowKey, Purpose};
use crate::net::icmp::{IcmpError, Problem, Report};
use crate::net::ip::{self, Arrival, Packet};
use crate::net::output::{IpHeader, IpHeaderFields};
use crate::net::routes::{Path, Routes, or_loopback, unspecified};
use crate::net::{Io, Net};
use crate::summary::SocketSummary;
use crate::util::checksum::Sum;
use crate::util::ready_list::{ReadyList, Turn};

const HEADER: usize = 8;
const MAX_LENGTH: usize = 65535;
const SOCKETS_PER_POLL: usize = 64;
const DATAGRAMS_PER_TURN: usize = 64;

struct Socket {
    index: u32,
    tag: Tag,
    owner: u32,
    options: Options,
    claim: Option<Claim>,
    /// The address that the program gave to `bind`. A disconnect gives up any address or port that
    /// was chosen for it since.
    requested: Option<SocketAddr>,
    remote: Option<SocketAddr>,
    /// The last datagram's destination and path. The next datagram waits until that port has room.
    last_path: Option<(IpAddr, Path)>,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Open,
    Closed,
    Aborted,
}

pub(crate) struct Udp {
    sockets: Slab<Socket>,
    bindings: Bindings,
    ready: ReadyList,
    payload: Box<[u8]>,
}

impl Udp {
    pub(crate) fn new(bindings: Bindings) -> Self {
        let (ready, payload) = (ReadyList::default(), vec![0; MAX_LENGTH].into());
        Self { sockets: Slab::new(Protocol::Udp), bindings, ready, payload }
    }

    pub(crate) fn open(&mut self, tag: Tag, owner: u32, options: &Options) -> SocketId {
        let ((claim, requested, remote, last_path), options) = (Default::default(), *options);
        let state = State::Open;
        let socket = |index| Socket {
            index,
            tag,
            owner,
            options,
            claim,
            requested,
            remote,
            last_path,
            state,
        };
        let index = self.sockets.insert(socket);
        self.sockets.id(index)
    }

    pub(crate) fn set_options(&mut self, id: SocketId, options: &Options) {
        let Some(socket) = self.sockets.find_mut(id) else { return };
        socket.options = *options;
        self.bindings.set_options(socket.claim.as_mut(), options);
    }

    pub(crate) fn bind(
        &mut self,
        net: &Net,
        id: SocketId,
        local: SocketAddr,
    ) -> Result<SocketAddr, Errno> {
        let socket = self.sockets.find_mut(id).ok_or(Errno::BADF)?;
        if socket.claim.is_some() {
            return Err(Errno::INVAL);
        }
        let bound = socket.claim(&mut self.bindings, net, local)?;
        socket.requested = Some(local);
        Ok(bound)
    }

    pub(crate) fn connect(
        &mut self,
        net: &Net,
        id: SocketId,
        to: SocketAddr,
    ) -> Result<SocketAddr, Errno> {
        let socket = self.sockets.find_mut(id).ok_or(Errno::BADF)?;
        let remote = SocketAddr::new(or_loopback(to.ip()), to.port());
        let bound = socket.requested.map_or(unspecified(remote.ip()), |requested| requested.ip());
        let source = socket.path(&net.routes, bound, remote.ip())?.source;
        let address = if bound.is_unspecified() { source } else { bound };
        let local = match &mut socket.claim {
            Some(claim) => self.bindings.move_to(claim, address),
            None => socket.claim(&mut self.bindings, net, SocketAddr::new(address, 0))?,
        };
        socket.remote = Some(remote);
        Ok(local)
    }

    pub(crate) fn disconnect(&mut self, id: SocketId) -> Result<SocketAddr, Errno> {
        let socket = self.sockets.find_mut(id).ok_or(Errno::BADF)?;
        socket.remote = None;
        let held = socket.claim.map_or(Ipv4Addr::UNSPECIFIED.into(), |claim| claim.address);
        let requested = socket.requested.unwrap_or(SocketAddr::new(unspecified(held), 0));
        if let Some(claim) = &mut socket.claim {
            self.bindings.move_to(claim, requested.ip());
        }
        if let Some(claim) = socket.claim.take_if(|_| requested.port() == 0) {
            self.bindings.remove(&claim);
        }
        Ok(requested)
    }

    pub(crate) fn wake(&mut self, id: SocketId) {
        if let Some(socket) = self.sockets.find(id) {
            self.ready.push(socket.index);
        }
    }

    pub(crate) fn close(&mut self, id: SocketId, abort: bool) {
        let Some(socket) = self.sockets.find_mut(id) else { return };
        socket.state = if abort { State::Aborted } else { State::Closed };
        // The port is free at once. The socket keeps the number for the datagrams still queued.
        socket.claim.inspect(|claim| self.bindings.remove(claim));
        let index = socket.index;
        self.sockets.revoke_id(index);
        self.ready.push(index);
    }

    /// Drops what closed sockets have yet to send.
    pub(crate) fn abort_closing(&mut self, is_selected: impl Fn(Tag) -> bool) {
        let lingers = |it: &&Socket| it.state == State::Closed && is_selected(it.tag);
        for index in self.sockets.iter().filter(lingers).map(|it| it.index).collect::<Vec<_>>() {
            self.sockets.get_mut(index).into_iter().for_each(|it| it.state = State::Aborted);
        }
    }

    pub(crate) fn has_work(&self) -> bool {
        self.ready.len() > 0
    }

    pub(crate) fn poll<D: Device>(&mut self, io: &mut Io<D>, sessions: &mut impl Sessions) -> bool {
        let mut worked = false;
        for _ in 0..self.ready.len().min(SOCKETS_PER_POLL) {
            let Some(index) = self.ready.pop() else { break };
            let Some(socket) = self.sockets.get_mut(index) else { continue };
            let turn = match socket.state {
                State::Aborted => Turn::Done,
                _ => socket.send_queued(io, sessions, &mut self.payload),
            };
            if turn == Turn::Done && socket.state != State::Open {
                sessions.event(socket.tag, Event::Released);
                self.sockets.remove(index);
            }
            worked |= self.ready.end_turn(index, turn);
        }
        self.ready.end_round();
        worked
    }

    pub(crate) fn receive<D: Device>(
        &mut self,
        io: &mut Io<D>,
        sessions: &mut impl Sessions,
        packet: &Packet,
        arrival: Arrival,
    ) -> Result<(), Counter> {
        let header = UdpPacket::new_checked(packet.payload).map_err(|_| Counter::UdpMalformed)?;
        let datagram = &packet.payload[..header.len().into()];
        let is_intact = match header.checksum() {
            // RFC 8200 §8.1: only IPv4 may go without.
            0 => packet.source.is_ipv4(),
            _ if arrival.verified => true,
            _ => (packet.pseudo_header(datagram.len()) + Sum::of(datagram)).is_valid(),
        };
        if !is_intact {
            return Err(Counter::UdpBadChecksum);
        }
        let remote = SocketAddr::new(packet.source, header.src_port());
        let flow = FlowKey::new(SocketAddr::new(packet.destination, header.dst_port()), remote);
        let Packet { hop_limit, traffic_class, destination: local, .. } = *packet;
        let info = DatagramInfo { remote, local, port: arrival.port, hop_limit, traffic_class };

        let to_all = arrival.to_group && io.net.routes.is_group(local);
        let table = self.bindings.own();
        let one = if to_all { None } else { self.receiver(&table, io.net, &flow) };
        let all = to_all.then(|| table.on(flow.local_port)).into_iter().flatten();
        let all = all.filter_map(|claim| Some(self.match_socket(claim, &flow)?.1));
        let mut was_taken = false;
        for socket in all.chain(one) {
            was_taken = true;
            if !sessions.deliver_datagram(socket.tag, &info, &datagram[HEADER..]) {
                io.count(Counter::UdpQueueFull);
            }
        }
        drop(table);
        if !was_taken && !self.redirects(io.net, &flow, arrival) {
            io.send_icmp_error(packet, arrival, IcmpError::Port);
            return Err(Counter::UdpNoSocket);
        }
        Ok(())
    }

    /// Acts on an ICMP error. As in Linux, only a connected socket is told, and not of soft errors.
    pub(crate) fn report(
        &self,
        net: &Net,
        sessions: &mut impl Sessions,
        report: &Report,
    ) -> Option<()> {
        let socket = self
            .receiver(&self.bindings.own(), net, &report.flow)
            .filter(|it| it.remote.is_some())?;
        let errno = match report.problem {
            Problem::Hard(errno) => errno,
            Problem::TooBig { .. } => Errno::MSGSIZE,
            Problem::Soft(_) => return None,
        };
        sessions.event(socket.tag, Event::Failed(errno));
        Some(())
    }

    pub(crate) fn summaries(&self, page: usize) -> Option<Vec<SocketSummary>> {
        let summaries = self.sockets.page(page)?.map(|socket| SocketSummary {
            protocol: Protocol::Udp,
            state: socket.remote.map_or(TcpState::Closed, |_| TcpState::Established),
            local: socket.claim.map(|claim| claim.local()),
            remote: socket.remote,
            tag: Some(socket.tag),
            engine: None,
            moved_for: None,
            info: TcpInfo::default(),
        });
        Some(summaries.collect())
    }

    /// For a packet that no socket on this lcore wants: marks it for handoff if another lcore has a
    /// socket on its port, and returns whether it did.
    pub(crate) fn redirects(&self, net: &mut Net, flow: &FlowKey, arrival: Arrival) -> bool {
        let is_elsewhere =
            |claim: &Claim| claim.location().is_some_and(|it| !self.bindings.is_here(it));
        let score = |claim: &Claim| {
            (arrival.hops == 0 && is_elsewhere(claim) && claim.covers(flow.local_address))
                .then(|| claim.rank())
        };
        let hash = || net.secret.hash(Purpose::Group, flow);
        let location = self.bindings.own().choose(flow.local_port, score, hash);
        net.redirect = location.map(|location| location.lcore.into());
        location.is_some()
    }

    fn receiver(&self, table: &Table, net: &Net, flow: &FlowKey) -> Option<&Socket> {
        let hash = || net.secret.hash(Purpose::Group, flow);
        let score = |claim: &Claim| Some(self.match_socket(claim, flow)?.0);
        self.sockets.get(table.choose(flow.local_port, score, hash)?.index)
    }

    /// How specifically the claim's socket matches the flow, and that socket. `None` if it does not
    /// match or is on another lcore.
    fn match_socket(&self, claim: &Claim, flow: &FlowKey) -> Option<(u8, &Socket)> {
        let socket =
            self.sockets.get(claim.location().filter(|&it| self.bindings.is_here(it))?.index)?;
        let matches =
            claim.covers(flow.local_address) && socket.remote.is_none_or(|it| it == flow.remote());
        matches.then(|| (claim.rank() + 4 * u8::from(socket.remote.is_some()), socket))
    }
}

impl Socket {
    fn claim(
        &mut self,
        bindings: &mut Bindings,
        net: &Net,
        local: SocketAddr,
    ) -> Result<SocketAddr, Errno> {
        let wanted = Claim::new(
            local,
            Role::Bound(bindings.location(self.index)),
            self.owner,
            &self.options,
        );
        Ok(self.claim.insert(bindings.bind(wanted, net)?).local())
    }

    fn path(&self, routes: &Routes, source: IpAddr, destination: IpAddr) -> Result<Path, Errno> {
        if routes.is_broadcast(destination) && !self.options.broadcast {
            return Err(Errno::ACCESS);
        }
        routes.path(source, destination)
    }

    /// Whether the last datagram's port is full, and the route still leads to a full port.
    #[inline]
    fn must_wait<D: Device>(&self, io: &mut Io<D>) -> bool {
        self.last_path.is_some_and(|(destination, path)| {
            !io.has_room(&path)
                && io.net.routes.path(path.source, destination).is_ok_and(|it| !io.has_room(&it))
        })
    }

    fn send_queued<D: Device>(
        &mut self,
        io: &mut Io<D>,
        sessions: &mut impl Sessions,
        buffer: &mut [u8],
    ) -> Turn {
        for sent in 0..DATAGRAMS_PER_TURN {
            if self.must_wait(io) {
                return if sent == 0 { Turn::Starved } else { Turn::Again };
            }
            let Some((info, length)) = sessions.next_datagram(self.tag, buffer) else {
                return Turn::Done;
            };
            match self.send(io, &info, &buffer[..length.min(buffer.len())]) {
                Ok(()) => {}
                Err(Errno::NETUNREACH) => io.count(Counter::NoRoute),
                Err(_) => io.count(Counter::UdpSendRefused),
            }
        }
        Turn::Again
    }

    fn send<D: Device>(
        &mut self,
        io: &mut Io<D>,
        info: &DatagramInfo,
        payload: &[u8],
    ) -> Result<(), Errno> {
        let (claim, routes) = (self.claim.ok_or(Errno::INVAL)?, &io.net.routes);
        let destination = or_loopback(info.remote.ip());
        // The program may choose the source address, so it must be checked.
        let source = match info.local {
            local if local.is_unspecified() => claim.address,
            local if routes.is_local(local) || routes.is_group(local) => local,
            _ => return Err(Errno::INVAL),
        };
        let (path, length) = (self.path(routes, source, destination)?, HEADER + payload.len());
        let counted_header = if destination.is_ipv4() { ip::IPV4_HEADER } else { 0 };
        if counted_header + length > MAX_LENGTH {
            return Err(Errno::MSGSIZE);
        }
        // ip(7): multicast stays on the link unless the program says otherwise.
        let hop_limit = info.hop_limit.max(destination.is_multicast().into());
        let marks = IpHeaderFields { hop_limit, traffic_class: info.traffic_class };
        let ip = IpHeader { source: path.source, destination, protocol: ip::UDP, marks };
        let mut head = UdpPacket::new_unchecked([0; HEADER]);
        head.set_src_port(claim.port);
        head.set_dst_port(info.remote.port());
        head.set_len(length as u16);
        let head = head.into_inner();
        if routes.is_group(destination) && routes.is_our_group(destination) {
            io.send_datagram(&Routes::loopback_path(path.source), ip, head, payload);
        }
        io.send_datagram(&path, ip, head, payload);
        self.last_path = Some((destination, path));
        Ok(())
    }
}
