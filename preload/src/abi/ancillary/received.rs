//! The control messages that a program receives, in the order in which Linux gives them.

use std::ffi::c_int;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use fastsock_session::client::{Datagram, Handle, ReceivedError};
use fastsock_session::shared::Opt;
use fastsock_session::{DatagramInfo, ExtendedError, QueuedError, wall_clock};
use libc::{IPPROTO_IP, IPPROTO_IPV6, SOL_SOCKET};
use zerocopy::IntoBytes;

use super::{HEADER_LEN, Header, PacketInfo, PacketInfo6};
use crate::abi::address::{Encoded, as_v6, with_scope};

/// A time in nanoseconds as a `timespec`, or with a `unit` of 1,000 as a `timeval`.
pub(crate) fn split_time(time: u64, unit: u64) -> [u64; 2] {
    [time / 1_000_000_000, time % 1_000_000_000 / unit]
}

/// Fills a program's buffer with control messages.
pub(crate) struct Writer<'a> {
    room: &'a mut [u8],
    pub used: usize,
    pub is_truncated: bool,
}

impl<'a> Writer<'a> {
    pub(crate) fn new(room: &'a mut [u8]) -> Self {
        Self { room, used: 0, is_truncated: false }
    }

    pub(crate) fn describe_datagram(&mut self, socket: &Handle, datagram: &Datagram) {
        self.put_time(socket, datagram.time);
        if datagram.drops > 0 && socket.options().is_on(Opt::ReportsDrops) {
            self.put(SOL_SOCKET, libc::SO_RXQ_OVFL, datagram.drops.as_bytes());
        }
        if let Some(size) = datagram.segment_size {
            self.put(libc::IPPROTO_UDP, libc::UDP_GRO, (size as c_int).as_bytes());
        }
        self.describe_packet(socket, &datagram.info);
        let (option, level, kind) = match datagram.info.local {
            IpAddr::V4(_) => (Opt::ReceiveDestination, IPPROTO_IP, libc::IP_ORIGDSTADDR),
            IpAddr::V6(_) => (Opt::ReceiveDestination6, IPPROTO_IPV6, libc::IPV6_ORIGDSTADDR),
        };
        if socket.options().is_on(option) {
            let own = SocketAddr::new(
                datagram.info.local,
                socket.local_address().map_or(0, |it| it.port()),
            );
            let own = with_scope(own, datagram.info.interface);
            self.put(level, kind, Encoded::new(own, own.is_ipv6()).bytes());
        }
    }

    /// For a read that has returned `count` bytes.
    pub(crate) fn describe_stream(&mut self, socket: &Handle, count: usize) {
        if count > 0 {
            self.put_time(socket, socket.arrived_at());
        }
        if socket.options().is_on(Opt::ReportsUnread) {
            self.put(libc::IPPROTO_TCP, libc::TCP_INQ, (socket.unread_hint() as c_int).as_bytes());
        }
    }

    pub(crate) fn describe_error(&mut self, socket: &Handle, received: &ReceivedError) {
        let QueuedError { error, mut offender, info } = received.entry;
        let flags = socket.options().get(Opt::Timestamping) as u32;
        if error.origin != ExtendedError::ZEROCOPY {
            self.put_time(socket, received.time);
        }
        if error.is_icmp() {
            self.describe_packet(socket, &info);
        } else if received.len > 0 && flags & libc::SOF_TIMESTAMPING_OPT_CMSG != 0 {
            // These describe the datagram that was sent, so its destination takes the local address's place.
            self.describe_packet(socket, &DatagramInfo { local: info.remote.ip(), ..info });
            offender = Some(info.local);
        }
        let (level, kind, address_len) = match socket.is_ipv6() {
            true => (IPPROTO_IPV6, libc::IPV6_RECVERR, size_of::<libc::sockaddr_in6>()),
            false => (IPPROTO_IP, libc::IP_RECVERR, size_of::<libc::sockaddr_in>()),
        };
        let mut data = [0; size_of::<ExtendedError>() + size_of::<libc::sockaddr_in6>()];
        let (head, tail) = data.split_at_mut(size_of::<ExtendedError>());
        head.copy_from_slice(error.as_bytes());
        if let Some(offender) = offender {
            let address =
                Encoded::new(with_scope((offender, 0).into(), info.interface), socket.is_ipv6());
            tail[..address.bytes().len()].copy_from_slice(address.bytes());
        }
        self.put(level, kind, &data[..size_of::<ExtendedError>() + address_len]);
    }

    /// The messages about a packet's IP header and its interface.
    pub(crate) fn describe_packet(&mut self, socket: &Handle, info: &DatagramInfo) {
        let (options, interface) = (socket.options(), info.interface.0);
        let (hops, class) = (c_int::from(info.hop_limit), c_int::from(info.traffic_class));
        let packet6 = || PacketInfo6 { address: as_v6(info.local).octets(), interface };
        if options.is_on(Opt::PacketInfo6) {
            self.put(IPPROTO_IPV6, libc::IPV6_PKTINFO, packet6().as_bytes());
        }
        let IpAddr::V4(destination) = info.local else {
            if options.is_on(Opt::ReceiveHopLimit) {
                self.put(IPPROTO_IPV6, libc::IPV6_HOPLIMIT, hops.as_bytes());
            }
            if options.is_on(Opt::ReceiveTrafficClass) {
                self.put(IPPROTO_IPV6, libc::IPV6_TCLASS, class.as_bytes());
            }
            // RFC 3542 replaced these two of RFC 2292, but programs such as tracepath still ask.
            if options.is_on(Opt::PacketInfo2292) {
                self.put(IPPROTO_IPV6, libc::IPV6_2292PKTINFO, packet6().as_bytes());
            }
            if options.is_on(Opt::ReceiveHopLimit2292) {
                self.put(IPPROTO_IPV6, libc::IPV6_2292HOPLIMIT, hops.as_bytes());
            }
            return;
        };
        if options.is_on(Opt::PacketInfo) {
            let local = reply_source(socket, destination, info).octets();
            let packet = PacketInfo { interface, local, destination: destination.octets() };
            self.put(IPPROTO_IP, libc::IP_PKTINFO, packet.as_bytes());
        }
        if options.is_on(Opt::ReceiveTtl) {
            self.put(IPPROTO_IP, libc::IP_TTL, hops.as_bytes());
        }
        if options.is_on(Opt::ReceiveTos) {
            // Linux gives one byte with a datagram, and an `int` for `IP_PKTOPTIONS`.
            let len = if socket.protocol() == fastsock_session::Protocol::Udp { 1 } else { 4 };
            self.put(IPPROTO_IP, libc::IP_TOS, &class.as_bytes()[..len]);
        }
    }

    /// `time` is 0 if the program asked only after the packet had arrived.
    #[inline]
    fn put_time(&mut self, socket: &Handle, time: u64) {
        let options = socket.options();
        if !options.wants_timestamps() {
            return;
        }
        let known = if time == 0 { wall_clock() } else { time };
        if options.is_on(Opt::Timestamp) {
            self.put(SOL_SOCKET, libc::SCM_TIMESTAMP, split_time(known, 1000).as_bytes());
        } else if options.is_on(Opt::TimestampNs) {
            self.put(SOL_SOCKET, libc::SCM_TIMESTAMPNS, split_time(known, 1).as_bytes());
        }
        if time != 0 && options.get(Opt::Timestamping) as u32 & libc::SOF_TIMESTAMPING_SOFTWARE != 0
        {
            // The other two places are for hardware's timestamps.
            self.put(
                SOL_SOCKET,
                libc::SCM_TIMESTAMPING,
                [split_time(time, 1), [0; 2], [0; 2]].as_bytes(),
            );
        }
    }

    /// As on Linux, a message is cut short if its header fits and its data does not.
    fn put(&mut self, level: c_int, kind: c_int, data: &[u8]) {
        let room = &mut self.room[self.used..];
        let len = (HEADER_LEN + data.len()).min(room.len());
        self.is_truncated |= len < HEADER_LEN + data.len();
        if (Header { len, level, kind }).write_to_prefix(room).is_ok() {
            room[HEADER_LEN..len].copy_from_slice(&data[..len - HEADER_LEN]);
            self.used += len.next_multiple_of(size_of::<usize>()).min(room.len());
        }
    }
}

/// `ipi_spec_dst`: the destination, or for a multicast or broadcast an address of the interface.
fn reply_source(socket: &Handle, destination: Ipv4Addr, info: &DatagramInfo) -> Ipv4Addr {
    if !destination.is_multicast() && !socket.is_broadcast(info.local) {
        return destination;
    }
    let on_port =
        socket.attachment().prefixes().filter(|it| Some(it.port) == info.interface.port());
    let mut own = on_port.filter_map(|prefix| match prefix.address() {
        IpAddr::V4(own) => Some(own),
        IpAddr::V6(_) => None,
    });
    own.next().unwrap_or(if info.interface.port().is_some() {
        Ipv4Addr::UNSPECIFIED
    } else {
        Ipv4Addr::LOCALHOST
    })
}
