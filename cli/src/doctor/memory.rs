//! Ordinary memory and hugepages.

use fastsock_dpdk::memory::{self, free_hugepages, hugepage_shortage, mebibytes};
use fastsock_dpdk::{DeviceSpec, Pci};
use fastsock_runtime::config::StackConfig;

use super::findings::Findings;

pub(super) fn has_hugepages(config: &StackConfig) -> bool {
    free_hugepages(None) >= config.heap_bytes()
}

pub(super) fn examine(config: &StackConfig, findings: &mut Findings) {
    let heap = config.heap_bytes();
    let ordinary = if has_hugepages(config) { Ok(()) } else { memory::check_ordinary(heap) };
    let checks = [memory::check_file_size_limit(heap), ordinary, config.check_session_memory()];
    let (needed, available) = (mebibytes(heap), memory::available() >> 20);
    let enough = format!("packet buffers need {needed} MiB, and {available} MiB are available");
    findings.verdict("memory", checks.into_iter().filter_map(Result::err), enough);

    let cards: Vec<_> = config.devices().filter_map(DeviceSpec::pci).collect();
    let free = free_hugepages(None) >> 20;
    if has_hugepages(config) {
        findings.ok("hugepages", format!("{free} MiB are free"));
        // The pool is made on the node of the first card that has one.
        let node = cards.iter().find_map(Pci::node);
        if let Some(node) = node.filter(|&node| free_hugepages(Some(node)) < heap) {
            let purpose = format!("to be near its card, node {node} needs");
            findings.warning("NUMA", hugepage_shortage(&purpose, heap, Some(node)));
        }
    } else if cards.is_empty() {
        findings.ok("hugepages", format!("{free} MiB are free, and virtual devices need none"));
    } else if cards.iter().all(|card| card.physical_addressing().is_none()) {
        findings.warning("hugepages", hugepage_shortage("for full speed a card needs", heap, None));
    }
}
