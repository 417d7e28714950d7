//! The tables that iperf3 fills.

use std::cell::Cell;

use fastsock_tests::{Daemon, Ends, SERVER, Shell, Stand};

use crate::TcpStack::{self, Auto, Linux, Native, Smoltcp};
use crate::iperf3::{self, Report};
use crate::{Conditions, Effort, heading};

const SHORT_QUEUE: u32 = 64;
/// A queue that takes the cable 120 ms to drain.
const DEEP_QUEUE: u32 = 4000;
/// The longest run of the pinned smoltcp engine. No ratio is taken of its figures, so they need not
/// be precise.
const SMOLTCP_SECONDS: u64 = 3;

fn run(tcp: TcpStack, conditions: Conditions, seconds: u64, options: &str) -> Report {
    let path = tcp.path(conditions);
    iperf3::start(tcp.ends(&path), seconds, options).finish()
}

/// `seconds` has the length of a run for each row.
pub(crate) fn goodput(effort: Effort, round_trip_ms: u64, seconds: [u64; 4]) {
    heading(&[
        "Path",
        "Linux",
        "default",
        "native",
        "smoltcp",
        "default / Linux",
        "default / native",
    ]);
    let lossy = [0.01, 0.1, 1.0].map(|loss| Conditions::lossy(round_trip_ms, loss));
    let paths = lossy.into_iter().chain([Conditions::queued(round_trip_ms, SHORT_QUEUE)]);
    for (conditions, seconds) in paths.zip(seconds) {
        // In a round every stack loses the same packets. With a few dozen losses to a run, chance would
        // otherwise move each ratio by a tenth.
        let runs = Cell::new(0);
        let [[linux], [auto], [native], [smoltcp]] = effort.medians(TcpStack::ALL, |tcp| {
            let round = runs.replace(runs.get() + 1) / TcpStack::ALL.len() as u64;
            let conditions = Conditions { seed: Some(round), ..conditions };
            let most = if tcp == Smoltcp { SMOLTCP_SECONDS } else { u64::MAX };
            [run(tcp, conditions, most.min(seconds * effort.stretch), "").mbits()]
        });
        let (to_linux, to_native) = (auto / linux, auto / native);
        println!(
            "| {conditions} | {linux:.1} | {auto:.1} | {native:.1} | {smoltcp:.1} | {to_linux:.2} | {to_native:.2} |"
        );
    }
}

pub(crate) fn bbr(effort: Effort) {
    heading(&["Path", "CUBIC", "BBR", "BBR / CUBIC", "CUBIC's round trip, ms", "BBR's"]);
    for conditions in [Conditions::lossy(20, 1.0), Conditions::queued(20, DEEP_QUEUE)] {
        let [[cubic, cubic_ms], [bbr, bbr_ms]] = effort.medians(["cubic", "bbr"], |algorithm| {
            let report = run(Auto, conditions, 8 * effort.stretch, &format!("-C {algorithm}"));
            [report.mbits(), report.round_trip_ms()]
        });
        let ratio = bbr / cubic;
        println!(
            "| {conditions} | {cubic:.1} | {bbr:.1} | {ratio:.1} | {cubic_ms:.0} | {bbr_ms:.0} |"
        );
    }
}

pub(crate) fn flows(effort: Effort) {
    heading(&[
        "Path, 16 flows",
        "Linux",
        "default",
        "native",
        "default / Linux",
        "default / native",
    ]);
    let lossy = [0.1, 1.0, 5.0].map(|loss| Conditions::lossy(10, loss));
    for conditions in lossy.into_iter().chain([Conditions::queued(10, SHORT_QUEUE)]) {
        let figures = effort.medians([Linux, Auto, Native], |tcp| {
            let report = run(tcp, conditions, 2 * effort.stretch, "--parallel 16");
            [report.mbits(), report.resent_percent(), report.fairness()]
        });
        let cells =
            figures.map(|[rate, resent, fair]| format!("{rate:.1}; {resent:.2}%; {fair:.2}"));
        let [to_linux, _, to_native] = figures.map(|[rate, ..]| figures[1][0] / rate);
        println!("| {conditions} | {} | {to_linux:.2} | {to_native:.2} |", cells.join(" | "));
    }
}

pub(crate) fn buffers(effort: Effort) {
    heading(&["Buffers, KiB", "0 ms", "10 ms"]);
    for kib in [64, 256, 1024, 16384] {
        // The buffer is twice the size that a program asks for.
        let options = format!("--window {}K", kib / 2);
        let [[near], [far]] = effort.medians([0, 10], |ms| {
            [run(Auto, Conditions::queued(ms, SHORT_QUEUE), effort.stretch, &options).mbits()]
        });
        println!("| {kib} | {near:.0} | {far:.0} |");
    }
}

pub(crate) fn sharing(effort: Effort) {
    heading(&["Path", "Linux", "default", "default's share"]);
    for (round_trip_ms, queue, seconds) in
        [(0, SHORT_QUEUE, 4), (0, 1000, 15), (10, SHORT_QUEUE, 6), (10, 1000, 15)]
    {
        let conditions = Conditions::queued(round_trip_ms, queue);
        let [[linux, ours]] = effort.medians([Auto], |tcp| {
            let path = tcp.path(conditions);
            let runs =
                iperf3::start_together([&path.linux, &path.stack], seconds * effort.stretch, "");
            runs.map(|run| run.finish().mbits())
        });
        println!(
            "| {conditions} | {linux:.0} | {ours:.0} | {:.0}% |",
            100.0 * ours / (linux + ours)
        );
    }
}

pub(crate) fn line_rate(effort: Effort) {
    const LAB: &str = include_str!("../../stack/runtime/src/config/lab.toml");
    /// Of the 1,538 bytes that a full frame takes of the wire, 1,448 are payload.
    const FULL_MBITS: f64 = 10_000.0 * 1448.0 / 1538.0;
    heading(&["Engine", "Mbit/s", "Of the line rate", "Timeouts", "Retransmissions"]);
    let engines = [Auto, Native, Smoltcp].map(TcpStack::engine);
    let figures = effort.medians(engines, |engine| {
        let shell = Shell::isolated().with("taskset -c 0");
        let daemon = Daemon::up_with(&shell, engine, &format!("{LAB}[cable.lab]\nrate = '10G'"));
        let [client, server] = Stand::hosts(&daemon).map(|mut host| {
            host.pin(1);
            host
        });
        let ends = Ends { client, server, address: SERVER };
        let mbits = iperf3::start(&ends, 3 * effort.stretch, "").finish().mbits();
        let timeouts =
            daemon.counter("tcp_retransmit_timeout") + daemon.counter("tcp_persist_timeout");
        [mbits, timeouts as f64, daemon.counter("tcp_retransmitted") as f64]
    });
    for (engine, [mbits, timeouts, resent]) in engines.into_iter().zip(figures) {
        let percent = 100.0 * mbits / FULL_MBITS;
        println!("| {engine} | {mbits:.0} | {percent:.1}% | {timeouts} | {resent} |");
    }
}
