//! Bytes arrive intact, whatever the path and the ports.

use fastsock_protocols::boundary::device::Offloads;
use fastsock_protocols::boundary::sessions::Event;
use fastsock_session::{Congestion, Options, TcpState};

use crate::harness::peer::{ACK, Peer, ack};
use crate::harness::{Cable, Pair, SERVER, SERVER_V6, if_pinned, millis, noise, secs};

/// Sends `length` bytes each way and closes.
fn exchange(net: &mut Pair, (client, server): (usize, usize), length: usize) {
    let (up, down) = (noise(1, length), noise(2, length));
    net.a.write(client, &up);
    net.b.write(server, &down);
    net.a.shutdown(client);
    net.b.shutdown(server);
    net.run_until(|net| {
        net.a.saw(client, Event::PeerFinished) && net.b.saw(server, Event::PeerFinished)
    });
    assert!(net.b[server].received == up && net.a[client].received == down);
}

#[test]
fn a_clean_path_needs_no_retransmission_at_any_mtu_or_offload() {
    let all = Offloads {
        tcp_checksum: true,
        udp_checksum: true,
        tcp_segmentation: true,
        min_segment_size: 0,
    };
    for offloads in [Offloads::default(), Offloads { tcp_segmentation: false, ..all }, all] {
        for (address, mtu) in [(SERVER, 576), (SERVER, 1500), (SERVER, 9000), (SERVER_V6, 1500)] {
            let mut net = Pair::with(0, |it| {
                (it.ports[0].mtu, it.ports[0].offloads) = (mtu, offloads.into())
            });
            let ends = net.connection(address);
            exchange(&mut net, ends, 1 << 20);
            assert!(net.a.host.counters().all(|(_, count)| count == 0), "{address} at {mtu}");
            assert_eq!(net.a.port.checksummed > 0, offloads.tcp_checksum);
            assert_eq!(net.a.port.cut > 0, offloads.tcp_segmentation);
        }
    }
}

#[test]
fn bytes_survive_a_bad_path_and_nothing_is_left_behind() {
    for seed in 0..150 {
        let (mut net, mut random) = (Pair::with(seed, |_| {}), fastrand::Rng::with_seed(seed));
        for node in [&mut net.a, &mut net.b] {
            node.options = Options {
                receive_buffer: 1 << random.u8(12..20),
                send_buffer: 1 << random.u8(12..20),
                no_delay: random.bool(),
                congestion: if random.bool() { Congestion::Reno } else { Congestion::Cubic },
                ..Options::default()
            };
        }
        let (client, server) = net.connection(if random.bool() { SERVER } else { SERVER_V6 });
        let delay = millis(random.u64(1..20));
        let [loss, duplication, reordering, corruption] =
            [0.05, 0.05, 0.3, 0.02].map(|most| most * random.f64());
        net.cable = Cable { delay, loss, duplication, reordering, corruption, ..Cable::default() };
        exchange(&mut net, (client, server), random.usize(..300_000));
        net.a.close(client);
        net.b.close(server);
        net.run_for(secs(200));
        for node in [&net.a, &net.b] {
            assert_eq!((node.states(), node.host.next_deadline()), (vec![], None), "seed {seed}");
        }
    }
}

#[test]
fn sequence_numbers_wrap_around() {
    let dry_run = Peer::connected(Options::default());
    // The initial sequence number grows by one every 64 ns.
    let wait = std::time::Duration::from_nanos(u64::from(u32::MAX - 5000 - dry_run.host_iss) * 64);
    let mut peer = Peer::listening(Options::default());
    peer.wait(wait);
    peer.connect();
    assert_eq!(peer.host_iss, u32::MAX - 5000);

    let (bytes, mut got) = (noise(3, 20_000), Vec::new());
    let mut segments = peer.write(&bytes);
    while !segments.is_empty() {
        for segment in segments {
            assert_eq!(segment.seq, got.len() as i32);
            got.extend(segment.payload);
        }
        segments = peer.send(ack(0, got.len() as i32));
    }
    assert!(got == bytes);
}

#[test]
fn a_slow_reader_costs_no_retransmission() {
    let (mut net, mut random) = (Pair::new(), fastrand::Rng::with_seed(4));
    let ((client, server), bytes) = (net.connection(SERVER), noise(4, 3 << 20));
    net.a.write(client, &bytes);
    for _ in 0..400 {
        net.b.set_room(server, random.usize(..40_000));
        net.run_for(millis(random.u64(..3)));
    }
    assert!(net.b[server].received == bytes);
    assert_eq!(net.a.counter("tcp_retransmitted"), 0);
}

#[test]
fn many_connections_share_a_port_fairly() {
    let mut net = Pair::new();
    let ends: Vec<_> =
        (0..12).map(|port| net.connection(&format!("198.18.0.2:{}", 80 + port))).collect();
    ends.iter().for_each(|(client, _)| net.a.write(*client, &[7; 2 << 20]));
    net.run_until(|net| ends.iter().any(|(_, server)| net.b[*server].received.len() == 2 << 20));
    assert!(ends.iter().all(|(_, server)| net.b[*server].received.len() > 1 << 20));
}

#[test]
fn gro_joins_a_burst_and_acknowledges_it_once() {
    let (mut peer, bytes) = (Peer::connected(Options::default()), noise(5, 200_000));
    let segment = |at: usize| ack(at as i32, 0).data(&bytes[at..at + 1000]);
    let burst = |peer: &Peer, range: std::ops::Range<usize>| -> Vec<_> {
        range.step_by(1000).map(|at| peer.frame(&segment(at))).collect()
    };
    peer.net.inject(&burst(&peer, 0..132_000));
    assert_eq!(peer.wait(millis(0)).len(), 66, "a starting sender gets an ACK for every two");
    peer.net.inject(&burst(&peer, 132_000..180_000));
    assert_eq!(peer.wait(millis(0)).iter().map(|it| it.ack).collect::<Vec<_>>(), [180_000]);

    let mut damaged = burst(&peer, 180_000..190_000);
    damaged[5][500] ^= 1;
    peer.net.inject(&damaged);
    assert_eq!(peer.wait(millis(0)).iter().map(|it| it.ack).collect::<Vec<_>>(), [185_000; 5]);
    assert_eq!(peer.net.b.counter("tcp_bad_checksum"), 1);
    assert!(peer.net.b[peer.session].received == bytes[..185_000]);
}

#[test]
fn gro_joins_no_frame_with_a_corrupt_header_bit() {
    let (mut peer, bytes) = (Peer::connected(Options::default()), noise(7, 200_000));
    let frame = |peer: &Peer, at: usize| peer.frame(&ack(at as i32, 0).data(&bytes[at..at + 100]));
    let mut at = 140_000;
    peer.net.inject(&(0..at).step_by(100).map(|at| frame(&peer, at)).collect::<Vec<_>>());
    // Skip the Ethernet source address, which no checksum covers.
    for bit in (0..6 * 8).chain(12 * 8..54 * 8) {
        let mut corrupted = frame(&peer, at + 100);
        corrupted[bit / 8] ^= 1 << (bit % 8);
        peer.net.inject(&[frame(&peer, at), corrupted]);
        at += 100;
        assert_eq!(peer.net.b[peer.session].received.len(), at, "bit {bit}");
    }
}

#[test]
fn a_request_and_its_reply_take_two_frames() {
    let mut net = Pair::new();
    let ((client, server), before) = (net.connection(SERVER), net.frames_sent);
    for round in 1..=100 {
        net.a.write(client, b"?");
        net.run_until(|net| net.b[server].received.len() == round);
        net.run_for(std::time::Duration::from_micros(100));
        net.b.write(server, b"!");
        net.run_until(|net| net.a[client].received.len() == round);
    }
    assert_eq!(net.frames_sent - before, 200);
}

#[test]
fn nagle_holds_a_second_small_segment_unless_it_is_off() {
    let mut peer = Peer::connected(Options::default());
    assert_eq!(peer.write(b"one").len(), 1);
    assert_eq!([peer.write(b"two"), peer.write(b"three")], [[], []]);
    assert_eq!(peer.send(ack(0, 3))[0].payload, b"twothree");
    peer.net.b.set_options(peer.session, Options { no_delay: true, ..Options::default() });
    assert_eq!(peer.write(b"four")[0].payload, b"four");
}

#[test]
fn a_cork_holds_a_partial_segment_for_200_ms() {
    let mut peer = Peer::connected(Options { cork: true, ..Options::default() });
    assert_eq!(
        peer.write(&[1; 1200]).iter().map(|it| it.payload.len()).collect::<Vec<_>>(),
        [1000]
    );
    assert_eq!([peer.send(ack(0, 1000)), peer.wait(millis(195))], [[], []]);
    assert_eq!(peer.wait(millis(10))[0].payload.len(), 200);
    assert_eq!([peer.send(ack(0, 1200)), peer.write(b"rest")], [[], []]);
    peer.net.b.set_options(peer.session, Options::default());
    assert_eq!(peer.wait(millis(0))[0].payload, b"rest");
}

#[test]
fn a_lone_segment_is_acknowledged_soon() {
    let mut peer = Peer::connected(Options::default());
    assert_eq!(peer.send(ack(0, 0).data(b"a")), []);
    assert_eq!(
        peer.wait(millis(4)).iter().map(|it| (it.flags, it.ack)).collect::<Vec<_>>(),
        [(ACK, 1)]
    );
    assert_eq!(peer.send(ack(1, 0).data(b"b"))[0].ack, 2, "no reply came, so none is waited for");
}

#[test]
fn maxseg_limits_both_ends_and_tcp_info_reports_the_transfer() {
    let mut net = Pair::new();
    (net.a.options.max_segment, net.cable.delay) = (1000, millis(5));
    let (client, server) = net.connection(SERVER);
    net.a.write(client, &[0; 100_000]);
    net.run_for(secs(1));
    let (sender, receiver) = (net.a.info(client), net.b.info(server));
    assert_eq!((sender.state, sender.path_mtu), (TcpState::Established as u32, 1500));
    // Timestamps take 12 bytes of each segment.
    let (mss, scale) = (988, if_pinned(3, 9));
    assert_eq!([sender.send_mss, receiver.send_mss, receiver.receive_mss], [mss; 3]);
    assert_eq!([sender.bytes_sent, sender.bytes_acked, receiver.bytes_received], [100_000; 3]);
    assert_eq!((sender.min_rtt_us, sender.bytes_in_flight), (10_000, 0));
    assert_eq!(sender.rto_us, 200_000 + sender.rtt_us);
    // The first sample includes ARP.
    assert!((10_000..15_000).contains(&sender.rtt_us) && sender.congestion_window > 10_000);
    assert_eq!((sender.send_window, sender.send_window_scale), (receiver.receive_window, scale));

    net.cable.loss = 1.0;
    net.a.write(client, &[0; 900]);
    net.run_for(millis(if_pinned(300, 100)));
    let sender = net.a.info(client);
    assert_eq!((sender.segments_retransmitted, sender.bytes_retransmitted), (1, 900));
}

#[test]
fn loopback_carries_every_local_address_without_a_frame() {
    for address in ["127.0.0.1:80", "127.9.9.9:80", "[::1]:80", "198.18.0.1:80", "0.0.0.0:80"] {
        let (mut net, bytes) = (Pair::new(), noise(6, 1 << 20));
        let listener = net.a.listen("[::]:80").unwrap();
        let client = net.a.connect(address);
        net.a.write(client, &bytes);
        net.settle();
        let server = net.a.accept(listener);
        assert!(net.a[server].received == bytes, "{address}");
        assert_eq!(net.frames_sent, 0);
    }
}
