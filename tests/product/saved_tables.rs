//! Routes and ACLs from the config's files, and the changes that outlast a daemon.

use fastsock_tests::{Daemon, Router, SERVER, Shell, Signal, Stand, is_root, wait_until};

use crate::commands::assert_refused;
use crate::forwarding::two_lcores;
use crate::skip;

pub(crate) const LAB: &str = include_str!("../../stack/runtime/src/config/lab.toml");
const PORT: &str = "[[port]]\ndevice = 'net_null0'\naddresses = ['198.18.0.1/24']\n";

pub(crate) fn stop(daemon: &Daemon, signal: Signal) {
    let pid = daemon.pid();
    pid.signal(signal);
    wait_until("the daemon has ended", || !pid.is_alive());
}

/// All that commands can change.
pub(crate) fn settings(shell: &Shell) -> [String; 4] {
    let show = |topic| shell.run(&format!("fastsock show {topic}"));
    let rules = show("acl --json | sed 's/\"hits\":[0-9]*//'");
    [show("route"), rules, show("interface address"), show("neighbor | grep -e static -e HOST")]
}

#[test]
fn changes_outlast_every_stop_but_down() {
    let shell = Shell::isolated();
    let config = format!(
        "{LAB}[[route]]\nfile = 'routes'\n[[acl]]\nfile = 'rules'\n\
         [[neighbor]]\nhost = 'b'\naddress = '198.18.0.7'\nmac = '02:00:00:00:00:07'"
    );
    shell
        .write("routes", "198.19.1.0/24 198.18.0.2\nfd00:18:9::/48 fd00:18::2\n198.19.2.0/24 drop");
    shell.write("rules", "deny udp");
    shell.write("others", "deny tcp to port 22\npermit tcp established\ndeny");
    let daemon = Daemon::up(&shell, &config);
    let configured = settings(&shell);
    for command in [
        "route del fd00:18:9::/48",
        "set interface ip address del eth0 fd00:18::1/64",
        "set interface ip address eth0 198.18.5.1/24",
        "route add 198.19.1.0/24 nexthop via 198.18.5.2 weight 3 nexthop via 198.18.0.2",
        "route add 198.19.3.0/24 prohibit",
        "route add 198.19.4.0/24 dev eth0",
        "route del 198.19.4.0/24",
        "set ip neighbor eth0 198.18.5.2 02:00:00:00:00:09",
        "acl clear",
        "acl load others --host b --port eth0 --direction out",
        "set ip neighbor del eth0 198.18.0.7 --host b",
        "set interface state eth0 down --host b",
    ] {
        shell.run(&format!("fastsock {command}"));
    }
    assert_refused(&shell, "fastsock route add 198.19.9.0/24 198.19.0.1", &["next hop"]);
    let changed = settings(&shell);
    assert!(changed.iter().zip(&configured).all(|(one, other)| one != other));
    let summaries = [
        "host a: 1 ACL, 3 routes, 1 address list, 1 neighbour\n",
        "host b: 1 ACL, 1 neighbour, 1 port state\n",
    ];

    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        stop(&daemon, signal);
        let said = shell.run("fastsock up fastsock.toml");
        assert!(summaries.iter().all(|summary| said.contains(summary)), "{said}");
        assert_eq!(settings(&shell), changed);
    }
    let forgotten = summaries.map(|it| format!("forgot the changes made while running: {it}"));
    assert_eq!(shell.run("fastsock down"), forgotten.concat());
    Daemon::up(&shell, &config);
    assert_eq!(settings(&shell), configured);

    shell.run("fastsock acl clear");
    stop(&daemon, Signal::SIGKILL);
    assert!(shell.run("fastsock down").ends_with("host a: 1 ACL\n"));
    Daemon::up(&shell, &config);
    assert_eq!(settings(&shell), configured);
    assert_eq!(shell.run("fastsock down"), "");
}

#[test]
fn the_services_changes_outlast_a_reboot() {
    if !is_root() {
        return skip("only root has the service's folders");
    }
    let unit = include_str!("../../packaging/fastsock.service");
    let state = unit.lines().find_map(|line| line.strip_prefix("StateDirectory=")).unwrap();
    let shell = Shell::isolated();
    let script = format!(
        "unset FASTSOCK_DIR; mount -t tmpfs none /var/lib; mkdir /var/lib/{state}
        boot() {{ mount -t tmpfs none /run; fastsock up; }}
        halt() {{ kill -9 $(cat /run/fastsock/daemon.lock); }}
        boot; echo deny udp | fastsock acl load -
        halt; boot; fastsock show acl --loadable
        halt; fastsock down; ls /var/lib/{state}"
    );
    shell.write("script", script);
    let said = shell.run("unshare --mount sh -e script");
    assert!(
        said.ends_with("deny udp\nforgot the changes made while running: host a: 1 ACL\n"),
        "{said}"
    );
}

/// The port has a frame to give from the moment that it starts.
#[test]
fn an_acl_is_in_force_before_the_first_frame() {
    let shell = Shell::isolated();
    let datagram =
        [&[0xff; 12][..], &[8, 0, 0x45, 0, 0, 28, 0, 0, 0, 0, 64, 17], &[0; 36]].concat();
    let headers = [0xa1b2_c3d4u32, 0x4_0002, 0, 0, 0xffff, 1, 0, 0, 60, 60].map(u32::to_le_bytes);
    shell.write("in.pcap", [headers.concat(), datagram].concat());
    shell.write("rules", "deny udp");
    let port = PORT.replace("net_null0", "net_pcap0,rx_pcap=in.pcap");
    let drops = |daemon: &Daemon| {
        wait_until("the frame has come", || daemon.total("interface", "rx_packets") == 1);
        ["acl_denied", "ip_bad_checksum"].map(|name| daemon.counter(name))
    };
    assert_eq!(drops(&Daemon::up(&shell, &format!("{port}[[acl]]\nfile = 'rules'"))), [1, 0]);
    shell.run("fastsock down");

    let daemon = Daemon::up(&shell, &port);
    assert_eq!(drops(&daemon), [0, 1]);
    shell.run("fastsock acl load rules");
    stop(&daemon, Signal::SIGKILL);
    assert_eq!(drops(&Daemon::up(&shell, &port)), [1, 0]);
}

#[test]
fn an_edited_config_is_newer_than_the_changes() {
    let shell = Shell::isolated();
    let route = |to, via| format!("[[route]]\nto = '198.19.{to}.0/24'\nvia = '{via}'\n");
    let wide = PORT.replace("']", "', '198.18.1.1/24']");
    let daemon = Daemon::up(&shell, &(wide + &route(1, "198.18.0.2") + &route(2, "198.18.0.2")));
    shell.write("rules", "deny udp");
    shell.write("routes", "198.19.1.0/24 drop\n198.19.2.0/24 198.18.1.2\n198.19.3.0/24 drop");
    shell.run("fastsock route load routes");
    shell.run("fastsock acl load rules --port eth0");
    stop(&daemon, Signal::SIGTERM);

    shell.write("renamed.toml", format!("{PORT}name = 'wan'"));
    assert_refused(
        &shell,
        "fastsock up renamed.toml",
        &["ACL `in eth0`", "no port", "fastsock down"],
    );

    shell.write("rules", "deny tcp");
    let acl = "[[acl]]\nfile = 'rules'\nport = 'eth0'";
    shell.write(
        "edited.toml",
        [PORT, &route(1, "198.18.0.3"), &route(2, "198.18.0.2"), acl].concat(),
    );
    let said = shell.attempt("fastsock up edited.toml").stderr;
    assert_eq!(said.matches("the config has a newer value").count(), 2, "{said}");
    assert!(
        said.contains("`198.19.2.0/24` of host default is not restored: the next hop"),
        "{said}"
    );
    assert_eq!(shell.run("fastsock show acl --port eth0 --loadable"), "deny tcp\n");
    assert_eq!(
        shell.run("fastsock show route --loadable"),
        "198.19.1.0/24 via 198.18.0.3 dev eth0\n198.19.2.0/24 via 198.18.0.2 dev eth0\n\
         198.19.3.0/24 via blackhole\n"
    );

    stop(&daemon, Signal::SIGKILL);
    shell.write("run/changes.tsv", "damaged\n\n");
    assert_refused(&shell, "fastsock up edited.toml", &["changes.tsv", "fastsock down"]);
    assert!(shell.run("fastsock down").contains("damaged"));
    shell.run("fastsock up edited.toml");
}

#[test]
fn a_config_that_was_saved_between_two_changes_is_older_than_the_second() {
    let shell = Shell::isolated();
    for last in ["deny tcp\n", "deny udp\n"] {
        shell.write("rules", "deny udp\n");
        let daemon = Daemon::up(&shell, &format!("{PORT}[[acl]]\nfile = 'rules'"));
        shell.write("rules", "permit icmp\n");
        shell.write("last", last);
        shell.run("fastsock acl load rules");
        shell.run("fastsock acl load last");
        stop(&daemon, Signal::SIGKILL);
        let start = shell.attempt("fastsock up fastsock.toml");
        assert!(
            start.stdout.contains("1 ACL") && start.stderr.contains("only permits"),
            "{start:?}"
        );
        assert_eq!(shell.run("fastsock show acl --loadable"), last);
        shell.run("fastsock down");
    }
}

#[test]
fn what_show_prints_can_be_a_configs_files() {
    let shell = Shell::isolated();
    Daemon::up(&shell, PORT);
    // More than a page of each.
    let many = |line: fn(u16) -> String| (0..10_001).map(line).collect::<String>();
    shell.write("routes", many(|n| format!("fd00:18:9:{n:x}::/64 198.18.0.{}\n", 2 + n % 9)));
    shell.write("rules", many(|n| format!("permit udp to port {n}\n")));
    shell.run("fastsock route load routes");
    let loading = shell.attempt("fastsock acl load rules");
    assert!(loading.stderr.contains("all else is denied"), "{loading:?}");
    let before = settings(&shell);

    shell.run("mkdir etc");
    shell.run("fastsock show route --loadable > etc/routes");
    shell.run("fastsock show acl --loadable > etc/rules");
    assert!(shell.read("etc/rules").ends_with("permit udp to port 10000\ndeny\n"));
    assert_refused(&shell, "fastsock show acl --loadable --direction out", &["has no ACL"]);
    shell.run("fastsock down");
    shell.write(
        "etc/fastsock.toml",
        format!("{PORT}[[route]]\nfile = 'routes'\n[[acl]]\nfile = 'rules'"),
    );
    shell.run("fastsock up etc/fastsock.toml");
    assert!(settings(&shell) == before);
}

#[test]
fn an_acl_for_what_leaves_stops_forwarded_packets_on_its_port_alone() {
    let router = Router::new(&two_lcores(), "queues = 1");
    router.daemon.shell().write("rules", "deny");
    router.command("acl load rules --port eth1 --direction out");
    for (round, (own, far)) in (1..).zip(Router::OWN.into_iter().zip(Router::FAR)) {
        router.near.run(&format!("ping -c 1 -w 30 {own}"));
        assert!(!router.near.attempt(&format!("ping -c 1 -W 0.1 {far}")).status.success());
        // The packet gets this far only once ARP or neighbour discovery has passed.
        wait_until("it is denied", || router.counter("tx_acl_denied") == round);
    }
    let rules = router.daemon.show("acl");
    assert_eq!([&rules[0]["port"], &rules[0]["direction"]], ["eth1", "out"]);
    assert_eq!(rules[0]["hits"], 2);
    router.command("acl clear --port eth1 --direction out");
    router.near.run(&format!("ping -c 1 -w 30 {}", Router::FAR[0]));
}

#[test]
fn an_acl_for_what_leaves_stops_the_hosts_sockets_and_the_kernel_behind_its_tap() {
    let shell = Shell::isolated();
    shell.write("rules", "deny udp to port 7");
    let config = LAB.replacen("cable =", "tap = 'fs0'\ncable =", 1);
    let stand = Stand::on(&Daemon::up(
        &shell,
        &format!("{config}[[acl]]\nfile = 'rules'\ndirection = 'out'"),
    ));
    let daemon = stand.daemon();
    for port in [7, 9] {
        let send = format!("bash -c 'echo > /dev/udp/{SERVER}/{port}'");
        stand.client.run(&send);
        shell.run(&send);
    }
    let counts = || ["tx_acl_denied", "udp_no_socket"].map(|name| daemon.counter(name));
    wait_until("two are denied, and two arrive", || counts() == [2, 2]);
}

#[test]
fn an_endless_file_is_refused_in_bounded_memory() {
    let shell = Shell::isolated();
    let bounded = shell.with("prlimit --as=400000000");
    assert_refused(&bounded, "fastsock up /dev/zero", &["/dev/zero is not UTF-8 text"]);
    assert_refused(
        &bounded,
        "sh -c 'yes \"# a remark\" | fastsock up /dev/stdin'",
        &["over 32 MiB"],
    );
    shell.run("truncate --size 513M huge");
    for (file, cause) in [("/dev/zero", "not UTF-8 text"), ("huge", "over 512 MiB")] {
        assert_refused(&bounded, &format!("fastsock report {file}"), &[cause]);
        for table in ["route", "acl"] {
            shell.write("bad.toml", format!("{PORT}[[{table}]]\nfile = '{file}'"));
            assert_refused(&bounded, "fastsock up bad.toml", &["bad.toml:5", cause]);
            assert_refused(&bounded, &format!("fastsock {table} load {file}"), &[cause]);
        }
    }
}
