//! From a config to started ports, and to what hosts and programs are told of them.

use std::io;
use std::sync::Arc;

use fastsock_dpdk::Error;
use rustix::rand::{GetRandomFlags, getrandom};

use super::crew::{Crew, Label};
use super::ports::{DpdkWire, Relay, WirePort};
use super::tables::Tables;
use super::{Link, Opener, StackConfig};
use crate::apps::{HostView, PortView};
use crate::host_config::{HostConfig, PortConfig};
use crate::wire::Offloads;

/// Starts every port, and deals its queues out to the lcores. Each lcore gets a wire for each host.
pub fn open_wires(
    opener: &mut Opener,
    config: &StackConfig,
    crew: &Crew,
) -> Result<Vec<Vec<DpdkWire>>, Error> {
    let new_wires = || config.hosts.iter().map(|_| DpdkWire::new(opener.pool)).collect();
    let mut wires: Vec<Vec<DpdkWire>> = crew.iter().map(|_| new_wires()).collect();
    // The dealing goes on from port to port, so that routers with few queues are spread too.
    let mut dealt = 0;
    for (host, host_spec) in config.hosts.iter().enumerate() {
        for (port, spec) in (0..).zip(&host_spec.ports) {
            let (device, queues) = opener.open_for_stack(config, spec)?;
            let (device, count) = (Arc::new(device), queues.len());
            // A port with a queue for every lcore must follow the flows' hash, and a cable's two
            // ends must pair up.
            let is_free =
                count < crew.len() && spec.forwarding && matches!(spec.link, Link::Device(_));
            let first = if is_free { dealt } else { 0 };
            dealt += if is_free { count } else { 0 };
            let owner = |queue: usize| (first + queue) % crew.len();
            let label = Label { host, port };
            for (lcore, wires) in wires.iter_mut().enumerate() {
                let relay = Relay { crew: crew.clone(), lcore: owner(lcore % count), label };
                let mut port = WirePort::new(spec.clone(), device.clone(), relay);
                if port.is_cable() && count > 1 && lcore < count {
                    port.hash_over(count);
                }
                wires[host].ports.push(port);
            }
            for (index, queue) in queues.into_iter().enumerate() {
                wires[owner(index)][host].ports[usize::from(port)].queues.push(queue);
            }
        }
    }
    Ok(wires)
}

pub fn host_configs(config: &StackConfig, wires: &[DpdkWire]) -> io::Result<Vec<HostConfig>> {
    let hosts = config.hosts.iter().zip(wires).map(|(host, wire)| {
        let mut seed = [0; 16];
        getrandom(&mut seed, GetRandomFlags::empty())?;
        let mut host = HostConfig { seed: u128::from_ne_bytes(seed), ..config.host_config(host) };
        for (port, WirePort { device, .. }) in host.ports.iter_mut().zip(&wire.ports) {
            let (checksum, tcp_segmentation) = (device.features.tx_checksum, device.features.tso);
            port.mac = device.mac;
            port.offloads =
                Offloads { tcp_checksum: checksum, udp_checksum: checksum, tcp_segmentation };
        }
        Ok(host)
    });
    hosts.collect()
}

pub fn host_views(tables: &[Tables], hosts: &[HostConfig]) -> Vec<HostView> {
    let port_view = |port: &PortConfig| PortView {
        name: port.name.clone(),
        mac: port.mac,
        mtu: port.mtu,
        addresses: port.addresses.clone(),
    };
    let views = tables.iter().zip(hosts).map(|(tables, host)| HostView {
        name: tables.name.clone(),
        ports: host.ports.iter().map(port_view).collect(),
        routes: tables.announced.clone(),
    });
    views.collect()
}
