//! Changing a running host's routes and ACLs. The caller's thread builds the new table and frees
//! the old one; an lcore only exchanges a pointer between two turns.

use std::net::IpAddr;
use std::ops::Range;
use std::sync::Arc;

use fastsock_protocols::acl::{Acl, Direction, Filter, RuleReport, Scope};
use fastsock_protocols::host_config::PortConfig;
use fastsock_protocols::route::{Changed, Observer, RouteReport, RouteTable};
use fastsock_protocols::util::lines::{Refusal, quote};
use ipnet::IpNet;

use super::host_tables::HostTables;
use super::settings::port_named;
use super::stack::Stack;
use crate::config::HostSpec;
use crate::dataplane::lcore::Lcore;

/// One host of a running stack.
pub struct HostControl<'s> {
    pub(crate) stack: &'s Stack,
    pub(crate) tables: &'s HostTables,
    pub(crate) host: usize,
}

impl Stack {
    /// The host with this name, or the first host if there is no name.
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
    pub fn name(&self) -> &str {
        &self.tables.name
    }

    /// Installs the parts of the config that a host is not constructed with: further routes, and
    /// ACLs.
    pub(crate) fn install(&self, spec: &HostSpec) -> Result<(), Refusal> {
        if !spec.more_routes.is_empty() {
            self.change_routes(|table| Ok(spec.more_routes.add_to(table)?))?;
        }
        spec.acls.iter().try_for_each(|(scope, acl)| self.set_acl(scope, Some(acl.clone())))
    }

    /// Adds or replaces every route in `text`, or none if there is an error. `via` is the next hop
    /// for lines that name none.
    pub fn add_routes(
        &self,
        text: &str,
        via: &str,
        observer: Option<Observer>,
    ) -> Result<Changed, Refusal> {
        self.change_routes(|table| table.add_observed(text, via, observer))
    }

    /// Withdraws every route in `text`, or none if there is an error.
    pub fn withdraw_routes(
        &self,
        text: &str,
        observer: Option<Observer>,
    ) -> Result<Changed, Refusal> {
        self.change_routes(|table| table.withdraw_observed(text, observer))
    }

    pub fn route_to(&self, address: IpAddr) -> Option<RouteReport> {
        self.tables.routes.lock().get(address)
    }

    /// Up to `count` routes that sort after `prefix`.
    pub fn routes(&self, prefix: Option<IpNet>, count: usize) -> Vec<RouteReport> {
        self.tables.routes.lock().list(prefix, count)
    }

    /// Replaces or removes the ACL of a scope. Its hit counts start again from zero.
    pub fn set_acl(&self, scope: &Scope, acl: Option<Arc<Acl>>) -> Result<(), Refusal> {
        let (covered, mut acls) = (self.ports_of(scope)?, self.tables.acls.lock());
        self.stack
            .ask_each(|| filter_job(self.host, scope.direction, covered.clone(), acl.as_ref()));
        match acl {
            Some(acl) => acls.insert(scope.clone(), acl),
            None => acls.remove(scope),
        };
        Ok(())
    }

    /// The scopes that have an ACL.
    pub fn acl_scopes(&self) -> Vec<Scope> {
        self.tables.acls.lock().keys().cloned().collect()
    }

    /// Up to `count` rules, after the first `skip`.
    pub fn rules(
        &self,
        scope: &Scope,
        skip: usize,
        count: usize,
    ) -> Result<Vec<RuleReport>, Refusal> {
        let (port, ports) = self.ports_of(scope)?;
        let (acls, host, direction) = (self.tables.acls.lock(), self.host, scope.direction);
        let Some(acl) = acls.get(scope) else { return Ok(Vec::new()) };
        let end = skip.saturating_add(count).min(acl.rule_count());
        let start = skip.min(end);
        let hits = self.stack.ask_all(move |lcore| match direction {
            Direction::In => vec![lcore.hosts[host].hits(port)[start..end].to_vec()],
            Direction::Out => {
                let ports = lcore.devices[host].ports[ports].iter();
                ports.map(|it| it.hooks.filters.hits(port)[start..end].to_vec()).collect()
            }
        });
        let total = |index: usize| hits.iter().flatten().map(|hits| hits[index - start]).sum();
        Ok((start..end).map(|index| acl.report(index, total(index))).collect())
    }

    fn ports_of(&self, scope: &Scope) -> Result<Covered, String> {
        covered_by(scope, self.name(), &self.tables.ports.lock())
    }

    fn change_routes<T>(
        &self,
        change: impl FnOnce(&mut RouteTable) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let (mut table, host) = (self.tables.routes.lock(), self.host);
        let changed = change(&mut table)?;
        let fib = table.fib();
        self.stack.ask_all(move |lcore| lcore.hosts[host].set_fib(fib));
        self.tables.route_publisher.publish_routes(&table);
        Ok(changed)
    }
}

/// The port that a scope names, if any, and the range of ports that it covers.
pub(super) type Covered = (Option<u16>, Range<usize>);

pub(super) fn covered_by(
    scope: &Scope,
    host: &str,
    ports: &[PortConfig],
) -> Result<Covered, String> {
    let port = scope.port.as_deref().map(|name| port_named(host, ports, name)).transpose()?;
    Ok((port, port.map(usize::from).map_or(0..ports.len(), |port| port..port + 1)))
}

/// Makes one lcore's filters for an ACL. The job installs them, and returns the old ones.
pub(super) fn filter_job(
    host: usize,
    direction: Direction,
    (port, ports): Covered,
    acl: Option<&Arc<Acl>>,
) -> impl FnOnce(&mut Lcore) -> Vec<Option<Filter>> + Send + use<> {
    let new = || acl.cloned().map(Filter::new);
    let filters: Vec<_> = match direction {
        Direction::In => vec![(0, new())],
        Direction::Out => ports.map(|index| (index, new())).collect(),
    };
    move |lcore| {
        let old = filters.into_iter().map(|(index, filter)| match direction {
            Direction::In => lcore.hosts[host].set_filter(port, filter),
            Direction::Out => lcore.devices[host].ports[index].hooks.filters.set(port, filter),
        });
        old.collect()
    }
}
