//! Ports other than the cable, with Linux's own TCP or a second daemon at the far end.

use fastsock_tests::{KernelLink, SERVER, SERVER6, Side, Stand, number_after};

use crate::{GUEST, MIB, iperf3, script};

/// More than TCP's sequence space.
const LONG_STREAM: u64 = 5 << 30;

fn answers_ping(link: KernelLink) {
    let largest = 4000;
    let stand = Stand::mixed(link, Side::Server);
    for address in [SERVER, SERVER6] {
        for size in [56, largest] {
            stand.client.run(&format!("ping -c 3 -i 0.01 -w 30 -s {size} {address}"));
        }
    }
    stand.assert_carried(4 * 3 * largest);
}

fn runs_iperf3(stand: &Stand) {
    for options in [format!("-c {SERVER}"), format!("-c {SERVER6} -R")] {
        iperf3::measure(stand, &stand.client, &options);
    }
}

fn runs_iperf3_in_both_roles(link: KernelLink) {
    runs_iperf3(&Stand::mixed(link, Side::Client));
    runs_iperf3(&Stand::mixed(link, Side::Server));
}

fn carries_intact(stand: &Stand, bytes: u64) {
    let server = stand.server.serve(&format!("{GUEST} seeded-server {SERVER}:7000 {bytes}"), 7000);
    stand.client.start(&format!("{GUEST} seeded-client {SERVER}:7000 {bytes}")).slow().finish();
    server.finish();
    stand.assert_carried(2 * bytes);
}

#[test]
fn tap_answers_ping() {
    answers_ping(KernelLink::Tap);
}

#[test]
fn af_packet_answers_ping() {
    answers_ping(KernelLink::AfPacket);
}

#[test]
fn tap_runs_iperf3() {
    runs_iperf3_in_both_roles(KernelLink::Tap);
}

#[test]
fn af_packet_runs_iperf3() {
    runs_iperf3_in_both_roles(KernelLink::AfPacket);
}

#[test]
fn tap_and_af_packet_carry_a_stream_intact() {
    carries_intact(&Stand::mixed(KernelLink::Tap, Side::Server), 64 * MIB);
    carries_intact(&Stand::mixed(KernelLink::AfPacket, Side::Client), 64 * MIB);
}

#[test]
#[ignore = "make soak runs it"]
fn tap_carries_5_gib_each_way() {
    carries_intact(&Stand::mixed(KernelLink::Tap, Side::Server), LONG_STREAM);
}

#[test]
#[ignore = "make soak runs it"]
fn af_packet_carries_5_gib_each_way() {
    carries_intact(&Stand::mixed(KernelLink::AfPacket, Side::Client), LONG_STREAM);
}

#[test]
fn memif_joins_two_daemons() {
    let stand = Stand::memif();
    runs_iperf3(&stand);
    carries_intact(&stand, 64 * MIB);
}

/// Linux drops ten segments, and counts all that reach it.
#[test]
fn tcp_info_agrees_with_the_wire_after_known_losses() {
    const BYTES: u64 = 8 * MIB;
    const DROPPED: u64 = 10;
    let stand = Stand::mixed(KernelLink::Tap, Side::Client);
    let data = "tcp dport 7000 ip length > 80";
    let rules = format!(
        "table ip lossy {{ chain input {{ type filter hook input priority 0
             {data} counter
             {data} numgen inc mod 1000000 {{ {} }} drop
         }}; }}",
        (1..=DROPPED).map(|n| format!("{},", n * 500)).collect::<String>()
    );
    stand.server.write("rules", rules);
    stand.server.run("nft -f rules");
    let sink = "socat -t 60 TCP-LISTEN:7000 SYSTEM:'cat >/dev/null; printf .; sleep 60'";
    let _server = stand.server.serve(sink, 7000);

    let info =
        stand.client.run(&format!("{} {SERVER}:7000 {BYTES}", script("python3", "tcp_info.py")));
    let [mss, rtt, cwnd, retransmits] =
        ["mss", "rtt", "cwnd", "retransmits"].map(|name| number_after(name, &info) as u64);
    let wire = stand.server.run("nft list ruleset");
    let [segments, bytes] = ["packets", "bytes"].map(|name| number_after(name, &wire) as u64);
    let resent_bytes = bytes - segments * (1500 - mss) - BYTES;
    let possible = DROPPED.max(resent_bytes / mss)..=segments - BYTES / mss;
    assert!(possible.contains(&retransmits), "the wire saw {possible:?}:\n{info}");
    assert!((1..=BYTES / mss).contains(&cwnd) && (1..1_000_000).contains(&rtt), "{info}");
}
