//! Datagrams and their fragments.

use fastsock_protocols::boundary::device::Offloads;
use fastsock_protocols::boundary::sessions::{Event, Sockets};
use fastsock_session::Protocol::Udp;
use fastsock_session::{DatagramInfo, Errno, Interface, Options};

use crate::harness::peer::{HOST, PEER, ip_frame, lone_host_with};
use crate::harness::{Pair, SERVER, SERVER_V6, noise, secs};

#[test]
fn datagrams_of_every_size_arrive_whole_in_any_order_of_fragments() {
    for (address, largest) in
        [(SERVER, 65507), (SERVER_V6, 65527), ("127.0.0.1:80", 65507), ("[::1]:80", 65527)]
    {
        for udp_checksum in [false, true] {
            let mut net = Pair::with(1, |config| {
                config.ports[0].offloads = Offloads { udp_checksum, ..Offloads::default() }.into()
            });
            net.cable.reordering = 0.5;
            let (near, far) =
                (net.a.bind(Udp, "[::]:80").unwrap(), net.b.bind(Udp, "[::]:80").unwrap());
            let sender = net.a.bind(Udp, "[::]:0").unwrap();
            let sent = [0, 1, 1452, 1453, 1472, 1473, 8000, largest].map(|length| noise(2, length));
            for bytes in sent.iter().chain([&vec![0; largest + 1]]) {
                net.a.send_to(sender, address, bytes);
                net.settle();
            }
            let got = net.a[near].datagrams.iter().chain(&net.b[far].datagrams);
            assert!(got.map(|(_, bytes)| bytes).eq(&sent), "{address}");
            assert_eq!(net.a.counter("udp_send_refused"), 1);
        }
    }
}

#[test]
fn a_socket_cannot_move_to_an_interface_on_which_its_port_is_taken() {
    let (mut net, port) = (Pair::with(0, |_| ()), Interface::of(Some(0)));
    let [owner, intruder] = [port, Interface::LOOPBACK].map(|interface| {
        net.b.options.interface = interface;
        net.b.bind(Udp, "0.0.0.0:80").unwrap()
    });
    net.b.set_options(intruder, Options { interface: port, ..Options::default() });
    let sender = net.a.bind(Udp, "0.0.0.0:0").unwrap();
    net.a.send_to(sender, SERVER, b"x");
    net.settle();
    assert_eq!([owner, intruder].map(|it| net.b[it].datagrams.len()), [1, 0]);
}

#[test]
fn packet_info_travels_both_ways() {
    let mut net = Pair::with(0, |config| {
        let second = format!("198.18.0.1{}/24", config.ports[0].mac[5]);
        config.ports[0].addresses.push(second.parse().unwrap());
    });
    let (a, b) = (net.a.bind(Udp, "0.0.0.0:7").unwrap(), net.b.bind(Udp, "0.0.0.0:8").unwrap());
    let (remote, local) = ("198.18.0.12:8".parse().unwrap(), [198, 18, 0, 11].into());
    let info =
        DatagramInfo { local, hop_limit: 9, traffic_class: 0x28, ..DatagramInfo::to(remote) };
    net.a.send_datagram(a, info, b"true");
    net.a.send_datagram(a, DatagramInfo { local: [198, 18, 0, 99].into(), ..info }, b"forged");
    net.settle();
    let seen = DatagramInfo {
        remote: (local, 7).into(),
        local: remote.ip(),
        interface: Interface::of(Some(0)),
        ..info
    };
    assert_eq!(net.b[b].datagrams, [(seen, b"true".to_vec())]);
}

#[test]
fn a_connected_socket_receives_only_from_its_peer_and_gets_its_errors() {
    for (address, own) in [(SERVER, "198.18.0.1:7"), (SERVER_V6, "[fd00:18::1]:7")] {
        let mut net = Pair::new();
        let (socket, other) =
            (net.a.bind(Udp, "[::]:7").unwrap(), net.b.bind(Udp, "[::]:9").unwrap());
        assert_eq!(net.a.connect_socket(socket, address), Ok(own.parse().unwrap()));
        net.a.send_to(socket, address, b"anyone?");
        net.b.send_to(other, own, b"stranger");
        net.settle();
        assert_eq!(net.a[socket].events, [Event::Failed(Errno::CONNREFUSED)]);
        assert_eq!((net.a[socket].datagrams.len(), net.b[other].events.len()), (0, 0));

        assert_eq!(net.a.host.disconnect(net.a[socket].id), Ok("[::]:7".parse().unwrap()));
        net.b.send_to(other, own, b"stranger");
        net.settle();
        assert_eq!(net.a[socket].datagrams.len(), 1);
    }
}

#[test]
fn a_broadcast_needs_its_option_and_reaches_every_socket() {
    let mut net = Pair::new();
    net.b.options.reuse_address = true;
    let receivers =
        ["0.0.0.0:7", "0.0.0.0:7", "198.18.0.2:7"].map(|it| net.b.bind(Udp, it).unwrap());
    let plain = net.a.bind(Udp, "0.0.0.0:7").unwrap();
    assert_eq!(net.a.connect_socket(plain, "198.18.0.255:7"), Err(Errno::ACCESS));
    net.a.options.broadcast = true;
    let allowed = net.a.bind(Udp, "0.0.0.0:0").unwrap();
    for address in ["198.18.0.255:7", "255.255.255.255:7"] {
        net.a.send_to(plain, address, b"no");
        net.a.send_to(allowed, address, b"yes");
    }
    net.settle();
    assert_eq!(receivers.map(|it| net.b[it].datagrams.len()), [2, 2, 0]);
    assert_eq!(net.a[plain].datagrams.len(), 2, "the sender's own host hears it too");

    net.a.set_options(allowed, Options::default());
    net.a.send_to(allowed, "255.255.255.255:7", b"no longer");
    net.settle();
    assert_eq!(receivers.map(|it| net.b[it].datagrams.len()), [2, 2, 0]);
}

#[test]
fn a_closed_socket_frees_its_port_and_still_sends_all() {
    let mut net = Pair::new();
    let (a, b) = (net.a.bind(Udp, "0.0.0.0:7").unwrap(), net.b.bind(Udp, SERVER).unwrap());
    net.b.set_room(b, 990);
    (0..1000).for_each(|_| net.a.send_to(a, SERVER, b"x"));
    net.a.close(a);
    net.a.bind(Udp, "0.0.0.0:7").unwrap();
    net.settle();
    assert_eq!((net.b[b].datagrams.len(), net.b.counter("udp_queue_full")), (990, 10));
    assert_eq!(net.a[a].events, [Event::Released]);
}

#[test]
fn reassembly_is_bounded_and_refuses_overlaps() {
    let fragment = |id: u16, offset: u16, more: bool| {
        let mut frame = ip_frame(PEER, HOST, smoltcp::wire::IpProtocol::Udp, &[0; 16]);
        let mut ip = smoltcp::wire::Ipv4Packet::new_unchecked(&mut frame[14..]);
        ip.set_ident(id);
        ip.set_frag_offset(offset);
        ip.set_more_frags(more);
        ip.fill_checksum();
        frame
    };
    let mut net = lone_host_with(|config| config.limits.reassemblies = 64);
    net.inject(&[
        fragment(0, 0, true),
        fragment(0, 0, true),
        fragment(0, 8, false),
        fragment(1, 65528, false),
    ]);
    net.inject(&(2..102).map(|id| fragment(id, 0, true)).collect::<Vec<_>>());
    net.run_for(secs(31));
    let names =
        ["fragment_duplicate", "fragment_malformed", "reassembly_evicted", "reassembly_timeout"];
    assert_eq!(names.map(|name| net.b.counter(name)), [1, 2, 36, 64]);
}
