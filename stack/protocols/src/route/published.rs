//! The routes in the form in which programs are told about them.

use std::net::IpAddr;

use fastsock_session::network::{MAX_ROUTES, Route, RouteKind};
use ipnet::{IpNet, Ipv4Net};

use super::{Fib, RouteTable, Target};

impl RouteTable {
    /// The connected routes, and of each IP version as many other routes as [`MAX_ROUTES`] allows,
    /// in order of address. A default route comes first in that order.
    pub fn published(&self) -> Vec<Route> {
        let last_ipv4 = IpNet::V4(Ipv4Net::default().broadcast().into());
        let mut routes = Vec::new();
        for start in [None, Some(last_ipv4)] {
            let limit = routes.len() + MAX_ROUTES;
            let of_version =
                self.after(start).take_while(|(to, _)| to.addr().is_ipv6() == start.is_some());
            for (to, target) in of_version.filter(|(to, _)| !self.is_connected(to)) {
                let before = routes.len();
                push_hops(&mut routes, to, target);
                if routes.len() > limit {
                    routes.truncate(before);
                    break;
                }
            }
        }
        let added = routes.len();
        for (to, target) in self.connected.iter().filter_map(|to| Some((to, self.target_of(to)?))) {
            push_hops(&mut routes, *to, target);
        }
        for route in &mut routes[added..] {
            route.is_connected = true;
            route.port = self.addresses.port_of(route.to.get()).unwrap_or(route.port);
        }
        routes[added..].sort_unstable_by_key(|route| (route.to.get(), route.length));
        routes
    }
}

impl Fib {
    /// The next hops of the route to `address`. A FIB knows neither which routes are connected nor
    /// the port of a local one.
    pub fn published_route(&self, address: IpAddr) -> Vec<Route> {
        let mut hops = Vec::new();
        self.prefix(address).inspect(|to| push_hops(&mut hops, *to, self.target(address)));
        hops
    }
}

fn push_hops(routes: &mut Vec<Route>, to: IpNet, target: &Target) {
    let hop = |kind, port| Route {
        to: to.addr().into(),
        length: to.prefix_len().into(),
        gateway: to.addr().into(),
        weight: 1,
        port,
        kind,
        is_connected: false,
    };
    match target {
        Target::NoRoute => {}
        Target::Local => routes.push(hop(RouteKind::Local, 0)),
        Target::Broadcast(port) => routes.push(hop(RouteKind::Broadcast, *port)),
        Target::Link(port) => routes.push(hop(RouteKind::Link, *port)),
        Target::Blackhole => routes.push(hop(RouteKind::Blackhole, 0)),
        Target::Unreachable => routes.push(hop(RouteKind::Unreachable, 0)),
        Target::Prohibit => routes.push(hop(RouteKind::Prohibit, 0)),
        Target::Via(gateways) => routes.extend(gateways.iter().map(|it| Route {
            gateway: it.address.into(),
            weight: it.weight,
            ..hop(RouteKind::Via, it.port)
        })),
    }
}
