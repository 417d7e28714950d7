//! The routes as they are kept and changed.

use std::collections::{BTreeMap, HashSet};
use std::net::Ipv6Addr;
use std::ops::Bound;
use std::sync::Arc;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::targets::Targets;
use super::{Fib, Gateway, Target, TargetId};
use crate::host_config::{HostConfig, PortConfig, RouteConfig};
use crate::route::addresses::{Addresses, is_link_local};
use crate::util::range_map::{Ipv4Map, Ipv6Map, Run, flatten};

const MOST_IPV4: usize = 4_000_000;
const MOST_IPV6: usize = 1_000_000;
pub(super) const MOST_ROUTES: usize = MOST_IPV4 + MOST_IPV6;
/// A change of more IPv4 routes than this builds their map afresh.
const MOST_PATCHES: usize = 64;

pub struct RouteTable {
    pub(super) addresses: Addresses,
    pub(super) port_names: Vec<String>,
    /// The prefixes that the ports' addresses bring, which cannot be changed.
    fixed: HashSet<IpNet>,
    routes: Routes,
    ipv4_count: usize,
    targets: Targets,
    fib: Arc<Fib>,
}

impl RouteTable {
    pub fn new(config: &HostConfig) -> Self {
        let addresses = Addresses::new(&config.ports);
        let own = own_routes(&config.ports);
        let fixed: HashSet<_> = own.keys().copied().collect();
        let configured =
            by_prefix(&config.routes, &addresses).filter(|(to, _)| !fixed.contains(to));

        let mut targets = Targets::new();
        let all = configured.chain(own).map(|(to, target)| (to, targets.acquire(&target)));
        let routes = Routes(all.collect());
        let (ipv4, ipv6) = (Arc::new(routes.ipv4_map()), Arc::new(routes.ipv6_map()));
        Self {
            addresses,
            port_names: config.ports.iter().map(|port| port.name.clone()).collect(),
            fixed,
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
        let added = self.routes.0.keys().copied().filter(|prefix| !self.is_fixed(prefix));
        self.addresses.subnets().chain(added)
    }

    /// Follows a change of the ports' addresses. A refusal changes nothing.
    pub fn readdress(&mut self, ports: &[PortConfig]) -> Result<(), String> {
        let (addresses, own) = (Addresses::new(ports), own_routes(ports));
        let is_stranded = |Gateway { address, port, .. }: &Gateway| {
            let subnets = &ports[usize::from(*port)].addresses;
            let is_on_link =
                is_link_local(*address) || subnets.iter().any(|it| it.contains(address));
            !is_on_link || addresses.is_local(*address)
        };
        for (prefix, target) in self.after(None).filter(|(prefix, _)| !self.is_fixed(prefix)) {
            let remedy = || format!("first run `fastsock route del {prefix}`");
            if own.contains_key(&prefix) {
                return Err(format!("there is a route to {prefix} already: {}", remedy()));
            }
            if let Target::Via(gateways) = target
                && let Some(Gateway { address, .. }) = gateways.iter().find(|it| is_stranded(it))
            {
                return Err(format!("{address} would be lost as a next hop: {}", remedy()));
            }
        }
        let gone = self.fixed.iter().filter(|prefix| !own.contains_key(prefix));
        let gone = gone.map(|prefix| (*prefix, Target::Nowhere));
        self.change(&gone.chain(own.clone()).collect::<Vec<_>>())?;
        (self.addresses, self.fixed) = (addresses, own.into_keys().collect());
        Ok(())
    }

    pub(super) fn is_fixed(&self, prefix: &IpNet) -> bool {
        self.fixed.contains(prefix)
    }

    pub(super) fn target_of(&self, prefix: &IpNet) -> Option<&Target> {
        self.routes.0.get(prefix).map(|id| self.targets.get(*id))
    }

    /// In order of address, IPv4 first.
    pub(super) fn after(&self, prefix: Option<IpNet>) -> impl Iterator<Item = (IpNet, &Target)> {
        let start = prefix.map_or(Bound::Unbounded, Bound::Excluded);
        self.routes.0.range((start, Bound::Unbounded)).map(|(to, id)| (*to, self.targets.get(*id)))
    }

    /// Gives each prefix its target, where [`Target::Nowhere`] withdraws it. No prefix is named
    /// twice. A refusal changes nothing.
    pub(super) fn change(&mut self, changes: &[(IpNet, Target)]) -> Result<(), String> {
        self.check_room(changes)?;
        for (prefix, target) in changes {
            let is_added = *target != Target::Nowhere;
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
        for (prefix, target) in changes.iter().filter(|(_, target)| *target != Target::Nowhere) {
            counts[usize::from(prefix.addr().is_ipv6())] +=
                usize::from(!self.routes.0.contains_key(prefix));
            if !self.targets.has(target) {
                new_targets.insert(target);
            }
        }
        let targets = Targets::MOST - self.targets.room() + new_targets.len();
        let limits = [
            (counts[0], MOST_IPV4, "IPv4 routes"),
            (counts[1], MOST_IPV6, "IPv6 routes"),
            (targets, Targets::MOST, "different next hops"),
        ];
        match limits.into_iter().find(|(count, most, _)| count > most) {
            Some((count, most, what)) => Err(format!(
                "the host would have {count} {what}, and {most} fit: withdraw some, or load fewer"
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
        let ipv4 = (changed_ipv4.len() <= MOST_PATCHES).then(patched).flatten();
        let has_ipv6 = changed_ipv4.len() < changes.len();
        Fib {
            ipv4: ipv4.unwrap_or_else(|| Arc::new(self.routes.ipv4_map())),
            ipv6: if has_ipv6 { Arc::new(self.routes.ipv6_map()) } else { self.fib.ipv6.clone() },
            targets: self.targets.list().to_vec(),
        }
    }
}

impl Target {
    /// Sorted, so that the order in which they were named does not matter.
    pub(super) fn via(mut gateways: Vec<Gateway>) -> Self {
        gateways.sort();
        Self::Via(gateways.into())
    }
}

/// Their order is the one that `flatten` wants.
struct Routes(BTreeMap<IpNet, TargetId>);

impl Routes {
    fn ipv4_map(&self) -> Ipv4Map {
        Ipv4Map::new(&self.ipv4_runs(Ipv4Net::default()))
    }

    fn patch(&self, map: &Ipv4Map, changed: Ipv4Net) -> Option<Ipv4Map> {
        let area = Ipv4Net::new_assert(changed.addr(), changed.prefix_len().min(16)).trunc();
        map.changed(area.network().to_bits()..=area.broadcast().to_bits(), &self.ipv4_runs(area))
    }

    fn ipv4_runs(&self, area: Ipv4Net) -> Vec<Run<u32>> {
        let mut wider = std::iter::successors(IpNet::V4(area).supernet(), IpNet::supernet);
        let outside = wider.find_map(|to| Some(Fib::value(&to, *self.0.get(&to)?)));
        let inside = self.0.range(IpNet::V4(area)..=IpNet::V4(area.broadcast().into()));
        let prefixes = inside.filter_map(|(to, id)| {
            let net = as_ipv4(to)?;
            Some((net.network().to_bits(), net.broadcast().to_bits(), Fib::value(to, *id)))
        });
        flatten(Run { start: area.network().to_bits(), value: outside.unwrap_or(0) }, prefixes)
    }

    fn ipv6_map(&self) -> Ipv6Map {
        let prefixes = self.0.range(IpNet::V6(Ipv6Net::default())..).filter_map(|(to, id)| {
            let IpNet::V6(net) = to else { return None };
            let [first, last] = [net.network(), net.broadcast()].map(Ipv6Addr::to_bits);
            Some((first, last, Fib::value(to, *id)))
        });
        Ipv6Map::new(&flatten(Run { start: 0, value: 0 }, prefixes))
    }
}

fn as_ipv4(prefix: &IpNet) -> Option<Ipv4Net> {
    match prefix {
        IpNet::V4(prefix) => Some(*prefix),
        IpNet::V6(_) => None,
    }
}

/// Each prefix with all its gateways.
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

/// Of two ports on one subnet, the first has its route.
fn own_routes(ports: &[PortConfig]) -> BTreeMap<IpNet, Target> {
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
