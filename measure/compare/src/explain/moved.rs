//! Counters that differ between two sides.

use serde::{Deserialize, Serialize};
use statrs::statistics::Statistics;

use super::names;
use crate::sample::Run;
use crate::stats;

/// The least [`Moved::distance`] for which a counter is listed.
const NOTABLE: f64 = 0.1;

/// A counter that moved, with its mean over each side's runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Moved {
    pub name: String,
    pub old: f64,
    pub new: f64,
}

impl Moved {
    /// `None` if it moved little, or no further than it does from run to run.
    pub(super) fn of(name: &str, old: &[Run], new: &[Run]) -> Option<Self> {
        let (old, new) = (values(name, old), values(name, new));
        let moved = Self { name: name.to_owned(), old: old.iter().mean(), new: new.iter().mean() };
        (moved.distance() >= NOTABLE && stats::differ(old, new)).then_some(moved)
    }

    /// How far the counter moved, from 0 to 1, so that counters of all kinds can be ranked. NaN if
    /// a side has no value.
    pub(super) fn distance(&self) -> f64 {
        let scale = match self.name.ends_with(names::PERCENT) {
            true => 100.0,
            // Adding 1 to a rate keeps a rare event from counting for as much as a flood.
            false => self.old.max(self.new) + f64::from(self.name.ends_with(names::PER_SECOND)),
        };
        (self.new - self.old).abs() / scale
    }
}

/// A counter's value in each run. A missing event rate means zero, and any other missing counter
/// was not measured.
pub(super) fn values(name: &str, runs: &[Run]) -> Vec<f64> {
    let unlisted = name.ends_with(names::PER_SECOND).then_some(0.0);
    runs.iter().filter_map(|run| run.counters.get(name).copied().or(unlisted)).collect()
}
