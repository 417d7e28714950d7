//! The `[[port]]` tables, checked against each other.

use std::collections::HashSet;
use std::net::IpAddr;

use fastsock_dpdk::Descriptors;
use ipnet::IpNet;

use super::links::Links;
use super::reader::{Checked, Field, Section};
use super::spec::{HostSpec, Link, PortSpec, TapSpec};
use super::values;

const PORT_KEYS: [&str; 15] = [
    "host",
    "name",
    "device",
    "cable",
    "addresses",
    "mtu",
    "mac",
    "vlan",
    "tap",
    "kernel_routes",
    "forwarding",
    "queues",
    "offloads",
    "rx_descriptors",
    "tx_descriptors",
];
pub(super) const DEFAULT_HOST: &str = "default";
const DEFAULT_MTU: u16 = 1500;
/// Enough for every VLAN of two trunks.
const MAX_PORTS: usize = 8192;

pub(super) fn read(root: &Section) -> Checked<Vec<HostSpec>> {
    let mut hosts = Hosts::default();
    let ports = root.each("port", &PORT_KEYS)?;
    if ports.is_empty() {
        return Err(root.lacks("port", "add a [[port]] with `addresses` and a `device` or `cable`"));
    }
    if let Some(field) = root.get("port").filter(|_| ports.len() > MAX_PORTS) {
        let count = ports.len();
        return Err(
            field.mistake(format!("has {count} tables, and {MAX_PORTS} fit: run more daemons"))
        );
    }
    let places = ports.iter().map(|port| hosts.add_port(port)).collect::<Checked<Vec<_>>>()?;
    for (section, (host, port)) in ports.iter().zip(places) {
        hosts.links.describe(section, &mut hosts.all[host].spec.ports[port])?;
        section.optional("cable", |end| hosts.check_cable(end))?;
    }
    Ok(hosts.all.into_iter().map(|host| host.spec).collect())
}

#[derive(Default)]
struct Hosts {
    all: Vec<Host>,
    links: Links,
}

/// A host, with sets that let each new port be checked without a search through the others.
#[derive(Default)]
struct Host {
    spec: HostSpec,
    port_names: HashSet<String>,
    /// No default name with a lower number is free.
    next_number: usize,
    addresses: HashSet<IpAddr>,
}

impl Hosts {
    /// Returns the index of the port's host, and its index there.
    fn add_port(&mut self, section: &Section) -> Checked<(usize, usize)> {
        let vlan = section.optional("vlan", |field| values::count(field, 1..=4094))?;
        let link = self.links.attach(section, vlan)?;
        let tap = section.get("tap").map(|field| self.links.tap(&field)).transpose()?;
        let name = section.optional("host", values::name)?.unwrap_or(DEFAULT_HOST.into());
        let index = self.all.iter().position(|host| host.spec.name == name).unwrap_or_else(|| {
            self.all
                .push(Host { spec: HostSpec { name, ..HostSpec::default() }, ..Host::default() });
            self.all.len() - 1
        });
        let host = &mut self.all[index];
        let addresses = host.addresses(&section.require("addresses", "[\"198.18.0.1/24\"]")?)?;
        let ipv6 = addresses.iter().any(|net| net.addr().is_ipv6());
        let port = PortSpec {
            tap: with_kernel_routes(tap, section)?,
            vlan,
            name: host.port_name(section)?,
            queues: None,
            offloads: None,
            descriptors: Descriptors::default(),
            link,
            mac: section.optional("mac", values::mac)?,
            mtu: section.optional("mtu", |mtu| values::mtu(mtu, ipv6))?.unwrap_or(DEFAULT_MTU),
            addresses,
            forwarding: section.optional("forwarding", values::boolean)?.unwrap_or(false),
        };
        host.spec.ports.push(port);
        Ok((index, host.spec.ports.len() - 1))
    }

    fn check_cable(&self, field: &Field) -> Checked<()> {
        let cable = Link::Cable(values::name(field)?);
        let ports = self.all.iter().flat_map(|host| &host.spec.ports);
        match ports.filter(|port| port.link == cable).count() {
            2 => Ok(()),
            ends => Err(field.must_be(&format!("named by exactly 2 ports, not {ends}"))),
        }
    }
}

impl Host {
    fn port_name(&mut self, section: &Section) -> Checked<String> {
        if let Some(field) = section.get("name") {
            let name = Some(values::name(&field)?).filter(|it| self.port_names.insert(it.clone()));
            return name.ok_or_else(|| field.must_be("different for each of a host's ports"));
        }
        loop {
            let name = format!("eth{}", self.next_number);
            self.next_number += 1;
            if self.port_names.insert(name.clone()) {
                return Ok(name);
            }
        }
    }

    fn addresses(&mut self, field: &Field) -> Checked<Vec<IpNet>> {
        const ALLOWED: &str = "a list of addresses, such as [\"198.18.0.1/24\"]";
        let mut nets = Vec::new();
        for item in field.list(ALLOWED)? {
            let net = values::port_address(&item)?;
            if !self.addresses.insert(net.addr()) {
                return Err(item.mistake(format!("repeats {}: give it to a host once", net.addr())));
            }
            nets.push(net);
        }
        if nets.is_empty() { Err(field.must_be(ALLOWED)) } else { Ok(nets) }
    }
}

fn with_kernel_routes(tap: Option<TapSpec>, section: &Section) -> Checked<Option<TapSpec>> {
    let read = |field: &Field| match values::boolean(field)? {
        true if tap.is_none() => Err(field.mistake("needs a tap: add `tap = \"fs0\"` to the port")),
        is_set => Ok(is_set),
    };
    let kernel_routes = section.optional("kernel_routes", read)?.unwrap_or(false);
    Ok(tap.map(|tap| TapSpec { kernel_routes, ..tap }))
}
