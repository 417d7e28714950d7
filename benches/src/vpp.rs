//! Both engines beside VPP, all over memif; and the lab beside Linux with its offloads.

use std::path::Path;

use fastsock_compare::Comparison;
use tempfile::{NamedTempFile, TempDir};

use crate::sides::{ENGINES, LINUX, RunPlan, lab, program, temporary_toml, two_hosts};
use crate::{plot, row};

const VPP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/stands/vpp.toml");
const TAIL_LATENCY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tail-latency");

struct Job {
    name: &'static str,
    unit: (&'static str, f64),
    workload: Vec<String>,
    /// VPP's queues do not grow, so each job has the size that suits it.
    vpp_fifo: u32,
}

fn jobs() -> [Job; 6] {
    let named = |name: &str| vec!["--workload".into(), name.into()];
    let own = |server, client| vec!["--command".into(), client, "--server".into(), server];
    let on_epoll = |traffic| {
        let program = program("bench-sockets");
        let client =
            format!("timeout $((DURATION + 30)) '{program}' connect {traffic} $SERVER $DURATION");
        own(format!("exec '{program}' serve {traffic} $SERVER"), client)
    };
    let tail = own(format!("exec '{TAIL_LATENCY}' serve"), format!("exec '{TAIL_LATENCY}' load"));
    let job = |name, unit, workload, vpp_fifo| Job { name, unit, workload, vpp_fifo };
    let (gigabits, thousands, microseconds) = (("Gbit/s", 1e9), ("thousand/s", 1e3), ("µs", 1e-3));
    [
        job("iperf3", gigabits, named("bulk"), 32_000_000),
        job("A stream on epoll", gigabits, on_epoll("stream"), 4_000_000),
        job("nginx requests", thousands, named("requests"), 16_384),
        job("nginx connections", thousands, named("connections"), 16_384),
        job("nginx's 99th percentile", microseconds, tail, 16_384),
        job("Median round trip", microseconds, on_epoll("ping-pong"), 16_384),
    ]
}

/// Returns the table of ratios to VPP, and draws them into `picture`.
pub(crate) fn table(plan: RunPlan, picture: &Path) -> String {
    let folder = TempDir::new().expect("there is a temporary folder");
    // One process holds both ends of the cable's socket, and needs a name for each.
    std::os::unix::fs::symlink(".", folder.path().join("again")).expect("it is empty");
    let memif = |number, role, way| {
        let socket = folder.path().join(way).join("cable.sock");
        let socket = socket.display();
        format!(
            "device = 'net_memif{number},role={role},socket={socket},socket-abstract=no,rsize=11'"
        )
    };
    let (mut rows, mut groups) = (Vec::new(), Vec::new());
    for Job { name, unit: (unit, size), workload, vpp_fifo } in jobs() {
        let workload: Vec<_> = workload.iter().map(String::as_str).collect();
        let comparisons = ENGINES.map(|engine| {
            let ours = config(
                engine,
                &two_hosts([&memif(0, "server", "."), &memif(1, "client", "again")]),
            );
            let fifo = format!("VPP_FIFO={vpp_fifo}");
            let comparison = plan.compare([VPP.as_ref(), ours.path()], &workload, &[&fifo]);
            rows.push(row::beside_peer(&format!("{name}, {engine}, {unit}"), &comparison, size));
            comparison
        });
        groups.push((name, comparisons.each_ref().map(advantages)));
    }
    plot::draw(picture, "Times as fast as VPP", &groups).expect("the plot can be written");
    row::table(&row::columns("VPP"), rows)
}

/// iperf3 on the lab's cable, beside Linux with its offloads on.
pub(crate) fn beside_offloads(plan: RunPlan) -> String {
    let rows = ENGINES.map(|engine| {
        let (ours, bulk) = (config(engine, &lab()), ["--workload", "bulk"]);
        let comparison = plan.compare([LINUX.as_ref(), ours.path()], &bulk, &["OFFLOADS=on"]);
        row::beside_peer(&format!("iperf3, {engine}, Gbit/s"), &comparison, 1e9)
    });
    row::table(&row::columns("Linux with offloads"), rows)
}

fn config(engine: &str, hosts: &str) -> NamedTempFile {
    temporary_toml(&format!("{hosts}[tcp]\nengine = '{engine}'\n"))
}

/// How many times better the new side did, in each round.
fn advantages(comparison: &Comparison) -> Vec<f64> {
    let power = if comparison.metric.lower_is_better { -1 } else { 1 };
    let rounds = comparison.old.runs.iter().zip(&comparison.new.runs);
    rounds.map(|(old, new)| (new.value / old.value).powi(power)).collect()
}
