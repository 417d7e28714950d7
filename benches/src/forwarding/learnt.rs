//! A full table learnt over BGP: how soon it forwards, and what changes to it cost other traffic.
//!
//! Port 0 replays frames to the whole table. Port 1 leads to a BIRD that announces the table, and the
//! BIRD beside the stack gives each route a next hop on port 0.

use std::collections::HashSet;
use std::fs::File;
use std::io::Write;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use fastrand::Rng;
use fastsock_compare::paired;
use fastsock_tests::{
    Daemon, Process, Shell, internet_table, kernel_routes, learnt_routes, number_after, start_bird,
    wait_until,
};
use ipnet::IpNet;

use super::forwarder::{REPLAY, SPARE_BUFFERS};
use super::lines;
use super::load::{Load, ROUTER_MAC};
use super::meter::Meter;
use crate::row::{ratio, table};
use crate::sides::RunPlan;

const CHANGE_INTERVAL: Duration = Duration::from_millis(1);
/// Slices with and without changes take turns. Each has this many intervals.
const SLICE: u32 = 200;
const SAMPLING_INTERVAL: Duration = Duration::from_millis(100);
const LOADING_LIMIT: Duration = Duration::from_secs(600);

pub(crate) fn over_bgp(plan: RunPlan) -> String {
    let (routes, load) = (internet_table(), Load::internet(false));
    let daemon = start_router(&load);
    let (shell, meter) = (daemon.shell(), Meter::Fastsock(daemon.shell().path("run/control.sock")));
    let (before, _birds) = (kernel_count(shell), start_birds(shell, &routes));
    let mut last_short = Instant::now();
    let began = last_short;
    loop {
        let asked = Instant::now();
        if kernel_count(shell) >= before + routes.len() {
            break;
        }
        assert!(began.elapsed() < LOADING_LIMIT, "BIRD has not given the kernel the table");
        last_short = asked;
        std::thread::sleep(SAMPLING_INTERVAL);
    }
    // The stack takes the kernel's changes in order, so this one comes after the whole table.
    shell.run("ip route add 198.19.0.0/24 via 198.18.0.2");
    wait_until("the stack has the last route", || {
        !shell.attempt("fastsock route get 198.19.0.1").stdout.contains("none")
    });
    wait_until("every frame is forwarded", || {
        let (unrouted, sent) = (daemon.counter("no_route"), meter.sent().unwrap());
        wait_until("each is replayed", || meter.sent().unwrap() > sent + load.frames.len() as f64);
        daemon.counter("no_route") == unrouted
    });
    let (loading, delay) = (last_short - began, last_short.elapsed());

    let (drops, spare) = (dropped(&daemon), prefixes_without_traffic(&routes, &load));
    let ([steady, changing], changes) = rates(shell, &meter, &spare, plan);
    let lost = dropped(&daemon) - drops;
    let expected = kernel_routes(shell);
    wait_until("the tables agree", || learnt_routes(&daemon) == expected);

    let comparison = paired(&steady, &changing);
    let rows = [
        format!("| Seconds for BIRD to give the kernel the table | {:.1} |", loading.as_secs_f64()),
        format!("| Seconds more until it all forwards, at most | {:.2} |", delay.as_secs_f64()),
        format!("| Mpps without changes | {:.1} |", comparison.old.value / 1e6),
        format!(
            "| Ratio with {changes:.0} changes a second (99% interval) | {} |",
            ratio(&comparison)
        ),
        format!("| Packets lost meanwhile | {lost} |"),
        format!("| Routes on which the tables then agree | {} |", expected.len()),
        format!("| The daemon's memory, MiB | {} |", daemon.pid().resident_bytes() >> 20),
    ];
    table(&["A full table over BGP", "Result"], rows)
}

fn start_router(load: &Load) -> Daemon {
    let shell = Shell::isolated();
    shell.write("frames.pcap", load.pcap());
    let config = format!(
        "lcores = [1]
         buffers = {}
         [[port]]
         device = '{REPLAY}'
         mac = '{}'
         addresses = ['198.18.0.1/24', 'fd00:18::1/64']
         forwarding = true
         tap = 'link0'
         kernel_routes = true
         [[port]]
         device = 'net_tap0,iface=wire'
         addresses = ['198.18.2.1/24', 'fd00:18:2::1/64']
         tap = 'link1'
         [[neighbor]]
         address = '198.18.0.2'
         mac = '02:00:00:00:00:02'",
        load.frames.len() + 4 * SPARE_BUFFERS,
        ROUTER_MAC.map(|byte| format!("{byte:02x}")).join(":"),
    );
    Daemon::up(&shell, &config)
}

fn start_birds(shell: &Shell, routes: &[IpNet]) -> ([Process; 2], Shell) {
    let peer = shell.hand_over("wire");
    peer.ip("link set wire up\naddress add 198.18.2.2/24 dev wire\naddress add fd00:18:2::2/64 dev wire nodad");
    let session = |own: u8, ipv4: &str, ipv6: &str| {
        format!(
            "router id 198.18.2.{own};
             protocol bgp {{
                 local 198.18.2.{own} as 6500{own}; neighbor 198.18.2.{other} as 6500{other};
                 connect delay time 1; connect retry time 1;
                 ipv4 {{ {ipv4} }}; ipv6 {{ {ipv6} }};
             }}\n",
            other = 3 - own
        )
    };
    let announced = |family: &str| {
        let own: Vec<_> =
            routes.iter().filter(|to| to.addr().is_ipv4() == (family == "ipv4")).collect();
        format!("protocol static {{ {family};\n{}}}\n", lines(&own, "route ", " blackhole;"))
    };
    let export = "import none; export all;";
    let sender = session(2, export, &format!("{export} next hop address fd00:18:2::2;"))
        + &["ipv4", "ipv6"].map(announced).concat();
    let import = |gateway| format!("import filter {{ gw = {gateway}; accept; }}; export none;");
    let export =
        |family| format!("protocol kernel {{ scan time 3600; {family} {{ export all; }}; }}\n");
    let receiver = session(1, &import("198.18.0.2"), &import("fd00:18::2"))
        + &["ipv4", "ipv6"].map(export).concat();
    let start = |shell: &Shell, name, config| start_bird(&shell.with("taskset -c 0"), name, config);
    ([start(&peer, "sender", &sender), start(shell, "receiver", &receiver)], peer)
}

/// The number of the kernel's routes, from counts that are quicker to read than the routes.
fn kernel_count(shell: &Shell) -> usize {
    let text = shell.run("cat /proc/net/rt6_stats /proc/net/fib_triestat");
    let ipv6 = usize::from_str_radix(text.split(' ').nth(3).unwrap(), 16).unwrap();
    ipv6 + number_after("Prefixes:", &text) as usize
}

/// All drops, by the host or by its first port.
fn dropped(daemon: &Daemon) -> u64 {
    let is_drop =
        |row: &serde_json::Value| row["name"] != "passed_to_kernel" && row["port"] != "eth1";
    daemon.show("errors").into_iter().filter(is_drop).filter_map(|row| row["count"].as_u64()).sum()
}

fn prefixes_without_traffic(routes: &[IpNet], load: &Load) -> Vec<IpNet> {
    let destination = |frame: &Vec<u8>| IpAddr::from(*frame[30..].first_chunk::<4>().unwrap());
    let around = |address: IpAddr| std::iter::successors(Some(address.into()), IpNet::supernet);
    let used: HashSet<_> = load.frames.iter().map(destination).flat_map(around).collect();
    routes.iter().copied().filter(|prefix| !used.contains(prefix)).collect()
}

/// Each round's rate in the slices without changes and in those with them, and the changes a second.
/// A random prefix is withdrawn, and comes back with another next hop.
fn rates(shell: &Shell, meter: &Meter, spare: &[IpNet], plan: RunPlan) -> ([Vec<f64>; 2], f64) {
    shell.run("mkfifo changes");
    let ip = shell.start("taskset -c 0 ip -batch changes");
    let mut pipe = File::options().write(true).open(shell.path("changes")).unwrap();
    let random = &mut Rng::with_seed(1);
    let mut changes = std::iter::repeat_with(|| {
        let (to, host) = (spare[random.usize(..spare.len())], random.u8(3..20));
        let subnet = if to.addr().is_ipv4() { "198.18.0." } else { "fd00:18::" };
        [format!("route del {to}\n"), format!("route add {to} via {subnet}{host}\n")]
    })
    .flatten();
    let pairs = Duration::from_secs(plan.seconds).div_duration_f64(CHANGE_INTERVAL * SLICE) as u32;
    let (mut rates, mut changing_time) = ([Vec::new(), Vec::new()], 0.0);
    for _ in 0..plan.rounds {
        let mut totals = [(0.0, 0.0); 2];
        for is_changing in (0..2 * pairs).map(|slice| slice % 2 == 1) {
            let (sent, began) = (meter.sent().unwrap(), Instant::now());
            for step in 1..=SLICE {
                if is_changing {
                    pipe.write_all(changes.next().unwrap().as_bytes()).unwrap();
                }
                std::thread::sleep((CHANGE_INTERVAL * step).saturating_sub(began.elapsed()));
            }
            let (packets, seconds) = &mut totals[usize::from(is_changing)];
            *packets += meter.sent().unwrap() - sent;
            *seconds += began.elapsed().as_secs_f64();
        }
        changing_time += totals[1].1;
        rates
            .iter_mut()
            .zip(totals)
            .for_each(|(rates, (packets, time))| rates.push(packets / time));
    }
    drop(pipe);
    ip.finish();
    (rates, plan.rounds as f64 * f64::from(pairs * SLICE) / changing_time)
}
