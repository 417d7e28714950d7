//! `fastsock compare` on live daemons, with planted faults.

use fastsock_tests::Shell;
use serde_json::Value;

use crate::compare::compared;

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples");

/// The cable is slow and long, so each fault costs nine tenths of the rate, whatever the machine does.
#[test]
fn the_counters_name_a_planted_fault() {
    let shell = Shell::isolated();
    let lab = include_str!("../../stack/runtime/src/config/lab.toml");
    let config = |rate: &str, more: &str| {
        format!("{lab}\n[cable.lab]\nrate = '{rate}'\ndelay = '5ms'\n{more}\n")
    };
    shell.write("good.toml", config("200M", ""));
    for (fault, kind, key, counter) in [
        (config("200M", "loss = '3%'"), "loss", "cable.lab.loss", "cable_lost_per_second"),
        (
            config("200M", "[tcp]\nreceive_buffer = '16K'"),
            "window",
            "tcp.receive_buffer",
            "peer_window_bytes",
        ),
    ] {
        shell.write("bad.toml", fault);
        let result = compared(&shell, "good.toml bad.toml --seconds 1 --max-rounds 14");
        assert_eq!(result["cause"]["kind"], kind, "{result:#}");
        assert_eq!(result["differences"][0]["name"], format!("config: {key}"));
        assert!(result["new"]["runs"][0]["counters"][counter].as_f64().unwrap() > 0.0);
    }
}

/// Their figures take a quiet machine, which a test does not have.
#[test]
fn the_examples_run() {
    let shell = Shell::isolated();
    let once = "--rounds 1 --seconds 1";
    let outcome = shell.attempt(&format!("'{EXAMPLES}/slowdown/run' cpu {once} --json"));
    let result: Value = serde_json::from_str(&outcome.stdout).expect(&outcome.stderr);
    let counters = &result["new"]["runs"][0]["counters"];
    assert!(counters["lcore_waiting_for_cpu_percent"].as_f64().unwrap() > 5.0, "{counters}");
    assert!((0.0..101.0).contains(&counters["link_use_percent"].as_f64().unwrap()), "{counters}");

    let linux = format!("'{EXAMPLES}/stands/linux.toml'");
    // The lab's config allows slices, and an impaired cable does not.
    for (workload, config, turns) in [
        ("bulk", "loss", "whole-runs"),
        ("requests", "lab", "slices"),
        ("connections", "window", "whole-runs"),
        ("round-trip", "lab", "slices"),
        ("udp", "link", "whole-runs"),
    ] {
        let config = format!("'{EXAMPLES}/slowdown/{config}.toml'");
        let result = compared(&shell, &format!("{linux} {config} --workload {workload} {once}"));
        assert_eq!(result["turns"]["kind"], turns, "{workload}");
        assert!(result["new"]["value"].as_f64().unwrap() > 0.0, "{workload}");
        assert!(result["new"]["runs"][0]["counters"]["bytes_per_frame"].is_number(), "{workload}");
        let has_latency = result["new"]["details"]["latency_p99_us"].is_number();
        assert_eq!(has_latency, matches!(workload, "requests" | "connections"), "{workload}");
        let has_rtt = result["new"]["runs"][0]["counters"]["rtt_us"].is_number();
        assert!(has_rtt || workload != "requests", "{result:#}");
        // The kernel's side has no counters, which is not the same as zeros.
        assert_eq!(result["counters"], serde_json::json!([]), "{workload}");
    }
}
