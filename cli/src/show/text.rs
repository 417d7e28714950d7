//! The daemon's answers as tables.

use fastsock_generator::results::figures::bit_rate;
use serde_json::{Value, json};

use crate::table;

pub(crate) const TRAFFIC: [&str; 6] =
    ["host", "name", "rx_packets", "rx_bytes", "tx_packets", "tx_bytes"];
const PORTS: [&str; 8] = ["host", "name", "device", "up", "mtu", "mac", "addresses", "offloads"];
const SESSIONS: [&str; 13] = [
    "host",
    "protocol",
    "state",
    "local",
    "remote",
    "rx_queued",
    "tx_queued",
    "rtt_us",
    "retransmits",
    "engine",
    "moved_for",
    "pid",
    "program",
];
const LISTENERS: [&str; 9] = [
    "host",
    "local",
    "accept_queue",
    "backlog",
    "half_open",
    "accepts",
    "overflows",
    "pid",
    "program",
];
const WINDOWS: [&str; 8] = [
    "host",
    "local",
    "remote",
    "cwnd_bytes",
    "peer_window_bytes",
    "window_bytes",
    "retransmit_timeouts",
    "persist_timeouts",
];
const LIMITS: [&str; 9] = [
    "host",
    "local",
    "remote",
    "application_us",
    "send_buffer_us",
    "peer_window_us",
    "congestion_window_us",
    "recovery_us",
    "port_us",
];
const ERRORS: [&str; 4] = ["count", "name", "host", "port"];
const APPS: [&str; 7] =
    ["pids", "program", "host", "sessions", "on_stack", "in_kernel", "buffer_bytes"];
const NEIGHBORS: [&str; 5] = ["host", "port", "address", "mac", "state"];
const FORWARDING: [&str; 4] = ["host", "name", "queues", "forwarded"];
const ADDRESSES: [&str; 4] = ["host", "name", "up", "address"];
const HARDWARE: [&str; 12] = [
    "host", "name", "device", "driver", "up", "speed", "queues", "mtu", "mac", "vlan", "tap",
    "offloads",
];
const RUNTIME: [&str; 9] = [
    "cpu",
    "load_%",
    "elapsed_us",
    "busy_us",
    "running_us",
    "waiting_us",
    "rx_bursts",
    "rx_frames",
    "connection_memory",
];

pub(crate) fn interfaces(ports: &[Value]) -> String {
    let routing: Vec<_> = ports.iter().filter(|it| it["forwarding"] == true).cloned().collect();
    let mut tables = vec![table::render(&PORTS, ports), table::render(&TRAFFIC, ports)];
    tables.extend((!routing.is_empty()).then(|| table::render(&FORWARDING, &routing)));
    tables.join("\n")
}

pub(crate) fn addresses(ports: &[Value]) -> String {
    let rows = ports.iter().flat_map(|port| {
        let addresses = port["addresses"].as_array().filter(|addresses| !addresses.is_empty());
        let addresses = addresses.map_or(&[Value::Null][..], Vec::as_slice);
        addresses.iter().map(move |address| with(port, "address", address.clone()))
    });
    table::render(&ADDRESSES, &rows.collect::<Vec<_>>())
}

pub(crate) fn hardware(ports: &[Value]) -> String {
    let speed = |port: &Value| json!(port["line_rate_bps"].as_f64().map(bit_rate));
    let rows: Vec<_> = ports.iter().map(|port| with(port, "speed", speed(port))).collect();
    table::render(&HARDWARE, &rows)
}

pub(crate) fn sessions(rows: &[Value], is_verbose: bool) -> String {
    let mut all = table::render(&SESSIONS, rows);
    let listeners: Vec<_> = rows.iter().filter(|row| row["backlog"].is_number()).cloned().collect();
    if !listeners.is_empty() {
        all += &format!("\n{}", table::render(&LISTENERS, &listeners));
    }
    if !is_verbose {
        return all;
    }
    let open: Vec<_> = rows.iter().filter(|row| row["engine"].is_string()).cloned().collect();
    let (windows, limits) = (table::render(&WINDOWS, &open), table::render(&LIMITS, &open));
    format!("{all}\n{windows}\nTime for which sending was limited by each:\n{limits}")
}

pub(crate) fn errors(rows: &[Value], is_verbose: bool) -> String {
    let seen: Vec<_> = rows.iter().filter(|row| is_verbose || row["count"] != 0).cloned().collect();
    table::render(&ERRORS, &seen)
}

pub(crate) fn runtime(lcores: &[Value]) -> String {
    let load = |lcore: &Value| {
        let [busy, elapsed] = ["busy_us", "elapsed_us"].map(|it| lcore[it].as_u64().unwrap_or(0));
        json!(100 * busy / elapsed.max(1))
    };
    let rows: Vec<_> = lcores.iter().map(|lcore| with(lcore, "load_%", load(lcore))).collect();
    table::render(&RUNTIME, &rows)
}

pub(crate) fn neighbors(rows: &[Value]) -> String {
    table::render(&NEIGHBORS, rows)
}

pub(crate) fn apps(rows: &[Value]) -> String {
    let mut text = table::render(&APPS, rows);
    for row in rows {
        let (program, refused) = (table::cell(&row["program"]), row["refused_options"].as_object());
        for (option, count) in refused.into_iter().flatten() {
            text += &format!("{program}: refused {option} ({count})\n");
        }
        for notice in row["notices"].as_array().into_iter().flatten() {
            text += &format!("{program}: {}\n", table::cell(notice));
        }
    }
    text
}

fn with(row: &Value, field: &str, value: Value) -> Value {
    let mut row = row.clone();
    row[field] = value;
    row
}

pub(crate) fn version(answer: &Value, is_verbose: bool) -> String {
    let [fastsock, dpdk] = ["fastsock", "dpdk"].map(|name| table::cell(&answer[name]));
    let daemon = &answer["daemon"];
    let [pid, folder, lcores] = ["pid", "folder", "lcores"].map(|name| table::cell(&daemon[name]));
    let state = match daemon["hugepages"].as_bool() {
        Some(true) => format!("pid {pid} in {folder}, on CPU {lcores}, with hugepages"),
        Some(false) => format!("pid {pid} in {folder}, on CPU {lcores}, without hugepages"),
        None => "none found".to_owned(),
    };
    let build = daemon["build"].as_str().filter(|_| is_verbose);
    let build = build.map(|build| format!("build: {build}\n")).unwrap_or_default();
    format!("fastsock {fastsock} on DPDK {dpdk}\ndaemon: {state}\n{build}")
}
