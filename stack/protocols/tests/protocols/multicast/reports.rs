//! What the host tells routers, and when.

use std::net::IpAddr;
use std::time::Duration;

use fastsock_session::Sources;

use super::wire::Kind::*;
use super::wire::{Record, older_query, query, query_frame};
use super::{GROUPS, sibling, source};
use crate::harness::peer::lone_host;
use crate::harness::{Pair, millis, secs};

/// A host with a socket that has joined `group`, and that has finished saying so.
fn member_of(group: IpAddr) -> (Pair, usize) {
    let mut net = lone_host();
    let socket = net.b.receiver();
    net.b.join(socket, group, Sources::Any).unwrap();
    net.reports(secs(1));
    (net, socket)
}

/// The Max Resp Code for one second.
fn one_second(group: IpAddr) -> u16 {
    if group.is_ipv4() { 10 } else { 1000 }
}

/// Sends a query, and returns what is reported within `span`, without the solicited-node groups.
fn ask(net: &mut Pair, like: IpAddr, body: Vec<u8>, span: Duration) -> Vec<Record> {
    net.inject(&[query_frame(like, body)]);
    let mut records = net.reports(span);
    records.retain(|(_, group, _)| !group.to_string().starts_with("ff02::1:ff"));
    records
}

/// RFC 3376 §5.1: a change is reported at once, and once more within a second.
#[track_caller]
fn assert_reported_twice(net: &mut Pair, record: Record) {
    let once = [record];
    assert_eq!(net.reports(Duration::ZERO), once);
    assert_eq!(net.reports(secs(1)), once);
    assert_eq!(net.reports(secs(10)), []);
}

#[test]
fn only_the_first_join_and_the_last_leave_are_reported() {
    for group in GROUPS {
        let mut net = lone_host();
        let (first, second) = (net.b.receiver(), net.b.receiver());
        net.b.join(first, group, Sources::Any).unwrap();
        assert_reported_twice(&mut net, (ToExclude, group, vec![]));
        net.b.join(second, group, Sources::Any).unwrap();
        net.b.leave(first, group, Sources::Any).unwrap();
        assert_eq!(net.reports(secs(10)), []);
        net.b.close(second);
        assert_reported_twice(&mut net, (ToInclude, group, vec![]));
    }
}

#[test]
fn a_change_of_sources_is_reported_as_allow_or_block() {
    for group in GROUPS {
        let ((mut net, socket), sender) = (member_of(group), source(group, 1));
        net.b.join(socket, group, Sources::Except(sender)).unwrap();
        assert_reported_twice(&mut net, (Block, group, vec![sender]));
        net.b.leave(socket, group, Sources::Except(sender)).unwrap();
        assert_reported_twice(&mut net, (Allow, group, vec![sender]));

        let specific = sibling(group, 1);
        net.b.join(socket, specific, Sources::Only(sender)).unwrap();
        assert_reported_twice(&mut net, (Allow, specific, vec![sender]));
        net.b.leave(socket, specific, Sources::Only(sender)).unwrap();
        assert_reported_twice(&mut net, (Block, specific, vec![sender]));
    }
}

/// RFC 3376 §5 and RFC 3810 §6.
#[test]
fn groups_that_concern_no_router_are_never_reported() {
    for group in ["224.0.0.1", "ff02::1", "ff01::db8:0:1"].map(|it| it.parse().unwrap()) {
        let mut net = lone_host();
        let socket = net.b.receiver();
        net.b.join(socket, group, Sources::Any).unwrap();
        assert_eq!(ask(&mut net, group, query(group, false, 1), secs(10)), []);
    }
}

#[test]
fn a_query_is_answered_once_and_in_time_for_the_groups_that_it_asks_about() {
    for group in GROUPS {
        let ((mut net, socket), code) = (member_of(group), one_second(group));
        let (other, sender) = (sibling(group, 1), source(group, 1));
        net.b.join(socket, other, Sources::Only(sender)).unwrap();
        net.reports(secs(1));
        let states = [(IsExclude, group, vec![]), (IsInclude, other, vec![sender])];
        assert_eq!(ask(&mut net, group, query(group, false, code), secs(1)), states);
        assert_eq!(ask(&mut net, group, query(other, true, code), secs(1)), states[1..]);
        assert_eq!(ask(&mut net, group, query(sibling(group, 2), true, code), secs(100)), []);
    }
}

/// RFC 4861 §7.2.1: without this, a switch that snoops would cut off neighbour discovery.
#[test]
fn a_general_mld_query_draws_the_solicited_node_groups() {
    let mut net = lone_host();
    net.inject(&[query_frame(GROUPS[1], query(GROUPS[1], false, 1000))]);
    let solicited = (IsExclude, "ff02::1:ff00:2".parse().unwrap(), vec![]);
    assert!(net.reports(secs(1)).contains(&solicited));
}

/// RFC 3376 §4.1.1 and RFC 3810 §5.1.3: a code with its top bit set has an exponent and a mantissa.
#[test]
fn answers_are_spread_over_the_time_that_a_large_code_stands_for() {
    let codes = [(0xa4, millis(100) * (0x14 << 5)), (0xa400, millis(0x1400 << 5))];
    for (group, (code, limit)) in GROUPS.into_iter().zip(codes) {
        let (mut net, _) = member_of(group);
        let delays = [(); 50].map(|()| {
            net.take_captured();
            net.inject(&[query_frame(group, query(group, true, code))]);
            net.run_until(|net| net.captured.as_ref().is_some_and(|frames| !frames.is_empty()))
        });
        let (shortest, longest) = (*delays.iter().min().unwrap(), *delays.iter().max().unwrap());
        assert!(shortest < limit / 4 && longest > limit * 3 / 4 && longest <= limit, "{delays:?}");
    }
}

/// RFC 3376 §7.2.1 and RFC 3810 §8.2.1.
#[test]
fn the_host_speaks_the_older_version_while_an_older_querier_is_present() {
    for group in GROUPS {
        let ((mut net, socket), other) = (member_of(group), sibling(group, 1));
        let general = older_query(group, false, one_second(group));
        assert_eq!(ask(&mut net, group, general, secs(1)), [(OlderReport, group, vec![])]);
        net.b.join(socket, other, Sources::Only(source(group, 1))).unwrap();
        assert_reported_twice(&mut net, (OlderReport, other, vec![]));
        net.run_for(secs(230));
        net.b.leave(socket, other, Sources::Any).unwrap();
        assert_reported_twice(&mut net, (OlderLeave, other, vec![]));

        net.run_for(secs(10));
        net.b.leave(socket, group, Sources::Any).unwrap();
        assert_reported_twice(&mut net, (ToInclude, group, vec![]));
    }
}

#[test]
fn an_igmpv1_querier_gets_its_own_reports_and_no_leave() {
    let group = GROUPS[0];
    let (mut net, socket) = member_of(group);
    let answer = ask(&mut net, group, older_query(group, false, 0), secs(10));
    assert_eq!(answer, [(Igmpv1Report, group, vec![])]);
    net.b.close(socket);
    assert_eq!(net.reports(secs(10)), []);
}

/// RFC 3376 §4.2.16. The port refuses a frame that is longer than its MTU.
#[test]
fn long_reports_are_split_and_lose_nothing() {
    for group in GROUPS {
        let (mut net, senders) =
            (lone_host(), Vec::from_iter((0..500).map(|it| source(group, it))));
        let (socket, others) =
            (net.b.receiver(), Vec::from_iter((1..250).map(|it| sibling(group, it))));
        senders.iter().for_each(|it| net.b.join(socket, group, Sources::Only(*it)).unwrap());
        others.iter().for_each(|it| net.b.join(socket, *it, Sources::Any).unwrap());
        net.reports(secs(2));
        let answer = ask(&mut net, group, query(group, false, 1), secs(1));
        let (included, excluded): (Vec<_>, Vec<_>) =
            answer.iter().partition(|it| it.0 == IsInclude);
        assert!(included.iter().flat_map(|it| &it.2).eq(&senders));
        assert!(excluded.iter().map(|it| &it.1).eq(&others));
    }
}

/// RFC 3810 §5.1.14 and §6.2.
#[test]
fn a_query_that_is_corrupt_or_has_crossed_a_router_is_not_answered() {
    const IPV6_HOP_LIMIT: usize = 14 + 7;
    let checksum = [14 + 24 + 2, 14 + 48 + 2];
    for (group, at) in GROUPS.into_iter().zip(checksum).chain([(GROUPS[1], IPV6_HOP_LIMIT)]) {
        let (mut net, _) = member_of(group);
        let mut frame = query_frame(group, query(group, false, 1));
        frame[at] ^= 2;
        net.inject(&[frame]);
        assert_eq!((net.reports(secs(10)), net.b.counter("icmp_malformed")), (vec![], 1));
    }
}

/// RFC 3376 §7.1 and RFC 3810 §8.1: the length alone tells the versions from what is malformed.
#[test]
fn random_queries_are_judged_by_their_length_and_leave_the_host_sound() {
    for (group, older_length) in GROUPS.into_iter().zip([8, 24]) {
        let ((mut net, _), mut random) = (member_of(group), fastrand::Rng::with_seed(1));
        let (template, mut malformed) = (query(group, false, 0), 0);
        for _ in 0..2000 {
            let mut body = vec![0; random.usize(4..older_length + 12)];
            random.fill(&mut body);
            // Random bytes alone would never make a general query.
            let kept = template.iter().zip(&mut body).enumerate();
            let is_general = random.bool();
            for (_, (from, to)) in kept.filter(|(at, _)| *at == 0 || is_general && *at > 5) {
                *to = *from;
            }
            malformed += u64::from(body.len() != older_length && body.len() < older_length + 4);
            let answers = ask(&mut net, group, body, millis(random.u64(..3000)));
            assert!(answers.iter().all(|it| it.1 == group), "{answers:?}");
            assert_eq!(net.b.counter("icmp_malformed"), malformed);
        }
        net.reports(secs(10_000));
        let answer = ask(&mut net, group, query(group, false, 1), secs(1));
        assert_eq!(answer, [(IsExclude, group, vec![])]);
    }
}
