//! Echo requests from the host, and the answers that a ping collects.

use std::net::IpAddr;
use std::sync::Arc;

use fastsock_protocols::net::ping::{
    Answer, AnswerKind, Echo, MAX_WAITING_ANSWERS, Ping, SendError,
};
use smoltcp::wire::IpProtocol;

use crate::harness::peer::{HOST, PEER, ip_frame, lone_host};
use crate::harness::{Pair, millis, secs};

fn address(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn echo(to: &str) -> Echo {
    let destination = address(to);
    Echo { destination, source: None, port: None, size: 56, ttl: 0, dont_fragment: false }
}

/// Starts a ping on `b`.
fn start(net: &mut Pair, echo: Echo, identifier: u16) -> Arc<Ping> {
    let ping = Ping::new(echo, identifier);
    net.b.host.add_ping(ping.clone());
    ping
}

fn send(net: &mut Pair, ping: &Ping, sequence: u16) -> Result<(), SendError> {
    net.b.host.send_echo(net.now, ping, sequence, &mut net.b.port)?;
    net.step();
    net.settle();
    Ok(())
}

fn answers(ping: &Ping) -> Vec<(u16, IpAddr, AnswerKind)> {
    let fields = |Answer { sequence, from, kind, .. }| (sequence, from, kind);
    std::iter::from_fn(|| ping.take_answer()).map(fields).collect()
}

/// A frame for `b` with this ICMP message, whose checksum must be zero.
fn icmp_frame(from: IpAddr, mut message: Vec<u8>) -> Vec<u8> {
    smoltcp::wire::Icmpv4Packet::new_unchecked(&mut message).fill_checksum();
    ip_frame(from, HOST, IpProtocol::Icmp, &message)
}

#[test]
fn neighbors_and_the_host_itself_reply_at_every_size() {
    let mut net = Pair::new();
    for to in ["198.18.0.1", "fd00:18::1", "198.18.0.2", "fd00:18::2", "127.0.0.1", "::1"] {
        let most = if address(to).is_ipv4() { 65507 } else { 65527 };
        for size in [0, 56, 1473, most] {
            let ping = start(&mut net, Echo { size, ..echo(to) }, 7);
            send(&mut net, &ping, size).unwrap();
            let reply =
                AnswerKind::Reply { bytes: usize::from(size) + 8, ttl: 64, is_intact: true };
            assert_eq!(answers(&ping), [(size, address(to), reply)]);
            net.b.host.remove_ping(&ping);
        }
        let too_long = Echo { size: most + 1, ..echo(to) };
        assert_eq!(net.b.host.echo_source(&too_long), Err(SendError::Size { most }));
    }
}

#[test]
fn each_ping_gets_its_own_replies_with_their_time_of_arrival() {
    let mut net = Pair::new();
    let [one, other] = [1, 2].map(|identifier| start(&mut net, echo("198.18.0.1"), identifier));
    send(&mut net, &one, 5).unwrap();
    net.cable.delay = millis(3);
    let sent_at = net.now;
    send(&mut net, &other, 6).unwrap();
    assert_eq!(other.take_answer().map(|it| (it.sequence, it.at - sent_at)), Some((6, millis(6))));
    assert_eq!((answers(&one).len(), answers(&other).len()), (1, 0));

    net.b.host.remove_ping(&one);
    send(&mut net, &one, 7).unwrap();
    assert_eq!((answers(&one).len(), net.b.counter("icmp_ignored")), (0, 1));
}

#[test]
fn a_silent_neighbor_is_reported_once_for_each_request() {
    for (to, own) in [("198.18.0.9", "198.18.0.2"), ("fd00:18::9", "fd00:18::2")] {
        let mut net = Pair::new();
        let ping = start(&mut net, Echo { size: 4000, ..echo(to) }, 7);
        [1, 2].into_iter().for_each(|sequence| send(&mut net, &ping, sequence).unwrap());
        net.run_for(secs(3));
        let unresolved = AnswerKind::Unresolved { next_hop: address(to) };
        assert_eq!(answers(&ping), [1, 2].map(|sequence| (sequence, address(own), unresolved)));
    }
}

#[test]
fn a_routers_errors_are_reported_and_lower_the_path_mtu() {
    let (mut net, router) = (lone_host(), address("198.18.0.7"));
    let whole = Echo { size: 1472, ttl: 3, dont_fragment: true, ..echo("198.18.0.1") };
    let ping = start(&mut net, whole, 7);
    send(&mut net, &ping, 1).unwrap();
    let request = net.take_captured().remove(0).split_off(14);
    assert_eq!((request.len(), request[6], request[8]), (1500, 0x40, 3), "length, DF and TTL");

    let mut strangers = request[..28].to_vec();
    strangers[25] ^= 1;
    let error = |head: [u8; 8], quote: &[u8]| icmp_frame(router, [&head, quote].concat());
    net.inject(&[
        error([11, 0, 0, 0, 0, 0, 0, 0], &strangers),
        error([11, 0, 0, 0, 0, 0, 0, 0], &request[..28]),
        error([3, 4, 0, 0, 0, 0, 5, 0], &request[..28]),
    ]);
    let errors = [(11, 0, None), (3, 4, Some(1280))]
        .map(|(kind, code, mtu)| (1, router, AnswerKind::Error { kind, code, mtu }));
    assert_eq!(answers(&ping), errors);
    assert_eq!(send(&mut net, &ping, 2), Err(SendError::TooBig { mtu: 1280 }));
    assert_eq!(net.take_captured().len(), 0);
}

#[test]
fn altered_data_is_noticed_and_waiting_answers_are_bounded() {
    let mut net = lone_host();
    let ping = start(&mut net, Echo { size: 2, ..echo("198.18.0.1") }, 7);
    let reply = icmp_frame(PEER, vec![0, 0, 0, 0, 0, 7, 0, 1, 0, 9]);
    net.inject(&vec![reply; MAX_WAITING_ANSWERS + 5]);
    let altered = (1, PEER, AnswerKind::Reply { bytes: 10, ttl: 64, is_intact: false });
    assert_eq!(answers(&ping), [altered; MAX_WAITING_ANSWERS]);
    assert_eq!(net.b.counter("icmp_ignored"), 5);
}

#[test]
fn a_request_needs_a_route_and_a_source_of_the_hosts_own() {
    let host = Pair::new().b.host;
    assert_eq!(host.echo_source(&echo("198.19.0.1")), Err(SendError::NoRoute));
    let from =
        |source| host.echo_source(&Echo { source: Some(address(source)), ..echo("198.18.0.1") });
    assert_eq!(from("198.18.0.2"), Ok(HOST));
    assert_eq!(["198.18.0.3", "fd00:18::2", "127.0.0.1"].map(from), [Err(SendError::Source); 3]);
}
