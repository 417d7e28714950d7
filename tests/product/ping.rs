//! `fastsock ping`.

use fastsock_tests::{CLIENT, Router, SERVER, SERVER6, Shell, Signal, Stand, number_after};
use serde_json::Value;

use crate::commands::assert_refused;
use crate::lab_with;

/// Runs a ping that must end with `status` and print all of `words`.
#[track_caller]
fn assert_ping(shell: &Shell, arguments: &str, status: i32, words: &[&str]) {
    let outcome = shell.attempt(&format!("fastsock ping {arguments}"));
    assert_eq!(outcome.status.code(), Some(status), "{outcome:?}");
    assert!(words.iter().all(|word| outcome.stdout.contains(word)), "{outcome:?}");
}

/// The cable hashes addresses, so the replies from these 16 reach both lcores.
#[test]
fn pings_at_once_get_their_own_replies_from_either_lcore() {
    let stand = lab_with("lcores = [0, 1]");
    let shell = stand.daemon().shell();
    let addresses: Vec<_> = (10..26).map(|last| format!("198.18.0.{last}")).collect();
    for address in &addresses {
        shell.run(&format!("fastsock set interface ip address eth0 {address}/24 --host b"));
    }
    let start = |to| shell.start(&format!("fastsock ping {to} -c 3 -i 10ms --json"));
    for (ping, to) in addresses.iter().map(start).collect::<Vec<_>>().into_iter().zip(&addresses) {
        let parse = |line| serde_json::from_str::<Value>(line).unwrap();
        let output = ping.finish();
        let lines: Vec<_> = output.lines().map(parse).collect();
        assert_eq!((lines.len(), &lines[0]["source"]), (5, &CLIENT.into()), "{output}");
        assert!(lines[1..4].iter().all(|reply| reply["from"] == **to), "{output}");
        assert!(lines[4]["received"] == 3 && lines[4]["min_ms"].is_number(), "{output}");
    }
    assert!(stand.daemon().total("interface", "rx_packets") >= 2 * 3 * 16);
    assert_eq!(stand.daemon().counter("icmp_ignored"), 0);
}

#[test]
fn the_options_and_statuses_are_those_of_ping() {
    let stand = Stand::lab();
    let shell = stand.daemon().shell();
    assert_ping(
        shell,
        &format!("-c 1 {SERVER6}"),
        0,
        &["64 bytes from fd00:18::2: icmp_seq=1 ttl=64"],
    );
    assert_ping(shell, &format!("-c 1 --host b {SERVER}"), 0, &["from 198.18.0.2 on host b"]);
    let vpp = format!("{SERVER} repeat 2 interval 0.01 size 4000 source eth0 verbose");
    assert_ping(shell, &vpp, 0, &["4008 bytes", "2 received, 0% packet loss", "rtt min/avg/max"]);
    assert_ping(shell, &format!("-c 1 -M do -s 1473 {SERVER}"), 1, &["mtu=1500", "--size 1472"]);
    assert_ping(shell, "-c 1 -W 10ms 198.18.0.9", 1, &["no answer yet", "100% packet loss"]);
    assert_ping(shell, &format!("-c 2 -i 60 -w 50ms {SERVER}"), 1, &["1 packets transmitted"]);
    for (arguments, words) in [
        ("198.19.0.1", ["no route to 198.19.0.1", "fastsock route add"]),
        ("198.18.0.256", ["not an address", "such as"]),
        ("198.18.0.2 --host c", ["no host", "a, b"]),
        ("198.18.0.2 -I 198.18.0.2", ["not an address of host a", "show interface address"]),
        ("198.18.0.2 -s 65508", ["do not fit", "65507"]),
    ] {
        assert_refused(shell, &format!("fastsock ping {arguments}"), &words);
    }
}

#[test]
fn pings_are_limited_and_end_with_a_summary_at_a_signal_or_with_the_daemon() {
    let stand = Stand::lab();
    let (shell, line) = (stand.daemon().shell(), format!("fastsock ping -i 60 {SERVER}"));
    let mut pings: Vec<_> = (0..16).map(|_| shell.start(&line)).collect();
    pings.iter_mut().for_each(|ping| ping.await_output("icmp_seq=1"));
    assert_refused(shell, &line, &["16 pings", "end one"]);

    pings[0].pid().signal(Signal::SIGINT);
    assert_eq!(number_after("transmitted,", &pings.remove(0).finish()), 1.0);
    shell.run("fastsock down");
    let outcome = pings[0].outcome();
    assert!(outcome.stdout.contains("1 received") && outcome.stderr.contains("has stopped"));
    assert_eq!(outcome.status.code(), Some(2));
    assert_refused(shell, &line, &["no daemon", "fastsock up"]);
}

#[test]
fn linux_replies_and_its_errors_are_understood() {
    let router = Router::new("", "");
    let shell = router.daemon.shell();
    router.near.run("sysctl -w net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1");
    for (linux, prefix, beyond, error) in [
        ("198.18.1.2", "198.19.0.0/24", "198.19.0.1", "Time to live exceeded"),
        ("fd00:18:1::2", "fd00:18:9::/64", "fd00:18:9::1", "Time exceeded: Hop limit"),
    ] {
        assert_ping(shell, &format!("-c 1 -s 3000 {linux}"), 0, &["3008 bytes from"]);
        router.command(&format!("route add {prefix} via {linux}"));
        let line = format!("From {linux} icmp_seq=1 {error}");
        assert_ping(shell, &format!("-c 1 -t 1 {beyond}"), 1, &[&line, "+1 errors"]);
    }
}
