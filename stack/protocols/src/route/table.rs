//! The route table (RIB), which applies changes and builds each new FIB.

use std::collections::{BTreeMap, HashSet};
use std::net::Ipv6Addr;
use std::ops::Bound;
use std::sync::Arc;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::target_table::TargetTable;
use super::{Fib, Gateway, Target, TargetId};
use crate::host_config::{HostConfig, PortConfig, RouteConfig};
use crate::route::addresses::{Addresses, is_link_local};
use crate::util::range_map::{Interval, Ipv4Map, Ipv6Map, flatten};

const MAX_IPV4_ROUTES: usize = 4_000_000;
const MAX_IPV6_ROUTES: usize = 1_000_000;
pub(super) const MAX_ROUTES: usize = MAX_IPV4_ROUTES + MAX_IPV6_ROUTES;
/// A change of more IPv4 routes than this rebuilds the IPv4 map instead of patching it.
const MAX_PATCHES: usize = 64;

pub struct RouteTable {
    pub(super) addresses: Addresses,
    pub(super) port_names: Vec<String>,
    /// The prefixes of the connected routes, which come from the ports' addresses. Commands cannot
    /// change them.
    pub(super) connected: HashSet<IpNet>,
    routes: Routes,
    ipv4_count: usize,
    targets: TargetTable,
    fib: Arc<Fib>,
}

impl RouteTable {
    pub fn new(config: &HostConfig) -> Self {
        let addresses = Addresses::new(&config.ports);
        let own = connected_routes(&config.ports);
        let connected: HashSet<_> = own.keys().copied().collect();
        let configured =
            by_prefix(&config.routes, &addresses).filter(|(to, _)| !connected.contains(to));

        let mut targets = TargetTable::new();
        let all = configured.chain(own).map(|(to, target)| (to, targets.acquire(&target)));
        let routes = Routes(all.collect());
        let (ipv4, ipv6) = (Arc::new(routes.ipv4_map()), Arc::new(routes.ipv6_map()));
        Self {
            addresses,
            port_names: config.ports.iter().map(|port| port.name.clone()).collect(),
            connected,
            ipv4_count: routes.0.keys().filter(|to| to.addr().is_ipv4()).count(),
            routes,
            fib: Arc::new(Fib { ipv4, ipv6, targets: targets.list().to_vec() }),
            targets,
        }
    }

    pub fn fib(&self) -> Arc<Fib> {
        self.fib.clone()
    }

    /// The ports' subnets, and then the routes that were added.
    pub fn prefixes(&self) -> impl Iterator<Item = IpNet> {
        let added = self.routes.0.keys().copied().filter(|prefix| !self.is_connected(prefix));
        self.addresses.subnets().chain(added)
    }

    /// Updates the connected routes after the ports' addresses have changed. On error, nothing
    /// changes.
    pub fn readdress(&mut self, ports: &[PortConfig]) -> Result<(), String> {
        let (addresses, own) = (Addresses::new(ports), connected_routes(ports));
        let is_unreachable = |Gateway { address, port, .. }: &Gateway| {
            let subnets = &ports[usize::from(*port)].addresses;
            let is_on_link =
                is_link_local(*address) || subnets.iter().any(|it| it.contains(address));
            !is_on_link || addresses.is_local(*address)
        };
        for (prefix, target) in self.after(None).filter(|(prefix, _)| !self.is_connected(prefix)) {
            let remedy = || format!("first run `fastsock route del {prefix}`");
            if own.contains_key(&prefix) {
                return Err(format!("there is a route to {prefix} already: {}", remedy()));
            }
            if let Target::Via(gateways) = target
                && let Some(Gateway { address, .. }) = gateways.iter().find(|it| is_unreachable(it))
            {
                return Err(format!("{address} would be lost as a next hop: {}", remedy()));
            }
        }
        let gone = self.connected.iter().filter(|prefix| !own.contains_key(prefix));
        let gone = gone.map(|prefix| (*prefix, Target::NoRoute));
        self.change(&gone.chain(own.clone()).collect::<Vec<_>>())?;
        (self.addresses, self.connected) = (addresses, own.into_keys().collect());
        Ok(())
    }

    pub(super) fn is_connected(&self, prefix: &IpNet) -> bool {
        self.connected.contains(prefix)
    }

    pub(super) fn target_of(&self, prefix: &IpNet) -> Option<&Target> {
        self.routes.0.get(prefix).map(|id| self.targets.get(*id))
    }

    /// The routes that sort after `prefix`, in order of address, IPv4 first.
    pub(super) fn after(&self, prefix: Option<IpNet>) -> impl Iterator<Item = (IpNet, &Target)> {
        let start = prefix.map_or(Bound::Unbounded, Bound::Excluded);
        self.routes.0.range((start, Bound::Unbounded)).map(|(to, id)| (*to, self.targets.get(*id)))
    }

    /// Sets each prefix's target, where [`Target::NoRoute`] withdraws the route. No prefix may
    /// appear twice. On error, nothing changes.
    pub(super) fn change(&mut self, changes: &[(IpNet, Target)]) -> Result<(), String> {
        self.check_room(changes)?;
        for (prefix, target) in changes {
            let is_added = *target != Target::NoRoute;
            let old = if is_added {
                self.routes.0.insert(*prefix, self.targets.acquire(target))
            } else {
                self.routes.0.remove(prefix)
            };
            old.inspect(|id| self.targets.release(*id));
            if prefix.addr().is_ipv4() {
                self.ipv4_count += usize::from(is_added);
                self.ipv4_count -= usize::from(old.is_some());
            }
        }
        self.fib = Arc::new(self.next_fib(changes));
        Ok(())
    }

    pub(super) fn check_room(&self, changes: &[(IpNet, Target)]) -> Result<(), String> {
        let mut counts = [self.ipv4_count, self.routes.0.len() - self.ipv4_count];
        let mut new_targets = HashSet::new();
        for (prefix, target) in changes.iter().filter(|(_, target)| *target != Target::NoRoute) {
            counts[usize::from(prefix.addr().is_ipv6())] +=
                usize::from(!self.routes.0.contains_key(prefix));
            if !self.targets.has(target) {
                new_targets.insert(target);
            }
        }
        let targets = TargetTable::CAPACITY - self.targets.room() + new_targets.len();
        let limits = [
            (counts[0], MAX_IPV4_ROUTES, "IPv4 routes"),
            (counts[1], MAX_IPV6_ROUTES, "IPv6 routes"),
            (targets, TargetTable::CAPACITY, "different next hops"),
        ];
        match limits.into_iter().find(|(count, limit, _)| count > limit) {
            Some((count, limit, what)) => Err(format!(
                "the host would have {count} {what}, and {limit} fit: withdraw some, or load fewer"
            )),
            None => Ok(()),
        }
    }

    fn next_fib(&self, changes: &[(IpNet, Target)]) -> Fib {
        let changed_ipv4: Vec<_> = changes.iter().filter_map(|(to, _)| as_ipv4(to)).collect();
        let patched = || {
            changed_ipv4.iter().try_fold(self.fib.ipv4.clone(), |map, prefix| {
                self.routes.patch(&map, *prefix).map(Arc::new)
            })
        };
        let ipv4 = (changed_ipv4.len() <= MAX_PATCHES).then(patched).flatten();
        let has_ipv6 = changed_ipv4.len() < changes.len();
        Fib {
            ipv4: ipv4.unwrap_or_else(|| Arc::new(self.routes.ipv4_map())),
            ipv6: if has_ipv6 { Arc::new(self.routes.ipv6_map()) } else { self.fib.ipv6.clone() },
            targets: self.targets.list().to_vec(),
        }
    }
}

/// The routes, sorted in the order that `flatten` needs.
struct Routes(BTreeMap<IpNet, TargetId>);

impl Routes {
    fn ipv4_map(&self) -> Ipv4Map {
        Ipv4Map::new(&self.ipv4_intervals(Ipv4Net::default()))
    }

    fn patch(&self, map: &Ipv4Map, changed: Ipv4Net) -> Option<Ipv4Map> {
        let span = Ipv4Net::new_assert(changed.addr(), changed.prefix_len().min(16)).trunc();
        map.changed(
            span.network().to_bits()..=span.broadcast().to_bits(),
            &self.ipv4_intervals(span),
        )
    }

    fn ipv4_intervals(&self, span: Ipv4Net) -> Vec<Interval<u32>> {
        let mut wider = std::iter::successors(IpNet::V4(span).supernet(), IpNet::supernet);
        let outside = wider.find_map(|to| Some(Fib::value(&to, *self.0.get(&to)?)));
        let inside = self.0.range(IpNet::V4(span)..=IpNet::V4(span.broadcast().into()));
        let prefixes = inside.filter_map(|(to, id)| {
            let net = as_ipv4(to)?;
            Some((net.network().to_bits(), net.broadcast().to_bits(), Fib::value(to, *id)))
        });
        flatten(Interval { start: span.network().to_bits(), value: outside.unwrap_or(0) }, prefixes)
    }

    fn ipv6_map(&self) -> Ipv6Map {
        let prefixes = self.0.range(IpNet::V6(Ipv6Net::default())..).filter_map(|(to, id)| {
            let IpNet::V6(net) = to else { return None };
            let [first, last] = [net.network(), net.broadcast()].map(Ipv6Addr::to_bits);
            Some((first, last, Fib::value(to, *id)))
        });
        Ipv6Map::new(&flatten(Interval { start: 0, value: 0 }, prefixes))
    }
}

fn as_ipv4(prefix: &IpNet) -> Option<Ipv4Net> {
    match prefix {
        IpNet::V4(prefix) => Some(*prefix),
        IpNet::V6(_) => None,
    }
}

/// Groups configured routes by prefix, so that each prefix has all of its gateways.
pub(super) fn by_prefix(
    routes: &[RouteConfig],
    addresses: &Addresses,
) -> impl Iterator<Item = (IpNet, Target)> + use<> {
    let mut gateways: BTreeMap<IpNet, Vec<Gateway>> = BTreeMap::new();
    for route in routes {
        if let Some(port) = addresses.port_towards(route.via) {
            let gateway = Gateway { address: route.via, port, weight: 1 };
            gateways.entry(route.to.trunc()).or_default().push(gateway);
        }
    }
    gateways.into_iter().map(|(to, gateways)| (to, Target::via(gateways)))
}

/// The subnet, broadcast and local routes of the ports' addresses. If two ports are on one subnet,
/// the first gets its route.
fn connected_routes(ports: &[PortConfig]) -> BTreeMap<IpNet, Target> {
    let mut routes = BTreeMap::new();
    for (port, spec) in (0..).zip(ports) {
        for subnet in &spec.addresses {
            routes.entry(subnet.trunc()).or_insert(Target::Link(port));
            if let Some(broadcast) = Addresses::broadcast_of(subnet) {
                routes.entry(broadcast.into()).or_insert(Target::Broadcast(port));
            }
            routes.insert(subnet.addr().into(), Target::Local);
        }
    }
    routes
}
