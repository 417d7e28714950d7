//! The forwarder beside DPDK's testpmd, which touches no packet, and its l3fwd example.

mod forwarder;
mod l3fwd;
mod learnt;
mod load;
mod meter;
mod tables;
mod team;

use fastsock_compare::{Comparison, paired};
use fastsock_report::Cell;

use crate::row::{ratio, table};
use crate::sides::RunPlan;
use forwarder::{Forwarder, Link};
use l3fwd::L3fwd;
pub(crate) use learnt::over_bgp;
use load::Load;
pub(crate) use tables::loading;
use team::Team;

const COLUMNS: [&str; 7] = [
    "Job",
    "fastsock, Mpps",
    "Cycles a packet",
    "testpmd",
    "l3fwd at its best",
    "Ratio to l3fwd (99% interval)",
    "Each l3fwd",
];

type MakeLoad = fn() -> Load;

/// Forwarding from `net_pcap`, which replays frames from memory and frees what it is sent.
pub(crate) fn from_memory(plan: RunPlan) -> String {
    let jobs: [(&str, MakeLoad); 7] = [
        ("16 routes", || Load::few_routes(64)),
        ("Full table, random destinations", || Load::internet(false)),
        ("1,000 ACL rules", || Load::acl(1000)),
        ("Full IPv6 table, 66 bytes", || Load::internet(true)),
        ("16 routes, four next hops", || Load::few_routes(64).with_four_next_hops()),
        ("Full table, four next hops", || Load::internet(false).with_four_next_hops()),
        ("Full IPv6 table, four next hops", || Load::internet(true).with_four_next_hops()),
    ];
    let rows = jobs.map(|(title, load)| measure(title, &load(), Link::Memory { lcores: 1 }, plan));
    table(&COLUMNS, rows)
}

/// A virtual machine's CPUs can differ twofold, and slow each other down. So one lcore's rate is
/// its mean over both, and two daemons that share nothing show what the machine allows.
pub(crate) fn on_two_lcores(plan: RunPlan) -> String {
    let (load, one) = (Load::few_routes(64), Link::Memory { lcores: 1 });
    let daemons = |cpus: &[usize]| {
        Team::start(|marker| {
            cpus.iter().map(|&cpu| Forwarder::fastsock(marker, &load, one, &[cpu])).collect()
        })
    };
    let mut teams = vec![daemons(&[0]), daemons(&[1]), daemons(&[0, 1])];
    let (peers, rivals) = rivals(&load, Link::Memory { lcores: 2 });
    teams.extend(rivals);
    let rates = team::rates(&teams, plan);
    let on_one: Vec<_> = rates[0].iter().zip(&rates[1]).map(|(a, b)| a.midpoint(*b)).collect();
    let row = row("16 routes, two lcores", &rates[3..], &peers, 2.0 * teams[3].clock_hz());
    format!(
        "{}\n\nTwo lcores forward {} times what one does, and {} times what two daemons do.",
        table(&COLUMNS, [row]),
        ratio(&paired(&on_one, &rates[3])),
        ratio(&paired(&rates[2], &rates[3])),
    )
}

/// Forwarding over vhost and memif. Another testpmd, on the other CPU, sends the frames and takes
/// them back.
pub(crate) fn over_links(plan: RunPlan) -> String {
    let links = [("vhost/virtio", Link::Vhost), ("memif", Link::Memif)];
    let rows = links.into_iter().flat_map(|(name, link)| {
        [64, 128, 256].map(|size| {
            measure(&format!("{name}, {size} bytes"), &Load::few_routes(size), link, plan)
        })
    });
    table(&COLUMNS, rows)
}

fn measure(title: &str, load: &Load, link: Link, plan: RunPlan) -> String {
    let (peers, teams) = rivals(load, link);
    row(title, &team::rates(&teams, plan), &peers, teams[0].clock_hz())
}

/// The l3fwds, and a team for each of fastsock, testpmd and those.
fn rivals(load: &Load, link: Link) -> (Vec<L3fwd>, Vec<Team>) {
    let cpus = &[1, 0][..link.lcores()];
    let mut teams = vec![
        Team::start(|marker| vec![Forwarder::fastsock(marker, load, link, cpus)]),
        Team::start(|marker| vec![Forwarder::testpmd(marker, load, link)]),
    ];
    let peers = L3fwd::all();
    let start = |peer| Team::start(|marker| vec![Forwarder::l3fwd(marker, peer, load, link)]);
    teams.extend(peers.iter().map(start));
    (peers, teams)
}

/// `rates` are fastsock's, testpmd's and each l3fwd's.
fn row(title: &str, rates: &[Vec<f64>], peers: &[L3fwd], cycles_a_second: f64) -> String {
    let mpps = |rate: f64| Cell::significant(rate / 1e6, 3);
    let beside: Vec<_> = rates[1..].iter().map(|theirs| paired(theirs, &rates[0])).collect();
    let (ours, testpmd, l3fwds) = (beside[0].new.value, beside[0].old.value, &beside[1..]);
    let by_rate = |a: &&Comparison, b: &&Comparison| a.old.value.total_cmp(&b.old.value);
    let best = l3fwds.iter().max_by(by_rate).map_or("set `L3FWD` |".to_owned(), |best| {
        format!("{} | {}", mpps(best.old.value), ratio(best))
    });
    let each = peers.iter().zip(l3fwds).map(|(peer, it)| format!("{peer}: {}", mpps(it.old.value)));
    let (each, cycles) = (each.collect::<Vec<_>>().join("; "), cycles_a_second / ours);
    format!("| {title} | {} | {cycles:.0} | {} | {best} | {each} |", mpps(ours), mpps(testpmd))
}

fn lines(items: &[impl std::fmt::Display], before: &str, after: &str) -> String {
    items.iter().map(|item| format!("{before}{item}{after}\n")).collect()
}
