//! Debian's nginx under wrk.

use fastsock_tests::{
    CLIENT, KernelLink, Load, Nginx, SERVER, Side, Stand, WrkReport, is_root, wait_until,
};

use crate::{MIB, random_file};

const WORKERS: usize = 4;
const PAGE: u64 = 1000;
/// nginx drops idle connections when it reloads, so on Linux too only these never fail.
const SHORT: &str = "-H 'Connection: close'";

/// Serves `/page`. `server` is the inside of that block of its config.
fn nginx(stand: &Stand, server: &str) -> Nginx {
    random_file(&stand.server, "page", PAGE);
    Nginx::start(&stand.server, "nginx", WORKERS, &format!("sendfile on; server {{ {server} }}"))
}

#[track_caller]
fn assert_flawless(stand: &Stand, nginx: &Nginx, report: &WrkReport) {
    report.assert_flawless();
    assert_eq!(nginx.complaints(), [""; 0]);
    stand.assert_carried(report.requests * PAGE);
}

/// Many small requests, on kept and on short connections, and one large file.
#[track_caller]
fn assert_serves(stand: &Stand, nginx: &Nginx, site: &str) {
    for options in ["", SHORT] {
        let report = Load::start(stand, &format!("{options} {site}/page")).stop();
        assert_flawless(stand, nginx, &report);
    }
    random_file(&stand.server, "large", 20 * MIB);
    stand.client.run(&format!("curl -fsSk -o copy {site}/large"));
    stand.client.run("cmp copy large");
}

#[test]
fn unprivileged_workers_send_files() {
    let stand = Stand::lab();
    let nginx = nginx(&stand, "listen 80; listen [::]:80; tcp_nopush on;");
    assert_serves(&stand, &nginx, &format!("http://{SERVER}"));
    if is_root() {
        assert!(nginx.workers().iter().all(|worker| worker.uid() != 0));
    } else {
        crate::skip("only root can change the workers' user");
    }
}

#[test]
fn tls() {
    let stand = Stand::lab();
    let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key";
    stand.server.run(&format!("openssl req -x509 {key} -subj /CN=test -out certificate"));
    let nginx =
        nginx(&stand, "listen 443 ssl; ssl_certificate certificate; ssl_certificate_key key;");
    assert_serves(&stand, &nginx, &format!("https://{SERVER}"));
}

/// A proxy on the server's host, for a backend on the client's.
fn proxy(stand: &Stand) -> [Nginx; 2] {
    let backend = Nginx::start(&stand.client, "backend", 1, "server { listen 80; }");
    let to_backend = format!("proxy_pass http://{CLIENT}; proxy_max_temp_file_size 0;");
    [nginx(stand, &format!("listen 80; location / {{ {to_backend} }}")), backend]
}

#[test]
fn reverse_proxy() {
    let stand = Stand::lab();
    let [proxy, _backend] = proxy(&stand);
    assert_serves(&stand, &proxy, &format!("http://{SERVER}"));
}

#[test]
fn reuseport_spreads_connections_over_all_workers() {
    let stand = Stand::lab();
    let nginx = nginx(&stand, "listen 80 reuseport; location /pid { return 200 \"$pid\\n\"; }");
    assert_serves(&stand, &nginx, &format!("http://{SERVER}"));
    let answers = stand.client.run(&format!("curl -fsS {SHORT} 'http://{SERVER}/pid?[1-200]'"));
    for worker in nginx.workers() {
        assert!(answers.lines().any(|pid| pid == worker.0.to_string()), "{worker:?} served none");
    }
}

#[test]
fn a_hundred_reloads_under_load_lose_nothing() {
    let stand = Stand::mixed(KernelLink::Tap, Side::Server);
    let nginx = nginx(&stand, "listen 80; location /large { limit_rate 10m; }");
    random_file(&stand.server, "large", 100 * MIB);
    let sessions = || stand.daemon().open_sessions().len();
    let baseline = sessions();

    let download = stand.client.start(&format!("curl -fsS -o copy http://{SERVER}/large"));
    wait_until("the download has begun", || stand.client.path("copy").exists());
    let kept = Load::start(&stand, &format!("http://{SERVER}/page"));
    let short = Load::start(&stand, &format!("{SHORT} http://{SERVER}/page"));
    (0..100).for_each(|_| nginx.reload());
    assert_eq!(kept.stop().refused, 0);
    assert_flawless(&stand, &nginx, &short.stop());
    download.finish();
    stand.client.run("cmp copy large");

    nginx.await_workers();
    wait_until("only the listener is left", || sessions() == baseline);
}

#[test]
fn a_binary_upgrade_under_load_loses_nothing() {
    for listen in ["listen 80;", "listen 80 reuseport;"] {
        let stand = Stand::lab();
        let nginx = nginx(&stand, listen);
        let load = Load::start(&stand, &format!("{SHORT} http://{SERVER}/page"));
        nginx.upgrade();
        stand.client.run(&format!("curl -fsS -o copy http://{SERVER}/page"));
        stand.client.run("cmp copy page");
        assert_flawless(&stand, &nginx, &load.stop());
    }
}

/// Each request is two connections: one to nginx as a server, and one from it as a proxy.
#[test]
#[ignore = "make soak runs it"]
fn a_million_short_connections_leave_nothing_behind() {
    let stand = Stand::lab();
    let [proxy, backend] = proxy(&stand);
    let baseline = stand.daemon().open_sessions().len();
    let processes = [proxy.workers(), backend.workers(), vec![stand.daemon().pid()]].concat();
    let holdings_after = |connections: u64| {
        let mut made = 0;
        while made < connections {
            let line = format!("wrk -t1 -d2 -c50 --timeout 60 {SHORT} http://{SERVER}/page");
            let report = WrkReport::parse(&stand.client.run(&line));
            assert_flawless(&stand, &proxy, &report);
            made += 2 * report.requests;
        }
        wait_until("all have closed", || stand.daemon().open_sessions().len() == baseline);
        let files: usize = processes.iter().map(|process| process.open_files()).sum();
        (files, processes.iter().map(|process| process.resident_bytes()).sum::<u64>())
    };
    let (early_files, early_memory) = holdings_after(300_000);
    let (files, memory) = holdings_after(700_000);
    assert!(files <= early_files + 2, "descriptors grew from {early_files} to {files}");
    // A leak of 48 bytes a connection would be more.
    assert!(memory < early_memory + 32 * MIB, "memory grew from {early_memory} to {memory}");
}
