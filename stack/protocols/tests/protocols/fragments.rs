//! IP reassembly when ids repeat or many datagrams are in progress, and UDP's path MTU.

use std::net::IpAddr;
use std::ops::Range;

use fastsock_protocols::HostCopy;
use fastsock_protocols::host_config::{HostConfig, NeighborConfig};
use fastsock_session::Protocol::Udp;
use smoltcp::wire::{IpProtocol, Ipv4Packet, UdpPacket};

use crate::harness::peer::{HOST, PEER, ip_frame, lone_host, lone_host_with};
use crate::harness::{Pair, SERVER, mac, port_config, secs};
use crate::network::icmp_frame;

const FIRST: usize = 0;
const LAST: usize = 1;
const PAYLOAD: usize = 24;

/// The two fragments of a datagram of `fill` bytes, from 198.18.0.`source` to `SERVER`.
fn fragments(source: u8, id: u16, fill: u8, has_checksum: bool) -> [Vec<u8>; 2] {
    let source = IpAddr::from([198, 18, 0, source]);
    let mut udp = [&[0, 1, 0, 80, 0, 32, 0, 0][..], &[fill; PAYLOAD]].concat();
    if has_checksum {
        UdpPacket::new_unchecked(&mut udp).fill_checksum(&source.into(), &HOST.into());
    }
    [FIRST, LAST].map(|part| {
        let mut frame = ip_frame(source, HOST, IpProtocol::Udp, &udp[16 * part..][..16]);
        let mut ip = Ipv4Packet::new_unchecked(&mut frame[14..]);
        ip.set_ident(id);
        ip.set_frag_offset(16 * part as u16);
        ip.set_more_frags(part == FIRST);
        ip.fill_checksum();
        frame
    })
}

/// One of the two fragments of each datagram.
fn halves(part: usize, ids: Range<u16>, source: impl Fn(u16) -> u8) -> Vec<Vec<u8>> {
    ids.map(|id| fragments(source(id), id, b'x', false)[part].clone()).collect()
}

#[test]
fn a_reused_id_never_splices_an_old_fragment_into_a_new_datagram() {
    let whole_ones: Vec<_> = (2..40).flat_map(|id| fragments(1, id, b'x', false)).collect();
    // Each case gives the frames between the old fragment and the new datagram, the seconds that
    // pass, and whether the new datagram starts with the same half as the old fragment.
    for (between, seconds, is_repeated) in [
        (whole_ones, 0, false),
        (halves(LAST, 2..1100, |_| 1), 0, false),
        (vec![], 2, false),
        (vec![], 0, true),
    ] {
        for old in [FIRST, LAST] {
            let mut net = lone_host();
            let socket = net.b.bind(Udp, SERVER).unwrap();
            net.inject(&fragments(1, 1, b'O', false)[old..=old]);
            net.inject(&between);
            net.run_for(secs(seconds));
            let mut new = fragments(1, 1, b'N', false);
            new.rotate_left(if is_repeated { old } else { 1 - old });
            net.inject(&new);
            let got = net.b[socket].datagrams.iter().map(|(_, bytes)| bytes);
            assert_eq!(got.filter(|it| it[0] != b'x').collect::<Vec<_>>(), [&[b'N'; PAYLOAD]]);
            assert_eq!(net.b.counter("reassembly_id_reused"), 1);
        }
    }
}

#[test]
fn a_datagram_with_a_checksum_survives_a_slow_path_and_other_senders() {
    let mut net = lone_host();
    let socket = net.b.bind(Udp, SERVER).unwrap();
    let [first, last] = fragments(1, 1, b'N', true);
    net.inject(&[last]);
    net.inject(&(0..2000).flat_map(|id| fragments(3, id, b'x', true)).collect::<Vec<_>>());
    net.run_for(secs(29));
    net.inject(&[first]);
    assert_eq!(net.b[socket].datagrams.last().unwrap().1, [b'N'; PAYLOAD]);
}

#[test]
fn interleaved_datagrams_all_arrive() {
    for (count, senders) in [(100, 100), (1000, 1), (4000, 200)] {
        let mut net = lone_host();
        let socket = net.b.bind(Udp, SERVER).unwrap();
        for part in [FIRST, LAST] {
            net.inject(&halves(part, 0..count, |id| 10 + (id % senders) as u8));
        }
        assert_eq!(net.b[socket].datagrams.len(), usize::from(count));
    }
}

#[test]
fn a_full_table_drops_stalled_datagrams_first_and_never_all_the_others() {
    let mut net = lone_host_with(|config| config.limits.reassemblies = 64);
    let socket = net.b.bind(Udp, SERVER).unwrap();
    let mut arrivals = |ids: Range<u16>, parts: &[usize]| {
        let before = net.b[socket].datagrams.len();
        parts.iter().for_each(|part| net.inject(&halves(*part, ids.clone(), |_| 1)));
        net.run_for(secs(2));
        net.b[socket].datagrams.len() - before
    };
    arrivals(0..64, &[FIRST]);
    assert_eq!(arrivals(100..164, &[FIRST, LAST]), 64);
    let of_100 = arrivals(200..300, &[FIRST, LAST]);
    assert!((32..=64).contains(&of_100), "{of_100}");
}

/// Sends a datagram from a socket that is then closed, and returns its frames.
fn send_once(net: &mut Pair, to: &str, length: usize) -> Vec<Vec<u8>> {
    let socket = net.b.bind(Udp, "[::]:0").unwrap();
    net.b.send_to(socket, to, &vec![7; length]);
    net.b.close(socket);
    net.settle();
    net.take_captured()
}

fn longest_packet(frames: &[Vec<u8>]) -> usize {
    frames.iter().map(|frame| frame.len() - 14).max().unwrap()
}

fn too_big(frame: &[u8], mtu: u16) -> Vec<u8> {
    let ([high, low], quote) = (mtu.to_be_bytes(), &frame[14..114]);
    if quote[0] >> 4 == 4 {
        return icmp_frame(PEER, HOST, [3, 4, 0, 0, 0, 0, high, low], quote);
    }
    let [router, host] = ["fd00:18::7", "fd00:18::2"].map(|it| it.parse().unwrap());
    icmp_frame(router, host, [2, 0, 0, 0, 0, 0, high, low], quote)
}

#[test]
fn a_reported_mtu_is_kept_for_ten_minutes_and_only_falls() {
    const TO: &str = "[fd00:18::1]:9";
    for length in [1452, 5000] {
        let mut net = lone_host();
        let first = send_once(&mut net, TO, length);
        for (reported, expected) in [(1400, 1400), (1480, 1400), (68, 1280)] {
            // Quote the last full frame. In a long datagram it has no UDP header, so it names no
            // socket.
            net.inject(&[too_big(&first[first.len().saturating_sub(2)], reported)]);
            assert_eq!(longest_packet(&send_once(&mut net, TO, length)), expected);
        }
        assert_eq!(net.b.host.counters().find(|(_, count)| *count > 0), None);
        net.run_for(secs(599));
        assert_eq!(longest_packet(&send_once(&mut net, TO, length)), 1280);
        net.run_for(secs(1));
        assert_eq!(longest_packet(&send_once(&mut net, TO, length)), longest_packet(&first));
    }
}

#[test]
fn a_report_about_another_destination_or_sender_changes_nothing() {
    // Change the last byte of the quoted source address, and then of the destination.
    for (at, ignored) in [(14 + 23, 1), (14 + 39, 0)] {
        let mut net = lone_host();
        let mut frame = send_once(&mut net, "[fd00:18::1]:9", 1452).remove(0);
        frame[at] = 9;
        net.inject(&[too_big(&frame, 1280)]);
        assert_eq!(longest_packet(&send_once(&mut net, "[fd00:18::1]:9", 1452)), 1500);
        assert_eq!(net.b.counter("icmp_ignored"), ignored);
    }
}

#[test]
fn a_short_ipv4_datagram_that_met_a_narrower_link_may_be_fragmented_next_time() {
    let (mut net, dont_fragment) = (lone_host(), |frame: &[u8]| frame[14 + 6] & 0x40 != 0);
    let first = send_once(&mut net, "198.18.0.1:9", 400).remove(0);
    net.inject(&[too_big(&first, 296)]);
    let second = send_once(&mut net, "198.18.0.1:9", 400).remove(0);
    assert!(dont_fragment(&first) && !dont_fragment(&second));
}

#[test]
fn lcores_share_path_mtus_and_use_different_ids() {
    let neighbors = [PEER, "fd00:18::1".parse().unwrap()];
    let neighbors = neighbors.map(|address| NeighborConfig { address, mac: mac(1) }).into();
    let config = HostConfig { ports: vec![port_config(2)], neighbors, ..HostConfig::default() };
    let mut copies = HostCopy::all(&config, 2);
    let [mut one, mut other] = [(); 2].map(|()| {
        let mut net = lone_host();
        net.b.host = copies.next().unwrap().into();
        net
    });
    let id = |net: &mut Pair| send_once(net, "198.18.0.1:9", 2000)[0][18..20].to_vec();
    assert_ne!(id(&mut one), id(&mut other));

    let frame = send_once(&mut one, "[fd00:18::1]:9", 1452).remove(0);
    other.inject(&[too_big(&frame, 1280)]);
    other
        .b
        .host
        .cache_updates()
        .for_each(|it| one.b.host.take_cache_update(one.now, it, &mut one.b.port));
    assert_eq!(longest_packet(&send_once(&mut one, "[fd00:18::1]:9", 1452)), 1280);
}
