//! The input path: takes a frame that is for the host to its protocol, on this lcore or another.

use std::net::IpAddr;

use fastsock_session::Interface;
use fastsock_session::wake::ones;

use crate::boundary::device::{Device, Frame};
use crate::boundary::sessions::Sessions;
use crate::counters::Counter;
use crate::demux::handoff::{Handoff, Origin, ReceivedFrame};
use crate::net::icmp::{IcmpError, Report};
use crate::net::ip::{self, Arrival, Packet};
use crate::net::memory_device::QueuedFrame;
use crate::net::reassembly::{Datagram, Reassembly};
use crate::net::{
    ETHERNET_HEADER, ETHERTYPE_ARP, ETHERTYPE_IPV4, ETHERTYPE_IPV6, Io, Net, multicast,
};
use crate::tcp::Tcp;
use crate::udp::Udp;
use crate::util::checksum::Sum;

/// The parts of a host that receive packets. They are separate from [`Net`], so that they can
/// borrow it to send while they receive.
pub(super) struct Transports {
    pub tcp: Tcp,
    pub udp: Udp,
    pub reassembly: Reassembly,
    /// The frames waiting to be handed to each lcore, indexed by lcore.
    pub handoffs: Vec<Handoff>,
    /// A buffer that a chained frame is copied into, to be parsed in one piece.
    pub linearized: Vec<u8>,
}

impl Transports {
    /// `port` is `None` for loopback.
    pub(super) fn receive_burst<D: Device>(
        &mut self,
        io: &mut Io<D>,
        sessions: &mut impl Sessions,
        port: Option<u16>,
        mut frames: &[impl Frame],
    ) {
        let mut linearized = std::mem::take(&mut self.linearized);
        let looks_ahead = self.tcp.begin_burst(frames);
        while let [frame, rest @ ..] = frames {
            if looks_ahead {
                self.tcp.look_ahead(sessions, rest.len());
            }
            let (mut bytes, verified) = (frame.head(), frame.verified());
            if frame.is_chain() {
                linearized.clear();
                [bytes]
                    .into_iter()
                    .chain(frame.tail())
                    .for_each(|it| linearized.extend_from_slice(it));
                bytes = &linearized;
            }
            let origin = Origin { port, hops: 0 };
            self.receive_unmerged(
                io,
                sessions,
                &ReceivedFrame { bytes, verified, origin, reassembled: None },
            );
            let next = rest.iter().map(|frame| (frame.head(), frame.verified()));
            frames = &rest[self.tcp.finish_batch(io, sessions, bytes, next)..];
        }
        self.linearized = linearized;
    }

    /// Receives the frames that the host has sent to itself, and says whether there were any. `spare`
    /// holds them meanwhile.
    #[inline]
    pub(super) fn receive_looped<D: Device>(
        &mut self,
        io: &mut Io<D>,
        sessions: &mut impl Sessions,
        spare: &mut Vec<QueuedFrame>,
    ) -> bool {
        if io.net.loopback.frames.is_empty() {
            return false;
        }
        std::mem::swap(spare, &mut io.net.loopback.frames);
        self.receive_burst(io, sessions, None, spare);
        io.net.loopback.recycle(spare);
        true
    }

    pub(super) fn receive_handoff<D: Device>(
        &mut self,
        io: &mut Io<D>,
        sessions: &mut impl Sessions,
        frames: &Handoff,
    ) {
        let mut frames = frames.frames();
        while let Some(frame) = frames.next() {
            self.receive_unmerged(io, sessions, &frame);
            let next = frames.clone().map(|frame| (frame.bytes, frame.verified));
            let joined = self.tcp.finish_batch(io, sessions, frame.bytes, next);
            frames.by_ref().take(joined).for_each(drop);
        }
    }

    /// Receives a frame that GRO has not merged into an earlier one.
    #[inline(always)]
    fn receive_unmerged<D: Device>(
        &mut self,
        io: &mut Io<D>,
        sessions: &mut impl Sessions,
        frame: &ReceivedFrame,
    ) {
        if let Err(reason) = self.receive_frame(io, sessions, frame) {
            let is_passed = pass_to_kernel(io, frame.origin.port, reason, [frame.bytes]);
            io.count(if is_passed { Counter::PassedToKernel } else { reason });
        }
        if io.net.redirect.is_some() {
            self.hand_off(io.net, frame, frame.reassembled.cloned());
        }
    }

    fn hand_off(&mut self, net: &mut Net, frame: &ReceivedFrame, reassembled: Option<Datagram>) {
        let Some(last) = net.redirect.take() else { return };
        let mut push = |lcore: usize, reassembled| {
            let fitted = self.handoffs[lcore].push(frame, reassembled);
            net.counters.count(if fitted { Counter::HandedOff } else { Counter::HandoffFull });
        };
        ones(std::mem::take(&mut net.copies)).for_each(|lcore| push(lcore, reassembled.clone()));
        push(last, reassembled);
    }

    #[inline(always)]
    fn receive_frame<D: Device>(
        &mut self,
        io: &mut Io<D>,
        sessions: &mut impl Sessions,
        frame: &ReceivedFrame,
    ) -> Result<(), Counter> {
        let ReceivedFrame { bytes, verified, origin: Origin { port, hops }, .. } = *frame;
        let (ethernet, payload) =
            bytes.split_first_chunk::<ETHERNET_HEADER>().ok_or(Counter::EthernetMalformed)?;
        let to_group = ethernet[0] & 1 != 0;
        let is_other = |port| ethernet[..6] != io.net.ports[usize::from(port)].mac;
        if !to_group && port.is_some_and(is_other) {
            return Err(Counter::EthernetNotForUs);
        }
        let payload = (u16::from_be_bytes([ethernet[12], ethernet[13]]), payload);
        let arrival = Arrival { port, verified: verified.transport, to_group, hops };
        if !to_group
            && port.is_some()
            && let Some(outcome) = self.tcp.receive_early(io, sessions, payload, verified, arrival)
        {
            return outcome;
        }
        self.receive_by_ethertype(io, sessions, frame, payload, arrival)
    }

    #[inline(never)]
    fn receive_by_ethertype<D: Device>(
        &mut self,
        io: &mut Io<D>,
        sessions: &mut impl Sessions,
        frame: &ReceivedFrame,
        (ethertype, payload): (u16, &[u8]),
        arrival: Arrival,
    ) -> Result<(), Counter> {
        let (&ReceivedFrame { bytes, verified, reassembled, .. }, port) = (frame, arrival.port);
        let is_ipv4 = match (ethertype, port) {
            (ETHERTYPE_IPV4, _) => true,
            (ETHERTYPE_IPV6, _) => false,
            (ETHERTYPE_ARP, Some(port)) => return io.receive_arp(port, payload),
            _ => return Err(Counter::EthernetUnknownType),
        };
        let parsed = Packet::parse(payload);
        let packet = match &parsed {
            Some(packet) if !packet.truncated && packet.source.is_ipv4() == is_ipv4 => packet,
            _ => return Err(Counter::IpMalformed),
        };
        if is_ipv4 && !verified.ipv4_header && !Sum::of(packet.header()).is_valid() {
            return Err(Counter::IpBadChecksum);
        }
        let to_group = check_addresses(io.net, packet, port)? || arrival.to_group;
        let arrival = Arrival { to_group, ..arrival };
        let Some(fragment) = packet.fragment else {
            return self.receive_packet(io, sessions, packet, arrival);
        };
        let completed = match reassembled {
            Some(_) => None,
            None => {
                let kept = io.net.kernel_tap(port).map(|_| bytes);
                self.reassembly.add(io.now, packet, fragment, kept, &mut io.net.counters)?
            }
        };
        let Some(datagram) = reassembled.or(completed.as_ref()) else { return Ok(()) };
        let packet = datagram.packet(packet).ok_or(Counter::IpMalformed)?;
        let arrival = Arrival { verified: false, ..arrival };
        self.receive_packet(io, sessions, &packet, arrival).inspect_err(|reason| {
            pass_to_kernel(io, port, *reason, datagram.earlier_frames.iter().map(Vec::as_slice));
        })?;
        if completed.is_some() {
            self.hand_off(io.net, frame, completed);
        }
        Ok(())
    }

    fn receive_packet<D: Device>(
        &mut self,
        io: &mut Io<D>,
        sessions: &mut impl Sessions,
        packet: &Packet,
        arrival: Arrival,
    ) -> Result<(), Counter> {
        match (packet.protocol, packet.source.is_ipv4()) {
            (ip::TCP, _) if arrival.to_group => Err(Counter::TcpMalformed),
            (ip::TCP, _) => self.tcp.receive(io, sessions, packet, arrival),
            (ip::UDP, _) => self.udp.receive(io, sessions, packet, arrival),
            (ip::IGMP, true) | (ip::ICMPV6, false) if multicast::is_query(packet) => {
                io.receive_query(packet, arrival)
            }
            (ip::ICMP, true) | (ip::ICMPV6, false) => match io.receive_icmp(packet, arrival)? {
                Some(report) => self
                    .report(io.net, sessions, (&report, packet), arrival)
                    .ok_or(Counter::IcmpIgnored),
                None => Ok(()),
            },
            (ip::NO_NEXT_HEADER, false) => Err(Counter::IpUnknownProtocol),
            _ => {
                io.send_icmp_error(packet, arrival, IcmpError::Protocol);
                Err(Counter::IpUnknownProtocol)
            }
        }
    }

    /// Passes an ICMP error to its socket. Returns `None` if nothing here acts on it, and it is not
    /// redirected to another lcore.
    fn report(
        &mut self,
        net: &mut Net,
        sessions: &mut impl Sessions,
        (report, icmp): (&Report, &Packet),
        arrival: Arrival,
    ) -> Option<()> {
        let is_wanted = match report.protocol {
            ip::TCP => {
                self.tcp.report(report).is_some() || self.tcp.redirects(net, &report.flow, arrival)
            }
            ip::UDP => self.udp.report(net, sessions, (report, icmp), arrival).is_some(),
            _ => false,
        };
        (is_wanted || report.is_handled).then_some(())
    }
}

/// Sends frames that were refused for `reason` to the port's kernel tap, if it has one and the
/// reason allows. Returns whether any were sent.
#[cold]
fn pass_to_kernel<'f, D: Device>(
    io: &mut Io<D>,
    port: Option<u16>,
    reason: Counter,
    frames: impl IntoIterator<Item = &'f [u8]>,
) -> bool {
    let tap = io.net.kernel_tap(port).filter(|_| reason.is_unclaimed());
    let Some((tap, port)) = tap.zip(port) else { return false };
    // A tap never accepts a longer frame, which would then block all those behind it.
    let max_len = ETHERNET_HEADER + usize::from(io.net.ports[usize::from(port)].mtu);
    let fitting = frames.into_iter().filter(|frame| frame.len() <= max_len);
    fitting.map(|frame| io.send_frame(tap, frame)).count() > 0
}

/// Rejects martians (RFC 1122 §3.2.1.3). Returns whether the packet is multicast or broadcast.
#[inline]
fn check_addresses(net: &Net, packet: &Packet, port: Option<u16>) -> Result<bool, Counter> {
    let (routes, Packet { source, destination, .. }) = (&net.routes, *packet);
    let is_ours =
        routes.port_of(destination).is_some() || (port.is_none() && destination.is_loopback());
    // The host loops back only the multicasts that it has a member for.
    let is_joined = || port.is_none() || net.multicast.is_joined(Interface::of(port), destination);
    if !(is_ours || destination.is_multicast() && is_joined() || routes.is_our_group(destination)) {
        return Err(Counter::IpNotForUs);
    }
    let is_mapped = matches!(source, IpAddr::V6(it) if it.to_ipv4_mapped().is_some());
    // A host that has no address yet may send only multicasts and broadcasts.
    let is_unspecified = source.is_unspecified() && is_ours;
    if port.is_some()
        && (routes.is_local(source) || routes.is_group(source) || is_mapped || is_unspecified)
    {
        return Err(Counter::IpBadSource);
    }
    Ok(!is_ours)
}
