//! What is known of one side: its runs, whether read from a file or just made.

pub(crate) mod details;
pub(crate) mod facts;
pub(crate) mod likeness;

use std::collections::{BTreeMap, BTreeSet};

use fastsock_report::Cell;
use serde::{Deserialize, Serialize};

use crate::explain::names::PER_SECOND;
use details::Details;
use facts::Facts;

/// What a fastsock daemon counted during a run, by name.
pub(crate) type Counters = BTreeMap<String, f64>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Metric {
    pub name: String,
    pub unit: String,
    pub lower_is_better: bool,
}

impl Metric {
    /// The name of what the user's own command prints, which may be anything.
    pub const OWN: &str = "the command's figure";
    /// The name of what `fastsock ndr` measures.
    pub const PARTIAL_DROP_RATE: &str = "the partial-drop rate";

    pub fn rate(name: &str, unit: &str) -> Self {
        Self { name: name.to_owned(), unit: unit.to_owned(), lower_is_better: false }
    }

    pub fn time(name: &str, unit: &str) -> Self {
        Self { lower_is_better: true, ..Self::rate(name, unit) }
    }

    pub fn requests() -> Self {
        Self::rate("HTTP requests", "requests/s")
    }

    pub fn throughput(is_udp: bool) -> Self {
        Self::rate(if is_udp { "UDP throughput" } else { "TCP throughput" }, "bit/s")
    }

    /// The divisor and the unit in which figures near `size` are easiest to read.
    pub fn scale(&self, size: f64) -> (f64, String) {
        let takes_prefix = matches!(self.unit.as_str(), "bit/s" | "pps");
        let prefixes = [(1e9, "G"), (1e6, "M"), (1e3, "k")];
        let fitting = prefixes.into_iter().find(|&(factor, _)| takes_prefix && size >= factor);
        let (factor, prefix) = fitting.unwrap_or((1.0, ""));
        (factor, format!("{prefix}{}", self.unit))
    }

    pub fn format(&self, value: f64) -> String {
        let (divisor, unit) = self.scale(value);
        format!("{} {unit}", Cell::significant(value / divisor, 3)).trim_end().to_owned()
    }
}

/// The rate from `start` to `end`, in seconds of a run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    pub start: f64,
    pub end: f64,
    pub value: f64,
}

impl Interval {
    pub fn seconds(&self) -> f64 {
        self.end - self.start
    }

    /// The mean rate, with each interval weighted by its length.
    pub fn mean(intervals: &[Self]) -> Option<f64> {
        let seconds: f64 = intervals.iter().map(Self::seconds).sum();
        let amount: f64 = intervals.iter().map(|it| it.value * it.seconds()).sum();
        (seconds > 0.0).then(|| amount / seconds)
    }
}

/// One run of one side. `value` is its figure, in the unit of the side's [`Metric`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub value: f64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub intervals: Vec<Interval>,
    #[serde(default, skip_serializing_if = "Counters::is_empty")]
    pub counters: Counters,
    /// The share of its frames or datagrams that was lost, or of its requests that failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub loss_percent: Option<f64>,
    #[serde(default, skip_serializing_if = "Details::is_empty")]
    pub details: Details,
    /// The results at each frame size, if the run had several. The other fields then describe one
    /// of them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sizes: BTreeMap<String, Run>,
}

impl Run {
    pub fn of(value: f64) -> Self {
        Self { value, ..Self::default() }
    }

    fn discount_stops(&mut self, share: f64) {
        self.value /= share;
        for Interval { start, end, value } in &mut self.intervals {
            (*start, *end, *value) = (*start * share, *end * share, *value / share);
        }
        let rates = self.counters.iter_mut().filter(|(name, _)| name.ends_with(PER_SECOND));
        rates.for_each(|(_, rate)| *rate /= share);
        self.sizes.values_mut().for_each(|run| run.discount_stops(share));
    }

    /// The frame sizes that each of the runs has, the smallest first.
    pub fn common_sizes<'a>(runs: impl IntoIterator<Item = &'a Self>) -> Vec<String> {
        let mut runs = runs.into_iter();
        let mut sizes =
            Vec::from_iter(runs.next().into_iter().flat_map(|it| it.sizes.keys().cloned()));
        runs.for_each(|run| sizes.retain(|size| run.sizes.contains_key(size)));
        sizes.sort_by_key(|size| size.parse().unwrap_or(usize::MAX));
        sizes
    }

    /// The runs' results at `size`, which must be one of their [`Run::common_sizes`].
    pub fn at_size(runs: &[Self], size: &str) -> Vec<Self> {
        runs.iter().map(|run| run.sizes[size].clone()).collect()
    }
}

/// All the runs of one side. There is at least one.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Sample {
    pub metric: Metric,
    pub runs: Vec<Run>,
    pub facts: Facts,
    /// The facts in which its runs differ.
    pub mixed: BTreeSet<String>,
    pub warnings: Vec<String>,
}

impl Sample {
    pub(crate) fn new(metric: Metric, run: Run) -> Self {
        let (facts, mixed, warnings) = Default::default();
        Self { metric, runs: vec![run], facts, mixed, warnings }
    }

    pub(crate) fn note(&mut self, name: &str, fact: impl ToString) {
        self.facts.insert(name.to_owned(), fact.to_string());
    }

    pub(crate) fn warn(&mut self, warning: impl Into<String>) {
        let warning = warning.into();
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Turns rates by the clock into rates for the `share` of the time in which the side ran.
    pub(crate) fn discount_stops(&mut self, share: f64) {
        if self.metric.unit.ends_with("/s") || self.metric.unit == "pps" {
            self.runs.iter_mut().for_each(|run| run.discount_stops(share));
        }
    }

    /// Adds more runs of the same test.
    pub(crate) fn extend(&mut self, more: Self) -> anyhow::Result<()> {
        let (first, second) = (&self.metric, &more.metric);
        anyhow::ensure!(
            first == second,
            "one run measures {} in {}, and another {} in {}",
            first.name,
            first.unit,
            second.name,
            second.unit
        );
        self.runs.extend(more.runs);
        for (name, fact) in more.facts {
            let known = self.facts.entry(name.clone()).or_insert_with(|| fact.clone());
            if !facts::agree(&name, known, &fact) {
                self.warn(format!("its runs differ in {name}"));
                self.mixed.insert(name);
            }
        }
        self.mixed.extend(more.mixed);
        more.warnings.into_iter().for_each(|warning| self.warn(warning));
        Ok(())
    }
}
