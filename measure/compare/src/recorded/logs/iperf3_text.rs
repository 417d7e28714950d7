//! iperf3's text, from a client or a server, and that of iperf 2's client: from rows to runs.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use fastsock_generator::results::figures::bit_rate;
use regex_lite::Regex;

use super::iperf3_row::{Mark, Row, read_row};
use super::scanning::{NO_SUMMARY, NOTABLE_LOSS, pattern};
use crate::sample::details::{self, Details, JITTER};
use crate::sample::facts::{BIT_RATE, DIRECTION};
use crate::sample::{Interval, Metric, Run, Sample};

/// How far a paced sender's intervals stray from its rate.
const PACING_ERROR: f64 = 0.02;

/// The start of a row, or a line that bears on the rows after it.
static LANDMARK: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x) \[\s*(?<stream>\d+|SUM)\s*\] (?:\[(?<role>[TR]X)-[CS]\])? \s+ (?<row>\d)
        | Connecting\s+to\s+host | Accepted\s+connection | Server\s+output: | iperf\s+Done
        | Client\s+connecting | (?<report>Server\s+Report:)
        | Reverse\s+mode | Datagrams | iperf3:\s(?<failure>(?:error|interrupt)\s-\s.*)",
    )
});

/// A sample for each run.
pub(super) fn read(text: &str) -> Result<Vec<Sample>> {
    let mut tests = vec![Test::default()];
    let (mut in_server_copy, mut in_server_report) = (false, false);
    for landmark in LANDMARK.captures_iter(text) {
        let test = tests.last_mut().expect("there is always one");
        match landmark[0].split_whitespace().next().unwrap_or_default() {
            // iperf 2's UDP client ends with what its server received.
            _ if landmark.name("report").is_some() => in_server_report = true,
            // `--get-server-output` repeats the run as the server saw it.
            "Server" => in_server_copy = true,
            "iperf" => in_server_copy = false,
            "Connecting" | "Client" => {
                in_server_copy = false;
                tests.push(Test { is_reverse: Some(false), ..Test::default() });
            }
            _ if in_server_copy => {}
            "Accepted" => tests.push(Test { is_servers: true, ..Test::default() }),
            "Reverse" => test.is_reverse = Some(true),
            "Datagrams" => test.is_udp = true,
            "iperf3:" => test.failure = Some(landmark["failure"].trim().to_owned()),
            _ => {
                let offset = landmark.name("row").expect("no other landmark is left").start();
                let Some(mut row) = read_row(text, offset)? else { continue };
                if std::mem::take(&mut in_server_report) {
                    row.mark = Mark::Receiver;
                }
                let role = landmark.name("role").map_or("", |role| role.as_str());
                let key = (role.to_owned(), landmark["stream"].to_owned());
                if test.streams.get(&key).is_some_and(|stream| stream.is_over_before(&row)) {
                    let next = Test {
                        is_udp: test.is_udp,
                        is_servers: test.is_servers,
                        ..Test::default()
                    };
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
    let (mut made, empty): (Vec<_>, Vec<_>) = tests.into_iter().partition(Test::has_rows);
    // A server's output beside a client's tells of the same runs.
    if made.iter().any(|test| !test.is_servers) {
        made.retain(|test| !test.is_servers);
    }
    // One run's rate may be round by chance.
    let paced_rate = made.first().and_then(Test::paced_rate);
    let paced_rate = paced_rate.filter(|_| made.iter().all(|test| test.paced_rate() == paced_rate));
    let mut samples = made.into_iter().map(Test::into_sample).collect::<Result<Vec<_>>>()?;
    if let Some((first, rate)) = samples.first_mut().zip(paced_rate) {
        first.note(BIT_RATE, bit_rate(rate));
    }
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

#[derive(Default)]
struct Stream {
    rows: Vec<Row>,
    summaries: Vec<Row>,
}

impl Stream {
    /// A summary with no mark is known by spanning the whole run. iperf 2 prints none, nor did
    /// iperf3 for UDP before 3.2, and a mail may have cut it off.
    fn is_summed_up_by(&self, row: &Row) -> bool {
        let spans = |last: &Row| {
            let Interval { start, end, value } = last.interval;
            // After a single row, this may as well be the single row of the next run.
            let follows_on = start > 0.0
                || self.summaries.is_empty()
                    && (row.loss.is_some()
                        || row.interval.value == value
                        || last.count.is_some() && row.count.is_none());
            row.interval.start == 0.0 && row.interval.end > start.midpoint(end) && follows_on
        };
        row.mark != Mark::None || (self.summaries.len() < 2 && self.rows.last().is_some_and(spans))
    }

    /// Whether `row` must belong to another run, whose heading was not pasted.
    fn is_over_before(&self, row: &Row) -> bool {
        if self.is_summed_up_by(row) {
            return row.mark != Mark::None && self.marked(row.mark).is_some();
        }
        let goes_back = |last: &Row| row.interval.start <= last.interval.start;
        !self.summaries.is_empty() || self.rows.last().is_some_and(goes_back)
    }

    /// The last summary with this mark. Of two with no mark, the receiver's is the later.
    fn marked(&self, mark: Mark) -> Option<&Row> {
        self.summaries.iter().rfind(|summary| summary.mark == mark)
    }

    /// The summary that has a UDP receiver's loss and jitter.
    fn receivers_summary(&self) -> Option<&Row> {
        self.marked(Mark::Receiver).or(self.marked(Mark::None))
    }

    /// The share of datagrams that was lost, if the receiver tells.
    fn loss(&self) -> Option<f64> {
        let losses = || self.rows.iter().filter_map(|row| row.loss).collect();
        self.receivers_summary().and_then(|row| row.loss).or_else(|| mean(losses()))
    }

    /// The retransmissions in the summary, or else the sum over the rows.
    fn retransmits(&self) -> Option<f64> {
        let in_rows = || self.rows.iter().filter_map(|row| row.count).reduce(|a, b| a + b);
        self.summaries.iter().find_map(|summary| summary.count).or_else(in_rows)
    }

    /// The rate that arrived, and the share of datagrams that did not.
    fn outcome(&self, is_udp_client: bool) -> Option<(f64, f64)> {
        let marked = |mark| self.marked(mark);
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

fn mean(values: Vec<f64>) -> Option<f64> {
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}

#[derive(Default)]
struct Test {
    /// The streams, by role (which only `--bidir` prints) and by ID.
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

        let losses = self.parts(|stream| stream.loss().is_some());
        let loss = mean(losses.iter().filter_map(|stream| stream.loss()).collect());
        let (loss_percent, details) = (loss.map(|share| 100.0 * share), self.details());
        let run = Run { intervals, loss_percent, details, ..Run::of(value) };
        let mut sample = Sample::new(Metric::throughput(self.is_udp), run);
        if outcomes.is_empty() {
            sample.warn(NO_SUMMARY);
        }
        self.describe(&mut sample);
        Ok(sample)
    }

    fn details(&self) -> Details {
        if self.is_udp {
            let jitters = self.streams.values().filter_map(|it| it.receivers_summary()?.jitter_us);
            return details::known([(JITTER, mean(jitters.collect()))]);
        }
        let senders = self.parts(|stream| stream.retransmits().is_some());
        let retransmits = senders.iter().filter_map(|it| it.retransmits()).reduce(|a, b| a + b);
        let rows = self.streams.values().flat_map(|stream| &stream.rows);
        details::of_tcp(retransmits, rows.filter_map(|row| row.cwnd_bytes).collect())
    }

    /// Guesses `--bitrate`, which the text does not give: a UDP sender that keeps to a round rate
    /// was given that rate.
    fn paced_rate(&self) -> Option<f64> {
        let [stream] = self.parts(|stream| stream.marked(Mark::Sender).is_some())[..] else {
            return None;
        };
        let rate = stream.marked(Mark::Sender)?.interval.value.round();
        let is_round = rate.to_string().trim_end_matches('0').len() <= 2;
        let mut own_rows = stream.rows.iter().filter(|row| row.loss.is_none());
        let is_steady = own_rows.all(|row| (row.interval.value / rate - 1.0).abs() <= PACING_ERROR);
        (self.is_udp && rate > 0.0 && is_round && is_steady).then_some(rate)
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
            _ if is_both_ways => sample.note(DIRECTION, "both"),
            Some(true) => sample.note(DIRECTION, "reverse"),
            Some(false) => sample.note(DIRECTION, "forward"),
            None => {}
        }
    }
}
