//! Reporting a port's multicast groups whenever its card's link comes up.
//!
//! A switch that snoops forgets a port's groups when its link drops. Until its next query it would
//! then withhold neighbour solicitations (RFC 4861 §7.2.1).

use std::sync::Arc;

use fastsock_dpdk::{CarrierWatch, Port};

use super::lcore_thread::LcoreThread;
use crate::dataplane::device::DpdkDevice;
use crate::dataplane::mailboxes::EgressPort;

pub(super) struct CardPorts(Vec<(EgressPort, Arc<Port>)>);

impl CardPorts {
    /// `devices` has one device for each host.
    pub(super) fn of(devices: &[DpdkDevice]) -> Self {
        let ports = devices.iter().enumerate().flat_map(|(host, device)| {
            let cards = (0..).zip(&device.ports).filter(|(_, it)| it.device.is_card());
            cards.map(move |(port, it)| (EgressPort { host, port }, it.device.clone()))
        });
        Self(ports.collect())
    }

    pub(super) fn report_groups_on(self, lcore: &LcoreThread) -> Option<CarrierWatch> {
        let jobs = lcore.jobs.clone();
        (!self.0.is_empty()).then(|| {
            CarrierWatch::start(self.0, move |&EgressPort { host, port }, is_up| {
                if is_up {
                    _ = jobs.ask(move |lcore| lcore.hosts[host].report_groups(port));
                }
            })
        })
    }
}
