//! What the kernel's messages say about its routes, in the terms that the mirror keeps.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use fastsock_protocols::route::Target;
use ipnet::IpNet;
use netlink_packet_core::{
    DecodeError, NLM_F_APPEND, NLM_F_EXCL, NLM_F_REPLACE, NlasIterator, Parseable, parse_ip,
    parse_u32,
};
use netlink_packet_route::AddressFamily;
use netlink_packet_route::address::AddressHeader;
use netlink_packet_route::link::LinkHeader;
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute, RouteFlags, RouteHeader, RouteMessage, RouteNextHopFlags,
    RouteType, RouteVia,
};

use super::socket::Message;

// netlink-packet-route has no next-hop objects. These are from linux/rtnetlink.h and linux/nexthop.h.
const RTM_NEWNEXTHOP: u16 = 104;
const RTM_DELNEXTHOP: u16 = 105;
pub(super) const RTM_GETNEXTHOP: u16 = 106;
pub(super) const RTNLGRP_NEXTHOP: u32 = 32;
/// The size of `struct nhmsg`.
pub(super) const NEXTHOP_HEADER: usize = 8;
const NHA_ID: u16 = 1;
const NHA_GROUP: u16 = 2;
const NHA_BLACKHOLE: u16 = 4;
const NHA_OIF: u16 = 5;
const NHA_GATEWAY: u16 = 6;
const NHA_ENCAP: u16 = 8;

pub(super) enum Event {
    NewRoute(Route, Position),
    DeletedRoute(Route),
    NewObject(u32, Object),
    DeletedObject(u32),
    /// An interface has changed or gone.
    Link {
        interface: u32,
        is_deleted: bool,
    },
    Address {
        interface: u32,
        is_ipv4: bool,
        is_deleted: bool,
    },
}

/// Where a new route stands among those that have its prefix and metric.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Position {
    Only,
    ReplacesFirst,
    First,
    Last,
}

pub(super) struct Route {
    pub prefix: IpNet,
    pub metric: u32,
    pub via: Via,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) enum Via {
    Hops(Vec<Hop>),
    /// The id of a next-hop object.
    Object(u32),
    /// A route type that drops packets.
    Drop(Target),
    /// A route type that the stack does not have, such as `throw`.
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Hop {
    pub interface: u32,
    pub gateway: Option<IpAddr>,
    pub weight: u16,
    /// The kernel has marked it dead, or it needs an encapsulation such as MPLS.
    pub is_unusable: bool,
}

/// A next-hop object, as `ip nexthop` lists them.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Object {
    Hop(Hop),
    Blackhole,
    /// The id and weight of each member.
    Group(Vec<(u32, u16)>),
}

impl Event {
    /// `None` if the message is about nothing that bears on the main table's routes.
    pub(super) fn parse(message: &Message) -> Result<Option<Self>, DecodeError> {
        let (kind, payload) = (message.message_type(), message.payload());
        Ok(match kind {
            libc::RTM_NEWROUTE => {
                route(payload)?.map(|route| Self::NewRoute(route, position(message.flags())))
            }
            libc::RTM_DELROUTE => route(payload)?.map(Self::DeletedRoute),
            RTM_NEWNEXTHOP => Some(object(payload).map(|(id, it)| Self::NewObject(id, it))?),
            RTM_DELNEXTHOP => Some(Self::DeletedObject(object(payload)?.0)),
            libc::RTM_NEWLINK | libc::RTM_DELLINK => Some(Self::Link {
                interface: LinkHeader::parse(payload)?.index,
                is_deleted: kind == libc::RTM_DELLINK,
            }),
            libc::RTM_NEWADDR | libc::RTM_DELADDR => {
                let AddressHeader { family, index, .. } = AddressHeader::parse(payload)?;
                let (is_ipv4, is_deleted) =
                    (family == AddressFamily::Inet, kind == libc::RTM_DELADDR);
                Some(Self::Address { interface: index, is_ipv4, is_deleted })
            }
            _ => None,
        })
    }
}

fn position(flags: u16) -> Position {
    match flags {
        _ if flags & NLM_F_REPLACE != 0 => Position::ReplacesFirst,
        _ if flags & NLM_F_EXCL != 0 => Position::Only,
        _ if flags & NLM_F_APPEND != 0 => Position::Last,
        _ => Position::First,
    }
}

fn route(payload: &[u8]) -> Result<Option<Route>, DecodeError> {
    let header = RouteHeader::parse(payload)?;
    let mut destination = match header.address_family {
        AddressFamily::Inet => IpAddr::from(Ipv4Addr::UNSPECIFIED),
        AddressFamily::Inet6 => IpAddr::from(Ipv6Addr::UNSPECIFIED),
        _ => return Ok(None),
    };
    // The stack routes by destination alone. A cloned route is an entry of the path MTU cache.
    let is_conditional = header.source_prefix_length != 0 || header.tos != 0;
    let is_cloned = header.flags.contains(RouteFlags::Cloned);
    if header.table != RouteHeader::RT_TABLE_MAIN || is_conditional || is_cloned {
        return Ok(None);
    }
    let attributes = RouteMessage::parse(payload)?.attributes;
    let (mut metric, mut object, mut multipath) = (0, None, None);
    for attribute in &attributes {
        match attribute {
            RouteAttribute::Destination(address) => {
                destination = ip_address(address).unwrap_or(destination);
            }
            RouteAttribute::Priority(priority) => metric = *priority,
            RouteAttribute::NhId(id) => object = Some(*id),
            RouteAttribute::MultiPath(hops) => multipath = Some(hops),
            _ => {}
        }
    }
    let via = match (header.kind, object, multipath) {
        (RouteType::Unicast | RouteType::BlackHole, Some(id), _) => Via::Object(id),
        (RouteType::Unicast, None, Some(hops)) => {
            let hops = hops.iter().map(|it| {
                let (weight, is_dead) =
                    (u16::from(it.hops) + 1, it.flags.contains(RouteNextHopFlags::Dead));
                hop(it.interface_index, weight, is_dead, &it.attributes)
            });
            Via::Hops(hops.collect())
        }
        (RouteType::Unicast, None, None) => {
            Via::Hops(vec![hop(0, 1, header.flags.contains(RouteFlags::Dead), &attributes)])
        }
        (RouteType::BlackHole, ..) => Via::Drop(Target::Blackhole),
        (RouteType::Unreachable, ..) => Via::Drop(Target::Unreachable),
        (RouteType::Prohibit, ..) => Via::Drop(Target::Prohibit),
        _ => Via::Other,
    };
    let prefix = IpNet::new(destination, header.destination_prefix_length);
    let prefix = prefix.map_err(|_| "the prefix is too long")?.trunc();
    // Every link has the link-local prefix, and the stack knows that without a route.
    let is_link_local = matches!(prefix, IpNet::V6(net) if net.addr().is_unicast_link_local());
    Ok((!is_link_local).then_some(Route { prefix, metric, via }))
}

fn hop(interface: u32, weight: u16, is_dead: bool, attributes: &[RouteAttribute]) -> Hop {
    let mut hop = Hop { interface, gateway: None, weight, is_unusable: is_dead };
    for attribute in attributes {
        match attribute {
            RouteAttribute::Oif(interface) => hop.interface = *interface,
            RouteAttribute::Gateway(address) => hop.gateway = ip_address(address),
            RouteAttribute::Via(RouteVia::Inet(address)) => hop.gateway = Some((*address).into()),
            RouteAttribute::Via(RouteVia::Inet6(address)) => hop.gateway = Some((*address).into()),
            RouteAttribute::Via(_) | RouteAttribute::Encap(_) => hop.is_unusable = true,
            _ => {}
        }
    }
    hop
}

fn ip_address(address: &RouteAddress) -> Option<IpAddr> {
    match address {
        RouteAddress::Inet(address) => Some((*address).into()),
        RouteAddress::Inet6(address) => Some((*address).into()),
        _ => None,
    }
}

fn object(payload: &[u8]) -> Result<(u32, Object), DecodeError> {
    let (mut id, mut hop, mut other) = (0, Hop { weight: 1, ..Hop::default() }, None);
    for attribute in NlasIterator::new(payload.get(NEXTHOP_HEADER..).unwrap_or_default()) {
        let attribute = attribute?;
        let value = attribute.value();
        match attribute.kind() {
            NHA_ID => id = parse_u32(value)?,
            NHA_GROUP => {
                other = Some(Object::Group(value.as_chunks().0.iter().map(member).collect()))
            }
            NHA_BLACKHOLE => other = Some(Object::Blackhole),
            NHA_OIF => hop.interface = parse_u32(value)?,
            NHA_GATEWAY => hop.gateway = Some(parse_ip(value)?),
            NHA_ENCAP => hop.is_unusable = true,
            _ => {}
        }
    }
    Ok((id, other.unwrap_or(Object::Hop(hop))))
}

/// Reads a `struct nexthop_grp`, which has one less than the weight.
fn member(&[a, b, c, d, low, high, ..]: &[u8; 8]) -> (u32, u16) {
    (u32::from_ne_bytes([a, b, c, d]), u16::from_le_bytes([low, high]).saturating_add(1))
}
