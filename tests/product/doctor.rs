//! `fastsock doctor`, and what `up` says of memory, on machines that are made up of files.

mod cards;

use fastsock_tests::{Daemon, Shell};

use crate::commands::assert_refused;

const CARD: &str = "0000:03:00.0";
/// Takes the place of `/sys`, `/dev`, `/boot` and `/proc/meminfo` for one command.
const PRETEND: &str = "for it in sys dev boot; do mount --bind $it /$it || exit; done
    mount --bind meminfo /proc/meminfo && exec \"$@\"";
/// A machine with nothing wrong: one node, free hugepages, and a card on vfio.
const HEALTHY: &str = "
    echo 'MemAvailable:    1048576 kB' > meminfo
    card=sys/bus/pci/devices/0000:03:00.0 cpus=sys/devices/system/cpu
    group=sys/kernel/iommu_groups/7
    pages=sys/kernel/mm/hugepages/hugepages-2048kB
    near_pages=sys/devices/system/node/node0/hugepages/hugepages-2048kB
    mkdir -p boot dev/vfio $card $group/devices/0000:03:00.0 $pages $near_pages
    touch dev/vfio/7
    echo 0x020000 > $card/class
    echo 0 > $card/numa_node
    ln -s /$group $card/iommu_group
    bind() { ln -sfn drivers/$1 ${2:-$card}/driver; }
    bind vfio-pci
    echo 512 | tee $pages/nr_hugepages $pages/free_hugepages $near_pages/free_hugepages
    for cpu in 0 1; do mkdir -p $cpus/cpu$cpu/topology; ln -s near $cpus/cpu$cpu/node0; done
";

fn config(top: &str, device: &str) -> String {
    format!("{top}\n[[port]]\ndevice = {device:?}\naddresses = ['198.18.0.1/24']")
}

/// A shell on the healthy machine, after `change`.
fn machine(change: &str) -> Shell {
    let shell = Shell::isolated();
    shell.write("make", format!("{HEALTHY}\n{change}"));
    shell.write("pretend", PRETEND);
    shell.run("sh -e make");
    shell.with("unshare --mount sh pretend")
}

/// `words` follow each other in a finding of this level and its remedy.
#[track_caller]
fn assert_finds(shell: &Shell, config: &str, level: &str, words: &[&str]) {
    shell.write("fastsock.toml", config);
    let outcome = shell.attempt("fastsock doctor fastsock.toml");
    let lines: Vec<_> = outcome.stdout.lines().collect();
    let found = lines.windows(2).any(|pair| {
        pair[0].starts_with(level) && words.iter().all(|word| pair.concat().contains(word))
    });
    assert!(found, "no {level} with {words:?}:\n{}{}", outcome.stdout, outcome.stderr);
    let problems = outcome.stdout.matches("PROBLEM").count() as i32;
    assert_eq!(
        [problems, outcome.status.code().unwrap()],
        [i32::from(level == "PROBLEM"); 2],
        "{outcome:?}"
    );
}

#[test]
fn a_port_without_an_acl_is_said_to_be_outside_the_kernels_firewall() {
    let (shell, fact) = (machine("echo 'deny tcp' > rules"), "does not see the stack's ports");
    let with_acl =
        |way| format!("{}\n[[acl]]\nfile = 'rules'\ndirection = '{way}'", config("", CARD));
    assert_finds(&shell, &with_acl("out"), "note", &[fact, "on eth0", "add an [[acl]]"]);
    assert_finds(&shell, &with_acl("in"), "ok", &[fact, "an ACL filters"]);
}

#[test]
fn each_fault_of_a_card_has_its_command() {
    let to_vfio = "`sudo driverctl set-override 0000:03:00.0 vfio-pci`";
    let no_pages = "echo 3 > $pages/free_hugepages;";
    let more_pages = "`echo 541 | sudo tee /sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages`";
    let mate = "mkdir -p $group/devices/0000:03:00.1 ${card%0}1/net/eth4; bind ixgbe ${card%0}1";
    let mate_to_vfio = "can spare that device, run `sudo driverctl set-override 0000:03:00.1 \
                        vfio-pci`, which takes eth4 away";
    for (change, level, words) in [
        ("", "ok", ["vfio-pci", "in IOMMU group 7, on NUMA node 0"]),
        ("rm -r $card", "PROBLEM", ["no PCI device", "lspci"]),
        ("bind ixgbe; mkdir -p $card/net/eth3", "PROBLEM", [to_vfio, "takes eth3 away"]),
        ("bind nvme; echo 0x010802 > $card/class", "PROBLEM", ["no network card", "lists"]),
        (mate, "PROBLEM", ["IOMMU group with 0000:03:00.1", mate_to_vfio]),
        (&format!("bind ixgbe; {mate}"), "PROBLEM", [to_vfio, mate_to_vfio]),
        ("rm dev/vfio/7", "PROBLEM", ["no /dev/vfio/7", "container"]),
        ("bind igb_uio; echo DMA-FQ > $group/type", "PROBLEM", ["would block", to_vfio]),
        (
            &format!("{no_pages} bind igb_uio"),
            "PROBLEM",
            ["64 MiB of hugepages, and 6", more_pages],
        ),
        (no_pages, "warning", ["for full speed", more_pages]),
        ("echo 0 > $near_pages/free_hugepages", "warning", ["node 0 needs", "node0/hugepages"]),
        ("rm $cpus/cpu0/node0", "warning", ["CPU 0 is not", "choose `lcores` from 1"]),
    ] {
        assert_finds(&machine(change), &config("lcores = [0]", CARD), level, &words);
    }
}

#[test]
fn missing_rights_and_low_limits_are_named() {
    let powerless = "setpriv --bounding-set -all --inh-caps -all";
    for (wrapper, device, words) in [
        (
            format!("prlimit --memlock=65536 {powerless}"),
            CARD,
            ["lock 64 MiB", "--memlock=unlimited"],
        ),
        ("prlimit --fsize=1000000".into(), CARD, ["64 MiB", "ulimit -f"]),
        (String::new(), "net_tap0", ["/dev/net/tun", "modprobe tun"]),
        (powerless.into(), "net_af_packet0,iface=lo", ["CAP_NET_RAW", "sudo"]),
        (String::new(), "net_af_packet0,iface=eth9", ["no interface \"eth9\"", "ip link"]),
        ("env FASTSOCK_DIR=/tmp".into(), CARD, ["folder", "set FASTSOCK_DIR"]),
    ] {
        assert_finds(&machine("").with(&wrapper), &config("", device), "PROBLEM", &words);
    }
    let few_files = machine("").with("prlimit --nofile=1000");
    assert_finds(&few_files, &config("", CARD), "warning", &["has 1000", "--nofile=:131072"]);
}

#[test]
fn cpus_that_clash_are_named() {
    let shell = machine(
        "echo 0-1 | tee $cpus/cpu0/topology/thread_siblings_list $cpus/cpu1/topology/thread_siblings_list",
    );
    assert_finds(&shell, &config("lcores = [999]", CARD), "PROBLEM", &["CPU 999", "from 0-"]);
    assert_finds(&shell, &config("lcores = [0, 1]", CARD), "warning", &["two threads of one core"]);
    let mut rival = shell.start("taskset -c 1 sh -c 'echo pinned; exec sleep 600'");
    rival.await_output("pinned");
    let pid = format!("(pid {}) is pinned to CPU 1", rival.pid().0);
    assert_finds(&shell, &config("lcores = [1]", CARD), "warning", &[&pid, "taskset -cp 0"]);
}

#[test]
fn it_changes_nothing_and_sees_a_running_daemon() {
    let shell = Shell::isolated();
    assert!(shell.run("fastsock doctor").ends_with("Nothing was found that would stop the lab.\n"));
    assert_eq!(shell.run("ls -A"), "");
    Daemon::lab(&shell);
    assert!(shell.run("fastsock doctor").contains("a daemon is running in"));
    assert!(machine("").run("fastsock doctor").contains("0000:03:00.0 is bound to vfio-pci"));
    assert_refused(&shell, "fastsock doctor absent.toml", &["cannot read absent.toml"]);
}

#[test]
fn more_than_memory_allows_is_refused_with_both_amounts_and_the_setting() {
    let shell = machine("echo 0 > $pages/free_hugepages");
    for (setting, words) in [
        (
            "limits.sessions = 8000000",
            ["need 7813 MiB", "1024 MiB are available", "`limits.sessions`"],
        ),
        ("buffers = 4194304", ["need 16416 MiB", "1024 MiB are available", "`buffers`"]),
    ] {
        assert_finds(&shell, &config(setting, "net_null0"), "PROBLEM", &words);
        assert_refused(&shell, "fastsock up fastsock.toml", &words);
    }
}
