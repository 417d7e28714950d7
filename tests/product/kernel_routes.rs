//! `kernel_routes = true`, with the kernel's own listing as the oracle.

use fastrand::Rng;
use fastsock_tests::{Daemon, Shell, Signal, kernel_routes, learnt_routes, wait_until};

/// Ports 0 and 1 follow their taps. Port 2 has a tap, `other`, that it does not follow.
fn config() -> String {
    let port = |(number, tap): (u8, &str)| {
        format!(
            "[[port]]
             device = 'net_null{number},no-rx=1'
             addresses = ['198.18.{number}.1/24', 'fd00:18:{number}::1/64']
             forwarding = true
             tap = '{tap}'
             kernel_routes = {}\n",
            tap != "other"
        )
    };
    [(0, "link0"), (1, "link1"), (2, "other")].map(port).concat()
}

fn router() -> Daemon {
    Daemon::up(&Shell::isolated(), &config())
}

/// Waits until the tables agree, and returns the number of routes.
#[track_caller]
fn await_agreement(daemon: &Daemon) -> usize {
    let (mut count, mut shown) = (0, String::new());
    wait_until("the tables agree", || {
        let (ours, theirs) = (learnt_routes(daemon), kernel_routes(daemon.shell()));
        let differing = theirs.keys().chain(ours.keys()).find(|to| ours.get(to) != theirs.get(to));
        let difference =
            differing.map(|to| format!("{to}: {:?}, not {:?}", ours.get(to), theirs.get(to)));
        if let Some(difference) = difference.filter(|it| *it != shown) {
            eprintln!("{difference}");
            shown = difference;
        }
        count = ours.len();
        differing.is_none()
    });
    count
}

#[track_caller]
fn await_route(daemon: &Daemon, address: &str, expected: &str) {
    wait_until(&format!("{address} has the route {expected}"), || {
        let route = daemon.shell().attempt(&format!("fastsock route get {address}")).stdout;
        route.trim() == format!("{address} {expected}")
    });
}

/// A line for `ip -batch`, which the kernel may well refuse. There are few prefixes, metrics and next
/// hops, so that the commands meet each other's routes.
fn random_command(random: &mut Rng) -> String {
    let is_ipv6 = random.bool();
    let hop = |random: &mut Rng| {
        let (link, host) = (random.usize(..3), random.u8(2..4));
        let tap = ["link0", "link1", "other"][link];
        match (is_ipv6, random.u8(..4)) {
            (true, 0) => format!("via fe80::{host} dev {tap}"),
            (true, _) => format!("via fd00:18:{link}::{host} dev {tap}"),
            (false, 0) => format!("via inet6 fe80::{host} dev {tap}"),
            (false, _) => format!("via 198.18.{link}.{host} dev {tap}"),
        }
    };
    let prefix = match (is_ipv6, random.u8(..12)) {
        (true, 0) => "::/0".to_owned(),
        (true, n) => format!("fd00:18:f{n}::/48"),
        (false, 0) => "0.0.0.0/0".to_owned(),
        (false, n) => format!("198.19.{n}.0/24"),
    };
    let route = format!("{prefix} metric {}", random.choice([10, 10, 10, 20]).unwrap());
    let verb =
        random.choice(["add", "add", "replace", "replace", "append", "prepend", "del"]).unwrap();
    let object = |random: &mut Rng| random.u8(1..4) + if is_ipv6 { 10 } else { 0 };
    let group = if is_ipv6 { 19 } else { 9 };
    match random.u8(..20) {
        0..6 => format!("route {verb} {route} {}", hop(random)),
        6..9 => {
            let (first, second, weight) = (hop(random), hop(random), random.u16(1..=256));
            format!("route {verb} {route} nexthop {first} weight {weight} nexthop {second}")
        }
        9 => format!("route {verb} {route} dev link{}", random.u8(..2)),
        10 => {
            let kind = random.choice(["blackhole", "unreachable", "prohibit"]).unwrap();
            format!("route {verb} {kind} {route}")
        }
        11 => format!("route {verb} {route} nhid {}", object(random)),
        12 => format!("route {verb} {route} nhid {group}"),
        13 | 14 => {
            format!("nexthop replace id {} {}", object(random), hop(random).replace("inet6 ", ""))
        }
        15 => {
            let (first, second, weight) = (object(random), object(random), random.u8(1..));
            format!("nexthop replace id {group} group {first},{weight}/{second}")
        }
        16 if random.bool() => format!("nexthop del id {}", object(random)),
        17 => format!("route {verb} {route} table 7 {}", hop(random)),
        _ => format!("route del {route}"),
    }
}

#[test]
fn the_tables_agree_through_random_changes() {
    for seed in 0..2 {
        let (daemon, random, mut total) = (router(), &mut Rng::with_seed(seed), 0);
        for _ in 0..40 {
            let count = random.choice([1, 2, 5, 30]).unwrap();
            let commands: String = (0..count).map(|_| random_command(random) + "\n").collect();
            eprint!("{commands}");
            daemon.shell().write("commands", commands);
            daemon.shell().attempt("ip -force -batch commands");
            total += await_agreement(&daemon);
        }
        assert!(total > 300, "the kernel took too few of the commands: {total}");
    }
}

#[test]
fn routes_that_the_kernel_removes_without_a_word_go_too() {
    let daemon = router();
    let shell = daemon.shell();
    shell.run("sysctl -w net.ipv6.route.skip_notify_on_dev_down=1");
    shell.ip("link add spare up type veth peer spare2
         link set spare2 up
         address add 198.18.8.1/24 dev spare
         address add 198.18.9.1/32 dev lo
         nexthop add id 1 via 198.18.0.2 dev link0
         nexthop add id 2 blackhole
         route add 198.19.1.0/24 nhid 1
         route add 198.19.2.0/24 via 198.18.0.2 src 198.18.9.1
         route add 198.19.3.0/24 nexthop via 198.18.0.2 nexthop via 198.18.8.2
         route add 198.19.4.0/24 via 198.18.0.2
         route add 198.19.5.0/24 nexthop via 198.18.0.2 nexthop via 198.18.1.2
         route add 198.19.6.0/24 via 198.18.1.2
         route add 198.19.7.0/24 nhid 2
         route add fd00:18:f::/48 via fd00:18:1::2");
    assert_eq!(await_agreement(&daemon), 8);
    for (command, left) in [
        ("ip nexthop del id 1", 7),
        ("ip address del 198.18.9.1/32 dev lo", 6),
        ("ip link del spare", 5),
        ("fastsock set interface ip address del eth0 198.18.0.1/24", 4),
        ("fastsock set interface ip address eth0 198.18.0.1/24", 4),
        ("ip link set link1 down", 2),
        ("ip link set link1 up", 2),
    ] {
        shell.run(command);
        assert_eq!(await_agreement(&daemon), left, "{command}");
    }
    await_route(&daemon, "198.19.5.1", "198.19.5.0/24 198.18.0.2,198.18.1.2");
}

#[test]
fn changes_that_overran_the_socket_are_made_up_for() {
    let daemon = router();
    daemon.shell().ip("route add 198.19.0.0/16 via 198.18.0.2\nroute add fd00:18:e::/48 dev link0");
    assert_eq!(await_agreement(&daemon), 2);
    // Each change to a next-hop object is announced for every route that uses it, so these make more
    // notifications than the socket holds.
    let changes = |gateways: std::ops::Range<u8>| {
        gateways.map(|host| format!("nexthop replace id 1 via 198.18.1.{host} dev link1\n"))
    };
    let routes = (0..2000).map(|n| format!("route add 198.19.{}.{} nhid 1\n", n / 256, n % 256));
    let flood: String = changes(2..3).chain(routes).chain(changes(3..100)).collect();
    let pid = daemon.pid();
    pid.signal(Signal::SIGSTOP);
    daemon.shell().ip(&format!("{flood}route del 198.19.0.0/16\nroute del fd00:18:e::/48"));
    pid.signal(Signal::SIGCONT);
    assert_eq!(await_agreement(&daemon), 2000);
    assert!(daemon.shell().read("run/daemon.log").contains("routes were lost"));
}

#[test]
fn a_route_via_the_taps_own_address_is_on_its_link() {
    let daemon = router();
    daemon.shell().ip("route add 198.19.0.0/16 via 198.18.1.1");
    await_route(&daemon, "198.19.0.1", "198.19.0.0/16 eth1");
}

#[test]
fn a_static_route_comes_before_the_kernels_and_only_it_is_saved() {
    let daemon = router();
    let shell = daemon.shell();
    shell.ip("route add 198.19.0.0/16 via 198.18.0.2\nroute add default via 198.18.0.3");
    await_route(&daemon, "198.19.0.1", "198.19.0.0/16 198.18.0.2");
    let refusal = shell.attempt("fastsock route del 198.19.0.0/16").stderr;
    assert!(refusal.contains("is the kernel's: withdraw it there"), "{refusal}");

    shell.run("fastsock route add 198.19.0.0/16 via 198.18.1.2");
    shell.ip("route replace 198.19.0.0/16 via 198.18.0.4\nroute add 198.19.1.0/24 dev link1");
    await_route(&daemon, "198.19.1.1", "198.19.1.0/24 eth1");
    await_route(&daemon, "198.19.0.1", "198.19.0.0/16 198.18.1.2");
    for (address, source) in
        [("198.18.0.9", "connected"), ("198.19.0.1", "static"), ("198.18.9.9", "kernel")]
    {
        assert_eq!(daemon.show(&format!("ip fib {address}"))[0]["source"], source);
    }
    assert_eq!(
        shell.run("fastsock show route --loadable"),
        "198.19.0.0/16 via 198.18.1.2 dev eth1\n"
    );
    let saved = shell.read("run/changes.tsv");
    assert!(saved.contains("198.18.1.2") && !saved.contains("198.18.0."), "{saved}");

    shell.run("fastsock route del 198.19.0.0/16");
    await_route(&daemon, "198.19.0.1", "198.19.0.0/16 198.18.0.4");
}

#[test]
fn the_kernels_routes_outlast_reloads() {
    let daemon = router();
    let shell = daemon.shell();
    shell.ip("route add 198.19.0.0/16 via 198.18.0.2\nroute add fd00:18:f::/48 via fd00:18:1::2");
    assert_eq!(await_agreement(&daemon), 2);
    let with_route = config() + "[[route]]\nto = '198.19.0.0/16'\nvia = '198.18.1.2'";
    for (config, hop, learnt) in [(with_route, "198.18.1.2", 1), (config(), "198.18.0.2", 2)] {
        shell.write("fastsock.toml", config);
        shell.run("fastsock reload");
        let route = shell.run("fastsock route get 198.19.0.1");
        assert_eq!(route, format!("198.19.0.1 198.19.0.0/16 {hop}\n"));
        assert_eq!(learnt_routes(&daemon).len(), learnt);
    }
    shell.ip("route del fd00:18:f::/48");
    assert_eq!(await_agreement(&daemon), 1);
}

#[test]
fn a_port_that_is_down_takes_its_taps_carrier_and_loses_its_flows() {
    let daemon = router();
    let shell = daemon.shell();
    shell.run("fastsock route add 198.19.1.0/24 198.18.0.2 198.18.1.2");
    shell.ip("route add 198.19.2.0/24 nexthop via 198.18.0.2 nexthop via 198.18.1.2
         route add 198.19.3.0/24 via 198.18.1.2 metric 1
         route add 198.19.3.0/24 via 198.18.0.3 metric 2");
    let both = "198.18.0.2,198.18.1.2";
    for (state, flag, hops) in [
        ("down", "NO-CARRIER", ["198.18.0.2", "198.18.0.2", "198.18.0.3"]),
        ("up", "LOWER_UP", [both, both, "198.18.1.2"]),
    ] {
        shell.run(&format!("fastsock set interface state eth1 {state}"));
        wait_until("the tap follows", || shell.run("ip link show link1").contains(flag));
        for (third, hop) in (1..).zip(hops) {
            await_route(
                &daemon,
                &format!("198.19.{third}.1"),
                &format!("198.19.{third}.0/24 {hop}"),
            );
        }
    }
}
