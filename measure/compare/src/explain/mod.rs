//! Why a side is slower, by the counters of its daemon.

mod cause;
mod logged;
mod moved;
pub(crate) mod names;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::sample::Run;
use crate::stats::Verdict;
use cause::Cause;
use moved::Moved;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Explanation {
    pub cause: Option<Cause>,
    /// The counters that moved: first those that show the cause, and then the rest by how far they
    /// moved.
    pub counters: Vec<Moved>,
}

/// Explains a verdict by the daemon's counters if both sides have some, or else by iperf3's own
/// figures. `change` is the logarithm of new over old.
pub(crate) fn explain(old: &[Run], new: &[Run], verdict: Verdict, change: f64) -> Explanation {
    if [old, new].iter().any(|runs| runs.iter().all(|run| run.counters.is_empty())) {
        let cause = match verdict {
            Verdict::Slower => logged::find("new", new, old),
            Verdict::Faster => logged::find("old", old, new),
            Verdict::Same | Verdict::CannotTell => None,
        };
        return Explanation { cause, counters: Vec::new() };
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
    let Some((cause, cited)) = finding else { return Explanation { cause: None, counters } };
    counters.sort_by_key(|it| !cited.contains(&it.name));
    Explanation { cause: Some(cause), counters }
}
