//! `fastsock reload` and SIGHUP.

use fastsock_tests::{Daemon, Load, Nginx, SERVER, Shell, Signal, Stand, wait_until};
use serde_json::Value;

use crate::commands::assert_refused;
use crate::forwarding::two_lcores;
use crate::limits::error_of;
use crate::saved_tables::{LAB, settings, stop};
use crate::{MIB, PYTHON, random_file};

/// Without `--engine`, which would hide the config's.
fn up(shell: &Shell, config: &str) -> Daemon {
    shell.write("fastsock.toml", config);
    Daemon::start(shell, "fastsock.toml")
}

#[track_caller]
fn reload(shell: &Shell, config: &str) -> String {
    shell.write("fastsock.toml", config);
    shell.run("fastsock reload")
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in\n{text}"));
}

fn serves_metrics(shell: &Shell, port: u16) -> bool {
    shell.attempt(&format!("curl -sf http://127.0.0.1:{port}/metrics")).stdout.contains("port_up")
}

/// The generator's side of two veths. The rings hold seconds of its traffic, for a busy machine.
const GENERATOR: &str = "
    route = [{ to = '0.0.0.0/0', via = '198.18.1.1' }, { to = '198.18.1.0/24', via = '198.18.2.1' }]
    [[port]]
    device = 'net_af_packet0,iface=g1,framecnt=16384'
    addresses = ['198.18.1.2/24']
    [[port]]
    device = 'net_af_packet1,iface=g2,framecnt=16384'
    mac = '02:00:00:00:00:22'
    addresses = ['198.18.2.2/24']";

/// Writes the files of round `n`, and returns its config. The generator's frames leave by a gateway
/// whose subnet, neighbour entry and route exist in this round alone, so half a reload loses them.
fn round(shell: &Shell, n: usize) -> String {
    let net = format!("198.18.{}", 100 + n);
    shell.write("routes", format!("198.19.0.0/16 via {net}.2\nfd00:18:9:{n}::/64 drop"));
    shell.write("rules", format!("deny tcp to port {}\npermit udp\npermit tcp\ndeny", 1000 + n));
    let lab = LAB.replace("\"198.18.0.2/24\"", &format!("'198.18.0.2/24', '{net}.9/24'"));
    let (engine, buffer) = (["auto", "native", "smoltcp"][n % 3], ["64K", "1M"][n % 2]);
    format!(
        "{}\nmetrics = {}
         tcp = {{ engine = '{engine}', send_buffer = '{buffer}', receive_buffer = '{buffer}' }}
         limits = {{ sessions = {}, neighbors = {}, connection_memory = '{}M' }}
         route = [{{ host = 'router', file = 'routes' }}]
         neighbor = [{{ host = 'router', address = '{net}.2', mac = '02:00:00:00:00:22' }}]
         acl = [
             {{ host = 'router', file = 'rules', port = 'eth0' }},
             {{ host = 'router', file = 'rules', direction = 'out' }},
             {{ host = 'b', file = 'rules' }},
         ]
         {lab}
         [[port]]
         host = 'router'
         device = 'net_af_packet0,iface=r1,framecnt=16384'
         addresses = ['198.18.1.1/24']
         forwarding = true
         [[port]]
         host = 'router'
         device = 'net_af_packet1,iface=r2'
         addresses = ['198.18.2.1/24', '{net}.1/24']
         forwarding = true",
        two_lcores(),
        9000 + n,
        100_000 + n,
        100 + n,
        1000 + n,
    )
}

#[test]
fn a_hundred_reloads_lose_no_request_and_no_frame() {
    let shell = Shell::isolated();
    for link in [1, 2] {
        shell.run(&format!("ip link add name r{link} up type veth peer name g{link}"));
        shell.run(&format!("ip link set g{link} up"));
    }
    let stand = Stand::on(&up(&shell, &round(&shell, 0)));
    let daemon = stand.daemon();
    random_file(&shell, "page", 1000);
    let nginx = Nginx::start(&stand.server, "nginx", 1, "server { listen 80 backlog=1024; }");
    let page = format!("http://{SERVER}/page");
    let loads =
        ["", "-H 'Connection: close'"].map(|it| Load::start(&stand, &format!("{it} {page}")));
    shell.write("generator.toml", GENERATOR);
    let traffic = "--dst-ip 198.19.0.0/24 --rate 2kpps --duration 1h --wait 10s --json";
    let mut generator = shell.start(&format!("fastsock gen generator.toml {traffic}"));

    // The frames that the router has forwarded, and those that nginx has sent.
    let progress = || {
        let ports = daemon.show("interface");
        [&ports[2]["forwarded"], &ports[1]["tx_packets"]].map(|count| count.as_u64().unwrap())
    };
    let mut before = progress();
    for n in 1..=100 {
        wait_until("both kinds of traffic have met this config", || {
            assert!(!generator.has_ended());
            let now = progress();
            (now[0] > before[0] && now[1] > before[1]).then(|| before = now).is_some()
        });
        let said = reload(&shell, &round(&shell, n));
        let route = format!("to be via 198.18.{}.2", 100 + n);
        assert_says(
            &said,
            &[&route, "replace the ACL", "add neighbour", "remove address", "`tcp.engine`"],
        );
    }
    assert!(serves_metrics(&shell, 9100));

    loads.map(Load::stop).iter().for_each(|report| report.assert_flawless());
    assert_eq!(nginx.complaints(), [""; 0]);
    generator.pid().signal(Signal::SIGINT);
    let result: Value = serde_json::from_str(&generator.outcome().stdout).unwrap();
    let total = &result["trial"]["total"];
    assert!(total["sent"].as_u64() >= Some(100) && total["sent"] == total["received"], "{total}");
    assert_eq!(total["sent"], progress()[0]);
}

#[test]
fn check_lists_the_changes_that_a_reload_then_makes() {
    let shell = Shell::isolated();
    shell.write("rules", "deny udp");
    shell.write("same", "deny icmp");
    let tables = "[[acl]]\nfile = 'rules'\n[[acl]]\nfile = 'same'\ndirection = 'out'\n";
    let old = format!("{LAB}{tables}[[route]]\nto = '198.19.0.0/16'\nvia = '198.18.0.2'\n");
    let daemon = up(&shell, &old);
    assert_says(&shell.run("fastsock reload --check"), &["would change nothing"]);
    let hits = || daemon.total("acl", "hits");
    shell.attempt(&format!("fastsock ping -c 1 -W 10ms {SERVER}"));
    wait_until("the ping is denied", || hits() == 1);

    shell.write("rules", "deny tcp");
    let routes: String = (0..25).map(|n| format!("fd00:18:9:{n}::/64 drop\n")).collect();
    shell.write("routes", routes);
    let new =
        old.replace("198.18.0.1/", "198.18.5.1/").replace("via = '198.18.0.2", "via = '198.18.5.2");
    let new = format!(
        "drain = '1s'\n{new}[[route]]\nfile = 'routes'\n\
         [[neighbor]]\naddress = '198.18.5.2'\nmac = '02:00:00:00:00:09'"
    );
    shell.write("new.toml", new);
    let before = settings(&shell);
    let checked = shell.run("fastsock reload --check new.toml");
    let expected = [
        "change `drain` from 5s to 1s",
        "host a: add address 198.18.5.1/24 to eth0",
        "host a: remove address 198.18.0.1/24 from eth0",
        "change route 198.19.0.0/16 via 198.18.0.2 dev eth0 to be via 198.18.5.2 dev eth0",
        "change more routes: 6",
        "add neighbour 198.18.5.2 on eth0 at 02:00:00:00:00:09",
        "replace the ACL for direction in on all ports",
    ];
    assert_says(&checked, &expected);
    assert_eq!(settings(&shell), before);

    assert_says(&shell.run("fastsock reload new.toml"), &expected);
    assert_eq!(hits(), 1, "an ACL that is the same keeps its counts");
    assert_says(&shell.run("fastsock reload"), &["new.toml, which changes nothing"]);
    let reloaded = settings(&shell);
    shell.run("fastsock down");
    Daemon::start(&shell, "new.toml");
    assert_eq!(settings(&shell), reloaded);
}

#[test]
fn a_config_that_cannot_be_applied_changes_nothing() {
    let shell = Shell::isolated();
    let daemon = up(&shell, &format!("metrics = 9464\n{LAB}"));
    let _taken = shell.start("socat TCP-LISTEN:9000,fork PIPE");
    wait_until("the port is taken", || !shell.run("ss -Hlnt sport = 9000").is_empty());
    shell.write("bad", "deny\nallow");
    shell.run("mkfifo pipe");
    let (before, good) = (settings(&shell), LAB.replace("198.18.0.1/", "198.18.0.7/"));
    let third_port = "[[port]]\ndevice = 'net_null0'\naddresses = ['198.18.9.1/24']";
    for (config, status, words) in [
        (format!("{good}[[acl]]\nfile = 'bad'"), 2, "bad: line 2: expected `permit`"),
        (format!("{good}[[acl]]\nfile = 'pipe'"), 2, "not a regular file"),
        (format!("{good}[[route]"), 2, "this is not TOML"),
        (String::new(), 2, "`port` is missing"),
        (format!("metrics = 9000\n{good}"), 2, "127.0.0.1:9000 cannot be used"),
        (format!("idle = 'poll'\n{good}"), 1, "change `idle` from sleep to poll"),
        (format!("{good}mtu = 9000"), 1, "change `mtu` of port eth0 of host b from 1500 to 9000"),
        (format!("{good}{third_port}"), 1, "add port eth0 of host default"),
        (format!("{good}[cable.lab]\nloss = '1%'"), 1, "change [cable.lab]"),
    ] {
        shell.write("fastsock.toml", config);
        assert_refused(&shell, "fastsock reload", &["nothing was reloaded", words]);
        let checked = shell.attempt("fastsock reload --check");
        assert_eq!(checked.status.code(), Some(status), "{checked:?}");
        assert_says(&(checked.stdout + &checked.stderr), &[words]);
    }
    // This has the port in use, so the old listener must be closed and then opened again.
    shell.write("fastsock.toml", format!("metrics = '198.18.7.7:9464'\n{good}"));
    assert_refused(&shell, "fastsock reload", &["cannot be used"]);
    assert_refused(&shell, "fastsock reload absent.toml", &["cannot read", "absent.toml"]);
    assert!(settings(&shell) == before && serves_metrics(&shell, 9464));

    reload(&shell, &format!("metrics = '0.0.0.0:9464'\n{LAB}"));
    assert!(serves_metrics(&shell, 9464));
    reload(&shell, LAB);
    assert!(!serves_metrics(&shell, 9464) && daemon.pid().is_alive());
}

#[test]
fn sighup_reloads_and_logs_the_outcome() {
    let shell = Shell::isolated();
    let hang_up = |daemon: &Daemon, words: &str| {
        daemon.pid().signal(Signal::SIGHUP);
        wait_until(words, || shell.read("run/daemon.log").contains(words));
    };
    let daemon = Daemon::lab(&shell);
    hang_up(&daemon, "started without a config");
    shell.write("fastsock.toml", LAB);
    shell.run("fastsock reload fastsock.toml");
    shell.write("fastsock.toml", format!("{LAB}mtu = 1"));
    hang_up(&daemon, "`port.mtu` must be");
    shell.write("fastsock.toml", LAB.replace("198.18.0.2/", "198.18.0.9/"));
    hang_up(&daemon, "host b: add address 198.18.0.9/24 to eth0");
    shell.run("fastsock ping -c 1 -w 50 198.18.0.9");
}

#[test]
fn sighup_while_the_config_loads_is_a_reload() {
    let shell = Shell::isolated();
    shell.write("fastsock.toml", format!("{LAB}[[acl]]\nfile = 'rules'"));
    shell.run("mkfifo rules");
    let mut daemon = shell.start("fastsock up --foreground fastsock.toml 2>&1");
    // Opening the pipe waits for the daemon, which then waits for its end.
    let edit = "sed -i s,198.18.0.2/,198.18.0.9/, fastsock.toml; rm rules; echo deny udp > rules";
    let pid = daemon.pid().0;
    shell.run(&format!("sh -c 'exec 3> rules; {edit}; kill -HUP {pid}; echo deny udp >&3'"));
    daemon.await_output("host b: add address 198.18.0.9/24 to eth0");
}

#[test]
fn the_service_reloads_the_file_that_it_starts_with() {
    let unit = include_str!("../../packaging/fastsock.service");
    let config = |key| unit.lines().find(|line| line.starts_with(key))?.split(' ').next_back();
    assert_eq!(config("ExecReload=").unwrap(), config("ExecStart=").unwrap());
}

#[test]
fn changes_by_commands_meet_a_reload_as_they_meet_a_restart() {
    let route = |to, via| format!("[[route]]\nto = '198.19.{to}.0/24'\nvia = '198.18.0.{via}'\n");
    let old = format!("{LAB}{}{}", route(1, 2), route(2, 2));
    // The config has a new value for the second route, and takes the fourth one's gateway away.
    let new = format!("{LAB}{}{}{}", route(1, 2), route(2, 4), route(5, 2));
    let new = new.replace(", \"fd00:18::1/64\"", "");
    let start_and_change = || {
        let shell = Shell::isolated();
        let daemon = up(&shell, &old);
        shell.write("rules", "deny udp");
        for command in [
            "route del 198.19.1.0/24",
            "route add 198.19.2.0/24 via 198.18.0.3",
            "route add 198.19.3.0/24 drop",
            "route add fd00:18:4::/48 via fd00:18::2",
            "acl load rules",
            "set ip neighbor eth0 198.18.0.3 02:00:00:00:00:03",
            "set interface ip address eth0 198.18.7.1/24 --host b",
            "set interface state eth0 down --host b",
        ] {
            shell.run(&format!("fastsock {command}"));
        }
        shell.write("fastsock.toml", &new);
        (shell, daemon)
    };
    let restart = |shell: &Shell, daemon: &Daemon| {
        stop(daemon, Signal::SIGKILL);
        Daemon::start(shell, "fastsock.toml");
        settings(shell)
    };

    let (shell, daemon) = start_and_change();
    let said = shell.attempt("fastsock reload");
    assert_says(&said.stdout, &["that stay: host a: 1 ACL, 2 routes, 1 neighbour"]);
    assert_says(&said.stderr, &["198.19.2.0/24` of host a is not restored", "fd00:18:4::/48"]);
    let addresses = "198.19.1.1 198.19.2.1 198.19.3.1 198.19.5.1 fd00:18:4::1";
    let routes = shell.run(&format!("fastsock route get {addresses}"));
    let hops = routes.lines().filter_map(|line| line.split(' ').next_back());
    assert!(hops.eq(["none", "198.18.0.4", "blackhole", "198.18.0.2", "none"]), "{routes}");
    let reloaded = settings(&shell);
    assert_eq!(restart(&shell, &daemon), reloaded);
    let (other, never_reloaded) = start_and_change();
    assert_eq!(restart(&other, &never_reloaded), reloaded);

    assert_says(
        &shell.run("fastsock reload --forget"),
        &["remove the ACL", "set eth0 up", "that go"],
    );
    let forgotten = settings(&shell);
    assert_eq!(restart(&shell, &daemon), forgotten);
    assert!(!shell.run("fastsock down").contains("forgot"));
    Daemon::start(&shell, "fastsock.toml");
    assert_eq!(settings(&shell), forgotten);
}

#[test]
fn new_limits_and_tcp_settings_hold_for_what_begins_afterwards() {
    let shell = Shell::isolated();
    let stand = Stand::on(&up(&shell, &format!("tcp.engine = 'smoltcp'\n{LAB}")));
    let daemon = stand.daemon();
    let _server = stand.server.serve("socat -u TCP-LISTEN:7000,fork EXEC:'sleep infinity'", 7000);
    let engines = || {
        let sessions = daemon.show("session --host a --state established").into_iter();
        let mut all: Vec<_> =
            sessions.map(|it| it["engine"].as_str().unwrap().to_owned()).collect();
        all.sort();
        all
    };
    let connect = format!("socat -u TCP:{SERVER}:7000 -");
    let _first = stand.client.start(&connect);
    wait_until("it has connected", || engines() == ["smoltcp"]);

    let limits = "limits = { sessions = 300, application_memory = '2M', half_open = 0 }";
    reload(&shell, &format!("tcp.engine = 'native'\n{limits}\n{LAB}"));
    let _second = stand.client.start(&connect);
    wait_until("each has the engine of its time", || engines() == ["native", "smoltcp"]);
    assert_ne!(daemon.counter("tcp_half_open_full"), 0);
    let many = "[create_server(('', 8000 + n)) for n in range(301)]";
    assert_eq!(error_of(&stand.server, many), "ENOBUFS");

    wait_until("they have closed", || daemon.open_sessions().len() < 10);
    let flood = format!(
        "from socket import *\nserver = create_server(('', 7001), backlog=100)\n\
         all = [(create_connection(('{SERVER}', 7001)), server.accept()) for _ in range(100)]\n\
         while True:\n for each, _ in all:\n  try: each.send(bytes(900_000), MSG_DONTWAIT)\n  \
         except BlockingIOError: pass"
    );
    shell.write("flood.py", flood);
    let _writer = stand.server.start(&format!("{PYTHON} flood.py"));
    wait_until("its pool is empty", || daemon.counter("app_send_memory_exhausted") > 100);
    assert!(daemon.show("apps").iter().all(|app| app["buffer_bytes"].as_u64() <= Some(2 * MIB)));
}

#[test]
fn a_tap_follows_its_port_and_the_kernels_routes_stay() {
    let shell = Shell::isolated();
    up(&shell, &with_tap("'198.18.0.1/24', 'fd00:18::1/64'"));
    shell.run("ip route add 198.19.0.0/16 via 198.18.0.2");
    let route = || shell.run("fastsock route get 198.19.0.1");
    let learnt = "198.19.0.1 198.19.0.0/16 198.18.0.2\n";
    wait_until("the route is learnt", || route() == learnt);

    let renumbered = with_tap("'198.18.0.9/24', 'fd00:18::1/48'");
    reload(&shell, &format!("{renumbered}\n[[route]]\nto = '198.19.0.0/16'\nvia = 'drop'"));
    assert_says(&route(), &["blackhole"]);
    reload(&shell, &renumbered);
    assert_eq!(route(), learnt);
    let listed = shell.run("ip -brief address show fs0 scope global");
    assert!(listed.split_whitespace().skip(2).eq(["198.18.0.9/24", "fd00:18::1/48"]), "{listed}");
    assert_says(&shell.run("ip route"), &["198.19.0.0/16 via 198.18.0.2"]);
}

fn with_tap(addresses: &str) -> String {
    format!(
        "[[port]]
         device = 'net_null0,no-rx=1'
         tap = 'fs0'
         kernel_routes = true
         addresses = [{addresses}]"
    )
}

#[test]
fn a_taps_second_address_can_change_its_prefix_length() {
    let shell = Shell::isolated();
    up(&shell, &with_tap("'198.18.0.1/24', '198.18.0.9/24'"));
    reload(&shell, &with_tap("'198.18.0.1/24', '198.18.0.9/32'"));
    let listed = shell.run("ip -4 -brief address show fs0");
    assert!(listed.split_whitespace().skip(2).eq(["198.18.0.1/24", "198.18.0.9/32"]), "{listed}");
}

#[test]
fn a_tap_that_is_deleted_or_moved_takes_only_its_routes_along() {
    for is_moved in [false, true] {
        let shell = Shell::isolated();
        let daemon = up(&shell, &with_tap("'198.18.0.1/24'"));
        let route = || shell.attempt("fastsock route get 198.19.0.1").stdout;
        shell.run("ip route add 198.19.0.0/16 via 198.18.0.2");
        wait_until("the route is learnt", || route().contains("198.18.0.2"));
        let _elsewhere = is_moved.then(|| shell.hand_over("fs0"));
        if !is_moved {
            shell.run("ip link del fs0");
            wait_until("it is logged", || shell.read("run/daemon.log").contains("fs0 is gone"));
        }
        wait_until("the route has gone", || route().contains("none"));

        shell.write("fastsock.toml", with_tap("'198.18.0.9/24'"));
        let said = shell.attempt("fastsock reload");
        assert_says(&said.stdout, &["add address 198.18.0.9/24"]);
        assert_says(&said.stderr, &["the kernel's fs0 has not"]);
        let pid = daemon.pid();
        shell.run("fastsock down");
        wait_until("the daemon has ended", || !pid.is_alive());
    }
}
