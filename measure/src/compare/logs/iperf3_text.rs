//! iperf3's text, from a client or a server. A row is read word by word, since mail rewraps lines.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use regex_lite::{Captures, Regex};

use super::scanning::{NO_SUMMARY, NOTABLE_LOSS, line_at, number, pattern};
use crate::compare::sample::{Interval, Metric, Run, Sample};

/// The start of a row, or a line that bears on the rows after it.
static LANDMARK: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x) \[\s*(?<stream>\d+|SUM)\s*\] (?:\[(?<role>[TR]X)-[CS]\])? \s+ (?<row>\d)
        | Connecting\s+to\s+host | Accepted\s+connection | Server\s+output: | iperf\s+Done
        | Reverse\s+mode | Datagrams | iperf3:\s(?<failure>(?:error|interrupt)\s-\s.*)",
    )
});
static ROW: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x) ^(?<start>[\d.,]+) \s*-\s* (?<end>[\d.,]+) \s+ sec \s+
        (?: (?<amount>[\d.,]+) \s* (?<amount_prefix>[KMGT]?)Bytes \s+
            (?<rate>[\d.,]+) \s* (?<rate_prefix>[KMGT]?)(?<rate_unit>bits|Bytes)/sec
            (?: \s+ [\d.,]+ \s+ ms \s+ (?<lost>-?\d+)/\s*(?<sent>\d+) \s+ \([^)]*\)
              | \s+ \d+ (?: \s+ [\d.,]+ \s+ [KMGT]?Bytes )? )?
            (?: \s+ (?<mark>sender|receiver|\(omitted\)) )?
          | \d+ \s+ datagrams )",
    )
});

/// A sample for each run.
pub fn read(text: &str) -> Result<Vec<Sample>> {
    let mut tests = vec![Test::default()];
    let mut in_server_copy = false;
    for landmark in LANDMARK.captures_iter(text) {
        let test = tests.last_mut().expect("there is always one");
        match landmark[0].split_whitespace().next().unwrap_or_default() {
            // `--get-server-output` repeats the run as the server saw it.
            "Server" => in_server_copy = true,
            "iperf" => in_server_copy = false,
            "Connecting" => {
                in_server_copy = false;
                tests.push(Test { is_reverse: Some(false), ..Test::default() });
            }
            _ if in_server_copy => {}
            "Accepted" => tests.push(Test { is_servers: true, ..Test::default() }),
            "Reverse" => test.is_reverse = Some(true),
            "Datagrams" => test.is_udp = true,
            "iperf3:" => test.failure = Some(landmark["failure"].trim().to_owned()),
            _ => {
                let Some(row) = read_row(text, &landmark)? else { continue };
                let role = landmark.name("role").map_or("", |role| role.as_str());
                let key = (role.to_owned(), landmark["stream"].to_owned());
                if test.streams.get(&key).is_some_and(|stream| stream.is_over_before(&row)) {
                    let next = Test { is_udp: test.is_udp, ..Test::default() };
                    tests.push(next);
                }
                tests.last_mut().expect("there is always one").add(key, row);
            }
        }
    }
    finish(tests, text)
}

fn finish(tests: Vec<Test>, text: &str) -> Result<Vec<Sample>> {
    let began = tests.len() > 1;
    let (made, empty): (Vec<_>, Vec<_>) = tests.into_iter().partition(Test::has_rows);
    let mut samples = made.into_iter().map(Test::into_sample).collect::<Result<Vec<_>>>()?;
    match (samples.first_mut(), empty.into_iter().find_map(|test| test.failure)) {
        (Some(first), Some(failure)) => first.warn(format!("a run is left out: {failure}")),
        (None, Some(failure)) => bail!("iperf3 measured nothing, and said: {failure}"),
        (None, None) if began || text.contains("bits/sec") => {
            bail!("iperf3's rows, such as `[  5] 0.00-1.00 sec …`, are missing: paste all of them")
        }
        _ => {}
    }
    Ok(samples)
}

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    None,
    Sender,
    Receiver,
}

#[derive(Clone, Copy)]
struct Row {
    interval: Interval,
    /// The share of UDP datagrams.
    loss: Option<f64>,
    mark: Mark,
}

/// `None` for a row that does not count.
fn read_row(text: &str, landmark: &Captures) -> Result<Option<Row>> {
    let offset = landmark.name("row").expect("no other landmark is left").start();
    let damaged =
        || format!("{} is not a whole iperf3 row: mend or remove it", line_at(text, offset));
    let Some(row) = ROW.captures(&text[offset..]) else {
        // Mail has footnotes, too.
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
    let count = |name| row.name(name).map(|count| number(count.as_str()).unwrap_or(0.0));
    let loss = count("lost").zip(count("sent")).map(|(lost, sent)| (lost / sent.max(1.0)).min(1.0));
    // After `-O`, iperf3 3.12 prints a row that ends where it starts.
    Ok((interval.seconds() > 0.0).then_some(Row { interval, loss, mark }))
}

fn interval(row: &Captures) -> Option<Interval> {
    let (start, end) = (number(&row["start"])?, number(&row["end"])?);
    let scaled = |name: &str, prefix: &str, base: f64| {
        let power = ["", "K", "M", "G", "T"].iter().position(|it| *it == prefix)?;
        Some(number(&row[name])? * base.powi(power as i32))
    };
    // Bytes go by 1024, and bits by 1000.
    let rate = match &row["rate_unit"] {
        "bits" => scaled("rate", &row["rate_prefix"], 1000.0)?,
        _ => 8.0 * scaled("rate", &row["rate_prefix"], 1024.0)?,
    };
    let from_amount = 8.0 * scaled("amount", &row["amount_prefix"], 1024.0)? / (end - start);
    // `-f G` on a slow link leaves the rate hardly a digit.
    let coarseness = |name: &str| 1.0 / row[name].replace(['.', ','], "").parse().unwrap_or(0.0);
    let is_coarse = coarseness("rate") > 2.0 * (coarseness("amount") + 0.01 / (end - start));
    Some(Interval { start, end, value: if is_coarse { from_amount } else { rate } })
}

#[derive(Default)]
struct Stream {
    rows: Vec<Row>,
    summaries: Vec<Row>,
}

impl Stream {
    /// Before iperf3 3.2 a UDP summary had no mark, and is known by spanning the whole run.
    fn is_summed_up_by(&self, row: &Row) -> bool {
        let spans =
            |last: &Row| row.interval.start == 0.0 && row.interval.end > last.interval.start;
        let is_old_summary = row.loss.is_some() && self.rows.last().is_some_and(spans);
        row.mark != Mark::None || (is_old_summary && self.summaries.is_empty())
    }

    /// Whether `row` must belong to another run, whose heading was not pasted.
    fn is_over_before(&self, row: &Row) -> bool {
        if self.is_summed_up_by(row) {
            return self.summaries.iter().any(|summary| summary.mark == row.mark);
        }
        let goes_back = |last: &Row| row.interval.start < last.interval.start;
        !self.summaries.is_empty() || self.rows.last().is_some_and(goes_back)
    }

    /// The rate that arrived, and the share of datagrams that did not.
    fn outcome(&self, is_udp_client: bool) -> Option<(f64, f64)> {
        let marked = |mark| self.summaries.iter().find(|summary| summary.mark == mark);
        // A side that never heard the other's count prints zero for it.
        let received =
            marked(Mark::Receiver).filter(|row| row.interval.value > 0.0 || is_udp_client);
        if let Some(row) = received.or(marked(Mark::Sender)).or(marked(Mark::Receiver)) {
            return Some((row.interval.value, row.loss.unwrap_or(0.0)));
        }
        let old = marked(Mark::None)?;
        let loss = old.loss.unwrap_or(0.0);
        let arrived = self.rows.iter().filter(|row| row.loss.is_some()).map(|row| row.interval);
        let mean = Interval::mean(&arrived.collect::<Vec<_>>());
        Some((mean.unwrap_or(old.interval.value * (1.0 - loss)), loss))
    }
}

#[derive(Default)]
struct Test {
    /// By role, which only `--bidir` prints, and by ID.
    streams: BTreeMap<(String, String), Stream>,
    is_udp: bool,
    is_servers: bool,
    is_reverse: Option<bool>,
    failure: Option<String>,
}

impl Test {
    fn add(&mut self, key: (String, String), row: Row) {
        self.is_udp |= row.loss.is_some();
        let stream = self.streams.entry(key).or_default();
        if stream.is_summed_up_by(&row) {
            stream.summaries.push(row)
        } else {
            stream.rows.push(row)
        }
    }

    fn has_rows(&self) -> bool {
        !self.streams.is_empty()
    }

    /// The streams that add up to the whole: each role's SUM if it `has` what is wanted, or else
    /// its parts.
    fn parts(&self, has: fn(&Stream) -> bool) -> Vec<&Stream> {
        let counts = |(role, id): &(String, String)| {
            let sum = self.streams.get(&(role.clone(), "SUM".to_owned()));
            (id == "SUM") == sum.is_some_and(has)
        };
        let chosen = self.streams.iter().filter(|(key, stream)| counts(key) && has(stream));
        chosen.map(|(_, stream)| stream).collect()
    }

    fn into_sample(self) -> Result<Sample> {
        let streams = self.parts(|stream| !stream.rows.is_empty());
        let whole_rows = streams.iter().map(|stream| stream.rows.len()).min().unwrap_or(0);
        let total = |index: usize| {
            let value = streams.iter().map(|stream| stream.rows[index].interval.value).sum();
            Interval { value, ..streams[0].rows[index].interval }
        };
        let mut intervals: Vec<_> = (0..whole_rows).map(total).collect();

        let summed = self.parts(|stream| !stream.summaries.is_empty());
        let is_udp_client = self.is_udp && !self.is_servers && self.failure.is_none();
        let outcomes: Vec<_> = summed.iter().filter_map(|it| it.outcome(is_udp_client)).collect();
        let value = match outcomes[..] {
            [] => Interval::mean(&intervals).context("its rows span no time")?,
            _ => outcomes.iter().map(|(rate, _)| rate).sum(),
        };
        let saw_arrivals = streams.iter().all(|stream| stream.rows[0].loss.is_some());
        if !saw_arrivals && outcomes.iter().any(|&(_, loss)| loss > NOTABLE_LOSS) {
            intervals.clear();
        }

        let run = Run { intervals, ..Run::of(value) };
        let mut sample = Sample::new(Metric::throughput(self.is_udp), run);
        if outcomes.is_empty() {
            sample.warn(NO_SUMMARY);
        }
        self.describe(&mut sample);
        Ok(sample)
    }

    fn describe(&self, sample: &mut Sample) {
        if let Some(failure) = &self.failure {
            sample.warn(format!("iperf3 said: {failure}"));
        }
        let is_both_ways = self.streams.keys().any(|(role, _)| !role.is_empty());
        let count = self.streams.keys().filter(|(role, id)| id != "SUM" && role != "RX").count();
        if count > 0 {
            sample.note("test: streams", count);
        }
        match self.is_reverse {
            _ if is_both_ways => sample.note("test: direction", "both"),
            Some(true) => sample.note("test: direction", "reverse"),
            Some(false) => sample.note("test: direction", "forward"),
            None => {}
        }
    }
}
