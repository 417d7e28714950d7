//! What the benchmarks' programs count, apart from time.

use std::process::Command;

use serde_json::Value;

fn run(role: &str, count: &str, engine: &str) -> Value {
    let mut program = Command::new(env!("CARGO_BIN_EXE_bench-program"));
    let output = program.args([role, count, "--engine", engine]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn real_connections_get_through_a_flood_of_forged_syns() {
    for figures in ["auto", "smoltcp", "native"].map(|engine| run("flood", "4000", engine)) {
        assert!(figures["succeeded"].as_u64().unwrap() >= 3960, "{figures}");
        assert!(figures["counters"]["tcp_half_open_full"].as_u64().unwrap() > 20_000, "{figures}");
    }
}

#[test]
fn an_idle_connection_holds_no_buffer() {
    let figures = run("crowd", "70000", "auto");
    assert!(figures["bytes_an_end"].as_u64().unwrap() <= 2048, "{figures}");
}
