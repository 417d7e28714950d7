//! The traffic generator beside testpmd's `txonly`: 64-byte frames from CPU 1 into `net_null`.

use fastsock_compare::{Comparison, take_turns};
use fastsock_tests::{Shell, Signal, number_after, wait_until};
use serde_json::Value;

use crate::row;

const DEVICE: &str = "net_null0,no-rx=1";

pub(crate) fn table(seconds: u64, rounds: u64) -> String {
    let jobs = [("A fixed frame, Mpps", false), ("A varying source address, Mpps", true)];
    let rows = jobs.map(|(title, varying)| {
        row::beside_peer(title, &beside_testpmd(varying, seconds, rounds), 1e6)
    });
    row::table(&row::columns("testpmd"), rows)
}

/// With `varying`, both step the source address through 256 values.
fn beside_testpmd(varying: bool, seconds: u64, rounds: u64) -> Comparison {
    let shell = Shell::isolated();
    let (theirs, ours) =
        (|| testpmd(&shell, varying, seconds), || fastsock(&shell, varying, seconds));
    take_turns(rounds as usize, theirs, ours).expect("neither side can fail")
}

fn fastsock(shell: &Shell, varying: bool, seconds: u64) -> f64 {
    shell.write(
        "null.toml",
        format!("[[port]]\ndevice = '{DEVICE}'\naddresses = ['198.18.0.1/24']"),
    );
    let field = if varying { "--src-ip 198.19.0.0/24" } else { "" };
    let result = shell.run(&format!(
        "fastsock gen null.toml --lcores 1 --duration {seconds} --json \
         --dst-ip 198.18.0.2 --dst-mac 02:00:00:00:00:02 {field}"
    ));
    let result: Value = serde_json::from_str(&result).unwrap();
    result["trial"]["total"]["tx"]["pps"].as_f64().expect("gen has a rate")
}

/// testpmd's lengths leave out the FCS. Its first figure is from before it has sent anything, so
/// the second is used.
fn testpmd(shell: &Shell, varying: bool, seconds: u64) -> f64 {
    let field = if varying { "--txonly-multi-flow" } else { "" };
    shell.write("testpmd.log", "");
    let mut testpmd = shell.start(&format!(
        "stdbuf -oL dpdk-testpmd -l 0,1 --no-huge -m 256 --no-shconf --no-pci --no-telemetry \
         --vdev {DEVICE} -- --forward-mode txonly --txpkts 60 --total-num-mbufs 8192 \
         --stats-period {seconds} {field} > testpmd.log"
    ));
    let second_figure = || {
        let log = shell.read("testpmd.log");
        let line = log.lines().filter(|line| line.contains("Tx-bps:")).nth(1)?;
        Some(number_after("Tx-pps:", line))
    };
    wait_until("testpmd has a rate", || second_figure().is_some());
    testpmd.pid().signal(Signal::SIGINT);
    testpmd.outcome();
    second_figure().expect("it was awaited")
}
