//! Changing a running host's routes and ACL. The caller's thread builds the new table and frees
//! the old one; an lcore only exchanges a pointer between two turns.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use parking_lot::Mutex;

use super::Stack;
use super::turn::Lcore;
use crate::acl::{Acl, Filter, RuleReport};
use crate::apps::{Bulletin, HostView};
use crate::host_config::{HostConfig, PortConfig};
use crate::lines::{Refusal, quote};
use crate::routing::{Changed, RouteReport, RouteTable};

/// The control side of one host.
pub(super) struct Tables {
    pub name: String,
    pub announced: Bulletin,
    /// Locked before `routes`.
    pub ports: Mutex<Vec<PortConfig>>,
    pub routes: Mutex<RouteTable>,
    acl: Mutex<Option<Arc<Acl>>>,
}

impl Tables {
    pub fn new(name: &str, config: &HostConfig) -> Self {
        let routes = RouteTable::new(config);
        let announced = Bulletin::default();
        announced.post(routes.prefixes());
        announced.post_ports(&config.ports);
        let (ports, routes, acl) = (config.ports.clone().into(), routes.into(), None.into());
        Self { name: name.to_owned(), announced, ports, routes, acl }
    }

    pub fn view(&self) -> HostView {
        HostView { name: self.name.clone(), bulletin: self.announced.clone() }
    }
}

/// One host of a running stack.
pub struct HostControl<'s> {
    pub(super) stack: &'s Stack,
    pub(super) tables: &'s Tables,
    pub(super) host: usize,
}

impl Stack {
    /// By default the first.
    pub fn host(&self, name: Option<&str>) -> Result<HostControl<'_>, Refusal> {
        let found = self.hosts.iter().position(|host| name.is_none_or(|name| host.name == name));
        let host = found.ok_or_else(|| {
            let (name, names) = (quote(name.unwrap_or_default()), self.host_names().join(", "));
            format!("there is no host {name}: the hosts are {names}")
        })?;
        Ok(HostControl { stack: self, tables: &self.hosts[host], host })
    }
}

impl HostControl<'_> {
    /// Adds or replaces every route in `text`, or none. `via` is the way for lines that name none.
    pub fn add_routes(&self, text: &str, via: &str) -> Result<Changed, Refusal> {
        self.change_routes(|table| table.add(text, via))
    }

    /// Withdraws every route in `text`, or none.
    pub fn withdraw_routes(&self, text: &str) -> Result<Changed, Refusal> {
        self.change_routes(|table| table.withdraw(text))
    }

    pub fn route_to(&self, address: IpAddr) -> Option<RouteReport> {
        self.tables.routes.lock().get(address)
    }

    /// Up to `count` routes that sort after `prefix`.
    pub fn routes(&self, prefix: Option<IpNet>, count: usize) -> Vec<RouteReport> {
        self.tables.routes.lock().list(prefix, count)
    }

    /// Hit counts start again from zero.
    pub fn set_acl(&self, acl: Option<Acl>) {
        let (mut current, host) = (self.tables.acl.lock(), self.host);
        *current = acl.map(Arc::new);
        self.stack.ask_each(|| {
            let filter = current.clone().map(Filter::new);
            move |lcore: &mut Lcore| lcore.hosts[host].set_filter(filter)
        });
    }

    /// Up to `count` rules, after the first `skip`.
    pub fn acl(&self, skip: usize, count: usize) -> Vec<RuleReport> {
        let (current, host) = (self.tables.acl.lock(), self.host);
        let Some(acl) = &*current else { return Vec::new() };
        let end = skip.saturating_add(count).min(acl.rule_count());
        let start = skip.min(end);
        let hits = self.stack.ask_all(move |lcore| lcore.hosts[host].hits()[start..end].to_vec());
        let total = |index: usize| hits.iter().map(|hits| hits[index - start]).sum();
        (start..end).map(|index| acl.report(index, total(index))).collect()
    }

    fn change_routes(
        &self,
        change: impl FnOnce(&mut RouteTable) -> Result<Changed, Refusal>,
    ) -> Result<Changed, Refusal> {
        let (mut table, host) = (self.tables.routes.lock(), self.host);
        let changed = change(&mut table)?;
        let fib = table.fib();
        self.stack.ask_all(move |lcore| lcore.hosts[host].set_fib(fib));
        self.tables.announced.post(table.prefixes());
        Ok(changed)
    }
}
