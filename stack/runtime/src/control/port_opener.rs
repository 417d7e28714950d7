//! Starting DPDK with enough buffers, and opening ports one by one.

use std::collections::HashMap;

use fastsock_dpdk::{DeviceSpec, Eal, Error, Pool, Port, PortSetup, Queue, UnstartedPort};
use fastsock_protocols::net::VLAN_TAG;
use fastsock_protocols::route::addresses::own_groups;

use super::memory::pool_size;
use crate::config::{IdleMode, Link, PortSpec, StackConfig};

/// Opens ports for a stack, and for a traffic generator that shares its cables.
pub struct PortOpener {
    pub eal: Eal,
    pub pool: Pool,
    /// The far ends of cables whose near end is open.
    unopened_cable_ends: HashMap<String, UnstartedPort>,
    count: u8,
}

impl PortOpener {
    /// Starts DPDK, with buffers for all of `config`'s ports and at least this many queues on each.
    pub fn new(config: &StackConfig, queues: u16) -> Result<Self, Error> {
        let devices: Vec<DeviceSpec> = config.devices().cloned().collect();
        config.check_session_memory()?;
        let size = pool_size(config, queues);
        let eal = Eal::start(size.bytes(), &devices)?;
        Ok(Self { eal, pool: Pool::new(eal, size)?, unopened_cable_ends: HashMap::new(), count: 0 })
    }

    /// Opens a port with exactly `queues` queues.
    pub fn open(
        &mut self,
        config: &StackConfig,
        spec: &PortSpec,
        queues: u16,
    ) -> Result<(Port, Vec<Queue>), Error> {
        self.open_with(config, spec, 1, |_, setup| PortSetup { queues, ..setup })
    }

    /// Like [`Self::open`], for a traffic generator. It asks for no transmit offload, which would
    /// only slow the driver, and pause frames would hide a device's losses.
    pub fn open_for_generator(
        &mut self,
        config: &StackConfig,
        spec: &PortSpec,
        queues: u16,
    ) -> Result<(Port, Vec<Queue>), Error> {
        self.open_with(config, spec, 1, |_, setup| PortSetup {
            queues,
            tx_offloads: false,
            keeps_flow_control: false,
            ..setup
        })
    }

    /// Opens a port with the number of queues that its spec names. If it names none, the port gets
    /// as many as the stack wants and the device can use.
    pub fn open_for_stack(
        &mut self,
        config: &StackConfig,
        spec: &PortSpec,
    ) -> Result<(Port, Vec<Queue>), Error> {
        let wanted = config.queues(spec);
        self.open_with(config, spec, wanted, |port, setup| match (&spec.link, spec.queues) {
            (Link::Device(_), Some(queues)) => PortSetup { queues, ..setup },
            _ => {
                let queues = wanted.min(port.usable_queues());
                PortSetup { queues, accepts_fewer_queues: true, ..setup }
            }
        })
    }

    fn open_with(
        &mut self,
        config: &StackConfig,
        spec: &PortSpec,
        cable_queues: u16,
        adjust: impl FnOnce(&UnstartedPort, PortSetup) -> PortSetup,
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
            queues: 1,
            accepts_fewer_queues: false,
            descriptors: spec.descriptors,
            mtu: spec.mtu,
            mac,
            interrupts: config.idle == IdleMode::Sleep,
            forwarding: spec.forwarding,
            offloads: spec.offloads != Some(false),
            tx_offloads: spec.offloads.unwrap_or(!spec.forwarding),
            keeps_flow_control: true,
        };
        let setup = adjust(&unstarted, setup);
        let (port, mut queues) = unstarted.start(self.pool, setup)?;
        port.set_groups(spec.vlan, own_groups(port.mac, &spec.addresses));
        tracing::info!("{} is on {} with {:?}", spec.name, port.driver, port.features);
        queues.iter_mut().for_each(|queue| queue.impair(config.impairments(spec)));
        Ok((port, queues))
    }

    fn cable_end(&mut self, name: &str, queues: u16) -> Result<UnstartedPort, Error> {
        if let Some(end) = self.unopened_cable_ends.remove(name) {
            return Ok(end);
        }
        let [near, far] = UnstartedPort::cable(self.eal, queues)?;
        self.unopened_cable_ends.insert(name.to_owned(), far);
        Ok(near)
    }
}
