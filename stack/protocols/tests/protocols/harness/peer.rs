//! A scripted peer: it sends exactly what a test says, from `a`'s address to `b`.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use fastsock_protocols::host_config::{HostConfig, NeighborConfig, TcpEngine};
use fastsock_session::Options;
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    IpProtocol, IpRepr, Ipv4Packet, TcpControl, TcpPacket, TcpRepr, TcpSeqNumber, TcpTimestampRepr,
};

use super::wire::ip_packet;
use super::{Pair, SERVER, engine, mac};

pub(crate) const PEER: IpAddr = IpAddr::V4(Ipv4Addr::new(198, 18, 0, 1));
pub(crate) const HOST: IpAddr = IpAddr::V4(Ipv4Addr::new(198, 18, 0, 2));
pub(crate) const FIN: u8 = 0x01;
pub(crate) const SYN: u8 = 0x02;
pub(crate) const RST: u8 = 0x04;
pub(crate) const ACK: u8 = 0x10;
pub(crate) const ECE: u8 = 0x40;
pub(crate) const CWR: u8 = 0x80;
pub(crate) const MSS: usize = 1000;
/// Just below 2^32, so that the sequence numbers of every test wrap around.
const PEER_ISS: u32 = u32::MAX - 500;

/// A TCP segment. Sequence numbers count from each side's first byte of data, so a SYN's is -1.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Segment {
    pub flags: u8,
    pub seq: i32,
    pub ack: i32,
    pub window: u16,
    pub payload: Vec<u8>,
    pub sack: Vec<(i32, i32)>,
    /// The timestamp option: TSval and TSecr.
    pub stamp: Option<(u32, u32)>,
    /// The IP header's ECN field.
    pub ecn: u8,
}

pub(crate) fn ack(seq: i32, ack: i32) -> Segment {
    Segment { flags: ACK, seq, ack, window: 60_000, ..Segment::default() }
}

impl Segment {
    pub(crate) fn flags(self, flags: u8) -> Self {
        Self { flags, ..self }
    }

    pub(crate) fn window(self, window: u16) -> Self {
        Self { window, ..self }
    }

    pub(crate) fn data(self, payload: &[u8]) -> Self {
        Self { payload: payload.to_vec(), ..self }
    }

    pub(crate) fn sack(self, blocks: &[(i32, i32)]) -> Self {
        Self { sack: blocks.to_vec(), ..self }
    }

    pub(crate) fn stamp(self, value: u32, echo: u32) -> Self {
        Self { stamp: Some((value, echo)), ..self }
    }

    pub(crate) fn end(&self) -> i32 {
        self.seq + self.payload.len() as i32
    }
}

/// An Ethernet frame for `b`.
pub(crate) fn ip_frame(
    source: IpAddr,
    destination: IpAddr,
    protocol: IpProtocol,
    payload: &[u8],
) -> Vec<u8> {
    let ip = IpRepr::new(source.into(), destination.into(), protocol, payload.len(), 64);
    let mut header = vec![0; ip.header_len()];
    ip.emit(&mut header, &ChecksumCapabilities::default());
    let ethertype = if source.is_ipv4() { [0x08, 0x00] } else { [0x86, 0xdd] };
    [&mac(2)[..], &mac(1), &ethertype, &header, payload].concat()
}

/// `b` alone, with its frames captured. It knows the peer's Ethernet address.
pub(crate) fn lone_host() -> Pair {
    lone_host_with(|_| {})
}

pub(crate) fn lone_host_with(adjust: impl Fn(&mut HostConfig)) -> Pair {
    let addresses = [PEER, "fd00:18::1".parse().unwrap()];
    let neighbors = addresses.map(|address| NeighborConfig { address, mac: mac(1) });
    let mut net = Pair::with(0, |config| {
        config.neighbors = neighbors.to_vec();
        adjust(config);
    });
    net.captured = Some(Vec::new());
    net
}

impl Pair {
    pub(crate) fn take_captured(&mut self) -> Vec<Vec<u8>> {
        self.captured.replace(Vec::new()).unwrap()
    }
}

pub(crate) struct Peer {
    pub net: Pair,
    pub listener: usize,
    /// `b`'s session, once connected.
    pub session: usize,
    pub port: u16,
    /// The window scale to offer in the SYN.
    pub scale: Option<u8>,
    pub offers_sack: bool,
    pub host_iss: u32,
}

impl Peer {
    pub(crate) fn listening(options: Options) -> Self {
        Self::listening_on(engine(), options)
    }

    pub(crate) fn listening_on(engine: TcpEngine, options: Options) -> Self {
        Self::facing(lone_host_with(|config| config.tcp.engine = engine), options)
    }

    pub(crate) fn facing(mut net: Pair, options: Options) -> Self {
        net.b.options = options;
        let listener = net.b.listen(SERVER).unwrap();
        Self {
            net,
            listener,
            session: listener,
            port: 5000,
            scale: Some(0),
            offers_sack: false,
            host_iss: 0,
        }
    }

    pub(crate) fn connected(options: Options) -> Self {
        let mut peer = Self::listening(options);
        peer.connect();
        peer
    }

    pub(crate) fn connect(&mut self) {
        self.connect_with(ack(-1, 0).flags(SYN));
    }

    pub(crate) fn connect_with(&mut self, syn: Segment) {
        assert_eq!(self.send(syn)[0].flags & !ECE, SYN | ACK);
        assert_eq!(self.send(ack(0, 0)), []);
        self.session = self.net.b.accept(self.listener);
    }

    /// Sends a segment to `b`, and returns the immediate answers.
    pub(crate) fn send(&mut self, segment: Segment) -> Vec<Segment> {
        self.net.inject(&[self.frame(&segment)]);
        self.wait(Duration::ZERO)
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) -> Vec<Segment> {
        self.net.b.write(self.session, bytes);
        self.wait(Duration::ZERO)
    }

    /// Lets `span` pass, and returns the segments that `b` sends meanwhile.
    pub(crate) fn wait(&mut self, span: Duration) -> Vec<Segment> {
        self.net.run_for(span);
        self.net.take_captured().iter().filter_map(|frame| self.read(frame)).collect()
    }

    pub(crate) fn frame(&self, segment: &Segment) -> Vec<u8> {
        let is_syn = segment.flags & SYN != 0;
        let number =
            |iss: u32, offset: i32| TcpSeqNumber((iss as i32).wrapping_add(1).wrapping_add(offset));
        let edge = |offset: i32| number(self.host_iss, offset).0 as u32;
        // smoltcp cannot write SACK blocks into a SYN.
        let sack = if is_syn { &[] } else { segment.sack.as_slice() };
        let block = |&(left, right): &(i32, i32)| (edge(left), edge(right));
        let repr = TcpRepr {
            src_port: self.port,
            dst_port: 80,
            control: TcpControl::None,
            seq_number: number(PEER_ISS, segment.seq),
            ack_number: Some(number(self.host_iss, segment.ack)),
            window_len: segment.window,
            window_scale: self.scale.filter(|_| is_syn),
            max_seg_size: is_syn.then_some(MSS as u16),
            sack_permitted: is_syn && self.offers_sack,
            sack_ranges: [0, 1, 2].map(|index| sack.get(index).map(block)),
            timestamp: segment.stamp.map(|(value, echo)| TcpTimestampRepr::new(value, echo)),
            payload: &segment.payload,
        };
        let (mut tcp, from, to) = (vec![0; repr.buffer_len()], PEER.into(), HOST.into());
        repr.emit(
            &mut TcpPacket::new_unchecked(&mut tcp),
            &from,
            &to,
            &ChecksumCapabilities::ignored(),
        );
        tcp[13] = segment.flags;
        TcpPacket::new_unchecked(&mut tcp).fill_checksum(&from, &to);
        let mut frame = ip_frame(PEER, HOST, IpProtocol::Tcp, &tcp);
        let mut ip = Ipv4Packet::new_unchecked(&mut frame[14..]);
        ip.set_ecn(segment.ecn);
        ip.fill_checksum();
        frame
    }

    fn read(&mut self, frame: &[u8]) -> Option<Segment> {
        let (.., tcp) = ip_packet(frame).filter(|packet| packet.2 == IpProtocol::Tcp)?;
        let (flags, tcp) =
            (tcp[13] & (FIN | SYN | RST | ACK | ECE | CWR), TcpPacket::new_checked(tcp).unwrap());
        if tcp.syn() {
            self.host_iss = tcp.seq_number().0 as u32;
        }
        let offset =
            |number: TcpSeqNumber, iss: u32| number.0.wrapping_sub(iss as i32).wrapping_sub(1);
        let (seq, ack) =
            (offset(tcp.seq_number(), self.host_iss), offset(tcp.ack_number(), PEER_ISS));
        let options = tcp.options_summary().unwrap();
        let edge = |number: u32| offset(TcpSeqNumber(number as i32), PEER_ISS);
        let sack =
            options.sack_ranges.iter().flatten().map(|it| (edge(it.0), edge(it.1))).collect();
        let (window, payload, stamp) =
            (tcp.window_len(), tcp.payload().to_vec(), options.timestamp);
        Some(Segment { flags, seq, ack, window, payload, sack, stamp, ecn: frame[15] & 0x03 })
    }
}
