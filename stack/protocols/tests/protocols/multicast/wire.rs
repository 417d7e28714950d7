//! The router's side of the link: it writes queries and datagrams, and reads reports.

use std::net::IpAddr;

use smoltcp::wire::{Icmpv4Packet, Icmpv6Packet, IpProtocol, Ipv4Packet, Ipv6Packet, UdpPacket};

use crate::harness::peer::{HOST, PEER, ip_frame};

const IPV4_ROUTER_ALERT: [u8; 4] = [0x94, 4, 0, 0];
/// A Hop-by-Hop header before ICMPv6, with the Router Alert option for MLD and two bytes of padding.
const IPV6_ROUTER_ALERT: [u8; 8] = [58, 0, 5, 2, 0, 0, 1, 0];

/// The record types of RFC 3376 §4.2.12, and the messages of the older versions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    IsInclude,
    IsExclude,
    ToInclude,
    ToExclude,
    Allow,
    Block,
    Igmpv1Report,
    /// IGMPv2 or MLDv1.
    OlderReport,
    OlderLeave,
}

/// A type, a group and its sources.
pub(crate) type Record = (Kind, IpAddr, Vec<IpAddr>);

/// The link's well-known group that ends in `number`, of the same family as `like`.
fn well_known(like: IpAddr, number: u8) -> IpAddr {
    match like {
        IpAddr::V4(_) => [224, 0, 0, number].into(),
        IpAddr::V6(_) => [0xff02, 0, 0, 0, 0, 0, 0, u16::from(number)].into(),
    }
}

/// RFC 1112 §6.4 and RFC 2464 §7.
fn group_mac(group: IpAddr) -> [u8; 6] {
    match (group.is_ipv4(), &octets(group)[..]) {
        (true, &[_, b, c, d]) => [1, 0, 0x5e, b & 0x7f, c, d],
        (false, &[.., a, b, c, d]) => [0x33, 0x33, a, b, c, d],
        _ => unreachable!(),
    }
}

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

fn address(bytes: &[u8]) -> IpAddr {
    <[u8; 4]>::try_from(bytes)
        .map_or_else(|_| <[u8; 16]>::try_from(bytes).unwrap().into(), IpAddr::from)
}

/// A datagram for port 7.
pub(crate) fn datagram(source: IpAddr, source_port: u16, to: IpAddr, payload: &[u8]) -> Vec<u8> {
    let mut udp = UdpPacket::new_unchecked([&[0; 8], payload].concat());
    udp.set_src_port(source_port);
    udp.set_dst_port(7);
    udp.set_len(8 + payload.len() as u16);
    udp.fill_checksum(&source.into(), &to.into());
    let mut frame = ip_frame(source, to, IpProtocol::Udp, &udp.into_inner());
    if to.is_multicast() {
        frame[..6].copy_from_slice(&group_mac(to));
    }
    frame
}

/// The body of an IGMPv2 or MLDv1 query. It is general unless it `is_specific` to `group`.
pub(super) fn older_query(group: IpAddr, is_specific: bool, max_response_code: u16) -> Vec<u8> {
    let [high, low] = max_response_code.to_be_bytes();
    let head: &[u8] =
        if group.is_ipv4() { &[0x11, low, 0, 0] } else { &[130, 0, 0, 0, high, low, 0, 0] };
    let named = octets(group).into_iter().map(|byte| if is_specific { byte } else { 0 });
    head.iter().copied().chain(named).collect()
}

/// The body of an IGMPv3 or MLDv2 query that names no source.
pub(super) fn query(group: IpAddr, is_specific: bool, max_response_code: u16) -> Vec<u8> {
    let (robustness, interval) = (2, 125);
    [older_query(group, is_specific, max_response_code), vec![robustness, interval, 0, 0]].concat()
}

/// The frame that takes a query's body to all nodes, with the checksum filled in.
pub(super) fn query_frame(like: IpAddr, mut body: Vec<u8>) -> Vec<u8> {
    let all_nodes = well_known(like, 1);
    let mut frame = match all_nodes {
        IpAddr::V4(_) => {
            Icmpv4Packet::new_unchecked(&mut body).fill_checksum();
            let payload = [&IPV4_ROUTER_ALERT[..], &body].concat();
            let mut frame = ip_frame(PEER, all_nodes, IpProtocol::Igmp, &payload);
            let mut ip = Ipv4Packet::new_unchecked(&mut frame[14..]);
            ip.set_header_len(24);
            ip.set_hop_limit(1);
            ip.fill_checksum();
            frame
        }
        IpAddr::V6(to) => {
            let from = "fe80::1".parse().unwrap();
            Icmpv6Packet::new_unchecked(&mut body).fill_checksum(&from, &to);
            let payload = [&IPV6_ROUTER_ALERT[..], &body].concat();
            let mut frame = ip_frame(from.into(), all_nodes, IpProtocol::HopByHop, &payload);
            Ipv6Packet::new_unchecked(&mut frame[14..]).set_hop_limit(1);
            frame
        }
    };
    frame[..6].copy_from_slice(&group_mac(all_nodes));
    frame
}

/// Checks what RFC 3376 §4 and RFC 3810 §5 ask of a report's packet. Returns its destination and body.
fn open_packet(frame: &[u8]) -> (IpAddr, &[u8]) {
    if frame[12] == 0x08 {
        let ip = Ipv4Packet::new_checked(&frame[14..]).unwrap();
        assert_eq!((ip.next_header(), ip.hop_limit()), (IpProtocol::Igmp, 1));
        assert_eq!((IpAddr::from(ip.src_addr()), ip.header_len()), (HOST, 24));
        assert_eq!(frame[34..38], IPV4_ROUTER_ALERT);
        assert!(Icmpv4Packet::new_unchecked(ip.payload()).verify_checksum());
        return (ip.dst_addr().into(), ip.payload());
    }
    let ip = Ipv6Packet::new_checked(&frame[14..]).unwrap();
    let (alert, body) = ip.payload().split_at(8);
    assert_eq!((ip.next_header(), ip.hop_limit()), (IpProtocol::HopByHop, 1));
    assert_eq!(alert, IPV6_ROUTER_ALERT);
    assert!(ip.src_addr().is_unicast_link_local(), "from {}", ip.src_addr());
    assert!(Icmpv6Packet::new_unchecked(body).verify_checksum(&ip.src_addr(), &ip.dst_addr()));
    (ip.dst_addr().into(), body)
}

/// Panics unless the frame is a well-formed report, sent to where its type belongs.
pub(super) fn read_report(frame: &[u8]) -> Vec<Record> {
    let (to, body) = open_packet(frame);
    assert_eq!(frame[..6], group_mac(to));
    let size = octets(to).len();
    let kind = match body[0] {
        0x22 | 143 => {
            assert_eq!(to, well_known(to, 0x16));
            return read_records(body, size);
        }
        0x12 => Kind::Igmpv1Report,
        0x16 | 131 => Kind::OlderReport,
        0x17 | 132 => Kind::OlderLeave,
        other => panic!("a message of type {other}"),
    };
    let group = address(&body[if to.is_ipv4() { 4 } else { 8 }..]);
    assert_eq!(to, if kind == Kind::OlderLeave { well_known(to, 2) } else { group });
    vec![(kind, group, Vec::new())]
}

fn read_records(body: &[u8], size: usize) -> Vec<Record> {
    use Kind::*;
    let number = |bytes: &[u8]| usize::from(u16::from_be_bytes([bytes[0], bytes[1]]));
    let (mut rest, mut records) = (&body[8..], Vec::new());
    for _ in 0..number(&body[6..]) {
        let record;
        (record, rest) = rest.split_at(4 + size * (1 + number(&rest[2..])));
        let kinds = [IsInclude, IsExclude, ToInclude, ToExclude, Allow, Block];
        let mut addresses = record[4..].chunks(size).map(address);
        let group = addresses.next().unwrap();
        records.push((kinds[usize::from(record[0]) - 1], group, addresses.collect()));
    }
    assert_eq!(rest, []);
    records
}
