//! `fastsock compare` and `fastsock bisect`: their options, and what they print.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result, ensure};
use clap::{ValueEnum, value_parser};
use fastsock_compare::{Driver, Load, MIN_ROUNDS, Options, Rounds, Verdict};
use fastsock_input::units;
use fastsock_report::result::{Header, ResultFile};
use fastsock_report::{Report, files};
use serde_json::Value;

use crate::control::{Client, Request, Topic};
use crate::exit::FAILED;
use crate::output::tell;
use crate::signals::Signals;
use crate::{delivery, shim};

const MAX_ROUNDS: i64 = 1000;

#[derive(clap::Args)]
pub(crate) struct Compare {
    /// A saved result, the output of iperf3 or wrk, a config, a stand file, a build folder or a git
    /// revision
    old: String,
    /// The same, of any kind
    new: String,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub(crate) struct Bisect {
    /// A fast revision of the git repository that you are in
    good: String,
    /// A later, slow one
    bad: String,
    /// Forget the steps of an interrupted search
    #[arg(long)]
    restart: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
struct Common {
    /// What to measure [default: what a saved side measured, or else bulk]
    #[arg(long, conflicts_with = "command")]
    workload: Option<Workload>,
    /// Measure this command: by its iperf3 or wrk output, a number on its last line, or its run time
    #[arg(long, value_name = "CMD")]
    command: Option<String>,
    /// A server for --command
    #[arg(long, value_name = "CMD", requires = "command")]
    server: Option<String>,
    /// The number that --command prints is a cost
    #[arg(long, requires = "command")]
    lower_is_better: bool,
    /// The length of each run [default: 2]
    #[arg(long, value_parser = value_parser!(u32).range(1..=3600))]
    seconds: Option<u32>,
    /// Run exactly this many rounds
    #[arg(long, value_name = "N", conflicts_with = "max_rounds")]
    #[arg(value_parser = value_parser!(u16).range(1..=MAX_ROUNDS))]
    rounds: Option<u16>,
    /// Say "cannot tell" after this many rounds
    #[arg(long, value_name = "N", default_value_t = 40)]
    #[arg(value_parser = value_parser!(u16).range(MIN_ROUNDS as i64..=MAX_ROUNDS))]
    max_rounds: u16,
    /// A smaller change counts as none
    #[arg(long, value_name = "PERCENT", default_value = "3%", value_parser = tolerance)]
    tolerance: f64,
    /// Compare sides that ran different tests, such as one stream and four
    #[arg(long)]
    allow_unlike: bool,
    /// Take turns in slices, even if compare cannot see that both sides may be up at once and stopped
    #[arg(long, conflicts_with = "no_slices")]
    slices: bool,
    /// Take turns in whole runs, with one side up at a time
    #[arg(long)]
    no_slices: bool,
    /// The stand file or config that build folders and revisions run on [default: the lab]
    #[arg(long, value_name = "FILE")]
    stand: Option<PathBuf>,
    /// The command that builds a revision [default for fastsock: cargo build-product]
    #[arg(long, value_name = "CMD")]
    build: Option<String>,
    /// Save the result, for `fastsock report` or as a side of a later comparison. An earlier
    /// file is kept as FILE.~N~
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Workload {
    /// One TCP stream of iperf3
    #[value(alias = "iperf3")]
    Bulk,
    /// nginx and wrk, over 100 kept connections
    Requests,
    /// The same, with a connection for each request
    Connections,
    /// sockperf's TCP ping-pong
    RoundTrip,
    /// What arrives of iperf3's UDP at full speed
    Udp,
    /// The most 64-byte frames that a router passes
    Forwarding,
}

pub(crate) fn compare(Compare { old, new, common }: &Compare) -> Result<ExitCode> {
    let driver = common.prepare(&[old, new])?;
    let header = Header::new(fastsock_compare::KIND, &format!("From {old} to {new}"));
    let file = ResultFile {
        header,
        body: fastsock_compare::compare(old, new, &common.options(), &driver)?,
    };
    common.deliver(&file, fastsock_compare::comparison_report(&file))?;
    ensure!(!driver.stop.load(Ordering::Relaxed), "interrupted");
    Ok(status(file.body.verdict))
}

pub(crate) fn bisect(Bisect { good, bad, restart, common }: &Bisect) -> Result<ExitCode> {
    let driver = common.prepare(&[])?;
    let header = Header::new(fastsock_compare::BISECT_KIND, &format!("Bisecting {good} to {bad}"));
    let body = fastsock_compare::bisect(good, bad, *restart, &common.options(), &driver)?;
    let file = ResultFile { header, body };
    common.deliver(&file, fastsock_compare::bisection_report(&file))?;
    Ok(status(file.body.overall.verdict))
}

impl Common {
    fn prepare(&self, sides: &[&str]) -> Result<Driver> {
        shim::reexec_without_shim()?;
        if let Some(output) = &self.output {
            let inputs = sides.iter().map(Path::new).chain(self.stand.as_deref());
            files::check_writable(output, inputs)?;
        }
        let stop = Signals::catch()?.into_flag();
        let own_build =
            std::env::current_exe()?.parent().context("a program is in a folder")?.into();
        Ok(Driver { own_build, ask, tell, stop })
    }

    fn options(&self) -> Options {
        let own = self.command.clone().map(|command| Load::Command {
            command,
            server: self.server.clone(),
            lower_is_better: self.lower_is_better,
        });
        let named = self.workload.map(|workload| match workload {
            Workload::Bulk => Load::Bulk,
            Workload::Requests => Load::Requests,
            Workload::Connections => Load::Connections,
            Workload::RoundTrip => Load::RoundTrip,
            Workload::Udp => Load::Udp,
            Workload::Forwarding => Load::Forwarding,
        });
        let exactly = self.rounds.map(|rounds| Rounds::Exactly(rounds.into()));
        Options {
            load: own.or(named),
            seconds: self.seconds,
            rounds: exactly.unwrap_or(Rounds::AtMost(self.max_rounds.into())),
            tolerance: self.tolerance,
            allow_unlike: self.allow_unlike,
            slices: (self.slices || self.no_slices).then_some(self.slices),
            stand: self.stand.clone(),
            build: self.build.clone(),
        }
    }

    fn deliver(&self, file: &ResultFile<impl serde::Serialize>, report: Report) -> Result<()> {
        delivery::deliver(file, report, self.output.as_deref(), self.json)
    }
}

fn status(verdict: Verdict) -> ExitCode {
    if verdict == Verdict::Slower { ExitCode::from(FAILED) } else { ExitCode::SUCCESS }
}

fn tolerance(text: &str) -> Result<f64, &'static str> {
    units::share(text).ok_or("give a percentage with its sign, such as 3%")
}

fn ask(folder: &Path, topic: &str) -> Option<Value> {
    let client = || Client::in_folder(folder);
    if topic == "session" {
        let sessions = client()?.ask(&Request::Sessions(Default::default())).ok();
        return sessions.or_else(|| client()?.sessions_of_first_release().ok());
    }
    client()?.ask(&Request::Show(Topic::from_str(topic, true).ok()?)).ok()
}
