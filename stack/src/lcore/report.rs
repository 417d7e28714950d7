//! What the stack tells of itself. The field names are those of `fastsock show --json`.

use std::net::SocketAddr;

use fastsock_session::{Protocol, TcpState};
use serde::Serialize;

use super::Link;
use super::ports::WirePort;
use super::turn::Lcore;
use crate::apps::SessionView;
use crate::summary::SocketSummary;

/// A frame that the port segments counts once.
#[derive(Clone, Debug, Serialize)]
pub struct InterfaceReport {
    pub host: String,
    pub name: String,
    /// A PCI address, a virtual device's name, or `cable NAME`.
    pub device: String,
    pub driver: String,
    pub up: bool,
    pub mac: String,
    pub mtu: u16,
    pub addresses: Vec<String>,
    pub offloads: Vec<&'static str>,
    pub rx_packets: u64,
    pub rx_bytes: u64,
    pub tx_packets: u64,
    pub tx_bytes: u64,
}

/// What only a program knows is `None` for a socket that has none, as in TIME-WAIT.
#[derive(Clone, Debug, Serialize)]
pub struct SessionReport {
    pub host: String,
    pub protocol: &'static str,
    pub state: &'static str,
    pub local: Option<SocketAddr>,
    pub remote: Option<SocketAddr>,
    pub pid: Option<u32>,
    pub program: Option<String>,
    pub rx_queued: Option<u64>,
    pub tx_queued: Option<u64>,
    pub bytes_received: u64,
    pub bytes_acked: u64,
    pub retransmits: u32,
    pub rtt_us: u32,
    pub cwnd_bytes: u32,
}

#[derive(Clone, Debug, Serialize)]
pub struct CounterReport {
    /// `None` for the counters of the session layer, which serves all hosts.
    pub host: Option<String>,
    pub port: Option<String>,
    pub name: &'static str,
    pub count: u64,
}

pub(super) fn interfaces(lcore: &Lcore) -> Vec<InterfaceReport> {
    ports(lcore).map(|(host, port)| interface(host, port)).collect()
}

pub(super) fn sessions(lcore: &mut Lcore) -> Vec<SessionReport> {
    let mut reports = Vec::new();
    for (name, host) in lcore.names.iter().zip(&lcore.hosts) {
        for socket in host.sockets() {
            let view = socket.tag.and_then(|tag| lcore.apps.describe(tag));
            reports.push(session(name, &socket, view));
        }
    }
    reports
}

pub(super) fn counters(lcore: &Lcore) -> Vec<CounterReport> {
    let report = |host: Option<&String>, port: Option<&String>, (name, count)| CounterReport {
        host: host.cloned(),
        port: port.cloned(),
        name,
        count,
    };
    let mut reports = Vec::new();
    for (host, port) in ports(lcore) {
        reports.extend(drops(port).map(|drop| report(Some(host), Some(&port.spec.name), drop)));
    }
    for (name, host) in lcore.names.iter().zip(&lcore.hosts) {
        reports.extend(host.counters().map(|counter| report(Some(name), None, counter)));
    }
    reports.extend(lcore.apps.counters().into_iter().map(|counter| report(None, None, counter)));
    reports
}

fn ports(lcore: &Lcore) -> impl Iterator<Item = (&String, &WirePort)> {
    let hosts = lcore.names.iter().zip(&lcore.wires);
    hosts.flat_map(|(name, wire)| wire.ports.iter().map(move |port| (name, port)))
}

fn interface(host: &str, port: &WirePort) -> InterfaceReport {
    let has = port.device.features;
    let offloads = [
        ("rx-checksum", has.rx_checksum),
        ("tx-checksum", has.tx_checksum),
        ("tso", has.tso),
        ("rss", has.rss),
    ];
    InterfaceReport {
        host: host.to_owned(),
        name: port.spec.name.clone(),
        device: match &port.spec.link {
            Link::Device(device) => device.name().to_owned(),
            Link::Cable(name) => format!("cable {name}"),
        },
        driver: port.device.driver.clone(),
        up: port.device.link_up(),
        mac: port.device.mac.map(|byte| format!("{byte:02x}")).join(":"),
        mtu: port.spec.mtu,
        addresses: port.spec.addresses.iter().map(ToString::to_string).collect(),
        offloads: offloads.into_iter().filter_map(|(name, on)| on.then_some(name)).collect(),
        rx_packets: port.counters.rx_packets,
        rx_bytes: port.counters.rx_bytes,
        tx_packets: port.counters.tx_packets,
        tx_bytes: port.counters.tx_bytes,
    }
}

fn drops(port: &WirePort) -> [(&'static str, u64); 10] {
    let device = port.device.drops();
    [
        ("cable_lost", port.queue.cable_drops().lost),
        ("cable_queue_full", port.queue.cable_drops().queue_full),
        ("rx_missed", device.rx_missed),
        ("rx_no_buffer", device.rx_no_buffer),
        ("rx_device_error", device.rx_errors),
        ("tx_device_error", device.tx_errors),
        ("tx_offload_refused", port.queue.refused()),
        ("tx_no_buffer", port.counters.tx_no_buffer),
        ("tx_queue_full", port.counters.tx_queue_full),
        ("tx_stalled", port.counters.tx_stalled),
    ]
}

fn session(host: &str, socket: &SocketSummary, view: Option<SessionView>) -> SessionReport {
    SessionReport {
        host: host.to_owned(),
        protocol: match socket.protocol {
            Protocol::Tcp => "tcp",
            Protocol::Udp => "udp",
        },
        state: state_name(socket.state),
        local: socket.local,
        remote: socket.remote,
        pid: view.as_ref().map(|view| view.pid),
        rx_queued: view.as_ref().map(|view| view.rx_queued as u64),
        tx_queued: view.as_ref().map(|view| view.tx_queued as u64),
        program: view.map(|view| view.program),
        bytes_received: socket.info.bytes_received,
        bytes_acked: socket.info.bytes_acked,
        retransmits: socket.info.segments_retransmitted,
        rtt_us: socket.info.rtt_us,
        cwnd_bytes: socket.info.congestion_window,
    }
}

/// As RFC 9293 §3.3.2 spells them.
fn state_name(state: TcpState) -> &'static str {
    match state {
        TcpState::Established => "ESTABLISHED",
        TcpState::SynSent => "SYN-SENT",
        TcpState::SynReceived => "SYN-RECEIVED",
        TcpState::FinWait1 => "FIN-WAIT-1",
        TcpState::FinWait2 => "FIN-WAIT-2",
        TcpState::TimeWait => "TIME-WAIT",
        TcpState::Closed => "CLOSED",
        TcpState::CloseWait => "CLOSE-WAIT",
        TcpState::LastAck => "LAST-ACK",
        TcpState::Listen => "LISTEN",
        TcpState::Closing => "CLOSING",
    }
}
