//! `fastsock show`.

use std::io::{ErrorKind, Write};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::control::{Client, Request, Topic};
use crate::{table, tables};

pub const TRAFFIC: [&str; 6] = ["host", "name", "rx_packets", "rx_bytes", "tx_packets", "tx_bytes"];
const PORTS: [&str; 8] = ["host", "name", "device", "up", "mtu", "mac", "addresses", "offloads"];
const SESSIONS: [&str; 11] = [
    "host",
    "protocol",
    "state",
    "local",
    "remote",
    "rx_queued",
    "tx_queued",
    "rtt_us",
    "retransmits",
    "pid",
    "program",
];
const WINDOWS: [&str; 9] = [
    "host",
    "local",
    "remote",
    "engine",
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
const RUNTIME: [&str; 7] =
    ["cpu", "elapsed_us", "busy_us", "running_us", "waiting_us", "rx_bursts", "rx_frames"];

pub fn show(topic: Topic, host: Option<String>, json: bool, verbose: bool) -> Result<()> {
    if matches!(topic, Topic::Route | Topic::Acl) {
        return tables::list(topic, &hosts(host.as_deref())?, json);
    }
    let request = Request::Show(topic);
    let mut answer = match topic {
        Topic::Version => match Client::find() {
            Ok(Some(daemon)) => daemon.ask(&request)?,
            _ => version(Value::Null),
        },
        _ => Client::require()?.ask(&request)?,
    };
    if let (Some(host), Some(rows)) = (host, answer.as_array_mut()) {
        hosts(Some(&host))?;
        rows.retain(|row| row["host"].as_str().is_none_or(|name| name == host));
    }
    print(&if json { format!("{answer:#}\n") } else { text(topic, &answer, verbose) })
}

/// The one that is named, which must exist, or else all.
fn hosts(named: Option<&str>) -> Result<Vec<String>> {
    let ports = Client::require()?.ask(&Request::Show(Topic::Interface))?;
    let ports = ports.as_array().into_iter().flatten();
    let mut all: Vec<_> = ports.map(|port| table::cell(&port["host"])).collect();
    all.dedup();
    let Some(name) = named else { return Ok(all) };
    let known = all.join(", ");
    ensure!(all.iter().any(|it| it == name), "there is no host {name:?}: the hosts are {known}");
    Ok(vec![name.to_owned()])
}

/// This program's versions, with what `daemon` says of a running one.
pub fn version(daemon: Value) -> Value {
    let dpdk = fastsock_stack::lcore::dpdk_version().replace("DPDK ", "");
    json!({ "fastsock": env!("CARGO_PKG_VERSION"), "dpdk": dpdk, "daemon": daemon })
}

/// A reader that leaves early, as `head` does, is no failure.
pub fn print(text: &str) -> Result<()> {
    print_part(text).map(drop)
}

/// Returns whether the reader is still there.
pub fn print_part(text: &str) -> Result<bool> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        written => Ok(written.is_ok()),
    }
}

fn text(topic: Topic, answer: &Value, verbose: bool) -> String {
    let rows = answer.as_array().map_or(&[][..], Vec::as_slice);
    match topic {
        Topic::Version => version_text(answer),
        Topic::Interface => {
            let routing: Vec<_> =
                rows.iter().filter(|it| it["forwarding"] == true).cloned().collect();
            let mut tables = vec![table::render(&PORTS, rows), table::render(&TRAFFIC, rows)];
            tables.extend((!routing.is_empty()).then(|| table::render(&FORWARDING, &routing)));
            tables.join("\n")
        }
        Topic::Session if verbose => table::render(&SESSIONS, rows) + &connections_text(rows),
        Topic::Session => table::render(&SESSIONS, rows),
        Topic::Errors => {
            let seen: Vec<_> = rows.iter().filter(|row| row["count"] != 0).cloned().collect();
            table::render(&ERRORS, &seen)
        }
        Topic::Runtime => table::render(&RUNTIME, rows),
        Topic::Neighbor => table::render(&NEIGHBORS, rows),
        Topic::Route | Topic::Acl => unreachable!("they are listed in pages"),
        Topic::Apps => table::render(&APPS, rows),
    }
}

fn connections_text(sessions: &[Value]) -> String {
    let open: Vec<_> = sessions.iter().filter(|row| row["engine"].is_string()).cloned().collect();
    let (windows, limits) = (table::render(&WINDOWS, &open), table::render(&LIMITS, &open));
    format!("\n{windows}\nTime for which sending was limited by each:\n{limits}")
}

fn version_text(answer: &Value) -> String {
    let [fastsock, dpdk] = ["fastsock", "dpdk"].map(|name| table::cell(&answer[name]));
    let daemon = &answer["daemon"];
    let [pid, folder, lcores] = ["pid", "folder", "lcores"].map(|name| table::cell(&daemon[name]));
    let state = match daemon["hugepages"].as_bool() {
        Some(true) => format!("pid {pid} in {folder}, on CPU {lcores}, with hugepages"),
        Some(false) => format!("pid {pid} in {folder}, on CPU {lcores}, without hugepages"),
        None => "none found".to_owned(),
    };
    format!("fastsock {fastsock} on DPDK {dpdk}\ndaemon: {state}\n")
}
