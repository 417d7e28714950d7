//! The forwarder beside DPDK's testpmd, which touches no packet, and its l3fwd example.
//!
//! All the forwarders of a row are started once and stopped with SIGSTOP. They then take turns in
//! short slices, so that changes in the machine's speed affect all alike.

mod forwarder;
mod load;
mod tables;

use std::ops::Range;
use std::time::Duration;

use fastsock_compare::{Rotation, interleave};
use fastsock_report::Cell;

use crate::row::table;
use forwarder::{Forwarder, Link};
use load::Load;
pub(crate) use tables::loading;

const SLICE: Duration = Duration::from_millis(250);
const COLUMNS: [&str; 6] =
    ["Job", "fastsock, Mpps", "Cycles a packet", "testpmd", "l3fwd", "Ratio to l3fwd"];

type MakeLoad = fn() -> Load;

/// Forwarding from `net_pcap`, which replays frames from memory and frees what it is sent.
pub(crate) fn from_memory(slices: u64) -> String {
    let mut rows = Vec::new();
    let jobs: [(&str, MakeLoad); 4] = [
        ("16 routes", || Load::few_routes(64)),
        ("Full table, random destinations", || Load::internet(false)),
        ("1,000 ACL rules", || Load::acl(1000)),
        ("Full IPv6 table, 66 bytes", || Load::internet(true)),
    ];
    for (title, load) in jobs {
        let mut forwarders = Forwarder::all(&load(), Link::Memory { lcores: 1 });
        rows.push(row(title, &take_turns(&mut forwarders, slices), forwarders[0].clock_hz()));
    }
    rows.push(two_lcores(slices));
    table(&COLUMNS, rows)
}

/// A virtual machine's CPUs can differ twofold, and slow each other down. So one lcore's rate is
/// its mean over both, and two daemons that share nothing show what the machine allows.
fn two_lcores(slices: u64) -> String {
    let load = Load::few_routes(64);
    let alone = |cpu| Forwarder::fastsock(&load, Link::Memory { lcores: 1 }, &[cpu]);
    let mut forwarders = vec![alone(0), alone(1)];
    forwarders.extend(Forwarder::all(&load, Link::Memory { lcores: 2 }));
    let mut groups = singly(&forwarders);
    groups.insert(1, 0..2);
    let rates = take_turns_in(&groups, &mut forwarders, slices);
    let on_one: Vec<_> = rates[0].iter().zip(&rates[2]).map(|(a, b)| a.midpoint(*b)).collect();
    format!(
        "{}\n\nTwo lcores forward {} times what one does, and {} times what two daemons do.",
        row("16 routes, two lcores", &rates[3..], 2.0 * forwarders[0].clock_hz()),
        ratio(&rates[3], &on_one),
        ratio(&rates[3], &rates[1]),
    )
}

/// Forwarding over vhost and memif. Another testpmd, on the other CPU, sends the frames and takes
/// them back.
pub(crate) fn over_links(slices: u64) -> String {
    let mut rows = Vec::new();
    for (name, link) in [("vhost/virtio", Link::Vhost), ("memif", Link::Memif)] {
        for size in [64, 128, 256] {
            let mut forwarders = Forwarder::all(&Load::few_routes(size), link);
            let rates = take_turns(&mut forwarders, slices.div_ceil(2));
            rows.push(row(&format!("{name}, {size} bytes"), &rates, forwarders[0].clock_hz()));
        }
    }
    table(&COLUMNS, rows)
}

/// Each forwarder's rate in each slice, in packets a second.
fn take_turns(forwarders: &mut [Forwarder], slices: u64) -> Vec<Vec<f64>> {
    take_turns_in(&singly(forwarders), forwarders, slices)
}

fn singly(forwarders: &[Forwarder]) -> Vec<Range<usize>> {
    (0..forwarders.len()).map(|index| index..index + 1).collect()
}

fn take_turns_in(
    groups: &[Range<usize>],
    forwarders: &mut [Forwarder],
    slices: u64,
) -> Vec<Vec<f64>> {
    let rates = interleave(groups, slices, Rotation::None, |group| {
        Forwarder::run_for(&mut forwarders[group.clone()], SLICE)
    });
    forwarders.iter().for_each(Forwarder::assert_only_expected_drops);
    rates
}

/// `rates` are fastsock's, testpmd's and perhaps l3fwd's.
fn row(title: &str, rates: &[Vec<f64>], cycles_a_second: f64) -> String {
    let mpps = |rates: &Vec<f64>| Cell::significant(quartiles(rates)[1] / 1e6, 3).to_string();
    let (ours, testpmd, l3fwd) = (&rates[0], mpps(&rates[1]), rates.get(2));
    let cycles = cycles_a_second / quartiles(ours)[1];
    let [l3fwd, ratio] = l3fwd.map_or_else(
        || ["set `L3FWD`".to_owned(), String::new()],
        |theirs| [mpps(theirs), ratio(ours, theirs)],
    );
    format!("| {title} | {} | {cycles:.0} | {testpmd} | {l3fwd} | {ratio} |", mpps(ours))
}

/// The ratio of neighbouring slices' rates: its median, and its quartiles.
fn ratio(ours: &[f64], theirs: &[f64]) -> String {
    let ratios: Vec<_> = ours.iter().zip(theirs).map(|(ours, theirs)| ours / theirs).collect();
    let [low, median, high] = quartiles(&ratios);
    format!("{median:.2} ({low:.2} to {high:.2})")
}

/// Unlike `fastsock_compare::median`, this takes the mean of the middle two of an even number.
fn quartiles(figures: &[f64]) -> [f64; 3] {
    let mut sorted = figures.to_vec();
    sorted.sort_by(f64::total_cmp);
    let last = sorted.len() - 1;
    [sorted[last / 4], sorted[last / 2].midpoint(sorted[last.div_ceil(2)]), sorted[last - last / 4]]
}

fn lines(items: &[impl std::fmt::Display], before: &str, after: &str) -> String {
    items.iter().map(|item| format!("{before}{item}{after}\n")).collect()
}
