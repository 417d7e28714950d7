//! What wrk and wrk2 print.

use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use regex_lite::Regex;

use super::scanning::{line_at, number, pattern};
use crate::compare::sample::{Metric, Run, Sample};

/// A sample for each run.
pub fn read(text: &str) -> Result<Vec<Sample>> {
    static RATE: LazyLock<Regex> = LazyLock::new(|| pattern(r"Requests/sec:\s*(\S*)"));
    // wrk gives two decimals. Anything else has been cut off or edited.
    static FIGURE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\d+([.,]\d\d?)?$"));
    static LOAD: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(\d+)\s+threads\s+and\s+(\d+)\s+connections"));
    static FAULTS: LazyLock<Regex> = LazyLock::new(|| pattern("Socket errors|Non-2xx or 3xx"));

    let (mut samples, mut start) = (Vec::new(), 0);
    for found in RATE.captures_iter(text) {
        let place = found.get(0).expect("it matched");
        let rate = number(&found[1]).filter(|_| FIGURE.is_match(&found[1])).with_context(|| {
            format!("{} needs a rate such as 81234.56", line_at(text, place.start()))
        })?;
        let mut sample = Sample::new(Metric::rate("HTTP requests", "requests/s"), Run::of(rate));
        let report = &text[start..place.start()];
        if let Some(load) = LOAD.captures(report) {
            sample.note("test: threads", &load[1]);
            sample.note("test: connections", &load[2]);
        }
        for fault in FAULTS.find_iter(report) {
            sample.warn(format!("some requests failed: wrk counted \"{}\"", fault.as_str()));
        }
        samples.push(sample);
        start = place.end();
    }
    ensure!(
        !samples.is_empty() || !LOAD.is_match(text),
        "wrk's `Requests/sec` line is missing: paste all that it printed"
    );
    Ok(samples)
}
