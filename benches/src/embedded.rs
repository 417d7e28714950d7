//! Programs on the embedded stack. They are in `benches/programs`.

use std::process::Command;

use fastsock_compare::Comparison;
use fastsock_report::Cell;
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

use crate::row::{self, table};
use crate::sides::{Choices, ENGINES, LINUX, RunPlan, program, temporary_toml};

const PROGRAM: &str = "bench-program";
const ONE: &str = "--lcores 1";
const BOTH: &str = "--lcores 0,1";

/// Echoes on the embedded stack, beside the same echoes on Linux with two CPUs, or on another
/// build with one lcore.
pub(crate) fn echo(plan: RunPlan, choices: &Choices) -> String {
    let other = choices.against.as_ref().map(|folder| folder.join(PROGRAM));
    assert!(
        other.as_ref().is_none_or(|it| it.is_file()),
        "--against has no {PROGRAM}: run `cargo build --release -p fastsock-bench-programs` there"
    );
    let lcores = if other.is_some() { ONE } else { BOTH };
    let tcp = choices.engines.iter().map(|engine| {
        (format!("TCP echo, {engine} engine"), format!("{lcores} --engine {engine}"), String::new())
    });
    let udp = [64, 128, 256].map(|size| {
        (format!("UDP echo, {size}-byte frames"), lcores.into(), format!("--udp {size}"))
    });
    let rows = tcp.chain(udp).map(|(title, side, transport)| {
        let old = other.as_ref().map(|program| stand(&program.display().to_string(), &side));
        let comparison = exchanges(old, stand(&program(PROGRAM), &side), &transport, plan);
        row::beside_peer(&format!("{title}, million/s"), &comparison, 1e6)
    });
    table(&row::columns(choices.peer()), rows)
}

pub(crate) fn scaling(plan: RunPlan, choices: &Choices) -> String {
    beside_one_lcore("two lcores", BOTH, plan, choices)
}

pub(crate) fn beside_idle(plan: RunPlan, choices: &Choices) -> String {
    beside_one_lcore("100,000 idle connections", &format!("{ONE} --idle 100000"), plan, choices)
}

/// How the TCP echo's rate changes with the options in `side`.
fn beside_one_lcore(change: &str, side: &str, plan: RunPlan, choices: &Choices) -> String {
    let rows = choices.engines.iter().map(|engine| {
        let meeting = TempDir::new().expect("there is a temporary folder");
        let common = format!("--engine {engine} --meet {}", meeting.path().display());
        let [plain, changed] =
            [ONE, side].map(|it| stand(&program(PROGRAM), &format!("{it} {common}")));
        let comparison = exchanges(Some(plain), changed, "", plan);
        row::beside_peer(&format!("{engine}, {change}, million/s"), &comparison, 1e6)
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

/// A stand for the embedded stack. `side` is the program's options for that stack.
fn stand(program: &str, side: &str) -> NamedTempFile {
    // The client's process runs the server too, so the stand starts none.
    temporary_toml(&format!("client = \"env PROGRAM='{program}' SIDE='{side}'\"\nserver = 'true'"))
}

/// If `old` is `None`, that side is Linux.
fn exchanges(
    old: Option<NamedTempFile>,
    new: NamedTempFile,
    transport: &str,
    plan: RunPlan,
) -> Comparison {
    let program = program(PROGRAM);
    let client =
        format!("\"${{PROGRAM:-{program}}}\" exchange $SIDE {transport} --seconds $DURATION");
    let server = format!("'{program}' serve {transport}");
    let old = old.as_ref().map_or(LINUX.as_ref(), NamedTempFile::path);
    plan.compare([old, new.path()], &["--slices", "--command", &client, "--server", &server], &[])
}
