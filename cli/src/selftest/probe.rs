//! The packets that a check sends, and the verdict of software on what arrives. smoltcp's parsers
//! give that verdict, so that it owes nothing to the stack's own checksum code.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::Range;

use fastsock_protocols::boundary::device::TransmitOffload;
use fastsock_protocols::host_config::Mac;
use fastsock_protocols::net::{ETHERNET_HEADER, ETHERTYPE_IPV4, ETHERTYPE_IPV6};
use fastsock_protocols::util::checksum::Sum;
use fastsock_session::Protocol;
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    IpProtocol, IpRepr, Ipv4Packet, Ipv6Packet, TcpPacket, TcpSeqNumber, UdpPacket,
};

pub(super) const PROTOCOLS: [Protocol; 2] = [Protocol::Tcp, Protocol::Udp];
/// A timestamp, which the stack puts in every segment and a card must copy when it segments.
const TCP_OPTIONS: [u8; 12] = [1, 1, 8, 10, 0, 0, 0, 1, 0, 0, 0, 2];
const IPV4_CHECKSUM: usize = ETHERNET_HEADER + 10;
const DISCARD_PORT: u16 = 9;
const HOP_LIMIT: u8 = 64;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Version {
    Ipv4,
    Ipv6,
}

impl Version {
    /// An address of the benchmarking range, or of the lab's IPv6 prefix.
    pub(super) fn address(self, host: u16) -> IpAddr {
        let [high, low] = host.to_be_bytes();
        match self {
            Self::Ipv4 => Ipv4Addr::new(198, 18, high, low).into(),
            Self::Ipv6 => Ipv6Addr::new(0xfd00, 0x18, 0, 0, 0, 0, 0, host).into(),
        }
    }
}

/// What the sending port is asked to do.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Offload {
    None,
    Checksum,
    Segments(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Checksum {
    Ipv4Header,
    Transport,
}

#[derive(Debug, PartialEq)]
pub(super) enum Damage {
    Wrong(Checksum),
    /// The TCP or UDP checksum is as the sending port was given it.
    Unfilled,
    Uncut(usize),
    Changed,
}

impl fmt::Display for Damage {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Wrong(Checksum::Ipv4Header) => formatter.write_str("a wrong IPv4 checksum"),
            Self::Wrong(Checksum::Transport) => formatter.write_str("a wrong checksum"),
            Self::Unfilled => formatter.write_str("its checksum not filled in"),
            Self::Uncut(bytes) => write!(formatter, "{bytes} bytes in one segment"),
            Self::Changed => formatter.write_str("other headers or data than were sent"),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Probe {
    pub protocol: Protocol,
    pub source: IpAddr,
    pub destination: IpAddr,
    pub source_mac: Mac,
    pub destination_mac: Mac,
    /// No two probes have the same, so a latecomer is not taken for the next probe.
    pub source_port: u16,
    pub payload: usize,
    pub offload: Offload,
}

impl fmt::Display for Probe {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let protocol = if self.is_tcp() { "TCP" } else { "UDP" };
        write!(formatter, "a {protocol} packet of {} bytes", self.headers() + self.payload)?;
        match self.offload {
            Offload::Segments(mss) => write!(formatter, " with an MSS of {mss}"),
            _ => Ok(()),
        }
    }
}

impl Probe {
    /// The length of the IP and transport headers.
    pub(super) fn headers(&self) -> usize {
        self.ip_header() + self.transport_header()
    }

    /// The same, in an IP packet of this size.
    pub(super) fn sized(self, packet: usize) -> Self {
        Self { payload: packet.saturating_sub(self.headers()).max(1), ..self }
    }

    /// The frame, prepared for its offload as [`TransmitOffload`] describes.
    pub(super) fn frame(&self) -> Vec<u8> {
        let mut frame = self.complete_frame(&self.data(0..self.payload));
        let length = match self.offload {
            Offload::None => return frame,
            Offload::Checksum => self.transport_header() + self.payload,
            Offload::Segments(_) => 0,
        };
        if length == 0 && self.source.is_ipv4() {
            frame[IPV4_CHECKSUM..][..2].fill(0);
        }
        frame[self.checksum_at()..][..2].copy_from_slice(&self.pseudo_header_sum(length));
        frame
    }

    pub(super) fn frame_with_wrong(&self, checksum: Checksum) -> Vec<u8> {
        let mut frame = self.frame();
        let at = if checksum == Checksum::Transport { self.checksum_at() } else { IPV4_CHECKSUM };
        // A UDP checksum of zero means that there is none, and 0xffff is another zero.
        frame[at] = if frame[at] == 0x55 { 0xaa } else { 0x55 };
        frame
    }

    /// A frame with this payload, and checksums that software has computed.
    pub(super) fn complete_frame(&self, payload: &[u8]) -> Vec<u8> {
        let (source, destination) = (self.source.into(), self.destination.into());
        let length = self.transport_header() + payload.len();
        let mut frame = self.ethernet_header();
        frame.resize(ETHERNET_HEADER + self.headers(), 0);
        frame.extend(payload);
        IpRepr::new(source, destination, self.ip_protocol(), length, HOP_LIMIT)
            .emit(&mut frame[ETHERNET_HEADER..], &ChecksumCapabilities::default());
        let transport = &mut frame[self.transport_at()..];
        transport[..4].copy_from_slice(&self.ports());
        if self.is_tcp() {
            let mut segment = TcpPacket::new_unchecked(transport);
            segment.set_header_len(self.transport_header() as u8);
            segment.set_ack(true);
            segment.set_ack_number(TcpSeqNumber(1));
            segment.set_window_len(u16::MAX);
            segment.options_mut().copy_from_slice(&TCP_OPTIONS);
            segment.fill_checksum(&source, &destination);
        } else {
            let mut datagram = UdpPacket::new_unchecked(transport);
            datagram.set_len(length as u16);
            datagram.fill_checksum(&source, &destination);
        }
        frame
    }

    pub(super) fn request(&self) -> Option<TransmitOffload> {
        let segment_size = match self.offload {
            Offload::None => return None,
            Offload::Checksum => None,
            Offload::Segments(mss) => Some(mss as u16),
        };
        Some(TransmitOffload {
            protocol: self.protocol,
            ipv6: self.source.is_ipv6(),
            ip_header_len: self.ip_header() as u8,
            transport_header_len: self.transport_header() as u8,
            segment_size,
        })
    }

    /// Whether a frame came of this probe.
    pub(super) fn owns(&self, frame: &[u8]) -> bool {
        frame.starts_with(&self.ethernet_header())
            && frame.get(self.transport_at()..).is_some_and(|it| it.starts_with(&self.ports()))
    }

    /// The part of the payload that one of this probe's frames carries intact.
    pub(super) fn verify(
        &self,
        frame: &[u8],
        may_be_unfilled: bool,
    ) -> Result<Range<usize>, Damage> {
        let transport = self.verify_ip(&frame[ETHERNET_HEADER..])?;
        let (source, destination) = (self.source.into(), self.destination.into());
        let (is_right, start, data) = if self.is_tcp() {
            let segment = TcpPacket::new_checked(transport).ok();
            let segment =
                segment.filter(|it| it.options() == TCP_OPTIONS).ok_or(Damage::Changed)?;
            let start = segment.seq_number().0.cast_unsigned() as usize;
            (segment.verify_checksum(&source, &destination), start, segment.payload())
        } else {
            let datagram = UdpPacket::new_checked(transport).map_err(|_| Damage::Changed)?;
            let is_right = datagram.verify_checksum(&source, &destination);
            (is_right && datagram.checksum() != 0, 0, datagram.payload())
        };
        let part = start..start + data.len();
        if part.end > self.payload || data != self.data(part.clone()) {
            return Err(Damage::Changed);
        }
        if matches!(self.offload, Offload::Segments(mss) if data.len() > mss) {
            return Err(Damage::Uncut(data.len()));
        }
        let is_unfilled = self.offload != Offload::None
            && frame[self.checksum_at()..][..2] == self.pseudo_header_sum(transport.len());
        match (is_right, is_unfilled) {
            (true, _) => Ok(part),
            (false, true) => may_be_unfilled.then_some(part).ok_or(Damage::Unfilled),
            (false, false) => Err(Damage::Wrong(Checksum::Transport)),
        }
    }

    /// Returns the IP packet's payload, without the frame's padding.
    fn verify_ip<'a>(&self, bytes: &'a [u8]) -> Result<&'a [u8], Damage> {
        let (addresses, payload): ((IpAddr, IpAddr), _) = if self.source.is_ipv4() {
            let packet = Ipv4Packet::new_checked(bytes).map_err(|_| Damage::Changed)?;
            if !packet.verify_checksum() {
                return Err(Damage::Wrong(Checksum::Ipv4Header));
            }
            ((packet.src_addr().into(), packet.dst_addr().into()), packet.payload())
        } else {
            let packet = Ipv6Packet::new_checked(bytes).map_err(|_| Damage::Changed)?;
            ((packet.src_addr().into(), packet.dst_addr().into()), packet.payload())
        };
        (addresses == (self.source, self.destination)).then_some(payload).ok_or(Damage::Changed)
    }

    /// The period is a prime, so that data in the wrong place does not match.
    fn data(&self, part: Range<usize>) -> Vec<u8> {
        part.map(|at| (at % 251) as u8 ^ self.source_port as u8).collect()
    }

    fn pseudo_header_sum(&self, length: usize) -> [u8; 2] {
        let addresses =
            Sum::pseudo_header(self.source, self.destination, self.ip_protocol().into());
        (addresses + Sum::field(length as u32)).partial()
    }

    fn ethernet_header(&self) -> Vec<u8> {
        let ethertype = if self.source.is_ipv4() { ETHERTYPE_IPV4 } else { ETHERTYPE_IPV6 };
        [&self.destination_mac[..], &self.source_mac, &ethertype.to_be_bytes()].concat()
    }

    fn ports(&self) -> [u8; 4] {
        (u32::from(self.source_port) << 16 | u32::from(DISCARD_PORT)).to_be_bytes()
    }

    fn is_tcp(&self) -> bool {
        self.protocol == Protocol::Tcp
    }

    fn ip_protocol(&self) -> IpProtocol {
        if self.is_tcp() { IpProtocol::Tcp } else { IpProtocol::Udp }
    }

    fn ip_header(&self) -> usize {
        if self.source.is_ipv4() { 20 } else { 40 }
    }

    fn transport_header(&self) -> usize {
        if self.is_tcp() { 20 + TCP_OPTIONS.len() } else { 8 }
    }

    fn transport_at(&self) -> usize {
        ETHERNET_HEADER + self.ip_header()
    }

    fn checksum_at(&self) -> usize {
        self.transport_at() + if self.is_tcp() { 16 } else { 6 }
    }
}

#[test]
fn each_kind_of_damage_is_told_apart() {
    for (version, protocol) in [(Version::Ipv4, Protocol::Udp), (Version::Ipv6, Protocol::Tcp)] {
        let plain = Probe {
            protocol,
            source: version.address(1),
            destination: version.address(2),
            source_mac: [2; 6],
            destination_mac: [4; 6],
            source_port: 2000,
            payload: 301,
            offload: Offload::None,
        };
        let (good, asked) = (plain.frame(), Probe { offload: Offload::Checksum, ..plain });
        assert!(plain.owns(&good) && !Probe { source_port: 2001, ..plain }.owns(&good));
        assert_eq!(asked.verify(&good, false), Ok(0..301));
        assert_eq!(asked.verify(&asked.frame(), false), Err(Damage::Unfilled));
        assert_eq!(asked.verify(&asked.frame(), true), Ok(0..301));
        let wrong = plain.frame_with_wrong(Checksum::Transport);
        assert_eq!(asked.verify(&wrong, true), Err(Damage::Wrong(Checksum::Transport)));
        assert_eq!(plain.verify(&plain.complete_frame(&[0; 301]), false), Err(Damage::Changed));
        assert_eq!(plain.verify(&good[..200], false), Err(Damage::Changed));
        let cut = Probe { offload: Offload::Segments(300), ..plain };
        assert_eq!(cut.verify(&good, false), Err(Damage::Uncut(301)));
    }
}
