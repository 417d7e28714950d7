//! Stock iperf3 in each of its modes.

use fastsock_tests::{SERVER, SERVER6, Shell, Stand};
use serde_json::Value;

use crate::{MIB, preload};

/// Runs a test, checks that both ends and the stack agree on it, and returns the client's report.
/// It sends a fixed amount, more than the queues hold, so that a slow machine changes no count.
pub(crate) fn measure(stand: &Stand, client: &Shell, options: &str) -> Value {
    let server = stand.server.serve("iperf3 --server --one-off --json", 5201);
    let amount = if options.contains("-u") { "--blockcount 50" } else { "--bytes 200M" };
    let report = client.run(&format!("iperf3 --json {amount} {options}"));
    let [ours, theirs] = [report, server.finish()].map(|text| {
        let report: Value = serde_json::from_str(&text).expect(&text);
        assert!(report["error"].is_null(), "{}", report["error"]);
        report
    });
    let bytes = |report: &Value, sum| report["end"][sum]["bytes"].as_u64().unwrap();
    let (sender, receiver) =
        if options.contains("-R") { (&theirs, &ours) } else { (&ours, &theirs) };
    let (sent, received) = (bytes(sender, "sum_sent"), bytes(receiver, "sum_received"));
    // iperf3 stops counting while the last bytes are on their way.
    assert!(0 < received && received <= sent, "{sent} bytes sent, {received} received");
    assert_eq!([bytes(&ours, "sum_sent"), bytes(&ours, "sum_received")], [sent, received]);
    stand.assert_carried(received);
    ours
}

/// As the README has it: the client is preloaded by hand, and is not strict.
fn on_the_lab(options: &str) -> Value {
    let stand = Stand::lab();
    measure(&stand, &stand.daemon().shell().with(&preload()), &format!("-c {SERVER} {options}"))
}

#[test]
fn tcp_info_is_filled_in() {
    let stand = Stand::lab();
    let report = measure(&stand, &stand.client, &format!("-c {SERVER}"));
    let sender = &report["end"]["streams"][0]["sender"];
    // Nothing is lost, but a machine that pauses can draw a tail loss probe.
    let resent = stand.daemon().counter("tcp_retransmitted");
    assert!(sender["retransmits"].as_u64().unwrap() <= resent, "{sender}");
    assert!(sender["max_snd_cwnd"].as_u64().unwrap() > 10 * 1448, "{sender}");
    assert!((1..1_000_000).contains(&sender["mean_rtt"].as_u64().unwrap()), "{sender}");
    assert_eq!(report["intervals"][0]["streams"][0]["pmtu"], 1500);
}

#[test]
fn reverse() {
    assert_eq!(on_the_lab("-R")["start"]["test_start"]["reverse"], 1);
}

#[test]
fn each_of_eight_streams_moves() {
    let report = on_the_lab("-P 8");
    let streams = report["end"]["streams"].as_array().unwrap();
    assert_eq!(streams.iter().filter(|stream| stream["receiver"]["bytes"] != 0).count(), 8);
}

#[test]
fn both_ways_at_once() {
    let report = on_the_lab("--bidir");
    assert!(report["end"]["sum_received_bidir_reverse"]["bytes"].as_u64().unwrap() > 0);
}

#[test]
fn sendfile() {
    let report = on_the_lab("-Z");
    // iperf3 stops at the first error of `sendfile`, so every byte has gone through that call.
    assert!(report["end"]["sum_sent"]["bytes"].as_u64().unwrap() >= 200 * MIB);
}

#[test]
fn a_chosen_window() {
    let report = on_the_lab("-w 128K");
    // As on Linux, a size that is asked for counts double.
    assert_eq!(
        ["sndbuf_actual", "rcvbuf_actual"].map(|it| report["start"][it].as_u64()),
        [Some(MIB / 4); 2]
    );
}

#[test]
fn a_chosen_segment_size_reaches_the_wire() {
    let stand = Stand::lab();
    measure(&stand, &stand.client, &format!("-c {SERVER} -M 536"));
    let port = &stand.daemon().show("interface")[0];
    let frame = port["tx_bytes"].as_u64().unwrap() / port["tx_packets"].as_u64().unwrap();
    assert!((500..=536 + 54).contains(&frame), "frames of {frame} bytes");
}

#[test]
fn udp() {
    for direction in ["", "-R"] {
        let report = on_the_lab(&format!("-u -b 1M {direction}"));
        let received = &report["end"]["sum_received"];
        assert!(received["packets"] != 0 && received["lost_packets"] == 0, "{received}");
    }
}

#[test]
fn ipv6() {
    for protocol in ["", "-u"] {
        let stand = Stand::lab();
        let report = measure(&stand, &stand.client, &format!("-6 -c {SERVER6} {protocol}"));
        assert_eq!(report["start"]["connected"][0]["remote_host"], SERVER6);
    }
}
