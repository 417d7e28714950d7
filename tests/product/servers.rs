//! Debian's servers and tools, as they come.

use fastsock_tests::{CLIENT, Load, Process, SERVER, SERVER6, Stand, number_after, wait_until};

use crate::{MIB, random_file};

/// lighttpd, serving the stand's folder on port 80.
fn lighttpd(stand: &Stand, event_handler: &str) -> Process {
    let config = format!(
        "server.document-root = var.CWD
         server.event-handler = {event_handler:?}
         server.max-fds = 1024
         $SERVER[\"socket\"] == \"[::]:80\" {{ }}"
    );
    stand.server.write("lighttpd.conf", config);
    stand.server.serve("lighttpd -D -f lighttpd.conf", 80)
}

#[track_caller]
fn assert_survives_wrk(stand: &Stand, url: &str) {
    let report = Load::start(stand, url).stop();
    report.assert_flawless();
    stand.assert_carried(report.requests * 1000);
}

#[test]
fn redis_saves_in_the_background_under_its_benchmark() {
    let stand = Stand::lab();
    let _redis = stand.server.serve("redis-server --protected-mode no --save ''", 6379);
    let ask = |command: &str| stand.client.run(&format!("redis-cli -h {SERVER} {command}"));
    let benchmark = format!("redis-benchmark -h {SERVER} -q -n 50000");
    stand.client.run(&format!("{benchmark} -t set,get -r 10000 -d 1000 -P 16"));

    let load = stand.client.start(&format!("{benchmark} -t incr --threads 2"));
    wait_until("the load has begun", || ask("exists counter:__rand_int__") == "1\n");
    assert_eq!(ask("bgsave"), "Background saving started\n");
    wait_until("the child has saved", || ask("info").contains("rdb_bgsave_in_progress:0"));
    load.finish();

    assert!(ask("info").contains("rdb_last_bgsave_status:ok"));
    assert!(stand.server.run("redis-check-rdb dump.rdb").contains("RDB looks OK"));
    assert!(number_after("", &ask("get counter:__rand_int__")) >= 50_000.0);
    stand.assert_carried(50_000 * 1000);
}

#[test]
fn haproxy_relays_from_several_threads() {
    let stand = Stand::lab();
    random_file(&stand.server, "small", 1000);
    random_file(&stand.server, "large", 20 * MIB);
    let _backend = lighttpd(&stand, "linux-sysepoll");
    let config = format!(
        "global\n nbthread 4\n maxconn 400
         defaults\n mode http\n timeout connect 30s\n timeout client 30s\n timeout server 30s
         listen copied\n bind :8080\n server backend {SERVER}:80 check
         listen spliced\n bind :8081\n option splice-response\n server backend {SERVER}:80\n"
    );
    stand.client.write("haproxy.cfg", config);
    let _proxy = stand.client.serve("haproxy -db -f haproxy.cfg", 8081);

    assert_survives_wrk(&stand, &format!("http://{CLIENT}:8080/small"));
    for port in [8080, 8081] {
        stand.server.run(&format!("curl -fsS -o copy http://{CLIENT}:{port}/large"));
        stand.server.run("cmp copy large");
    }
    stand.assert_carried(4 * 20 * MIB);
}

#[test]
fn memcached_serves_clients_from_four_threads() {
    let stand = Stand::lab();
    let _memcached = stand.server.serve("memcached --user root --threads 4", 11211);
    let clients = (0..16).map(|client| {
        let (mut requests, mut replies) = (String::new(), String::new());
        for item in 0..500 {
            let (key, value) = (format!("{client}.{item}"), format!("{:01000}", client * item));
            requests += &format!("set {key} 0 0 1000\r\n{value}\r\nget {key}\r\n");
            replies += &format!("STORED\r\nVALUE {key} 0 1000\r\n{value}\r\nEND\r\n");
        }
        stand.client.write(&format!("requests{client}"), requests + "quit\r\n");
        let line = format!("socat -t 60 - TCP:{SERVER}:11211 < requests{client}");
        (stand.client.start(&line), replies)
    });
    for (client, replies) in clients.collect::<Vec<_>>() {
        assert!(client.finish() == replies, "a client got other replies");
    }
    stand.assert_carried(16 * 500 * 2000);
}

#[test]
fn lighttpd_serves_in_select_mode() {
    let stand = Stand::lab();
    random_file(&stand.server, "small", 1000);
    let _server = lighttpd(&stand, "select");
    assert_survives_wrk(&stand, &format!("-H 'Connection: close' http://{SERVER}/small"));
}

#[test]
fn curl_downloads_in_parallel_and_reports_a_refusal() {
    let stand = Stand::lab();
    random_file(&stand.server, "file", 20 * MIB);
    let _server = lighttpd(&stand, "poll");
    stand.client.run(&format!("curl -fsSZ -o four {SERVER}/file -o six [{SERVER6}]/file"));
    stand.client.run("sh -c 'cmp four file && cmp six file'");
    stand.assert_carried(40 * MIB);
    let refused = stand.client.attempt(&format!("curl -sSv {SERVER}:81"));
    assert!(refused.stderr.contains("Connection refused"), "{refused:?}");
}

#[test]
fn socat_forks_and_execs_for_each_connection() {
    // With `nofork`, the socket itself becomes the stdin and stdout of cat.
    for service in ["EXEC:cat", "EXEC:cat,nofork", "SYSTEM:'cat | cat',nofork"] {
        let stand = Stand::lab();
        random_file(&stand.client, "sent", 4 * MIB);
        let line = format!("socat -t 60 TCP-LISTEN:7000,fork {service}");
        let _server = stand.server.serve(&line, 7000);
        let clients = [0, 1, 2, 3].map(|n| {
            (n, stand.client.start(&format!("socat -t 60 - TCP:{SERVER}:7000 < sent > echo{n}")))
        });
        for (n, client) in clients {
            client.finish();
            stand.client.run(&format!("cmp sent echo{n}"));
        }
        stand.assert_carried(4 * 2 * 4 * MIB);
    }
}

#[test]
fn sockperf_plays_ping_pong() {
    for protocol in ["--tcp", ""] {
        let stand = Stand::lab();
        let _server = stand.server.serve(&format!("sockperf server -i {SERVER} {protocol}"), 11111);
        let line = format!("sockperf ping-pong -i {SERVER} {protocol} -m 64 --data-integrity");
        let report = stand.client.run(&line);
        assert!(report.contains("dropped messages = 0; # duplicated messages = 0"), "{report}");
        let exchanges = number_after("ReceivedMessages=", &report) as u64;
        assert!(exchanges > 0, "{report}");
        stand.assert_carried(exchanges * 2 * 64);
    }
}
