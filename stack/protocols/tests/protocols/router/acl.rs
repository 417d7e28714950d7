//! ACLs: their verdicts against a linear scan, and their text.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;

use fastrand::Rng;
use fastsock_protocols::acl::{Acl, Filter};
use ipnet::IpNet;
use smoltcp::wire::IpProtocol;

use super::{Router, ip, patched, udp};
use crate::harness::peer::ip_frame;

pub(super) fn filter(rules: &str) -> Filter {
    Filter::new(Acl::parse(rules).unwrap().into())
}

pub(super) fn router(rules: &str) -> Router {
    let mut router = Router::new("default via 198.18.1.2\ndefault via fd00:18:1::2");
    router.host.set_filter(None, Some(filter(rules)));
    router
}

pub(super) fn tcp(from: &str, to: &str, flags: u8) -> Vec<u8> {
    let [from, to] = [from, to].map(|end| end.parse::<SocketAddr>().unwrap());
    let mut header = [from, to].map(|end| end.port().to_be_bytes()).concat();
    header.resize(20, 0);
    header[13] = flags;
    ip_frame(from.ip(), to.ip(), IpProtocol::Tcp, &header)
}

struct Packet {
    addresses: [IpAddr; 2],
    /// ICMP has no ports, though its first bytes look like them.
    ports: [u16; 2],
    protocol: u8,
    /// A fragment other than the first, which shows no ports.
    is_later: bool,
}

/// The reference model of a rule. A condition that is `None` matches anything.
struct Rule {
    permits: bool,
    prefixes: [Option<IpNet>; 2],
    ports: [Option<RangeInclusive<u16>>; 2],
    protocol: Option<u8>,
}

impl Packet {
    /// A random packet. Only the address bits in `spread` vary, so few bits make rules overlap
    /// heavily.
    fn random(random: &mut Rng, spread: u128) -> Self {
        let is_ipv6 = random.u8(..4) == 0;
        let addresses = [(); 2].map(|()| match (is_ipv6, random.u128(..) & spread) {
            (true, bits) => Ipv6Addr::from(0x2 << 124 | bits >> 4).into(),
            (false, bits) => Ipv4Addr::from(0x20 << 24 | (bits >> 99) as u32).into(),
        });
        let mut port = || random.choice([0, 80, u16::MAX, random.clone().u16(..)]).unwrap();
        let ports = [port(), port()];
        let is_later = !is_ipv6 && random.u8(..8) == 0;
        Self { addresses, ports, protocol: random.choice([1, 6, 17]).unwrap(), is_later }
    }

    fn frame(&self) -> Vec<u8> {
        let ([source, destination], ports) = (self.addresses, self.ports.map(u16::to_be_bytes));
        let frame = ip_frame(source, destination, IpProtocol::from(self.protocol), &ports.concat());
        if self.is_later { patched(frame, 6, &[0, 9]) } else { frame }
    }
}

impl Rule {
    /// A random rule that matches `packet`. About one field in `narrowness` is a wildcard.
    fn around(packet: &Packet, random: &mut Rng, narrowness: u8) -> Self {
        let prefixes = packet.addresses.map(|address| {
            let longest = IpNet::from(address).max_prefix_len();
            let length = random.u8(..=longest).max(random.u8(..=longest));
            (random.u8(..narrowness) > 0).then(|| IpNet::new_assert(address, length).trunc())
        });
        let ports = packet.ports.map(|port| {
            let reach = random.choice([0, 1, 5000]).unwrap();
            let range = port.saturating_sub(reach)..=port.saturating_add(reach);
            (packet.protocol != 1 && random.u8(..narrowness) > 1).then_some(range)
        });
        let protocol = (random.u8(..narrowness) > 0).then_some(packet.protocol);
        Self { permits: random.bool(), prefixes, ports, protocol }
    }

    fn matches(&self, packet: &Packet) -> bool {
        let end = |end: usize| {
            let has_port = |ports: &RangeInclusive<u16>| {
                if packet.is_later { self.permits } else { ports.contains(&packet.ports[end]) }
            };
            self.prefixes[end].is_none_or(|prefix| prefix.contains(&packet.addresses[end]))
                && self.ports[end].as_ref().is_none_or(|it| packet.protocol != 1 && has_port(it))
        };
        self.protocol.is_none_or(|protocol| protocol == packet.protocol) && end(0) && end(1)
    }

    /// The rule as text, in ClassBench's format if that can express it.
    fn text(&self) -> String {
        let action = if self.permits { "permit" } else { "deny" };
        let [(a, b), (c, d)] = self.ports.clone().map(|it| it.unwrap_or(0..=u16::MAX).into_inner());
        if let [Some(from), Some(to)] = self.prefixes {
            let protocol = self.protocol.map_or("0x00/0x00".into(), |it| format!("{it:#04x}/0xFF"));
            return format!("@{from}\t{to}\t{a} : {b}\t{c} : {d}\t{protocol}\t0x0/0x0\t{action}\n");
        }
        let [from, to] = self.prefixes.map(|it| it.map_or("any".into(), |it| it.to_string()));
        let protocol = self.protocol.map_or("any".into(), |it| it.to_string());
        format!("{action} {protocol} from {from} port {a}-{b} to {to} port {c}-{d}\n")
    }
}

#[test]
fn verdicts_and_hits_agree_with_a_linear_scan() {
    let sizes = [1, 2, 5, 20, 64, 65, 300, 1000, 1400, 10_000, 100_000];
    let cases = sizes.into_iter().flat_map(|size| [(size, u128::MAX), (size, u128::MAX / 0x1ff)]);
    for (seed, (size, spread)) in (0..).zip(cases) {
        let random = &mut Rng::with_seed(seed);
        let seeds: Vec<_> = (0..size).map(|_| Packet::random(random, spread)).collect();
        // Later rules are wider, as in real lists, or the first few would take every packet.
        let narrowness = |index: usize| if index < size * 9 / 10 { 200 } else { 3 };
        let rules = seeds.iter().enumerate().map(|(n, it)| Rule::around(it, random, narrowness(n)));
        let mut rules: Vec<_> = rules.collect();
        // A list that only permits would get an implicit `deny`.
        rules[0].permits = false;
        let mut packets = random.choose_multiple(seeds, 500);
        packets.extend((0..500).map(|_| Packet::random(random, spread)));

        let (mut hits, mut passed) = (vec![0; size], Vec::new());
        for packet in &packets {
            let first = rules.iter().position(|rule| rule.matches(packet));
            first.inspect(|index| hits[*index] += 1);
            if first.is_none_or(|index| rules[index].permits) {
                passed.push(packet.frame().split_off(26));
            }
        }
        let mut text: String = rules.iter().map(Rule::text).collect();
        if seed % 2 == 0 {
            text = Acl::parse(&text).unwrap().to_string();
        }
        let mut router = router(&text);
        let sent = router.receive(&packets.iter().map(Packet::frame).collect::<Vec<_>>());
        assert!(sent.iter().map(|(_, frame)| &frame[26..]).eq(&passed), "seed {seed}");
        assert!(router.host.hits(None) == hits, "seed {seed}");
        assert!(hits.iter().filter(|hits| **hits > 0).count() >= size.min(400) / 4);
    }
}

#[test]
fn no_header_hides_a_port() {
    let ipv6 = |protocol: u8, payload: &[&[u8]]| {
        ip_frame(ip("fd00:18::2"), ip("fd00:18:9::1"), protocol.into(), &payload.concat())
    };
    let (ssh, ipv4) = ([9, 9, 0, 22], patched(udp("198.19.0.1", 60), 22, &[0, 22]));
    let with_options = patched(patched(ipv4.clone(), 20, &[1, 1, 1, 1, 9, 9, 0, 22]), 0, &[0x46]);
    for (frame, dropped_as) in [
        (with_options, Some("acl_denied")),
        (patched(ipv4.clone(), 6, &[0x20, 0]), Some("acl_denied")),
        // A first fragment that ends before the port, which is then only padding.
        (patched(ipv4.clone(), 2, &[0, 22, 0, 0, 0x20, 0]), Some("acl_unreadable")),
        (patched(ipv4, 6, &[0, 1]), None),
        (ipv6(0, &[&[60, 0, 0xc2, 4, 0, 0, 0, 0], &[17; 1], &[0; 7], &ssh]), Some("acl_denied")),
        (ipv6(51, &[&[17, 1], &[0; 10], &ssh]), Some("acl_denied")),
        (ipv6(44, &[&[17, 0, 0, 1, 0, 0, 0, 0], &ssh]), Some("acl_denied")),
        (ipv6(44, &[&[60, 0, 0, 1, 0, 0, 0, 0], &[17, 9, 0, 0]]), Some("acl_unreadable")),
        (ipv6(44, &[&[17, 0, 0, 8, 0, 0, 0, 0], &ssh]), None),
    ] {
        let mut router = router("deny to port 22");
        assert_eq!(router.receive(&[frame]).len(), usize::from(dropped_as.is_none()));
        assert_eq!(router.drops(), Vec::from_iter(dropped_as.map(|name| (name, 1))));
    }
}

#[test]
fn flags_are_tested_in_either_form() {
    let [syn, syn_ack, ack, reset] = [0x02, 0x12, 0x10, 0x04];
    let classbench = "@198.18.0.0/24 198.19.0.0/16 0 : 65535 0 : 65535 0x06/0xFF";
    // Enough rules for several blocks.
    let padding = "deny udp to port 1\n".repeat(1100);
    for (rules, passing) in [
        (format!("{classbench} 0x1000/0x1000 permit\ndeny tcp"), &[syn_ack, ack][..]),
        (format!("{padding}{classbench} 0x1000/0x1000 permit\ndeny tcp"), &[syn_ack, ack]),
        (format!("{classbench} 0x0200/0x1200"), &[syn_ack, ack, reset]),
        (format!("{classbench} 0x0000/0x0200"), &[syn, syn_ack]),
        (format!("{classbench} 0x0000/0xffff"), &[]),
        ("permit tcp to port 80 established\ndeny".into(), &[syn_ack, ack, reset]),
        ("deny tcp flags 0x10/0x12".into(), &[syn, syn_ack, reset]),
        ("deny tcp flags SYN/syn,ack".into(), &[syn_ack, ack, reset]),
        ("deny tcp flags 0/rst,ack".into(), &[syn_ack, ack, reset]),
    ] {
        let segments =
            [syn, syn_ack, ack, reset].map(|it| tcp("198.18.0.2:9", "198.19.0.1:80", it));
        let sent = router(&rules).receive(&segments);
        assert!(sent.iter().map(|(_, frame)| &frame[47]).eq(passing), "{:?}", rules.lines().last());
    }
}

#[test]
fn a_list_that_only_permits_denies_the_rest() {
    let frames = ["198.19.0.1", "198.19.0.2", "fd00:18:9::1"].map(|to| udp(to, 60));
    for (rules, passing, has_implicit_deny, has_idle_permits) in [
        ("permit to 198.19.0.1", 1, true, false),
        ("permit to 198.19.0.1\npermit", 3, false, false),
        ("deny to 198.19.0.1", 2, false, false),
        ("deny to 198.19.0.1\npermit to 198.19.0.2", 2, false, true),
    ] {
        assert_eq!(router(rules).receive(&frames).len(), passing, "{rules}");
        let loaded = Acl::parse(rules).unwrap().loaded;
        assert_eq!(
            (loaded.has_implicit_deny, loaded.has_idle_permits),
            (has_implicit_deny, has_idle_permits)
        );
    }
}

#[test]
fn a_packet_must_pass_the_hosts_acl_and_its_own_ports() {
    let mut router = router("deny to 198.19.0.1");
    router.host.set_filter(Some(0), Some(filter("permit to 198.19.0.1\ndeny to 198.19.0.2")));
    router.host.set_filter(Some(2), Some(filter("deny")));
    let frames = [1, 2, 3].map(|host| udp(&format!("198.19.0.{host}"), 60));
    assert_eq!(router.receive(&frames).len(), 1);
    assert_eq!(
        [None, Some(0), Some(2)].map(|port| router.host.hits(port)),
        [&[1][..], &[0, 1], &[0]]
    );
    router.host.set_filter(None, None);
    assert_eq!(router.receive(&frames).len(), 2);
}

#[test]
fn the_manuals_example_passes_the_replies_to_what_it_permits() {
    let (_, section) =
        include_str!("../../../../../docs/forwarding.md").split_once("## ACLs").unwrap();
    let rules = section.split("```text").nth(1).unwrap().split("```").next().unwrap();
    let (mut router, client) = (router(rules), "198.18.1.2:40000");
    let mut passes = |frame| router.receive(&[frame]).len() == 1;
    for server in ["198.19.0.1:443", "198.19.0.2:80"] {
        assert!(passes(tcp(client, server, 0x02)) && passes(tcp(server, client, 0x12)));
        assert!(!passes(tcp(server, client, 0x02)));
    }
    let datagram = |from, to| patched(tcp(from, to, 0), 9, &[17]);
    assert!(
        passes(datagram(client, "198.19.0.53:53")) && passes(datagram("198.19.0.53:53", client))
    );
    assert!(!passes(tcp(client, "198.19.0.1:22", 0x02)));
}

#[test]
fn a_printed_list_is_the_same_list() {
    let lines = "permit tcp from 198.18.0.0/24 port 1024-65535 to port 80 established\n\
                 deny tcp to fd00:18::/64 flags 0x02/0x12\ndeny from port 53\npermit 253\n\
                 permit ethertype 0x8847\ndeny ethertype llc\n\
                 @198.18.0.0/24 0.0.0.0/0 0:65535 8:8 0x01/0xff deny\ndeny\n";
    assert_eq!(Acl::parse(lines).unwrap().to_string(), lines);
    let classbench =
        Acl::parse("@198.18.0.9/24 0.0.0.0/0 0 : 65535 80 : 80 0x06/0xFF 0x1000/0x1000 permit");
    let plain = "permit tcp from 198.18.0.0/24 to 0.0.0.0/0 port 80 flags 0x10/0x10\ndeny\n";
    assert_eq!(classbench.unwrap().to_string(), plain);
}

#[test]
fn a_bad_line_is_named() {
    let classbench = "@198.18.0.0/15 0.0.0.0/0";
    for (line, reason) in [
        ("allow tcp".to_owned(), "expected `permit` or `deny`, not `allow`"),
        ("deny tpc".into(), "expected `from`, `to` or a protocol (icmp, tcp,"),
        ("deny 256".into(), "expected `from`, `to` or a protocol"),
        ("deny from".into(), "expected a prefix such as 198.19.0.0/16 at the end"),
        ("deny from 198.19.0.1/16".into(), "198.19.0.1/16 has host bits set"),
        ("deny to any from any".into(), "expected `from`, then `to`, then `established`"),
        ("permit udp established".into(), "only TCP has flags"),
        ("deny tcp flags 0x12/0x02".into(), "expected TCP's flags within their mask"),
        ("deny tcp flags syn/sin".into(), "expected TCP's flags within their mask"),
        ("deny udp type 3".into(), "only ICMP has types"),
        ("deny type 3".into(), "only ICMP has types"),
        ("deny icmp type packet-too-big".into(), "expected a type (echo-reply, destination-"),
        ("deny icmpv6 type 256".into(), "expected a type (destination-unreachable, packet-"),
        ("deny icmp type 8 code frag-needed".into(), "expected a code (0 to 255)"),
        ("deny icmp type 8 to any type 0".into(), "expected `from`, then `to`"),
        ("permit ethertype 8847".into(), "expected an EtherType"),
        ("permit ethertype 0x8100".into(), "IP packets, tagged or not, take the other rules"),
        ("permit ethertype 0x8847 to any".into(), "expected the end of the line"),
        (format!("{classbench} 0:9 0:9 6/0xff 0x10/0x10 permit"), "the mask 0x0010 cannot be"),
        (format!("{classbench} 0:9 0:9 17/0xff 0/0x1000 permit"), "the mask 0x1000 cannot be"),
        ("deny ".repeat(1000), "a rule may have 4096 bytes"),
        ("deny to port 65536".into(), "expected a port from 0 to 65535"),
        ("deny to port 90-80".into(), "expected a port from 0 to 65535"),
        ("deny icmp to port 8".into(), "that protocol has no ports"),
        ("deny from 198.18.0.1 to ::1".into(), "198.18.0.1/32 and ::1/128 are of different IP"),
        (format!("{classbench} 0 65535 0 : 9 6/0xff"), "expected a rising range of ports"),
        (format!("{classbench} 0:9 0 : 9 0x06/0x0F"), "expected a protocol such as 0x06/0xFF"),
        (format!("{classbench} 0:9 0:9 6/0xff drop"), "expected `permit`, `deny` or the end"),
    ] {
        let refusal = Acl::parse(&format!("permit udp # fine\r\n\r\n{line}")).err().unwrap();
        assert!(refusal.line == Some(3) && refusal.reason.starts_with(reason), "{refusal:?}");
    }
    assert_eq!(Acl::parse("# nothing").err().unwrap().line, None);
    assert_eq!(Acl::parse(&"deny tcp\n".repeat(250_001)).err().unwrap().line, Some(250_001));
}
