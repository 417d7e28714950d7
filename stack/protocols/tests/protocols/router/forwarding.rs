//! A router's rules: RFC 1812, RFC 8200 and RFC 4443.

use std::collections::BTreeMap;

use fastsock_protocols::summary::NeighborState;
use smoltcp::wire::IpProtocol;

use super::{Router, config, ip, neighbor_mac, own_mac, patched, udp};
use crate::harness::peer::ip_frame;
use crate::harness::wire::ip_packet;
use crate::harness::{mac, millis, secs};

const ROUTES: &str = "
    198.19.1.0/24 via 198.18.1.2
    198.19.2.0/24 via 198.18.2.2
    fd00:18:100::/48 via fd00:18:1::2
    fd00:18:200::/48 via fd00:18:2::2
    198.19.6.0/24 via inet6 fd00:18:1::2
    blackhole 198.19.7.0/24
    unreachable 198.19.8.0/24
    prohibit 198.19.9.0/24
    prohibit fd00:18:900::/48";
const FAR: &str = "198.19.1.1";
const FAR6: &str = "fd00:18:100::1";

fn with_hop_limit(frame: Vec<u8>, limit: u8) -> Vec<u8> {
    let at = if frame[12] == 8 { 8 } else { 7 };
    patched(frame, at, &[limit])
}

fn with_options(frame: &[u8], options: &[u8]) -> Vec<u8> {
    let [high, low] = ((frame.len() - 14 + options.len()) as u16).to_be_bytes();
    let longer = [&frame[..34], options, &frame[34..]].concat();
    patched(longer, 0, &[0x45 + options.len() as u8 / 4, 0, high, low])
}

/// The egress port and the expected output for a frame that arrives with a hop limit of 64.
fn forwarded(frame: &[u8], port: u16, host: u8) -> (u16, Vec<u8>) {
    let frame = [&neighbor_mac(port, host)[..], &own_mac(port), &frame[12..]].concat();
    (port, with_hop_limit(frame, 63))
}

fn from(source: &str, destination: &str) -> Vec<u8> {
    ip_frame(ip(source), ip(destination), IpProtocol::Udp, &[0; 8])
}

fn arp_reply(port: u16, host: u8, claimed: [u8; 6]) -> Vec<u8> {
    let (own, kind) = (own_mac(port), [8, 6, 0, 1, 8, 0, 6, 4, 0, 2]);
    let [sender, target] = [host, 1].map(|host| [198, 18, port as u8, host]);
    [&own[..], &claimed, &kind, &claimed, &sender, &own, &target].concat()
}

#[test]
fn only_the_ethernet_addresses_and_the_hop_limit_change() {
    let hop_by_hop = [17, 0, 0xc2, 4, 0, 0, 0, 0, 1, 2, 3, 4];
    let cases = [
        (udp(FAR, 46), 1, 2),
        (udp("198.19.2.1", 1280), 2, 2),
        (udp("198.18.1.3", 1500), 1, 3),
        (udp("198.19.6.1", 100), 1, 2),
        (udp("198.18.0.3", 9000), 0, 3),
        (with_options(&udp(FAR, 100), &[1, 148, 4, 0, 0, 0, 0, 0]), 1, 2),
        (from("240.0.0.1", FAR), 1, 2),
        (from("169.253.0.1", FAR), 1, 2),
        (udp(FAR6, 1500), 1, 2),
        (udp("fd00:18:2::2", 48), 2, 2),
        (udp("fd00:18::2", 9000), 0, 2),
        (ip_frame(ip("fd00:18::2"), ip(FAR6), IpProtocol::HopByHop, &hop_by_hop), 1, 2),
    ];
    // Several batches' worth, which must leave in order.
    let cases: Vec<_> = cases.iter().cycle().take(200).collect();
    let burst: Vec<_> = cases.iter().map(|(frame, ..)| frame.clone()).collect();
    let mut router = Router::new(ROUTES);
    let sent = router.receive(&burst);
    assert!(sent.into_iter().eq(cases.iter().map(|it| forwarded(&it.0, it.1, it.2))));
    assert_eq!((router.drops(), router.host.forwarded()), (vec![], &[200, 0, 0][..]));
}

#[test]
fn the_incremental_checksum_update_is_right_for_every_value() {
    let (mut router, frame) = (Router::new(ROUTES), udp(FAR, 46));
    let burst: Vec<_> =
        (0..=u16::MAX).map(|id| patched(frame.clone(), 4, &id.to_be_bytes())).collect();
    assert!(router.receive(&burst).into_iter().eq(burst.iter().map(|it| forwarded(it, 1, 2))));
}

#[test]
fn each_drop_has_its_counter_and_its_icmp_error() {
    let options = |options: &[u8]| with_options(&udp(FAR, 100), options);
    for (frame, counter, answer) in [
        (with_hop_limit(udp(FAR, 1000), 1), "forward_ttl_exceeded", [11, 0, 0, 0, 0, 0]),
        (with_hop_limit(udp(FAR, 46), 0), "forward_ttl_exceeded", [11, 0, 0, 0, 0, 0]),
        (with_hop_limit(udp(FAR6, 1500), 1), "forward_ttl_exceeded", [3, 0, 0, 0, 0, 0]),
        (udp(FAR, 1501), "forward_too_big", [3, 4, 0, 0, 5, 220]),
        (udp("fd00:18:200::1", 1281), "forward_too_big", [2, 0, 0, 0, 5, 0]),
        (udp("198.19.5.1", 46), "no_route", [3, 0, 0, 0, 0, 0]),
        (udp("fd00:18:500::1", 48), "no_route", [1, 0, 0, 0, 0, 0]),
        (udp("198.19.8.1", 46), "route_unreachable", [3, 1, 0, 0, 0, 0]),
        (udp("198.19.9.1", 46), "route_prohibited", [3, 13, 0, 0, 0, 0]),
        (udp("fd00:18:900::1", 48), "route_prohibited", [1, 1, 0, 0, 0, 0]),
        (options(&[131, 7, 4, 198, 19, 1, 9, 0]), "forward_source_route", [3, 5, 0, 0, 0, 0]),
        (options(&[1, 7, 9, 0]), "ip_malformed", [12, 0, 21, 0, 0, 0]),
    ] {
        let mut router = Router::new(ROUTES);
        // These packets cache the adjacencies, which must not let the next packet skip any check.
        router.receive(&[udp(FAR, 46), udp(FAR6, 48)]);
        let sent = router.receive(std::slice::from_ref(&frame));
        assert_eq!((router.drops(), sent.len(), sent[0].0), (vec![(counter, 1)], 1, 0));
        let (source, _, _, message) = ip_packet(&sent[0].1).unwrap();
        assert!(["198.18.0.1", "fd00:18::1"].contains(&source.to_string().as_str()));
        assert_eq!([&message[..2], &message[4..8]].concat(), answer, "{counter}");
        let longest = if frame[12] == 8 { 576 - 28 } else { 1280 - 48 };
        assert_eq!(message[8..], frame[14..frame.len().min(14 + longest)]);
    }
}

#[test]
fn some_packets_are_dropped_without_an_icmp_error() {
    let good = udp(FAR, 100);
    let icmp = |source, destination, protocol, kind| {
        let message = [kind, 0, 0, 0, 0, 0, 0, 0];
        with_hop_limit(ip_frame(ip(source), ip(destination), protocol, &message), 1)
    };
    let mut cases = vec![
        ([&good[..24], &[!good[24]], &good[25..]].concat(), "ip_bad_checksum"),
        (good[..113].to_vec(), "ip_malformed"),
        (udp(FAR6, 100)[..113].to_vec(), "ip_malformed"),
        (patched(good.clone(), 2, &[0, 19]), "ip_malformed"),
        (patched(good.clone(), 0, &[0x44]), "ip_malformed"),
        (patched(good.clone(), 0, &[0x65]), "ip_malformed"),
        (patched(udp(FAR6, 100), 0, &[0x40]), "ip_malformed"),
        ([&mac(9)[..], &good[6..]].concat(), "ethernet_not_for_us"),
        ([&mac(9)[..], &udp(FAR6, 100)[6..]].concat(), "ethernet_not_for_us"),
        ([&[0xff; 6][..], &good[6..]].concat(), "ip_not_for_us"),
        (udp("224.1.1.1", 46), "ip_not_for_us"),
        (udp("ff05::9", 48), "ip_not_for_us"),
        (udp("198.19.7.1", 46), "route_blackhole"),
        (patched(udp(FAR, 1600), 6, &[0x1f, 0xff]), "fragment_malformed"),
        (patched(with_hop_limit(good.clone(), 1), 6, &[0, 1]), "forward_ttl_exceeded"),
        (icmp("198.18.0.2", FAR, IpProtocol::Icmp, 3), "forward_ttl_exceeded"),
        (icmp("fd00:18::2", FAR6, IpProtocol::Icmpv6, 1), "forward_ttl_exceeded"),
        (patched(udp("198.18.1.255", 28), 9, &[253]), "ip_unknown_protocol"),
    ];
    for source in ["0.1.2.3", "127.0.0.1", "169.254.0.1", "224.0.0.1", "255.255.255.255"] {
        cases.push((from(source, FAR), "ip_bad_source"));
    }
    cases.extend(["198.18.2.1", "198.18.1.255"].map(|own| (from(own, FAR), "ip_bad_source")));
    for source in ["::", "::1", "ff02::1", "::ffff:198.18.0.2", "fd00:18:2::1"] {
        cases.push((from(source, FAR6), "ip_bad_source"));
    }
    for destination in ["0.0.0.1", "127.0.0.1", "169.254.0.1", "::1", "fe80::9", "::ffff:1.1.1.1"] {
        cases.push((udp(destination, 48), "forward_bad_destination"));
    }
    let routes = format!("{ROUTES}\ndefault via 198.18.1.2\ndefault via fd00:18:1::2");
    for (frame, counter) in cases {
        let mut router = Router::new(&routes);
        let sent = router.receive(std::slice::from_ref(&frame));
        assert_eq!((router.drops(), sent), (vec![(counter, 1)], vec![]), "{frame:02x?}");
    }
}

#[test]
fn a_link_local_source_is_answered_on_its_own_link() {
    let (mut router, mut frame) = (Router::new(ROUTES), from("fe80::9", FAR6));
    frame[..6].copy_from_slice(&own_mac(2));
    let sent = router.receive_on(2, &[frame]);
    let (_, asked, _, message) = ip_packet(&sent[0].1).unwrap();
    assert_eq!((sent[0].0, asked.to_string().as_str(), message[0]), (2, "ff02::1:ff00:9", 135));
    assert_eq!(router.drops(), [("ip_bad_source", 1)]);
}

#[test]
fn only_a_port_that_forwards_passes_packets_on() {
    let mut config = config();
    config.ports[0].forwarding = false;
    let mut router = Router::with(&config, ROUTES);
    assert_eq!(router.receive(&[udp(FAR, 46), udp(FAR6, 48)]), []);
    assert_eq!(router.drops(), [("ip_not_for_us", 2)]);
}

#[test]
fn fragments_add_up_to_the_packet_and_carry_the_options_that_are_to_be_copied() {
    let (copied, first_only) = ([148, 4, 0, 0], [7, 7, 4, 0, 0, 0, 0, 0]);
    // The packet is itself a fragment, from the middle of a datagram.
    let whole = with_options(&udp("198.19.2.1", 4000), &[&copied[..], &first_only].concat());
    let whole = patched(whole, 6, &[0x20, 100]);
    let (mut offset, mut joined) = (800, Vec::new());
    let sent = Router::new(ROUTES).receive(std::slice::from_ref(&whole));
    for (index, (port, frame)) in sent.iter().enumerate() {
        let piece = smoltcp::wire::Ipv4Packet::new_checked(&frame[14..]).unwrap();
        assert_eq!((*port, piece.frag_offset(), piece.more_frags()), (2, offset, true));
        let options = &frame[34..14 + usize::from(piece.header_len())];
        assert_eq!(
            (options, piece.hop_limit()),
            (&whole[34..if index == 0 { 46 } else { 38 }], 63)
        );
        offset += piece.payload().len() as u16;
        joined.extend_from_slice(piece.payload());
    }
    assert_eq!((sent.len(), &joined[..]), (4, &whole[46..]));
}

#[test]
fn mtu_errors_have_their_own_rate_limit() {
    let mut router = Router::new(ROUTES);
    assert_eq!(router.receive(&vec![with_hop_limit(udp(FAR, 46), 1); 80]).len(), 50);
    assert_eq!(router.receive(&vec![udp(FAR, 1501); 80]).len(), 50);
    router.now = router.now + millis(10);
    assert_eq!(router.receive(&vec![udp(FAR, 1501); 80]).len(), 10);
    assert!(router.drops().contains(&("icmp_rate_limited", 130)));
}

#[test]
fn ecmp_shares_flows_by_weight_and_keeps_each_on_one_path() {
    let hops = "nexthop via 198.18.1.2 weight 1 nexthop via 198.18.2.2 weight 3";
    let mut router = Router::new(&format!("198.19.0.0/16 {hops}\nfd00:18:100::/48 {hops}"));
    for (destination, ports_at) in [(FAR, 20), (FAR6, 40)] {
        let flow = |port: u16| patched(udp(destination, 60), ports_at, &port.to_be_bytes());
        let flows: Vec<_> = (0..4000).map(flow).collect();
        let mut egress_ports =
            |frames| router.receive(frames).into_iter().map(|it| it.0).collect::<Vec<_>>();
        let first = egress_ports(&flows);
        assert!((900..1100).contains(&first.iter().filter(|port| **port == 1).count()));
        assert_eq!(egress_ports(&flows), first);
    }
    let piece = |n: u8| patched(patched(udp(FAR, 60), 20, &[n]), 6, &[0x20, n % 2]);
    let sent = router.receive(&(0..100).map(piece).collect::<Vec<_>>());
    assert!(sent.len() == 100 && sent.iter().all(|(port, _)| *port == sent[0].0));
}

#[test]
fn packets_wait_for_a_gateway_follow_its_address_and_stop_when_it_falls_silent() {
    let (mut router, frame) = (Router::new("198.19.0.0/16 198.18.1.9"), [udp(FAR, 46)]);
    let asked = router.receive(&frame);
    assert_eq!((asked.len(), asked[0].0, &asked[0].1[38..42]), (1, 1, &[198, 18, 1, 9][..]));
    let released = router.receive_on(1, &[arp_reply(1, 9, neighbor_mac(1, 9))]);
    assert_eq!(released, [forwarded(&frame[0], 1, 9)]);
    assert_eq!(router.receive(&frame), released);
    router.receive_on(1, &[arp_reply(1, 9, neighbor_mac(1, 10))]);
    assert_eq!(router.receive(&frame), [forwarded(&frame[0], 1, 10)]);

    // Send one packet a second, and record the seconds in which each kind of frame leaves.
    let mut seconds = BTreeMap::<_, Vec<_>>::new();
    for second in 1..=35 {
        router.now = router.now + secs(1);
        for (port, frame) in router.receive(&frame) {
            let kind = if frame[13] == 6 { "ARP" } else { ["unreachable", "data"][port as usize] };
            seconds.entry(kind).or_default().push(second);
        }
    }
    assert_eq!(seconds["data"], Vec::from_iter(1..=31));
    assert_eq!(seconds["ARP"], Vec::from_iter((4..=34).filter(|second| second % 4 != 3)));
    assert_eq!(seconds["unreachable"], [35; 4]);
}

#[test]
fn a_gateways_unannounced_change_of_address_is_followed_within_seven_seconds() {
    let (mut router, frame) = (Router::new("198.19.0.0/16 198.18.1.9"), [udp(FAR, 46)]);
    router.receive(&frame);
    router.receive_on(1, &[arp_reply(1, 9, neighbor_mac(1, 9))]);
    for _ in 0..70 {
        router.now = router.now + millis(100);
        if router.receive(&frame).iter().any(|(_, sent)| sent[..6] == [0xff; 6]) {
            router.receive_on(1, &[arp_reply(1, 9, neighbor_mac(1, 10))]);
        }
    }
    assert_eq!(router.receive(&frame), [forwarded(&frame[0], 1, 10)]);
}

#[test]
fn a_scan_of_a_subnet_leaves_room_for_gateways() {
    let mut router = Router::new("198.19.0.0/16 198.18.1.9");
    let scan: Vec<_> = (3..5000).map(|host| udp(&format!("fd00:18:1::{host:x}"), 48)).collect();
    router.receive(&scan);
    assert_eq!(router.drops(), [("neighbor_table_full", 4997 - 1024)]);
    router.receive(&[udp(FAR, 46)]);
    assert_eq!(router.receive_on(1, &[arp_reply(1, 9, neighbor_mac(1, 9))]).len(), 1);
}

#[test]
fn an_answer_that_reaches_another_lcore_releases_the_packets_that_wait() {
    let [mut asker, mut other] = Router::on_two_lcores("198.19.0.0/16 198.18.1.9");
    asker.receive(&[udp(FAR, 46)]);
    other.receive_on(1, &[arp_reply(1, 9, neighbor_mac(1, 9))]);
    other
        .host
        .cache_updates()
        .for_each(|it| asker.host.take_cache_update(asker.now, it, &mut asker.sent));
    assert_eq!(asker.sent.0, [forwarded(&udp(FAR, 46), 1, 9)]);
    let learnt = asker.host.neighbors(asker.now).find(|it| it.address == ip("198.18.1.9"));
    assert_eq!(learnt.unwrap().state, NeighborState::Reachable);
}

#[test]
fn a_changed_route_takes_effect_at_the_next_burst() {
    let (mut router, frame) = (Router::new(ROUTES), [udp(FAR, 46)]);
    // Each change frees the id of the previous next hop, and the next change reuses it.
    for (port, host) in [(1, 3), (2, 3), (0, 3), (1, 3)] {
        router.add(&format!("198.19.1.0/24 198.18.{port}.{host}"));
        assert_eq!(router.receive(&frame), [forwarded(&frame[0], port, host)]);
    }
}

/// A frame in two buffers always takes the slow path, and a contiguous one may take the fast path.
#[test]
fn the_fast_path_agrees_with_the_slow_path_on_damaged_frames() {
    let random = &mut fastrand::Rng::with_seed(4);
    let routes = format!("{ROUTES}\ndefault via 198.18.1.2\ndefault via fd00:18:1::2");
    let [mut fast, mut slow] = [(); 2].map(|()| Router::new(&routes));
    let samples = [udp(FAR, 60), udp(FAR6, 60), udp("198.18.2.3", 1281), udp("fd00:18:2::2", 1280)];
    for _ in 0..50_000 {
        let mut frame = random.choice(&samples).unwrap().clone();
        for _ in 0..random.u8(1..4) {
            let edges = [0, 1, 2, 127, 169, 198, 224, 254, 255, random.u8(..)];
            frame[random.usize(..54)] = random.choice(edges).unwrap();
        }
        if random.u8(..8) > 0 {
            frame = patched(frame, 0, &[]);
        }
        let mut halves = vec![crate::harness::wire::Chain::split(&frame, 54)];
        let Router { host, now, sent, programs, .. } = &mut slow;
        host.receive(*now, 0, &mut halves, sent, programs);
        // Only the slow path strips the padding after the packet.
        let (expected, mut sent) = (slow.receive(&[]), fast.receive(std::slice::from_ref(&frame)));
        sent.iter_mut().zip(&expected).for_each(|(ours, theirs)| ours.1.truncate(theirs.1.len()));
        assert_eq!((sent, fast.drops()), (expected, slow.drops()), "{frame:02x?}");
    }
    assert!(fast.host.forwarded()[0] > 10_000 && fast.drops().len() > 8);
}

#[test]
fn a_burst_of_both_ip_versions_is_forwarded_as_its_frames_would_be_one_by_one() {
    let random = &mut fastrand::Rng::with_seed(5);
    let [mut together, mut singly] = [(); 2].map(|()| Router::new(ROUTES));
    let samples = [udp(FAR, 60), udp(FAR6, 70), udp("198.18.2.3", 60), udp("fd00:18:2::2", 70)];
    for _ in 0..200 {
        let kinds = &samples[random.usize(..2)..][..random.usize(1..4)];
        let mut burst: Vec<_> =
            (0..random.usize(1..150)).map(|_| random.choice(kinds).unwrap().clone()).collect();
        // In half of the bursts, one frame is for another machine.
        let (strays, at) = (random.u8(..2), random.usize(..burst.len()));
        burst[at][5] ^= 0x40 * strays;
        let expected = burst.chunks(1).flat_map(|frame| singly.receive(frame)).collect::<Vec<_>>();
        assert_eq!(expected.len(), burst.len() - usize::from(strays));
        assert_eq!(together.receive(&burst), expected);
    }
}
