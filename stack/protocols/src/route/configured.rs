//! The routes that a config loads from files, and its routes that drop. They are checked before any
//! port is opened.

use std::collections::BTreeMap;
use std::sync::Arc;

use ipnet::IpNet;

use super::table::{MAX_ROUTES, by_prefix};
use super::{RouteTable, Target, syntax};
use crate::host_config::{HostConfig, RouteConfig};
use crate::util::lines::Refusal;

/// Routes that have been checked to fit one host, together with its [`RouteConfig`]s.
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
    /// A table with only the connected routes, to check the others against.
    table: RouteTable,
    from_files: BTreeMap<IpNet, Target>,
    dropping: Vec<(IpNet, Target)>,
}

impl RouteSetBuilder {
    /// `host` must have no routes yet.
    pub fn new(host: &HostConfig) -> Self {
        Self { table: RouteTable::new(host), from_files: BTreeMap::new(), dropping: Vec::new() }
    }

    /// Whether `word` names a route type that drops packets, such as `blackhole`.
    pub fn drops(word: &str) -> bool {
        syntax::kind(word).is_some()
    }

    /// Adds a file's routes, replacing those of earlier files. `via` is the next hop for lines that
    /// name none.
    pub fn add_file(&mut self, text: &str, via: &str) -> Result<(), Refusal> {
        self.from_files.extend(self.table.read_additions(text, via)?.routes());
        if self.from_files.len() > MAX_ROUTES {
            return Err(format!("a host may have {MAX_ROUTES} routes: load fewer").into());
        }
        Ok(())
    }

    /// Adds a route that drops. `word` must be one that [`Self::drops`] accepts.
    pub fn add_dropping(&mut self, prefix: IpNet, word: &str) -> Result<(), String> {
        self.table.check_not_connected(prefix)?;
        self.dropping.extend(syntax::kind(word).map(|target| (prefix, target)));
        Ok(())
    }

    /// Builds the set. A route written in the config itself, whether it drops or is among `others`,
    /// replaces a file's route to the same prefix.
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
