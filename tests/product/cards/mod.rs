//! The stack, the router and the generator on test cards that enforce the rules of real drivers.

mod filters;
mod generator;
mod resets;
mod rig;
mod selftest;

use fastsock_tests::{SERVER, SERVER6, Stand, wait_until};
use serde_json::json;

use self::rig::{FAR, Rig, pair, routed};
use crate::MIB;
use crate::commands::assert_refused;

const ALL: &[&str] = &["rx-checksum", "tx-checksum", "tso", "rss"];

/// Each transfer has a server of its own, since iperf3 stops listening between two.
fn iperf3(stand: &Stand, runs: &[(&str, &str)]) {
    for (port, (server, options)) in (5201..).zip(runs) {
        let listener = stand.server.serve(&format!("iperf3 -s -1 -p {port}"), port);
        stand.client.run(&format!("iperf3 -c {server} -p {port} -i 0.1 {options}"));
        listener.finish();
    }
    for name in ["tcp_bad_checksum", "udp_bad_checksum", "ip_bad_checksum", "tx_offload_refused"] {
        assert_eq!(stand.daemon().counter(name), 0, "{name}");
    }
}

/// iperf3 through a router, on rings of an odd size, and with jumbo frames.
fn carries(model: &str, offloads: &[&str]) {
    let rig = Rig::new(model, "");
    let stand = rig.up(&routed("mtu = 9000\nrx_descriptors = 1000\ntx_descriptors = 1000"));
    // The client does not wait for its last bytes to arrive, so it receives instead.
    let [ipv4, ipv6] = FAR;
    iperf3(
        &stand,
        &[(ipv4, "-R -P 8 -n 4M"), (ipv6, "-R -P 8 -n 4M"), (ipv4, "-R -M 200 -n 256K")],
    );

    let (daemon, ports) = (stand.daemon(), stand.daemon().show("interface"));
    stand.assert_carried(8 * MIB);
    assert_eq!(daemon.total("interface", "queues"), 8);
    assert_eq!(ports[0]["offloads"], json!(offloads));
    assert!(ports[2]["forwarded"].as_u64().unwrap() > 8 * MIB / 9000);
    let transmits = [0, 1, 2, 3].map(|card| rig.facts(card, "transmits with").concat());
    assert_eq!(transmits, ["offloads", "no offloads", "no offloads", "offloads"]);
    assert_eq!(daemon.counter("device_reset"), 0);
    // Only this VF does not tell how it hashes.
    assert_eq!(daemon.counter("handed_off") > 0, model == "ixgbevf");
}

#[test]
fn ixgbe() {
    carries("ixgbe", ALL);
}

#[test]
fn ixgbevf() {
    carries("ixgbevf", ALL);
}

#[test]
fn i40e() {
    carries("i40e", ALL);
}

#[test]
fn iavf() {
    carries("iavf", ALL);
}

#[test]
fn ice() {
    carries("ice", ALL);
}

#[test]
fn mlx5() {
    carries("mlx5", ALL);
}

#[test]
fn ena() {
    carries("ena", &["rx-checksum", "tx-checksum-ipv4", "rss"]);
}

#[test]
fn offloads_can_be_turned_off_and_a_router_can_have_them() {
    let rig = Rig::new("i40e", "");
    let config = pair("KEYS").replacen("KEYS", "offloads = false", 1);
    let stand = rig.up(&config.replace("KEYS", "offloads = true\nforwarding = true"));
    iperf3(&stand, &[(SERVER6, "--bidir -n 1M")]);
    let ports = stand.daemon().show("interface");
    assert_eq!([&ports[0]["offloads"], &ports[1]["offloads"]], [&json!(["rss"]), &json!(ALL)]);
    assert_eq!(rig.facts(0, "transmits with"), ["no offloads"]);
}

#[test]
fn a_vf_gets_as_many_queues_as_its_pf_grants() {
    let rig = Rig::new("iavf", "CARD_QUEUES=1");
    rig.shell.write("named.toml", pair("queues = 2"));
    let up = format!("{} fastsock up named.toml", rig.wrapper);
    assert_refused(&rig.shell, &up, &["cannot have 2 queues", "`queues` to 1"]);

    let stand = rig.up(&pair(""));
    iperf3(&stand, &[(SERVER, "-P 2 -n 1M")]);
    assert_eq!(stand.daemon().total("interface", "queues"), 2);
}

#[test]
fn rings_go_to_another_numa_node_if_the_cards_has_no_memory() {
    let rig = Rig::new("ice", "CARD_FAR_NODE=1");
    iperf3(&rig.up(&pair("")), &[(SERVER, "-n 1M")]);
}

#[test]
fn connections_follow_the_key_that_a_card_keeps() {
    let rig = Rig::new("ena", "CARD_OWN_KEY=1");
    let stand = rig.up(&pair(""));
    iperf3(&stand, &[(SERVER, "-P 16 -n 1M"), (SERVER6, "-P 16 -n 1M")]);
    assert_eq!(stand.daemon().counter("handed_off"), 0);
}

#[test]
fn a_checksum_behind_extension_headers_is_not_taken_on_trust() {
    let rig = Rig::new("ixgbe", "");
    let stand = rig.up(&pair(""));
    let address = |text: &str| text.parse::<std::net::Ipv6Addr>().unwrap().octets();
    let ethernet = [2, 0, 0, 0, 0xca, 1, 2, 0, 0, 0, 0xca, 0, 0x86, 0xdd];
    let (ip, options) = ([0x60, 0, 0, 0, 0, 16, 60, 64], [17, 0, 1, 4, 0, 0, 0, 0]);
    let udp_with_wrong_checksum = [0, 7, 0, 7, 0, 8, 0x12, 0x34];
    let (from, to) = (address("fd00:18::1"), address(SERVER6));
    rig.inject(1, &[&ethernet[..], &ip, &from, &to, &options, &udp_with_wrong_checksum].concat());
    let counts = || ["udp_bad_checksum", "udp_no_socket"].map(|it| stand.daemon().counter(it));
    wait_until("the datagram is dropped", || counts() != [0, 0]);
    assert_eq!(counts(), [1, 0]);
}
