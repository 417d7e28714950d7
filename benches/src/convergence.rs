//! How soon traffic moves when a link fails or a routing daemon withdraws a route.

use std::time::{Duration, Instant, SystemTime};

use fastsock_tests::{Protocol, RoutedNetwork, Signal, Suite, is_root, number_after};

use crate::row;

/// OSPF originates a router's LSA at most every 5 s (RFC 2328 §12.4), so events are kept further apart.
const SETTLING_TIME: Duration = Duration::from_secs(6);

pub(crate) fn table() -> String {
    let suites = [Suite::Bird, Suite::Frr].into_iter().filter(|it| *it == Suite::Bird || is_root());
    let pairs: Vec<_> = suites.flat_map(|it| [(it, Protocol::Bgp), (it, Protocol::Ospf)]).collect();
    // The networks mostly wait for their timers, so they run side by side.
    let rows: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = pairs.iter().map(|pair| scope.spawn(|| measure(*pair))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    let gap = "Longest gap at a link's loss, s";
    row::table(&["Routing daemon", gap, "Withdrawal, s", "Of that, after the kernel's, s"], rows)
}

/// The pings go to eight addresses, so that each link carries some.
fn measure((suite, protocol): (Suite, Protocol)) -> String {
    let network = RoutedNetwork::new(suite, protocol);
    let addresses = (10..14).flat_map(|n| [format!("198.18.3.{n}"), format!("fd00:18:3::{n}")]);
    let start_ping = |address: String| {
        let option = if address.contains(':') { "nodad" } else { "" };
        network.far.run(&format!("ip address add {address} dev link3 {option}"));
        let mut ping = network.near.start(&format!("stdbuf -oL ping -D -i 0.02 {address}"));
        ping.await_output("bytes from");
        ping
    };
    let pings: Vec<_> = addresses.map(start_ping).collect();
    std::thread::sleep(SETTLING_TIME);
    network.peer.run("ip link set link1 down");
    network.await_ports(&["eth2"]);
    std::thread::sleep(SETTLING_TIME);
    let gaps = pings.into_iter().map(|mut ping| {
        ping.pid().signal(Signal::SIGINT);
        longest_gap(&ping.outcome().stdout)
    });
    let longest = gaps.fold(0.0, f64::max);

    let began = Instant::now();
    network.peer.run("ip link set link3 down");
    let is_in_kernel = |address: &&str| {
        network.daemon.shell().attempt(&format!("ip route get {address}")).status.success()
    };
    // The last time that the kernel was known to have a route, so the figure errs on the long side.
    let mut in_kernel_at = began;
    while let asked_at = Instant::now()
        && RoutedNetwork::FAR.iter().any(is_in_kernel)
    {
        assert!(began.elapsed() < 10 * SETTLING_TIME, "the routing daemon keeps its route");
        in_kernel_at = asked_at;
    }
    network.await_ports(&[]);
    let [whole, own] = [began, in_kernel_at].map(|since| since.elapsed().as_secs_f64());
    let name = format!("{suite:?}, {protocol:?}").to_uppercase();
    format!("| {name} | {longest:.2} | {whole:.2} | {own:.2} |")
}

/// The longest time without an answer in the output of `ping -D`, which has just ended.
fn longest_gap(output: &str) -> f64 {
    let answers = output.lines().filter(|line| line.contains("bytes from"));
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    let times: Vec<_> = answers.map(|line| number_after("[", line)).chain([now]).collect();
    times.windows(2).map(|pair| pair[1] - pair[0]).fold(0.0, f64::max)
}
