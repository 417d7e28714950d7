//! Which frames an ACL applies to.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Filter;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    #[default]
    In,
    Out,
}

impl Direction {
    pub fn name(self) -> &'static str {
        match self {
            Self::In => "in",
            Self::Out => "out",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::In, Self::Out].into_iter().find(|direction| direction.name() == name)
    }
}

/// A port and a direction. A host has at most one ACL for each scope.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Scope {
    /// `None` means all of the host's ports.
    pub port: Option<String>,
    pub direction: Direction,
}

impl fmt::Display for Scope {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let port = self.port.as_deref().unwrap_or("all ports");
        write!(formatter, "direction {} on {port}", self.direction.name())
    }
}

/// The filters of one direction, each with its port. A frame must pass the filter for all ports,
/// which sorts first, and then the filter for its own port.
#[derive(Default)]
pub struct Filters(Vec<(Option<u16>, Filter)>);

impl Filters {
    /// Installs or removes a port's filter, and returns the old one.
    pub fn set(&mut self, port: Option<u16>, filter: Option<Filter>) -> Option<Filter> {
        let found = self.0.binary_search_by_key(&port, |(port, _)| *port);
        let old = found.ok().map(|index| self.0.remove(index).1);
        if let Some(filter) = filter {
            self.0.insert(found.unwrap_or_else(|index| index), (port, filter));
        }
        old
    }

    /// The hit count of each rule in a port's filter. Empty if the port has no filter.
    pub fn hits(&self, port: Option<u16>) -> &[u64] {
        self.0.iter().find(|(own, _)| *own == port).map_or(&[], |(_, filter)| filter.hits())
    }

    #[inline]
    pub fn of_port(&mut self, port: u16) -> impl Iterator<Item = &mut Filter> {
        let for_all = usize::from(self.0.first().is_some_and(|(own, _)| own.is_none()));
        let (all, others) = self.0.split_at_mut(for_all);
        let own = others.binary_search_by_key(&Some(port), |(own, _)| *own).ok();
        all.iter_mut().chain(own.map(|index| &mut others[index])).map(|(_, filter)| filter)
    }
}

impl Filters {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn all(&mut self) -> impl Iterator<Item = &mut Filter> {
        self.0.iter_mut().map(|(_, filter)| filter)
    }
}
