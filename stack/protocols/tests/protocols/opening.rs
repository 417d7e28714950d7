//! Binding, listening and the handshake.

use std::collections::HashSet;

use fastsock_protocols::boundary::sessions::{Event, Sockets};
use fastsock_session::Protocol::{Tcp, Udp};
use fastsock_session::{Errno, Options, TcpState};

use crate::harness::peer::{ACK, Peer, RST, SYN, ack};
use crate::harness::{Pair, SERVER, SERVER_V6, millis, secs};

#[test]
fn binds_conflict_as_in_linux() {
    let plain = Options::default();
    let by_address = Options { reuse_address: true, ..plain };
    let by_port = Options { reuse_port: true, ..plain };
    let v6_only = Options { v6_only: true, ..plain };
    for (first, listens, second, options, owner, allowed) in [
        (SERVER, false, SERVER, plain, 0, false),
        (SERVER, false, "0.0.0.0:80", plain, 0, false),
        (SERVER, true, "127.0.0.1:80", plain, 0, true),
        (SERVER, false, SERVER, by_address, 0, true),
        (SERVER, true, SERVER, by_address, 0, false),
        (SERVER, true, SERVER, by_port, 0, true),
        (SERVER, true, SERVER, by_port, 1000, false),
        ("[::]:80", true, "0.0.0.0:80", plain, 0, false),
        ("[::]:80", true, "0.0.0.0:80", v6_only, 0, true),
        ("[::]:80", true, SERVER_V6, v6_only, 0, false),
        ("0.0.0.0:80", true, SERVER_V6, plain, 0, true),
    ] {
        let mut node = Pair::new().b;
        node.options = options;
        if listens { node.listen(first) } else { node.bind(Tcp, first) }.unwrap();
        node.owner = owner;
        let expected = if allowed { None } else { Some(Errno::ADDRINUSE) };
        assert_eq!(node.bind(Tcp, second).err(), expected, "{first} then {second}: {options:?}");
    }
}

#[test]
fn sharing_may_be_allowed_after_the_bind() {
    for protocol in [Tcp, Udp] {
        let mut node = Pair::new().b;
        let first = node.bind(protocol, SERVER).unwrap();
        node.options.reuse_address = true;
        assert_eq!(node.bind(protocol, SERVER), Err(Errno::ADDRINUSE));
        node.set_options(first, node.options);
        assert!(node.bind(protocol, SERVER).is_ok());
    }
}

#[test]
fn wrong_calls_get_linuxs_errors() {
    let mut node = Pair::new().b;
    assert_eq!(node.bind(Tcp, "198.18.0.1:80"), Err(Errno::ADDRNOTAVAIL));
    node.options.reuse_address = true;
    let (early, listener) = (node.bind(Tcp, SERVER).unwrap(), node.listen(SERVER).unwrap());
    assert_eq!(node.host.listen(node[early].id), Err(Errno::ADDRINUSE));
    assert_eq!(node.host.bind(node[early].id, SERVER_V6.parse().unwrap()), Err(Errno::INVAL));
    assert_eq!(node.connect_socket(early, "198.19.0.1:80"), Err(Errno::NETUNREACH));
    assert_eq!(node.connect_socket(listener, SERVER), Err(Errno::ISCONN));
    node.close(listener);
    assert_eq!(node.host.listen(node[listener].id), Err(Errno::BADF));
    assert_eq!(node.host.listen(node[early].id), Ok(()), "the port is free at once");
}

#[test]
fn a_refused_socket_may_try_again() {
    let mut net = Pair::new();
    let client = net.a.connect(SERVER);
    net.settle();
    net.b.listen(SERVER).unwrap();
    net.a.connect_socket(client, SERVER).unwrap();
    net.settle();
    assert_eq!(net.a[client].events, [Event::Failed(Errno::CONNREFUSED), Event::Connected]);
}

#[test]
fn the_most_specific_listener_wins() {
    let mut net = Pair::new();
    net.b.options.reuse_port = true;
    let (exact, wildcard) = (net.b.listen(SERVER).unwrap(), net.b.listen("[::]:80").unwrap());
    let accepted = |net: &mut Pair| {
        _ = (net.a.connect(SERVER), net.a.connect(SERVER_V6));
        net.settle();
        (net.b[exact].accepted.len(), net.b[wildcard].accepted.len())
    };
    assert_eq!(accepted(&mut net), (1, 1));
    net.b.close(exact);
    assert_eq!(accepted(&mut net), (1, 3));
}

#[test]
fn a_full_accept_queue_makes_clients_wait() {
    let mut net = Pair::new();
    let listener = net.b.listen(SERVER).unwrap();
    net.b.set_room(listener, 2);
    let clients = [(); 3].map(|()| net.a.connect(SERVER));
    net.settle();
    let late = net.a.connect(SERVER);
    net.settle();
    assert_eq!((net.b[listener].accepted.len(), net.a[late].events.len()), (2, 0));
    assert_eq!(net.b.counter("tcp_accept_queue_full"), 2);
    net.b.set_room(listener, 2);
    net.run_for(secs(2));
    assert_eq!(net.b[listener].accepted.len(), 4);
    assert!(clients.iter().chain([&late]).all(|it| net.a[*it].events == [Event::Connected]));
}

#[test]
fn a_reuse_port_group_shares_connections_and_takes_over_handshakes() {
    let mut net = Pair::new();
    (net.b.options.reuse_port, net.cable.delay) = (true, millis(1));
    let group = [(); 3].map(|()| net.b.listen(SERVER).unwrap());
    (0..90).for_each(|_| _ = net.a.connect(SERVER));
    net.settle();
    assert!(group.iter().all(|it| (15..45).contains(&net.b[*it].accepted.len())));

    (0..90).for_each(|_| _ = net.a.connect(SERVER));
    net.run_until(|net| net.b.states().contains(&TcpState::SynReceived));
    net.b.close(group[0]);
    net.settle();
    assert_eq!(group.iter().map(|it| net.b[*it].accepted.len()).sum::<usize>(), 180);
}

#[test]
fn a_handshake_without_a_listener_is_reset() {
    let mut peer = Peer::listening(Options::default());
    peer.send(ack(-1, 0).flags(SYN));
    peer.net.b.close(peer.listener);
    assert_eq!(peer.send(ack(0, 0))[0].flags, RST);
    assert_eq!(peer.net.b.states(), []);
}

#[test]
fn a_handshake_withstands_repeats_and_guesses() {
    let mut peer = Peer::listening(Options::default());
    let syn_ack = peer.send(ack(-1, 0).flags(SYN));
    assert_eq!(peer.send(ack(-1, 0).flags(SYN)), syn_ack);
    assert_eq!(peer.wait(millis(1100)), syn_ack);
    assert_eq!(peer.send(ack(0, 77))[0].flags, RST);
    assert_eq!(peer.send(ack(9, 0).flags(RST)), []);
    peer.send(ack(0, 0).data(b"with the last ACK"));
    let session = peer.net.b.accept(peer.listener);
    assert_eq!(peer.net.b[session].received, b"with the last ACK");
}

#[test]
fn half_open_connections_are_bounded_and_expire() {
    let mut peer = Peer::listening(Options::default());
    for port in 1..=16_400 {
        peer.port = port;
        peer.send(ack(-1, 0).flags(SYN));
    }
    assert_eq!(peer.net.b.counter("tcp_half_open_full"), 16);
    assert_eq!(peer.net.b.states().len(), 1 + 16_384);
    peer.wait(secs(64));
    assert_eq!(peer.net.b.states(), [TcpState::Listen]);
    assert_eq!(peer.send(ack(-1, 0).flags(SYN))[0].flags, SYN | ACK);
}

#[test]
fn both_ends_may_open_at_once() {
    let mut net = Pair::new();
    let (a, b) = (net.a.bind(Tcp, "0.0.0.0:7").unwrap(), net.b.bind(Tcp, "0.0.0.0:8").unwrap());
    net.a.connect_socket(a, "198.18.0.2:8").unwrap();
    net.b.connect_socket(b, "198.18.0.1:7").unwrap();
    net.a.write(a, b"hello");
    net.settle();
    assert_eq!(net.b[b].received, b"hello");
}

#[test]
fn initial_sequence_numbers_and_ports_cannot_be_guessed() {
    let mut peer = Peer::listening(Options::default());
    let numbers = (5000..5064).map(|port| {
        peer.port = port;
        peer.send(ack(-1, 0).flags(SYN));
        peer.host_iss >> 24
    });
    assert!(numbers.collect::<HashSet<_>>().len() > 40);

    let first_port = |seed| {
        let mut node = Pair::with(seed, |_| {}).a;
        let client = node.open(Tcp);
        node.connect_socket(client, SERVER).unwrap().port()
    };
    assert_ne!(first_port(1), first_port(2));
}

#[test]
fn ports_run_out_for_one_peer_only() {
    let (mut node, mut ports) = (Pair::new().a, HashSet::new());
    node.bind(Tcp, "0.0.0.0:40000").unwrap();
    let refused = loop {
        let client = node.open(Tcp);
        match node.connect_socket(client, SERVER) {
            Ok(local) => assert!(ports.insert(local.port())),
            Err(errno) => break errno,
        }
    };
    assert_eq!((refused, ports.len(), ports.contains(&40000)), (Errno::ADDRNOTAVAIL, 28231, false));
    node.connect("198.18.0.2:81");
}
