//! Neighbours, routes and ICMP.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::net::IpAddr;

use fastsock_protocols::host_config::{NeighborConfig, RouteConfig};
use fastsock_protocols::route::RouteTable;
use fastsock_session::{Errno, Options, Protocol};
use smoltcp::wire::{Icmpv4Packet, Icmpv6Packet, IpProtocol};

use crate::harness::peer::{HOST, PEER, Peer, SYN, ip_frame, lone_host, lone_host_with};
use crate::harness::wire::ip_packet;
use crate::harness::{Pair, SERVER, SERVER_V6, mac, millis, noise, secs};

/// An ICMP message of either version, with its checksum filled in.
pub(crate) fn icmp_frame(
    source: IpAddr,
    destination: IpAddr,
    head: [u8; 8],
    body: &[u8],
) -> Vec<u8> {
    let mut message = [&head, body].concat();
    if let (IpAddr::V6(from), IpAddr::V6(to)) = (source, destination) {
        Icmpv6Packet::new_unchecked(&mut message).fill_checksum(&from, &to);
        return ip_frame(source, destination, IpProtocol::Icmpv6, &message);
    }
    Icmpv4Packet::new_unchecked(&mut message).fill_checksum();
    ip_frame(source, destination, IpProtocol::Icmp, &message)
}

#[test]
fn echo_is_answered() {
    for (from, to, request, reply) in [
        ("198.18.0.1", "198.18.0.2", 8, 0),
        ("fd00:18::1", "fd00:18::2", 128, 129),
        ("fd00:18::1", "fe80::ff:fe00:2", 128, 129),
        ("fd00:18::1", "ff02::1", 128, 129),
    ] {
        let (mut net, body) = (lone_host(), noise(1, 1001));
        let head = [request, 0, 0, 0, 1, 2, 3, 4];
        net.inject(&[icmp_frame(from.parse().unwrap(), to.parse().unwrap(), head, &body)]);
        let frames = net.take_captured();
        let (_, destination, _, message) = ip_packet(&frames[0]).unwrap();
        assert_eq!((destination.to_string().as_str(), message[0]), (from, reply));
        assert_eq!((&message[4..8], &message[8..]), (&head[4..], &body[..]));
    }
}

#[test]
fn each_bad_frame_moves_its_own_counter() {
    let echo = |from: &str, to: &str| {
        icmp_frame(from.parse().unwrap(), to.parse().unwrap(), [8, 0, 0, 0, 0, 0, 0, 0], b"ping")
    };
    let good = echo("198.18.0.1", "198.18.0.2");
    let corrupted = |at: usize| [&good[..at], &[good[at] ^ 0x10], &good[at + 1..]].concat();
    for (counter, frame) in [
        ("ethernet_malformed", good[..10].to_vec()),
        ("ethernet_not_for_us", corrupted(5)),
        ("ethernet_unknown_type", corrupted(12)),
        ("ip_malformed", good[..40].to_vec()),
        ("ip_bad_checksum", corrupted(22)),
        ("icmp_bad_checksum", corrupted(44)),
        ("icmp_ignored", echo("198.18.0.1", "198.18.0.255")),
        ("ip_not_for_us", echo("198.18.0.1", "198.18.0.3")),
        ("ip_not_for_us", echo("198.18.0.1", "127.0.0.1")),
        ("ip_bad_source", echo("127.0.0.1", "198.18.0.2")),
        ("ip_bad_source", echo("198.18.0.2", "198.18.0.2")),
        ("ip_bad_source", echo("198.18.0.255", "198.18.0.2")),
        ("no_route", echo("198.19.0.1", "198.18.0.2")),
        ("tcp_malformed", ip_frame(PEER, HOST, IpProtocol::Tcp, &[0; 19])),
        ("udp_malformed", ip_frame(PEER, HOST, IpProtocol::Udp, &[0; 8])),
    ] {
        let mut net = lone_host();
        net.inject(&[frame]);
        let moved: Vec<_> = net.b.host.counters().filter(|(_, count)| *count > 0).collect();
        assert_eq!((moved, net.take_captured()), (vec![(counter, 1)], vec![]));
    }
}

#[test]
fn icmp_errors_are_rate_limited() {
    let mut net = lone_host();
    net.inject(&vec![ip_frame(PEER, HOST, IpProtocol::Unknown(253), b"?"); 80]);
    assert_eq!((net.take_captured().len(), net.b.counter("icmp_rate_limited")), (50, 30));
}

#[test]
fn a_silent_neighbour_is_asked_three_times_however_much_waits() {
    for address in ["198.18.0.9:80", "[fd00:18::9]:80"] {
        let mut net = lone_host();
        let clients = [(); 5].map(|()| net.b.connect(address));
        let udp = net.b.bind(Protocol::Udp, "[::]:7").unwrap();
        (0..400).for_each(|_| net.b.send_to(udp, address, &[0; 1000]));
        net.run_until(|net| {
            clients.iter().all(|it| net.b.failure(*it) == Some(Errno::HOSTUNREACH))
        });
        assert!((3..4).contains(&(net.now.as_nanos() / 1_000_000_000)));
        assert_eq!(net.take_captured().len(), 3);
        assert!(net.b.counter("neighbor_queue_full") > 100);
        assert_eq!(net.b[udp].events, []);
    }
}

#[test]
fn a_stale_neighbour_is_used_while_it_is_asked_again() {
    for address in [SERVER, SERVER_V6] {
        let mut net = Pair::new();
        let (client, server) = net.connection(address);
        net.run_for(secs(31));
        let before = net.frames_sent;
        net.a.write(client, b"x");
        assert_eq!(net.run_until(|net| !net.b[server].received.is_empty()), net.cable.delay);
        net.run_for(secs(10));
        assert_eq!(net.frames_sent - before, 4, "a question, its answer, the data and its ACK");
    }
}

#[test]
fn the_longest_prefix_chooses_the_next_hop() {
    let routes = [("0.0.0.0/0", 7), ("198.19.5.0/24", 8), ("198.19.0.0/16", 9)];
    let routes = routes
        .map(|(to, hop)| RouteConfig { to: to.parse().unwrap(), via: [198, 18, 0, hop].into() });
    for (address, hop) in
        [("198.18.7.1:1", 7), ("198.19.5.1:1", 8), ("198.19.6.1:1", 9), ("198.18.0.5:1", 5)]
    {
        let mut net = Pair::with(0, |config| config.routes = routes.to_vec());
        net.captured = Some(Vec::new());
        net.b.connect(address);
        net.settle();
        assert_eq!(net.take_captured()[0][38..42], [198, 18, 0, hop], "whom ARP asks for");
    }
}

#[test]
fn fragmentation_needed_shrinks_segments_if_it_quotes_data_in_flight() {
    let mut peer = Peer::connected(Options::default());
    peer.net.b.write(peer.session, &[7; 1000]);
    peer.net.settle();
    let mut quote = peer.net.take_captured()[0][14..42].to_vec();
    let too_big = |quote: &[u8]| icmp_frame(PEER, HOST, [3, 4, 0, 0, 0, 0, 2, 128], quote);
    for expected_mtu in [1500, 640] {
        quote[24] ^= 0x40;
        peer.net.inject(&[too_big(&quote)]);
        assert_eq!(peer.net.b.info(peer.session).path_mtu, expected_mtu);
    }
    let lengths: Vec<_> = peer.wait(millis(0)).iter().map(|it| it.payload.len()).collect();
    assert_eq!(lengths, [600, 400]);
}

/// A host that knows the peer and a gateway, with its table of routes.
fn host_with_gateway() -> (Pair, RouteTable) {
    let gateway = NeighborConfig { address: [198, 18, 0, 9].into(), mac: mac(9) };
    let table = RefCell::new(None);
    let net = lone_host_with(|config| {
        config.neighbors.push(gateway);
        table.replace(Some(RouteTable::new(config)));
    });
    (net, table.take().unwrap())
}

#[test]
fn datagrams_to_one_peer_follow_a_change_of_route() {
    let (mut net, mut table) = host_with_gateway();
    let socket = net.b.bind(Protocol::Udp, "0.0.0.0:7").unwrap();
    let routes =
        ["198.19.0.0/16 via 198.18.0.1", "198.19.0.0/24 via 198.18.0.9", "blackhole 198.19.0.1/32"];
    let next_hops = routes.map(|route| {
        table.add(route, "").unwrap();
        net.b.host.set_fib(table.fib());
        (0..2).for_each(|_| net.b.send_to(socket, "198.19.0.1:7", b"x"));
        net.settle();
        net.take_captured().iter().map(|frame| frame[5]).collect::<Vec<_>>()
    });
    assert_eq!(next_hops, [vec![1, 1], vec![9, 9], vec![]]);
}

#[test]
fn connections_and_handshakes_follow_a_change_of_route() {
    let (net, mut table) = host_with_gateway();
    let mut peer = Peer::facing(net, Options::default());
    peer.connect();
    peer.net.b.connect("198.18.0.1:81");
    peer.write(b"unanswered");
    let mut next_hops_by = |route: &str| {
        table.add(route, "").unwrap();
        peer.net.b.host.set_fib(table.fib());
        peer.net.run_for(secs(8));
        let frames = peer.net.take_captured();
        frames.iter().map(|frame| (frame[5], frame[47] & SYN != 0)).collect::<BTreeSet<_>>()
    };
    assert_eq!(next_hops_by("198.18.0.1/32 via 198.18.0.9"), [(9, false), (9, true)].into());
    assert_eq!(next_hops_by("blackhole 198.18.0.1/32"), [].into());
    assert!(peer.net.b.counter("no_route") > 0 && peer.net.b.failure(peer.session).is_none());
}
