//! UDP on a host whose sockets are spread over several lcores.

use fastsock_protocols::HostCopy;
use fastsock_protocols::demux::rss;
use fastsock_protocols::host_config::HostConfig;
use fastsock_session::Protocol::Udp;
use fastsock_session::{Errno, Sources};

use crate::harness::node::Node;
use crate::harness::peer::{HOST, PEER, lone_host};
use crate::harness::{Pair, port_config, secs};
use crate::multicast::wire::{Kind, datagram};
use crate::multicast::{GROUPS, source};

const LCORES: usize = 4;

/// The copies of `b`, one for each lcore.
struct Lcores([Pair; LCORES]);

impl Lcores {
    fn new() -> Self {
        let config = HostConfig { ports: vec![port_config(2)], ..HostConfig::default() };
        let mut copies = HostCopy::all(&config, LCORES);
        Self([(); LCORES].map(|()| {
            let mut net = lone_host();
            net.b.host = copies.next().unwrap().into();
            net
        }))
    }

    fn node(&mut self, lcore: usize) -> &mut Node {
        &mut self.0[lcore].b
    }

    /// Gives a frame to one lcore, and carries out every handoff that follows.
    fn receive(&mut self, lcore: usize, frame: Vec<u8>) {
        self.0[lcore].inject(&[frame]);
        while let Some((to, frames)) = self.0.iter_mut().find_map(|net| {
            net.b.host.handoffs().next().map(|(to, frames)| (to, std::mem::take(frames)))
        }) {
            let Pair { b: Node { host, port, programs, .. }, now, .. } = &mut self.0[to];
            host.take_handoff(*now, &frames, port, programs);
        }
    }

    /// The source ports of what a socket has received.
    fn senders(&self, lcore: usize, socket: usize) -> Vec<u16> {
        self.0[lcore].b[socket].datagrams.iter().map(|(info, _)| info.remote.port()).collect()
    }

    fn counter(&self, name: &str) -> u64 {
        self.0.iter().map(|net| net.b.counter(name)).sum()
    }

    fn sharing_socket(&mut self, lcore: usize) -> usize {
        self.node(lcore).options.reuse_port = true;
        self.node(lcore).bind(Udp, "0.0.0.0:7").unwrap()
    }
}

fn from_port(port: u16) -> Vec<u8> {
    datagram(PEER, port, HOST, b"x")
}

#[test]
fn a_socket_holds_its_port_and_gets_its_datagrams_on_every_lcore() {
    let mut host = Lcores::new();
    let socket = host.node(2).bind(Udp, "0.0.0.0:7").unwrap();
    assert_eq!(host.node(0).bind(Udp, "0.0.0.0:7"), Err(Errno::ADDRINUSE));
    (0..LCORES).for_each(|lcore| host.receive(lcore, from_port(10 + lcore as u16)));
    assert_eq!((host.senders(2, socket), host.counter("handed_off")), (vec![10, 11, 12, 13], 3));

    host.node(2).close(socket);
    host.receive(0, from_port(10));
    assert_eq!((host.counter("udp_no_socket"), host.counter("handed_off")), (1, 3));
}

#[test]
fn a_connected_socket_takes_its_flow_from_a_wildcard_on_another_lcore() {
    let mut host = Lcores::new();
    let (wildcard, connected) = (host.node(0).receiver(), host.node(1).receiver());
    host.node(1).connect_socket(connected, "198.18.0.1:10").unwrap();
    for lcore in 0..LCORES {
        [10, 11].into_iter().for_each(|port| host.receive(lcore, from_port(port)));
    }
    assert_eq!(host.senders(1, connected), [10; LCORES]);
    assert_eq!(host.senders(0, wildcard), [11; LCORES]);
}

#[test]
fn a_flow_keeps_to_one_of_the_sockets_that_share_a_port_wherever_it_arrives() {
    let mut host = Lcores::new();
    let sockets = [0, 0, 3].map(|lcore| (lcore, host.sharing_socket(lcore)));
    for port in 1000..1090 {
        (0..LCORES).for_each(|lcore| host.receive(lcore, from_port(port)));
    }
    let shares = sockets.map(|(lcore, socket)| host.senders(lcore, socket));
    assert_eq!(shares.concat().len(), 90 * LCORES);
    for share in shares {
        assert!(share.chunk_by(u16::eq).all(|flow| flow.len() == LCORES), "{share:?}");
        assert!(share.len() >= 15 * LCORES, "{share:?}");
    }
}

#[test]
fn with_a_sharing_socket_on_each_lcore_nothing_is_handed_off() {
    let mut host = Lcores::new();
    let sockets: [_; LCORES] = std::array::from_fn(|lcore| host.sharing_socket(lcore));
    let mut expected = [const { Vec::new() }; LCORES];
    for port in 1000..1100 {
        let lcore = rss::cable_queue_of(&from_port(port), LCORES);
        host.receive(lcore, from_port(port));
        expected[lcore].push(port);
    }
    assert!(expected.iter().all(|ports| !ports.is_empty()));
    assert_eq!(std::array::from_fn(|lcore| host.senders(lcore, sockets[lcore])), expected);
    assert_eq!(host.counter("handed_off"), 0);
}

#[test]
fn a_group_is_reported_for_the_whole_host_and_each_member_gets_one_copy() {
    for group in GROUPS {
        let mut host = Lcores::new();
        let members = [1, 1, 2, 3].map(|lcore| (lcore, host.node(lcore).receiver()));
        for (lcore, socket) in members {
            host.node(lcore).join(socket, group, Sources::Any).unwrap();
        }
        let reports: Vec<_> = host.0.iter_mut().flat_map(|net| net.reports(secs(2))).collect();
        assert_eq!(reports, [(); 2].map(|()| (Kind::ToExclude, group, vec![])));

        for lcore in 0..LCORES {
            host.receive(lcore, datagram(source(group, 1), 10 + lcore as u16, group, b"x"));
        }
        for (lcore, socket) in members {
            assert_eq!(host.senders(lcore, socket), [10, 11, 12, 13]);
        }
    }
}
