//! Rows of the Markdown tables, from what `fastsock compare` found.

use fastsock_compare::{Comparison, Measured};
use fastsock_report::Cell;

pub fn heading(peer: &str) -> String {
    format!("| Job | fastsock | {peer} | Ratio (99% interval) |\n|---|---|---|---|")
}

pub fn table(heading: String, rows: impl IntoIterator<Item = String>) -> String {
    rows.into_iter().fold(format!("\n{heading}"), |table, row| format!("{table}\n{row}"))
}

/// The old side is the peer, and the new one fastsock. Figures are shown in units of `unit`.
pub fn beside_peer(title: &str, comparison: &Comparison, unit: f64) -> String {
    let ratio = |percent: f64| format!("{:.2}", 1.0 + percent / 100.0);
    let change = comparison.change;
    let interval =
        change.interval_percent.map(|[low, high]| format!(" ({} to {})", ratio(low), ratio(high)));
    let [ours, theirs] = [&comparison.new, &comparison.old].map(|side| figure(side, unit));
    format!(
        "| {title} | {ours} | {theirs} | {}{} |",
        ratio(change.change_percent),
        interval.unwrap_or_default()
    )
}

pub fn alone(title: &str, figure: f64) -> String {
    format!("| {title} | {figure:.2} | | |")
}

/// A side's figure, with the range of its runs.
fn figure(side: &Measured, unit: f64) -> String {
    let [least, most] = side.range();
    let [value, least, most] = [side.value, least, most].map(|it| Cell::significant(it / unit, 3));
    format!("{value} ({least} to {most})")
}
