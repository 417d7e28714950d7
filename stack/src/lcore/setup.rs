//! From a config to started ports, and to what hosts and programs are told of them.

use std::collections::HashMap;
use std::io;

use fastsock_dpdk::{Device, Eal, Error, Pool, PoolSize, Port, PortSetup, Queue, UnstartedPort};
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

/// Starts every port. There is a wire for each host.
pub fn open_ports(opener: &mut Opener, config: &StackConfig) -> Result<Vec<DpdkWire>, Error> {
    let wires = config.hosts.iter().map(|host| {
        let ports = host.ports.iter().map(|spec| {
            let (port, mut queues) = opener.open(config, spec, 1)?;
            Ok(WirePort::new(spec.clone(), port, queues.remove(0)))
        });
        let ports = ports.collect::<Result<_, _>>()?;
        Ok(DpdkWire::new(opener.pool, ports))
    });
    wires.collect()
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

/// Opens ports for a stack, and for a traffic generator that shares its cables.
pub struct Opener {
    pub eal: Eal,
    pub pool: Pool,
    /// The far ends of cables whose near end is open.
    loose_ends: HashMap<String, UnstartedPort>,
    count: u8,
}

impl Opener {
    /// Starts DPDK, with buffers for all of `config`'s ports and this many queues on each.
    pub fn new(config: &StackConfig, queues: u16) -> Result<Self, Error> {
        let devices: Vec<Device> = config.ports().filter_map(device).cloned().collect();
        let mut size = pool_size(config);
        size.mbufs *= u32::from(queues);
        let eal = Eal::start(size.bytes(), &devices)?;
        Ok(Self { eal, pool: Pool::new(eal, size)?, loose_ends: HashMap::new(), count: 0 })
    }

    pub fn open(
        &mut self,
        config: &StackConfig,
        spec: &PortSpec,
        queues: u16,
    ) -> Result<(Port, Vec<Queue>), Error> {
        self.count += 1;
        let (unstarted, mac) = match &spec.link {
            Link::Device(device) => (UnstartedPort::open(self.eal, device)?, spec.mac),
            Link::Cable(name) => {
                (self.cable_end(name)?, spec.mac.or(Some([2, 0, 0, 0, 0, self.count])))
            }
        };
        let interrupts = config.idle == IdleMode::Sleep;
        let setup = PortSetup { queues, mtu: spec.mtu, mac, interrupts };
        let (port, mut queues) = unstarted.start(self.pool, setup)?;
        tracing::info!("{} is on {} with {:?}", spec.name, port.driver, port.features);
        queues.iter_mut().for_each(|queue| queue.impair(config.impairments(spec)));
        Ok((port, queues))
    }

    fn cable_end(&mut self, name: &str) -> Result<UnstartedPort, Error> {
        if let Some(end) = self.loose_ends.remove(name) {
            return Ok(end);
        }
        let [near, far] = UnstartedPort::cable(self.eal)?;
        self.loose_ends.insert(name.to_owned(), far);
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
