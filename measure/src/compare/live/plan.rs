//! What runs on a stand, and how its figure is read.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Result, ensure};
use regex_lite::Regex;
use serde::{Deserialize, Serialize};

use super::job::{Job, quoted};
use super::stage::Stage;
use super::stand::Stand;
use crate::compare::sample::{Metric, Run, Sample};
use crate::compare::{logs, saved};

const GENERATOR_CONFIG: &str = "generator.toml";
const HTTP_PORT: u16 = 8080;
const PAGE_BYTES: usize = 600;
/// Fits an MTU of 1500 under IPv6 too.
const DATAGRAM_BYTES: usize = 1400;
/// How long a client may outlast its run, and how long the user's own may take.
const GRACE: Duration = Duration::from_secs(60);
const LONGEST_COMMAND: Duration = Duration::from_secs(3600);
/// Each with its milliseconds.
const TIME_UNITS: [(&[&str], f64); 5] = [
    (&["min", "mins", "minutes"], 6e4),
    (&["s", "sec", "secs", "second", "seconds"], 1e3),
    (&["ms", "msec", "msecs", "milliseconds"], 1.0),
    (&["us", "\u{b5}s", "\u{3bc}s", "usec", "usecs", "microseconds"], 1e-3),
    (&["ns", "nsec", "nsecs", "nanoseconds"], 1e-6),
];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Workload {
    #[serde(flatten)]
    pub load: Load,
    /// The length of a run.
    pub seconds: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", tag = "name")]
pub enum Load {
    Bulk,
    Requests,
    Connections,
    RoundTrip,
    Udp,
    Forwarding,
    Command { command: String, server: Option<String>, lower_is_better: bool },
}

/// The command lines of one run, without the stand's prefixes.
pub struct Plan {
    pub server: Option<String>,
    pub client: String,
    pub limit: Duration,
}

impl Load {
    /// The one that can stand beside a record of this metric.
    pub(in crate::compare) fn measuring(metric: &Metric) -> Self {
        match metric.unit.as_str() {
            "requests/s" => Self::Requests,
            "pps" => Self::Forwarding,
            "µs" => Self::RoundTrip,
            _ if *metric == Metric::throughput(true) => Self::Udp,
            _ => Self::Bulk,
        }
    }
}

impl Workload {
    pub fn name(&self) -> String {
        let described = serde_json::json!(self.load);
        described["name"].as_str().expect("each load has a tag").to_owned()
    }

    pub(super) fn opens_many_connections(&self) -> bool {
        self.load == Load::Connections
    }

    pub(super) fn brings_its_own_stack(&self) -> bool {
        self.load == Load::Forwarding
    }

    pub(super) fn plan(&self, stage: &Stage) -> Result<Plan> {
        let seconds = self.seconds;
        let limit = Duration::from_secs(seconds.into()) + GRACE;
        let (server, client) = match &self.load {
            Load::Bulk => self.iperf3(stage, "")?,
            Load::Udp => {
                self.iperf3(stage, &format!("--udp --bitrate 0 --length {DATAGRAM_BYTES}"))?
            }
            Load::Requests => self.http(stage, "")?,
            Load::Connections => self.http(stage, "-H 'Connection: close'")?,
            Load::RoundTrip => {
                let to = format!("--tcp -i {}", stage.address()?);
                let client = format!("sockperf ping-pong {to} -m 64 --full-rtt -t {seconds}");
                (format!("sockperf server {to}"), client)
            }
            Load::Forwarding => {
                return Ok(Plan { server: None, client: self.generator(stage)?, limit });
            }
            Load::Command { command, server, .. } => {
                // A shell of its own keeps every part of a pipeline behind the stand's prefix.
                let wrapped = |line: &String| format!("sh -c {}", quoted(line));
                let (server, client) = (server.as_ref().map(wrapped), wrapped(command));
                return Ok(Plan { server, client, limit: LONGEST_COMMAND });
            }
        };
        Ok(Plan { server: Some(server), client, limit })
    }

    fn iperf3(&self, stage: &Stage, options: &str) -> Result<(String, String)> {
        let (address, seconds) = (stage.address()?, self.seconds);
        let interval = (f64::from(seconds) / 10.0).clamp(0.1, 1.0);
        // A sender's intervals tell what it has queued, and only the receiver's what has arrived.
        let common = format!("-i {interval} --json");
        let client =
            format!("iperf3 -c {address} -t {seconds} {common} --get-server-output {options}");
        Ok((format!("iperf3 -s -B {address} {common}"), client))
    }

    fn http(&self, stage: &Stage, options: &str) -> Result<(String, String)> {
        let (address, page) =
            (SocketAddr::new(stage.address()?, HTTP_PORT), "x".repeat(PAGE_BYTES));
        let scratch = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let scratch: String = scratch.map(|it| format!("{it}_temp_path scratch;")).concat();
        // One process, as whoever we are, which writes nowhere but here.
        let config = format!(
            "daemon off; master_process off; user root; pid nginx.pid; error_log stderr;
             events {{ worker_connections 4096; }}
             http {{ access_log off; keepalive_requests 1000000000; {scratch}
                     server {{ listen {address} backlog=4096; return 200 {page}; }} }}"
        );
        std::fs::write(stage.work().join("nginx.conf"), config)?;
        // Debian has nginx where only root's PATH looks.
        let nginx = "\"$(command -v nginx || echo /usr/sbin/nginx)\"";
        let client = format!("wrk -t1 -c100 -d{} {options} http://{address}/", self.seconds);
        Ok((format!("{nginx} -e stderr -p \"$WORK\" -c nginx.conf"), client))
    }

    /// `fastsock gen` runs a config's router itself. A stand's router needs a config for its ports.
    fn generator(&self, stage: &Stage) -> Result<String> {
        let config = match &stage.contestant.stand {
            Stand::Daemon(config) => config.as_ref().map(|config| config.path.clone()),
            Stand::Scripted(..) | Stand::Bare => {
                let path = stage.work().join(GENERATOR_CONFIG);
                ensure!(
                    path.exists(),
                    "for forwarding, the stand's setup must write $WORK/{GENERATOR_CONFIG}"
                );
                Some(path)
            }
        };
        let own = || stage.driver.own_build.join("fastsock");
        let program = stage.contestant.program(stage.driver).unwrap_or_else(|_| own());
        let word = |path: &Path| quoted(&path.to_string_lossy());
        let config = config.as_deref().map(word).unwrap_or_default();
        Ok(format!(
            "{} gen {config} --duration {}s --warm-up 200ms --wait 100ms --json",
            word(&program),
            self.seconds
        ))
    }

    /// A sample of one run, from a client that has succeeded.
    pub(super) fn read(&self, client: &Job, elapsed: Duration) -> Result<Sample> {
        let text = client.stdout();
        let known = match saved::is_ours(&text) {
            true => Some(saved::read(&text)?.0),
            false => logs::read(&text)?.or_else(|| sockperf(&text)),
        };
        let mut sample = match (known, &self.load) {
            (Some(sample), _) => sample,
            (None, Load::Command { lower_is_better, .. }) => {
                own_figure(&text, elapsed, *lower_is_better)
            }
            (None, _) => return Err(client.complaint("printed no result")),
        };
        // A command may run its tool more than once.
        if sample.runs.len() > 1 {
            sample.runs = vec![Run::of(crate::compare::stats::typical(&sample.runs))];
        }
        sample.note("test: workload", self.name());
        Ok(sample)
    }
}

fn sockperf(text: &str) -> Option<Sample> {
    let (_, rest) = text.split_once("sockperf: ---> percentile 50.000 =")?;
    let median = rest.split_whitespace().next()?.parse().ok()?;
    let name = if text.contains("avg-rtt") { "median round trip" } else { "median latency" };
    Some(Sample::new(Metric::time(name, "µs"), Run::of(median)))
}

/// The last line, if it is a number and perhaps a unit; or else how long the command took.
fn own_figure(text: &str, elapsed: Duration, lower_is_better: bool) -> Sample {
    static FIGURE: LazyLock<Regex> = LazyLock::new(|| {
        logs::pattern(r"^(\d+(?:\.\d+)?(?:[eE][-+]?\d\d?)?)\s*([^\s\d.,:-]\S{0,19})?$")
    });
    let last = text.trim_end().lines().last().unwrap_or_default().trim();
    let figure = FIGURE.captures(last);
    let Some((figure, value)) = figure.and_then(|it| it[1].parse().ok().map(|value| (it, value)))
    else {
        let metric = Metric::time("the command's run time", "s");
        let mut sample = Sample::new(metric, Run::of(elapsed.as_secs_f64()));
        if lower_is_better || last.contains(|c: char| c.is_ascii_digit()) {
            sample.warn("the command was timed, since its last line is not like `1250 ops/s`");
        }
        return sample;
    };
    let unit = figure.get(2).map_or("", |unit| unit.as_str());
    let (amount, per) = unit.split_at(unit.find('/').unwrap_or(unit.len()));
    // A tool may change its unit of time as it gets slower.
    let time = TIME_UNITS.iter().find(|(names, _)| names.contains(&&*amount.to_lowercase()));
    let (unit, value) =
        time.map_or((unit.to_owned(), value), |(_, ms)| (format!("ms{per}"), value * ms));
    let lower_is_better = lower_is_better || time.is_some();
    Sample::new(
        Metric { lower_is_better, ..Metric::rate("the command's figure", &unit) },
        Run::of(value),
    )
}

#[test]
fn a_command_is_judged_by_its_last_line_or_by_its_time() {
    let read = |text| {
        let Sample { metric, runs, .. } = own_figure(text, Duration::from_secs(2), false);
        (runs[0].value, metric.unit, metric.lower_is_better)
    };
    assert_eq!(read("warming up\n1250.5 ops/s\n\n"), (1250.5, "ops/s".into(), false));
    assert_eq!(read("3.5ms\r\n"), (3.5, "ms".into(), true));
    assert_eq!(read("1.5 secs"), (1500.0, "ms".into(), true));
    assert_eq!(read("2e6 ns/op"), (2.0, "ms/op".into(), true));
    assert_eq!(own_figure("2,500 ops/s", Duration::ZERO, false).warnings.len(), 1);
    assert_eq!(read("1e6"), (1e6, String::new(), false));
    for text in ["", "done", "12 tests passed", "1,250 ops/s", "12:30:01"] {
        assert_eq!(read(text), (2.0, "s".into(), true), "{text}");
    }
}
