//! What the readers of the tools' output share.

use regex_lite::Regex;

pub(super) const NO_SUMMARY: &str =
    "a run has no summary, so its figure is the mean of its intervals";
/// Past this share of loss, the intervals of a UDP sender say little of what arrived.
pub(super) const NOTABLE_LOSS: f64 = 0.01;

pub(crate) fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the tests use each pattern")
}

/// These tools group no digits, so a comma can only be a decimal one.
pub(super) fn number(text: &str) -> Option<f64> {
    text.replace(',', ".").parse().ok().filter(|number: &f64| (0.0..1e18).contains(number))
}

/// The number and the start of the line at `offset`, for a message.
pub(super) fn line_at(text: &str, offset: usize) -> String {
    let index = text[..offset].matches('\n').count();
    let line: String = text.lines().nth(index).unwrap_or_default().chars().take(100).collect();
    format!("line {} ({:?})", index + 1, line.trim_end())
}
