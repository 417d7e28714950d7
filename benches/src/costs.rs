//! The CPU time that the stack takes: when idle, and for each packet and byte.

use std::time::{Duration, Instant};

use fastsock_compare::quantile;
use fastsock_tests::{Daemon, Nginx, SERVER, Shell, Stand, wait_until};

use crate::row;
use crate::sides::{ENGINES, RunPlan, lab};

const IDLE_CONNECTIONS: usize = 1000;

/// The CPU that the daemon and nginx use while nginx holds idle connections.
pub(crate) fn idle(seconds: u64) -> String {
    let stand = Stand::lab();
    let server = format!("server {{ listen {SERVER}:80 backlog=4096; client_header_timeout 1d; }}");
    let nginx = Nginx::start(&stand.server, "nginx", 1, &server);
    let connect = format!("exec {{fd}}<>/dev/tcp/{SERVER}/80");
    let hold = format!("for _ in {{1..{IDLE_CONNECTIONS}}}; do {connect}; done; read -u $fd");
    let _client = stand.client.start(&format!("prlimit --nofile=2000 bash -c '{hold}'"));
    wait_until("all are connected", || stand.daemon().open_sessions().len() > 2 * IDLE_CONNECTIONS);

    let (daemon, worker) = (stand.daemon().pid(), nginx.workers()[0]);
    let work = || Duration::from_micros(stand.daemon().total("runtime", "busy_us"));
    let spent = || [daemon.cpu_time(), work(), worker.cpu_time()];
    let (start, before) = (Instant::now(), spent());
    std::thread::sleep(Duration::from_secs(seconds));
    let titles = ["Idle daemon", "Idle daemon's own figure for work", "Idle nginx"];
    let rows = titles.iter().zip(spent()).zip(before).map(|((title, after), before)| {
        let share = (after - before).div_duration_f64(start.elapsed());
        row::alone(&format!("{title}, % of a CPU"), 100.0 * share)
    });
    rows.collect::<Vec<_>>().join("\n")
}

/// Cycles for each packet and byte. One lcore runs both ends of the lab, so each packet is paid for
/// twice: sent, and received.
pub(crate) fn cycles(plan: RunPlan) -> String {
    let rows = ENGINES.into_iter().flat_map(|engine| {
        let daemon = Daemon::up_with(&Shell::isolated(), engine, &lab());
        let mut stand = Stand::on(&daemon);
        stand.client.pin(1);
        stand.server.pin(1);
        let bulk = {
            let _server = stand.server.serve("iperf3 -s", 5201);
            let _client = stand.client.start(&format!("iperf3 -c {SERVER} -t 0"));
            sample(&daemon, plan)
        };
        let page = format!(
            "keepalive_requests 1000000000; server {{ listen 80; return 200 {}; }}",
            "x".repeat(600)
        );
        let _nginx = Nginx::start(&stand.server, "nginx", 1, &page);
        let _wrk = stand.client.start(&format!("wrk -t1 -c100 -d1h http://{SERVER}/"));
        let requests = sample(&daemon, plan);
        [
            format!("| iperf3, {engine} | {bulk} |"),
            format!("| nginx requests, {engine} | {requests} |"),
        ]
    });
    row::table(&["Job", "Cycles a packet", "Cycles a byte", "Lcore busy, %"], rows)
}

/// A row's cells. They count the time stamp counter's cycles in the lcore's turns that had work.
fn sample(daemon: &Daemon, plan: RunPlan) -> String {
    let totals = || {
        let [busy, elapsed] = ["busy_us", "elapsed_us"].map(|it| daemon.total("runtime", it));
        let [packets, bytes] = ["tx_packets", "tx_bytes"].map(|it| daemon.total("interface", it));
        [busy, elapsed, packets, bytes].map(|it| it as f64)
    };
    let cycles_a_microsecond = daemon.total("runtime", "clock_hz") as f64 / 1e6;
    let mut columns = [const { Vec::new() }; 3];
    // Round 0 is a warm-up.
    for round in 0..=plan.rounds {
        let before = totals();
        std::thread::sleep(Duration::from_secs(if round == 0 { 1 } else { plan.seconds }));
        let after = totals();
        let [busy, elapsed, packets, bytes] = std::array::from_fn(|at| after[at] - before[at]);
        let cycles = busy * cycles_a_microsecond;
        let figures = [cycles / packets, cycles / bytes, 100.0 * busy / elapsed];
        columns.iter_mut().zip(figures).filter(|_| round > 0).for_each(|(all, it)| all.push(it));
    }
    let cells =
        columns.map(|all| row::with_range([0.5, 0.0, 1.0].map(|it| quantile(all.clone(), it))));
    cells.join(" | ")
}
