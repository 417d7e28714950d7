//! `fastsock selftest` on virtual devices, healthy and with faults.

use fastsock_tests::{Shell, wait_until};
use serde_json::Value;

use crate::commands::assert_refused;

const SELFTEST: &str = "fastsock selftest ports.toml -t 50ms";
/// For tests that wait in vain. What does arrive, the kernel delivers while it is being sent.
const IMPATIENT: &str = "--timeout 3";
const CABLE: [&str; 2] = ["cable = 'c'"; 2];
const VETHS: [&str; 2] =
    ["device = 'net_af_packet0,iface=near'", "device = 'net_af_packet1,iface=far'"];

fn write_config(shell: &Shell, top: &str, links: [&str; 2], both: &str) {
    let ports = links.iter().zip(1..).map(|(link, host)| {
        format!("[[port]]\n{link}\n{both}\naddresses = ['fd00:18::{host}/64']\n")
    });
    shell.write("ports.toml", format!("{top}\n{}", ports.collect::<String>()));
}

fn ip(shell: &Shell, steps: &[&str]) {
    steps.iter().for_each(|step| _ = shell.run(&format!("ip link {step}")));
}

fn await_forwarding(shell: &Shell, ports: usize) {
    wait_until("the switch's ports forward", || {
        shell.run("bridge link").matches("state forwarding").count() == ports
    });
}

/// `near` and `far`, each on a cable to a switch.
fn switched() -> Shell {
    let shell = Shell::isolated();
    ip(&shell, &["add switch up type bridge mcast_snooping 0"]);
    for name in ["near", "far"] {
        let cable = format!("add {name} mtu 9000 up type veth peer to-{name} mtu 9000");
        ip(&shell, &[&cable, &format!("set to-{name} master switch up")]);
    }
    await_forwarding(&shell, 2);
    write_config(&shell, "", VETHS, "");
    shell
}

/// The names of the checks with this verdict, each once.
pub(crate) fn with_verdict<'a>(report: &'a Value, verdict: &str) -> Vec<&'a str> {
    let checks = report["checks"].as_array().unwrap().iter();
    let named = checks.filter(|it| it["verdict"] == verdict).map(|it| it["name"].as_str().unwrap());
    let mut names: Vec<_> = named.collect();
    names.dedup();
    names
}

fn saved(shell: &Shell) -> Value {
    serde_json::from_str(&shell.read("fastsock-selftest.json")).unwrap()
}

/// Just the `failed` checks fail, and `words` are in what it prints.
#[track_caller]
fn assert_finds(shell: &Shell, options: &str, failed: &[&str], words: &[&str]) {
    let outcome = shell.attempt(&format!("{SELFTEST} {options}"));
    assert_eq!(outcome.status.code(), Some((!failed.is_empty()).into()), "{outcome:?}");
    assert_eq!(with_verdict(&saved(shell), "failed"), failed, "{}", outcome.stdout);
    assert!(words.iter().all(|word| outcome.stdout.contains(word)), "{}", outcome.stdout);
}

#[test]
fn a_sound_cable_passes_and_its_report_reads_back() {
    let shell = Shell::isolated();
    write_config(&shell, "lcores = [0, 1]", CABLE, "mtu = 9000");
    assert_finds(&shell, "", &[], &["packets of 9000 bytes arrive", "0 failed"]);
    let passed = ["link", "mtu", "multicast", "loss-small", "loss-large"];
    assert_eq!(with_verdict(&saved(&shell), "ok"), passed);
    let page = shell.run("fastsock report fastsock-selftest.json --format md");
    assert!(page.contains("none is lost of") && page.contains("DPDK 2"), "{page}");
}

#[test]
fn taps_pass_with_their_checksums_and_interrupts() {
    let shell = Shell::isolated();
    let taps = ["device = 'net_tap0,iface=near'", "device = 'net_tap1,iface=far'"];
    write_config(&shell, "", taps, "");
    let selftest = shell.start(&format!("{SELFTEST} --timeout 120 --json"));
    ip(&shell, &["add switch up type bridge mcast_snooping 0"]);
    for name in ["near", "far"] {
        wait_until("the tap is there", || shell.run("ip link").contains(&format!(" {name}:")));
        ip(&shell, &[&format!("set {name} master switch")]);
    }
    let report: Value = serde_json::from_str(&selftest.slow().finish()).unwrap();
    assert_eq!(report, saved(&shell));
    assert_eq!(with_verdict(&report, "skipped"), ["rss-ipv4", "rss-ipv6", "tso-ipv4", "tso-ipv6"]);
    assert!(with_verdict(&report, "warning").is_empty(), "{report:#}");
}

#[test]
fn a_missing_cable_is_named() {
    let shell = switched();
    ip(&shell, &["set to-far nomaster"]);
    assert_finds(&shell, "--timeout 0.2", &["link"], &["does not arrive", "join eth0 and eth1"]);
    ip(&shell, &["set to-far down"]);
    wait_until("the carrier goes", || !shell.run("ip link show far").contains("state UP"));
    assert_finds(&shell, "--timeout 0.2", &["link"], &["link of eth1 is down", "plug the cable"]);
    assert_eq!(saved(&shell)["checks"].as_array().unwrap().len(), 2);
}

#[test]
fn a_switchs_small_mtu_and_lost_multicast_are_named() {
    let shell = switched();
    write_config(&shell, "", VETHS, "mtu = 9000");
    ip(
        &shell,
        &[
            "add second up type bridge mcast_snooping 0",
            "add left mtu 1500 type veth peer right mtu 1500",
        ],
    );
    ip(&shell, &["set left master switch up", "set right master second up"]);
    ip(&shell, &["set to-far master second", "set to-near type bridge_slave mcast_flood off"]);
    await_forwarding(&shell, 4);
    let words = ["though one of 1500 does", "set `mtu = 1500`", "sent to ff02::1", "snooping"];
    assert_finds(&shell, IMPATIENT, &["mtu", "multicast"], &words);
}

#[test]
fn loss_is_named_and_blamed_on_nothing_else() {
    let shell = Shell::isolated();
    write_config(&shell, "cable.c = { loss = '2%', seed = 1 }", CABLE, "");
    assert_finds(&shell, IMPATIENT, &["loss-small", "loss-large"], &["are lost of", "the cable"]);
}

#[test]
fn each_false_claim_of_a_driver_is_found() {
    let shell = switched();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/guest/false_offloads.c");
    shell.run(&format!("cc -shared -fPIC -o false.so '{source}' $(pkg-config --cflags libdpdk)"));
    let claiming = |claim| shell.with(&format!("env LD_PRELOAD=./false.so FALSE_CLAIM={claim}"));
    let silent = ["warning  interrupts", "raises no interrupt", "idle = \"poll\""];
    assert_finds(&claiming("interrupts"), IMPATIENT, &[], &silent);

    write_config(&shell, "", CABLE, "");
    let checksums = ["tx-checksum-ipv4", "tx-checksum-ipv6"];
    for (claim, failed, words) in [
        ("tx-checksum", &checksums[..], "its checksum not filled in"),
        (
            "rx-checksum",
            &["rx-checksum-ipv4", "rx-checksum-ipv6"],
            "good that has a wrong checksum",
        ),
        ("tso", &[checksums, ["tso-ipv4", "tso-ipv6"]].concat(), "bytes in one segment"),
    ] {
        assert_finds(&claiming(claim), "", failed, &[words, "set `offloads = false` on eth0"]);
    }
    write_config(&shell, "", CABLE, "offloads = false");
    assert_finds(&claiming("tso"), "", &[], &[]);

    write_config(&shell, "lcores = [0, 1]", CABLE, "");
    assert_finds(&claiming("rss"), "", &[], &["warning  rss-ipv6", "some queues get nothing"]);
}

#[test]
fn other_configs_are_refused() {
    let shell = Shell::isolated();
    shell.write("ports.toml", "[[port]]\ndevice = 'net_null0'\naddresses = ['198.18.0.1/24']");
    assert_refused(&shell, SELFTEST, &["has 1 port", "just two"]);
    write_config(&shell, "", VETHS, "vlan = 7");
    assert_refused(&shell, SELFTEST, &["leave out `vlan`"]);
    assert_refused(&shell, &format!("{SELFTEST} -o ports.toml"), &["would replace"]);
}
