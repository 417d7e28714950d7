//! One row of iperf's text. It is read word by word, since mail rewraps lines.

use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use regex_lite::{Captures, Regex};

use super::scanning::{line_at, number, pattern};
use crate::sample::Interval;

static ROW: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x) ^(?<start>[\d.,]+) \s*-\s* (?<end>[\d.,]+) \s+ sec \s+
        (?: (?<amount>[\d.,]+) \s* (?<amount_prefix>[KMGT]?)Bytes \s+
            (?<rate>[\d.,]+) \s* (?<rate_prefix>[KMGT]?)(?<rate_unit>bits|Bytes)/sec
            (?: \s+ (?<jitter>[\d.,]+) \s+ ms \s+ (?<lost>-?\d+)/\s*(?<sent>\d+) \s+ \([^)]*\)
              | \s+ (?<count>\d+) (?: \s+ (?<cwnd>[\d.,]+) \s+ (?<cwnd_prefix>[KMGT]?)Bytes )? )?
            (?: \s+ (?<mark>sender|receiver|\(omitted\)) )?
          | \d+ \s+ datagrams )",
    )
});

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mark {
    None,
    Sender,
    Receiver,
}

#[derive(Clone, Copy)]
pub(super) struct Row {
    pub interval: Interval,
    /// The share of UDP datagrams that was lost.
    pub loss: Option<f64>,
    pub jitter_us: Option<f64>,
    /// A sender's count: TCP's Retr, or UDP's datagrams.
    pub count: Option<f64>,
    pub cwnd_bytes: Option<f64>,
    pub mark: Mark,
}

/// The row whose times start at `offset`. `None` for one that does not count.
pub(super) fn read_row(text: &str, offset: usize) -> Result<Option<Row>> {
    let damaged =
        || format!("{} is not a whole iperf3 row: mend or remove it", line_at(text, offset));
    let Some(row) = ROW.captures(&text[offset..]) else {
        // A mail's footnote, such as `[1] 2 runs`, begins like a row, and is no error.
        let first_word = text[offset..].split_whitespace().next().unwrap_or_default();
        let is_time = first_word.contains(['.', ',']) && first_word.contains('-');
        return if is_time { bail!(damaged()) } else { Ok(None) };
    };
    let mark = match row.name("mark").map(|mark| mark.as_str()) {
        _ if row.name("rate").is_none() => return Ok(None),
        Some("sender") => Mark::Sender,
        Some("receiver") => Mark::Receiver,
        Some(_omitted) => return Ok(None),
        None => Mark::None,
    };
    let interval = interval(&row).with_context(damaged)?;
    let figure = |name| row.name(name).map(|figure| number(figure.as_str()).unwrap_or(0.0));
    let loss =
        figure("lost").zip(figure("sent")).map(|(lost, sent)| (lost / sent.max(1.0)).min(1.0));
    let (jitter_us, count) = (figure("jitter").map(|ms| ms * 1e3), figure("count"));
    let cwnd_bytes = scaled(&row, "cwnd", 1024.0);
    // After `-O`, iperf3 3.12 prints a row that ends where it starts.
    Ok((interval.seconds() > 0.0).then_some(Row {
        interval,
        loss,
        jitter_us,
        count,
        cwnd_bytes,
        mark,
    }))
}

fn scaled(row: &Captures, name: &str, base: f64) -> Option<f64> {
    let prefix = row.name(&format!("{name}_prefix"))?.as_str();
    let power = ["", "K", "M", "G", "T"].iter().position(|it| *it == prefix)?;
    Some(number(&row[name])? * base.powi(power as i32))
}

fn interval(row: &Captures) -> Option<Interval> {
    let (start, end) = (number(&row["start"])?, number(&row["end"])?);
    // Bytes go by 1024, and bits by 1000.
    let rate = match &row["rate_unit"] {
        "bits" => scaled(row, "rate", 1000.0)?,
        _ => 8.0 * scaled(row, "rate", 1024.0)?,
    };
    let from_amount = 8.0 * scaled(row, "amount", 1024.0)? / (end - start);
    // `-f G` on a slow link leaves the rate hardly a digit, and the amount is then more precise.
    let coarseness = |name: &str| 1.0 / row[name].replace(['.', ','], "").parse().unwrap_or(0.0);
    let is_coarse = coarseness("rate") > 2.0 * (coarseness("amount") + 0.01 / (end - start));
    Some(Interval { start, end, value: if is_coarse { from_amount } else { rate } })
}
