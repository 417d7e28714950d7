//! Early demux, header prediction and GRO must act as the full paths do.

use std::time::Duration;

use fastsock_protocols::host_config::HostConfig;
use fastsock_protocols::host_config::TcpEngine::{self, Auto, Native, Smoltcp};
use fastsock_protocols::route::RouteTable;
use fastsock_session::Options;
use smoltcp::wire::{IpProtocol, TcpPacket};

use crate::harness::peer::{MSS, Peer, ack};
use crate::harness::wire::ip_packet;
use crate::harness::{Pair, SERVER, SERVER_V6, millis, noise, port_config, secs};

/// A segment's direction, sequence number, ACK, flags and length.
type Seen = (bool, i32, i32, u8, usize);

/// Both ends write short messages at random moments. Returns the segments, and each end's smoothed
/// round-trip time and congestion window.
fn converse(seed: u64, engine: TcpEngine) -> (Vec<Seen>, [(u32, u32); 2]) {
    let (mut random, mut net) =
        (fastrand::Rng::with_seed(seed), Pair::with(seed, |config| config.tcp.engine = engine));
    let options =
        Options { no_delay: random.bool(), keepalive: random.bool(), ..Options::default() };
    (net.a.options, net.b.options) = (options, options);
    let ends = net.connection(if random.bool() { SERVER } else { SERVER_V6 });
    let (ends, mut written) = ([ends.0, ends.1], [Vec::new(), Vec::new()]);
    net.history = Some(Vec::new());
    for _ in 0..200 {
        let (side, longest) = (random.usize(..2), [10, 1448, 3000][random.usize(..3)]);
        let bytes = noise(random.u64(..), random.usize(1..=longest));
        net.node(side).write(ends[side], &bytes);
        written[side].extend(bytes);
        net.run_for(Duration::from_micros([30, 170, 1300, 5100][random.usize(..4)]));
    }
    net.settle();
    assert!(net.b[ends[1]].received == written[0] && net.a[ends[0]].received == written[1]);
    let seen = net.history.take().unwrap().into_iter().filter_map(|(for_b, frame)| {
        let (.., bytes) = ip_packet(&frame).filter(|packet| packet.2 == IpProtocol::Tcp)?;
        let tcp = TcpPacket::new_unchecked(bytes);
        Some((for_b, tcp.seq_number().0, tcp.ack_number().0, bytes[13], tcp.payload().len()))
    });
    let infos = [0, 1].map(|side| net.node(side).info(ends[side]));
    (seen.collect(), infos.map(|info| (info.rtt_us, info.congestion_window)))
}

/// A connection that is pinned to smoltcp takes only the full paths.
#[test]
fn a_conversation_has_the_same_segments_with_prediction_as_without() {
    for seed in 0..40 {
        let (expected, state) = converse(seed, Smoltcp);
        for engine in [Auto, Native] {
            let (seen, its_state) = converse(seed, engine);
            let difference = seen.iter().zip(&expected).enumerate().find(|(_, (a, b))| a != b);
            assert_eq!((difference, seen.len()), (None, expected.len()), "{seed} {engine:?}");
            assert_eq!(its_state, state, "{seed} {engine:?}");
        }
    }
}

/// A connection that has exchanged a byte each way.
fn steady(options: Options) -> Peer {
    let mut peer = Peer::connected(options);
    peer.send(ack(0, 0).data(b"?"));
    assert_eq!(peer.write(b"!").len(), 1);
    peer.send(ack(1, 1));
    peer
}

#[test]
fn a_connection_hears_nothing_once_its_address_is_removed() {
    let mut peer = steady(Options::default());
    let mut port = port_config(2);
    port.addresses = vec!["198.18.0.3/24".parse().unwrap()];
    let config = HostConfig { ports: vec![port.clone()], ..HostConfig::default() };
    peer.net.b.host.set_addresses(0, port.addresses, RouteTable::new(&config).fib());
    for dropped in 1..3 {
        peer.send(ack(1, 1).data(b"late"));
        assert_eq!(peer.net.b.counter("ip_not_for_us"), dropped);
        // Sending makes the connection look its path up again.
        peer.write(b".");
    }
    assert_eq!(peer.net.b[peer.session].received, b"?");
}

#[test]
fn a_known_flow_is_checked_like_any_other() {
    let mut peer = steady(Options::default());
    let faults = [(22, "ip_bad_checksum"), (54, "tcp_bad_checksum"), (5, "ethernet_not_for_us")];
    for (at, counter) in faults {
        let mut frame = peer.frame(&ack(1, 1).data(b"data"));
        frame[at] ^= 4;
        peer.net.inject(&[frame]);
        assert_eq!(peer.net.b.counter(counter), 1, "{counter}");
    }
    let mut frame = peer.frame(&ack(1, 1).data(b"data"));
    frame.pop();
    peer.net.inject(&[frame]);
    assert_eq!(peer.net.b.counter("ip_malformed"), 1);
    assert_eq!(peer.net.b[peer.session].received, b"?");
}

#[test]
fn a_steady_connection_keeps_its_time_limits() {
    let mut peer = steady(Options { user_timeout_ms: 20, ..Options::default() });
    peer.write(b"unanswered");
    peer.wait(millis(22));
    assert_eq!(peer.net.b.counter("tcp_timeout"), 1);

    let mut peer = steady(Options { keepalive: true, keepalive_idle_s: 3, ..Options::default() });
    assert_eq!((peer.wait(millis(2990)).len(), peer.wait(secs(1)).len()), (0, 1));
}

/// Whichever bit of a burst is flipped, GRO must deliver only the segments before it.
#[test]
fn gro_joins_no_damaged_segment() {
    const BEFORE: usize = 140_000;
    let (mut random, bytes) = (fastrand::Rng::with_seed(1), noise(1, BEFORE + 400 * 5 * MSS));
    let mut peer = Peer::connected(Options::default());
    let segment = |at: usize| ack(at as i32, 0).data(&bytes[at..at + MSS]);
    (0..BEFORE).step_by(MSS).for_each(|at| _ = peer.send(segment(at)));
    for start in (BEFORE..bytes.len()).step_by(5 * MSS) {
        let good: Vec<_> = (0..5).map(|nth| peer.frame(&segment(start + nth * MSS))).collect();
        let (mut burst, damaged) = (good.clone(), random.usize(1..5));
        // The source MAC address and the group bit are the only ones that nothing checks.
        let at = if random.bool() { random.usize(12..60) } else { random.usize(12..54 + MSS) };
        burst[damaged][at] ^= 1 << random.u8(..8);
        peer.net.inject(&burst[..=damaged]);
        assert_eq!(peer.net.b[peer.session].received.len(), start + damaged * MSS, "byte {at}");
        peer.net.take_captured();
        peer.net.inject(&good[damaged..]);
        assert!(peer.wait(millis(5)).len() <= 1, "the rest was not joined");
    }
    assert!(peer.net.b[peer.session].received == bytes);
}

#[test]
fn keepalive_probes_go_on_when_the_idle_time_is_raised() {
    let options = Options {
        keepalive: true,
        keepalive_idle_s: 3,
        keepalive_interval_s: 1,
        ..Options::default()
    };
    let mut peer = steady(options);
    assert_eq!(peer.wait(millis(3500)).len(), 1);
    peer.net.b.set_options(peer.session, Options { keepalive_idle_s: 7200, ..options });
    assert_eq!(peer.wait(secs(2)).len(), 2);
}

#[test]
fn a_connection_that_falls_idle_gives_back_the_memory_of_its_flight() {
    let mut net = Pair::with(0, |config| config.tcp.engine = Native);
    (net.cable.delay, net.a.options.no_delay) = (millis(20), true);
    let (client, _) = net.connection(SERVER);
    let idle = net.a.host.connection_memory();
    for _ in 0..300 {
        net.a.write(client, b"x");
        net.run_for(Duration::from_micros(10));
    }
    assert!(net.a.host.connection_memory() > idle);
    net.run_for(secs(5));
    assert_eq!(net.a.host.connection_memory(), idle);
}
