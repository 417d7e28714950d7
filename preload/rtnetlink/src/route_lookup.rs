//! The answer to `ip route get`.

use fastsock_session::Errno;
use fastsock_session::network::{Ip, Network, Route, RouteKind, interface_index};

use crate::describe;
use crate::request::RouteQuery;
use crate::wire::{Message, RouteHeader};

/// `hops` are those of the route that matches. Of several, the answer names the first.
pub(crate) fn answer(
    query: &RouteQuery,
    mut hops: Vec<Route>,
    network: &Network,
) -> Result<Message, Errno> {
    let to = Ip::from(query.to);
    // A lookup does not say which routes are connected, nor which port has a local address.
    let is_match = |listed: &&Route| {
        hops.first().is_some_and(|it| (it.to, it.length) == (listed.to, listed.length))
    };
    if let Some(connected) = network.routes.iter().filter(|it| it.is_connected).find(is_match) {
        hops = vec![*connected];
    }
    let may_use = |hop: &&Route| {
        !hop.kind.has_port() || query.index.is_none_or(|index| index == interface_index(hop.port))
    };
    let hop = hops.iter().find(may_use).ok_or(Errno::NETUNREACH)?;
    match hop.kind {
        RouteKind::Blackhole => return Err(Errno::INVAL),
        RouteKind::Unreachable => return Err(Errno::HOSTUNREACH),
        RouteKind::Prohibit => return Err(Errno::ACCESS),
        _ if query.wants_entry => return Ok(describe::route(libc::RTM_NEWROUTE, &hops, network)),
        _ => {}
    }
    let (from, bits) = (query.from.map(Ip::from), to.octets().len() as u8 * 8);
    let source = describe::source(network, hop, to).filter(|_| from.is_none());
    let fixed = RouteHeader {
        destination_length: bits,
        source_length: from.map_or(0, |_| bits),
        scope: libc::RT_SCOPE_UNIVERSE,
        flags: if to.is_ipv6() { 0 } else { libc::RTM_F_CLONED },
        ..describe::route_header(hop)
    };
    let message = Message::new(libc::RTM_NEWROUTE, &fixed)
        .with(libc::RTA_TABLE, &u32::from(fixed.table))
        .with(libc::RTA_DST, to.octets())
        .with_optional(libc::RTA_SRC, from.as_ref().map(Ip::octets))
        .with_optional(libc::RTA_PREFSRC, source.as_ref().map(Ip::octets));
    Ok(describe::with_next_hop(message, hop))
}
