//! Attempts to bypass an ACL: VLAN tags and other EtherTypes on their way to the kernel tap,
//! fragments, and packets that pose as neighbour discovery.

use smoltcp::wire::IpProtocol;

use super::acl::{filter, router, tcp};
use super::{Router, TAP, config, ip, patched, udp};
use crate::harness::peer::ip_frame;

/// The number of frames that reach port 0's kernel tap.
fn reaching_tap(rules: &str, frames: &[Vec<u8>]) -> usize {
    let mut config = config();
    config.ports[0].kernel_tap = Some(TAP);
    let mut router = Router::with(&config, "default via 198.18.1.2");
    router.host.set_filter(None, (!rules.is_empty()).then(|| filter(rules)));
    router.receive(frames).iter().filter(|(port, _)| *port == TAP).count()
}

/// Replaces a frame's EtherType with `header`.
fn with_ethertype(header: &[u8], frame: &[u8]) -> Vec<u8> {
    [&frame[..12], header, &frame[14..]].concat()
}

fn to_port(destination: &str, port: u16) -> Vec<u8> {
    let at = if ip(destination).is_ipv4() { 22 } else { 42 };
    patched(udp(destination, 60), at, &port.to_be_bytes())
}

#[test]
fn the_rules_see_through_any_tags() {
    let (priority, service, old) = ([0x81, 0, 0xa0, 0], [0x88, 0xa8, 0, 7], [0x91, 0, 0, 0]);
    for tags in [&[priority][..], &[service], &[old], &[service, priority], &[priority; 9]] {
        for own in ["198.18.0.1", "fd00:18::1"] {
            let [denied, other] = [22, 23].map(|port| {
                let frame = to_port(own, port);
                [with_ethertype(&[&tags.concat(), &frame[12..14]].concat(), &frame)]
            });
            assert_eq!(reaching_tap("", &denied), 1);
            assert_eq!(reaching_tap("deny to port 22", &denied), 0, "{tags:x?}");
            assert_eq!(reaching_tap("deny to port 22", &other), 1, "{tags:x?}");
        }
    }
}

#[test]
fn a_frame_that_may_hide_a_packet_passes_only_by_a_rule_for_its_ethertype() {
    let packet = to_port("198.18.0.1", 22);
    for (name, header) in [
        ("0x8847", &[0x88, 0x47, 0, 0, 1, 64][..]),
        ("0x8847", &[0x81, 0, 0, 0, 0x88, 0x47, 0, 0, 1, 64]),
        ("0x8864", &[0x88, 0x64, 0x11, 0, 0, 1, 0, 62, 0, 0x21]),
        ("0x9200", &[0x92, 0, 0, 0, 8, 0]),
        ("llc", &[0, 68, 0xaa, 0xaa, 3, 0, 0, 0, 8, 0]),
    ] {
        let frames = [with_ethertype(header, &packet)];
        assert_eq!(reaching_tap("", &frames), 1);
        for rules in ["deny", "deny to port 22\npermit", "permit ethertype 0x88b5"] {
            assert_eq!(reaching_tap(rules, &frames), 0, "{name} under {rules}");
        }
        let rules = format!("permit ethertype {name}\ndeny ethertype {name}\ndeny");
        assert_eq!(reaching_tap(&rules, &frames), 1, "{name}");
    }
}

#[test]
fn link_control_passes_unless_a_rule_names_it() {
    let (lldp, tagged_arp, spanning_tree) = ([0x88, 0xcc], [0x81, 0, 0, 7, 8, 6], [0, 38, 0x42]);
    let frames = [&lldp[..], &tagged_arp, &spanning_tree]
        .map(|it| with_ethertype(it, &udp("198.18.0.1", 46)));
    assert_eq!(reaching_tap("deny", &frames), 3);
    assert_eq!(reaching_tap("deny ethertype 0x88cc\ndeny ethertype llc", &frames), 1);
}

#[test]
fn a_frame_that_ends_within_its_tags_is_unreadable() {
    let frame = with_ethertype(&[0x81, 0, 0, 0, 0x81, 0, 0, 0, 8, 0], &to_port("198.18.0.1", 22));
    let mut router = router("deny to port 22");
    router.receive(&(1..46).map(|end| frame[..end].to_vec()).collect::<Vec<_>>());
    assert_eq!(router.drops(), [("acl_unreadable", 45)]);
}

/// The three fragments of a UDP datagram to that port. In IPv6 an option may come before UDP.
fn fragments(destination: &str, port: u16, has_option: bool) -> [Vec<u8>; 3] {
    [(0u16, true), (32, true), (64, false)].map(|(offset, more)| {
        if ip(destination).is_ipv4() {
            let field = (offset / 8) | (u16::from(more) << 13);
            let frame = patched(udp(destination, 52), 6, &field.to_be_bytes());
            return patched(frame, 22, &if offset == 0 { port } else { 9 }.to_be_bytes());
        }
        let [high, low] = (offset | u16::from(more)).to_be_bytes();
        let mut payload = vec![if has_option { 60 } else { 17 }, 0, high, low, 0, 0, 0, 7];
        if offset == 0 {
            payload.extend(has_option.then_some([17, 0, 1, 4, 0, 0, 0, 0]).into_iter().flatten());
            payload.extend([[9; 2], port.to_be_bytes()].concat());
        }
        payload.resize(40, 9);
        ip_frame(ip("fd00:18::2"), ip(destination), IpProtocol::Ipv6Frag, &payload)
    })
}

#[test]
fn a_datagrams_fragments_share_its_verdict() {
    for (to, has_option) in [("198.19.0.1", false), ("fd00:18:9::1", false), ("fd00:18:9::1", true)]
    {
        let (permitted, denied) = (fragments(to, 53, has_option), fragments(to, 22, has_option));
        for rules in
            ["deny tcp\ndeny to port 22\npermit udp to port 53\ndeny", "deny udp to port 22"]
        {
            let mut router = router(rules);
            // All three datagrams have the same identification, and the second loses its last
            // fragment.
            assert_eq!(
                router.receive(&denied).len() + router.receive(&denied[..2]).len(),
                0,
                "{to}"
            );
            assert_eq!(router.receive(&permitted).len(), 3, "{to}");
            assert_eq!(router.receive(&[2, 1, 0].map(|at| permitted[at].clone())).len(), 3, "{to}");
            assert_eq!(router.drops(), [("acl_denied", 5)]);
            let denying = rules.lines().position(|rule| rule.ends_with("22")).unwrap();
            assert_eq!(router.host.hits(None)[denying], 5);
        }
        let elsewhere =
            "permit udp to 198.19.0.2 port 53\npermit udp to fd00:18:9::2 port 53\ndeny";
        assert_eq!(router(elsewhere).receive(&permitted[1..]).len(), 0);
    }
}

#[test]
fn a_rule_for_an_ipv6_extension_header_matches_it_anywhere_in_the_chain() {
    let packet = |first: u8, headers: &[u8]| {
        let payload = [headers, &[9, 9, 0, 22]].concat();
        ip_frame(ip("fd00:18::2"), ip("fd00:18:9::1"), first.into(), &payload)
    };
    let (options, routing) = ([43, 0, 1, 4, 0, 0, 0, 0], [17, 0, 4, 0, 0, 0, 0, 0]);
    let frames = [
        packet(17, &[]),
        packet(60, &[options, routing].concat()),
        packet(51, &[17, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]),
    ];
    // Enough rules for several blocks.
    for padding in [0, 1100] {
        for (rules, passing, hits) in [
            ("deny 43\npermit udp", 2, [1, 2]),
            ("permit udp\ndeny 43", 3, [3, 0]),
            ("permit 51\ndeny to port 22", 1, [1, 2]),
            ("deny 43 to fd00:18:8::/48\ndeny 60", 2, [0, 1]),
        ] {
            let mut router = router(&("deny tcp\n".repeat(padding) + rules));
            assert_eq!(router.receive(&frames).len(), passing, "{rules}");
            assert_eq!(router.host.hits(None)[padding..], hits, "{rules}");
        }
    }
}

/// RFC 1858 §3.
#[test]
fn fragments_cannot_hide_or_overwrite_tcps_flags() {
    let segment = tcp("198.18.0.2:9", "198.19.0.1:22", 0x10);
    let tiny = patched(segment.clone(), 2, &[0, 28, 0, 0, 0x20, 0]);
    let (overlapping, later) = (patched(segment.clone(), 6, &[0, 1]), patched(segment, 6, &[0, 3]));
    let mut router = router("permit tcp established\ndeny");
    assert_eq!(router.receive(&[tiny, overlapping, later]).len(), 1);
    assert_eq!(
        (router.drops(), router.host.hits(None)),
        (vec![("acl_unreadable", 2)], &[1, 0][..])
    );
}

#[test]
fn only_neighbour_discovery_on_the_link_is_exempt() {
    let message = |to, protocol: u8, payload: &[u8], hop_limit| {
        patched(ip_frame(ip("fd00:18::2"), ip(to), protocol.into(), payload), 7, &[hop_limit])
    };
    let in_fragment = [&[58, 0, 0, 1, 0, 0, 0, 7][..], &[135; 24]].concat();
    let mut router = router("deny");
    router.receive(&["fd00:18::1", "ff02::1:ff00:1"].map(|to| message(to, 58, &[135; 24], 255)));
    assert_eq!(router.drops(), [("icmp_bad_checksum", 2)]);
    router.receive(&[
        message("fd00:18:9::1", 58, &[135; 24], 255),
        message("ff0e::1", 58, &[135; 24], 255),
        message("fd00:18::1", 58, &[135; 24], 254),
        message("fd00:18::1", 44, &in_fragment, 255),
        udp("198.18.0.1", 46),
        udp("fd00:18::1", 48),
    ]);
    assert_eq!(router.drops(), [("acl_denied", 6), ("icmp_bad_checksum", 2)]);
}
