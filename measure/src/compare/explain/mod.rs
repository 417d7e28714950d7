//! Why a side is slower, by the counters of its daemon.

mod cause;
pub mod names;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use statrs::statistics::Statistics;

use super::sample::Run;
use super::stats::{self, Verdict};

/// A counter that moved by less, as [`Moved::distance`] has it, is not listed.
const NOTABLE: f64 = 0.1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Explanation {
    pub cause: Option<Cause>,
    /// Those that moved: the ones that show the cause, and then the furthest first.
    pub counters: Vec<Moved>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cause {
    pub kind: String,
    pub sentence: String,
}

/// Means over each side's runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Moved {
    pub name: String,
    pub old: f64,
    pub new: f64,
}

/// It is empty unless both sides have counters. `change` is the logarithm of new over old.
pub fn explain(old: &[Run], new: &[Run], verdict: Verdict, change: f64) -> Explanation {
    if [old, new].iter().any(|runs| runs.iter().all(|run| run.counters.is_empty())) {
        return Explanation::default();
    }
    let names: BTreeSet<_> = old.iter().chain(new).flat_map(|run| run.counters.keys()).collect();
    let mut counters: Vec<_> = names.into_iter().filter_map(|it| Moved::of(it, old, new)).collect();
    counters.sort_by(|a, b| b.distance().total_cmp(&a.distance()));

    let speed = (-change.abs()).exp();
    let finding = match verdict {
        Verdict::Slower => {
            cause::find(&cause::Evidence { label: "new", slow: new, fast: old, speed })
        }
        Verdict::Faster => {
            cause::find(&cause::Evidence { label: "old", slow: old, fast: new, speed })
        }
        Verdict::Same | Verdict::CannotTell => None,
    };
    let Some((cause, witnesses)) = finding else { return Explanation { cause: None, counters } };
    counters.sort_by_key(|it| !witnesses.contains(&it.name));
    Explanation { cause: Some(cause), counters }
}

impl Moved {
    /// `None` if it moved little, or no further than it does from run to run.
    fn of(name: &str, old: &[Run], new: &[Run]) -> Option<Self> {
        let (old, new) = (values(name, old), values(name, new));
        let moved = Self { name: name.to_owned(), old: old.iter().mean(), new: new.iter().mean() };
        (moved.distance() >= NOTABLE && stats::differ(old, new)).then_some(moved)
    }

    /// From 0 to 1, so that counters of all kinds can be ranked. NaN if a side has no value.
    fn distance(&self) -> f64 {
        let scale = match self.name.ends_with(names::PERCENT) {
            true => 100.0,
            // The one keeps a rare event from counting for as much as a flood.
            false => self.old.max(self.new) + f64::from(self.name.ends_with(names::PER_SECOND)),
        };
        (self.new - self.old).abs() / scale
    }
}

/// A run leaves out the events that it did not have, and whatever else it could not measure.
fn values(name: &str, runs: &[Run]) -> Vec<f64> {
    let unlisted = name.ends_with(names::PER_SECOND).then_some(0.0);
    runs.iter().filter_map(|run| run.counters.get(name).copied().or(unlisted)).collect()
}
