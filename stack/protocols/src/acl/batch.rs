//! The 5-tuples of a batch of packets of one IP version, stored as one array for each field.

use std::net::IpAddr;

use fearless_simd::prelude::*;

use super::rule::{Details, FIELDS, NO_PORT, Tuple, UNKNOWN_PORT, UNKNOWN_PROTOCOL};
use crate::boundary::device::Frame;
use crate::net::ip::{self, IPV4_HEADER};
use crate::net::transit::{EXTENSIONS, Transit, protocol_has_ports};
use crate::net::{ETHERNET_HEADER, ETHERTYPE_IPV4};
use crate::util::range_map::BATCH;
use crate::util::simd::{GROUP, Lanes, Words, columns, groups, row};

const TCP_FLAGS_AT: usize = 13;

/// Which protocols' [`Details`] the rules test.
#[derive(Clone, Copy)]
pub(super) struct Reads {
    pub tcp_flags: bool,
    pub icmp_types: bool,
}

impl Reads {
    #[inline(always)]
    pub(super) fn any(self) -> bool {
        self.tcp_flags | self.icmp_types
    }
}

pub(super) struct Batch {
    /// The fields that fit 32 bits, which is all but IPv6 addresses. Those are in `wide`.
    narrow: [Lanes; FIELDS],
    wide: [[u128; BATCH]; 2],
    /// Filled in only as far as `reads` says.
    details: [Option<Details>; BATCH],
    /// Each packet's index among the frames that are being filtered.
    positions: [u8; BATCH],
    count: usize,
    is_ipv6: bool,
    reads: Reads,
}

impl Batch {
    pub(super) fn new(is_ipv6: bool, reads: Reads) -> Self {
        let (narrow, wide) = ([Lanes::ZERO; _], [[0; _]; _]);
        Self { narrow, wide, details: [None; _], positions: [0; _], count: 0, is_ipv6, reads }
    }

    pub(super) fn clear(&mut self) {
        self.count = 0;
    }

    /// Fills an empty IPv4 batch from the start of `frames`, for as long as they are TCP or UDP, and have no
    /// tags, options or fragments. Returns how many it has taken. This is [`Self::push`] made quick.
    #[inline(always)]
    pub(super) fn fill_with_plain_ipv4(&mut self, simd: impl Simd, frames: &[impl Frame]) -> usize {
        /// The frame up to TCP's flags, of which the vectors take the 32 bytes that end with the ports.
        type Front = [u8; ETHERNET_HEADER + IPV4_HEADER + TCP_FLAGS_AT + 1];
        const FIRST_BYTE: usize = ETHERNET_HEADER + IPV4_HEADER + 4 - 32;
        let mut count = 0;
        for (group, frames) in groups(BATCH).zip(frames.chunks(GROUP)) {
            let mut fronts: [&Front; GROUP] = [&[0; _]; _];
            for (front, frame) in fronts.iter_mut().zip(frames) {
                *front = frame.head().first_chunk().unwrap_or(front);
            }
            let [_, ethertype, version, id, ttl, source, destination, ports] = columns(
                #[inline(always)]
                |lane| row(simd, fronts[lane], FIRST_BYTE),
            );
            let (length, protocol, ports) =
                (version.swap_bytes() & 0xffff, (ttl >> 8) & 0xff, ports.swap_bytes());
            let is_tcp = protocol.simd_eq(u32::from(ip::TCP));
            let must_be_zero = ((ethertype >> 16) ^ u32::from(ETHERTYPE_IPV4.swap_bytes()))
                | ((version & 0xff) ^ 0x45)
                | (id.swap_bytes() & 0x3fff);
            let mut is_plain = must_be_zero.simd_eq(0)
                & length.simd_ge(IPV4_HEADER as u32 + 4)
                & (is_tcp | protocol.simd_eq(u32::from(ip::UDP)));
            if self.reads.tcp_flags {
                is_plain &= !is_tcp | length.simd_gt((IPV4_HEADER + TCP_FLAGS_AT) as u32);
            }
            if self.reads.any() {
                let has_flags = if self.reads.tcp_flags { is_tcp.to_bitmask() } else { 0 };
                for (lane, [.., flags]) in fronts.into_iter().enumerate() {
                    self.details[group * GROUP + lane] =
                        (has_flags >> lane & 1 != 0).then_some([*flags, 0]);
                }
            }
            let fields: [Words<_>; _] = [
                source.swap_bytes(),
                destination.swap_bytes(),
                ports >> 16,
                ports & 0xffff,
                protocol,
            ];
            for (lanes, field) in self.narrow.iter_mut().zip(fields) {
                lanes.store(group, field);
            }
            let plain = is_plain.to_bitmask().trailing_ones() as usize;
            count += plain;
            if plain < GROUP {
                break;
            }
        }
        (self.positions, self.count) = (std::array::from_fn(|index| index as u8), count);
        count
    }

    /// Adds a packet. Returns `None` if it is truncated before the ports, flags or type that the
    /// rules need.
    #[inline(always)]
    pub(super) fn push(&mut self, position: usize, packet: &Transit) -> Option<()> {
        let (ports, protocol) = match packet.transport {
            Some(_) if packet.has_ports() => {
                (packet.ports()?.map(u32::from), packet.protocol.into())
            }
            Some(_) => ([NO_PORT; 2], packet.protocol.into()),
            None => later_fragment_fields(packet.protocol, self.is_ipv6),
        };
        let index = self.count % BATCH;
        if self.reads.any() {
            self.details[index] = match (packet.transport, packet.protocol) {
                (Some(tcp), ip::TCP) if self.reads.tcp_flags => Some([*tcp.get(TCP_FLAGS_AT)?, 0]),
                (Some(icmp), ip::ICMP | ip::ICMPV6) if self.reads.icmp_types => {
                    Some(*icmp.first_chunk()?)
                }
                _ => None,
            };
        }
        for (field, address) in [packet.source, packet.destination].into_iter().enumerate() {
            match address {
                IpAddr::V4(address) => self.narrow[field][index] = address.to_bits(),
                IpAddr::V6(address) => self.wide[field][index] = address.to_bits(),
            }
            self.narrow[2 + field][index] = ports[field];
        }
        self.narrow[4][index] = protocol;
        (self.positions[index], self.count) = (position as u8, index + 1);
        Some(())
    }

    pub(super) fn positions(&self) -> &[u8] {
        &self.positions[..self.count]
    }

    pub(super) fn narrow(&self, field: usize) -> &Lanes {
        &self.narrow[field]
    }

    pub(super) fn wide(&self, field: usize) -> &[u128] {
        &self.wide[field][..self.count]
    }

    pub(super) fn details(&self, index: usize) -> Option<Details> {
        self.details[index]
    }

    pub(super) fn tuple(&self, index: usize) -> Tuple {
        std::array::from_fn(|field| match self.wide.get(field).filter(|_| self.is_ipv6) {
            Some(addresses) => addresses[index],
            None => self.narrow[field][index].into(),
        })
    }
}

/// The ports and protocol to match a non-first fragment with. In IPv6, `protocol` is only the
/// header after the fragment header, so it may be another extension header.
#[cold]
fn later_fragment_fields(protocol: u8, is_ipv6: bool) -> ([u32; 2], u32) {
    if is_ipv6 && EXTENSIONS.contains(&protocol) {
        return ([UNKNOWN_PORT; 2], UNKNOWN_PROTOCOL);
    }
    ([if protocol_has_ports(protocol) { UNKNOWN_PORT } else { NO_PORT }; 2], protocol.into())
}

#[cfg(test)]
mod tests {
    use fearless_simd::dispatch;

    use super::*;
    use crate::boundary::device::Device;
    use crate::net::memory_device::MemoryDevice;
    use crate::util::simd::levels;

    fn damaged_frame(random: &mut fastrand::Rng) -> Vec<u8> {
        let is_sound = random.u8(..16) > 0;
        let size = random.usize(if is_sound { 48..70 } else { 46..70 });
        let mut frame: Vec<_> = (0..size).map(|_| random.u8(..)).collect();
        let protocols = [ip::TCP, ip::UDP, ip::SCTP, ip::ICMP];
        let protocol = protocols[random.usize(..if is_sound { 2 } else { 4 })];
        let length = random.u8(if is_sound { 34..60 } else { 22..60 });
        frame[12..24].copy_from_slice(&[8, 0, 0x45, 0, 0, length, 0, 0, 0x40, 0, 64, protocol]);
        if !is_sound && random.bool() {
            frame[random.usize(12..24)] ^= 1 << random.u8(..8);
        }
        frame
    }

    #[test]
    fn plain_packets_give_the_same_fields_by_either_way_in() {
        let (random, device) = (&mut fastrand::Rng::with_seed(4), &mut MemoryDevice::default());
        let mut total = 0;
        for level in levels().flat_map(|level| [level; 500]) {
            let frames = (0..random.usize(..=BATCH)).map(|_| {
                let (bytes, mut frame) = (damaged_frame(random), device.allocate(0).unwrap());
                device.append(&mut frame, bytes.len()).unwrap().copy_from_slice(&bytes);
                frame
            });
            let frames: Vec<_> = frames.collect();
            let reads = Reads { tcp_flags: random.bool(), icmp_types: random.bool() };
            let [mut quick, mut general] = [(); 2].map(|()| Batch::new(false, reads));
            let count = dispatch!(level, simd => quick.fill_with_plain_ipv4(simd, &frames));
            for (index, frame) in frames[..count].iter().enumerate() {
                let (ethernet, packet) = frame.head().split_at(ETHERNET_HEADER);
                let packet = Transit::parse_v4(packet).unwrap();
                assert!(ethernet[12..] == [8, 0] && !packet.is_fragment);
                general.push(index, &packet).unwrap();
                let fields = |it: &Batch| (it.tuple(index), it.details(index));
                assert_eq!(fields(&quick), fields(&general), "{:02x?}", frame.head());
            }
            assert_eq!(quick.positions(), general.positions());
            total += count;
        }
        assert!(total > 10_000, "{total}");
    }
}
