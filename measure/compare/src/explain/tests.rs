//! These tests use counters recorded from live daemons, each with one planted fault. Unless its
//! name says otherwise, a side is one TCP stream on smoltcp, over a 10G cable.

use super::*;
use crate::stats;

fn side(name: &str) -> Vec<Run> {
    let mut rows = include_str!("recorded.csv").lines().map(|line| line.split(','));
    let columns: Vec<_> = rows.next().unwrap().skip(2).collect();
    let run = |mut cells: std::str::Split<char>| {
        (cells.next() == Some(name)).then(|| {
            let value = cells.next().unwrap().parse().unwrap();
            let cells = columns.iter().zip(cells);
            let counters =
                cells.filter_map(|(it, cell)| Some((it.to_string(), cell.parse().ok()?)));
            Run { counters: counters.collect(), ..Run::of(value) }
        })
    };
    rows.filter_map(run).collect()
}

fn explained(old: &[Run], new: &[Run]) -> Explanation {
    let change = (stats::typical(new) / stats::typical(old)).ln();
    explain(old, new, if change < 0.0 { Verdict::Slower } else { Verdict::Faster }, change)
}

#[test]
fn each_planted_fault_is_named_whichever_side_has_it() {
    for (fast, slow, kind, words) in [
        ("good", "loss", "loss", "the cable loses frames"),
        ("good", "short queue", "loss", "the cable's queue overflows"),
        ("good", "window", "window", "small receive window"),
        ("good", "send buffer", "window", "small send buffer"),
        ("good", "shared CPU", "cpu-shared", "short of CPU"),
        ("good", "8G", "link", "of the line rate"),
        ("good", "long", "delay", "402 µs"),
        ("good", "slow reader", "application", "the receiving program"),
        ("good", "slow writer", "application", "nothing to send"),
        ("native", "native: loss", "loss", "congestion window"),
        ("native", "native: window", "window", "small receive window"),
        ("native", "native: 5G", "link", "of the line rate"),
        ("native", "native: slow reader", "application", "the receiving program"),
        ("native", "native: slow writer", "application", "nothing to send"),
        ("lab", "lab: small frames", "cpu-work", "frames have 58"),
        ("lab", "good", "link", "of the line rate"),
        ("requests", "requests: long", "delay", "longer path"),
    ] {
        for (old, new, label) in [(fast, slow, "The new side"), (slow, fast, "The old side")] {
            let cause = explained(&side(old), &side(new)).cause.expect(slow);
            let Cause { sentence, .. } = &cause;
            assert!(
                cause.kind == kind && sentence.contains(words) && sentence.starts_with(label),
                "{slow}: {cause:?}"
            );
        }
    }
}

#[test]
fn the_counters_that_show_the_cause_come_first_and_steady_ones_not_at_all() {
    let counters = explained(&side("good"), &side("short queue")).counters;
    let listed: Vec<_> = counters.iter().map(|it| it.name.as_str()).collect();
    let expected = [
        "cable_queue_full_per_second",
        "limited_by_recovery_percent",
        "tcp_retransmit_timeout_per_second",
    ];
    assert!(expected.iter().all(|it| listed[..3].contains(it)), "{listed:?}");
    assert!(!listed.contains(&names::PEER_WINDOW), "{listed:?}");
    assert!(counters[3..].is_sorted_by(|a, b| a.distance() >= b.distance()));
}

#[test]
fn nothing_is_blamed_without_evidence() {
    let good = side("lab");
    let halved = |run: &Run| Run { value: run.value / 2.0, ..run.clone() };
    let unexplained = explained(&good, &good.iter().map(halved).collect::<Vec<_>>());
    assert!(unexplained.cause.is_none() && unexplained.counters.is_empty(), "{unexplained:?}");

    let one_sided = explained(&[Run::of(1e11)], &side("loss"));
    assert!(one_sided.cause.is_none() && one_sided.counters.is_empty());
    assert!(explain(&good, &side("loss"), Verdict::CannotTell, -0.5).cause.is_none());
}

#[test]
fn drops_explain_a_workload_without_connections() {
    let run = |value, drops| Run {
        counters: [(names::rate_of("rx_missed"), drops)].into(),
        ..Run::of(value)
    };
    let cause = explained(&[run(9e6, 0.0)], &[run(5e6, 4e6)]).cause.unwrap();
    assert_eq!(
        cause.sentence,
        "The new side loses packets: a port's receive ring overflows, 4000000 a second (against 0)."
    );
}

#[test]
fn a_change_of_engine_is_told_beside_its_cause() {
    let [good, lossy] = [("good", 0.0), ("native: loss", 100.0)].map(|(name, share)| {
        let mut runs = side(name);
        runs.iter_mut().for_each(|run| _ = run.counters.insert(names::moved_for("loss"), share));
        runs
    });
    let Cause { kind, sentence } = explained(&good, &lossy).cause.unwrap();
    assert!(kind == "loss" && sentence.contains("left smoltcp after a loss"), "{sentence}");
}
