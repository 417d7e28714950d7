//! The notifications that take a subscriber from one state of the network to another.

use std::collections::HashSet;

use fastsock_session::network::{Network, Route};
use libc::{RTM_DELADDR, RTM_DELLINK, RTM_DELROUTE, RTM_NEWADDR, RTM_NEWLINK, RTM_NEWROUTE};

use crate::describe;
use crate::wire::Message;

/// The groups in which the stack has news, as a mask for `nl_groups`.
pub const GROUPS: u32 = (libc::RTMGRP_LINK
    | libc::RTMGRP_IPV4_IFADDR
    | libc::RTMGRP_IPV6_IFADDR
    | libc::RTMGRP_IPV4_ROUTE
    | libc::RTMGRP_IPV6_ROUTE) as u32;

#[derive(Debug)]
pub struct Notification {
    /// One bit of `nl_groups`.
    pub group: u32,
    pub message: Message,
}

/// What has gone and then what has come, in an order in which nothing refers to a link that does not
/// exist. If `repeats_all`, what has stayed is announced as new too.
pub fn changes(old: &Network, new: &Network, repeats_all: bool) -> Vec<Notification> {
    let nothing = Network::default();
    let known = if repeats_all { &nothing } else { old };
    let link = |kind, port| Notification {
        group: libc::RTMGRP_LINK as u32,
        message: describe::link(kind, port),
    };
    let gone_ports = old.ports.iter().filter(|port| new.port_at(port.index()).is_none());
    let changed_ports = new.ports.iter().filter(|port| !known.ports.contains(port));
    routes(RTM_DELROUTE, old, new)
        .chain(addresses(RTM_DELADDR, old, new))
        .chain(gone_ports.map(|port| link(RTM_DELLINK, port)))
        .chain(changed_ports.map(|port| link(RTM_NEWLINK, port)))
        .chain(addresses(RTM_NEWADDR, new, known))
        .chain(routes(RTM_NEWROUTE, new, known))
        .collect()
}

/// A message for each address that `network` has and `other` lacks.
fn addresses(kind: u16, network: &Network, other: &Network) -> impl Iterator<Item = Notification> {
    let common: HashSet<_> = other.addresses.iter().collect();
    network.addresses_with_ports().filter(move |(it, _)| !common.contains(it)).map(
        move |(it, port)| {
            let group =
                if it.ip.is_ipv6() { libc::RTMGRP_IPV6_IFADDR } else { libc::RTMGRP_IPV4_IFADDR };
            Notification { group: group as u32, message: describe::address(kind, it, port) }
        },
    )
}

/// A message for each route that `network` has and `other` lacks.
fn routes(kind: u16, network: &Network, other: &Network) -> impl Iterator<Item = Notification> {
    let common: HashSet<&[Route]> = other.whole_routes().collect();
    network.whole_routes().filter(move |hops| !common.contains(hops)).map(move |hops| {
        let group =
            if hops[0].to.is_ipv6() { libc::RTMGRP_IPV6_ROUTE } else { libc::RTMGRP_IPV4_ROUTE };
        Notification { group: group as u32, message: describe::route(kind, hops, network) }
    })
}
