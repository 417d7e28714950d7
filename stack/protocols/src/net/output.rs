//! The output path: builds frames, and passes them to a port, to loopback or to a neighbour's
//! queue.

use std::net::IpAddr;

use fastsock_session::{MtuDiscovery, Options, Protocol, SendRules};

use super::ip::{self, IPV4_HEADER, IPV6_HEADER};
use super::memory_device::MemoryDevice;
use super::routes::Path;
use super::{ETHERNET_HEADER, ETHERTYPE_IPV4, ETHERTYPE_IPV6, Io};
use crate::boundary::device::{Device, Frame, Offloads, TransmitOffload};
use crate::counters::Counter;
use crate::host_config::Mac;
use crate::net::flow::Purpose;
use crate::util::checksum::Sum;

/// Senders that can wait do so until a port has room for this many frames: 64 KiB at 1,500 bytes
/// each.
const MIN_TX_ROOM: usize = 48;
const DEFAULT_HOP_LIMIT: u8 = 64;
const DONT_FRAGMENT: u32 = 0x4000;
const FRAGMENT_HEADER: usize = 8;

/// Space for all the headers of a frame.
pub(crate) type Headers = [u8; 128];

/// The IP header fields that a socket can set. Zero selects the stack's default.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct IpHeaderFields {
    pub hop_limit: u8,
    pub traffic_class: u8,
}

impl From<&Options> for IpHeaderFields {
    fn from(options: &Options) -> Self {
        Self { hop_limit: options.hop_limit, traffic_class: options.traffic_class }
    }
}

/// The port, MAC addresses and offloads for outgoing frames, once the next hop is resolved.
pub(crate) struct Egress {
    pub port: u16,
    pub source: Mac,
    pub destination: Mac,
    pub offloads: Offloads,
}

/// A packet that can write itself to any [`Device`], as one frame or several.
pub(crate) trait Emit {
    /// Builds and sends the frames. Returns `None` if buffers ran out.
    fn emit<D: Device>(&self, device: &mut D, egress: &Egress) -> Option<()>;
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct IpHeader {
    pub source: IpAddr,
    pub destination: IpAddr,
    pub protocol: u8,
    pub marks: IpHeaderFields,
}

impl IpHeader {
    /// Writes the Ethernet and IP headers, but for the length, which [`set_length`] fills in. For IPv4,
    /// returns the sum of the IP header.
    #[inline(always)]
    pub(crate) fn write(&self, frame: &mut [u8], egress: &Egress) -> Option<Sum> {
        let IpHeaderFields { hop_limit, traffic_class } = self.marks;
        let hop_limit = if hop_limit == 0 { DEFAULT_HOP_LIMIT } else { hop_limit };
        if let (IpAddr::V4(source), IpAddr::V4(destination)) = (self.source, self.destination) {
            let (ethernet, ip) =
                frame[..ETHERNET_HEADER + IPV4_HEADER].split_at_mut(ETHERNET_HEADER);
            write_ethernet(ethernet, egress, ETHERTYPE_IPV4);
            // RFC 6864: with Don't Fragment set, the identification may stay 0.
            let first = 0x4500_0000 | u32::from(traffic_class) << 16;
            let third = u32::from(hop_limit) << 24 | u32::from(self.protocol) << 16;
            let words = [first, DONT_FRAGMENT, third, source.to_bits(), destination.to_bits()];
            return Some(Sum::writing(ip, words));
        }
        let (ethernet, ip) = frame[..ETHERNET_HEADER + IPV6_HEADER].split_at_mut(ETHERNET_HEADER);
        write_ethernet(ethernet, egress, ETHERTYPE_IPV6);
        let (first, second) = (0x60 | traffic_class >> 4, traffic_class << 4);
        ip[..8].copy_from_slice(&[first, second, 0, 0, 0, 0, self.protocol, hop_limit]);
        ip[8..24].copy_from_slice(&ip::bits(self.source).to_be_bytes());
        ip[24..].copy_from_slice(&ip::bits(self.destination).to_be_bytes());
        None
    }

    /// The sum of the pseudo-header, without its length field.
    #[inline]
    pub(crate) fn pseudo_header(&self) -> Sum {
        Sum::pseudo_header(self.source, self.destination, self.protocol)
    }

    pub(crate) fn offload(
        &self,
        transport_header: usize,
        segment_size: Option<u16>,
    ) -> TransmitOffload {
        TransmitOffload {
            protocol: if self.protocol == ip::TCP { Protocol::Tcp } else { Protocol::Udp },
            ipv6: self.source.is_ipv6(),
            ip_header_len: ip::header_len(self.source) as u8,
            transport_header_len: transport_header as u8,
            segment_size,
        }
    }
}

#[inline]
pub(crate) fn write_ethernet(header: &mut [u8], egress: &Egress, ethertype: u16) {
    header[..6].copy_from_slice(&egress.destination);
    header[6..12].copy_from_slice(&egress.source);
    header[12..ETHERNET_HEADER].copy_from_slice(&ethertype.to_be_bytes());
}

/// Completes a frame's IP header. `ipv4` is the sum of that header so far, or `None` for IPv6.
#[inline]
pub(crate) fn set_length(frame: &mut [u8], payload: usize, ipv4: Option<Sum>) {
    let ip = &mut frame[ETHERNET_HEADER..ETHERNET_HEADER + IPV4_HEADER];
    match ipv4 {
        Some(sum) => {
            let total = (IPV4_HEADER + payload) as u16;
            ip[2..4].copy_from_slice(&total.to_be_bytes());
            ip[10..12].copy_from_slice(&(sum + Sum::field(total.into())).checksum());
        }
        None => ip[4..6].copy_from_slice(&(payload as u16).to_be_bytes()),
    }
}

/// Builds a frame from `headers` and `body`. Also returns the sum of `body`, which costs nothing
/// extra during the copy.
#[inline(always)]
pub(crate) fn build<D: Device>(
    device: &mut D,
    port: u16,
    headers: &[u8],
    body: &[u8],
) -> Option<(D::Frame, Sum)> {
    let copy = |at: usize, into: &mut [u8]| Sum::copying(into, &body[at..at + into.len()]);
    let (mut frame, sum) = build_with(device, port, headers.len(), body.len(), copy)?;
    frame.head_mut()[..headers.len()].copy_from_slice(headers);
    Some((frame, sum))
}

/// Like [`build`], for a body of `length` bytes, and with the headers left for the caller to write.
/// `copy` fills a slice with the body's bytes from the given offset, and returns their sum.
#[inline(always)]
pub(crate) fn build_with<D: Device>(
    device: &mut D,
    port: u16,
    headers_len: usize,
    length: usize,
    mut copy: impl FnMut(usize, &mut [u8]) -> Sum,
) -> Option<(D::Frame, Sum)> {
    let mut frame = device.allocate_with(port, headers_len + length)?;
    let mut part = &mut frame.head_mut()[headers_len..];
    let (mut done, mut sum) = (0, Sum::default());
    while done < length {
        sum = sum + copy(done, part).at(done);
        done += part.len();
        if done == length {
            break;
        }
        part = device.append(&mut frame, length - done)?;
    }
    Some((frame, sum))
}

/// A UDP or ICMP packet, which is fragmented if necessary.
struct Datagram<'a> {
    ip: IpHeader,
    /// The transport header, with zeros for its checksum.
    head: [u8; 8],
    body: &'a [u8],
    mtu: usize,
    /// The IP identification. Set if we or a router may have to fragment the packet.
    fragment_id: Option<u32>,
}

impl Datagram<'_> {
    fn is_too_big(&self) -> bool {
        ip::header_len(self.ip.source) + self.head.len() + self.body.len() > self.mtu
    }

    /// `body` gives the sum of the body.
    #[inline(always)]
    fn checksummed_head(&self, offloaded: bool, body: impl Fn() -> Sum) -> [u8; 8] {
        let length = self.head.len() + self.body.len();
        let pseudo_header = self.ip.pseudo_header() + Sum::field(length as u32);
        let contents = || Sum::of_header(&self.head) + body();
        let (at, checksum) = match self.ip.protocol {
            ip::UDP if offloaded => (6, pseudo_header.partial()),
            ip::UDP => match (pseudo_header + contents()).checksum() {
                // RFC 768: zero would mean that there is no checksum.
                [0, 0] => (6, [0xff; 2]),
                checksum => (6, checksum),
            },
            ip::ICMP => (2, contents().checksum()),
            _ => (2, (pseudo_header + contents()).checksum()),
        };
        // A store of two bytes would stall the copy of all eight.
        let checksum = u64::from(u16::from_le_bytes(checksum)) << (8 * at);
        (u64::from_le_bytes(self.head) | checksum).to_le_bytes()
    }

    /// Adds the fragment fields to `headers`, and returns where the headers now end.
    fn write_fragment(&self, headers: &mut Headers, id: u32, offset: usize, more: bool) -> usize {
        let ip = &mut headers[ETHERNET_HEADER..];
        if self.ip.source.is_ipv4() {
            ip[4..6].copy_from_slice(&(id as u16).to_be_bytes());
            ip[6..8].copy_from_slice(&((offset / 8) as u16 | u16::from(more) << 13).to_be_bytes());
            return ETHERNET_HEADER + IPV4_HEADER;
        }
        (ip[6], ip[40]) = (ip::FRAGMENT, self.ip.protocol);
        ip[42..44].copy_from_slice(&(offset as u16 | u16::from(more)).to_be_bytes());
        ip[44..48].copy_from_slice(&id.to_be_bytes());
        ETHERNET_HEADER + IPV6_HEADER + FRAGMENT_HEADER
    }
}

impl Emit for Datagram<'_> {
    #[inline(always)]
    fn emit<D: Device>(&self, device: &mut D, egress: &Egress) -> Option<()> {
        match self.fragment_id {
            None => self.emit_whole(device, egress),
            Some(id) => self.emit_fragments(device, egress, id),
        }
    }
}

impl Datagram<'_> {
    #[inline(always)]
    fn emit_whole<D: Device>(&self, device: &mut D, egress: &Egress) -> Option<()> {
        let (head_at, body) = (ETHERNET_HEADER + ip::header_len(self.ip.source), self.body);
        let copy = |at: usize, into: &mut [u8]| Sum::copying(into, &body[at..at + into.len()]);
        let (mut frame, body_sum) =
            build_with(device, egress.port, head_at + self.head.len(), body.len(), copy)?;
        let offloaded = egress.offloads.udp_checksum && self.ip.protocol == ip::UDP;
        let (headers, head) = (frame.head_mut(), self.checksummed_head(offloaded, || body_sum));
        let ipv4 = self.ip.write(headers, egress);
        set_length(headers, head.len() + body.len(), ipv4);
        headers[head_at..][..head.len()].copy_from_slice(&head);
        if offloaded {
            frame.request(self.ip.offload(head.len(), None));
        }
        device.send(egress.port, frame);
        Some(())
    }

    /// Sends a packet that may be fragmented, in one frame if that is enough.
    #[inline(never)]
    fn emit_fragments<D: Device>(&self, device: &mut D, egress: &Egress, id: u32) -> Option<()> {
        let (is_ipv4, ip_header) = (self.ip.source.is_ipv4(), ip::header_len(self.ip.source));
        let overhead = ip_header + if is_ipv4 { 0 } else { FRAGMENT_HEADER };
        let must_fragment = self.is_too_big();
        let fragment_size = if must_fragment {
            (self.mtu.saturating_sub(overhead) & !7).max(8)
        } else {
            usize::MAX
        };
        let offloaded =
            egress.offloads.udp_checksum && self.ip.protocol == ip::UDP && !must_fragment;
        let head = self.checksummed_head(offloaded, || Sum::of(self.body));
        let length = head.len() + self.body.len();
        for offset in (0..length).step_by(fragment_size) {
            let (mut headers, end): (Headers, _) =
                ([0; _], offset.saturating_add(fragment_size).min(length));
            let ipv4 = self.ip.write(&mut headers, egress);
            let mut at = self.write_fragment(&mut headers, id, offset, end < length);
            let ipv4 = ipv4.map(|_| Sum::of(&headers[ETHERNET_HEADER..at]));
            set_length(&mut headers, at - ETHERNET_HEADER - ip_header + end - offset, ipv4);
            if offset == 0 {
                headers[at..at + head.len()].copy_from_slice(&head);
                at += head.len();
            }
            let body = &self.body[offset.saturating_sub(head.len())..end - head.len()];
            let (mut frame, _) = build(device, egress.port, &headers[..at], body)?;
            if offloaded {
                frame.request(self.ip.offload(head.len(), None));
            }
            device.send(egress.port, frame);
        }
        Some(())
    }
}

/// A UDP packet as one frame with blank MAC addresses, which is what a transmit timestamp quotes.
pub(crate) fn quote_datagram(ip: IpHeader, head: [u8; 8], body: &[u8]) -> Vec<u8> {
    let egress =
        Egress { port: 0, source: [0; 6], destination: [0; 6], offloads: Offloads::default() };
    let mut memory = MemoryDevice::default();
    Datagram { ip, head, body, mtu: usize::MAX, fragment_id: None }.emit(&mut memory, &egress);
    memory.frames.first().map_or(Vec::new(), |frame| frame.head().to_vec())
}

impl<D: Device> Io<'_, D> {
    #[inline(always)]
    pub(crate) fn has_room(&mut self, path: &Path) -> bool {
        let room = match path.port {
            Some(port) => self.device.room(port),
            None => self.net.loopback.room(0),
        };
        room >= MIN_TX_ROOM
    }

    /// Sends a UDP or ICMP packet. `head` is its header, with zeros for the checksum.
    pub(crate) fn send_datagram(&mut self, path: &Path, ip: IpHeader, head: [u8; 8], body: &[u8]) {
        let _may_be_fragmented = self.send_by_rules(path, ip, head, body, &SendRules::default());
    }

    /// Like `send_datagram`. If the packet is too long and may not be fragmented, the error is the MTU.
    #[inline]
    pub(crate) fn send_by_rules(
        &mut self,
        path: &Path,
        ip: IpHeader,
        head: [u8; 8],
        body: &[u8],
        rules: &SendRules,
    ) -> Result<(), u32> {
        /// RFC 791: every path carries this much. Longer packets are sent without Don't Fragment.
        const SAFE_IPV4_BODY: usize = 576 - IPV4_HEADER - 8;
        let mtu = self.net.datagram_mtu(self.now, path, ip.destination, rules);
        let mut datagram = Datagram { ip, head, body, mtu: mtu as usize, fragment_id: None };
        if datagram.is_too_big() && !rules.discovery.may_fragment() {
            return Err(mtu);
        }
        let may_be_fragmented = match rules.discovery {
            // A router's real MTU may be below the minimum that reported MTUs are raised to.
            MtuDiscovery::Want => body.len() > SAFE_IPV4_BODY || mtu < path.mtu,
            MtuDiscovery::Do | MtuDiscovery::Probe => false,
            MtuDiscovery::Dont | MtuDiscovery::Interface | MtuDiscovery::Omit => true,
        };
        if datagram.is_too_big() || (ip.source.is_ipv4() && may_be_fragmented) {
            // A counter does not repeat soon, and a secret offset for each destination hides it
            // from other peers.
            self.net.fragment_id_counter = self.net.fragment_id_counter.wrapping_add(1);
            let start = self.net.secret.hash(Purpose::Fragment, ip.destination);
            datagram.fragment_id = Some(start.wrapping_add(self.net.fragment_id_counter));
        }
        self.transmit(path, &datagram);
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn transmit(&mut self, path: &Path, packet: &impl Emit) {
        let Some(port) = path.port else { return self.loop_back(packet) };
        let Some(destination) = self.resolve(port, path) else {
            return self.queue_until_resolved(port, path, packet);
        };
        let of_port = &self.net.ports[usize::from(port)].offloads;
        let offloads = if path.source.is_ipv4() { of_port.ipv4 } else { of_port.ipv6 };
        let egress = Egress { offloads, ..self.egress(port, destination) };
        if packet.emit(self.device, &egress).is_none() {
            self.count(Counter::NoBuffer);
        }
    }

    /// Sends a complete frame as it is.
    pub(crate) fn send_frame(&mut self, port: u16, bytes: &[u8]) {
        let (ethernet, body) = bytes.split_at(ETHERNET_HEADER);
        match build(self.device, port, ethernet, body) {
            Some((frame, _)) => self.device.send(port, frame),
            None => self.count(Counter::NoBuffer),
        }
    }

    /// An egress that uses no offloads.
    #[inline]
    pub(crate) fn egress(&self, port: u16, destination: Mac) -> Egress {
        let config = &self.net.ports[usize::from(port)];
        Egress { port, source: config.mac, destination, offloads: Offloads::default() }
    }

    #[inline(never)]
    fn loop_back(&mut self, packet: &impl Emit) {
        let offloads = Offloads { tcp_checksum: true, udp_checksum: true, ..Offloads::default() };
        let egress = Egress { port: 0, source: [0; 6], destination: [0; 6], offloads };
        packet.emit(&mut self.net.loopback, &egress);
        let overflows = std::mem::take(&mut self.net.loopback.overflows);
        self.net.counters.add(Counter::LoopbackFull, overflows);
    }

    #[cold]
    fn queue_until_resolved(&mut self, port: u16, path: &Path, packet: &impl Emit) {
        let egress = self.egress(port, [0; 6]);
        let mut pending = MemoryDevice::default();
        packet.emit(&mut pending, &egress);
        self.queue_for_neighbor(port, path, pending.frames);
    }
}
