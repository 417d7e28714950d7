//! Following a neighbour whose Ethernet address changes.

use std::net::{IpAddr, Ipv6Addr};

use fastsock_protocols::boundary::sessions::Event;
use fastsock_protocols::summary::NeighborState;
use fastsock_session::Protocol::Udp;
use ipnet::IpNet;

use crate::harness::{Pair, SERVER, SERVER_V6, mac, millis, secs};
use crate::network::icmp_frame;

#[test]
fn an_unannounced_change_of_address_is_followed_within_six_seconds() {
    for address in [SERVER, SERVER_V6] {
        for tenths_before in [1, 20, 41, 333] {
            let mut net = Pair::new();
            let sender = net.a.bind(Udp, "[::]:0").unwrap();
            let send_for = |net: &mut Pair, tenths| {
                for _ in 0..tenths {
                    net.a.send_to(sender, address, b"x");
                    net.run_for(millis(100));
                }
            };
            net.b.bind(Udp, address).unwrap();
            send_for(&mut net, tenths_before);
            net.b = Pair::with(0, |config| config.ports[0].mac = mac(9)).b;
            let receiver = net.b.bind(Udp, address).unwrap();
            send_for(&mut net, 60);
            assert!(!net.b[receiver].datagrams.is_empty(), "{address} after {tenths_before}");
        }
    }
}

/// The new owner of the address knows no such connection, so its reset shows that it was reached.
#[test]
fn tcp_follows_a_change_of_address_within_six_seconds_despite_its_back_off() {
    for address in [SERVER, SERVER_V6] {
        let mut net = Pair::new();
        let (client, _) = net.connection(address);
        net.b = Pair::with(0, |config| config.ports[0].mac = mac(9)).b;
        net.a.write(client, b"x");
        let waited = net.run_until(|net| net.a.failure(client).is_some());
        assert!(waited < secs(6), "{address} after {waited:?}");
    }
}

/// Linux answers a unicast probe in that way.
#[test]
fn a_probe_is_unicast_and_an_advertisement_without_an_address_answers_it() {
    let mut net = Pair::new();
    let (peer, socket) = ("fd00:18::1".parse::<Ipv6Addr>().unwrap(), "[fd00:18::1]:7");
    let sender = net.b.bind(Udp, "[::]:0").unwrap();
    net.a.bind(Udp, socket).unwrap();
    net.b.send_to(sender, socket, b"x");
    net.run_for(secs(31));
    net.captured = Some(Vec::new());
    net.b.send_to(sender, socket, b"x");
    net.settle();
    let probe = net.take_captured().remove(0);
    assert_eq!((&probe[..6], &probe[38..54], probe[54]), (&mac(1)[..], &peer.octets()[..], 135));

    let (own, solicited) = ("fd00:18::2".parse().unwrap(), [136, 0, 0, 0, 0x40, 0, 0, 0]);
    let mut answer = icmp_frame(peer.into(), own, solicited, &peer.octets());
    answer[14 + 7] = 255;
    net.inject(&[answer]);
    net.run_for(secs(10));
    assert_eq!(net.take_captured().len(), 0);
    let entry = net.b.host.neighbors(net.now).find(|it| it.address == IpAddr::V6(peer));
    assert_eq!(entry.unwrap().state, NeighborState::Reachable);
}

#[test]
fn an_absent_neighbour_delays_none_of_two_hundred_others() {
    let mut net = Pair::with(0, |config| {
        if config.ports[0].mac == mac(2) {
            let more = (3..202).map(|host| format!("198.18.0.{host}/24").parse::<IpNet>().unwrap());
            config.ports[0].addresses.extend(more);
        }
    });
    net.b.listen("0.0.0.0:80").unwrap();
    let absent = net.a.connect("198.18.0.250:80");
    net.run_for(millis(100));
    for host in 2..202 {
        let client = net.a.connect(&format!("198.18.0.{host}:80"));
        assert!(net.run_until(|net| net.a.saw(client, Event::Connected)) < millis(10), "{host}");
    }
    net.run_until(|net| net.a.failure(absent).is_some());
}

/// RFC 4861 §7.2.5, for an entry that is reachable, and for one that is stale.
#[test]
fn an_advertisement_replaces_only_with_override_and_confirms_only_if_solicited() {
    use NeighborState::{Reachable, Stale};
    const SOLICITED: u8 = 0x40;
    const OVERRIDE: u8 = 0x20;
    let (known, other) = (mac(1), mac(9));
    for (age, flags, advertised, expected) in [
        (0, SOLICITED, other, (known, Stale)),
        (0, 0, other, (known, Stale)),
        (0, OVERRIDE, other, (other, Stale)),
        (0, SOLICITED | OVERRIDE, other, (other, Reachable)),
        (0, OVERRIDE, known, (known, Reachable)),
        (31, OVERRIDE, known, (known, Stale)),
        (31, SOLICITED, known, (known, Reachable)),
    ] {
        let (mut net, peer) = (Pair::new(), "fd00:18::1".parse::<Ipv6Addr>().unwrap());
        let sender = net.b.bind(Udp, "[::]:0").unwrap();
        net.a.bind(Udp, "[fd00:18::1]:7").unwrap();
        net.b.send_to(sender, "[fd00:18::1]:7", b"x");
        net.run_for(secs(age) + millis(100));

        let body = [&peer.octets()[..], &[2, 1], &advertised].concat();
        let own = "fd00:18::2".parse().unwrap();
        let mut frame = icmp_frame(peer.into(), own, [136, 0, 0, 0, flags, 0, 0, 0], &body);
        frame[14 + 7] = 255;
        net.inject(&[frame]);
        let entry = net.b.host.neighbors(net.now).find(|it| it.address == peer).unwrap();
        assert_eq!((entry.mac.unwrap(), entry.state), expected, "{age} s, flags {flags:#x}");
    }
}
