//! The output of iperf3 and wrk, as they print it and as it arrives in a mail.

mod iperf3_json;
mod iperf3_row;
mod iperf3_text;
mod scanning;
#[cfg(test)]
mod tests;
mod wrk;

use std::sync::LazyLock;

use anyhow::{Context, Result};
use regex_lite::Regex;

use crate::sample::{Run, Sample};
pub(crate) use scanning::pattern;

/// A run under this share of another may be from a different test.
const ALIKE: f64 = 0.75;

/// `None` if the text is neither iperf3's nor wrk's.
pub(crate) fn read(text: &str) -> Result<Option<Sample>> {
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
    if values().fold(f64::INFINITY, f64::min) < ALIKE * values().fold(0.0, f64::max) {
        sample.warn("its runs differ by over a quarter: check that it holds only this side's");
    }
    // A run that cannot connect prints nothing else, so neither reader has seen it.
    static NO_CONNECTION: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"unable to connect to|the server is busy running a test"));
    for _ in NO_CONNECTION.find_iter(&text) {
        sample.runs.push(Run::of(0.0));
        sample.warn("a run could not reach its server, and counts as zero");
    }
    Ok(Some(sample))
}

/// Undoes what mail and terminals do to text.
fn unquoted(text: &str) -> String {
    static SOFT_BREAK: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)(^|[^=])=\n"));
    static SPACE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"=20|=09|=C2=A0|=A0|&nbsp;|&gt;|\x1b\[[0-9;]*[A-Za-z]"));
    static QUOTE_MARKS: LazyLock<Regex> = LazyLock::new(|| pattern(r" >[> ]*"));
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let text = SOFT_BREAK.replace_all(&text, "$1");
    // A stray byte is most often a no-break space, and stars are bold type.
    let is_space = |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{fffd}' | '*');
    let tidy = |line: &str| {
        let line = SPACE.replace_all(line, " ").replace(is_space, " ");
        // A mail program that joins quoted lines leaves their marks inside the new line.
        let line = QUOTE_MARKS.replace_all(line.trim_start_matches(['>', '|', ' ']), " ");
        line.replace(['–', '−'], "-") + "\n"
    };
    text.lines().map(tidy).collect()
}
