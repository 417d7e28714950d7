//! A machine with no IOMMU, as most cloud instances are.

use super::starting::{PAGES, refusal};
use super::{CARDS, Machine, OWN, config, ping, selftest};

const DOCTOR: &str = "fastsock doctor cards.toml";

/// Runs the doctor's commands for the two unbound cards, which must bind them to `driver`.
#[track_caller]
fn bind_as_advised(machine: &Machine, driver: &str) {
    let (_, findings) = machine.attempt(DOCTOR);
    let commands: Vec<_> = findings.split("and run `").skip(1).collect();
    assert_eq!(commands.len(), 2, "{findings}");
    for (command, card) in commands.into_iter().zip(CARDS) {
        machine.run(command.split('`').next().unwrap());
        let bound = machine.run(&format!("readlink /sys/bus/pci/devices/{card}/driver"));
        assert!(bound.trim().ends_with(driver), "{bound}");
    }
}

/// It refuses to start without hugepages, and runs once its remedy is followed.
#[track_caller]
fn starts_with_hugepages(machine: &Machine, reason: &str) {
    machine.run(&format!("echo 0 > {PAGES}"));
    let said = refusal(machine, "fastsock up cards.toml");
    assert!(said.contains(reason) && said.contains("MiB of hugepages"), "{said}");
    machine.run(said.split('`').nth(1).unwrap());
    assert!(machine.run(DOCTOR).contains("with no IOMMU"));
    machine.run("fastsock up cards.toml");
    OWN.iter().for_each(|address| ping(&machine.near, address));
    machine.run("fastsock down");
}

#[test]
#[ignore = "make test-nics runs it"]
fn the_doctors_advice_works_on_either_kind_of_kernel() {
    let machine = &Machine::boot_without_iommu("virtio-net-pci");
    let jumbo = "mtu = 9000\nrx_descriptors = 256\ntx_descriptors = 256";
    machine.write("cards.toml", &config("buffers = 4096", [jumbo; 2]));
    bind_as_advised(machine, "igb_uio");
    starts_with_hugepages(machine, "on uio");

    for card in CARDS {
        machine.run(&format!("driverctl --noprobe unset-override {card}"));
    }
    machine.run("rmmod vfio_iommu_type1 vfio && insmod /opt/vfio.ko");
    bind_as_advised(machine, "vfio-pci");
    starts_with_hugepages(machine, "in vfio's no-IOMMU mode");
    selftest(machine, "cards.toml", &[], &[]);
}
