//! Figures that a tool prints beside its rate. They are shown, and decide no verdict.

use std::collections::BTreeMap;

use crate::quantile::median;

/// The figures, under the names below.
pub(crate) type Details = BTreeMap<String, f64>;

pub(crate) const RETRANSMITS: &str = "retransmits";
pub(crate) const CWND: &str = "cwnd_bytes";
pub(crate) const JITTER: &str = "jitter_us";
pub(crate) const MEAN_LATENCY: &str = "latency_mean_us";
pub(crate) const MEDIAN_LATENCY: &str = "latency_p50_us";
pub(crate) const P99_LATENCY: &str = "latency_p99_us";
pub(crate) const MAX_LATENCY: &str = "latency_max_us";

/// Each name with its label in a report, and the size of the label's unit.
pub(crate) const LABELS: [(&str, &str, f64); 7] = [
    (MEAN_LATENCY, "Mean latency, µs", 1.0),
    (MEDIAN_LATENCY, "Median latency, µs", 1.0),
    (P99_LATENCY, "99% latency, µs", 1.0),
    (MAX_LATENCY, "Max latency, µs", 1.0),
    (JITTER, "Jitter, µs", 1.0),
    (RETRANSMITS, "Retr, segments in a run", 1.0),
    (CWND, "Cwnd, KiB", 1024.0),
];

/// Removes the latencies and the jitter, and returns them.
pub(crate) fn take_times(details: &mut Details) -> Details {
    details.extract_if(.., |name, _| name.ends_with("_us")).collect()
}

/// Collects the figures that the tool printed, and leaves out the rest.
pub(crate) fn known(figures: impl IntoIterator<Item = (&'static str, Option<f64>)>) -> Details {
    let sound = |(name, figure): (&str, Option<f64>)| {
        Some((name.to_owned(), figure.filter(|it| it.is_finite())?))
    };
    figures.into_iter().filter_map(sound).collect()
}

/// iperf3's Retr, and the median of its Cwnd. It prints zeros for both if a stack has no `TCP_INFO`.
pub(crate) fn of_tcp(retransmits: Option<f64>, windows: Vec<f64>) -> Details {
    let has_no_info = !windows.is_empty() && windows.iter().all(|&bytes| bytes == 0.0);
    let figures = [(RETRANSMITS, retransmits), (CWND, Some(median(windows)))];
    if has_no_info { Details::new() } else { known(figures) }
}

/// The median of each figure, over the runs that have it.
pub(crate) fn medians<'a>(runs: impl Iterator<Item = &'a Details> + Clone) -> Details {
    known(LABELS.map(|(name, ..)| {
        let values = runs.clone().filter_map(|details| details.get(name).copied());
        (name, Some(median(values.collect())))
    }))
}
