//! Starting DPDK with enough buffers, and opening ports one by one.

use std::collections::HashMap;

use fastsock_dpdk::{
    DeviceSpec, Eal, Error, Pool, PoolSize, Port, PortSetup, Queue, UnstartedPort,
};
use fastsock_protocols::net::VLAN_TAG;

use crate::config::{IdleMode, Link, PortSpec, StackConfig};
use crate::dataplane::mailboxes::MAILBOX_FRAMES;

/// Enough for a full ring and transmit queue, and for frames that await a neighbour.
const MBUFS_PER_PORT: u32 = 4096;
/// Beside its descriptors: for what an lcore holds on the way to it, which may be chains.
const MBUFS_PER_QUEUE: u32 = 2048;
/// The Ethernet header, a VLAN tag and the FCS.
const FRAME_OVERHEAD: u16 = 18 + VLAN_TAG;

/// Opens ports for a stack, and for a traffic generator that shares its cables.
pub struct PortOpener {
    pub eal: Eal,
    pub pool: Pool,
    /// The far ends of cables whose near end is open.
    loose_ends: HashMap<String, UnstartedPort>,
    count: u8,
}

impl PortOpener {
    /// Starts DPDK, with buffers for all of `config`'s ports and at least this many queues on each.
    pub fn new(config: &StackConfig, queues: u16) -> Result<Self, Error> {
        let devices: Vec<DeviceSpec> = config.devices().cloned().collect();
        config.check_session_memory()?;
        let size = pool_size(config, queues);
        let eal = Eal::start(size.bytes(), &devices)?;
        Ok(Self { eal, pool: Pool::new(eal, size)?, loose_ends: HashMap::new(), count: 0 })
    }

    /// With exactly this many queues.
    pub fn open(
        &mut self,
        config: &StackConfig,
        spec: &PortSpec,
        queues: u16,
    ) -> Result<(Port, Vec<Queue>), Error> {
        self.open_with(config, spec, 1, |_| queues)
    }

    /// With the queues that its spec names, or else as many of those it wants as it can use.
    pub(crate) fn open_for_stack(
        &mut self,
        config: &StackConfig,
        spec: &PortSpec,
    ) -> Result<(Port, Vec<Queue>), Error> {
        self.open_with(config, spec, config.queues(spec), |port| match (&spec.link, spec.queues) {
            (Link::Device(_), Some(named)) => named,
            _ => config.queues(spec).min(port.usable_queues()),
        })
    }

    fn open_with(
        &mut self,
        config: &StackConfig,
        spec: &PortSpec,
        cable_queues: u16,
        queues: impl FnOnce(&UnstartedPort) -> u16,
    ) -> Result<(Port, Vec<Queue>), Error> {
        self.count += 1;
        let (unstarted, mac) = match &spec.link {
            Link::Device(device) => {
                let mtu = spec.mtu + spec.vlan.map_or(0, |_| VLAN_TAG);
                (UnstartedPort::open(self.eal, &device.sized_for(mtu)?)?, spec.mac)
            }
            Link::Cable(name) => (
                self.cable_end(name, cable_queues)?,
                spec.mac.or(Some([2, 0, 0, 0, 0, self.count])),
            ),
        };
        let setup = PortSetup {
            queues: queues(&unstarted),
            descriptors: spec.descriptors,
            mtu: spec.mtu,
            mac,
            interrupts: config.idle == IdleMode::Sleep,
            forwarding: spec.forwarding || spec.tap.is_some(),
        };
        let (port, mut queues) = unstarted.start(self.pool, setup)?;
        tracing::info!("{} is on {} with {:?}", spec.name, port.driver, port.features);
        queues.iter_mut().for_each(|queue| queue.impair(config.impairments(spec)));
        Ok((port, queues))
    }

    fn cable_end(&mut self, name: &str, queues: u16) -> Result<UnstartedPort, Error> {
        if let Some(end) = self.loose_ends.remove(name) {
            return Ok(end);
        }
        let [near, far] = UnstartedPort::cable(self.eal, queues)?;
        self.loose_ends.insert(name.to_owned(), far);
        Ok(near)
    }
}

pub(crate) fn pool_size(config: &StackConfig, least_queues: u16) -> PoolSize {
    let share = |port: &PortSpec| {
        let descriptors = u32::from(port.descriptors.rx) + u32::from(port.descriptors.tx);
        let per_queue = match port.link {
            Link::Device(_) => MBUFS_PER_QUEUE + descriptors,
            Link::Cable(_) if config.queues(port) > 1 => MBUFS_PER_QUEUE,
            Link::Cable(_) => config.impairments(port).capacity(),
        };
        MBUFS_PER_PORT + per_queue * u32::from(config.queues(port).max(least_queues))
    };
    let mailboxes =
        if config.lcore_count() > 1 { config.lcore_count() * MAILBOX_FRAMES } else { 0 };
    let needed = config.ports().map(share).sum::<u32>() + mailboxes as u32;
    let mtu = config.ports().map(|port| port.mtu).max().unwrap_or(0);
    PoolSize { mbufs: config.buffers.unwrap_or(needed), frame: mtu.saturating_add(FRAME_OVERHEAD) }
}
