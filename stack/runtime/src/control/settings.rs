//! Changing a running host's addresses, neighbours and links.

use std::collections::HashSet;
use std::net::IpAddr;

use fastsock_protocols::host_config::{Mac, PortConfig};
use fastsock_protocols::route::addresses::is_link_local;
use fastsock_protocols::util::lines::{Refusal, quote};
use ipnet::IpNet;

use super::host_control::HostControl;
use super::kernel_tap::KernelTap;

impl HostControl<'_> {
    /// Sets a port administratively up or down. A port that is down drops all frames, in both
    /// directions.
    pub fn set_up(&self, port: &str, is_up: bool) -> Result<(), Refusal> {
        let (host, port) = (self.host, usize::from(self.port_named(port)?));
        self.stack.ask_all(move |lcore| lcore.devices[host].ports[port].hooks.is_down = !is_up);
        self.tables.route_publisher.publish_is_up(port, is_up);
        Ok(())
    }

    /// Whether the port is administratively up. Its link may still be down.
    pub fn is_set_up(&self, port: &str) -> Result<bool, Refusal> {
        let (host, port) = (self.host, usize::from(self.port_named(port)?));
        Ok(!self.stack.ask_all(move |lcore| lcore.devices[host].ports[port].hooks.is_down)[0])
    }

    pub fn addresses(&self, port: &str) -> Result<Vec<IpNet>, Refusal> {
        let port = usize::from(self.port_named(port)?);
        Ok(self.tables.ports.lock()[port].addresses.clone())
    }

    /// Replaces all of a port's addresses in one step.
    pub fn set_addresses(&self, port: &str, addresses: Vec<IpNet>) -> Result<(), Refusal> {
        self.change_addresses(port, |ports, port| {
            addresses.iter().try_for_each(|address| check_mtu(&ports[port], address))?;
            ports[port].addresses = addresses;
            Ok(())
        })
    }

    pub fn add_address(&self, port: &str, address: IpNet) -> Result<(), Refusal> {
        self.change_addresses(port, |ports, port| {
            let mut all = ports.iter().flat_map(|port| &port.addresses);
            if let Some(own) = all.find(|own| own.addr() == address.addr()) {
                return Err(format!("the host has {own} already: delete that first"));
            }
            check_mtu(&ports[port], &address)?;
            ports[port].addresses.push(address);
            Ok(())
        })
    }

    /// Removes one of a port's addresses, or all of them if `address` is `None`.
    pub fn remove_address(&self, port: &str, address: Option<IpNet>) -> Result<(), Refusal> {
        self.change_addresses(port, |ports, port| {
            let PortConfig { name, addresses, .. } = &mut ports[port];
            if let Some(address) = address.filter(|address| !addresses.contains(address)) {
                return Err(format!(
                    "{name} does not have {address}: `fastsock show interface address` lists its own"
                ));
            }
            addresses.retain(|own| address.is_some_and(|address| address != *own));
            Ok(())
        })
    }

    pub fn static_neighbor(&self, port: &str, address: IpAddr) -> Result<Option<Mac>, Refusal> {
        let port = self.port_named(port)?;
        Ok(self.tables.static_neighbors.lock().get(&(port, address)).copied())
    }

    /// Makes a neighbour static, or with `None` forgets it.
    pub fn set_neighbor(
        &self,
        port: &str,
        address: IpAddr,
        mac: Option<Mac>,
    ) -> Result<(), Refusal> {
        let (host, index) = (self.host, self.port_named(port)?);
        let own = self.tables.ports.lock()[usize::from(index)].addresses.clone();
        let is_on_link = is_link_local(address) || own.iter().any(|net| net.contains(&address));
        if mac.is_some() && (!is_on_link || own.iter().any(|net| net.addr() == address)) {
            return Err(format!("{address} must be another machine on a subnet of {port}").into());
        }
        let done = self.stack.ask_all(move |lcore| {
            let (now, device) = (lcore.now(), &mut lcore.devices[host]);
            match mac {
                Some(mac) => lcore.hosts[host].pin_neighbor(now, (index, address), mac, device),
                None => lcore.hosts[host].forget_neighbor((index, address)),
            }
        });
        let reason = match mac {
            Some(_) if done.contains(&false) => {
                "the table of neighbours is full: raise `limits.neighbors`".to_owned()
            }
            None if !done.contains(&true) => {
                format!("{port} has no neighbour {address}: `fastsock show neighbor` lists them")
            }
            Some(mac) => {
                self.tables.static_neighbors.lock().insert((index, address), mac);
                return Ok(());
            }
            None => {
                self.tables.static_neighbors.lock().remove(&(index, address));
                return Ok(());
            }
        };
        Err(reason.into())
    }

    pub(crate) fn port_names(&self) -> Vec<String> {
        self.tables.ports.lock().iter().map(|port| port.name.clone()).collect()
    }

    pub(crate) fn port_named(&self, name: &str) -> Result<u16, String> {
        let names = self.port_names();
        names.iter().position(|own| own == name).map(|port| port as u16).ok_or_else(|| {
            let (host, names) = (quote(&self.tables.name), names.join(", "));
            format!("host {host} has no port {}, only {names}", quote(name))
        })
    }

    fn change_addresses(
        &self,
        port: &str,
        change: impl FnOnce(&mut [PortConfig], usize) -> Result<(), String>,
    ) -> Result<(), Refusal> {
        let (host, port) = (self.host, self.port_named(port)?);
        let (index, mut ports) = (usize::from(port), self.tables.ports.lock());
        let mut changed = ports.clone();
        change(&mut changed, index)?;
        let mut routes = self.tables.routes.lock();
        routes.readdress(&changed)?;
        let old = std::mem::replace(&mut *ports, changed).swap_remove(index).addresses;

        let (fib, new) = (routes.fib(), ports[index].addresses.clone());
        let (added, removed) = (without(&new, &old), without(&old, &new));
        let (to_announce, addresses) = (added.clone(), new);
        let taps = self.stack.ask_all(move |lcore| {
            let (now, device) = (lcore.now(), &mut lcore.devices[host]);
            device.ports[index].spec.addresses.clone_from(&addresses);
            let old_fib = lcore.hosts[host].set_addresses(port, addresses, fib);
            for net in to_announce.iter().filter(|_| lcore.index == 0) {
                lcore.hosts[host].announce(now, port, net.addr(), device);
            }
            (device.ports[index].spec.tap.as_ref().map(|tap| tap.name.clone()), old_fib)
        });
        self.tables.route_publisher.publish_ports(&ports);
        self.tables.route_publisher.publish_routes(&routes);

        let Some((Some(name), _)) = taps.first() else { return Ok(()) };
        let followed = KernelTap::named(name).and_then(|tap| {
            removed.iter().try_for_each(|net| tap.remove_address(*net))?;
            added.iter().try_for_each(|net| tap.add_address(*net))
        });
        followed.map_err(|error| {
            format!(
                "the stack has changed, but the kernel's {name} has not ({error}): use `ip address`"
            )
            .into()
        })
    }
}

fn check_mtu(port: &PortConfig, address: &IpNet) -> Result<(), String> {
    if address.addr().is_ipv6() && port.mtu < PortConfig::MIN_IPV6_MTU {
        return Err("IPv6 needs an `mtu` of 1280 or more: change the config".into());
    }
    Ok(())
}

fn without(addresses: &[IpNet], others: &[IpNet]) -> Vec<IpNet> {
    let others: HashSet<_> = others.iter().collect();
    addresses.iter().copied().filter(|address| !others.contains(address)).collect()
}
