//! From a config to started ports, and to what hosts are told of them.

use std::io;
use std::sync::Arc;

use fastsock_dpdk::{Error, Port, Queue};
use fastsock_protocols::boundary::device::Offloads;
use fastsock_protocols::host_config::{HostConfig, mac_text};
use rustix::rand::{GetRandomFlags, getrandom};

use super::kernel_tap::KernelTap;
use super::port_opener::PortOpener;
use crate::config::{Link, PortSpec, StackConfig};
use crate::dataplane::device::{DevicePort, DpdkDevice, Relay};
use crate::dataplane::mailboxes::{Label, Mailboxes};

/// Starts every port, and deals its queues out to the lcores. Each lcore gets a wire for each host.
pub fn open_wires(
    opener: &mut PortOpener,
    config: &StackConfig,
    mailboxes: &Mailboxes,
) -> Result<Vec<Vec<DpdkDevice>>, Error> {
    let new_wires = || config.hosts.iter().map(|_| DpdkDevice::new(opener.pool)).collect();
    let mut devices: Vec<Vec<DpdkDevice>> = mailboxes.iter().map(|_| new_wires()).collect();
    // The dealing goes on from port to port, so that routers with few queues are spread too.
    let mut dealt = 0;
    for (host, host_spec) in config.hosts.iter().enumerate() {
        let own = host_spec.ports.iter().map(|spec| (spec, None));
        let taps = host_spec.taps().map(|(beside, spec)| (spec, Some(beside)));
        for (port, (spec, beside)) in (0..).zip(own.chain(taps)) {
            let (device, queues) = match beside {
                Some(beside) => {
                    open_tap(opener, config, spec, &devices[0][host].ports[usize::from(beside)])?
                }
                None => opener.open_for_stack(config, spec)?,
            };
            let (device, count) = (Arc::new(device), queues.len());
            // A port with a queue for every lcore must follow the flows' hash, and a cable's two
            // ends must pair up.
            let is_free =
                count < mailboxes.len() && spec.forwarding && matches!(spec.link, Link::Device(_));
            let first = if is_free { dealt } else { 0 };
            dealt += if is_free { count } else { 0 };
            let owner = |queue: usize| (first + queue) % mailboxes.len();
            let label = Label { host, port };
            for (lcore, devices) in devices.iter_mut().enumerate() {
                let relay =
                    Relay { mailboxes: mailboxes.clone(), lcore: owner(lcore % count), label };
                let mut port = DevicePort::new(spec.clone(), device.clone(), relay);
                port.beside = beside;
                if port.is_cable() && count > 1 && lcore < count {
                    port.hash_over(count);
                }
                devices[host].ports.push(port);
            }
            for (index, queue) in queues.into_iter().enumerate() {
                devices[owner(index)][host].ports[usize::from(port)].queues.push(queue);
            }
        }
    }
    Ok(devices)
}

/// The kernel's interface gets the MAC, MTU and addresses of the port that it is beside.
fn open_tap(
    opener: &mut PortOpener,
    config: &StackConfig,
    tap: &PortSpec,
    beside: &DevicePort,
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

pub fn host_configs(config: &StackConfig, devices: &[DpdkDevice]) -> io::Result<Vec<HostConfig>> {
    let hosts = config.hosts.iter().zip(devices).map(|(host, device)| {
        let mut seed = [0; 16];
        getrandom(&mut seed, GetRandomFlags::empty())?;
        let mut host = HostConfig { seed: u128::from_ne_bytes(seed), ..config.host_config(host) };
        for (port, DevicePort { device, .. }) in host.ports.iter_mut().zip(&device.ports) {
            let (checksum, tcp_segmentation) = (device.features.tx_checksum, device.features.tso);
            port.mac = device.mac;
            port.offloads =
                Offloads { tcp_checksum: checksum, udp_checksum: checksum, tcp_segmentation };
        }
        Ok(host)
    });
    hosts.collect()
}
