//! Having `fastsock compare` run two sides in turns.

use std::path::Path;
use std::process::Command;

use fastsock_compare::Comparison;
use fastsock_tests::build_folder;
use tempfile::NamedTempFile;

pub(crate) const LINUX: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/stands/linux.toml");
pub(crate) const ENGINES: [&str; 2] = ["auto", "native"];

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
        workload: &[&str],
        settings: &[&str],
    ) -> Comparison {
        let mut command = Command::new("env");
        command.args(settings).args(["taskset", "-c", "0,1"]).arg(build_folder().join("fastsock"));
        command.args(["compare", "--json"]).args(sides).args(workload);
        command.args([format!("--seconds={}", self.seconds), format!("--rounds={}", self.rounds)]);
        let output = command.output().expect("env runs");
        let comparison: Comparison = serde_json::from_slice(&output.stdout)
            .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)));
        comparison
            .warnings
            .iter()
            .for_each(|warning| eprintln!("{}: {warning}", comparison.metric.name));
        comparison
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
