//! The route commands: adding, withdrawing and listing routes, given as text.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::syntax::{Hop, Line, NextHops, words};
use super::table::MAX_ROUTES;
use super::{Gateway, RouteTable, Target};
use crate::route::addresses::is_link_local;
use crate::util::lines::{self, Refusal, quote};

/// The limit on routes in a file. It exceeds `MAX_ROUTES`, since a file may list a prefix at
/// several metrics.
const MAX_LINES: usize = 2 * MAX_ROUTES;

/// What an `add` or `withdraw` command has done.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Changed {
    pub routes: usize,
    /// The number of lines of `ip route` output that describe the other machine's own links and
    /// tables.
    pub skipped: usize,
    /// The number of next hops that the input marks as `dead`.
    pub dead: usize,
}

/// The field names are those of `fastsock show route --json`.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RouteReport {
    pub prefix: String,
    /// Gateways, or else one of: a port's name, `local`, `broadcast`, or a kind that drops.
    pub via: Vec<String>,
    /// The weight of each gateway.
    pub weights: Vec<u16>,
    pub ports: Vec<String>,
    pub source: Source,
    /// The route as `fastsock route load` reads it. `None` unless it is static.
    pub line: Option<String>,
}

/// Where a route came from. Of several routes to one prefix, the first in this order is in force.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    /// From a port's address.
    Connected,
    /// From the config or a command.
    Static,
    /// From the kernel's table, by `kernel_routes`.
    Kernel,
}

struct Entry {
    line: usize,
    prefix: IpNet,
    /// `NoRoute` if the line names no next hop.
    target: Target,
    metric: u32,
}

/// The parsed contents of a route file.
pub(super) struct RouteFile {
    entries: Vec<Entry>,
    /// Routes in the table to withdraw, because the file lists only dead next hops for them.
    withdrawals: Vec<Entry>,
    skipped: usize,
    dead: usize,
}

/// Called for each prefix that a command is about to change, with its next hops before and after,
/// in the format of [`RouteTable::next_hops_text`]. The command may still be refused.
pub type Observer<'o> = &'o mut dyn FnMut(IpNet, &str, &str);

impl RouteTable {
    /// Adds or replaces every route in `text`, or none. `via` is the next hop for lines that name
    /// none.
    pub fn add(&mut self, text: &str, via: &str) -> Result<Changed, Refusal> {
        self.add_observed(text, via, None)
    }

    pub fn add_observed(
        &mut self,
        text: &str,
        via: &str,
        observer: Option<Observer>,
    ) -> Result<Changed, Refusal> {
        self.commit(self.read_additions(text, via)?, observer)
    }

    /// Checks that [`Self::add`] could parse `text`, without changing the table.
    pub fn check(&self, text: &str) -> Result<(), Refusal> {
        self.read_additions(text, "").map(drop)
    }

    /// Withdraws every route in `text`, or none. If a line names next hops, they must match the
    /// route's.
    pub fn withdraw(&mut self, text: &str) -> Result<Changed, Refusal> {
        self.withdraw_observed(text, None)
    }

    pub fn withdraw_observed(
        &mut self,
        text: &str,
        observer: Option<Observer>,
    ) -> Result<Changed, Refusal> {
        let mut file = self.read(text, "")?;
        let entries = &mut file.entries;
        entries.sort_by_cached_key(|entry| (entry.prefix, !self.has_route(entry)));
        entries.dedup_by_key(|entry| entry.prefix);
        if let Some(wrong) =
            entries.iter().filter(|it| !self.has_route(it)).min_by_key(|it| it.line)
        {
            let prefix = wrong.prefix;
            return Err(Refusal::at(wrong.line)(match self.target_of(&prefix) {
                Some(target) => {
                    let via = self.report(prefix, target).via.join(",");
                    format!("the route to {prefix} is via {via}: name that, or only the prefix")
                }
                None if self.rib.get(&prefix).learnt != 0 => format!(
                    "the route to {prefix} is the kernel's: withdraw it there, or add one in its place"
                ),
                None => format!("there is no route to {prefix}: `fastsock show route` lists them"),
            }));
        }
        entries.iter_mut().for_each(|entry| entry.target = Target::NoRoute);
        self.commit(file, observer)
    }

    /// The route that a packet to `address` takes, by the lookup that forwards it.
    pub fn get(&self, address: IpAddr) -> Option<RouteReport> {
        let fib = self.fib();
        Some(self.report(fib.prefix(address)?, fib.target(address)))
    }

    /// Up to `count` routes that sort after `prefix`.
    pub fn list(&self, prefix: Option<IpNet>, count: usize) -> Vec<RouteReport> {
        self.after(prefix).take(count).map(|(to, target)| self.report(to, target)).collect()
    }

    /// The next hops of exactly this prefix, as they follow it on a line of a route file. Empty if
    /// the prefix has no route that a command could change.
    pub fn next_hops_text(&self, prefix: IpNet) -> String {
        let target = self.target_of(&prefix).filter(|_| !self.is_connected(&prefix));
        target.map(|target| self.format_target(target)).unwrap_or_default()
    }

    fn format_target(&self, target: &Target) -> String {
        let name = |port: u16| &self.port_names[usize::from(port)];
        match target {
            Target::Via(gateways) => match gateways[..] {
                [Gateway { address, port, weight: 1 }] => {
                    format!("via {address} dev {}", name(port))
                }
                _ => {
                    let hops = gateways.iter().map(|Gateway { address, port, weight }| {
                        format!("nexthop via {address} dev {} weight {weight}", name(*port))
                    });
                    hops.collect::<Vec<_>>().join(" ")
                }
            },
            Target::Link(port) => format!("dev {}", name(*port)),
            Target::Blackhole => "via blackhole".to_owned(),
            Target::Unreachable => "via unreachable".to_owned(),
            Target::Prohibit => "via prohibit".to_owned(),
            Target::NoRoute | Target::Local | Target::Broadcast(_) => String::new(),
        }
    }

    fn has_route(&self, entry: &Entry) -> bool {
        self.target_of(&entry.prefix).is_some_and(|it| entry.has_no_target() || *it == entry.target)
    }

    fn commit(&mut self, file: RouteFile, observer: Option<Observer>) -> Result<Changed, Refusal> {
        let RouteFile { skipped, dead, .. } = file;
        let changes: Vec<_> = file.routes().collect();
        if changes.len() + skipped + dead == 0 {
            let reason = "there is no route in it: give lines like `PREFIX via HOP`";
            return Err(reason.to_owned().into());
        }
        if let Some(observer) = observer {
            for (prefix, target) in &changes {
                observer(*prefix, &self.next_hops_text(*prefix), &self.format_target(target));
            }
        }
        self.change(&changes)?;
        Ok(Changed { routes: changes.len(), skipped, dead })
    }

    pub(super) fn read_additions(&self, text: &str, via: &str) -> Result<RouteFile, Refusal> {
        let mut file = self.read(text, via)?;
        let entries = &mut file.entries;
        if let Some(Entry { line, prefix, .. }) = entries.iter().find(|it| it.has_no_target()) {
            let reason = format!("{prefix} has no next hop: put one after it, or give --via");
            return Err(Refusal::at(*line)(reason));
        }
        entries.append(&mut file.withdrawals);
        // Among the live lines for one prefix, the last one with the lowest metric wins.
        entries.sort_unstable_by_key(|it| (it.prefix, it.has_no_target(), it.metric, !it.line));
        entries.dedup_by_key(|entry| entry.prefix);
        Ok(file)
    }

    fn read(&self, text: &str, via: &str) -> Result<RouteFile, Refusal> {
        let mut fallback = NextHops::default();
        let in_option = |reason| format!("--via: {reason}");
        fallback.read(words(via), &self.port_names).map_err(in_option)?;
        fallback.remove_dead_hops();
        let fallbacks = self.targets_by_version(&fallback).map_err(in_option)?;

        let (mut entries, mut withdrawals, mut skipped, mut dead) = (Vec::new(), Vec::new(), 0, 0);
        let mut lines = lines::numbered(text).peekable();
        while let Some((number, text)) = lines.next() {
            let refusal = Refusal::at(number);
            if entries.len() == MAX_LINES {
                return Err(refusal(format!("a file may list {MAX_LINES} routes: load fewer")));
            }
            let mut line = Line::parse(text, &self.port_names).map_err(&refusal)?;
            while let Some((number, more)) = lines.next_if(|it| it.1.starts_with("nexthop")) {
                line.next_hops.read(words(more), &self.port_names).map_err(Refusal::at(number))?;
            }
            let prefix = line.prefix(&fallback);
            let is_link = matches!(line.next_hops.hops[..], [Hop { gateway: None, .. }]);
            if line.next_hops.is_foreign || (is_link && self.is_connected(&prefix)) {
                skipped += 1;
                continue;
            }
            let dead_hops = line.next_hops.remove_dead_hops();
            dead += dead_hops;
            // As in Linux, a route with a higher metric or a shorter prefix takes over.
            if dead_hops > 0 && line.next_hops.hops.is_empty() {
                if self.target_of(&prefix).is_some() && !self.is_connected(&prefix) {
                    withdrawals.push(Entry {
                        line: number,
                        prefix,
                        target: Target::NoRoute,
                        metric: 0,
                    });
                }
                continue;
            }
            self.check_not_connected(prefix).map_err(&refusal)?;
            let target = match line.next_hops.is_empty() {
                true => fallbacks[usize::from(prefix.addr().is_ipv6())].clone(),
                false => self.resolve(&line.next_hops).map_err(&refusal)?,
            };
            entries.push(Entry { line: number, prefix, target, metric: line.next_hops.metric });
        }
        Ok(RouteFile { entries, withdrawals, skipped, dead })
    }

    pub(super) fn check_not_connected(&self, prefix: IpNet) -> Result<(), String> {
        match self.is_connected(&prefix) {
            true => Err(format!("{prefix} comes with a port's address: change that")),
            false => Ok(()),
        }
    }

    /// Resolves `--via` to one target for IPv4 prefixes and one for IPv6. Each takes the gateways
    /// of its own IP version, if there are any.
    fn targets_by_version(&self, next_hops: &NextHops) -> Result<[Target; 2], String> {
        let target = if next_hops.is_empty() { Target::NoRoute } else { self.resolve(next_hops)? };
        Ok([false, true].map(|is_ipv6| {
            let Target::Via(all) = &target else { return target.clone() };
            let alike: Vec<_> =
                all.iter().copied().filter(|it| it.address.is_ipv6() == is_ipv6).collect();
            if alike.is_empty() { target.clone() } else { Target::via(alike) }
        }))
    }

    fn resolve(&self, next_hops: &NextHops) -> Result<Target, String> {
        match (&next_hops.kind, &next_hops.hops[..]) {
            (Some(kind), hops) if hops.iter().all(|hop| hop.gateway.is_none()) => Ok(kind.clone()),
            (Some(_), _) => Err("a route that drops has no next hop: keep one of the two".into()),
            (None, [Hop { gateway: None, device: Some(name), .. }]) => {
                self.port_named(name).map(Target::Link)
            }
            (None, hops) => {
                hops.iter().map(|hop| self.gateway(hop)).collect::<Result<_, _>>().map(Target::via)
            }
        }
    }

    /// Resolves a next hop. `dev` is used only for a link-local gateway: otherwise it may be the
    /// name of another machine's interface.
    fn gateway(&self, hop: &Hop) -> Result<Gateway, String> {
        let address = hop.gateway.ok_or("a next hop has no address: add `via ADDRESS`")?;
        let is_other = !self.addresses.is_local(address) && !self.addresses.is_group(address);
        let port = self.addresses.port_towards(address).filter(|_| is_other).ok_or_else(|| {
            let subnets = self.addresses.subnets().map(|subnet| subnet.to_string());
            let subnets = subnets.collect::<Vec<_>>().join(", ");
            format!("the next hop {address} must be another machine on one of {subnets}")
        })?;
        let port = match hop.device {
            _ if !is_link_local(address) || self.port_names.len() == 1 => port,
            Some(name) => self.port_named(name)?,
            None => return Err(format!("{address} is on every link: add `dev` and a port's name")),
        };
        Ok(Gateway { address, port, weight: hop.weight.unwrap_or(1) })
    }

    fn port_named(&self, name: &str) -> Result<u16, String> {
        let port = self.port_names.iter().position(|own| own == name).map(|port| port as u16);
        port.ok_or_else(|| {
            format!("the host has no port {}, only {}", quote(name), self.port_names.join(", "))
        })
    }

    fn report(&self, prefix: IpNet, target: &Target) -> RouteReport {
        let name = |port: u16| self.port_names[usize::from(port)].clone();
        let word = |word: &str| vec![word.to_owned()];
        let mut weights = Vec::new();
        let (via, ports) = match target {
            Target::Via(gateways) => {
                weights.extend(gateways.iter().map(|gateway| gateway.weight));
                gateways.iter().map(|it| (it.address.to_string(), name(it.port))).unzip()
            }
            Target::Link(port) => (vec![name(*port)], vec![name(*port)]),
            Target::Broadcast(port) => (word("broadcast"), vec![name(*port)]),
            Target::Local => (word("local"), Vec::new()),
            Target::Blackhole => (word("blackhole"), Vec::new()),
            Target::Unreachable | Target::NoRoute => (word("unreachable"), Vec::new()),
            Target::Prohibit => (word("prohibit"), Vec::new()),
        };
        let source = match self.target_of(&prefix) {
            Some(_) if self.is_connected(&prefix) => Source::Connected,
            Some(_) => Source::Static,
            None => Source::Kernel,
        };
        let line =
            (source == Source::Static).then(|| format!("{prefix} {}", self.format_target(target)));
        RouteReport { prefix: prefix.to_string(), via, weights, ports, source, line }
    }
}

impl RouteFile {
    pub(super) fn routes(self) -> impl Iterator<Item = (IpNet, Target)> {
        self.entries.into_iter().map(|entry| (entry.prefix, entry.target))
    }
}

impl Entry {
    fn has_no_target(&self) -> bool {
        self.target == Target::NoRoute
    }
}
