//! From a config to started ports, and to what hosts and programs are told of them.

use std::collections::HashMap;
use std::io;

use fastsock_dpdk::{Device, Eal, Error, Pool, PoolSize, PortSetup, UnstartedPort};
use rustix::rand::{GetRandomFlags, getrandom};

use super::ports::{DpdkWire, WirePort};
use super::{IdleMode, Link, PortSpec, StackConfig};
use crate::apps::{HostView, PortView};
use crate::host_config::{HostConfig, PortConfig};
use crate::wire::Offloads;

/// Enough for a full ring and transmit queue, and for frames that await a neighbour.
const MBUFS_PER_CABLE_END: u32 = 4096;
/// A device also keeps its receive ring full, and may be sent chains.
const MBUFS_PER_DEVICE: u32 = 8192;
/// The Ethernet header, a VLAN tag and the FCS.
const FRAME_OVERHEAD: u16 = 22;

/// Starts DPDK and every port. There is a wire for each host.
pub fn open_ports(config: &StackConfig) -> Result<(Eal, Vec<DpdkWire>), Error> {
    let devices: Vec<Device> = config.ports().filter_map(device).cloned().collect();
    let size = pool_size(config);
    let eal = Eal::start(size.bytes(), &devices)?;
    let pool = Pool::new(eal, size)?;
    let mut opener = Opener { eal, pool, idle: config.idle, loose_ends: HashMap::new(), count: 0 };
    let wires = config.hosts.iter().map(|host| {
        let mut ports: Vec<_> =
            host.ports.iter().map(|port| opener.open(port)).collect::<Result<_, _>>()?;
        ports.iter_mut().for_each(|port| port.queue.impair(config.impairments(&port.spec)));
        Ok(DpdkWire::new(pool, ports))
    });
    Ok((eal, wires.collect::<Result<_, _>>()?))
}

pub fn host_configs(config: &StackConfig, wires: &[DpdkWire]) -> io::Result<Vec<HostConfig>> {
    let hosts = config.hosts.iter().zip(wires).map(|(host, wire)| {
        let mut seed = [0; 16];
        getrandom(&mut seed, GetRandomFlags::empty())?;
        Ok(HostConfig {
            ports: wire.ports.iter().map(port_config).collect(),
            routes: host.routes.clone(),
            neighbors: host.neighbors.clone(),
            tcp: config.tcp,
            seed: u128::from_ne_bytes(seed),
        })
    });
    hosts.collect()
}

pub fn host_views(config: &StackConfig, hosts: &[HostConfig]) -> Vec<HostView> {
    let port_view = |port: &PortConfig| PortView {
        name: port.name.clone(),
        mac: port.mac,
        mtu: port.mtu,
        addresses: port.addresses.clone(),
    };
    let views = config.hosts.iter().zip(hosts).map(|(spec, host)| HostView {
        name: spec.name.clone(),
        ports: host.ports.iter().map(port_view).collect(),
        routes: host.routes.iter().map(|route| route.to).collect(),
    });
    views.collect()
}

struct Opener<'c> {
    eal: Eal,
    pool: Pool,
    idle: IdleMode,
    /// The far ends of cables whose near end is open.
    loose_ends: HashMap<&'c str, UnstartedPort>,
    count: u8,
}

impl<'c> Opener<'c> {
    fn open(&mut self, spec: &'c PortSpec) -> Result<WirePort, Error> {
        self.count += 1;
        let (unstarted, mac) = match &spec.link {
            Link::Device(device) => (UnstartedPort::open(self.eal, device)?, spec.mac),
            Link::Cable(name) => {
                (self.cable_end(name)?, spec.mac.or(Some([2, 0, 0, 0, 0, self.count])))
            }
        };
        let interrupts = self.idle == IdleMode::Sleep;
        let setup = PortSetup { queues: 1, mtu: spec.mtu, mac, interrupts };
        let (port, mut queues) = unstarted.start(self.pool, setup)?;
        tracing::info!("{} is on {} with {:?}", spec.name, port.driver, port.features);
        Ok(WirePort::new(spec.clone(), port, queues.remove(0)))
    }

    fn cable_end(&mut self, name: &'c str) -> Result<UnstartedPort, Error> {
        if let Some(end) = self.loose_ends.remove(name) {
            return Ok(end);
        }
        let [near, far] = UnstartedPort::cable(self.eal)?;
        self.loose_ends.insert(name, far);
        Ok(near)
    }
}

fn device(port: &PortSpec) -> Option<&Device> {
    match &port.link {
        Link::Device(device) => Some(device),
        Link::Cable(_) => None,
    }
}

fn pool_size(config: &StackConfig) -> PoolSize {
    let share = |port| {
        if device(port).is_some() {
            MBUFS_PER_DEVICE
        } else {
            MBUFS_PER_CABLE_END + config.impairments(port).capacity()
        }
    };
    let mtu = config.ports().map(|port| port.mtu).max().unwrap_or(0);
    PoolSize { mbufs: config.ports().map(share).sum(), frame: mtu.saturating_add(FRAME_OVERHEAD) }
}

fn port_config(port: &WirePort) -> PortConfig {
    let features = port.device.features;
    PortConfig {
        name: port.spec.name.clone(),
        mac: port.device.mac,
        mtu: port.spec.mtu,
        addresses: port.spec.addresses.clone(),
        forwarding: port.spec.forwarding,
        offloads: Offloads {
            tcp_checksum: features.tx_checksum,
            udp_checksum: features.tx_checksum,
            tcp_segmentation: features.tso,
        },
    }
}
