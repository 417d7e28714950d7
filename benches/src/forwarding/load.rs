//! The tables and frames that every forwarder is given.

use std::net::{IpAddr, Ipv4Addr};
use std::ops::Range;

use fastrand::Rng;
use fastsock_tests::{address_in, internet_table};
use ipnet::IpNet;
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{IpProtocol, IpRepr, TcpPacket, UdpPacket};

pub(super) const ROUTER_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
const SENDER_MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];
/// A frame's size counts the FCS, though no virtual device carries one.
const FCS: usize = 4;
/// `net_pcap` keeps each frame in a buffer, and l3fwd has at most 65,535 of those for a queue.
const MAX_FRAMES: usize = 60_000;

pub(super) struct Load {
    pub routes: Vec<IpNet>,
    /// How many next hops fastsock's routes are spread over. l3fwd has only one for each port.
    pub next_hops: u8,
    /// ACL rules in ClassBench's format, without the `@`. They all permit.
    pub rules: Vec<String>,
    pub frames: Vec<Vec<u8>>,
}

#[derive(Clone, Copy)]
struct Flow {
    addresses: [IpAddr; 2],
    ports: [u16; 2],
    protocol: IpProtocol,
}

impl Load {
    pub(super) fn few_routes(frame_size: usize) -> Self {
        let routes = (0..16).map(|third| format!("198.19.{third}.0/24").parse().unwrap());
        Self::towards(routes.collect(), 256, frame_size)
    }

    /// The shortest IPv6 frame that holds UDP has 66 bytes.
    pub(super) fn internet(is_ipv6: bool) -> Self {
        let routes = internet_table().into_iter().filter(|to| to.addr().is_ipv6() == is_ipv6);
        Self::towards(routes.collect(), MAX_FRAMES, if is_ipv6 { 66 } else { 64 })
    }

    /// Each frame is made to match one of the rules, picked at random.
    pub(super) fn acl(count: usize) -> Self {
        let random = &mut Rng::with_seed(2);
        let (mut rules, mut flows) = (Vec::new(), Vec::new());
        for _ in 0..count {
            let prefixes = [(); 2].map(|()| random_prefix(random));
            let ports = [random_ports(random, 70), random_ports(random, 20)];
            let protocol = if random.bool() { IpProtocol::Tcp } else { IpProtocol::Udp };
            let [(a, b), (c, d)] = ports;
            let ([from, to], number) = (prefixes, u8::from(protocol));
            rules.push(format!("{from} {to} {a} : {b} {c} : {d} {number:#04x}/0xff"));
            flows.extend((0..4).map(|_| Flow {
                addresses: prefixes.map(|prefix| address_in(prefix, random)),
                ports: ports.map(|(first, last)| random.u16(first..=last)),
                protocol,
            }));
        }
        random.shuffle(&mut flows);
        let frames = flows.iter().map(|flow| flow.frame(64)).collect();
        Self { routes: vec!["0.0.0.0/0".parse().unwrap()], next_hops: 1, rules, frames }
    }

    /// Each frame goes to a random address of a random route.
    fn towards(routes: Vec<IpNet>, count: usize, frame_size: usize) -> Self {
        let random = &mut Rng::with_seed(1);
        let senders = if routes[0].addr().is_ipv4() { "198.18.1.0/24" } else { "fd00:18:1::/64" };
        let frames = (0..count).map(|_| {
            let prefixes = [senders.parse().unwrap(), routes[random.usize(..routes.len())]];
            let addresses = prefixes.map(|prefix| address_in(prefix, random));
            let ports = [random.u16(1024..), 9];
            Flow { addresses, ports, protocol: IpProtocol::Udp }.frame(frame_size)
        });
        Self { frames: frames.collect(), routes, next_hops: 1, rules: Vec::new() }
    }

    /// Few neighbouring routes then merge, and hardly any run of frames goes the same way.
    pub(super) fn with_four_next_hops(self) -> Self {
        Self { next_hops: 4, ..self }
    }

    /// The host numbers of the next hops in 198.18.0.0/24.
    pub(super) fn neighbors(&self) -> Range<u8> {
        2..2 + self.next_hops
    }

    /// A route file for fastsock, in which each route has a next hop picked at random.
    pub(super) fn route_file(&self) -> String {
        let mut random = Rng::with_seed(3);
        let line = |to| format!("{to} via 198.18.0.{}\n", random.u8(self.neighbors()));
        self.routes.iter().map(line).collect()
    }

    pub(super) fn pcap(&self) -> Vec<u8> {
        // The magic number, version 2.4, two unused words, the longest frame, and Ethernet.
        let header: [u32; 6] = [0xa1b2_c3d4, 0x4_0002, 0, 0, 0xffff, 1];
        let mut file = header.map(u32::to_le_bytes).concat();
        for frame in &self.frames {
            let length = frame.len() as u32;
            file.extend([0, 0, length, length].map(u32::to_le_bytes).concat());
            file.extend(frame);
        }
        file
    }
}

impl Flow {
    fn frame(self, size: usize) -> Vec<u8> {
        let [source, destination] = self.addresses.map(Into::into);
        let (ethertype, ip_header) =
            if self.addresses[0].is_ipv4() { ([0x08, 0x00], 20) } else { ([0x86, 0xdd], 40) };
        let mut frame = [&ROUTER_MAC[..], &SENDER_MAC, &ethertype].concat();
        frame.resize(size - FCS, 0);
        let (header, payload) = frame[14..].split_at_mut(ip_header);
        let length = payload.len();
        IpRepr::new(source, destination, self.protocol, length, 64)
            .emit(header, &ChecksumCapabilities::default());
        payload[..4].copy_from_slice(&self.ports.map(u16::to_be_bytes).concat());
        if self.protocol == IpProtocol::Udp {
            let mut udp = UdpPacket::new_unchecked(payload);
            udp.set_len(length as u16);
            udp.fill_checksum(&source, &destination);
        } else {
            let mut tcp = TcpPacket::new_unchecked(payload);
            tcp.set_header_len(20);
            tcp.fill_checksum(&source, &destination);
        }
        frame
    }
}

/// A random prefix below 127.0.0.0, so that no address is a martian.
fn random_prefix(random: &mut Rng) -> IpNet {
    let address = Ipv4Addr::from_bits(random.u32(1 << 24..127 << 24));
    IpNet::new_assert(address.into(), random.choice([8, 16, 20, 24, 24, 28, 32, 32]).unwrap())
        .trunc()
}

/// Any port in `percent_any` of a hundred rules; otherwise one port or a range.
fn random_ports(random: &mut Rng, percent_any: u8) -> (u16, u16) {
    let first = random.u16(1..60_000);
    match random.u8(..100) < percent_any {
        true => (0, u16::MAX),
        false if random.bool() => (first, first),
        false => (first, first + random.u16(..5000)),
    }
}
