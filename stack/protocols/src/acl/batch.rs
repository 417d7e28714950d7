//! The 5-tuples of a batch of packets of one IP version, stored as one array for each field.

use std::net::IpAddr;

use super::rule::{Details, FIELDS, NO_PORT, Tuple, UNKNOWN_PORT, UNKNOWN_PROTOCOL};
use crate::boundary::device::Frame;
use crate::net::ip::{self, IPV4_HEADER};
use crate::net::transit::{EXTENSIONS, Transit, protocol_has_ports};
use crate::net::{ETHERNET_HEADER, ETHERTYPE_IPV4};
use crate::util::range_map::BATCH;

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
    narrow: [[u32; BATCH]; FIELDS],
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
        let (narrow, wide) = ([[0; _]; _], [[0; _]; _]);
        Self { narrow, wide, details: [None; _], positions: [0; _], count: 0, is_ipv6, reads }
    }

    pub(super) fn clear(&mut self) {
        self.count = 0;
    }

    /// Fills an empty IPv4 batch from the start of `frames`, for as long as they have ports, and no
    /// tags, options or fragments. Returns how many it has taken. This is [`Self::push`] made quick.
    #[inline(never)]
    pub(super) fn fill_with_plain_ipv4(&mut self, frames: &[impl Frame]) -> usize {
        const TCP_FLAGS: usize = IPV4_HEADER + TCP_FLAGS_AT;
        let (reads, mut count) = (self.reads, 0);
        for (index, frame) in (0..BATCH).zip(frames) {
            let Some(frame) = frame.head().first_chunk::<{ ETHERNET_HEADER + TCP_FLAGS + 1 }>()
            else {
                break;
            };
            let (ethernet, ip) = frame.split_at(ETHERNET_HEADER);
            let half = |at: usize| u32::from(u16::from_be_bytes([ip[at], ip[at + 1]]));
            let word = |at: usize| u32::from_be_bytes([ip[at], ip[at + 1], ip[at + 2], ip[at + 3]]);
            let (length, protocol, ports) = (half(2) as usize, ip[9], word(IPV4_HEADER));
            let is_plain = ethernet[12..] == ETHERTYPE_IPV4.to_be_bytes()
                && ip[0] == 0x45
                && half(6) & 0x3fff == 0
                && length >= IPV4_HEADER + size_of_val(&ports)
                && protocol_has_ports(protocol);
            if !is_plain {
                break;
            }
            let fields = [word(12), word(16), ports >> 16, ports & 0xffff, protocol.into()];
            if reads.any() {
                let needs_flags = reads.tcp_flags && protocol == ip::TCP;
                if needs_flags && length <= TCP_FLAGS {
                    break;
                }
                self.details[index] = needs_flags.then_some([ip[TCP_FLAGS], 0]);
            }
            self.narrow.iter_mut().zip(fields).for_each(|(lanes, field)| lanes[index] = field);
            (self.positions[index], count) = (index as u8, index + 1);
        }
        self.count = count;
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

    pub(super) fn narrow(&self, field: usize) -> &[u32] {
        &self.narrow[field][..self.count]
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
    use super::*;
    use crate::boundary::device::Device;
    use crate::net::memory_device::MemoryDevice;

    fn damaged_frame(random: &mut fastrand::Rng) -> Vec<u8> {
        let mut frame: Vec<_> = (0..random.usize(46..70)).map(|_| random.u8(..)).collect();
        let protocol = random.choice([ip::TCP, ip::TCP, ip::UDP, ip::SCTP, ip::ICMP]).unwrap();
        let length = random.u8(22..60);
        frame[12..24].copy_from_slice(&[8, 0, 0x45, 0, 0, length, 0, 0, 0x40, 0, 64, protocol]);
        if random.u8(..4) == 0 {
            frame[random.usize(12..24)] ^= 1 << random.u8(..8);
        }
        frame
    }

    #[test]
    fn plain_packets_give_the_same_fields_by_either_way_in() {
        let (random, device) = (&mut fastrand::Rng::with_seed(4), &mut MemoryDevice::default());
        let mut total = 0;
        for _ in 0..20_000 {
            let frames = [(); 4].map(|()| {
                let (bytes, mut frame) = (damaged_frame(random), device.allocate(0).unwrap());
                device.append(&mut frame, bytes.len()).unwrap().copy_from_slice(&bytes);
                frame
            });
            let reads = Reads { tcp_flags: random.bool(), icmp_types: random.bool() };
            let [mut quick, mut general] = [(); 2].map(|()| Batch::new(false, reads));
            let count = quick.fill_with_plain_ipv4(&frames);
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
