//! A host that forwards, with scripted frames on each of three ports.
//!
//! Port `n` has 198.18.n.1/24 and fd00:18:n::1/64, and a static neighbour at `.2`, `.3` and `::2`.

mod acl;
mod acl_bypass;
mod acl_icmp;
mod forwarding;
mod reconfigure;
mod routes;
mod sockets;

use std::net::IpAddr;

use fastsock_protocols::boundary::device::Device;
use fastsock_protocols::host_config::{HostConfig, NeighborConfig, PortConfig};
use fastsock_protocols::route::RouteTable;
use fastsock_protocols::util::time::Instant;
use fastsock_protocols::{Host, HostCopy};
use smoltcp::wire::{IpProtocol, Ipv4Packet};

use crate::harness::mac;
use crate::harness::node::Programs;
use crate::harness::peer::ip_frame;
use crate::harness::wire::Chain;

const MTUS: [u16; 3] = [9000, 1500, 1280];
/// The device port of the kernel tap, which gets frames unchanged.
const TAP: u16 = 3;

struct Router {
    host: Host,
    table: RouteTable,
    now: Instant,
    sent: Sent,
    programs: Programs,
}

/// A device that records each frame with its port. It checks no transport checksums, since a router
/// leaves them alone.
#[derive(Default)]
struct Sent(Vec<(u16, Vec<u8>)>);

impl Device for Sent {
    type Frame = Chain;

    fn allocate(&mut self, _port: u16) -> Option<Chain> {
        Some(Chain::default())
    }

    fn append<'f>(&mut self, frame: &'f mut Chain, wanted: usize) -> Option<&'f mut [u8]> {
        frame.append(wanted)
    }

    fn room(&mut self, _port: u16) -> usize {
        usize::MAX
    }

    fn send(&mut self, port: u16, frame: Chain) {
        let frame = frame.bytes();
        if port == TAP {
            return self.0.push((port, frame));
        }
        assert!(frame.len() <= 14 + usize::from(MTUS[usize::from(port)]));
        assert_eq!(frame[6..12], own_mac(port));
        if frame[12..14] == [8, 0] {
            assert!(Ipv4Packet::new_checked(&frame[14..]).unwrap().verify_checksum());
        }
        self.0.push((port, frame));
    }
}

/// A port's MAC address. Port 0 has the one that `ip_frame` sends to.
fn own_mac(port: u16) -> [u8; 6] {
    mac(2 + port as u8)
}

fn neighbor_mac(port: u16, host: u8) -> [u8; 6] {
    [2, 0, 0, 1, port as u8, host]
}

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn config() -> HostConfig {
    let mut config = HostConfig::default();
    for (port, mtu) in (0..).zip(MTUS) {
        let addresses = [format!("198.18.{port}.1/24"), format!("fd00:18:{port}::1/64")];
        config.ports.push(PortConfig {
            kernel_tap: None,
            name: format!("eth{port}"),
            mac: own_mac(port),
            mtu,
            addresses: addresses.map(|address| address.parse().unwrap()).to_vec(),
            offloads: Default::default(),
            forwarding: true,
        });
        let (ipv4, ipv6) = (format!("198.18.{port}."), format!("fd00:18:{port}::"));
        for (subnet, host) in [(&ipv4, 2), (&ipv4, 3), (&ipv6, 2)] {
            let (address, mac) = (ip(&format!("{subnet}{host}")), neighbor_mac(port, host));
            config.neighbors.push(NeighborConfig { address, mac });
        }
    }
    config
}

impl Router {
    fn new(routes: &str) -> Self {
        Self::with(&config(), routes)
    }

    fn with(config: &HostConfig, routes: &str) -> Self {
        Self::around(Host::new(config), config, routes)
    }

    /// The two lcores' copies of one router.
    fn on_two_lcores(routes: &str) -> [Self; 2] {
        let config = config();
        let mut copies = HostCopy::all(&config, 2);
        [(); 2].map(|()| Self::around(copies.next().unwrap().into(), &config, routes))
    }

    fn around(host: Host, config: &HostConfig, routes: &str) -> Self {
        let table = RouteTable::new(config);
        let (now, sent, programs) = Default::default();
        let mut router = Self { host, table, now, sent, programs };
        router.add(routes);
        router
    }

    fn add(&mut self, routes: &str) {
        self.table.add(routes, "").unwrap();
        self.host.set_fib(self.table.fib());
    }

    /// Receives a burst on port 0, and returns the frames that the router sends.
    fn receive(&mut self, frames: &[Vec<u8>]) -> Vec<(u16, Vec<u8>)> {
        self.receive_on(0, frames)
    }

    fn receive_on(&mut self, port: u16, frames: &[Vec<u8>]) -> Vec<(u16, Vec<u8>)> {
        let mut burst = frames.iter().map(|frame| Chain::new(frame)).collect();
        let (mut own, bytes) = (Vec::new(), frames.iter().map(|frame| frame.len() as u64).sum());
        assert_eq!(self.host.admit(self.now, port, &mut burst, &mut own, &mut self.sent), bytes);
        self.host.deliver(self.now, port, &mut own, &mut self.sent, &mut self.programs);
        self.host.poll(self.now, &mut self.sent, &mut self.programs);
        std::mem::take(&mut self.sent.0)
    }

    /// The counters that are not zero.
    fn drops(&self) -> Vec<(&'static str, u64)> {
        self.host.counters().filter(|(_, count)| *count > 0).collect()
    }
}

/// A UDP packet of `length` bytes from the neighbour on port 0. IPv4 has Don't Fragment.
fn udp(destination: &str, length: usize) -> Vec<u8> {
    let is_ipv4 = ip(destination).is_ipv4();
    let (source, header) = if is_ipv4 { ("198.18.0.2", 20) } else { ("fd00:18::2", 40) };
    let payload = crate::harness::noise(1, length - header);
    ip_frame(ip(source), ip(destination), IpProtocol::Udp, &payload)
}

/// Overwrites bytes at an offset from the start of the IP header, and recomputes an IPv4 checksum.
fn patched(mut frame: Vec<u8>, at: usize, bytes: &[u8]) -> Vec<u8> {
    frame[14 + at..][..bytes.len()].copy_from_slice(bytes);
    if frame[12..14] == [8, 0] {
        Ipv4Packet::new_unchecked(&mut frame[14..]).fill_checksum();
    }
    frame
}
