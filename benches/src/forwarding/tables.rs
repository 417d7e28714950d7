//! What tables cost to load, from the command's start to its end.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::Instant;

use fastsock_tests::{Daemon, Shell, internet_table};

use super::lines;
use super::load::Load;
use crate::row;

/// Each group of steps has a daemon of its own, so that freed memory hides nothing.
pub(crate) fn loading() -> String {
    let shell = Shell::isolated();
    shell.write("internet", lines(&internet_table(), "", ""));
    shell.write("scattered", scattered_routes());
    for count in [1000, 100_000] {
        shell.write(&format!("rules{count}"), lines(&Load::acl(count).rules, "@", ""));
    }
    let load = |file| format!("route load {file} --via 198.18.0.2 --via fd00:18::2");
    let groups: [&[(&str, &str)]; 4] = [
        &[
            ("Load the full table", &load("internet")),
            ("Then add an IPv4 route", "route add 198.19.0.0/24 198.18.0.2"),
            ("Then withdraw the table", "route del - < internet"),
        ],
        &[
            ("Load 2,000,000 IPv4 and 500,000 IPv6 routes", &load("scattered")),
            ("Then add an IPv6 route", "route add fd00:18:9::/48 fd00:18::2"),
        ],
        &[("Load 1,000 ACL rules", "acl load rules1000")],
        &[("Load 100,000 ACL rules", "acl load rules100000")],
    ];
    let mut rows = Vec::new();
    for steps in groups {
        let daemon = Daemon::lab(&shell);
        let before = daemon.pid().resident_bytes();
        for (title, command) in steps {
            let began = Instant::now();
            shell.run(&format!("fastsock {command}"));
            let seconds = began.elapsed().as_secs_f64();
            let growth = daemon.pid().resident_bytes().saturating_sub(before) >> 20;
            rows.push(format!("| {title} | {seconds:.2} | {growth} |"));
        }
        shell.run("fastsock down");
    }
    row::table(&["Change", "Seconds", "Daemon's growth, MiB"], rows)
}

/// Routes of which no two are adjacent, so that none can be merged.
fn scattered_routes() -> String {
    let ipv4 = (0..2_000_000).map(|n| Ipv4Addr::from_bits((1 << 24) + n * 1024));
    let ipv6 = (0..500_000).map(|n| Ipv6Addr::from_bits((0x2400 << 112) + (n << 90)));
    ipv4.map(|it| format!("{it}/24\n")).chain(ipv6.map(|it| format!("{it}/48\n"))).collect()
}
