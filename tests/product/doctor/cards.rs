//! What the doctor and `up` say about each family of cards.

use super::{CARD, assert_finds, config, machine};
use crate::commands::assert_refused;

const POWERLESS: &str = "setpriv --bounding-set -all --inh-caps -all";
const X710: &str = "echo 0x8086 > $card/vendor; echo 0x1572 > $card/device";
const E810: &str = "echo 0x8086 > $card/vendor; echo 0x1592 > $card/device";
const ENA: &str = "echo 0x1d0f > $card/vendor; echo 0xec20 > $card/device";
const CONNECTX: &str = "bind mlx5_core; echo 0x15b3 > $card/vendor; echo 0x1017 > $card/device";
const VERBS: &str =
    "mkdir -p $card/infiniband_verbs/uverbs0 dev/infiniband; touch dev/infiniband/uverbs0";
const NO_IOMMU: &str = "rm $card/iommu_group";
const PARAMETER: &str = "sys/module/vfio/parameters/enable_unsafe_noiommu_mode";

/// `steps` are made to the healthy machine.
#[track_caller]
fn assert_card(steps: &[&str], level: &str, words: &[&str]) {
    assert_finds(&machine(&steps.join("\n")), &config("", CARD), level, words);
}

fn no_iommu_mode(state: &str) -> String {
    format!("mkdir -p $(dirname {PARAMETER}); echo {state} > {PARAMETER}")
}

#[test]
fn without_an_iommu_the_advice_suits_the_card_and_the_kernel() {
    let to_vfio = format!("tee /{PARAMETER} && sudo driverctl set-override {CARD} vfio-pci`");
    for has_the_mode in
        [&no_iommu_mode("N"), "echo CONFIG_VFIO_NOIOMMU=y > boot/config-$(uname -r)"]
    {
        let steps = [X710, "bind i40e", NO_IOMMU, has_the_mode];
        assert_card(&steps, "PROBLEM", &["intel_iommu=on", &to_vfio]);
    }
    let debian = "echo '# CONFIG_VFIO_NOIOMMU is not set' > boot/config-$(uname -r)";
    for (ids, driver, words) in [
        (X710, "bind i40e", ["modprobe igb_uio &&", "0 igb_uio`", "dpdk-kmods-dkms"]),
        (ENA, "bind ena", ["modprobe igb_uio wc_activate=1 &&", "0 igb_uio`", "dpdk-kmods-dkms"]),
        ("", "bind virtio-pci", ["intel_iommu=on", "set-override", "0 uio_pci_generic`"]),
    ] {
        assert_card(&[ids, driver, NO_IOMMU, debian], "PROBLEM", &words);
    }
    let pinless = "bind uio_pci_generic; head -c 64 /dev/zero > $card/config";
    assert_card(&[pinless, NO_IOMMU], "warning", &["no legacy interrupt", "0 igb_uio`"]);
    assert_card(&[ENA], "warning", &["write combining", "wc_activate=1"]);
}

#[test]
fn no_iommu_mode_needs_hugepages_and_root() {
    let bound = "echo vfio-noiommu > $group/name; mv dev/vfio/7 dev/vfio/noiommu-7";
    let (mode, no_pages) = (&no_iommu_mode("Y"), "echo 0 > $pages/free_hugepages");
    assert_card(&[bound, mode], "ok", &["vfio-pci, with no IOMMU"]);
    assert_card(&[bound, mode, no_pages], "PROBLEM", &["no-IOMMU mode", "nr_hugepages"]);
    let user = machine(&[bound, mode].join("\n")).with(POWERLESS);
    assert_finds(&user, &config("", CARD), "PROBLEM", &["no-IOMMU mode", "only root", "sudo"]);
}

#[test]
fn an_e810_needs_its_ddp_package() {
    // Where there is no /lib/firmware to mount over, an overlay adds it.
    let firmware = "if [ -d /lib/firmware ]; then mount --bind lib/firmware /lib/firmware
        else mount -t overlay -o lowerdir=lib:/usr/lib lib /usr/lib; fi && exec \"$@\"";
    let missing = ["intel/ice/ddp/ice.pkg", "firmware-intel-misc"];
    let fine = [CARD, "vfio-pci"];
    for (file, arguments, level, words) in [
        ("ice-1.3.30.0.pkg", "", "PROBLEM", missing),
        ("ice.pkg", "", "ok", fine),
        ("ice.pkg.zst", "", "ok", fine),
        ("other", ",safe-mode-support=1", "ok", fine),
    ] {
        let ddp = "lib/firmware/intel/ice/ddp";
        let shell = machine(&format!("{E810}; mkdir -p {ddp}; touch {ddp}/{file}"));
        shell.write("firmware", firmware);
        let device = format!("{CARD}{arguments}");
        assert_finds(&shell.with("sh firmware"), &config("", &device), level, &words);
    }
}

#[test]
fn a_connectx_needs_a_verbs_device_and_rights() {
    assert_card(&[CONNECTX, VERBS], "ok", &[CARD, "mlx5_core"]);
    assert_card(&[CONNECTX], "PROBLEM", &["no verbs device", "modprobe -a ib_uverbs mlx5_ib"]);
    let hidden = [CONNECTX, VERBS, "rm dev/infiniband/*"];
    assert_card(&hidden, "PROBLEM", &["no /dev/infiniband/uverbs0", "container"]);
    let user = machine(&[CONNECTX, VERBS].join("\n")).with(POWERLESS);
    user.write("fastsock.toml", config("", CARD));
    let said = user.attempt("fastsock doctor fastsock.toml");
    assert!(said.stdout.contains("needs CAP_NET_RAW and CAP_NET_ADMIN"), "{said:?}");
}

#[test]
fn a_connectx_is_said_to_take_its_interfaces_traffic() {
    let interface = "mkdir -p $card/net/ens1f0; echo up > $card/net/ens1f0/operstate";
    let words = ["takes ens1f0's traffic away from the kernel", "logged in"];
    assert_card(&[CONNECTX, VERBS, interface], "warning", &words);
}

/// DPDK's own mlx5 driver probes two made-up cards, and finds no verbs device for either.
#[test]
fn a_failed_probe_is_told_in_the_drivers_words() {
    let second = "0000:03:00.1";
    let files = "echo 0 | tee $card/subsystem_vendor $card/subsystem_device
        for bar in 0 1 2 3 4 5 6; do echo 0x0 0x0 0x0; done > $card/resource
        cp -a $card ${card%0}1";
    // The EAL looks for CPUs and modules in sysfs.
    let cores = "mkdir sys/module; for cpu in $(seq 0 $(($(nproc --all) - 1))); do
        mkdir -p $cpus/cpu$cpu/topology; echo $cpu > $cpus/cpu$cpu/topology/core_id; done";
    let shell = machine(&[CONNECTX, VERBS, files, cores, "rm -r sys/kernel/mm"].join("\n"));
    let other = format!("[[port]]\ndevice = {CARD:?}\naddresses = ['198.18.1.1/24']");
    shell.write("fastsock.toml", format!("{}\n{other}", config("", second)));
    let words = format!("Verbs device not found: {second}");
    assert_refused(&shell, "fastsock up fastsock.toml", &[&words]);
    assert!(!shell.attempt("fastsock up fastsock.toml").stderr.contains(CARD));
}
