//! ACL rules for ICMP's types and codes.

use fastrand::Rng;
use fastsock_protocols::acl::Acl;

use super::acl::{router, tcp};
use super::{ip, patched};
use crate::harness::peer::ip_frame;

fn message(is_ipv6: bool, bytes: &[u8]) -> Vec<u8> {
    match is_ipv6 {
        false => ip_frame(ip("198.18.0.2"), ip("198.19.0.1"), 1.into(), bytes),
        true => ip_frame(ip("fd00:18::2"), ip("fd00:18:9::1"), 58.into(), bytes),
    }
}

#[test]
fn the_first_rule_for_a_type_and_code_decides_and_a_printed_list_is_the_same() {
    for seed in 0..20 {
        let random = &mut Rng::with_seed(seed);
        let mut rule = || (random.bool(), random.bool(), random.u8(..14), random.u8(..12));
        let rules: Vec<_> = (0..[30, 1500][seed as usize % 2]).map(|_| rule()).collect();
        // A rule's code of 6 or more stands for any.
        let line = |&(permits, is_ipv6, kind, code): &(bool, bool, u8, u8)| {
            let action = if permits { "permit" } else { "deny" };
            let code = if code < 6 { format!("code {code}") } else { String::new() };
            format!("{action} {} type {kind} {code}\n", if is_ipv6 { "icmpv6" } else { "icmp" })
        };
        let text = rules.iter().map(line).collect::<String>() + "deny tcp flags 0/0xff\npermit";
        let acl = Acl::parse(&text).unwrap();
        assert_eq!(Acl::parse(&acl.to_string()).unwrap(), acl);

        let mut router = router(&text);
        for _ in 0..200 {
            let (is_ipv6, kind, code) = (random.bool(), random.u8(..16), random.u8(..7));
            let first = rules
                .iter()
                .find(|it| (it.1, it.2) == (is_ipv6, kind) && (it.3 == code || it.3 >= 6));
            let sent = router.receive(&[message(is_ipv6, &[kind, code, 0, 0, 0, 0, 0, 0])]);
            assert_eq!(sent.len() == 1, first.is_none_or(|it| it.0), "{seed}: {kind}/{code}");
        }
        // TCP's flags are not taken for a type.
        assert_eq!(router.receive(&[tcp("198.18.0.2:9", "198.19.0.1:80", 8)]).len(), 1);
    }
}

#[test]
fn names_stand_for_each_versions_own_numbers() {
    for (rule, is_ipv6, kind, code) in [
        ("deny icmp type echo-request", false, 8, 0),
        ("deny icmpv6 to fd00:18:9::/48 type echo-request", true, 128, 0),
        ("deny icmp type destination-unreachable code frag-needed from any", false, 3, 4),
        ("deny icmpv6 type destination-unreachable code port-unreachable", true, 1, 4),
        ("deny icmpv6 type packet-too-big", true, 2, 0),
    ] {
        let frames = [kind, kind + 1].map(|kind| message(is_ipv6, &[kind, code, 0, 0]));
        let sent = router(rule).receive(&frames);
        assert!(sent.iter().map(|(_, frame)| frame[frame.len() - 4]).eq([kind + 1]), "{rule}");
    }
}

#[test]
fn a_type_that_cannot_be_read_is_not_let_through() {
    let later_fragment = patched(message(false, &[0; 8]), 6, &[0, 9]);
    for (rules, frame, dropped_as) in [
        ("deny icmp type 8", message(false, &[8]), Some("acl_unreadable")),
        ("deny tcp established", message(false, &[8]), None),
        ("deny icmp type 0", later_fragment.clone(), None),
        ("permit icmp type 8\ndeny", later_fragment, None),
    ] {
        let mut router = router(rules);
        assert_eq!(router.receive(&[frame]).len(), usize::from(dropped_as.is_none()), "{rules}");
        assert_eq!(router.drops(), Vec::from_iter(dropped_as.map(|name| (name, 1))));
    }
}
