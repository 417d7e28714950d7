//! Finds the socket for a datagram or an ICMP error, on this lcore or another.

use std::net::SocketAddr;

use fastsock_session::{DatagramInfo, Errno, ExtendedError, Interface, QueuedError, SendRules};
use smoltcp::wire::UdpPacket;

use super::{HEADER, Socket, Udp};
use crate::boundary::device::Device;
use crate::boundary::sessions::{Event, Sessions};
use crate::counters::Counter;
use crate::demux::bindings::{Claim, Location, Role, Table, choose};
use crate::net::flow::{FlowKey, Purpose};
use crate::net::icmp::{IcmpError, Problem, Report};
use crate::net::ip::{Arrival, Packet};
use crate::net::{Io, Net};
use crate::util::checksum::Sum;

/// A second handoff is for a socket that was connected while the datagram was on its way.
const MAX_HOPS: u8 = 2;

impl Udp {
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
            // The lcore that handed the datagram on has checked it.
            _ if arrival.verified || arrival.hops > 0 => true,
            _ => (packet.pseudo_header(datagram.len()) + Sum::of(datagram)).is_valid(),
        };
        if !is_intact {
            return Err(Counter::UdpBadChecksum);
        }
        let remote = SocketAddr::new(packet.source, header.src_port());
        let flow = FlowKey::new(SocketAddr::new(packet.destination, header.dst_port()), remote);
        let info = describe(packet, remote, io.net.interface_of(arrival, &flow));

        // The table stays locked, so that a `connect` on another lcore returns only after this.
        let table = self.bindings.own();
        let (mut was_taken, mut drops) = (false, 0);
        let mut deliver = |socket: &Socket| {
            was_taken = true;
            drops +=
                usize::from(!sessions.deliver_datagram(socket.tag, &info, &datagram[HEADER..]));
        };
        if arrival.to_group && io.net.routes.is_group(info.local) {
            self.find_all(&table, io.net, (&flow, info.interface), arrival, deliver);
        } else if let Some(socket) = self.find_one(&table, io.net, (&flow, info.interface), arrival)
        {
            deliver(socket);
        }
        drop(table);
        io.net.counters.add(Counter::UdpQueueFull, drops);
        // Another lcore's sockets may have taken the original of a group's copy.
        if was_taken || io.net.redirect.is_some() || arrival.to_group && arrival.hops > 0 {
            return Ok(());
        }
        io.send_icmp_error(packet, arrival, IcmpError::Port);
        Err(Counter::UdpNoSocket)
    }

    /// Acts on the error in `icmp`, or redirects it. Unless the program reads its error queue, only a
    /// connected socket is told, and not of soft errors, as in Linux.
    pub(crate) fn report(
        &self,
        net: &mut Net,
        sessions: &mut impl Sessions,
        (report, icmp): (&Report, &Packet),
        arrival: Arrival,
    ) -> Option<()> {
        let interface = net.interface_of(arrival, &report.flow);
        let socket = self.find_one(&self.bindings.own(), net, (&report.flow, interface), arrival);
        let Some(socket) = socket else { return net.redirect.map(drop) };
        let (errno, info) = match report.problem {
            Problem::Soft(errno) | Problem::Hard(errno) => (errno, 0),
            Problem::TooBig { mtu } => (Errno::MSGSIZE, mtu),
        };
        let (&[kind, code, ..], quote) = icmp.payload.split_first_chunk::<8>()?;
        let origin = if icmp.source.is_ipv4() { ExtendedError::ICMP } else { ExtendedError::ICMP6 };
        let entry = QueuedError {
            error: ExtendedError { kind, code, info, ..ExtendedError::new(origin, errno) },
            offender: Some(icmp.source),
            info: describe(icmp, report.flow.remote(), interface),
        };
        let payload = Packet::parse(quote)?.payload.get(HEADER..).unwrap_or_default();
        if !sessions.deliver_error(socket.tag, &entry, payload) {
            socket.remote.filter(|_| !matches!(report.problem, Problem::Soft(_)))?;
            sessions.event(socket.tag, Event::Failed(errno));
        }
        Some(())
    }

    /// The socket for a unicast flow. If another lcore has it, the packet is marked for handoff.
    #[inline]
    fn find_one(
        &self,
        table: &Table,
        net: &mut Net,
        (flow, interface): (&FlowKey, Interface),
        arrival: Arrival,
    ) -> Option<&Socket> {
        let location = table
            .peered(flow, interface)
            .or_else(|| self.unconnected(table, net, flow, interface))?;
        if self.bindings.is_here(location) {
            return self.sockets.get(location.index).filter(|socket| socket.hears(flow));
        }
        net.redirect = (arrival.hops < MAX_HOPS).then_some(location.lcore.into());
        None
    }

    /// Every lcore makes the same choice, so a flow keeps to one socket wherever its packets arrive.
    #[inline]
    fn unconnected(
        &self,
        table: &Table,
        net: &Net,
        flow: &FlowKey,
        interface: Interface,
    ) -> Option<Location> {
        let score = |claim: &Claim| match claim.role {
            Role::Bound(location) if claim.takes(flow.local_address, interface) => Some(
                claim.rank() * 2
                    + u8::from(claim.stays_on_lcore && self.bindings.is_here(location)),
            ),
            _ => None,
        };
        let (hash, lcores) = (|| net.secret.hash(Purpose::Group, flow), self.bindings.lcores());
        if lcores == 1 {
            return table.chosen(flow.local_port, score, hash);
        }
        let mut group = table.best(flow.local_port, score);
        if group.len() >= lcores {
            // If the flow's RSS lcore has its fair share of the group, using those saves a handoff.
            let home = self.bindings.home_of(flow);
            let is_at_home = |location: &Location| usize::from(location.lcore) == home;
            if group.iter().filter(|it| is_at_home(it)).count() * lcores == group.len() {
                group.retain(|it| is_at_home(it));
            }
        }
        choose(&group, hash)
    }

    /// Visits this lcore's sockets for a multicast or broadcast, and marks a copy for each other lcore
    /// that may have some.
    fn find_all(
        &self,
        table: &Table,
        net: &mut Net,
        (flow, interface): (&FlowKey, Interface),
        arrival: Arrival,
        mut visit: impl FnMut(&Socket),
    ) {
        let (group, mut others) = (flow.local_address, 0u64);
        let claims = table.on(flow.local_port).filter(|claim| claim.takes(group, interface));
        for location in claims.filter_map(Claim::location) {
            if !self.bindings.is_here(location) {
                others |= 1 << location.lcore;
            } else if let Some(socket) = self.sockets.get(location.index) {
                let hears_all = socket.options.hears_all_groups[usize::from(group.is_ipv6())];
                let passes = || socket.filters.passes(interface, group, flow.remote_address);
                if socket.hears(flow) && (!group.is_multicast() || passes().unwrap_or(hears_all)) {
                    visit(socket);
                }
            }
        }
        if arrival.hops == 0 && others != 0 {
            (net.redirect, net.copies) =
                (Some(others.trailing_zeros() as usize), others & (others - 1));
        }
    }
}

impl Socket {
    #[inline]
    fn hears(&self, flow: &FlowKey) -> bool {
        self.remote.is_none_or(|peer| {
            peer.ip() == flow.remote_address && [0, flow.remote_port].contains(&peer.port())
        })
    }
}

#[inline]
fn describe(packet: &Packet, remote: SocketAddr, interface: Interface) -> DatagramInfo {
    let Packet { hop_limit, traffic_class, destination: local, .. } = *packet;
    DatagramInfo { remote, local, interface, hop_limit, traffic_class, rules: SendRules::default() }
}
