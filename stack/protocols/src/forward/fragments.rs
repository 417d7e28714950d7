//! Sends a copy of a forwarded packet, fragmenting it if it is IPv4 and exceeds the MTU (RFC 791
//! §3.2).

use crate::boundary::device::Device;
use crate::net::ip::{IPV4_HEADER, IPV6_HEADER};
use crate::net::output::{Egress, Emit, Headers, build, write_ethernet};
use crate::net::{ETHERNET_HEADER, ETHERTYPE_IPV4, ETHERTYPE_IPV6};
use crate::util::checksum::Sum;

const MORE_FRAGMENTS: u16 = 0x2000;
const OFFSET: u16 = 0x1fff;
const END_OF_OPTIONS: u8 = 0;
const NO_OPERATION: u8 = 1;
/// An option whose type has this bit is copied into every fragment.
const COPIED: u8 = 0x80;

/// A validated packet whose TTL or hop limit allows it to be forwarded.
pub(super) struct ForwardedPacket<'a> {
    pub packet: &'a [u8],
    pub mtu: usize,
}

impl ForwardedPacket<'_> {
    /// Whether an IPv4 packet ends within the 65,535 bytes of a datagram, so that the offsets of
    /// its fragments cannot overflow.
    pub(super) fn has_room_for_offsets(&self) -> bool {
        usize::from(self.fragment_field() & OFFSET) * 8 + self.packet.len() <= u16::MAX.into()
    }

    fn fragment_field(&self) -> u16 {
        u16::from_be_bytes([self.packet[6], self.packet[7]])
    }

    fn emit_ipv6<D: Device>(&self, device: &mut D, egress: &Egress) -> Option<()> {
        let mut headers = [0; ETHERNET_HEADER + IPV6_HEADER];
        let (header, payload) = self.packet.split_at(IPV6_HEADER);
        write_ethernet(&mut headers, egress, ETHERTYPE_IPV6);
        headers[ETHERNET_HEADER..].copy_from_slice(header);
        headers[ETHERNET_HEADER + 7] -= 1;
        let (frame, _) = build(device, egress.port, &headers, payload)?;
        device.send(egress.port, frame);
        Some(())
    }

    fn emit_ipv4<D: Device>(&self, device: &mut D, egress: &Egress) -> Option<()> {
        let (header, payload) = self.packet.split_at(usize::from(self.packet[0] & 0xf) * 4);
        let (mut header, mut done) = (header.to_vec(), 0);
        header[8] -= 1;
        loop {
            let (room, left) = (self.mtu - header.len(), payload.len() - done);
            let size = if left <= room { left } else { room & !7 };
            let more = if size < left { MORE_FRAGMENTS } else { 0 };
            let field = (self.fragment_field() + (done / 8) as u16) | more;
            let total = (header.len() + size) as u16;
            header[2..4].copy_from_slice(&total.to_be_bytes());
            header[6..8].copy_from_slice(&field.to_be_bytes());
            send_ipv4(device, egress, &mut header, &payload[done..done + size])?;
            done += size;
            if done == payload.len() {
                return Some(());
            }
            header.truncate(IPV4_HEADER);
            header
                .extend(options(self.packet).flatten().filter(|it| it[0] & COPIED != 0).flatten());
            header.resize(header.len().next_multiple_of(4), END_OF_OPTIONS);
            header[0] = 0x40 | (header.len() / 4) as u8;
        }
    }
}

impl Emit for ForwardedPacket<'_> {
    fn emit<D: Device>(&self, device: &mut D, egress: &Egress) -> Option<()> {
        match self.packet[0] >> 4 {
            4 => self.emit_ipv4(device, egress),
            _ => self.emit_ipv6(device, egress),
        }
    }
}

fn send_ipv4<D: Device>(
    device: &mut D,
    egress: &Egress,
    header: &mut [u8],
    data: &[u8],
) -> Option<()> {
    header[10..12].fill(0);
    let checksum = Sum::of(header).checksum();
    header[10..12].copy_from_slice(&checksum);
    let (mut headers, end): (Headers, _) = ([0; _], ETHERNET_HEADER + header.len());
    write_ethernet(&mut headers, egress, ETHERTYPE_IPV4);
    headers[ETHERNET_HEADER..end].copy_from_slice(header);
    let (frame, _) = build(device, egress.port, &headers[..end], data)?;
    device.send(egress.port, frame);
    Some(())
}

/// The options of a validated IPv4 packet. An option with an invalid length ends the iteration with
/// an error that holds its offset.
pub(super) fn options(packet: &[u8]) -> impl Iterator<Item = Result<&[u8], u8>> {
    let end = usize::from(packet[0] & 0xf) * 4;
    let mut rest = &packet[IPV4_HEADER..end];
    std::iter::from_fn(move || {
        let (offset, bytes) = (end - rest.len(), std::mem::take(&mut rest));
        let split = match bytes {
            [] | [END_OF_OPTIONS, ..] => return None,
            [NO_OPERATION, ..] => bytes.split_at_checked(1),
            [_, length @ 2..=u8::MAX, ..] => bytes.split_at_checked((*length).into()),
            _ => None,
        };
        let Some((option, after)) = split else { return Some(Err(offset as u8)) };
        rest = after;
        Some(Ok(option))
    })
}
