//! The messages that describe a port, an address and a route, with the attributes that Linux gives
//! an Ethernet interface.

use fastsock_session::network::{Address, Ip, Network, Port, Route, RouteKind, interface_index};
use zerocopy::IntoBytes;

use crate::wire::{AddressHeader, LinkHeader, Message, RouteHeader, push_attribute};

/// Linux's default for Ethernet.
pub const TX_QUEUE_LEN: u32 = 1000;
const FOREVER: u32 = u32::MAX;
/// The size of `struct rtnexthop`.
const NEXT_HOP_LEN: usize = 8;

pub(crate) fn family(ip: Ip) -> u8 {
    (if ip.is_ipv6() { libc::AF_INET6 } else { libc::AF_INET }) as u8
}

pub(crate) fn link(kind: u16, port: &Port) -> Message {
    let is_running = port.is_up && port.has_carrier;
    let state = if is_running { libc::IF_OPER_UP } else { libc::IF_OPER_DOWN };
    let fixed = LinkHeader {
        hardware_type: libc::ARPHRD_ETHER,
        index: port.index(),
        flags: port.flags(),
        ..LinkHeader::default()
    };
    Message::new(kind, &fixed)
        .with(libc::IFLA_IFNAME, &[port.name(), b"\0"].concat()[..])
        .with(libc::IFLA_TXQLEN, &TX_QUEUE_LEN)
        .with(libc::IFLA_OPERSTATE, &(state as u8))
        .with(libc::IFLA_LINKMODE, &0u8)
        .with(libc::IFLA_MTU, &u32::from(port.mtu))
        .with(libc::IFLA_GROUP, &0u32)
        .with(libc::IFLA_CARRIER, &port.has_carrier)
        .with(libc::IFLA_QDISC, b"noqueue\0")
        .with(libc::IFLA_ADDRESS, &port.mac)
        .with(libc::IFLA_BROADCAST, &[0xff_u8; 6])
}

pub(crate) fn address(kind: u16, address: &Address, port: &Port) -> Message {
    let fixed = AddressHeader {
        family: family(address.ip),
        length: address.length as u8,
        flags: libc::IFA_F_PERMANENT as u8,
        scope: if address.is_link_local() { libc::RT_SCOPE_LINK } else { libc::RT_SCOPE_UNIVERSE },
        index: port.index(),
    };
    let mut message = Message::new(kind, &fixed).with(libc::IFA_ADDRESS, address.ip.octets());
    if !address.ip.is_ipv6() {
        let broadcast = address.broadcast().map(Ip::from);
        message = message
            .with(libc::IFA_LOCAL, address.ip.octets())
            .with_optional(libc::IFA_BROADCAST, broadcast.as_ref().map(Ip::octets))
            .with(libc::IFA_LABEL, &[port.name(), b"\0"].concat()[..]);
    }
    message
        .with(libc::IFA_FLAGS, &libc::IFA_F_PERMANENT)
        .with(libc::IFA_CACHEINFO, &[FOREVER, FOREVER, 0, 0])
}

pub(crate) fn route_header(route: &Route) -> RouteHeader {
    let (kind, table, scope) = match route.kind {
        RouteKind::Local => (libc::RTN_LOCAL, libc::RT_TABLE_LOCAL, libc::RT_SCOPE_HOST),
        RouteKind::Broadcast => (libc::RTN_BROADCAST, libc::RT_TABLE_LOCAL, libc::RT_SCOPE_LINK),
        RouteKind::Link => (libc::RTN_UNICAST, libc::RT_TABLE_MAIN, libc::RT_SCOPE_LINK),
        RouteKind::Via => (libc::RTN_UNICAST, libc::RT_TABLE_MAIN, 0),
        RouteKind::Blackhole => (libc::RTN_BLACKHOLE, libc::RT_TABLE_MAIN, 0),
        RouteKind::Unreachable => (libc::RTN_UNREACHABLE, libc::RT_TABLE_MAIN, 0),
        RouteKind::Prohibit => (libc::RTN_PROHIBIT, libc::RT_TABLE_MAIN, 0),
    };
    RouteHeader {
        family: family(route.to),
        destination_length: route.length as u8,
        table,
        protocol: if route.is_connected { libc::RTPROT_KERNEL } else { libc::RTPROT_STATIC },
        // IPv6 routes have no scope.
        scope: if route.to.is_ipv6() { 0 } else { scope },
        kind,
        ..RouteHeader::default()
    }
}

/// `hops` are the next hops of one route, and there is at least one.
pub(crate) fn route(kind: u16, hops: &[Route], network: &Network) -> Message {
    let (first, fixed) = (&hops[0], route_header(&hops[0]));
    let has_source = first.is_connected && !first.to.is_ipv6();
    let source = has_source.then(|| source(network, first, first.to)).flatten();
    let message = Message::new(kind, &fixed)
        .with(libc::RTA_TABLE, &u32::from(fixed.table))
        .with_optional(libc::RTA_DST, (first.length > 0).then(|| first.to.octets()))
        .with_optional(libc::RTA_PREFSRC, source.as_ref().map(Ip::octets));
    match hops {
        [only] => with_next_hop(message, only),
        _ => message
            .with(libc::RTA_MULTIPATH, &hops.iter().flat_map(next_hop).collect::<Vec<_>>()[..]),
    }
}

pub(crate) fn with_next_hop(message: Message, hop: &Route) -> Message {
    let index = hop.kind.has_port().then(|| interface_index(hop.port));
    message
        .with_optional(
            libc::RTA_GATEWAY,
            (hop.kind == RouteKind::Via).then(|| hop.gateway.octets()),
        )
        .with_optional(libc::RTA_OIF, index.as_ref().map(IntoBytes::as_bytes))
}

/// A `struct rtnexthop`, followed by its gateway.
fn next_hop(hop: &Route) -> Vec<u8> {
    let mut gateway = Vec::new();
    push_attribute(&mut gateway, libc::RTA_GATEWAY, hop.gateway.octets());
    let len = (NEXT_HOP_LEN + gateway.len()) as u16;
    let flags_and_weight = [0, u8::try_from(hop.weight.saturating_sub(1)).unwrap_or(u8::MAX)];
    [len.as_bytes(), &flags_and_weight, interface_index(hop.port).as_bytes(), &gateway].concat()
}

/// The source address that the stack selects: one of the port's, on the next hop's subnet if it
/// can.
pub(crate) fn source(network: &Network, hop: &Route, to: Ip) -> Option<Ip> {
    if hop.kind == RouteKind::Local {
        return Some(to);
    }
    let next_hop = if hop.kind == RouteKind::Via { hop.gateway } else { to };
    let is_link_local = Address { ip: to, length: 0, port: 0 }.is_link_local();
    let suits =
        |own: &&Address| own.ip.is_ipv6() == to.is_ipv6() && own.is_link_local() == is_link_local;
    let rank = |own: &&Address| (own.port != hop.port, !own.subnet_contains(next_hop));
    network.addresses.iter().filter(suits).min_by_key(rank).map(|own| own.ip)
}
