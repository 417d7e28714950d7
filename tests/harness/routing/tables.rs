//! The kernel's routes as iproute2 lists them, and the stack's, in one form.

use std::collections::BTreeMap;

use ipnet::IpNet;

use crate::daemon::Daemon;
use crate::shell::Shell;

/// Each prefix's next hops, sorted: `GATEWAY PORT WEIGHT`, a port's name, or a type that drops.
pub type RouteTable = BTreeMap<IpNet, Vec<String>>;

/// What the stack should have learnt, when port `ethN` follows the tap `linkN`: for each prefix,
/// the first route that drops or has a live next hop out of such a tap.
pub fn kernel_routes(shell: &Shell) -> RouteTable {
    let mut table = RouteTable::new();
    for (version, default, host) in [(4, "0.0.0.0/0", "/32"), (6, "::/0", "/128")] {
        let text = shell.start(&format!("ip -{version} -oneline route")).slow().finish();
        for line in text.lines().filter(|line| !line.contains(" proto kernel ")) {
            let mut words = line.split(' ').peekable();
            let kind =
                words.next_if(|word| ["blackhole", "unreachable", "prohibit"].contains(word));
            let prefix = match words.next().unwrap() {
                "default" => default.parse(),
                word if word.contains('/') => word.parse(),
                word => format!("{word}{host}").parse(),
            };
            let mut hops: Vec<_> = match kind {
                Some(kind) => vec![kind.to_owned()],
                None => line.split("nexthop").filter_map(next_hop).collect(),
            };
            hops.sort();
            if !hops.is_empty() {
                table.entry(prefix.unwrap()).or_insert(hops);
            }
        }
    }
    table
}

fn next_hop(text: &str) -> Option<String> {
    let words: Vec<_> = text.split(' ').filter(|word| *word != "inet6").collect();
    let after = |name| words.iter().skip_while(|word| **word != name).nth(1);
    let port = after("dev")?.strip_prefix("link")?;
    (!words.contains(&"dead") && !words.contains(&"linkdown")).then(|| match after("via") {
        Some(gateway) => format!("{gateway} eth{port} {}", after("weight").unwrap_or(&"1")),
        None => format!("eth{port}"),
    })
}

/// The routes in force that the stack has from the kernel.
pub fn learnt_routes(daemon: &Daemon) -> RouteTable {
    let text = daemon.shell().start("fastsock show route").slow().finish();
    let route = |line: &str| {
        let words: Vec<_> = line.split_ascii_whitespace().collect();
        let [_, prefix, via, ports, weights, "kernel"] = words[..] else { return None };
        let hops = via.split(',').zip(ports.split(',')).zip(weights.split(','));
        let mut hops: Vec<_> = match weights {
            "-" => vec![via.to_owned()],
            _ => hops.map(|((via, port), weight)| format!("{via} {port} {weight}")).collect(),
        };
        hops.sort();
        Some((prefix.parse().unwrap(), hops))
    };
    text.lines().filter_map(route).collect()
}
