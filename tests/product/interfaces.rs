//! The stack's ports, addresses and routes, as programs see them.

use fastsock_tests::{Daemon, Shell, Signal, wait_until};

use crate::{PYTHON, preload, script};

const PORT: &str = r#"
    [[port]]
    device = "net_tap0,iface=fs0"
    addresses = ["198.18.0.1/24", "fd00:18::1/64"]
    mac = "02:00:00:00:00:01"
    mtu = 1400
"#;

/// Starts a daemon whose kernel has only loopback. Returns the namespace of its tap's far end.
fn start(shell: &Shell) -> Shell {
    Daemon::up(shell, PORT);
    let peer = shell.hand_over("fs0");
    peer.run("ip link set fs0 up");
    wait_until("the port has a carrier", || {
        mixed(shell).run("ip link show eth0").contains("LOWER_UP")
    });
    peer
}

fn mixed(shell: &Shell) -> Shell {
    shell.with("fastsock run --")
}

/// The lines of a command's output, with single spaces.
fn lines(shell: &Shell, command: &str) -> Vec<String> {
    let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    shell.run(command).lines().map(words).collect()
}

#[test]
fn netlink_the_ioctls_and_the_c_library_show_the_port() {
    let shell = Shell::isolated();
    let _peer = start(&shell);
    for mode in ["", "--strict"] {
        shell.run(&format!("fastsock run {mode} -- {}", script(PYTHON, "interfaces.py")));
    }
}

#[test]
fn ip_lists_filters_and_looks_up_routes() {
    let shell = Shell::isolated();
    let (_peer, program) = (start(&shell), mixed(&shell));
    shell.write(
        "routes",
        [
            "default via 198.18.0.2",
            "198.19.1.0/24 via prohibit",
            "fd00:18:1::/48 nexthop via fd00:18::2 weight 1 nexthop via fd00:18::3 weight 3",
        ]
        .join("\n"),
    );
    shell.run("fastsock route load routes");
    shell.run("ip address add 198.19.9.9/32 dev lo");
    let subnet = "198.18.0.0/24 dev eth0 proto kernel scope link src 198.18.0.1";
    let default = "default via 198.18.0.2 dev eth0 proto static";
    assert_eq!(
        lines(&program, "ip route"),
        [default, "prohibit 198.19.1.0/24 proto static", subnet]
    );
    assert_eq!(lines(&program, "ip route show dev eth0 proto static"), ["default via 198.18.0.2"]);
    assert!(
        lines(&program, "ip -6 route").contains(&"nexthop via fd00:18::3 dev eth0 weight 3".into())
    );
    assert_eq!(program.run("ip link show type bridge"), "");

    let get =
        |shell: &Shell, address: &str| lines(shell, &format!("ip route get {address}")).remove(0);
    assert_eq!(get(&program, "198.19.2.1"), "198.19.2.1 via 198.18.0.2 dev eth0 src 198.18.0.1");
    assert_eq!(get(&program, "fd00:18::9"), "fd00:18::9 dev eth0 proto kernel src fd00:18::1");
    assert_eq!(get(&program, "fibmatch 198.18.0.9"), subnet);
    assert!(get(&program, "198.19.9.9").starts_with("local 198.19.9.9 dev lo"));
    assert!(get(&shell.with("fastsock run --strict --"), "198.19.9.9").contains("via 198.18.0.2"));
    assert!(program.attempt("ip route get 198.19.1.1").stderr.contains("Permission denied"));
}

#[test]
fn a_large_table_is_listed_in_part_and_looked_up_in_full() {
    let shell = Shell::isolated();
    let (_peer, program) = (start(&shell), mixed(&shell));
    let route = |n: u32| format!("198.19.{}.{}/32 via 198.18.0.2\n", n / 256, n % 256);
    shell.write("routes", (0..20 * 256).map(route).collect::<String>() + "::/0 via fd00:18::2");
    shell.run("fastsock route load routes");
    assert_eq!(lines(&program, "ip route show proto static").len(), 4096);
    assert_eq!(lines(&program, "ip route show proto kernel").len(), 1);
    assert_eq!(lines(&program, "ip -6 route show default").len(), 1);
    assert!(program.run("ip route get 198.19.19.255").contains("via 198.18.0.2"));
}

#[test]
fn the_kernel_keeps_a_shared_name_and_can_still_be_configured() {
    let shell = Shell::isolated();
    let (_peer, program) = (start(&shell), mixed(&shell));
    program.run("ip link add eth0 type veth peer other");
    program.run("ip address add 198.19.0.1/24 dev eth0");
    assert_eq!(lines(&shell, "ip -4 -brief address show eth0"), ["eth0@other DOWN 198.19.0.1/24"]);
    assert_eq!(lines(&program, "ip -4 -brief address show fs-eth0"), ["fs-eth0 UP 198.18.0.1/24"]);
    for change in ["link set fs-eth0 down", "address add 198.19.1.1/24 dev fs-eth0"] {
        let refusal = program.attempt(&format!("ip {change}")).stderr;
        assert!(refusal.contains("not supported") && refusal.contains("fastsock set"), "{refusal}");
    }
}

#[test]
fn ip_monitor_hears_of_changes_and_of_each_new_daemon() {
    let shell = Shell::isolated();
    let mut monitor = mixed(&shell).start("ip monitor link address route");
    let sockets = format!("/proc/{}/net/netlink", monitor.pid().0);
    let is_subscribed =
        |line: &str| line.split_whitespace().nth(3).is_some_and(|it| it.ends_with("51"));
    wait_until("it has subscribed", || shell.read(&sockets).lines().any(is_subscribed));
    let peer = start(&shell);
    monitor.await_output("inet 198.18.0.1/24");
    shell.run("fastsock route add 198.19.0.0/16 via 198.18.0.2");
    monitor.await_output("198.19.0.0/16 via 198.18.0.2 dev eth0");
    shell.run("fastsock route del 198.19.0.0/16");
    monitor.await_output("Deleted 198.19.0.0/16");
    shell.run("fastsock set interface state eth0 down");
    monitor.await_output("eth0: <BROADCAST,MULTICAST> mtu 1400");
    shell.run("fastsock set interface state eth0 up");
    peer.run("ip link set fs0 down");
    wait_until("the carrier is lost", || mixed(&shell).run("ip link").contains("NO-CARRIER"));

    shell.run("fastsock down");
    Daemon::up(&shell, &PORT.replace("198.18.0.1", "198.18.0.7"));
    monitor.await_output("Deleted 65536: eth0    inet 198.18.0.1/24");
    monitor.await_output("inet 198.18.0.7/24");
}

#[test]
fn a_subscriber_in_epoll_hears_of_the_first_daemon() {
    let shell = Shell::isolated();
    let program = "import select, socket
RTMGRP_IPV4_IFADDR = 0x10
news, epoll = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW), select.epoll()
news.bind((0, RTMGRP_IPV4_IFADDR))
epoll.register(news, select.EPOLLIN)
print('subscribed', flush=True)
epoll.poll()
print(socket.inet_ntoa(news.recv(4096)[28:32]))";
    shell.write("subscriber.py", program);
    let mut subscriber = mixed(&shell).start(&format!("{PYTHON} subscriber.py"));
    subscriber.await_output("subscribed");
    Daemon::up(&shell, PORT);
    assert_eq!(subscriber.finish(), "subscribed\n198.18.0.1\n");
}

#[test]
fn a_flush_empties_the_kernels_tables_and_leaves_the_stacks() {
    let shell = Shell::isolated();
    let (_peer, program) = (start(&shell), mixed(&shell));
    let routes =
        "198.19.1.0/24 via prohibit\n198.19.2.0/24 nexthop via 198.18.0.2 nexthop via 198.18.0.3";
    shell.write("routes", routes);
    shell.run("fastsock route load routes");
    for (add, flush) in [
        ("route add 198.19.7.0/24", "route flush table main"),
        ("-6 route add fd00:18:7::/48", "-6 route flush table main"),
        ("address add 198.19.9.9/32", "address flush scope global"),
    ] {
        let show = format!("ip {}", flush.replace("flush", "show"));
        let before = program.run(&show);
        shell.run(&format!("ip {add} dev lo"));
        let outcome = program.attempt(&format!("ip {flush}"));
        assert!(
            outcome.status.success() && outcome.stderr.contains("a flush leaves"),
            "{outcome:?}"
        );
        assert_eq!(program.run(&show), before);
    }
    assert!(program.attempt("ip address flush dev eth0").stderr.contains("not supported"));
}

#[test]
fn a_namespace_that_the_program_makes_has_no_ports() {
    let shell = Shell::isolated();
    let _peer = start(&shell);
    let names = format!("{PYTHON} -c 'import socket; print(socket.if_nameindex())'");
    for list in ["ip -brief address", &names] {
        assert!(!mixed(&shell).run(&format!("unshare --net {list}")).contains("eth0"));
        assert!(mixed(&shell.with("unshare --net")).run(list).contains("eth0"));
    }
}

#[test]
fn a_stopped_daemon_is_waited_for_briefly_and_once() {
    let shell = Shell::isolated();
    Daemon::lab(&shell).pid().signal(Signal::SIGSTOP);
    let lookups = "import socket
for _ in range(20): socket.getaddrinfo('127.0.0.1', 1, flags=socket.AI_ADDRCONFIG)";
    shell.write("lookups.py", lookups);
    for line in ["ip address", &format!("{PYTHON} lookups.py")] {
        shell.run(&format!("timeout 8 {} {line}", preload()));
    }
}
