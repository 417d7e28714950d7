//! The route table: its lookups against a plain reference, its text and its limits.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use fastrand::Rng;
use fastsock_protocols::route::{Changed, Gateway, RouteTable, Source, Target};
use ipnet::IpNet;

use super::{config, ip};

fn table() -> RouteTable {
    RouteTable::new(&config())
}

fn answer(table: &RouteTable, address: IpAddr) -> String {
    table.get(address).map_or("none".into(), |it| format!("{} {}", it.prefix, it.via.join(",")))
}

/// A random address in which few bits vary, so that prefixes nest and touch. None is near the
/// ports' subnets.
fn clustered_address(random: &mut Rng, is_ipv6: bool) -> IpAddr {
    let mut bits = if random.bool() { 0 } else { u128::MAX };
    for _ in 0..random.u8(..4) {
        bits ^= 1 << random.u32(if is_ipv6 { 0 } else { 96 }..128);
    }
    if is_ipv6 { Ipv6Addr::from(bits).into() } else { Ipv4Addr::from((bits >> 96) as u32).into() }
}

#[test]
fn lookups_agree_with_a_reference_through_any_changes() {
    for seed in 0..8 {
        let (random, mut table) = (&mut Rng::with_seed(seed), table());
        let mut reference: HashMap<IpNet, String> = HashMap::new();
        for _ in 0..60 {
            let (mut added, mut withdrawn) = (String::new(), String::new());
            // Some changes are patched in, and some are so large that the map is built afresh.
            for _ in 0..random.choice([1, 1, 3, 200]).unwrap() {
                let is_ipv6 = random.u8(..3) == 0;
                let length = random.u8(..=if is_ipv6 { 128 } else { 32 });
                let prefix = IpNet::new_assert(clustered_address(random, is_ipv6), length).trunc();
                let hop = format!("198.18.1.{}", random.u8(2..9));
                added += &format!("{prefix} {hop}\n");
                reference.insert(prefix, hop);
            }
            table.add(&added, "").unwrap();
            let mut prefixes: Vec<_> = reference.keys().copied().collect();
            prefixes.sort();
            let count = random.choice([0, 1, 2, 100]).unwrap();
            for prefix in random.choose_multiple(prefixes, count) {
                withdrawn += &format!("{prefix}\n");
                reference.remove(&prefix);
            }
            assert_eq!(table.withdraw(&withdrawn).is_ok(), !withdrawn.is_empty());

            let edges = reference.keys().flat_map(|it| [it.network(), it.broadcast()]);
            for address in edges.chain((0..200).map(|n| clustered_address(random, n % 2 == 0))) {
                let mut around = std::iter::successors(Some(address.into()), IpNet::supernet);
                let found = around.find_map(|it| Some(format!("{it} {}", reference.get(&it)?)));
                assert_eq!(answer(&table, address), found.unwrap_or("none".into()), "{address}");
            }
        }
    }
}

fn via(gateways: &[(&str, u16)]) -> Target {
    let gateway =
        |&(address, port): &(&str, u16)| Gateway { address: ip(address), port, weight: 1 };
    Target::via(gateways.iter().map(gateway).collect())
}

#[test]
fn static_and_learnt_routes_agree_with_a_reference_through_any_changes() {
    for seed in 0..4 {
        let (random, mut table) = (&mut Rng::with_seed(seed), table());
        let prefixes: Vec<_> = (0..12)
            .map(|n| {
                let length = if n < 2 { 0 } else { random.u8(..=[32, 128][n % 2]) };
                IpNet::new_assert(clustered_address(random, n % 2 == 1), length).trunc()
            })
            .collect();
        let (mut own, mut learnt) = (HashMap::new(), HashMap::new());
        for _ in 0..150 {
            let prefix = prefixes[random.usize(..prefixes.len())];
            let hop = format!("198.18.1.{}", random.u8(2..40));
            match random.u8(..4) {
                0 => {
                    table.add(&format!("{prefix} {hop}"), "").unwrap();
                    own.insert(prefix, hop);
                }
                1 => {
                    let outcome = table.withdraw(&prefix.to_string());
                    assert_eq!(outcome.is_ok(), own.remove(&prefix).is_some());
                }
                2 => {
                    assert_eq!(table.learn([(prefix, via(&[(&hop, 1)]))]), []);
                    learnt.insert(prefix, hop);
                }
                _ => {
                    assert_eq!(table.learn([(prefix, Target::NoRoute)]), []);
                    learnt.remove(&prefix);
                }
            }
            for address in prefixes.iter().flat_map(|it| [it.network(), it.broadcast()]) {
                let mut around = std::iter::successors(Some(address.into()), IpNet::supernet);
                let expected = around.find_map(|to| {
                    let layers = [(&own, Source::Static), (&learnt, Source::Kernel)];
                    layers.into_iter().find_map(|(routes, source)| {
                        Some((to.to_string(), routes.get(&to)?.clone(), source))
                    })
                });
                let found = table.get(address).map(|it| (it.prefix, it.via.concat(), it.source));
                assert_eq!(found, expected, "seed {seed}: {address}");
            }
        }
    }
}

#[test]
fn a_learnt_route_without_room_is_left_out_and_its_old_next_hop_goes() {
    let route = |n: u32, hop: u32| {
        let gateway = format!("fd00:18:1::1:{:x}:{:x}", hop >> 16, hop as u16);
        (IpNet::from(IpAddr::from(Ipv4Addr::from(n))), via(&[(&gateway, 1)]))
    };
    let mut table = table();
    assert_eq!(table.learn([route(70_000, 0)]), []);
    let left_out = table.learn((0..66_000).map(|n| route(n, n)));
    assert!((466..500).contains(&left_out.len()), "{}", left_out.len());
    assert_eq!(table.learn([route(70_000, 70_000)]), [route(70_000, 0).0]);
    assert_eq!(answer(&table, ip("0.1.17.112")), "none");
    assert_eq!(table.learn([(route(1, 1).0, Target::NoRoute), route(70_000, 70_000)]), []);
    assert_eq!(answer(&table, ip("0.1.17.112")), "0.1.17.112/32 fd00:18:1::1:1:1170");
}

#[test]
fn a_gateway_on_a_port_that_is_down_is_used_only_if_there_is_no_other() {
    let mut table = table();
    table.add("default 198.18.1.2 198.18.2.2\n198.19.0.0/16 198.18.1.2 198.18.2.2", "").unwrap();
    for (ports_down, expected) in [
        ([false, true, false], "198.18.2.2"),
        ([false, true, true], "198.18.1.2,198.18.2.2"),
        ([true, false, true], "198.18.1.2"),
        ([false, false, false], "198.18.1.2,198.18.2.2"),
    ] {
        table.set_ports_down(&ports_down);
        assert_eq!(answer(&table, ip("198.19.0.1")), format!("198.19.0.0/16 {expected}"));
        assert_eq!(answer(&table, ip("198.18.9.1")), format!("0.0.0.0/0 {expected}"));
    }
}

#[test]
fn the_output_of_ip_route_is_read() {
    let text = "\u{feff}# From ip route, ip -6 route, and ip -oneline route\r
default via 198.18.1.2 dev enp3s0 proto dhcp src 198.18.1.77 metric 100\r
default via 198.18.2.2 dev wlan0 proto dhcp metric 600 linkdown
172.17.0.0/16 dev docker0 proto kernel scope link src 172.17.0.1
198.18.1.0/24 dev enp3s0 scope link
198.19.1.0/24 proto bird metric 32
\tnexthop via 198.18.2.2 dev a weight 1
\tnexthop via 198.18.1.2 dev b weight 2 onlink
198.19.2.0/24 \\\tnexthop via 198.18.1.2 dev a weight 1 \\\tnexthop via 198.18.1.3 dev a weight 1
198.19.3.3 via inet6 fe80::1 dev eth2 mtu lock 1400
198.19.4.0/24 dev eth2 scope link
198.19.5.0/24 via 198.18.2.2 dev a table 7
local 198.19.5.5 dev a table local proto kernel scope host src 198.19.5.5
blackhole 198.19.6.0/24 proto static
unreachable fd00:18:7::/48 dev lo metric 1024 pref medium
fe80::/64 dev enp3s0 proto kernel metric 256 pref medium
default via fe80::1 dev eth1 proto ra metric 1024 expires 1790sec hoplimit 64 pref medium";
    let mut table = table();
    assert_eq!(table.add(text, ""), Ok(Changed { routes: 8, skipped: 5, dead: 0 }));
    for (address, expected, ports) in [
        ("172.17.0.9", "0.0.0.0/0 198.18.1.2", "eth1"),
        ("198.19.1.1", "198.19.1.0/24 198.18.1.2,198.18.2.2", "eth1 eth2"),
        ("198.19.2.1", "198.19.2.0/24 198.18.1.2,198.18.1.3", "eth1 eth1"),
        ("198.19.3.3", "198.19.3.3/32 fe80::1", "eth2"),
        ("198.19.4.1", "198.19.4.0/24 eth2", "eth2"),
        ("198.19.5.5", "0.0.0.0/0 198.18.1.2", "eth1"),
        ("198.19.6.1", "198.19.6.0/24 blackhole", ""),
        ("198.18.1.1", "198.18.1.1/32 local", ""),
        ("fd00:18:7::1", "fd00:18:7::/48 unreachable", ""),
        ("fd00:18:8::1", "::/0 fe80::1", "eth1"),
    ] {
        assert_eq!(answer(&table, ip(address)), expected);
        assert_eq!(table.get(ip(address)).unwrap().ports.join(" "), ports);
    }
    assert_eq!(table.get(ip("198.19.1.1")).unwrap().weights, [2, 1]);
    assert_eq!(table.withdraw(text), Ok(Changed { routes: 8, skipped: 5, dead: 0 }));
    assert!(table.prefixes().eq(self::table().prefixes()));
}

#[test]
fn a_dead_next_hop_gets_no_packets() {
    let text = "198.19.1.0/24 proto static
\tnexthop via 198.18.2.2 dev a weight 1 dead linkdown
\tnexthop via 198.18.1.2 dev b weight 1 linkdown
\tnexthop via 198.19.0.1 dev gone weight 1 dead
198.19.2.0/24 via 198.18.2.2 dev a metric 100 dead linkdown
198.19.2.0/24 via 198.18.1.3 dev b metric 200
198.19.3.0/24 dead linkdown \\\tnexthop via 198.18.2.2 dev a \\\tnexthop via 198.18.2.3 dev a
198.19.4.0/24 dev eth2 scope link dead";
    let mut table = table();
    assert_eq!(table.add(text, "198.18.0.2"), Ok(Changed { routes: 2, skipped: 0, dead: 6 }));
    // A route whose next hops have died since an earlier load is withdrawn.
    table.add("198.19.3.0/24 via 198.18.2.2", "").unwrap();
    table.add(text, "").unwrap();
    let answers = [1, 2, 3, 4].map(|third| answer(&table, ip(&format!("198.19.{third}.1"))));
    assert_eq!(answers, ["198.19.1.0/24 198.18.1.2", "198.19.2.0/24 198.18.1.3", "none", "none"]);
    assert_eq!(table.withdraw(text).unwrap().routes, 2);
}

#[test]
fn printed_routes_are_the_same_routes() {
    let text = "default fe80::1%eth2\n0.0.0.0/0 fe80::1%eth1\n198.19.1.0/24 198.18.1.2 weight 7
198.19.2.0/24 198.18.2.2 weight 3 198.18.1.2 fd00:18::2\n198.19.3.0/24 dev eth2
198.19.4.0/24 via drop\nunreachable 198.19.5.5\nprohibit fd00:18:9::/48";
    let (mut first, mut second) = (table(), table());
    first.add(text, "").unwrap();
    let routes = first.list(None, usize::MAX);
    let lines: Vec<_> = routes.iter().filter_map(|route| route.line.as_deref()).collect();
    assert_eq!(second.add(&lines.join("\n"), ""), Ok(Changed { routes: 8, skipped: 0, dead: 0 }));
    assert_eq!(second.list(None, usize::MAX), routes);
}

#[test]
fn bare_prefixes_take_the_gateway_of_their_own_version_if_there_is_one() {
    let (mut table, text) = (table(), "198.19.0.0/16\nfd00:18:9::/48\n198.19.1.0/24 198.18.2.2");
    for (via, expected) in [
        ("198.18.1.2 fd00:18:1::2", ["198.18.1.2", "fd00:18:1::2", "198.18.2.2"]),
        ("198.18.1.3", ["198.18.1.3", "198.18.1.3", "198.18.2.2"]),
    ] {
        table.add(text, via).unwrap();
        let hop = |address| table.get(ip(address)).unwrap().via.concat();
        assert_eq!(["198.19.0.1", "fd00:18:9::1", "198.19.1.1"].map(hop), expected);
    }
}

#[test]
fn a_bad_line_is_named_and_changes_nothing() {
    let mut table = table();
    table.add("198.19.0.0/16 198.18.1.2", "").unwrap();
    let before = table.list(None, usize::MAX);
    for (line, reason) in [
        (
            "198.19.1.0/33 198.18.1.2",
            "expected a prefix such as 198.19.0.0/16, not `198.19.1.0/33`",
        ),
        ("198.19.010.0/24 198.18.1.2", "expected a prefix"),
        (
            "198.19.1.1/24 198.18.1.2",
            "198.19.1.1/24 has host bits set: its prefix is 198.19.1.0/24",
        ),
        ("198.19.1.0/24", "198.19.1.0/24 has no next hop"),
        ("198.19.1.0/24 via", "expected a next hop such as 198.18.0.2 at the end"),
        ("198.19.1.0/24 \x1b[2J", "expected a next hop such as 198.18.0.2, not `\\u{1b}[2J`"),
        ("198.19.1.0/24 198.19.0.1", "the next hop 198.19.0.1 must be another machine on one of"),
        ("198.19.1.0/24 198.18.1.1", "the next hop 198.18.1.1 must be another machine"),
        ("198.19.1.0/24 198.18.1.255", "the next hop 198.18.1.255 must be another machine"),
        ("198.19.1.0/24 fe80::1", "fe80::1 is on every link"),
        ("198.19.1.0/24 dev tun0", "the host has no port `tun0`, only eth0, eth1, eth2"),
        ("198.19.1.0/24 198.18.1.2 weight 0", "expected a weight from 1 to 256"),
        ("198.19.1.0/24 tos 0x10 via 198.18.1.2", "expected a next hop"),
        ("blackhole 198.19.1.0/24 198.18.1.2", "a route that drops has no next hop"),
        (&format!("198.19.1.0/24{}", " 198.18.1.2".repeat(65)), "a route may have 64 next hops"),
        ("198.18.2.0/24 198.18.1.2", "198.18.2.0/24 comes with a port's address"),
    ] {
        let refusal = table.add(&format!("198.19.0.0/16 198.18.2.2\n\n{line}"), "").unwrap_err();
        assert!(refusal.line == Some(3) && refusal.reason.starts_with(reason), "{refusal:?}");
    }
    for (text, line, reason) in [
        ("198.19.0.0/16\n198.19.0.0/17", 2, "there is no route to 198.19.0.0/17"),
        ("198.19.0.0/16 198.18.1.3", 1, "the route to 198.19.0.0/16 is via 198.18.1.2"),
        ("198.18.1.1", 1, "198.18.1.1/32 comes with a port's address"),
    ] {
        let refusal = table.withdraw(text).unwrap_err();
        assert!(refusal.line == Some(line) && refusal.reason.starts_with(reason), "{refusal:?}");
    }
    assert_eq!(table.list(None, usize::MAX), before);
}

#[test]
fn damaged_text_is_read_or_refused() {
    let sample = "default via 198.18.1.2 dev a metric 5\n198.19.1.0/24\n nexthop via fe80::1%eth1 \
                  weight 2\n nexthop via inet6 fd00:18::2\nblackhole fd00:18:7::/48 dev lo";
    let (random, mut table, mut accepted) = (&mut Rng::with_seed(1), table(), 0);
    for _ in 0..3000 {
        let mut words: Vec<_> = sample.split_inclusive([' ', '\n']).collect();
        let (at, other) = (random.usize(..words.len()), words[random.usize(..words.len())]);
        words[at] = random.choice(["", other, &other[1..], "é"]).unwrap();
        accepted += usize::from(table.add(&words.concat(), "").is_ok());
    }
    assert!((100..2900).contains(&accepted));
}

/// The prefixes are scattered and long, which is the worst case for a trie.
#[test]
fn two_million_ipv4_and_a_million_ipv6_routes_fit_and_one_more_is_refused() {
    let ipv4 = |n: u32| IpAddr::from(Ipv4Addr::from(n.wrapping_mul(0x9e37_79b1) >> 1));
    let ipv6 =
        |n: u32| IpAddr::from(Ipv6Addr::from(u128::from(n).wrapping_mul(u128::MAX / 1009) >> 3));
    let mut table = table();
    let addresses = || (0..2_100_000).map(ipv4).chain((0..1_000_000 - 6).map(ipv6));
    let text: String = addresses().map(|address| format!("{address}\n")).collect();
    assert!(table.add(&text, "198.18.1.2").unwrap().routes > 3_000_000);
    for address in addresses().step_by(997) {
        assert_eq!(answer(&table, address), format!("{} 198.18.1.2", IpNet::from(address)));
    }
    let refusal = table.add("198.19.0.0/16\nfd00:18:9::/48", "198.18.1.2").unwrap_err();
    assert!(refusal.reason.starts_with("the host would have 1000001 IPv6 routes"), "{refusal:?}");
    assert_eq!(answer(&table, ip("198.19.0.1")), "none");
}

#[test]
fn next_hops_are_limited_and_freed_with_their_routes() {
    let routes = |hops: std::ops::Range<u32>| -> String {
        hops.map(|n| format!("{} fd00:18:1::1:{:x}:{:x}\n", Ipv4Addr::from(n), n >> 16, n as u16))
            .collect()
    };
    let mut table = table();
    table.add(&routes(0..65_000), "").unwrap();
    let refusal = table.add(&routes(65_000..66_000), "").unwrap_err();
    assert!(refusal.reason.contains("different next hops, and 65534 fit"), "{refusal:?}");
    table.withdraw(&routes(0..1000)).unwrap();
    table.add(&routes(65_000..66_000), "").unwrap();
    assert_eq!(answer(&table, ip("0.1.1.0")), "0.1.1.0/32 fd00:18:1::1:1:100");
}
