//! A host: an isolated set of ports, routes and sockets. It does no I/O and reads no clock.

mod router;

use std::net::{IpAddr, SocketAddr};

use fastsock_session::{Errno, Options, Protocol, TcpInfo};

use crate::acl::Filter;
use crate::checksum::Sum;
use crate::counters::Counter;
use crate::host_config::HostConfig;
use crate::net::forward::Forwarder;
use crate::net::icmp::{Complaint, Report};
use crate::net::ip::{self, Arrival, Packet};
use crate::net::reassembly::Reassembly;
use crate::net::spool::Spooled;
use crate::net::{ETHERNET_HEADER, ETHERTYPE_ARP, ETHERTYPE_IPV4, ETHERTYPE_IPV6, Io, Net};
use crate::seam::{Sessions, SocketId, Sockets, Tag};
use crate::slab::protocol_of;
use crate::summary::SocketSummary;
use crate::tcp::{Intent, Tcp};
use crate::time::Instant;
use crate::tls::{Security, Tls};
use crate::udp::Udp;
use crate::wire::{Frame, Verified, Wire};

/// See [`crate::wire`] for how a loop drives it.
pub struct Host {
    net: Net,
    filter: Option<Filter>,
    forwarder: Forwarder,
    transports: Transports,
    tls: Tls,
    /// The loopback frames that are being received.
    looped: Vec<Spooled>,
}

/// What receives packets, apart from what sends them, so that it can send as it goes.
struct Transports {
    tcp: Tcp,
    udp: Udp,
    reassembly: Reassembly,
    /// A chained frame is copied here to be read.
    joined: Vec<u8>,
}

impl Host {
    pub fn new(config: &HostConfig) -> Self {
        let ((reassembly, joined), tcp) = (Default::default(), Tcp::new(config.tcp));
        let transports = Transports { tcp, udp: Udp::new(), reassembly, joined };
        let net = Net::new(config);
        Self {
            filter: None,
            forwarder: Forwarder::new(&net.routes),
            net,
            transports,
            tls: Tls::new(),
            looped: Vec::new(),
        }
    }

    /// Takes every frame out of `burst`. Replies mostly wait for [`Host::poll`].
    pub fn receive<W: Wire>(
        &mut self,
        now: Instant,
        port: u16,
        burst: &mut Vec<W::Frame>,
        wire: &mut W,
        sessions: &mut impl Sessions,
    ) {
        let mut own = Vec::new();
        self.admit(now, port, burst, &mut own, wire);
        self.deliver(now, port, &mut own, wire, sessions);
    }

    /// The second half of [`Host::receive`]: takes the frames that [`Host::admit`] has kept.
    pub fn deliver<W: Wire>(
        &mut self,
        now: Instant,
        port: u16,
        burst: &mut Vec<W::Frame>,
        wire: &mut W,
        sessions: &mut impl Sessions,
    ) {
        let io = &mut Io { now, net: &mut self.net, wire };
        self.transports.receive_burst(io, &mut self.tls.over(sessions), Some(port), burst);
        io.wire.free(burst);
    }

    /// Runs timers and sends, for a bounded time. Returns whether it did anything.
    pub fn poll<W: Wire>(
        &mut self,
        now: Instant,
        wire: &mut W,
        sessions: &mut impl Sessions,
    ) -> bool {
        let io = &mut Io { now, net: &mut self.net, wire };
        let mut worked = !io.net.loopback.frames.is_empty();
        if worked {
            std::mem::swap(&mut self.looped, &mut io.net.loopback.frames);
            self.transports.receive_burst(io, &mut self.tls.over(sessions), None, &self.looped);
            io.net.loopback.recycle(&mut self.looped);
        }
        self.transports.reassembly.expire(now, &mut io.net.counters);
        worked |= io.poll_neighbors();
        worked |= self.tls.poll(now, &mut self.transports.tcp, sessions, &mut io.net.counters);
        worked |= self.transports.tcp.poll(io, &mut self.tls.over(sessions));
        worked | self.transports.udp.poll(io, sessions)
    }

    /// Tells the time ahead of calls from sessions, so that `tcp_info` is up to date.
    pub fn set_time(&mut self, now: Instant) {
        self.transports.tcp.set_time(now);
    }

    /// When to poll next if no frame or call comes. It is in the past while work is waiting.
    pub fn next_deadline(&self) -> Option<Instant> {
        let Transports { tcp, udp, reassembly, .. } = &self.transports;
        if udp.has_work() || !self.net.loopback.frames.is_empty() {
            return Some(Instant::ZERO);
        }
        let deadline = tcp.deadline().min(reassembly.deadline()).min(self.net.neighbors.deadline());
        let deadline = deadline.min(self.tls.deadline());
        (deadline != Instant::NEVER).then_some(deadline)
    }

    /// Every counter, zeros too.
    pub fn counters(&self) -> impl Iterator<Item = (&'static str, u64)> {
        self.net.counters.iter()
    }

    pub fn sockets(&self) -> impl Iterator<Item = SocketSummary> {
        self.transports.tcp.summaries().chain(self.transports.udp.summaries())
    }

    fn give_up(&mut self, socket: SocketId, intent: Intent) {
        match protocol_of(socket) {
            Protocol::Tcp if self.tls.intercept(socket, intent) => {}
            Protocol::Tcp => self.transports.tcp.end(socket, intent),
            Protocol::Udp => self.transports.udp.close(socket, intent == Intent::Abort),
        }
    }
}

impl Transports {
    fn receive_burst<W: Wire>(
        &mut self,
        io: &mut Io<W>,
        sessions: &mut impl Sessions,
        port: Option<u16>,
        frames: &[impl Frame],
    ) {
        let mut joined = std::mem::take(&mut self.joined);
        let mut last_parsed: &[u8] = &[];
        for frame in frames {
            let mut bytes = frame.head();
            if self.tcp.join(sessions, last_parsed, bytes, frame.verified()) {
                continue;
            }
            self.tcp.end_run(io, sessions);
            last_parsed = frame.head();
            if frame.tail().next().is_some() {
                joined.clear();
                [bytes].into_iter().chain(frame.tail()).for_each(|it| joined.extend_from_slice(it));
                bytes = &joined;
            }
            if let Err(reason) = self.receive_frame(io, sessions, port, bytes, frame.verified()) {
                io.count(reason);
            }
        }
        self.joined = joined;
        self.tcp.end_run(io, sessions);
    }

    #[inline]
    fn receive_frame<W: Wire>(
        &mut self,
        io: &mut Io<W>,
        sessions: &mut impl Sessions,
        port: Option<u16>,
        frame: &[u8],
        verified: Verified,
    ) -> Result<(), Counter> {
        let (ethernet, payload) =
            frame.split_first_chunk::<ETHERNET_HEADER>().ok_or(Counter::EthernetMalformed)?;
        let to_group = ethernet[0] & 1 != 0;
        let is_other = |port| ethernet[..6] != io.net.ports[usize::from(port)].mac;
        if !to_group && port.is_some_and(is_other) {
            return Err(Counter::EthernetNotForUs);
        }
        let is_ipv4 = match (u16::from_be_bytes([ethernet[12], ethernet[13]]), port) {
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
        let to_group = check_addresses(io.net, packet, port)? || to_group;
        let arrival = Arrival { port, verified: verified.transport, to_group };
        let Some(fragment) = packet.fragment else {
            return self.receive_packet(io, sessions, packet, arrival);
        };
        match self.reassembly.add(io.now, packet, fragment, &mut io.net.counters)? {
            Some(datagram) => {
                let whole = datagram.packet(packet).ok_or(Counter::IpMalformed)?;
                self.receive_packet(io, sessions, &whole, Arrival { verified: false, ..arrival })
            }
            None => Ok(()),
        }
    }

    fn receive_packet<W: Wire>(
        &mut self,
        io: &mut Io<W>,
        sessions: &mut impl Sessions,
        packet: &Packet,
        arrival: Arrival,
    ) -> Result<(), Counter> {
        match (packet.protocol, packet.source.is_ipv4()) {
            (ip::TCP, _) if arrival.to_group => Err(Counter::TcpMalformed),
            (ip::TCP, _) => self.tcp.receive(io, sessions, packet, arrival),
            (ip::UDP, _) => self.udp.receive(io, sessions, packet, arrival),
            (ip::ICMP, true) | (ip::ICMPV6, false) => match io.receive_icmp(packet, arrival)? {
                Some(report) => self.report(io.net, sessions, &report).ok_or(Counter::IcmpIgnored),
                None => Ok(()),
            },
            (ip::NO_NEXT_HEADER, false) => Err(Counter::IpUnknownProtocol),
            _ => {
                io.complain(packet, arrival, Complaint::Protocol);
                Err(Counter::IpUnknownProtocol)
            }
        }
    }

    /// `None` if no socket acts on it.
    fn report(&mut self, net: &Net, sessions: &mut impl Sessions, report: &Report) -> Option<()> {
        match report.protocol {
            ip::TCP => self.tcp.report(report),
            ip::UDP => self.udp.report(net, sessions, report),
            _ => None,
        }
    }
}

/// Refuses martians (RFC 1122 §3.2.1.3). Returns whether the packet is for a group.
#[inline]
fn check_addresses(net: &Net, packet: &Packet, port: Option<u16>) -> Result<bool, Counter> {
    let (routes, Packet { source, destination, .. }) = (&net.routes, *packet);
    let is_ours =
        routes.port_of(destination).is_some() || (port.is_none() && destination.is_loopback());
    if !is_ours && !routes.is_our_group(destination) {
        return Err(Counter::IpNotForUs);
    }
    let is_mapped = matches!(source, IpAddr::V6(it) if it.to_ipv4_mapped().is_some());
    // A host that has no address yet speaks only to groups.
    let is_nobody = source.is_unspecified() && is_ours;
    if port.is_some()
        && (routes.is_local(source) || routes.is_group(source) || is_mapped || is_nobody)
    {
        return Err(Counter::IpBadSource);
    }
    Ok(!is_ours)
}

impl Sockets for Host {
    fn open(&mut self, protocol: Protocol, tag: Tag, owner: u32, options: &Options) -> SocketId {
        match protocol {
            Protocol::Tcp => self.transports.tcp.open(tag, owner, options),
            Protocol::Udp => self.transports.udp.open(tag, owner, options),
        }
    }

    fn set_options(&mut self, socket: SocketId, options: &Options) {
        match protocol_of(socket) {
            Protocol::Tcp => self.transports.tcp.set_options(socket, options),
            Protocol::Udp => self.transports.udp.set_options(socket, options),
        }
    }

    fn bind(&mut self, socket: SocketId, local: SocketAddr) -> Result<SocketAddr, Errno> {
        match protocol_of(socket) {
            Protocol::Tcp => self.transports.tcp.bind(&self.net, socket, local),
            Protocol::Udp => self.transports.udp.bind(&self.net, socket, local),
        }
    }

    fn listen(&mut self, socket: SocketId) -> Result<(), Errno> {
        match protocol_of(socket) {
            Protocol::Tcp => self.transports.tcp.listen(socket),
            Protocol::Udp => Err(Errno::OPNOTSUPP),
        }
    }

    fn connect(&mut self, socket: SocketId, remote: SocketAddr) -> Result<SocketAddr, Errno> {
        match protocol_of(socket) {
            Protocol::Tcp => self.transports.tcp.connect(&self.net, socket, remote),
            Protocol::Udp => self.transports.udp.connect(&self.net, socket, remote),
        }
    }

    fn secure(&mut self, socket: SocketId, security: Security) {
        if let Some(tag) = self.transports.tcp.tag(socket) {
            self.tls.secure(socket, tag, security);
        }
    }

    fn disconnect(&mut self, socket: SocketId) -> Result<SocketAddr, Errno> {
        match protocol_of(socket) {
            Protocol::Tcp => Err(Errno::OPNOTSUPP),
            Protocol::Udp => self.transports.udp.disconnect(socket),
        }
    }

    fn wake(&mut self, socket: SocketId) {
        match protocol_of(socket) {
            Protocol::Tcp if self.tls.intercept(socket, Intent::Use) => {}
            Protocol::Tcp => self.transports.tcp.wake(socket),
            Protocol::Udp => self.transports.udp.wake(socket),
        }
    }

    fn shutdown_write(&mut self, socket: SocketId) {
        if !self.tls.intercept(socket, Intent::Finish) {
            self.transports.tcp.end(socket, Intent::Finish);
        }
    }

    fn close(&mut self, socket: SocketId) {
        self.give_up(socket, Intent::Close);
    }

    fn abort(&mut self, socket: SocketId) {
        self.give_up(socket, Intent::Abort);
    }

    fn tcp_info(&self, socket: SocketId) -> TcpInfo {
        self.transports.tcp.info(socket)
    }
}
