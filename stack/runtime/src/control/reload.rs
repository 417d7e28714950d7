//! Giving a running stack the settings of a draft.
//!
//! All that can fail is done first. Each lcore then makes every change in one job, so it never
//! runs with a part of them. What is the same in the draft is left alone, with its counts.

use std::collections::BTreeSet;
use std::net::IpAddr;

use fastsock_protocols::acl::{Filter, Scope};
use fastsock_protocols::host_config::{Mac, PortConfig, mac_text};
use fastsock_protocols::route::{RouteChanges, RouteTable};
use parking_lot::MutexGuard;

use super::draft::{Draft, HostDraft};
use super::host_control::{Covered, HostControl, covered_by, filter_job};
use super::readdress::{PortChange, Readdressing};
use super::stack::Stack;
use crate::dataplane::Lcore;

/// The most changes of one kind that are listed for a host. The rest are only counted.
const MAX_LISTED: usize = 20;

/// How one host differs from its draft. It holds the host's locks, so that this stays true.
struct HostUpdate<'a> {
    control: HostControl<'a>,
    draft: &'a HostDraft,
    ports: MutexGuard<'a, Vec<PortConfig>>,
    table: MutexGuard<'a, RouteTable>,
    routes: RouteChanges,
    readdressing: Readdressing,
    neighbors: Vec<((u16, IpAddr), Option<Mac>)>,
    acls: Vec<(Scope, Covered)>,
    /// The ports that are to be set up or down.
    states: Vec<(usize, bool)>,
}

/// What [`Stack::apply`] has done.
pub struct Applied {
    pub changes: Vec<String>,
    /// A message for each tap whose addresses the kernel has not changed.
    pub failures: Vec<String>,
}

impl Stack {
    /// A line for each change that [`Self::apply`] would make to a host.
    pub fn preview(&self, draft: &Draft) -> Result<Vec<String>, String> {
        Ok(self.updates(draft)?.iter().flat_map(HostUpdate::describe).collect())
    }

    /// On error, nothing has changed.
    pub fn apply(&self, draft: &Draft) -> Result<Applied, String> {
        let mut updates = self.updates(draft)?;
        let changes = updates.iter().flat_map(HostUpdate::describe).collect();
        // The old FIBs are held until the lcores have let go of them, and so are freed here.
        let _old_fibs: Vec<_> = updates.iter().map(|update| update.table.fib()).collect();
        updates.iter_mut().for_each(HostUpdate::change_tables);
        self.control_thread.set_limits(&draft.limits);
        let (tcp, limits) = (draft.tcp, draft.limits);
        self.ask_each(|| {
            let jobs: Vec<_> = updates.iter().map(HostUpdate::job).collect();
            move |lcore: &mut Lcore| {
                lcore.hosts.iter_mut().for_each(|host| host.set_tcp_and_limits(tcp, &limits));
                jobs.into_iter().map(|job| job(lcore)).collect::<Vec<_>>()
            }
        });
        Ok(Applied {
            changes,
            failures: updates.into_iter().flat_map(HostUpdate::publish).collect(),
        })
    }

    fn updates<'a>(&'a self, draft: &'a Draft) -> Result<Vec<HostUpdate<'a>>, String> {
        let hosts = self.hosts.iter().zip(&draft.hosts).enumerate();
        let updates = hosts.map(|(host, (tables, draft))| {
            let update = HostUpdate::new(HostControl { stack: self, tables, host }, draft);
            update.map_err(|reason| format!("host {}: {reason}", draft.name))
        });
        updates.collect()
    }
}

impl<'a> HostUpdate<'a> {
    fn new(control: HostControl<'a>, draft: &'a HostDraft) -> Result<Self, String> {
        let tables = control.tables;
        let (ports, table) = (tables.ports.lock(), tables.routes.lock());
        let (neighbors, acls) = (tables.static_neighbors.lock(), tables.acls.lock());
        let keys = BTreeSet::from_iter(neighbors.keys().chain(draft.static_neighbors.keys()));
        let wanted = keys.into_iter().map(|key| (*key, draft.static_neighbors.get(key).copied()));
        let scopes = BTreeSet::from_iter(acls.keys().chain(draft.acls.keys())).into_iter();
        let scopes = scopes.filter(|scope| acls.get(scope) != draft.acls.get(scope));
        let with_ports =
            |scope: &Scope| Ok((scope.clone(), covered_by(scope, &draft.name, &ports)?));
        let are_up = control.ports_set_up();
        let states = draft.ports_set_up.iter().copied().enumerate();
        Ok(Self {
            routes: table.changes_towards(&draft.routes)?,
            readdressing: Readdressing::between(control.host, &ports, &draft.ports),
            neighbors: wanted.filter(|(key, mac)| neighbors.get(key) != mac.as_ref()).collect(),
            acls: scopes.map(with_ports).collect::<Result<_, String>>()?,
            states: states.filter(|(port, is_up)| are_up[*port] != *is_up).collect(),
            control,
            draft,
            ports,
            table,
        })
    }

    /// Changes the control plane's copies.
    fn change_tables(&mut self) {
        let (tables, draft) = (self.control.tables, self.draft);
        self.table.adopt(&draft.routes, &self.routes, &draft.ports);
        self.ports.clone_from(&draft.ports);
        tables.static_neighbors.lock().clone_from(&draft.static_neighbors);
        let mut acls = tables.acls.lock();
        for (scope, _) in &self.acls {
            acls.remove(scope);
            acls.extend(draft.acls.get(scope).map(|acl| (scope.clone(), acl.clone())));
        }
    }

    /// One lcore's part. It returns the filters that it has replaced, for this thread to free.
    fn job(&self) -> impl FnOnce(&mut Lcore) -> Vec<Vec<Option<Filter>>> + Send + use<> {
        let (host, fib, readdressing) =
            (self.control.host, self.table.fib(), self.readdressing.clone());
        let (neighbors, states) = (self.neighbors.clone(), self.states.clone());
        let filters = self.acls.iter().map(|(scope, covered)| {
            filter_job(host, scope.direction, covered.clone(), self.draft.acls.get(scope))
        });
        let filters: Vec<_> = filters.collect();
        move |lcore| {
            for (port, is_up) in states {
                lcore.devices[host].ports[port].hooks.is_down = !is_up;
            }
            readdressing.apply(lcore, fib);
            let (now, device) = (lcore.now(), &mut lcore.devices[host]);
            for (neighbor, mac) in neighbors {
                match mac {
                    Some(mac) => lcore.hosts[host].force_neighbor(now, neighbor, mac, device),
                    None => _ = lcore.hosts[host].forget_neighbor(neighbor),
                }
            }
            filters.into_iter().map(|job| job(lcore)).collect()
        }
    }

    /// Tells programs and the kernel. Returns a message for each tap that has not followed.
    fn publish(self) -> Vec<String> {
        let publisher = &self.control.tables.route_publisher;
        if !self.readdressing.ports.is_empty() {
            publisher.publish_ports(&self.ports);
        }
        publisher.publish_routes(&self.table);
        self.states.iter().for_each(|(port, is_up)| publisher.publish_is_up(*port, *is_up));
        drop(self.table);
        self.readdressing.update_taps(self.control.stack)
    }

    fn describe(&self) -> Vec<String> {
        let (tables, draft) = (self.control.tables, self.draft);
        let name = |port: u16| &draft.ports[usize::from(port)].name;
        let addresses = self.readdressing.ports.iter().flat_map(
            |PortChange { port, added, removed, .. }| {
                let (port, is_reordered) = (name(*port), added.is_empty() && removed.is_empty());
                let added = added.iter().map(move |net| format!("add address {net} to {port}"));
                let removed =
                    removed.iter().map(move |net| format!("remove address {net} from {port}"));
                added
                    .chain(removed)
                    .chain(is_reordered.then(|| format!("reorder the addresses of {port}")))
            },
        );
        let routes = self.routes.prefixes().filter_map(|to| {
            let [old, new] = [&*self.table, &draft.routes].map(|table| table.next_hops_text(to));
            change(&format!("route {to}"), &old, &new)
        });
        let neighbors = self.neighbors.iter().filter_map(|(key @ (port, address), mac)| {
            let old = tables.static_neighbors.lock().get(key).copied();
            let [old, new] = [old, *mac]
                .map(|mac| mac.map(|it| format!("at {}", mac_text(it))).unwrap_or_default());
            change(&format!("neighbour {address} on {}", name(*port)), &old, &new)
        });
        let acls = self.acls.iter().map(|(scope, _)| {
            let verb = if tables.acls.lock().contains_key(scope) { "replace" } else { "add" };
            let verb = if draft.acls.contains_key(scope) { verb } else { "remove" };
            format!("{verb} the ACL for {scope}")
        });
        let states = self.states.iter().map(|(port, is_up)| {
            format!("set {} {}", name(*port as u16), if *is_up { "up" } else { "down" })
        });
        let kinds = [
            listed("addresses", addresses),
            listed("routes", routes),
            listed("neighbours", neighbors),
            listed("ACLs", acls),
            listed("port states", states),
        ];
        kinds.into_iter().flatten().map(|line| format!("host {}: {line}", draft.name)).collect()
    }
}

/// Describes the change of a value, which is empty where there is none.
fn change(what: &str, old: &str, new: &str) -> Option<String> {
    match (old, new) {
        ("", "") => None,
        ("", new) => Some(format!("add {what} {new}")),
        (old, "") => Some(format!("remove {what} {old}")),
        (old, new) => Some(format!("change {what} {old} to be {new}")),
    }
}

fn listed(kind: &str, mut lines: impl Iterator<Item = String>) -> Vec<String> {
    let mut first: Vec<_> = lines.by_ref().take(MAX_LISTED).collect();
    if let more @ 1.. = lines.count() {
        first.push(format!("change more {kind}: {more}"));
    }
    first
}
