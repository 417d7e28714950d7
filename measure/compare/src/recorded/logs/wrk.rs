//! What wrk and wrk2 print.

use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use regex_lite::Regex;

use super::scanning::{line_at, number, pattern};
use crate::sample::details::{
    self, Details, MAX_LATENCY, MEAN_LATENCY, MEDIAN_LATENCY, P99_LATENCY,
};
use crate::sample::{Metric, Run, Sample};

const TIME: &str = r"([\d.,]+)(us|ms|s|m|h)\b";
/// Each unit of time, with its length in microseconds.
const TIME_UNITS: [(&str, f64); 5] =
    [("us", 1.0), ("ms", 1e3), ("s", 1e6), ("m", 6e7), ("h", 3.6e9)];

/// A sample for each run.
pub(super) fn read(text: &str) -> Result<Vec<Sample>> {
    static RATE: LazyLock<Regex> = LazyLock::new(|| pattern(r"Requests/sec:\s*(\S*)"));
    // wrk gives two decimals. Anything else has been cut off or edited.
    static FIGURE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\d+([.,]\d\d?)?$"));
    static LOAD: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(\d+)\s+threads\s+and\s+(\d+)\s+connections"));
    static URL: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"test\s+@\s+(https?)://[^/\s]+/?(\S*)"));

    let (mut samples, mut start) = (Vec::new(), 0);
    for found in RATE.captures_iter(text) {
        let place = found.get(0).expect("it matched");
        let line = || line_at(text, place.start());
        let rate = (number(&found[1]).filter(|_| FIGURE.is_match(&found[1])))
            .with_context(|| format!("{} needs a rate such as 81234.56", line()))?;
        let report = &text[start..place.start()];
        let run = run(report, rate).with_context(|| {
            format!(
                "wrk counted errors before {}, but their number or that of the requests is \
                 missing: paste all that it printed",
                line()
            )
        })?;
        let has_failures = run.loss_percent > Some(0.0);
        let mut sample = Sample::new(Metric::requests(), run);
        if let Some(load) = LOAD.captures(report) {
            sample.note("test: threads", &load[1]);
            sample.note("test: connections", &load[2]);
        }
        if let Some(url) = URL.captures(report) {
            sample.note("test: page", format!("{} /{}", &url[1], &url[2]));
        }
        if has_failures {
            sample.warn("wrk counted socket errors or bad statuses, and only good responses count");
        }
        samples.push(sample);
        start = place.end();
    }
    ensure!(
        !LOAD.is_match(&text[start..]),
        "wrk's `Requests/sec` line is missing: paste all that it printed"
    );
    Ok(samples)
}

/// wrk's `rate` counts responses with a status of 400 or more too. `None` if the report has
/// errors, and lacks what it takes to weigh them.
fn run(report: &str, rate: f64) -> Option<Run> {
    static RESPONSES: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?:^|\s)(\d+)\s+requests\s+in"));
    static STATUSES: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"Non-2xx(?:\s+or\s+3xx\s+responses:\s*(\d+)\s)?"));
    static SOCKETS: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"Socket\s+errors(?::\s+connect\s+(\d+),\s+read\s+(\d+),\s+write\s+(\d+),\s+timeout\s+(\d+))?",
        )
    });
    let sum = |counts: &Regex| match counts.captures(report) {
        Some(found) => found.iter().skip(1).map(|count| number(count?.as_str())).sum(),
        None => Some(0.0),
    };
    let (bad_statuses, socket_errors) = (sum(&STATUSES)?, sum(&SOCKETS)?);
    let mut run = Run { loss_percent: Some(0.0), details: latency(report), ..Run::of(rate) };
    if bad_statuses + socket_errors > 0.0 {
        let responses = number(&RESPONSES.captures(report)?[1])?.max(bad_statuses);
        run.value *= 1.0 - bad_statuses / responses.max(1.0);
        run.loss_percent =
            Some(100.0 * (bad_statuses + socket_errors) / (responses + socket_errors));
    }
    Some(run)
}

fn latency(report: &str) -> Details {
    static ROWS: LazyLock<[(&str, Regex); 4]> = LazyLock::new(|| {
        let rows = [
            (MEAN_LATENCY, r"Latency"),
            (MAX_LATENCY, r"Latency\s+\d\S+\s+\S+"),
            // wrk2 gives its percentiles three decimals.
            (MEDIAN_LATENCY, r"\b50(?:\.000)?%"),
            (P99_LATENCY, r"\b99(?:\.000)?%"),
        ];
        rows.map(|(name, label)| (name, pattern(&format!(r"{label}\s+{TIME}"))))
    });
    let microseconds = |row: &Regex| {
        let time = row.captures(report)?;
        Some(number(&time[1])? * TIME_UNITS.iter().find(|(unit, _)| *unit == &time[2])?.1)
    };
    details::known(ROWS.iter().map(|(name, row)| (*name, microseconds(row))))
}
