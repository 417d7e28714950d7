//! The `[[port]]` tables, checked against each other.

use std::collections::HashSet;

use fastsock_dpdk::Descriptors;
use ipnet::IpNet;

use super::reader::{Checked, Field, Section};
use super::spec::{HostSpec, Link, PortSpec};
use super::{devices, values};

const PORT_KEYS: [&str; 13] = [
    "host",
    "name",
    "device",
    "cable",
    "addresses",
    "mtu",
    "mac",
    "vlan",
    "tap",
    "forwarding",
    "queues",
    "rx_descriptors",
    "tx_descriptors",
];
pub(super) const DEFAULT_HOST: &str = "default";
const DEFAULT_MTU: u16 = 1500;
/// DPDK's `RTE_MAX_ETHPORTS`.
const MAX_PORTS: usize = 32;

pub(super) fn read(root: &Section) -> Checked<Vec<HostSpec>> {
    let mut hosts = Hosts(Vec::new());
    let ports = root.each("port", &PORT_KEYS)?;
    if ports.is_empty() {
        return Err(root.lacks("port", "add a [[port]] with `addresses` and a `device` or `cable`"));
    }
    ports.iter().try_for_each(|port| hosts.add_port(port))?;
    ports
        .iter()
        .filter_map(|port| port.get("cable"))
        .try_for_each(|end| hosts.check_cable(&end))?;
    Ok(hosts.0)
}

struct Hosts(Vec<HostSpec>);

impl Hosts {
    fn add_port(&mut self, section: &Section) -> Checked<()> {
        let link = self.link(section)?;
        let tap = section.optional("tap", |field| self.tap(field, &link))?;
        let host = section.optional("host", values::name)?.unwrap_or(DEFAULT_HOST.into());
        let index = self.position(&host).unwrap_or_else(|| {
            self.0.push(HostSpec { name: host, ..HostSpec::default() });
            self.0.len() - 1
        });
        let host = &mut self.0[index];
        let addresses = addresses(host, &section.require("addresses", "[\"198.18.0.1/24\"]")?)?;
        let ipv6 = addresses.iter().any(|net| net.addr().is_ipv6());
        let mtu = section.optional("mtu", |mtu| values::mtu(mtu, ipv6))?.unwrap_or(DEFAULT_MTU);
        if let Some(field) = section.get("tap").filter(|_| mtu > DEFAULT_MTU) {
            return Err(
                field.mistake("carries an `mtu` of 1500 at most: lower that, or do without")
            );
        }
        host.ports.push(PortSpec {
            tap,
            vlan: section.optional("vlan", |field| values::count(field, 1..=4094))?,
            name: port_name(host, section)?,
            queues: section.optional("queues", |field| queues(field, &link))?,
            descriptors: descriptors(section)?,
            link,
            mac: section.optional("mac", values::mac)?,
            mtu,
            addresses,
            forwarding: section.optional("forwarding", values::boolean)?.unwrap_or(false),
        });
        Ok(())
    }

    fn link(&self, section: &Section) -> Checked<Link> {
        let (link, field) = match (section.get("device"), section.get("cable")) {
            (Some(field), None) => (Link::Device(devices::read(&field)?), field),
            (None, Some(field)) => (Link::Cable(values::name(&field)?), field),
            (Some(_), Some(cable)) => {
                return Err(cable.mistake("cannot go with `device`: keep one"));
            }
            (None, None) => return Err(section.lacks("device", "give a `device` or a `cable`")),
        };
        let same_device = |other: &Link| matches!((&link, other), (Link::Device(a), Link::Device(b)) if a.name() == b.name());
        if self.links().any(same_device) {
            return Err(
                field.mistake("is an earlier port's too: number each, as net_tap0, net_tap1")
            );
        }
        if let Some(name) = tap_interface(&link) {
            check_interface_is_new(&field, &name, self.all_links())?;
        }
        if self.all_links().count() + usize::from(section.get("tap").is_some()) >= MAX_PORTS {
            let limit = format!("DPDK allows {MAX_PORTS} ports, taps among them");
            return Err(field.mistake(format!("is one too many: {limit}")));
        }
        Ok(link)
    }

    fn tap(&self, field: &Field, paired_port: &Link) -> Checked<Box<PortSpec>> {
        let name = values::name(field)?;
        check_interface_is_new(field, &name, self.all_links().chain([paired_port]))?;
        let device = format!("net_tap_beside{},iface={name}", self.taps().count()).parse();
        Ok(Box::new(PortSpec {
            name,
            link: Link::Device(device.map_err(|_| field.must_be("an interface's name"))?),
            mac: None,
            mtu: DEFAULT_MTU,
            addresses: Vec::new(),
            forwarding: false,
            queues: Some(1),
            descriptors: Descriptors::default(),
            vlan: None,
            tap: None,
        }))
    }

    fn taps(&self) -> impl Iterator<Item = &PortSpec> {
        self.0.iter().flat_map(HostSpec::taps).map(|(_, tap)| tap)
    }

    fn check_cable(&self, field: &Field) -> Checked<()> {
        let cable = Link::Cable(values::name(field)?);
        match self.links().filter(|link| **link == cable).count() {
            2 => Ok(()),
            ends => Err(field.must_be(&format!("named by exactly 2 ports, not {ends}"))),
        }
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.0.iter().position(|host| host.name == name)
    }

    fn links(&self) -> impl Iterator<Item = &Link> {
        self.0.iter().flat_map(|host| &host.ports).map(|port| &port.link)
    }

    /// The links of all ports, including taps.
    fn all_links(&self) -> impl Iterator<Item = &Link> {
        self.links().chain(self.taps().map(|tap| &tap.link))
    }
}

fn tap_interface(link: &Link) -> Option<String> {
    match link {
        Link::Device(device) => devices::tap_interface(device),
        Link::Cable(_) => None,
    }
}

/// The kernel would take two taps of one name for queues of one interface.
fn check_interface_is_new<'l>(
    field: &Field,
    name: &str,
    links: impl Iterator<Item = &'l Link>,
) -> Checked<()> {
    if links.filter_map(tap_interface).any(|other| other == name) {
        return Err(field.mistake(format!("repeats {name:?}: give each tap a name of its own")));
    }
    Ok(())
}

fn port_name(host: &HostSpec, section: &Section) -> Checked<String> {
    let taken = |name: &String| host.ports.iter().any(|port| port.name == *name);
    let Some(field) = section.get("name") else {
        return Ok((0..).map(|n| format!("eth{n}")).find(|name| !taken(name)).unwrap_or_default());
    };
    let name = values::name(&field)?;
    if taken(&name) { Err(field.must_be("different for each of a host's ports")) } else { Ok(name) }
}

fn queues(field: &Field, link: &Link) -> Checked<u16> {
    match (values::count(field, 1..=64)?, link) {
        (2.., Link::Cable(_)) => Err(field.must_be("1 on a cable")),
        (queues, _) => Ok(queues),
    }
}

fn descriptors(section: &Section) -> Checked<Descriptors> {
    let size = |key| section.optional(key, |field| values::count(field, 64..=32768));
    let Descriptors { rx, tx } = Descriptors::default();
    Ok(Descriptors {
        rx: size("rx_descriptors")?.unwrap_or(rx),
        tx: size("tx_descriptors")?.unwrap_or(tx),
    })
}

fn addresses(host: &HostSpec, field: &Field) -> Checked<Vec<IpNet>> {
    const ALLOWED: &str = "a list of addresses, such as [\"198.18.0.1/24\"]";
    let mut taken: HashSet<_> =
        host.ports.iter().flat_map(|port| &port.addresses).map(IpNet::addr).collect();
    let mut nets = Vec::new();
    for item in field.list(ALLOWED)? {
        let net = values::port_address(&item)?;
        if !taken.insert(net.addr()) {
            return Err(item.mistake(format!("repeats {}: give it to a host once", net.addr())));
        }
        nets.push(net);
    }
    if nets.is_empty() { Err(field.must_be(ALLOWED)) } else { Ok(nets) }
}
