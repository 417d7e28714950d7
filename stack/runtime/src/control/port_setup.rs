//! Starting a config's ports, assigning their queues to lcores, and describing them to their hosts.

use std::io;
use std::sync::Arc;

use fastsock_dpdk::{CarrierWatch, Error, Port, Queue};
use fastsock_protocols::boundary::device::Offloads;
use fastsock_protocols::host_config::{HostConfig, mac_text};
use rustix::rand::{GetRandomFlags, getrandom};

use super::host_tables::HostTables;
use super::kernel_tap::KernelTap;
use super::port_opener::PortOpener;
use crate::config::{Link, PortSpec, StackConfig};
use crate::dataplane::device::{DevicePort, DpdkDevice, Relay};
use crate::dataplane::mailboxes::{EgressPort, Mailboxes};

/// Starts every port, and assigns its queues to the lcores. Returns a device for each lcore and
/// host, indexed in that order.
pub(super) fn open_devices(
    opener: &mut PortOpener,
    config: &StackConfig,
    mailboxes: &Mailboxes,
) -> Result<Vec<Vec<DpdkDevice>>, Error> {
    let new_devices = || config.hosts.iter().map(|_| DpdkDevice::new(opener.pool)).collect();
    let mut devices: Vec<Vec<DpdkDevice>> = mailboxes.iter().map(|_| new_devices()).collect();
    // The round robin continues from port to port, so that a router with few queues on each is
    // spread over the lcores too.
    let mut assigned = 0;
    for (host, host_spec) in config.hosts.iter().enumerate() {
        let own = host_spec.ports.iter().map(|spec| (spec, None));
        let taps = host_spec.taps().map(|(paired_port, spec)| (spec, Some(paired_port)));
        for (port, (spec, paired_port)) in (0..).zip(own.chain(taps)) {
            let (device, queues) = match paired_port {
                Some(paired_port) => open_tap(
                    opener,
                    config,
                    spec,
                    &devices[0][host].ports[usize::from(paired_port)],
                )?,
                None => opener.open_for_stack(config, spec)?,
            };
            let (device, count) = (Arc::new(device), queues.len());
            // Queue N must be on lcore N if the port has a queue for every lcore, to follow the RSS
            // hash, and on a cable, so that its two ends pair up.
            let can_go_anywhere =
                count < mailboxes.len() && spec.forwarding && matches!(spec.link, Link::Device(_));
            let first = if can_go_anywhere { assigned } else { 0 };
            assigned += if can_go_anywhere { count } else { 0 };
            let owner = |queue: usize| (first + queue) % mailboxes.len();
            let egress = EgressPort { host, port };
            for (lcore, devices) in devices.iter_mut().enumerate() {
                let relay =
                    Relay { mailboxes: mailboxes.clone(), lcore: owner(lcore % count), egress };
                let mut port = DevicePort::new(spec.clone(), device.clone(), relay);
                port.paired_port = paired_port;
                if port.is_cable() && count > 1 && lcore < count {
                    port.emulate_rss(count);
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

/// Opens a tap, whose kernel interface gets the MAC, MTU and addresses of the port that it is
/// paired with.
fn open_tap(
    opener: &mut PortOpener,
    config: &StackConfig,
    tap: &PortSpec,
    paired_port: &DevicePort,
) -> Result<(Port, Vec<Queue>), Error> {
    let mut spec = tap.clone();
    if let Link::Device(device) = &mut spec.link {
        *device = format!("{device},mac={}", mac_text(paired_port.device.mac)).parse()?;
    }
    let opened = opener.open_for_stack(config, &spec)?;
    let set_up = KernelTap::named(&tap.name).and_then(|kernel| {
        kernel.set_mtu(paired_port.spec.mtu)?;
        paired_port.spec.addresses.iter().try_for_each(|address| kernel.add_address(*address))
    });
    set_up.map(|()| opened).map_err(|error| {
        let cause = format!("the kernel refuses the addresses of the tap {} ({error})", tap.name);
        Error::new(cause, "enable its IPv6 with sysctl, or leave the port's IPv6 addresses out")
    })
}

/// Keeps programs told of which ports have a carrier. A cable always has one.
pub(super) fn publish_carriers(
    hosts: &[HostTables],
    devices: &[DpdkDevice],
) -> Option<CarrierWatch> {
    let mut watched = Vec::new();
    for (host, device) in hosts.iter().zip(devices) {
        for (number, port) in device.ports.iter().enumerate() {
            if port.paired_port.is_none() && !port.is_cable() {
                watched.push(((host.route_publisher.clone(), number), port.device.clone()));
            }
        }
    }
    (!watched.is_empty()).then(|| {
        CarrierWatch::start(watched, |(publisher, port), state| {
            publisher.publish_carrier(*port, state)
        })
    })
}

pub(super) fn host_configs(
    config: &StackConfig,
    devices: &[DpdkDevice],
) -> io::Result<Vec<HostConfig>> {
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
