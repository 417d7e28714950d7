//! Which sockets get a multicast, on the sender's host and on another.

use fastsock_session::{DatagramInfo, Protocol, SendRules, Sources};

use super::wire::datagram;
use super::{GROUPS, sibling, source};
use crate::harness::peer::{PEER, lone_host};
use crate::harness::{Pair, noise, secs};

/// ip(7), `IP_MULTICAST_ALL`.
#[test]
fn a_socket_hears_the_groups_of_others_unless_it_opts_out() {
    for group in GROUPS {
        let mut net = lone_host();
        let (member, bystander) = (net.b.receiver(), net.b.receiver());
        net.b.options.hears_all_groups = [false; 2];
        let sockets = [member, bystander, net.b.receiver()];
        let frames = [group, sibling(group, 1)].map(|to| datagram(source(to, 1), 9, to, b"x"));
        net.b.join(member, group, Sources::Any).unwrap();
        net.inject(&frames);
        net.b.leave(member, group, Sources::Any).unwrap();
        net.inject(&frames);
        assert_eq!(sockets.map(|it| net.b[it].datagrams.len()), [1, 1, 0]);
        assert_eq!(net.b[member].datagrams[0].0.local, group);
        assert_eq!(net.b.counter("ip_not_for_us"), 3);
    }
}

#[test]
fn the_hop_limit_and_the_loop_option_choose_the_hosts_that_hear() {
    for group in GROUPS {
        for (hop_limit, skips_loopback, heard) in
            [(1, false, [1, 1]), (1, true, [0, 1]), (0, false, [1, 0])]
        {
            let mut net = Pair::new();
            let (near, far) = (net.a.receiver(), net.b.receiver());
            net.a.join(near, group, Sources::Any).unwrap();
            net.b.join(far, group, Sources::Any).unwrap();
            let rules = SendRules { skips_loopback, ..SendRules::default() };
            let info = DatagramInfo { hop_limit, rules, ..DatagramInfo::to((group, 7).into()) };
            // It needs fragments.
            let (sender, payload) = (net.a.bind(Protocol::Udp, "[::]:0").unwrap(), noise(1, 4000));
            net.a.send_datagram(sender, info, &payload);
            net.settle();
            let got = [&net.a[near].datagrams, &net.b[far].datagrams];
            assert_eq!(got.map(Vec::len), heard, "{info:?}");
            assert!(got.into_iter().flatten().all(|(_, bytes)| *bytes == payload));
        }
    }
}

/// RFC 1122 §3.2.2.
#[test]
fn a_multicast_for_a_closed_port_draws_no_error() {
    for group in GROUPS {
        let mut net = lone_host();
        let member = net.b.bind(Protocol::Udp, "[::]:8").unwrap();
        net.b.join(member, group, Sources::Any).unwrap();
        net.reports(secs(1));
        let neighbor = if group.is_ipv4() { PEER } else { "fd00:18::1".parse().unwrap() };
        net.inject(&[datagram(neighbor, 9, group, b"x")]);
        assert_eq!((net.b.counter("udp_no_socket"), net.take_captured().len()), (1, 0));
    }
}
