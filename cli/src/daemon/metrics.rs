//! Prometheus metrics over HTTP, one client at a time.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastsock_runtime::control::{CounterReport, InterfaceReport, ListenerReport, Stack, TcpReport};
use fastsock_runtime::dataplane::RuntimeReport;
use fastsock_session_server::AppView;
use prometheus::{CounterVec, GaugeVec, Opts, Registry, TEXT_FORMAT, TextEncoder};

/// The time that a client gets to send its whole request, and again to read the answer.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(2);
const LONGEST_REQUEST: usize = 8 << 10;
/// Each listener makes five series, and a server may open any number. Those on the lowest ports are
/// kept, since short-lived listeners have ephemeral ports.
const MAX_LISTENERS: usize = 1024;
const MICROS: f64 = 1e6;

/// A metric's name, its help text, and how to read it from a row. A counter's name ends in
/// `_total`.
type Metric<Row> = (&'static str, &'static str, fn(&Row) -> f64);

const OF_PORTS: &[Metric<InterfaceReport>] = &[
    ("port_up", "Whether the port is switched on and has a carrier", |it| it.up.into()),
    ("port_receive_packets_total", "Frames received", |it| it.rx_packets as f64),
    ("port_receive_bytes_total", "Bytes of frames received", |it| it.rx_bytes as f64),
    ("port_transmit_packets_total", "Frames sent", |it| it.tx_packets as f64),
    ("port_transmit_bytes_total", "Bytes of frames sent", |it| it.tx_bytes as f64),
    ("port_forwarded_packets_total", "Packets received and sent on", |it| it.forwarded as f64),
];
const OF_ERRORS: &[Metric<CounterReport>] =
    &[("errors_total", "Drops and other events, by cause", |it| it.count as f64)];
const OF_LCORES: &[Metric<RuntimeReport>] = &[
    ("lcore_busy_seconds_total", "Time in turns that had work", |it| it.busy_us as f64 / MICROS),
    ("lcore_running_seconds_total", "Time on the CPU", |it| it.running_us as f64 / MICROS),
    ("lcore_waiting_seconds_total", "Time kept from the CPU", |it| it.waiting_us as f64 / MICROS),
    ("lcore_receive_bursts_total", "Polls that brought frames", |it| it.rx_bursts as f64),
];
const OF_POOL: &[Metric<RuntimeReport>] =
    &[("packet_buffers_in_use", "Buffers out of the pool", |it| it.buffers_in_use.into())];
const OF_PROGRAMS: &[Metric<AppView>] = &[
    ("program_sessions", "Open sockets on the stack", |it| it.sessions as f64),
    ("program_buffer_bytes", "Memory of their queues", |it| it.buffer_bytes as f64),
];
const OF_TCP: &[Metric<TcpReport>] =
    &[("tcp_accepts_total", "Connections put in an accept queue", |it| it.accepts as f64)];
const OF_STATES: &[Metric<Labelled<u64, 2>>] =
    &[("tcp_sockets", "TCP sockets, by state", |it| it.0 as f64)];
const OF_LISTENERS: &[Metric<Labelled<ListenerReport, 3>>] = &[
    ("listener_accept_queue", "Connections waiting for accept", |it| {
        it.0.queue.accept_queue as f64
    }),
    ("listener_backlog", "The backlog given to listen", |it| it.0.queue.backlog as f64),
    ("listener_half_open", "Connections in SYN-RECEIVED", |it| it.0.half_open as f64),
    ("listener_accepts_total", "Connections put in the queue", |it| it.0.queue.accepts as f64),
    ("listener_overflows_total", "Drops at a full queue", |it| it.0.queue.overflows as f64),
];

/// A row, and the values of its labels.
type Labelled<Row, const LABELS: usize> = (Row, [String; LABELS]);

pub(super) fn listen(address: SocketAddr) -> Result<TcpListener> {
    let listener = TcpListener::bind(address).with_context(|| {
        format!("set `metrics` to a free port of this machine, since {address} cannot be used")
    })?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

pub(super) fn answer_next(listener: &TcpListener, stack: &Stack) -> Result<()> {
    let (mut client, _) = listener.accept()?;
    let request = read_request(&mut client)?;
    let mut words = request.split([' ', '?']);
    let (status, body) = match (words.next(), words.next()) {
        (Some("GET"), Some("/metrics")) => ("200 OK", render(stack)?),
        _ => ("404 Not Found", "The metrics are at GET /metrics\n".to_owned()),
    };
    let answer = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {TEXT_FORMAT}\r\nContent-Length: {}\r\n\
         Connection: close\r\n\r\n{body}",
        body.len()
    );
    let (mut rest, deadline) = (answer.as_bytes(), Instant::now() + CLIENT_TIMEOUT);
    while !rest.is_empty() {
        client.set_write_timeout(Some(left_until(deadline)))?;
        rest = &rest[client.write(rest)?..];
    }
    Ok(())
}

fn read_request(client: &mut TcpStream) -> Result<String> {
    let (mut request, mut length) = ([0; LONGEST_REQUEST], 0);
    let deadline = Instant::now() + CLIENT_TIMEOUT;
    while !request[..length].windows(3).any(|end| end == b"\n\r\n" || end[1..] == *b"\n\n") {
        client.set_read_timeout(Some(left_until(deadline)))?;
        let count = client.read(&mut request[length..])?;
        ensure!(count > 0, "the request is cut short, or too long");
        length += count;
    }
    Ok(String::from_utf8_lossy(&request[..length]).into_owned())
}

/// The time left until `deadline`. A socket refuses a timeout of zero, so an expired deadline
/// becomes an error.
fn left_until(deadline: Instant) -> Duration {
    deadline.saturating_duration_since(Instant::now())
}

fn render(stack: &Stack) -> Result<String> {
    let (page, lcores) = (Registry::new(), stack.runtime());
    add(&page, OF_PORTS, &stack.interfaces(), ["host", "port"], |it| {
        [it.host.clone(), it.name.clone()]
    })?;
    add(&page, OF_ERRORS, &stack.counters(), ["host", "port", "cause"], |it| {
        [it.host.clone().unwrap_or_default(), it.port.clone().unwrap_or_default(), it.name.into()]
    })?;
    add(&page, OF_LCORES, &lcores, ["cpu"], |it| [it.cpu.to_string()])?;
    add(&page, OF_POOL, &lcores[..1], [], |_| [])?;
    add(&page, OF_PROGRAMS, &stack.apps(), ["host", "program"], |it| {
        [it.host.clone(), it.program.clone()]
    })?;
    add_tcp(&page, stack.tcp())?;
    Ok(TextEncoder::new().encode_to_string(&page.gather())?)
}

fn add_tcp(page: &Registry, hosts: Vec<TcpReport>) -> Result<()> {
    add(page, OF_TCP, &hosts, ["host"], |it| [it.host.clone()])?;
    let (mut states, mut listeners) = (Vec::new(), Vec::new());
    for mut tcp in hosts {
        states.extend(
            tcp.states.iter().map(|&(name, count)| (count, [tcp.host.clone(), name.into()])),
        );
        tcp.listeners.sort_by_key(|it| it.local.map(|local| (local.port(), local.ip())));
        listeners.extend(
            tcp.listeners.into_iter().take(MAX_LISTENERS).filter_map(|it| {
                Some((*it.listener?, [it.host, it.local?.to_string(), it.program?]))
            }),
        );
    }
    add(page, OF_STATES, &states, ["host", "state"], |it| it.1.clone())?;
    add(page, OF_LISTENERS, &listeners, ["host", "local", "program"], |it| it.1.clone())
}

/// Rows with the same labels are added up.
fn add<Row, const LABELS: usize>(
    page: &Registry,
    metrics: &[Metric<Row>],
    rows: &[Row],
    names: [&str; LABELS],
    labels: impl Fn(&Row) -> [String; LABELS],
) -> Result<()> {
    for (name, help, value) in metrics {
        let options = Opts::new(*name, *help).namespace("fastsock");
        if name.ends_with("_total") {
            let counters = CounterVec::new(options, &names)?;
            rows.iter().for_each(|row| counters.with_label_values(&labels(row)).inc_by(value(row)));
            page.register(Box::new(counters))?;
        } else {
            let gauges = GaugeVec::new(options, &names)?;
            rows.iter().for_each(|row| gauges.with_label_values(&labels(row)).add(value(row)));
            page.register(Box::new(gauges))?;
        }
    }
    Ok(())
}
