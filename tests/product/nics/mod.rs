//! The PCI path, on the cards that QEMU emulates. `make test-nics` runs these.

mod machine;
mod no_iommu;
mod starting;

use std::io::Write;

use fastsock_tests::{Shell, wait_until};
use serde_json::json;

use crate::selftest::with_verdict;
use crate::{GUEST, PYTHON};
use machine::{CARDS, Machine};

const OWN: [&str; 2] = ["198.18.1.1", "fd00:18:1::1"];
const FAR: [&str; 2] = ["198.18.2.2", "fd00:18:2::2"];
const BYTES: u64 = 1 << 20;
const CHOSEN_MAC: &str = "02:00:00:00:18:02";
const ON_STACK: &str = "fastsock run --strict --";

struct Model {
    name: &'static str,
    driver: &'static str,
    offloads: &'static [&'static str],
    /// The self-test's checks that do not apply, and those that warn.
    skipped: &'static [&'static str],
    warnings: &'static [&'static str],
}

const CHECKSUMS: &[&str] = &["rx-checksum", "tx-checksum"];
const ALL: &[&str] = &["rx-checksum", "tx-checksum", "tso", "rss"];
const RSS: &[&str] = &["rss-ipv4", "rss-ipv6"];
const PLAIN: Model = Model {
    name: "e1000",
    driver: "net_e1000_em",
    offloads: CHECKSUMS,
    skipped: &["rss-ipv4", "rss-ipv6", "tso-ipv4", "tso-ipv6"],
    warnings: &["interrupts"],
};
const FULL: Model = Model { offloads: ALL, skipped: &[], warnings: &[], ..PLAIN };

#[test]
#[ignore = "make test-nics runs it"]
fn e1000() {
    exercise(&PLAIN);
}

#[test]
#[ignore = "make test-nics runs it"]
fn e1000e() {
    exercise(&Model { name: "e1000e", ..PLAIN });
}

#[test]
#[ignore = "make test-nics runs it"]
fn igb() {
    if !Machine::can_emulate("igb") {
        _ = writeln!(std::io::stderr(), "SKIPPED: igb needs QEMU 8.0 or later");
        return;
    }
    exercise(&Model { name: "igb", driver: "net_e1000_igb", ..FULL });
}

#[test]
#[ignore = "make test-nics runs it"]
fn vmxnet3() {
    exercise(&Model { name: "vmxnet3", driver: "net_vmxnet3", warnings: RSS, ..FULL });
}

#[test]
#[ignore = "make test-nics runs it"]
fn virtio() {
    exercise(&Model { name: "virtio-net-pci", driver: "net_virtio", ..FULL });
}

fn exercise(model: &Model) {
    let machine = &Machine::boot(model.name);
    // The far port has more descriptors one way than any of these cards, and an odd few the other.
    let odd = format!("mac = {CHOSEN_MAC:?}\nrx_descriptors = 8192\ntx_descriptors = 100");
    machine.write("host.toml", &config("", ["", &odd]));
    follow_doctor(machine, "host.toml");
    machine.run("fastsock up host.toml");
    for port in machine.show("interface") {
        assert_eq!(
            (&port["driver"], &port["offloads"]),
            (&json!(model.driver), &json!(model.offloads))
        );
    }
    answers_on_both_ports(machine);
    serves(machine);
    // QEMU's vmxnet3 accepts RSS, and then uses its first queue alone.
    if model.offloads.contains(&"rss") && model.name != "vmxnet3" {
        spreads_flows_as_the_stack_expects(machine);
    }
    drops_a_bad_checksum(machine);
    follows_the_link(machine);
    machine.run("fastsock down");
    selftest(machine, "host.toml", model.skipped, model.warnings);

    let routing = "forwarding = true\nmtu = 9000\nrx_descriptors = 256\ntx_descriptors = 512";
    machine.write("router.toml", &config("buffers = 6144", [routing; 2]));
    machine.run("fastsock up router.toml");
    forwards(machine);
    machine.run("fastsock down");

    for card in CARDS {
        machine.run(&format!("driverctl set-override {card} uio_pci_generic"));
    }
    machine.run("fastsock up router.toml");
    forwards(machine);
    for host in [&machine.near, &machine.far] {
        let counters = host.run("nstat --ignore --noupdate");
        assert!(counters.contains("TcpInSegs") && !counters.contains("CsumErrors"), "{counters}");
    }
}

fn config(top: &str, extras: [&str; 2]) -> String {
    let ports = CARDS.iter().zip(extras).zip(1..).map(|((card, extra), link)| {
        let addresses = [format!("198.18.{link}.1/24"), format!("fd00:18:{link}::1/64")];
        format!("[[port]]\ndevice = {card:?}\naddresses = {addresses:?}\n{extra}\n")
    });
    format!("lcores = [0, 1]\n{top}\n{}", ports.collect::<String>())
}

/// Runs the doctor's commands as it gives them, which must leave it no problem to find.
#[track_caller]
fn follow_doctor(machine: &Machine, config: &str) {
    let (status, findings) = machine.attempt(&format!("fastsock doctor {config}"));
    assert_eq!(status, 1, "{findings}");
    for remedy in findings.split("-> run `").skip(1) {
        let command = remedy.split('`').next().unwrap();
        // busybox has no prlimit.
        if !command.contains("prlimit") {
            machine.run(command);
        }
    }
    machine.run(&format!("fastsock doctor {config}"));
}

/// No check may fail.
#[track_caller]
fn selftest(machine: &Machine, config: &str, skipped: &[&str], warnings: &[&str]) {
    let line = format!("fastsock selftest {config} --duration 0.5 --timeout 100");
    eprintln!("{}", machine.with_cards_joined(|| machine.run(&line)));
    let report = serde_json::from_str(&machine.run("cat fastsock-selftest.json")).unwrap();
    assert_eq!(with_verdict(&report, "skipped"), skipped);
    assert_eq!(with_verdict(&report, "warning"), warnings);
}

fn ping(host: &Shell, options: &str) {
    host.run(&format!("ping -c 1 -w 50 {options}"));
}

/// IPv6 needs multicast to get in, and the far port an address that is not the card's own.
fn answers_on_both_ports(machine: &Machine) {
    OWN.iter().for_each(|address| ping(&machine.near, address));
    ["198.18.2.1", "fd00:18:2::1"].iter().for_each(|address| ping(&machine.far, address));
    assert!(machine.far.run("ip neighbor").contains(CHOSEN_MAC));
}

fn serve(machine: &Machine, line: &str, port: u16) {
    machine.run(&format!("{ON_STACK} {line} >{port}.log 2>&1 &"));
    wait_until("it listens", || {
        machine.run("fastsock show session").contains(&format!(":{port} "))
    });
}

fn serves(machine: &Machine) {
    serve(machine, "iperf3 -s", 5201);
    for options in [
        format!("{} -n {BYTES} --bidir", OWN[0]),
        format!("{} -n {BYTES} -R", OWN[1]),
        format!("{} -u -b 1M -k 20 -R", OWN[1]),
    ] {
        machine.near.start(&format!("iperf3 -c {options}")).slow().finish();
        wait_until("iperf3 listens again", || {
            !machine.run("fastsock show session").contains("ESTABLISHED")
        });
    }
    for (address, port) in [(OWN[0].to_owned(), 7000), (format!("[{}]", OWN[1]), 7001)] {
        serve(machine, &format!("guest seeded-server {address}:{port} {BYTES}"), port);
        let client = format!("{GUEST} seeded-client {address}:{port} {BYTES}");
        machine.near.run(&client);
    }
    assert!(machine.show("interface")[0]["tx_bytes"].as_u64() > Some(3 * BYTES));
    for name in ["tx_offload_refused", "tcp_bad_checksum", "ip_bad_checksum"] {
        assert_eq!(machine.counter(name), 0, "{name}");
    }
}

fn python(host: &Shell, statements: &str) {
    host.run(&format!("{PYTHON} -c \"from socket import *; {statements}\""));
}

/// A flow that the card puts on another queue than the stack would is handed over, and counted.
fn spreads_flows_as_the_stack_expects(machine: &Machine) {
    const FLOWS: u64 = 64;
    let frames = || machine.show("runtime").into_iter().map(|it| it["rx_frames"].as_u64().unwrap());
    for address in OWN {
        let (before, handed) = (frames().collect::<Vec<_>>(), machine.counter("handed_off"));
        let family = if address.contains(':') { "AF_INET6" } else { "AF_INET" };
        let knock = format!("socket({family}).connect_ex(('{address}', 9))");
        python(&machine.near, &format!("[{knock} for _ in range({FLOWS})]"));
        let shares: Vec<_> = frames().zip(before).map(|(after, before)| after - before).collect();
        assert!(shares.iter().all(|&share| share > FLOWS / 8), "{address}: {shares:?}");
        assert_eq!(machine.counter("handed_off"), handed, "{address}");
    }
}

fn drops_a_bad_checksum(machine: &Machine) {
    let datagram = "bytes([0, 9, 0, 9, 0, 40, 0, 1]) + bytes(32)";
    let send =
        format!("socket(AF_INET, SOCK_RAW, IPPROTO_UDP).sendto({datagram}, ('{}', 0))", OWN[0]);
    python(&machine.near, &send);
    wait_until("it is counted", || machine.counter("udp_bad_checksum") == 1);
}

fn follows_the_link(machine: &Machine) {
    for up in [false, true] {
        machine.set_link(up);
        wait_until(&format!("`up` is {up}"), || machine.show("interface")[0]["up"] == up);
    }
    ping(&machine.near, OWN[0]);
}

fn forwards(machine: &Machine) {
    for host in [&machine.near, &machine.far] {
        host.run("ip link set eth0 mtu 9000");
        host.run("ip neighbor flush all");
    }
    for (far, direction) in FAR.into_iter().zip(["", "-R"]) {
        ping(&machine.near, &format!("-M do -s 8900 {far}"));
        let mut server = machine.far.start("iperf3 -s -1 --forceflush");
        server.await_output("listening");
        machine.near.start(&format!("iperf3 -c {far} -P 4 -n {BYTES} {direction}")).slow().finish();
        server.finish();
    }
    assert!(machine.show("interface").iter().all(|port| port["forwarded"].as_u64() > Some(50)));
}
