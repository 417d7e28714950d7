//! Parsing the requests whose answers may involve the stack.

use std::net::IpAddr;

use fastsock_session::network::FIRST_PORT_INDEX;
use libc::{AF_INET, AF_INET6, AF_PACKET, AF_UNSPEC};

use crate::wire::{self, AddressHeader, Attributes, Header, LinkHeader, RouteHeader};

const IFA_TARGET_NETNSID: u16 = 10;
/// The value of `IFLA_MASTER` that asks for the links that have no master.
const NO_MASTER: u32 = u32::MAX;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub(crate) header: Header,
    pub(crate) query: Query,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Query {
    Dump(Dump),
    Link(Interface),
    Route(RouteQuery),
    /// A change to an interface, or to its addresses or routes.
    Change(Interface),
    /// The deletion of an address or a route, with no acknowledgement asked for. `ip` flushes by sending
    /// each entry of a dump back in this way.
    Removal {
        entry: Vec<u8>,
        port: Option<Interface>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Dump {
    Links,
    Addresses(Filter),
    Routes(Filter),
}

/// A field that is 0 matches anything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Filter {
    pub family: u8,
    pub index: u32,
    pub table: u32,
    pub protocol: u8,
    pub kind: u8,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Interface {
    At(u32),
    Named(Vec<u8>),
}

/// What `ip route get` asks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RouteQuery {
    pub to: IpAddr,
    pub from: Option<IpAddr>,
    /// The index of the interface to leave by.
    pub index: Option<u32>,
    /// `RTM_F_FIB_MATCH`: the answer is the route as a dump shows it.
    pub wants_entry: bool,
}

impl Request {
    /// The requests in a datagram that may concern the stack. The kernel applies the filters of
    /// address and route dumps only if the socket `is_strict` (`NETLINK_GET_STRICT_CHK`).
    pub fn all_in(datagram: &[u8], is_strict: bool) -> Vec<Self> {
        let parse =
            |(header, payload)| Some(Self { header, query: query(header, payload, is_strict)? });
        wire::messages(datagram).filter_map(parse).collect()
    }
}

fn query(header: Header, payload: &[u8], is_strict: bool) -> Option<Query> {
    if header.flags & libc::NLM_F_REQUEST as u16 == 0 || payload.is_empty() {
        return None;
    }
    let is_dump = header.flags & libc::NLM_F_DUMP as u16 != 0;
    let is_removal = matches!(header.kind, libc::RTM_DELADDR | libc::RTM_DELROUTE)
        && header.flags & libc::NLM_F_ACK as u16 == 0;
    let on_port = |index: u32| {
        let port = (index >= FIRST_PORT_INDEX).then_some(Interface::At(index));
        if is_removal {
            Some(Query::Removal { entry: payload.into(), port })
        } else {
            port.map(Query::Change)
        }
    };
    match header.kind {
        libc::RTM_GETLINK if is_dump => lists_ports(payload).then_some(Query::Dump(Dump::Links)),
        libc::RTM_GETADDR if is_dump => {
            Some(Query::Dump(Dump::Addresses(address_filter(payload, is_strict)?)))
        }
        libc::RTM_GETROUTE if is_dump => {
            Some(Query::Dump(Dump::Routes(route_filter(payload, is_strict)?)))
        }
        libc::RTM_GETLINK => link(payload).map(Query::Link),
        libc::RTM_GETROUTE => route_query(payload).map(Query::Route),
        libc::RTM_NEWLINK | libc::RTM_SETLINK | libc::RTM_DELLINK => {
            link(payload).map(Query::Change)
        }
        libc::RTM_NEWADDR | libc::RTM_DELADDR => {
            on_port(Attributes::after::<AddressHeader>(payload).0.index)
        }
        libc::RTM_NEWROUTE | libc::RTM_DELROUTE => {
            on_port(Attributes::after::<RouteHeader>(payload).1.number(libc::RTA_OIF).unwrap_or(0))
        }
        _ => None,
    }
}

/// Whether a link dump covers the ports, which have no master and no kind.
fn lists_ports(payload: &[u8]) -> bool {
    let (fixed, attributes) = Attributes::after::<LinkHeader>(payload);
    i32::from(fixed.family) != libc::AF_BRIDGE
        && matches!(attributes.number(libc::IFLA_MASTER), None | Some(0 | NO_MASTER))
        && attributes.get(libc::IFLA_LINKINFO).is_none_or(<[u8]>::is_empty)
        && attributes.get(libc::IFLA_TARGET_NETNSID).is_none()
}

fn link(payload: &[u8]) -> Option<Interface> {
    let (fixed, attributes) = Attributes::after::<LinkHeader>(payload);
    match fixed.index {
        _ if attributes.get(libc::IFLA_TARGET_NETNSID).is_some() => None,
        0 => Some(Interface::Named(attributes.text(libc::IFLA_IFNAME)?.into())),
        // The kernel's indexes count too, or their answers could be taken for a later request's.
        index => Some(Interface::At(index)),
    }
}

/// The filter for a dump of this family. The kernel answers `AF_PACKET` with every family.
fn of_family(family: u8) -> Option<Filter> {
    match family.into() {
        AF_UNSPEC | AF_PACKET => Some(Filter::default()),
        AF_INET | AF_INET6 => Some(Filter { family, ..Filter::default() }),
        _ => None,
    }
}

fn address_filter(payload: &[u8], is_strict: bool) -> Option<Filter> {
    let (fixed, attributes) = Attributes::after::<AddressHeader>(payload);
    let filter = of_family(fixed.family)?;
    if !is_strict {
        return Some(filter);
    }
    attributes.get(IFA_TARGET_NETNSID).is_none().then_some(Filter { index: fixed.index, ..filter })
}

fn route_filter(payload: &[u8], is_strict: bool) -> Option<Filter> {
    let (fixed, attributes) = Attributes::after::<RouteHeader>(payload);
    let filter = of_family(fixed.family).filter(|_| fixed.flags & libc::RTM_F_CLONED == 0)?;
    if !is_strict {
        return Some(filter);
    }
    Some(Filter {
        index: attributes.number(libc::RTA_OIF).unwrap_or(0),
        table: attributes.number(libc::RTA_TABLE).unwrap_or(fixed.table.into()),
        protocol: fixed.protocol,
        kind: fixed.kind,
        ..filter
    })
}

fn route_query(payload: &[u8]) -> Option<RouteQuery> {
    let (fixed, attributes) = Attributes::after::<RouteHeader>(payload);
    let address = |attribute| match (fixed.family.into(), attributes.get(attribute)?) {
        (AF_INET, octets) => Some(IpAddr::from(*octets.first_chunk::<4>()?)),
        (AF_INET6, octets) => Some(IpAddr::from(*octets.first_chunk::<16>()?)),
        _ => None,
    };
    // The route of a packet that arrives on one of the kernel's interfaces is the kernel's.
    if attributes.number(libc::RTA_IIF).is_some_and(|index| index != 0) {
        return None;
    }
    Some(RouteQuery {
        to: address(libc::RTA_DST)?,
        from: address(libc::RTA_SRC).filter(|from| !from.is_unspecified()),
        index: attributes.number(libc::RTA_OIF).filter(|&index| index != 0),
        wants_entry: fixed.flags & libc::RTM_F_FIB_MATCH != 0,
    })
}
