//! What is measured.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use fastsock_measure::compare::Comparison;
use fastsock_tests::{Nginx, SERVER, Stand, build_folder, wait_until};

use crate::{churn, embedded, forwarding, generator, row};

pub const LINUX: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/stands/linux.toml");
const IDLE_CONNECTIONS: usize = 1000;

#[derive(Clone, Copy, PartialEq, PartialOrd, clap::ValueEnum)]
pub enum Job {
    Bulk,
    Requests,
    Connections,
    RoundTrip,
    Idle,
    Forwarding,
    ForwardingLinks,
    ForwardingTables,
    Generator,
    Echo,
    Scaling,
    Crowds,
    Flood,
    /// Runs only when it is named, for 200 times --seconds
    Churn,
}

impl Job {
    pub fn has_own_table(self) -> bool {
        self > Self::Idle
    }

    /// Its line of the table.
    pub fn measure(self, seconds: u64, rounds: u64) -> String {
        let beside_linux = |title, workload, unit| {
            let sides = [LINUX.as_ref(), build_folder()];
            let comparison = compare_sides(sides, &["--workload", workload], seconds, rounds);
            row::beside_peer(title, &comparison, unit)
        };
        match self {
            Self::Bulk => beside_linux("iperf3, Gbit/s", "bulk", 1e9),
            Self::Requests => beside_linux("nginx, thousand requests/s", "requests", 1e3),
            Self::Connections => beside_linux("nginx, thousand connections/s", "connections", 1e3),
            Self::RoundTrip => beside_linux("sockperf, median round trip in µs", "round-trip", 1.0),
            Self::Idle => idle(seconds * rounds),
            Self::Forwarding => forwarding::from_memory(seconds * rounds),
            Self::ForwardingLinks => forwarding::over_links(seconds * rounds),
            Self::ForwardingTables => forwarding::loading(),
            Self::Generator => generator::table(seconds.div_ceil(3), rounds),
            Self::Echo => embedded::echo(seconds, rounds),
            Self::Scaling => embedded::scaling(seconds, rounds),
            Self::Crowds => embedded::crowds(),
            Self::Flood => embedded::flood(),
            Self::Churn => churn::run(Duration::from_secs(200 * seconds)),
        }
    }
}

/// Each has CPUs 0 and 1, an MTU of 1500, and real checksums.
pub fn compare_sides(
    sides: [&Path; 2],
    workload: &[&str],
    seconds: u64,
    rounds: u64,
) -> Comparison {
    let mut command = Command::new("taskset");
    command.args(["-c", "0,1"]).arg(build_folder().join("fastsock"));
    command.args(["compare", "--json"]).args(sides).args(workload);
    command.args([format!("--seconds={seconds}"), format!("--rounds={rounds}")]);
    let output = command.output().expect("taskset runs");
    let comparison: Comparison = serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)));
    comparison.warnings.iter().for_each(|warning| eprintln!("{}: {warning}", workload[1]));
    comparison
}

/// Shares of a CPU, while nginx holds connections on which nothing is sent.
fn idle(seconds: u64) -> String {
    let stand = Stand::lab();
    let server = format!("server {{ listen {SERVER}:80 backlog=4096; client_header_timeout 1d; }}");
    let nginx = Nginx::start(&stand.server, "nginx", 1, &server);
    let connect = format!("exec {{fd}}<>/dev/tcp/{SERVER}/80");
    let hold = format!("for _ in {{1..{IDLE_CONNECTIONS}}}; do {connect}; done; read -u $fd");
    let _client = stand.client.start(&format!("prlimit --nofile=2000 bash -c '{hold}'"));
    wait_until("all are connected", || stand.daemon().open_sessions().len() > 2 * IDLE_CONNECTIONS);

    let (daemon, worker) = (stand.daemon().pid(), nginx.workers()[0]);
    let work = || Duration::from_micros(stand.daemon().total("runtime", "busy_us"));
    let spent = || [daemon.cpu_time(), work(), worker.cpu_time()];
    let (start, before) = (Instant::now(), spent());
    std::thread::sleep(Duration::from_secs(seconds));
    let titles = ["Idle daemon", "Idle daemon's own figure for work", "Idle nginx"];
    let rows = titles.iter().zip(spent()).zip(before).map(|((title, after), before)| {
        let share = (after - before).div_duration_f64(start.elapsed());
        row::alone(&format!("{title}, % of a CPU"), 100.0 * share)
    });
    rows.collect::<Vec<_>>().join("\n")
}
