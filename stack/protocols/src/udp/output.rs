//! Sends the datagrams that sockets have queued.

use std::net::IpAddr;

use fastsock_session::{DatagramInfo, Errno, ExtendedError, Interface, QueuedError};
use smoltcp::wire::UdpPacket;

use super::{HEADER, MAX_LENGTH, Socket, State, Udp};
use crate::boundary::device::Device;
use crate::boundary::sessions::{Event, Sessions, SocketId};
use crate::counters::Counter;
use crate::net::output::{IpHeader, IpHeaderFields, quote_datagram};
use crate::net::routes::{Path, Routes, or_loopback, unspecified};
use crate::net::{Io, Net, ip};
use crate::util::ready_list::Turn;
use crate::util::time::Instant;

const SOCKETS_PER_POLL: usize = 64;
const DATAGRAMS_PER_TURN: usize = 64;
/// Each `SOF_TIMESTAMPING_TX_*` flag with its `SCM_TSTAMP_*` number, in the order that Linux gives them.
const TIMESTAMP_KINDS: [(u16, u32); 2] = [(1 << 8, 1), (1 << 1, 0)];

/// A path with all that it was looked up by.
pub(super) struct Route {
    source: IpAddr,
    destination: IpAddr,
    interface: Interface,
    may_broadcast: bool,
    generation: u32,
    path: Path,
    is_to_group: bool,
}

impl Udp {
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

    pub(crate) fn path_mtu(
        &self,
        now: Instant,
        net: &mut Net,
        id: SocketId,
        info: &DatagramInfo,
    ) -> Result<u32, Errno> {
        let path = self.sockets.find(id).ok_or(Errno::BADF)?.path_of(&net.routes, info)?;
        Ok(net.datagram_mtu(now, &path, info.remote.ip(), &info.rules))
    }
}

impl Socket {
    /// The program may have chosen `source`, so it is checked.
    #[inline]
    pub(super) fn path(
        &self,
        routes: &Routes,
        interface: Interface,
        source: IpAddr,
        destination: IpAddr,
    ) -> Result<Path, Errno> {
        if routes.is_broadcast(destination) && !self.options.broadcast {
            return Err(Errno::ACCESS);
        }
        let is_own = source.is_unspecified() || routes.is_local(source) || routes.is_group(source);
        if !is_own {
            return Err(Errno::NETUNREACH);
        }
        routes.path_by(interface.or(self.options.interface), source, destination)
    }

    fn path_of(&self, routes: &Routes, info: &DatagramInfo) -> Result<Path, Errno> {
        let destination = or_loopback(info.remote.ip());
        self.path(routes, info.interface, self.source_of(info, destination), destination)
    }

    #[inline(always)]
    fn source_of(&self, info: &DatagramInfo, destination: IpAddr) -> IpAddr {
        match self.claim.map(|claim| claim.address) {
            _ if !info.local.is_unspecified() => info.local,
            Some(bound) if bound.is_ipv4() == destination.is_ipv4() => bound,
            // An address that `connect` chose does not keep a dual-stack socket from the other family.
            _ => self.requested.map_or(unspecified(destination), |requested| requested.ip()),
        }
    }

    /// Most datagrams go where the last one went, and need no lookup.
    #[inline(always)]
    fn route_of(&mut self, routes: &Routes, info: &DatagramInfo) -> Result<&Route, Errno> {
        let (destination, may_broadcast) = (or_loopback(info.remote.ip()), self.options.broadcast);
        let interface = info.interface.or(self.options.interface);
        let (source, generation) = (self.source_of(info, destination), routes.generation);
        let is_same = |it: &Route| {
            (it.destination, it.source, it.interface, it.may_broadcast, it.generation)
                == (destination, source, interface, may_broadcast, generation)
        };
        if !self.last_route.as_ref().is_some_and(is_same) {
            let path = self.path(routes, interface, source, destination)?;
            let is_to_group = routes.is_group(destination);
            self.last_route = Some(Route {
                source,
                destination,
                interface,
                may_broadcast,
                generation,
                path,
                is_to_group,
            });
        }
        Ok(self.last_route.as_ref().expect("it is there"))
    }

    /// Whether the last datagram's port is full, and the route still leads to a full port.
    #[inline]
    fn must_wait<D: Device>(&self, io: &mut Io<D>) -> bool {
        self.last_route.as_ref().is_some_and(|Route { destination, path, .. }| {
            let current =
                |routes: &Routes| routes.path_by(self.options.interface, path.source, *destination);
            !io.has_room(path) && current(&io.net.routes).is_ok_and(|it| !io.has_room(&it))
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
            match self.send(io, sessions, &info, &buffer[..length.min(buffer.len())]) {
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
        sessions: &mut impl Sessions,
        info: &DatagramInfo,
        payload: &[u8],
    ) -> Result<(), Errno> {
        let (port, length) = (self.claim.ok_or(Errno::INVAL)?.port, HEADER + payload.len());
        let &Route { destination, path, is_to_group, .. } = self.route_of(&io.net.routes, info)?;
        let counted_header = if destination.is_ipv4() { ip::IPV4_HEADER } else { 0 };
        if counted_header + length > MAX_LENGTH {
            return Err(Errno::MSGSIZE);
        }
        let marks = IpHeaderFields { hop_limit: info.hop_limit, traffic_class: info.traffic_class };
        let ip = IpHeader { source: path.source, destination, protocol: ip::UDP, marks };
        let mut head = UdpPacket::new_unchecked([0; HEADER]);
        head.set_src_port(port);
        head.set_dst_port(info.remote.port());
        head.set_len(length as u16);
        let head = head.into_inner();

        if is_to_group && is_looped(io.net, &path, info) {
            io.send_datagram(&Routes::loopback_path(path.source), ip, head, payload);
        }
        if !is_to_group || leaves_host(&path, info) {
            io.send_by_rules(&path, ip, head, payload, &info.rules)
                .map_err(|mtu| self.report_too_big(sessions, info, mtu))?;
        }
        if info.rules.timestamps != 0 {
            let sent =
                DatagramInfo { local: path.source, interface: Interface::of(path.port), ..*info };
            self.report_sent(sessions, &sent, &quote_datagram(ip, head, payload));
        }
        Ok(())
    }

    /// The client checks the size too, but may not know of an MTU that was reported to another socket.
    #[cold]
    fn report_too_big(&self, sessions: &mut impl Sessions, info: &DatagramInfo, mtu: u32) -> Errno {
        let error =
            ExtendedError { info: mtu, ..ExtendedError::new(ExtendedError::LOCAL, Errno::MSGSIZE) };
        let entry = QueuedError { error, offender: None, info: *info };
        if !sessions.deliver_error(self.tag, &entry, &[]) && self.remote.is_some() {
            sessions.event(self.tag, Event::Failed(Errno::MSGSIZE));
        }
        Errno::MSGSIZE
    }

    fn report_sent(&self, sessions: &mut impl Sessions, info: &DatagramInfo, frame: &[u8]) {
        for (_, kind) in
            TIMESTAMP_KINDS.iter().filter(|(flag, _)| info.rules.timestamps & flag != 0)
        {
            let blank = ExtendedError::new(ExtendedError::TIMESTAMPING, Errno::NOMSG);
            let error = ExtendedError { info: *kind, data: info.rules.timestamp_key, ..blank };
            sessions.deliver_error(
                self.tag,
                &QueuedError { error, offender: None, info: *info },
                frame,
            );
        }
    }
}

/// Whether the host's own sockets get a copy of a multicast or broadcast.
fn is_looped(net: &Net, path: &Path, info: &DatagramInfo) -> bool {
    let group = info.remote.ip();
    (path.port.is_none() || !info.rules.skips_loopback)
        && (net.multicast.is_joined(Interface::of(path.port), group)
            || net.routes.is_our_group(group))
}

/// A hop limit of 0 keeps a multicast within the host, and so does interface-local scope (RFC 4291
/// §2.7).
fn leaves_host(path: &Path, info: &DatagramInfo) -> bool {
    path.port.is_some()
        && match info.remote.ip() {
            group if !group.is_multicast() => true,
            IpAddr::V6(group) if group.octets()[1] & 0xf <= 1 => false,
            _ => info.hop_limit > 0,
        }
}
