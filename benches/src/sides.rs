//! Having `fastsock compare` run two sides in turns.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use fastsock_compare::Comparison;
use fastsock_tests::build_folder;
use tempfile::NamedTempFile;

use crate::workloads::Workload;

pub(crate) const LINUX: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/stands/linux.toml");
pub(crate) const ENGINES: [&str; 2] = ["auto", "native"];

/// The options that choose the sides.
#[derive(clap::Args)]
pub(crate) struct Choices {
    /// The workloads of `vpp` and `offloads` [default: all, and bulk]
    #[arg(long, value_delimiter = ',', value_name = "WORKLOADS")]
    only: Vec<Workload>,
    /// The TCP engines of `vpp`, `offloads`, `echo`, `scaling` and `beside-idle`
    #[arg(long, value_delimiter = ',', default_values = ENGINES)]
    #[arg(value_parser = ["auto", "native", "smoltcp"])]
    pub engines: Vec<String>,
    /// Run programs in mixed mode, as `fastsock run` does by default, in place of strict mode
    #[arg(long)]
    pub mixed: bool,
    /// Another build's folder, to take Linux's place in the first table and in `echo`
    #[arg(long, value_name = "FOLDER", value_parser = folder)]
    pub against: Option<PathBuf>,
}

impl Choices {
    pub(crate) fn workloads_or<'a>(&'a self, default: &'a [Workload]) -> &'a [Workload] {
        if self.only.is_empty() { default } else { &self.only }
    }

    /// The heading for what [`Choices::against`] may replace.
    pub(crate) fn peer(&self) -> &'static str {
        if self.against.is_some() { "The other build" } else { "Linux" }
    }
}

fn folder(name: &str) -> Result<PathBuf, &'static str> {
    let folder = Path::new(name).canonicalize().ok().filter(|it| it.is_dir());
    folder.ok_or("it is no folder: give another checkout's target/release")
}

#[derive(Clone, Copy)]
pub(crate) struct RunPlan {
    /// The length of each run.
    pub seconds: u64,
    pub rounds: u64,
}

impl RunPlan {
    /// Each side has CPUs 0 and 1. `settings` are `NAME=VALUE`, for their stands.
    pub(crate) fn compare(
        self,
        sides: [&Path; 2],
        options: &[impl AsRef<OsStr>],
        settings: &[&str],
    ) -> Comparison {
        self.try_compare(sides, options, settings).unwrap_or_else(|error| panic!("{error}"))
    }

    /// The error is all that `fastsock compare` said.
    pub(crate) fn try_compare(
        self,
        sides: [&Path; 2],
        options: &[impl AsRef<OsStr>],
        settings: &[&str],
    ) -> Result<Comparison, String> {
        let mut command = Command::new("env");
        command.args(settings).args(["taskset", "-c", "0,1"]).arg(build_folder().join("fastsock"));
        command.args(["compare", "--json"]).args(sides).args(options);
        command.args([format!("--seconds={}", self.seconds), format!("--rounds={}", self.rounds)]);
        let output = command.output().expect("env runs");
        let comparison: Comparison = serde_json::from_slice(&output.stdout)
            .map_err(|_| String::from_utf8_lossy(&output.stderr).into_owned())?;
        comparison
            .warnings
            .iter()
            .for_each(|warning| eprintln!("{}: {warning}", comparison.metric.name));
        Ok(comparison)
    }

    /// The time for a job that runs once, rather than in rounds.
    pub(crate) fn total_seconds(self) -> u64 {
        self.seconds * self.rounds
    }
}

/// A config: a client's host and a server's, each with one of `links`, both on CPU 0.
pub(crate) fn two_hosts(links: [&str; 2]) -> String {
    let port = |host, link, last| {
        format!("[[port]]\nhost = '{host}'\n{link}\naddresses = ['198.18.0.{last}/24']\n")
    };
    format!("lcores = [0]\n{}{}", port("a", links[0], 1), port("b", links[1], 2))
}

pub(crate) fn lab() -> String {
    two_hosts(["cable = 'lab'"; 2])
}

/// Writes a config or a stand file to a temporary file.
pub(crate) fn temporary_toml(text: &str) -> NamedTempFile {
    let file = NamedTempFile::with_suffix(".toml").expect("there is a temporary folder");
    std::fs::write(&file, text).map(|()| file).expect("it can be written")
}

/// The path of a program from `benches/programs`.
pub(crate) fn program(name: &str) -> String {
    build_folder().join(name).display().to_string()
}
