//! Drivers, the IOMMU, and the right to use each device.

use fastsock_dpdk::{Pci, Tap};
use fastsock_runtime::config::StackConfig;

use super::findings::Findings;
use super::memory;

pub(super) fn examine(config: &StackConfig, findings: &mut Findings) {
    for device in config.devices() {
        let obstacles = device.obstacles(memory::has_hugepages(config), config.heap_bytes());
        let ready = match device.pci() {
            Some(card) => describe(&card),
            None => format!("{} is virtual, and its driver is tried at the start", device.name()),
        };
        findings.verdict("device", obstacles, ready);
        for caveat in device.pci().iter().flat_map(Pci::caveats) {
            findings.warning("device", caveat);
        }
    }
    if config.has_taps() {
        findings.verdict("device", Tap::obstacles("`tap`"), "this process may make taps".into());
    }
}

pub(super) fn list_cards(findings: &mut Findings) {
    let cards = Pci::network_cards();
    if cards.is_empty() {
        findings.ok("card", "this machine has no PCI network card".into());
    }
    cards.iter().for_each(|card| findings.ok("card", describe(card)));
}

pub(crate) fn describe(card: &Pci) -> String {
    let mut text = format!("{card} is bound to {}", card.driver().unwrap_or("no driver".into()));
    text.extend(card.interfaces().first().map(|name| format!(" as {name}")));
    text +=
        &card.iommu_group().map_or(", with no IOMMU".into(), |it| format!(", in IOMMU group {it}"));
    text.extend(card.node().map(|node| format!(", on NUMA node {node}")));
    text
}
