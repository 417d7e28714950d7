//! VPP's words for `show`; `clear`, `top` and the metrics.

use fastsock_tests::{SERVER, Shell, Stand, number_after, wait_until};

use crate::commands::assert_refused;
use crate::lab_with;

fn knock(stand: &Stand) {
    assert!(!stand.client.attempt(&format!("socat - TCP:{SERVER}:7001")).status.success());
}

#[test]
fn a_vpp_users_commands_work() {
    let stand = Stand::lab();
    let shell = stand.daemon().shell();
    knock(&stand);
    for (command, has, lacks) in [
        ("show version verbose", "build:", "HOST"),
        ("sh int", "RX_PACKETS", "DRIVER"),
        ("sh int addr", "fd00:18::2/64", "RX_PACKETS"),
        ("sh interfaces eth0 --host a", "198.18.0.1/24", SERVER),
        ("sh hard", "net_ring", "RX_PACKETS"),
        ("show hardware-interfaces detail", "QUEUES", "RX_PACKETS"),
        ("show session verbose 2", "CWND_BYTES", "DRIVER"),
        ("sh sess", "STATE", "CWND_BYTES"),
        ("sh err", "tcp_no_socket", "udp_no_socket"),
        ("show errors verbose", "udp_no_socket", "STATE"),
        ("sh run", "LOAD_%", "HOST"),
        ("show ip fib", "198.18.0.0/24", "fd00:18::/64"),
        ("show ip fib 198.18.0.77", "198.18.0.0/24", "/32"),
        ("show ip fib table 0 198.18.0.77/32", "198.18.0.0/24", "/32"),
        ("sh ip fib sum --host a", "a         24      1\n", "64"),
        ("show ip6 fib", "fd00:18::/64", "198.18.0.0/24"),
        ("show ip neighbors", SERVER, "PREFIX"),
        ("show ip6 neighbors", "MAC", SERVER),
    ] {
        let text = shell.run(&format!("fastsock {command}"));
        assert!(text.contains(has) && !text.contains(lacks), "{command}:\n{text}");
    }
    assert_refused(shell, "fastsock sh int eth7", &["no port \"eth7\""]);
    assert_refused(shell, "fastsock sh ip fib table 7", &["no table 7", "--host"]);
    assert_refused(shell, "fastsock sh err loudly", &["verbose", "loudly"]);
    assert!(shell.attempt("fastsock sh r").stderr.contains("runtime"));
}

#[test]
fn clearing_restarts_what_show_prints_but_not_the_metrics() {
    let stand = lab_with("metrics = 9464");
    let (daemon, shell) = (stand.daemon(), stand.daemon().shell());
    knock(&stand);
    shell.run("fastsock clear err");
    assert_eq!(daemon.counter("tcp_no_socket"), 0);
    assert!(daemon.total("interface", "rx_packets") > 0);
    shell.run("fastsock clear interfaces");
    assert_eq!(daemon.total("interface", "rx_packets"), 0);
    knock(&stand);
    assert_eq!((daemon.counter("tcp_no_socket"), daemon.total("interface", "rx_packets")), (1, 2));

    let page = shell.run("curl -fsS 127.0.0.1:9464/metrics");
    let series = "fastsock_errors_total{cause=\"tcp_no_socket\",host=\"b\",port=\"\"}";
    assert_eq!(number_after(series, &page), 2.0);
}

#[test]
fn promtool_accepts_the_metrics_whatever_a_program_is_called() {
    let stand = lab_with("metrics = 9464");
    let shell = stand.daemon().shell();
    shell.run(r#"cp /usr/bin/socat 'a"}\b'"#);
    let _servers = [7000, 7002]
        .map(|port| stand.server.serve(&format!(r#"'./a"}}\b' TCP-LISTEN:{port} PIPE"#), port));
    shell.attempt("sh -c 'echo nonsense | socat - TCP:127.0.0.1:9464'");
    shell.run("curl -fsS -o page 127.0.0.1:9464/metrics");
    shell.run("promtool check metrics < page");
    let series = r#"fastsock_program_sessions{host="b",program="a\"}\\b"}"#;
    assert_eq!(number_after(series, &shell.read("page")), 2.0);
    let series = r#"listener_backlog{host="b",local="0.0.0.0:7002",program="a\"}\\b"}"#;
    assert_eq!(number_after(series, &shell.read("page")), 5.0);
    assert!(shell.run("ss -Hltn").contains("127.0.0.1:9464"));
    assert!(!shell.attempt("curl -fs 127.0.0.1:9464/other").status.success());

    let second = shell.with(&format!("env FASTSOCK_DIR={}", shell.path("second").display()));
    assert_refused(&second, "fastsock up fastsock.toml", &["`metrics`", "127.0.0.1:9464"]);
}

#[test]
fn metrics_are_off_by_default() {
    let stand = Stand::lab();
    assert_eq!(stand.daemon().shell().run("ss -Hltn"), "");
}

#[test]
fn top_names_the_busiest_connection() {
    let stand = Stand::lab();
    let _server = stand.server.serve("iperf3 -s", 5201);
    let _client = stand.client.start(&format!("iperf3 -c {SERVER} -b 10M -t 100"));
    wait_until("it is on a screen", || {
        let screen = stand.daemon().shell().run("fastsock top --count 1 --interval 300ms");
        assert!(screen.contains("LOAD_%") && !screen.contains('\x1b'), "{screen}");
        screen
            .lines()
            .any(|line| line.contains(&format!("{SERVER}:5201")) && line.ends_with("iperf3"))
    });
    assert_refused(&Shell::isolated(), "fastsock top", &["no daemon"]);
}
