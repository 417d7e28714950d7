//! Listeners come back by themselves when the daemon does.

use fastsock_tests::{Daemon, Nginx, SERVER, Signal, Stand, is_root, wait_until};

use crate::transparent_tls::{as_server, self_signed};
use crate::{GUEST, PYTHON, random_file};

fn restart(stand: &Stand, ports: &[u16]) {
    stand.daemon().pid().signal(Signal::SIGKILL);
    Daemon::lab(stand.daemon().shell());
    wait_until("they listen again", || ports.iter().all(|&port| stand.server.listens_on(port)));
}

#[test]
fn nginx_serves_reloads_and_upgrades_across_restarts() {
    let stand = Stand::lab();
    random_file(&stand.server, "page", 1000);
    let nginx = Nginx::start(&stand.server, "nginx", 4, "server { listen 80; listen [::]:81; }");
    let assert_serves = || {
        let heard = stand.client.run(&format!(
            "curl -fsS -H 'Connection: close' -o /dev/null -w '%{{size_download}}\\n' \
             'http://{SERVER}/page?[1-50]'"
        ));
        assert_eq!(heard, "1000\n".repeat(50));
        let is_listener = |it: &&serde_json::Value| it["state"] == "LISTEN";
        assert_eq!(stand.daemon().show("session").iter().filter(is_listener).count(), 2);
    };
    let all_are_back = || {
        let workers = |app: &serde_json::Value| app["pids"].as_array().unwrap().len();
        stand.daemon().show("apps").iter().map(workers).eq([4])
    };
    for change in [Nginx::reload, Nginx::reload, Nginx::upgrade] {
        restart(&stand, &[80, 81]);
        wait_until("every worker is back", all_are_back);
        assert_serves();
        change(&nginx);
        nginx.await_workers();
        assert_serves();
    }
    assert_eq!(nginx.complaints(), [""; 0]);
    stand.assert_carried(100 * 1000);
}

#[test]
fn servers_come_back_however_they_wait() {
    let stand = Stand::lab();
    let udp = "s = socket.socket(type=socket.SOCK_DGRAM); s.bind(('', 7002))";
    let udp = format!("import socket; {udp}; [s.sendto(*s.recvfrom(9)) for _ in range(9)]");
    let beside_kernel = stand.daemon().shell().with("fastsock run --host b --");
    let _servers = [
        stand.server.serve(&format!("{GUEST} seeded-server {SERVER}:7000 1000"), 7000),
        stand.server.serve(&format!("{GUEST} tokio-server {SERVER}:7001"), 7001),
        stand.server.serve(&format!("{PYTHON} -c \"{udp}\""), 7002),
        beside_kernel.start("socat TCP-LISTEN:7003,fork PIPE"),
    ];
    wait_until("socat listens", || stand.server.listens_on(7003));
    restart(&stand, &[7000, 7001, 7002, 7003]);

    stand.client.run(&format!("{GUEST} seeded-client {SERVER}:7000 1000"));
    let ask = |to: &str| format!("bash -c 'exec 3<>/dev/{to}; printf hello >&3; head -c 5 <&3'");
    for (protocol, port) in [("tcp", 7001), ("udp", 7002), ("tcp", 7003)] {
        assert_eq!(stand.client.run(&ask(&format!("{protocol}/{SERVER}/{port}"))), "hello");
    }
    assert_eq!(stand.daemon().shell().run(&ask("tcp/127.0.0.1/7003")), "hello");
}

#[test]
fn a_listener_that_spoke_tls_still_does() {
    let mut stand = Stand::lab();
    self_signed(&stand.server, "server", SERVER);
    stand.server.wrap(&as_server("server.crt", "server.key"));
    let _nginx = Nginx::start(&stand.server, "nginx", 1, "server { listen 443; return 200 hi; }");
    restart(&stand, &[443]);
    assert_eq!(stand.client.run(&format!("curl -sS --cacert server.crt https://{SERVER}")), "hi");
}

#[test]
fn a_credential_that_another_user_has_made_is_refused() {
    if !is_root() {
        return crate::skip("only root can run programs as another user");
    }
    let stand = Stand::lab();
    stand.server.write("forged_credential.py", include_str!("../guest/forged_credential.py"));
    let errno_for = |user| {
        let change = format!("setpriv --reuid {user} --regid {user} --clear-groups");
        stand.daemon().shell().run(&format!("{change} /usr/bin/{PYTHON} forged_credential.py"))
    };
    assert_eq!([0, 65534].map(errno_for), ["OK\n", "EACCES\n"]);
}

#[test]
fn a_program_that_only_sends_finds_out() {
    let stand = Stand::lab();
    let _server = stand.server.serve("socat -u TCP-LISTEN:7000 /dev/null", 7000);
    let send_slowly = |protocol: &str| {
        let beats = "while printf x >&3 || [ $1 = udp ]; do echo sent; sleep 0.1; done";
        let script = format!("exec 3>/dev/$1/{SERVER}/7000; {beats}");
        let mut sender = stand.client.start(&format!("bash -c '{script}' - {protocol}"));
        sender.await_output("sent");
        sender
    };
    let [mut over_tcp, _over_udp] = ["tcp", "udp"].map(send_slowly);
    restart(&stand, &[]);
    assert!(over_tcp.outcome().stderr.contains("Connection reset"));
    wait_until("datagrams flow again", || stand.daemon().counter("udp_no_socket") > 0);
}

#[test]
fn a_group_that_has_lost_its_access_does_not_return() {
    if !is_root() {
        return crate::skip("only root can run programs as another user");
    }
    let stand = crate::lab_with("group = 65534");
    let (shell, build) = (stand.daemon().shell(), fastsock_tests::build_folder().display());
    shell.run(&format!("cp '{build}/fastsock' '{build}/libfastsock.so' ."));
    let nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups ./fastsock run --host b --";
    let mut server = shell.start(&format!("{nobody} socat TCP-LISTEN:7000,fork PIPE 2>&1"));
    for config in ["fastsock.toml", ""] {
        wait_until("it listens", || stand.server.listens_on(7000));
        shell.run("fastsock down");
        Daemon::start(shell, config);
    }
    server.await_output("fastsock: ");
    assert!(!stand.server.listens_on(7000));
}
