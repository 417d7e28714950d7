//! The route table (RIB), which applies changes and builds each new FIB.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::prefix_list::PrefixList;
use super::rib::{Entry, Rib};
use super::target_table::TargetTable;
use super::{Fib, Gateway, Target};
use crate::host_config::{HostConfig, PortConfig, RouteConfig};
use crate::route::addresses::{Addresses, is_link_local};

/// The most IPv4 routes, and IPv6 ones.
pub(super) const LIMITS: [usize; 2] = [4_000_000, 1_000_000];
pub(super) const MAX_ROUTES: usize = LIMITS[0] + LIMITS[1];

pub struct RouteTable {
    pub(super) addresses: Addresses,
    pub(super) port_names: Vec<String>,
    /// The prefixes of the connected routes, which come from the ports' addresses. Commands cannot
    /// change them.
    pub(super) connected: HashSet<IpNet>,
    pub(super) rib: Rib,
    pub(super) targets: TargetTable,
    /// Whether each port is down. It is empty until the table is told.
    pub(super) ports_down: Vec<bool>,
    fib: Arc<Fib>,
}

impl RouteTable {
    pub fn new(config: &HostConfig) -> Self {
        let addresses = Addresses::new(&config.ports);
        let own = connected_routes(&config.ports);
        let connected: HashSet<_> = own.keys().copied().collect();
        let configured =
            by_prefix(&config.routes, &addresses).filter(|(to, _)| !connected.contains(to));

        let (mut rib, mut targets) = (Rib::default(), TargetTable::new());
        for (to, target) in configured.chain(own) {
            rib.set(to, Entry { own: targets.acquire(&target), learnt: 0 });
        }
        let (ipv4, ipv6) = (Arc::new(rib.ipv4_map()), Arc::new(rib.ipv6_map()));
        let prefixes = PrefixList::default().updated(&rib, &[]);
        Self {
            addresses,
            port_names: config.ports.iter().map(|port| port.name.clone()).collect(),
            connected,
            fib: Arc::new(Fib { ipv4, ipv6, targets: fib_targets(&rib, &targets, &[]), prefixes }),
            rib,
            targets,
            ports_down: Vec::new(),
        }
    }

    pub fn fib(&self) -> Arc<Fib> {
        self.fib.clone()
    }

    /// The ports' subnets, and then the routes that were added.
    pub fn prefixes(&self) -> impl Iterator<Item = IpNet> {
        let added =
            self.rib.after(None).map(|(to, _)| to).filter(|prefix| !self.is_connected(prefix));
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
        for (prefix, target) in self.static_routes() {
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

    /// The target of the prefix's connected or static route.
    pub(super) fn target_of(&self, prefix: &IpNet) -> Option<&Target> {
        Some(self.rib.get(prefix).own).filter(|id| *id != 0).map(|id| self.targets.get(id))
    }

    /// The routes in force that sort after `prefix`, in order of address, IPv4 first.
    pub(super) fn after(&self, prefix: Option<IpNet>) -> impl Iterator<Item = (IpNet, &Target)> {
        self.rib.after(prefix).map(|(to, entry)| (to, self.targets.get(entry.in_force())))
    }

    /// The routes from the config and from commands, in order of address, IPv4 first.
    pub(super) fn static_routes(&self) -> impl Iterator<Item = (IpNet, &Target)> {
        let own = self.rib.after(None).filter(|(to, it)| it.own != 0 && !self.is_connected(to));
        own.map(|(to, entry)| (to, self.targets.get(entry.own)))
    }

    /// Sets each prefix's own target, where [`Target::NoRoute`] withdraws the route. No prefix may
    /// appear twice. On error, nothing changes.
    pub(super) fn change(&mut self, changes: &[(IpNet, Target)]) -> Result<(), String> {
        self.check_room(changes)?;
        for (prefix, target) in changes {
            let old = self.rib.set_own(*prefix, self.targets.acquire(target));
            self.targets.release(old);
        }
        self.update_fib(&changes.iter().map(|(prefix, _)| *prefix).collect::<Vec<_>>());
        Ok(())
    }

    pub(super) fn check_room(&self, changes: &[(IpNet, Target)]) -> Result<(), String> {
        let mut counts = self.rib.counts();
        let mut new_targets = HashSet::new();
        for (prefix, target) in changes.iter().filter(|(_, target)| *target != Target::NoRoute) {
            counts[usize::from(prefix.addr().is_ipv6())] +=
                usize::from(self.rib.get(prefix) == Entry::default());
            if !self.targets.has(target) {
                new_targets.insert(target);
            }
        }
        let targets = TargetTable::CAPACITY - self.targets.room() + new_targets.len();
        let limits = [
            (counts[0], LIMITS[0], "IPv4 routes"),
            (counts[1], LIMITS[1], "IPv6 routes"),
            (targets, TargetTable::CAPACITY, "different next hops"),
        ];
        match limits.into_iter().find(|(count, limit, _)| count > limit) {
            Some((count, limit, what)) => Err(format!(
                "the host would have {count} {what}, and {limit} fit: withdraw some, or load fewer"
            )),
            None => Ok(()),
        }
    }

    /// Makes the next FIB, after the routes to the `changed` prefixes have been set.
    pub(super) fn update_fib(&mut self, changed: &[IpNet]) {
        let (ipv4, ipv6) = self.rib.next_maps(&self.fib, changed);
        let targets = fib_targets(&self.rib, &self.targets, &self.ports_down);
        let prefixes = self.fib.prefixes.updated(&self.rib, changed);
        self.fib = Arc::new(Fib { ipv4, ipv6, targets, prefixes });
    }
}

fn fib_targets(rib: &Rib, targets: &TargetTable, ports_down: &[bool]) -> Vec<Target> {
    let mut list: Vec<_> = targets.list().iter().map(|it| it.avoiding(ports_down)).collect();
    for default in [IpNet::V4(Ipv4Net::default()), IpNet::V6(Ipv6Net::default())] {
        let target = targets.get(rib.get(&default).in_force()).avoiding(ports_down);
        list[usize::from(Fib::default_id(default.addr()))] = target;
    }
    list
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
