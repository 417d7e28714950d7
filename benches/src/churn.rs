//! nginx under short connections and reloads. It panics on any error or growth.

use std::time::{Duration, Instant};

use fastsock_report::markdown;
use fastsock_tests::{Load, Nginx, SERVER, Stand, wait_until};

const STAGES: u32 = 10;
/// After this many stages the pools have reached their full size.
const WARM_STAGES: usize = 2;
const BETWEEN_RELOADS: Duration = Duration::from_secs(1);

pub(crate) fn run(span: Duration) -> String {
    let stand = Stand::lab();
    let nginx = Nginx::start(&stand.server, "nginx", 4, "server { listen 80; return 200 hello; }");
    let (daemon, pid) = (stand.daemon(), stand.daemon().pid());
    let columns = ["Connections", "Reloads", "Daemon, KiB", "nginx's master, KiB", "Descriptors"];
    println!("\n{}", markdown::heading(&columns));
    let (mut connections, mut reloads, mut usage) = (0, 0, Vec::new());
    for _ in 0..STAGES {
        let load = Load::start(&stand, &format!("-H 'Connection: close' http://{SERVER}/"));
        let start = Instant::now();
        while start.elapsed() < span / STAGES {
            std::thread::sleep(BETWEEN_RELOADS);
            nginx.reload();
            reloads += 1;
        }
        let report = load.stop();
        report.assert_flawless();
        connections += report.requests;
        nginx.await_workers();
        wait_until("only the listener is left", || daemon.open_sessions().len() == 1);
        let [ours, theirs] = [pid, nginx.master()].map(|it| it.resident_bytes() >> 10);
        let files = pid.open_files() as u64;
        println!("| {connections} | {reloads} | {ours} | {theirs} | {files} |");
        usage.push([ours, theirs, files]);
    }
    assert_eq!(nginx.complaints(), [""; 0]);
    let (early, last) = (&usage[..=WARM_STAGES], usage[usage.len() - 1]);
    for (column, last) in last.into_iter().enumerate() {
        let warm = early.iter().map(|row| row[column]).max().unwrap_or(0);
        assert!(last <= warm + warm / 10 + 4, "it has grown from {warm} to {last}");
    }
    "\nNo request failed, and nothing grew.".into()
}
