//! Changing and asking a route table in the user's words.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::syntax::{Hop, Line, Way, words};
use super::{Gateway, MOST_GATEWAYS, RouteTable, Target};
use crate::addresses::is_link_local;
use crate::lines::{self, Refusal, quote};

/// What a change has done.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Changed {
    pub routes: usize,
    /// Lines of `ip route` output about the other machine's own links and tables.
    pub skipped: usize,
}

/// The field names are those of `fastsock show route --json`.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RouteReport {
    pub prefix: String,
    /// Gateways, or else one of: a port's name, `local`, `broadcast`, or a kind that drops.
    pub via: Vec<String>,
    /// One for each gateway.
    pub weights: Vec<u16>,
    pub ports: Vec<String>,
}

struct Entry {
    line: usize,
    prefix: IpNet,
    /// `Nowhere` if the line names none.
    target: Target,
    metric: u32,
}

impl RouteTable {
    /// Adds or replaces every route in `text`, or none. `via` is the way for lines that name none.
    pub fn add(&mut self, text: &str, via: &str) -> Result<Changed, Refusal> {
        let (mut entries, skipped) = self.read(text, via)?;
        if let Some(Entry { line, prefix, .. }) = entries.iter().find(|it| it.has_no_target()) {
            let reason = format!("{prefix} has no next hop: put one after it, or give --via");
            return Err(Refusal::at(*line)(reason));
        }
        // Of the lines for one prefix, the last with the lowest metric counts.
        entries.sort_unstable_by_key(|entry| (entry.prefix, entry.metric, !entry.line));
        self.commit(entries, skipped)
    }

    /// Withdraws every route in `text`, or none. A line that names a way must name the right one.
    pub fn withdraw(&mut self, text: &str) -> Result<Changed, Refusal> {
        let (mut entries, skipped) = self.read(text, "")?;
        entries.sort_by_cached_key(|entry| (entry.prefix, !self.holds(entry)));
        entries.dedup_by_key(|entry| entry.prefix);
        if let Some(wrong) = entries.iter().filter(|it| !self.holds(it)).min_by_key(|it| it.line) {
            let prefix = wrong.prefix;
            return Err(Refusal::at(wrong.line)(match self.target_of(&prefix) {
                Some(target) => {
                    let via = self.report(prefix, target).via.join(",");
                    format!("the route to {prefix} is via {via}: name that, or only the prefix")
                }
                None => format!("there is no route to {prefix}: `fastsock show route` lists them"),
            }));
        }
        entries.iter_mut().for_each(|entry| entry.target = Target::Nowhere);
        self.commit(entries, skipped)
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

    fn holds(&self, entry: &Entry) -> bool {
        self.target_of(&entry.prefix).is_some_and(|it| entry.has_no_target() || *it == entry.target)
    }

    fn commit(&mut self, mut entries: Vec<Entry>, skipped: usize) -> Result<Changed, Refusal> {
        entries.dedup_by_key(|entry| entry.prefix);
        let changes: Vec<_> = entries.into_iter().map(|it| (it.prefix, it.target)).collect();
        self.change(&changes)?;
        Ok(Changed { routes: changes.len(), skipped })
    }

    fn read(&self, text: &str, via: &str) -> Result<(Vec<Entry>, usize), Refusal> {
        let mut fallback = Way::default();
        let in_option = |reason| format!("--via: {reason}");
        fallback.read(words(via), &self.port_names).map_err(in_option)?;
        let fallbacks = self.targets_by_version(&fallback).map_err(in_option)?;

        let (mut entries, mut skipped) = (Vec::new(), 0);
        let mut lines = lines::numbered(text).peekable();
        while let Some((number, text)) = lines.next() {
            let refusal = Refusal::at(number);
            let mut line = Line::parse(text, &self.port_names).map_err(&refusal)?;
            while let Some((number, more)) = lines.next_if(|it| it.1.starts_with("nexthop")) {
                line.way.read(words(more), &self.port_names).map_err(Refusal::at(number))?;
            }
            let (prefix, Way { hops, metric, .. }) = (line.prefix(&fallback), &line.way);
            let is_link = matches!(hops[..], [Hop { gateway: None, .. }]);
            if line.way.is_foreign || (is_link && self.is_fixed(&prefix)) {
                skipped += 1;
                continue;
            }
            if self.is_fixed(&prefix) {
                let reason = format!("{prefix} comes with a port's address: change that");
                return Err(refusal(reason));
            }
            let target = match line.way.is_empty() {
                true => fallbacks[usize::from(prefix.addr().is_ipv6())].clone(),
                false => self.resolve(&line.way).map_err(&refusal)?,
            };
            entries.push(Entry { line: number, prefix, target, metric: *metric });
        }
        if entries.is_empty() && skipped == 0 {
            return Err("there is no route in it: give lines like `PREFIX via HOP`"
                .to_owned()
                .into());
        }
        Ok((entries, skipped))
    }

    /// For IPv4 and for IPv6 prefixes. Each takes the gateways of its own version, if there are any.
    fn targets_by_version(&self, way: &Way) -> Result<[Target; 2], String> {
        let target = if way.is_empty() { Target::Nowhere } else { self.resolve(way)? };
        Ok([false, true].map(|is_ipv6| {
            let Target::Via(all) = &target else { return target.clone() };
            let alike: Vec<_> =
                all.iter().copied().filter(|it| it.address.is_ipv6() == is_ipv6).collect();
            if alike.is_empty() { target.clone() } else { Target::via(alike) }
        }))
    }

    fn resolve(&self, way: &Way) -> Result<Target, String> {
        match (&way.kind, &way.hops[..]) {
            (Some(kind), hops) if hops.iter().all(|hop| hop.gateway.is_none()) => Ok(kind.clone()),
            (Some(_), _) => Err("a route that drops has no next hop: keep one of the two".into()),
            (None, [Hop { gateway: None, device: Some(name), .. }]) => {
                self.port_named(name).map(Target::Link)
            }
            (None, hops) if hops.len() > MOST_GATEWAYS => {
                Err(format!("a route may have {MOST_GATEWAYS} next hops, not {}", hops.len()))
            }
            (None, hops) => {
                hops.iter().map(|hop| self.gateway(hop)).collect::<Result<_, _>>().map(Target::via)
            }
        }
    }

    /// Only a link-local gateway needs its port named. Other names may be another machine's.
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
            Target::Unreachable | Target::Nowhere => (word("unreachable"), Vec::new()),
            Target::Prohibit => (word("prohibit"), Vec::new()),
        };
        RouteReport { prefix: prefix.to_string(), via, weights, ports }
    }
}

impl Entry {
    fn has_no_target(&self) -> bool {
        self.target == Target::Nowhere
    }
}
