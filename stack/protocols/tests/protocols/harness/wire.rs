//! A port in memory. It does what a NIC's offloads do, and checks every frame that leaves.

use fastsock_protocols::boundary::device::{Device, Frame, TransmitOffload, Verified};
use fastsock_session::Protocol;
use smoltcp::wire::{IpAddress, IpProtocol, Ipv4Packet, Ipv6Packet, TcpPacket, UdpPacket};

/// The size of a buffer in a chain. It is odd, so that checksums meet breaks within a word.
const BUFFER: usize = 2047;
const ROOM: usize = 256;

#[derive(Default)]
pub(crate) struct Chain {
    buffers: Vec<Vec<u8>>,
    offload: Option<TransmitOffload>,
}

impl Chain {
    pub(crate) fn new(bytes: &[u8]) -> Self {
        Self { buffers: bytes.chunks(BUFFER).map(<[u8]>::to_vec).collect(), offload: None }
    }

    pub(crate) fn split(bytes: &[u8], at: usize) -> Self {
        Self { buffers: vec![bytes[..at].to_vec(), bytes[at..].to_vec()], offload: None }
    }

    pub(crate) fn bytes(&self) -> Vec<u8> {
        self.buffers.concat()
    }

    pub(crate) fn append(&mut self, wanted: usize) -> Option<&mut [u8]> {
        if self.buffers.last().is_none_or(|last| last.len() == BUFFER) {
            self.buffers.push(Vec::new());
        }
        let last = self.buffers.last_mut()?;
        let start = last.len();
        last.resize(BUFFER.min(start + wanted), 0xee);
        Some(&mut last[start..])
    }
}

impl Frame for Chain {
    fn head(&self) -> &[u8] {
        self.buffers.first().map_or(&[], Vec::as_slice)
    }

    fn head_mut(&mut self) -> &mut [u8] {
        self.buffers.first_mut().map_or(&mut [], Vec::as_mut_slice)
    }

    fn tail(&self) -> impl Iterator<Item = &[u8]> {
        self.buffers.iter().skip(1).map(Vec::as_slice)
    }

    fn verified(&self) -> Verified {
        Verified::default()
    }

    fn request(&mut self, offload: TransmitOffload) {
        self.offload = Some(offload);
    }
}

#[derive(Default)]
pub(crate) struct Port {
    pub mtu: usize,
    pub sent: Vec<Vec<u8>>,
    /// The number of frames sent with checksum offload, and with TSO.
    pub checksummed: usize,
    pub cut: usize,
}

impl Device for Port {
    type Frame = Chain;

    fn allocate(&mut self, _port: u16) -> Option<Chain> {
        Some(Chain::default())
    }

    fn append<'f>(&mut self, frame: &'f mut Chain, wanted: usize) -> Option<&'f mut [u8]> {
        frame.append(wanted)
    }

    fn room(&mut self, _port: u16) -> usize {
        ROOM.saturating_sub(self.sent.len())
    }

    fn send(&mut self, _port: u16, frame: Chain) {
        let (bytes, first) = (frame.bytes(), self.sent.len());
        match frame.offload {
            Some(offload) => self.finish(&bytes, offload),
            None => self.sent.push(bytes),
        }
        for frame in &self.sent[first..] {
            assert!(frame.len() <= 14 + self.mtu, "a frame of {} bytes", frame.len());
            check_checksums(frame);
        }
    }
}

impl Port {
    fn finish(&mut self, frame: &[u8], offload: TransmitOffload) {
        let transport = 14 + usize::from(offload.ip_header_len);
        let (headers, payload) =
            frame.split_at(transport + usize::from(offload.transport_header_len));
        let field = transport + if offload.protocol == Protocol::Tcp { 16 } else { 6 };
        let Some(size) = offload.segment_size.map(usize::from) else {
            self.checksummed += 1;
            return self.sent.push(with_checksum(frame.to_vec(), transport, field, 0));
        };
        self.cut += 1;
        for (index, part) in payload.chunks(size).enumerate() {
            let mut frame = [headers, part].concat();
            let length = frame.len() - transport;
            if offload.ipv6 {
                Ipv6Packet::new_unchecked(&mut frame[14..]).set_payload_len(length as u16);
            } else {
                let mut ip = Ipv4Packet::new_unchecked(&mut frame[14..]);
                assert_eq!(ip.checksum(), 0);
                ip.set_total_len(20 + length as u16);
                ip.fill_checksum();
            }
            let mut tcp = TcpPacket::new_unchecked(&mut frame[transport..]);
            tcp.set_seq_number(tcp.seq_number() + index * size);
            tcp.set_fin(tcp.fin() && (index + 1) * size >= payload.len());
            self.sent.push(with_checksum(frame, transport, field, length));
        }
    }
}

/// Fills in a checksum as hardware does: it sums from `start` on, including the field's old value.
fn with_checksum(mut frame: Vec<u8>, start: usize, field: usize, extra: usize) -> Vec<u8> {
    let word = |pair: &[u8]| usize::from(pair[0]) << 8 | usize::from(*pair.get(1).unwrap_or(&0));
    let sum = frame[start..].chunks(2).map(word).sum::<usize>() + extra;
    let checksum = !(((sum - 1) % 0xffff + 1) as u16);
    frame[field..field + 2].copy_from_slice(&checksum.to_be_bytes());
    frame
}

/// The addresses, protocol and payload of a frame that holds a whole IP packet.
pub(crate) fn ip_packet(frame: &[u8]) -> Option<(IpAddress, IpAddress, IpProtocol, &[u8])> {
    match frame[12..14] {
        [0x08, 0x00] => {
            let ip = Ipv4Packet::new_checked(&frame[14..]).unwrap();
            assert!(ip.verify_checksum());
            let parts =
                (ip.src_addr().into(), ip.dst_addr().into(), ip.next_header(), ip.payload());
            (!ip.more_frags() && ip.frag_offset() == 0).then_some(parts)
        }
        [0x86, 0xdd] => {
            let ip = Ipv6Packet::new_checked(&frame[14..]).unwrap();
            Some((ip.src_addr().into(), ip.dst_addr().into(), ip.next_header(), ip.payload()))
        }
        _ => None,
    }
}

/// Verifies the checksums with smoltcp's code, which shares nothing with ours.
fn check_checksums(frame: &[u8]) {
    use smoltcp::wire::{Icmpv4Packet, Icmpv6Packet};
    let is_good = match ip_packet(frame) {
        Some((from, to, IpProtocol::Tcp, tcp)) => {
            TcpPacket::new_unchecked(tcp).verify_checksum(&from, &to)
        }
        Some((from, to, IpProtocol::Udp, udp)) => {
            UdpPacket::new_unchecked(udp).verify_checksum(&from, &to)
        }
        Some((.., IpProtocol::Icmp, icmp)) => Icmpv4Packet::new_unchecked(icmp).verify_checksum(),
        Some((IpAddress::Ipv6(from), IpAddress::Ipv6(to), IpProtocol::Icmpv6, icmp)) => {
            Icmpv6Packet::new_unchecked(icmp).verify_checksum(&from, &to)
        }
        _ => true,
    };
    assert!(is_good, "bad checksum in {frame:02x?}");
}
