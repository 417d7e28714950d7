//! What is measured.

use std::process::Command;
use std::time::{Duration, Instant};

use fastsock_measure::compare::Comparison;
use fastsock_tests::{Nginx, Pid, SERVER, Stand, build_folder, wait_until};

use crate::{forwarding, row};

const LINUX: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/stands/linux.toml");
const IDLE_CONNECTIONS: usize = 1000;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Job {
    Bulk,
    Requests,
    Connections,
    RoundTrip,
    IdleDaemon,
    IdleProgram,
    Forwarding,
    ForwardingLinks,
}

impl Job {
    pub fn title(self) -> &'static str {
        match self {
            Self::Bulk => "iperf3, Gbit/s",
            Self::Requests => "nginx, thousand requests/s",
            Self::Connections => "nginx, thousand connections/s",
            Self::RoundTrip => "sockperf, median round trip in µs",
            Self::IdleDaemon => "Idle daemon, % of a CPU",
            Self::IdleProgram => "Idle nginx, % of a CPU",
            Self::Forwarding | Self::ForwardingLinks => "Forwarding",
        }
    }

    pub fn has_own_table(self) -> bool {
        matches!(self, Self::Forwarding | Self::ForwardingLinks)
    }

    /// Its line of the table.
    pub fn measure(self, seconds: u64, rounds: u64) -> String {
        let title = self.title();
        let beside_linux =
            |workload, unit| row::beside_peer(title, &compare(workload, seconds, rounds), unit);
        match self {
            Self::Bulk => beside_linux("bulk", 1e9),
            Self::Requests => beside_linux("requests", 1e3),
            Self::Connections => beside_linux("connections", 1e3),
            Self::RoundTrip => beside_linux("round-trip", 1.0),
            Self::IdleDaemon => row::alone(title, idle(seconds, |stand, _| stand.daemon().pid())),
            Self::IdleProgram => row::alone(title, idle(seconds, |_, nginx| nginx.workers()[0])),
            Self::Forwarding => forwarding::from_memory(seconds * rounds),
            Self::ForwardingLinks => forwarding::over_links(seconds * rounds),
        }
    }
}

/// Linux and the lab on its defaults. Each has CPUs 0 and 1, an MTU of 1500, and real checksums.
fn compare(workload: &str, seconds: u64, rounds: u64) -> Comparison {
    let mut command = Command::new("taskset");
    command.args(["-c", "0,1"]).arg(build_folder().join("fastsock"));
    command.args(["compare", LINUX]).arg(build_folder()).args(["--json", "--workload", workload]);
    command.args([format!("--seconds={seconds}"), format!("--rounds={rounds}")]);
    let output = command.output().expect("taskset runs");
    let comparison: Comparison = serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)));
    comparison.warnings.iter().for_each(|warning| eprintln!("{workload}: {warning}"));
    comparison
}

/// One process's share of a CPU, while nginx holds connections on which nothing is sent.
fn idle(seconds: u64, choose: impl Fn(&Stand, &Nginx) -> Pid) -> f64 {
    let stand = Stand::lab();
    let server = format!("server {{ listen {SERVER}:80 backlog=4096; }}");
    let nginx = Nginx::start(&stand.server, "nginx", 1, &server);
    let connect = format!("exec {{fd}}<>/dev/tcp/{SERVER}/80");
    let hold = format!("for _ in {{1..{IDLE_CONNECTIONS}}}; do {connect}; done; read -u $fd");
    let _client = stand.client.start(&format!("prlimit --nofile=2000 bash -c '{hold}'"));
    wait_until("all are connected", || stand.daemon().open_sessions().len() > 2 * IDLE_CONNECTIONS);

    let process = choose(&stand, &nginx);
    let (start, before) = (Instant::now(), process.cpu_time());
    std::thread::sleep(Duration::from_secs(seconds));
    100.0 * (process.cpu_time() - before).div_duration_f64(start.elapsed())
}
