//! The tables that iperf3 fills.

use fastsock_tests::{Daemon, Ends, SERVER, Shell, Stand};

use crate::Contestant::{self, Linux, Native, Smoltcp};
use crate::iperf3::{self, Report};
use crate::{Conditions, heading};

const SHORT_QUEUE: u32 = 64;
/// The smoltcp engine is so far behind that its figures need no more.
const SMOLTCP_SECONDS: u64 = 4;

fn run(contestant: Contestant, conditions: Conditions, seconds: u64, options: &str) -> Report {
    let path = contestant.path(conditions);
    iperf3::start(contestant.ends(&path), seconds, options).finish()
}

/// `seconds` is for each row.
pub fn goodput(round_trip_ms: u64, seconds: [u64; 4]) {
    heading(&["Path", "Linux", "native", "smoltcp", "native / Linux"]);
    let lossy = [0.01, 0.1, 1.0].map(|loss| Conditions::lossy(round_trip_ms, loss));
    let paths = lossy.into_iter().chain([Conditions::queued(round_trip_ms, SHORT_QUEUE)]);
    for (conditions, seconds) in paths.zip(seconds) {
        let [linux, native] = [Linux, Native].map(|it| run(it, conditions, seconds, "").mbits());
        let smoltcp = run(Smoltcp, conditions, seconds.min(SMOLTCP_SECONDS), "").mbits();
        println!(
            "| {conditions} | {linux:.1} | {native:.1} | {smoltcp:.1} | {:.2} |",
            native / linux
        );
    }
}

pub fn flows(seconds: u64) {
    heading(&["Path", "Flows", "Linux", "native", "smoltcp"]);
    let lossy = [0.1, 1.0, 5.0].map(|loss| Conditions::lossy(10, loss));
    for conditions in lossy.into_iter().chain([Conditions::queued(10, SHORT_QUEUE)]) {
        for flows in [1, 16] {
            let cells = Contestant::ALL.map(|contestant| {
                let report = run(contestant, conditions, seconds, &format!("--parallel {flows}"));
                let fairness =
                    if flows > 1 { format!("; {:.2}", report.fairness()) } else { "".into() };
                format!("{:.1}; {:.2}%{fairness}", report.mbits(), report.resent_percent())
            });
            println!("| {conditions} | {flows} | {} |", cells.join(" | "));
        }
    }
}

pub fn buffers(seconds: u64) {
    heading(&["Buffers, KiB", "native, 0 ms", "native, 10 ms", "smoltcp, 0 ms", "smoltcp, 10 ms"]);
    for kib in [64, 256, 1024, 4096, 16384] {
        let cells = [(Native, 0), (Native, 10), (Smoltcp, 0), (Smoltcp, 10)].map(|(engine, ms)| {
            // The size that a program asks for counts double.
            let options = format!("--window {}K", kib / 2);
            format!(
                "{:.0}",
                run(engine, Conditions::queued(ms, SHORT_QUEUE), seconds, &options).mbits()
            )
        });
        println!("| {kib} | {} |", cells.join(" | "));
    }
}

/// `seconds` is for each row.
pub fn sharing(seconds: [u64; 4]) {
    heading(&["Path", "Linux", "native", "native's share"]);
    let paths = [(0, SHORT_QUEUE), (0, 1000), (10, SHORT_QUEUE), (10, 1000)];
    for ((round_trip_ms, queue), seconds) in paths.into_iter().zip(seconds) {
        let conditions = Conditions::queued(round_trip_ms, queue);
        let path = Native.path(conditions);
        let runs = iperf3::start_together([&path.linux, &path.stack], seconds, "");
        let [linux, native] = runs.map(|run| run.finish().mbits());
        let share = 100.0 * native / (linux + native);
        println!("| {conditions} | {linux:.0} | {native:.0} | {share:.0}% |");
    }
}

pub fn line_rate(seconds: u64) {
    const LAB: &str = include_str!("../../stack/src/config/lab.toml");
    heading(&["Engine", "Mbit/s", "Of the line rate", "Timeouts", "Retransmissions"]);
    // Of the 1,538 bytes that a full frame takes of the wire. Timestamps cost 12.
    for (contestant, payload) in [(Native, 1448.0), (Smoltcp, 1460.0)] {
        let (shell, engine) = (Shell::isolated().with("taskset -c 0"), contestant.engine());
        let daemon = Daemon::up_with(&shell, engine, &format!("{LAB}[cable.lab]\nrate = '10G'"));
        let [client, server] = Stand::hosts(&daemon).map(|mut host| {
            host.pin(1);
            host
        });
        let mbits =
            iperf3::start(&Ends { client, server, address: SERVER }, seconds, "").finish().mbits();
        let percent = 100.0 * mbits / (10_000.0 * payload / 1538.0);
        let timeouts =
            daemon.counter("tcp_retransmit_timeout") + daemon.counter("tcp_persist_timeout");
        let resent = daemon.counter("tcp_retransmitted");
        println!("| {engine} | {mbits:.0} | {percent:.1}% | {timeouts} | {resent} |");
    }
}
