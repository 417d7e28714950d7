//! Programs on the embedded stack. They are in `benches/programs`.

use std::process::Command;

use fastsock_compare::Comparison;
use fastsock_report::Cell;
use serde_json::Value;

use crate::row::{self, table};
use crate::sides::{ENGINES, LINUX, RunPlan, program, temporary_toml};

const PROGRAM: &str = "bench-program";
const BOTH: &str = "--lcores 0,1";

/// Echoes on the embedded stack, beside the same echoes on Linux.
pub(crate) fn echo(plan: RunPlan) -> String {
    let tcp = ENGINES.map(|engine| {
        let side = format!("{BOTH} --engine {engine}");
        (format!("TCP echo, {engine} engine"), side, String::new())
    });
    let udp = [64, 128, 256].map(|size| {
        (format!("UDP echo, {size}-byte frames"), BOTH.into(), format!("--udp {size}"))
    });
    let rows = tcp.into_iter().chain(udp).map(|(title, side, transport)| {
        let comparison = exchanges(None, &side, &transport, plan);
        row::beside_peer(&format!("{title}, million/s"), &comparison, 1e6)
    });
    table(&row::columns("Linux"), rows)
}

/// How the TCP echo's rate changes with a second lcore, and with many idle connections.
pub(crate) fn scaling(plan: RunPlan) -> String {
    let changes = [("two lcores", BOTH), ("100,000 idle connections", "--lcores 1 --idle 100000")];
    let rows = changes.into_iter().flat_map(|(change, side)| {
        ENGINES.map(|engine| {
            let [plain, changed] = ["--lcores 1", side].map(|it| format!("{it} --engine {engine}"));
            let comparison = exchanges(Some(&plain), &changed, "", plan);
            row::beside_peer(&format!("{engine}, {change}, million/s"), &comparison, 1e6)
        })
    });
    table(&row::columns("One lcore, none idle"), rows)
}

pub(crate) fn crowds() -> String {
    let crowds = ENGINES.into_iter().flat_map(|it| [100_000, 1_000_000].map(|count| (it, count)));
    let rows = crowds.map(|(engine, count)| {
        let figures = run("crowd", count, engine);
        let (bytes, time) = (&figures["bytes_an_end"], rounded(&figures["microseconds_each"]));
        format!("| {engine} | {count} | {bytes} | {time} |")
    });
    table(&["Engine", "Connections", "Bytes per socket", "µs to make each"], rows)
}

pub(crate) fn flood() -> String {
    let rows = ENGINES.map(|engine| {
        let figures = run("flood", 500_000, engine);
        let [tried, succeeded, memory] =
            ["tried", "succeeded", "resident_mib"].map(|it| &figures[it]);
        let rate = rounded(&figures["connections_a_second"]);
        format!("| {engine} | {succeeded} of {tried} | {rate} | {memory} |")
    });
    table(&["Engine", "Real connections that worked", "A second", "MiB after each fifth"], rows)
}

fn rounded(figure: &Value) -> Cell {
    Cell::significant(figure.as_f64().expect("it is a number"), 3)
}

fn run(role: &str, count: usize, engine: &str) -> Value {
    let arguments = [role, &count.to_string(), "--engine", engine];
    let output =
        Command::new(program(PROGRAM)).args(arguments).output().expect("`make bench` builds it");
    serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)))
}

/// `old` and `new` are the program's options for each side's stack. If `old` is `None`, that side
/// is Linux.
fn exchanges(old: Option<&str>, new: &str, transport: &str, plan: RunPlan) -> Comparison {
    // On the embedded stack the client's process runs the server too, so the stand starts none.
    let stand =
        |side: &str| temporary_toml(&format!("client = \"env SIDE='{side}'\"\nserver = 'true'"));
    let (old, new, program) = (old.map(stand), stand(new), program(PROGRAM));
    let client = format!("'{program}' exchange $SIDE {transport} --seconds {}", plan.seconds);
    let workload = ["--command", &client, "--server", &format!("'{program}' serve {transport}")];
    let old = old.as_ref().map_or(LINUX.as_ref(), |file| file.path());
    plan.compare([old, new.path()], &workload, &[])
}
