//! What is measured.

use std::time::{Duration, Instant};

use fastsock_tests::{Nginx, Pid, SERVER, Stand, WrkReport, number_after, wait_until};
use serde_json::Value;

const IDLE_CONNECTIONS: usize = 1000;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Job {
    Bulk,
    Requests,
    Connections,
    RoundTrip,
    IdleDaemon,
    IdleProgram,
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
        }
    }

    pub fn has_peer(self) -> bool {
        !matches!(self, Self::IdleDaemon | Self::IdleProgram)
    }

    pub fn measure(self, stand: &Stand, seconds: u64) -> f64 {
        match self {
            Self::Bulk => bulk(stand, seconds),
            Self::Requests => http(stand, seconds, ""),
            Self::Connections => http(stand, seconds, "-H 'Connection: close'"),
            Self::RoundTrip => round_trip(stand, seconds),
            Self::IdleDaemon => idle(stand, seconds, |_| stand.daemon().pid()),
            Self::IdleProgram => idle(stand, seconds, |nginx| nginx.workers()[0]),
        }
    }
}

fn bulk(stand: &Stand, seconds: u64) -> f64 {
    let _server = stand.server.serve("iperf3 --server", 5201);
    let report = stand.client.run(&format!("iperf3 -c {SERVER} --time {seconds} --omit 1 --json"));
    let report: Value = serde_json::from_str(&report).unwrap();
    report["end"]["sum_received"]["bits_per_second"].as_f64().expect("iperf3 has a rate") / 1e9
}

fn nginx(stand: &Stand) -> Nginx {
    let page = "x".repeat(600);
    let server = format!("listen {SERVER}:80 backlog=4096; return 200 {page};");
    Nginx::start(
        &stand.server,
        "nginx",
        1,
        &format!("keepalive_requests 1000000000; server {{ {server} }}"),
    )
}

fn http(stand: &Stand, seconds: u64, options: &str) -> f64 {
    let _nginx = nginx(stand);
    let report = stand.client.run(&format!("wrk -t1 -c100 -d{seconds} {options} http://{SERVER}/"));
    let report = WrkReport::parse(&report);
    report.assert_flawless();
    report.per_second / 1e3
}

fn round_trip(stand: &Stand, seconds: u64) -> f64 {
    let _server = stand.server.serve(&format!("sockperf server --tcp -i {SERVER}"), 11111);
    let line = format!("sockperf ping-pong --tcp -i {SERVER} -m 64 --full-rtt -t {seconds}");
    number_after("percentile 50.000 =", &stand.client.run(&line))
}

/// One process's share of a CPU, while nginx holds connections on which nothing is sent.
fn idle(stand: &Stand, seconds: u64, choose: impl Fn(&Nginx) -> Pid) -> f64 {
    let nginx = nginx(stand);
    let connect = format!("exec {{fd}}<>/dev/tcp/{SERVER}/80");
    let hold = format!("for _ in {{1..{IDLE_CONNECTIONS}}}; do {connect}; done; read -u $fd");
    let _client = stand.client.start(&format!("prlimit --nofile=2000 bash -c '{hold}'"));
    wait_until("all are connected", || stand.daemon().open_sessions().len() > 2 * IDLE_CONNECTIONS);

    let process = choose(&nginx);
    let (start, before) = (Instant::now(), process.cpu_time());
    std::thread::sleep(Duration::from_secs(seconds));
    100.0 * (process.cpu_time() - before).div_duration_f64(start.elapsed())
}
