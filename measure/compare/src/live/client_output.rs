//! A run's figure, from what its client printed.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;
use regex_lite::Regex;

use crate::process::ProcessGroup;
use crate::recorded::{logs, results};
use crate::sample::{Metric, Run, Sample, facts};
use crate::stats;
use crate::workload::{Load, Workload};

/// The spellings of each unit of time, and its length in milliseconds.
const TIME_UNITS: [(&[&str], f64); 5] = [
    (&["min", "mins", "minutes"], 6e4),
    (&["s", "sec", "secs", "second", "seconds"], 1e3),
    (&["ms", "msec", "msecs", "milliseconds"], 1.0),
    (&["us", "\u{b5}s", "\u{3bc}s", "usec", "usecs", "microseconds"], 1e-3),
    (&["ns", "nsec", "nsecs", "nanoseconds"], 1e-6),
];

impl Workload {
    /// A sample of one run, from a client that has succeeded.
    pub(super) fn read(&self, client: &ProcessGroup, elapsed: Duration) -> Result<Sample> {
        let text = client.stdout();
        let known = match results::is_ours(&text) {
            true => Some(results::read(&text)?.0),
            false => logs::read(&text)?.or_else(|| sockperf(&text)),
        };
        let mut sample = match (known, &self.load) {
            (Some(sample), _) => sample,
            (None, Load::Command { lower_is_better, .. }) => {
                own_figure(&text, elapsed, *lower_is_better)
            }
            (None, _) => return Err(client.error_with_output("printed no result")),
        };
        // A command may run its tool more than once.
        if sample.runs.len() > 1 {
            sample.runs = vec![stats::summary(&sample.runs)];
        }
        // The link belongs to the stand, and so is part of what is compared.
        sample.facts.remove(facts::LINE_RATE);
        sample.note(facts::WORKLOAD, self.name());
        Ok(sample)
    }
}

fn sockperf(text: &str) -> Option<Sample> {
    let (_, rest) = text.split_once("sockperf: ---> percentile 50.000 =")?;
    let median = rest.split_whitespace().next()?.parse().ok()?;
    let name = if text.contains("avg-rtt") { "median round trip" } else { "median latency" };
    Some(Sample::new(Metric::time(name, "µs"), Run::of(median)))
}

/// The figure of a user's own command: its last line, if that is a number with an optional unit, or
/// else its run time.
fn own_figure(text: &str, elapsed: Duration, lower_is_better: bool) -> Sample {
    static FIGURE: LazyLock<Regex> = LazyLock::new(|| {
        logs::pattern(r"^(\d+(?:\.\d+)?(?:[eE][-+]?\d\d?)?)\s*([^\s\d.,:-]\S{0,19})?$")
    });
    let last = text.trim_end().lines().last().unwrap_or_default().trim();
    let figure = FIGURE.captures(last);
    let Some((figure, value)) = figure.and_then(|it| it[1].parse().ok().map(|value| (it, value)))
    else {
        let metric = Metric::time("the command's run time", "s");
        let mut sample = Sample::new(metric, Run::of(elapsed.as_secs_f64()));
        if lower_is_better || last.contains(|c: char| c.is_ascii_digit()) {
            sample.warn("the command was timed, since its last line is not like `1250 ops/s`");
        }
        return sample;
    };
    let unit = figure.get(2).map_or("", |unit| unit.as_str());
    let (amount, per) = unit.split_at(unit.find('/').unwrap_or(unit.len()));
    // A tool may change its unit of time as it gets slower.
    let time = TIME_UNITS.iter().find(|(names, _)| names.contains(&&*amount.to_lowercase()));
    let (unit, value) =
        time.map_or((unit.to_owned(), value), |(_, ms)| (format!("ms{per}"), value * ms));
    let lower_is_better = lower_is_better || time.is_some();
    Sample::new(Metric { lower_is_better, ..Metric::rate(Metric::OWN, &unit) }, Run::of(value))
}

#[test]
fn a_command_is_judged_by_its_last_line_or_by_its_time() {
    let read = |text| {
        let Sample { metric, runs, .. } = own_figure(text, Duration::from_secs(2), false);
        (runs[0].value, metric.unit, metric.lower_is_better)
    };
    assert_eq!(read("warming up\n1250.5 ops/s\n\n"), (1250.5, "ops/s".into(), false));
    assert_eq!(read("3.5ms\r\n"), (3.5, "ms".into(), true));
    assert_eq!(read("1.5 secs"), (1500.0, "ms".into(), true));
    assert_eq!(read("2e6 ns/op"), (2.0, "ms/op".into(), true));
    assert_eq!(own_figure("2,500 ops/s", Duration::ZERO, false).warnings.len(), 1);
    assert_eq!(read("1e6"), (1e6, String::new(), false));
    for text in ["", "done", "12 tests passed", "1,250 ops/s", "12:30:01"] {
        assert_eq!(read(text), (2.0, "s".into(), true), "{text}");
    }
}
