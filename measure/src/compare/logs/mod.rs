//! The output of other people's tools, as they print it and as it arrives in a mail.

mod iperf3_json;
mod iperf3_text;
#[cfg(test)]
mod tests;
mod wrk;

use std::sync::LazyLock;

use anyhow::{Context, Result};
use regex_lite::Regex;

use super::sample::Sample;

/// `None` if the text is neither iperf3's nor wrk's.
pub fn read(text: &str) -> Result<Option<Sample>> {
    let text = unquoted(text);
    let mut runs = iperf3_json::read(&text)?;
    if runs.is_empty() {
        runs = iperf3_text::read(&text)?;
        runs.extend(wrk::read(&text)?);
    }
    let mut runs = runs.into_iter();
    let Some(mut sample) = runs.next() else { return Ok(None) };
    for run in runs {
        sample.extend(run).context("it mixes tests: give each kind a file of its own")?;
    }
    let values = || sample.runs.iter().map(|run| run.value);
    if values().any(|one| values().any(|other| other < one * ALIKE)) {
        sample.warn("its runs differ by over a quarter: check that it holds only this side's");
    }
    Ok(Some(sample))
}

/// Undoes what mail and terminals do to text.
fn unquoted(text: &str) -> String {
    static SOFT_BREAK: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)(^|[^=])=\n"));
    static SPACE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"=20|=09|=C2=A0|=A0|&nbsp;|&gt;|\x1b\[[0-9;]*[A-Za-z]"));
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let text = SOFT_BREAK.replace_all(&text, "$1");
    // A stray byte is most often a no-break space, and stars are bold type.
    let is_space = |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{fffd}' | '*');
    let tidy = |line: &str| {
        let line = SPACE.replace_all(line, " ").replace(is_space, " ");
        line.trim_start_matches(['>', '|', ' ']).replace(['–', '−'], "-") + "\n"
    };
    text.lines().map(tidy).collect()
}

pub fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the tests use each pattern")
}

/// These tools group no digits, so a comma can only be a decimal one.
fn number(text: &str) -> Option<f64> {
    text.replace(',', ".").parse().ok().filter(|number: &f64| (0.0..1e18).contains(number))
}

/// For a message about what is at `offset`.
fn line_at(text: &str, offset: usize) -> String {
    let index = text[..offset].matches('\n').count();
    let line: String = text.lines().nth(index).unwrap_or_default().chars().take(100).collect();
    format!("line {} ({:?})", index + 1, line.trim_end())
}

const NO_SUMMARY: &str = "a run has no summary, so its figure is the mean of its intervals";
/// Past this share of loss, the intervals of a UDP sender say little of what arrived.
const NOTABLE_LOSS: f64 = 0.01;
const ALIKE: f64 = 0.75;
