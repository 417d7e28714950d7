//! SYN cookies (RFC 4987 §3.6).

use fastsock_protocols::host_config::TcpConfig;
use fastsock_protocols::limits::Limits;
use fastsock_session::{Options, TcpState};

use crate::harness::peer::{ACK, Peer, RST, SYN, ack, lone_host_with};
use crate::harness::{Pair, SERVER, engine, noise, secs};

/// A listener with no room for a half-open connection, which has answered a SYN.
fn flooded() -> Peer {
    let net = lone_host_with(|config| config.tcp.max_half_open = 0);
    let mut peer = Peer::facing(net, Options::default());
    assert_eq!(peer.send(ack(-1, 0).flags(SYN))[0].flags, SYN | ACK);
    assert_eq!(peer.net.b.states(), [TcpState::Listen]);
    peer
}

#[test]
fn a_cookie_keeps_the_options() {
    let (mut net, bytes) =
        (Pair::with(0, |config| config.tcp.max_half_open = 0), noise(1, 1 << 20));
    let (client, server) = net.connection(SERVER);
    net.b.write(server, &bytes);
    net.run_until(|net| net.a[client].received.len() == bytes.len());
    assert!(net.a[client].received == bytes);
    let (ours, theirs) = (net.b.info(server), net.a.info(client));
    assert_eq!((ours.send_mss, ours.has_sack, ours.has_timestamps), (1448, 1, 1));
    assert_eq!(ours.send_window_scale, theirs.receive_window_scale);
    assert_eq!(net.b.counter("tcp_half_open_full"), 1);
}

#[test]
fn a_cookie_keeps_its_window_scale_across_a_new_receive_buffer() {
    let tcp = |size| TcpConfig {
        engine: engine(),
        receive_buffer: Some(size),
        max_half_open: 0,
        ..TcpConfig::default()
    };
    let mut net = Pair::with(0, |config| config.tcp = tcp(1 << 17));
    let listener = net.b.listen(SERVER).unwrap();
    // The second cookie is of the first one's period, and the third of the next.
    for (cookies, wait, scale) in [(1, 0, 2), (2, 0, 2), (3, 69, 5)] {
        net.run_for(secs(wait));
        let client = net.a.connect(SERVER);
        net.run_until(|net| net.b.counter("tcp_half_open_full") == cookies);
        assert!(net.b[listener].accepted.is_empty());
        net.b.host.set_tcp_and_limits(tcp(1 << 20), &Limits::default());
        net.run_until(|net| !net.b[listener].accepted.is_empty());
        let server = net.b.accept(listener);
        let scales =
            [net.a.info(client).send_window_scale, net.b.info(server).receive_window_scale];
        assert_eq!(scales, [scale; 2]);
    }
}

#[test]
fn only_a_valid_cookie_from_the_same_peer_opens_a_connection() {
    let mut peer = flooded();
    for bit in 0..32 {
        let forged = (peer.host_iss ^ 1 << bit).wrapping_sub(peer.host_iss);
        assert_eq!(peer.send(ack(0, forged as i32)), []);
    }
    peer.port += 1;
    peer.send(ack(0, 0));
    peer.port -= 1;
    assert_eq!((peer.net.b.counter("tcp_bad_cookie"), peer.net.b.states().len()), (33, 1));
    peer.wait(secs(68));
    peer.send(ack(0, 0));
    assert_eq!(peer.net.b.states(), [TcpState::Listen, TcpState::Established]);
}

#[test]
fn a_lost_first_segment_is_waited_for() {
    let mut peer = flooded();
    assert_eq!(peer.send(ack(3, 0).data(b"def")), []);
    peer.send(ack(0, 0).data(b"abc"));
    let session = peer.net.b.accept(peer.listener);
    assert_eq!(peer.net.b[session].received, b"abc");
}

#[test]
fn a_cookie_expires() {
    let mut peer = flooded();
    peer.wait(secs(138));
    assert_eq!(peer.send(ack(0, 0))[0].flags, RST);
}
