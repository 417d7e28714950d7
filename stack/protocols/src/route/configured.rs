//! The routes that a config reads from files or drops, checked before any port is opened.

use std::collections::BTreeMap;
use std::sync::Arc;

use ipnet::IpNet;

use super::table::{MOST_ROUTES, by_prefix};
use super::{RouteTable, Target, syntax};
use crate::host_config::{HostConfig, RouteConfig};
use crate::util::lines::Refusal;

/// Routes that fit the host that they were made for, beside its [`RouteConfig`]s.
#[derive(Clone, Debug, Default)]
pub struct RouteSet(Arc<[(IpNet, Target)]>);

impl RouteSet {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add_to(&self, table: &mut RouteTable) -> Result<(), String> {
        table.change(&self.0)
    }
}

pub struct RouteSetBuilder {
    /// Has only the ports' own routes.
    table: RouteTable,
    from_files: BTreeMap<IpNet, Target>,
    dropping: Vec<(IpNet, Target)>,
}

impl RouteSetBuilder {
    /// `host` has no routes yet.
    pub fn new(host: &HostConfig) -> Self {
        Self { table: RouteTable::new(host), from_files: BTreeMap::new(), dropping: Vec::new() }
    }

    /// Whether `way` is a word for a route that drops.
    pub fn drops(way: &str) -> bool {
        syntax::kind(way).is_some()
    }

    /// Its routes replace those of earlier files. `via` is the way for lines that name none.
    pub fn add_file(&mut self, text: &str, via: &str) -> Result<(), Refusal> {
        self.from_files.extend(self.table.read_additions(text, via)?.routes());
        if self.from_files.len() > MOST_ROUTES {
            return Err(format!("a host may have {MOST_ROUTES} routes: load fewer").into());
        }
        Ok(())
    }

    /// `way` is a word that [`Self::drops`] knows.
    pub fn add_dropping(&mut self, prefix: IpNet, way: &str) -> Result<(), String> {
        self.table.check_is_free(prefix)?;
        self.dropping.extend(syntax::kind(way).map(|target| (prefix, target)));
        Ok(())
    }

    /// A route that the config itself spells out, here or among `others`, replaces a file's.
    pub fn finish(self, others: &[RouteConfig]) -> Result<RouteSet, String> {
        let Self { table, from_files: mut routes, dropping } = self;
        routes.extend(dropping);
        others.iter().for_each(|route| drop(routes.remove(&route.to)));
        let count = routes.len();
        let mut all: Vec<_> =
            routes.into_iter().chain(by_prefix(others, &table.addresses)).collect();
        table.check_room(&all)?;
        all.truncate(count);
        Ok(RouteSet(all.into()))
    }
}
