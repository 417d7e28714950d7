//! The TCP engines: which carries what, meeting each other and Linux on a bad link, and their accounts.

use fastsock_tests::{
    Daemon, Load, Nginx, Path, SERVER, Shell, Signal, Stand, number_after, wait_until,
};
use serde_json::Value;

use crate::{GUEST, MIB, preload, script};

/// Exchanges `bytes` each way while segments are lost, repeated and reordered. `None` is Linux.
fn survives_a_bad_link(client: Option<&str>, server: Option<&str>, bytes: u64) {
    let (stand, between, interfaces) = Stand::apart(client, server);
    let mut mangler = between.start(&format!("{} {interfaces}", script("python3", "mangle.py")));
    mangler.await_output("ready");
    let server = stand.server.serve(&format!("{GUEST} seeded-server {SERVER}:7000 {bytes}"), 7000);
    stand.client.start(&format!("{GUEST} seeded-client {SERVER}:7000 {bytes}")).slow().finish();
    server.slow().finish();
    stand.assert_carried(2 * bytes);

    mangler.pid().signal(Signal::SIGTERM);
    let report = mangler.finish();
    assert!(["lost", "repeated", "reordered"].iter().all(|it| number_after(it, &report) >= 5.0));
}

#[test]
fn the_default_and_linux_survive_a_bad_link() {
    survives_a_bad_link(Some("auto"), None, 8 * MIB);
    survives_a_bad_link(None, Some("auto"), 8 * MIB);
}

#[test]
fn native_and_linux_survive_a_bad_link() {
    survives_a_bad_link(Some("native"), None, 8 * MIB);
    survives_a_bad_link(None, Some("native"), 8 * MIB);
}

#[test]
fn smoltcp_and_linux_survive_a_bad_link() {
    survives_a_bad_link(Some("smoltcp"), None, MIB);
    survives_a_bad_link(None, Some("smoltcp"), MIB);
}

#[test]
fn native_and_smoltcp_survive_a_bad_link() {
    survives_a_bad_link(Some("native"), Some("smoltcp"), MIB);
    survives_a_bad_link(Some("smoltcp"), Some("native"), MIB);
}

/// Megabytes are then out of order at once, in queues that have grown.
#[test]
fn the_default_and_linux_survive_a_long_path_with_a_short_queue() {
    let path = Path::new(&Shell::isolated(), "auto", "rate = '1G'\ndelay = '10ms'\nqueue = 64");
    let arguments = format!("{}:7000 {}", path.linux.address, 32 * MIB);
    let server = path.linux.server.serve(&format!("{GUEST} seeded-server {arguments}"), 7000);
    path.stack.client.start(&format!("{GUEST} seeded-client {arguments}")).slow().finish();
    server.finish();
    assert!(
        path.daemon.counter("cable_queue_full") > 0 && path.daemon.counter("tcp_retransmitted") > 0
    );
}

#[test]
fn the_flag_overrides_the_configs_engine() {
    let port = "[[port]]\nhost = 'b'\ncable = 'x'\naddresses = ['198.18.0.2/24']\n";
    let config = format!(
        "[tcp]\nengine = 'native'\n{port}{}",
        port.replace("'b'", "'a'").replace(".2/", ".1/")
    );
    for (flag, engine) in [("", "native"), ("--engine smoltcp", "smoltcp")] {
        let shell = Shell::isolated();
        shell.write("native.toml", &config);
        let stand = Stand::on(&Daemon::start(&shell, &format!("{flag} native.toml")));
        let _server = stand.server.serve("socat TCP-LISTEN:7000 EXEC:cat", 7000);
        let mut client = stand.client.start(&format!(
            "socat TCP:{SERVER}:7000 SYSTEM:'echo; head -1 >&2; echo echoed >&3; sleep 60' 3>&1"
        ));
        client.await_output("echoed");
        let sessions = stand.daemon().show("session");
        assert_eq!(sessions.iter().filter(|session| session["engine"] == engine).count(), 2);
    }
    let refusal = Shell::isolated().attempt("fastsock up --engine bsd");
    assert!(refusal.status.code() == Some(2) && refusal.stderr.contains("smoltcp or native"));
}

#[test]
fn tcp_info_and_show_session_tell_of_a_peer_that_does_not_read() {
    for engine in ["smoltcp", "native"] {
        let stand = Stand::on(&Daemon::start(&Shell::isolated(), &format!("--engine {engine}")));
        let _server = stand.server.serve("socat -u EXEC:'sleep 60' TCP-LISTEN:7000", 7000);
        let mut client =
            stand.client.start(&format!("{} {SERVER}:7000", script("python3", "limits.py")));
        client.await_output("done");
        let text = stand.daemon().shell().run("fastsock show session --verbose");
        assert!(
            ["PERSIST_TIMEOUTS", "PEER_WINDOW_US", engine].iter().all(|it| text.contains(it)),
            "{text}"
        );
        // The first probe follows 200 ms behind a shut window.
        assert!(stand.daemon().total("session", "peer_window_us") >= 200_000);
        assert!(stand.daemon().total("session", "persist_timeouts") >= 1);

        client.pid().signal(Signal::SIGTERM);
        let info = client.outcome().stdout;
        let field = |name| number_after(name, &info) as u64;
        assert_eq!(
            [field("options"), field("plain_length"), field("retransmit_timeouts")],
            [0b1111, 280, 0]
        );
        assert_eq!(field("rwnd_limited"), field("peer_window_us"));
        assert!((200_000..=field("busy_time")).contains(&field("rwnd_limited")), "{info}");
    }
}

fn on_default_settings() -> Stand {
    Stand::on(&Daemon::start(&Shell::isolated(), ""))
}

/// The ends of connections that have carried that much.
fn busy_sessions(stand: &Stand, bytes: u64) -> Vec<Value> {
    let is_busy = |it: &Value| {
        ["bytes_acked", "bytes_received"].iter().any(|field| it[field].as_u64() >= Some(bytes))
    };
    stand.daemon().show("session").into_iter().filter(is_busy).collect()
}

#[track_caller]
fn assert_on_smoltcp(stand: &Stand, ends: usize, bytes: u64) {
    wait_until("the connections are busy", || busy_sessions(stand, bytes).len() == ends);
    for session in busy_sessions(stand, bytes) {
        assert!(session["engine"] == "smoltcp" && session["moved_for"].is_null(), "{session}");
    }
}

#[test]
fn on_the_clean_lab_smoltcp_carries_iperf3_whose_control_connection_idles_and_moves() {
    let stand = on_default_settings();
    let _server = stand.server.serve("iperf3 --server", 5201);
    let _client =
        stand.daemon().shell().with(&preload()).start(&format!("iperf3 -c {SERVER} -t 120"));
    wait_until("it has idled", || stand.daemon().counter("tcp_moved_for_idle") == 2);
    assert_on_smoltcp(&stand, 2, 100 * MIB);
    let sessions = stand.daemon().show("session");
    let has_moved = |it: &&Value| it["engine"] == "native" && it["moved_for"] == "idle";
    assert_eq!(sessions.iter().filter(has_moved).count(), 2);
    let text = stand.daemon().shell().run("fastsock show session");
    assert!(["MOVED_FOR", "smoltcp", "idle"].iter().all(|it| text.contains(it)), "{text}");
}

#[test]
fn on_the_clean_lab_smoltcp_carries_nginxs_busy_connections() {
    let stand = on_default_settings();
    let page = format!(
        "keepalive_requests 1000000000; server {{ listen 80; return 200 {}; }}",
        "x".repeat(600)
    );
    let _nginx = Nginx::start(&stand.server, "nginx", 1, &page);
    let load = Load::start(&stand, &format!("http://{SERVER}/"));
    assert_on_smoltcp(&stand, 100, 50_000);
    load.stop().assert_flawless();
}

#[test]
fn iperf3_gets_bbr_by_name() {
    let stand = on_default_settings();
    let report = crate::iperf3::measure(&stand, &stand.client, &format!("-c {SERVER} -C bbr"));
    assert_eq!(report["end"]["sender_tcp_congestion"], "bbr");
    assert_eq!(stand.daemon().counter("tcp_moved_for_bbr"), 2);
}
