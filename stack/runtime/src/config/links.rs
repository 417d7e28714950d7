//! What the ports are attached to: cables, devices and taps. Several ports may share a device as a
//! trunk, and then share the keys that describe it.

use std::collections::HashSet;

use fastsock_dpdk::{Descriptors, DeviceSpec};

use super::reader::{Checked, Field, Section};
use super::spec::{Link, PortSpec, TapSpec};
use super::{devices, values};

/// DPDK's `RTE_MAX_ETHPORTS`.
const MAX_LINKS: usize = 32;

#[derive(Default)]
pub(super) struct Links {
    devices: Vec<Device>,
    cable_ends: usize,
    /// The names of the kernel interfaces that the daemon is to make.
    interfaces: HashSet<String>,
}

struct Device {
    spec: DeviceSpec,
    /// The `vlan` of each of its ports.
    vlans: HashSet<Option<u16>>,
    keys: DeviceKeys,
}

/// The keys of a `[[port]]` that belong to its device. Any port of a trunk may give them.
#[derive(Clone, Copy, Default)]
struct DeviceKeys {
    queues: Option<u16>,
    offloads: Option<bool>,
    rx_descriptors: Option<u16>,
    tx_descriptors: Option<u16>,
}

impl Links {
    /// Reads a port's `device` or `cable`.
    pub(super) fn attach(&mut self, section: &Section, vlan: Option<u16>) -> Checked<Link> {
        match (section.get("device"), section.get("cable")) {
            (Some(field), None) => {
                let device = self.device(&field, vlan)?;
                device.keys.merge(section)?;
                Ok(Link::Device(device.spec.clone()))
            }
            (None, Some(field)) => {
                self.check_room(&field)?;
                self.cable_ends += 1;
                Ok(Link::Cable(values::name(&field)?))
            }
            (Some(_), Some(cable)) => Err(cable.mistake("cannot go with `device`: keep one")),
            (None, None) => Err(section.lacks("device", "give a `device` or a `cable`")),
        }
    }

    pub(super) fn tap(&mut self, field: &Field) -> Checked<TapSpec> {
        let name = values::name(field)?;
        self.add_interface(field, &name)?;
        Ok(TapSpec { name, kernel_routes: false })
    }

    /// Gives a port the keys of its device or its end of a cable. All ports must be attached first.
    pub(super) fn describe(&self, section: &Section, port: &mut PortSpec) -> Checked<()> {
        let device = self.devices.iter().find(|it| port.link.device() == Some(&it.spec));
        let mut keys = device.map(|device| device.keys).unwrap_or_default();
        keys.merge(section)?;
        if let Some(field) =
            section.get("queues").filter(|_| device.is_none() && keys.queues > Some(1))
        {
            return Err(field.must_be("1 on a cable"));
        }
        let Descriptors { rx, tx } = Descriptors::default();
        (port.queues, port.offloads) = (keys.queues, keys.offloads);
        port.descriptors = Descriptors {
            rx: keys.rx_descriptors.unwrap_or(rx),
            tx: keys.tx_descriptors.unwrap_or(tx),
        };
        Ok(())
    }

    fn device(&mut self, field: &Field, vlan: Option<u16>) -> Checked<&mut Device> {
        let spec = devices::read(field)?;
        let known = self.devices.iter().position(|known| devices::are_same(&known.spec, &spec));
        let index = known.unwrap_or(self.devices.len());
        if known.is_none() {
            self.check_room(field)?;
            devices::tap_interface(&spec)
                .map_or(Ok(()), |name| self.add_interface(field, &name))?;
            let (vlans, keys) = Default::default();
            self.devices.push(Device { spec: spec.clone(), vlans, keys });
        }
        let device = &mut self.devices[index];
        if !device.vlans.insert(vlan) {
            let both =
                vlan.map_or("neither has a `vlan`".into(), |id| format!("both have VLAN {id}"));
            return Err(field.mistake(format!(
                "is an earlier port's too ({}), and {both}: give each port of a trunk a `vlan` of its \
                 own, or name another device and `iface`",
                device.spec
            )));
        }
        if !devices::arguments_agree(&device.spec, &spec) {
            return Err(field.mistake(format!(
                "is an earlier port's too, with other arguments: write \"{}\" for the same device, or \
                 number each, as net_tap0, net_tap1",
                device.spec
            )));
        }
        Ok(device)
    }

    fn check_room(&self, field: &Field) -> Checked<()> {
        if self.devices.len() + self.cable_ends < MAX_LINKS {
            return Ok(());
        }
        let limit = format!("DPDK allows {MAX_LINKS} devices and ends of cables");
        Err(field.mistake(format!(
            "is one too many: {limit}, but ports with a `vlan` can share a device"
        )))
    }

    fn add_interface(&mut self, field: &Field, name: &str) -> Checked<()> {
        if self.interfaces.insert(name.to_owned()) {
            return Ok(());
        }
        Err(field.mistake(format!("repeats {name:?}: give each tap a name of its own")))
    }
}

impl DeviceKeys {
    fn merge(&mut self, section: &Section) -> Checked<()> {
        let size = |field: &Field| values::count(field, 64..=32768);
        agree(section.get("queues"), &mut self.queues, |field| values::count(field, 1..=64))?;
        agree(section.get("offloads"), &mut self.offloads, values::boolean)?;
        agree(section.get("rx_descriptors"), &mut self.rx_descriptors, size)?;
        agree(section.get("tx_descriptors"), &mut self.tx_descriptors, size)
    }
}

/// Reads a key into `known`, unless another port of the trunk has given it another value.
fn agree<T: Copy + PartialEq + std::fmt::Display>(
    field: Option<Field>,
    known: &mut Option<T>,
    read: impl Fn(&Field) -> Checked<T>,
) -> Checked<()> {
    let Some(field) = field else { return Ok(()) };
    let value = read(&field)?;
    match *known.get_or_insert(value) {
        earlier if earlier == value => Ok(()),
        earlier => Err(field.mistake(format!(
            "belongs to the device, and an earlier port has given it as {earlier}: give it once"
        ))),
    }
}
