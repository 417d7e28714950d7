//! From a config to started ports, and to what hosts are told of them.

use std::io;
use std::sync::Arc;

use fastsock_dpdk::{Error, Port, Queue};
use fastsock_protocols::boundary::device::Offloads;
use fastsock_protocols::host_config::{HostConfig, mac_text};
use rustix::rand::{GetRandomFlags, getrandom};

use super::Opener;
use super::kernel_tap::KernelTap;
use crate::config::{Link, PortSpec, StackConfig};
use crate::dataplane::device::{DpdkWire, Relay, WirePort};
use crate::dataplane::mailboxes::{Crew, Label};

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
        let own = host_spec.ports.iter().map(|spec| (spec, None));
        let taps = host_spec.taps().map(|(beside, spec)| (spec, Some(beside)));
        for (port, (spec, beside)) in (0..).zip(own.chain(taps)) {
            let (device, queues) = match beside {
                Some(beside) => {
                    open_tap(opener, config, spec, &wires[0][host].ports[usize::from(beside)])?
                }
                None => opener.open_for_stack(config, spec)?,
            };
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
                port.beside = beside;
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

/// The kernel's interface gets the MAC, MTU and addresses of the port that it is beside.
fn open_tap(
    opener: &mut Opener,
    config: &StackConfig,
    tap: &PortSpec,
    beside: &WirePort,
) -> Result<(Port, Vec<Queue>), Error> {
    let mut spec = tap.clone();
    if let Link::Device(device) = &mut spec.link {
        *device = format!("{device},mac={}", mac_text(beside.device.mac)).parse()?;
    }
    let opened = opener.open_for_stack(config, &spec)?;
    let set_up = KernelTap::named(&tap.name).and_then(|kernel| {
        kernel.set_mtu(beside.spec.mtu)?;
        beside.spec.addresses.iter().try_for_each(|address| kernel.add_address(*address))
    });
    set_up.map(|()| opened).map_err(|error| {
        let cause = format!("the kernel refuses the addresses of the tap {} ({error})", tap.name);
        Error::new(cause, "enable its IPv6 with sysctl, or leave the port's IPv6 addresses out")
    })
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
