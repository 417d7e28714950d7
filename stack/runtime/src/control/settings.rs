//! Changing a running host's addresses, neighbours and links.

use std::net::IpAddr;
use std::sync::Arc;

use fastsock_protocols::acl::{Acl, Scope};
use fastsock_protocols::host_config::{Mac, PortConfig};
use fastsock_protocols::route::addresses::is_link_local;
use fastsock_protocols::util::lines::{Refusal, quote};
use ipnet::IpNet;

use super::host_control::HostControl;
use super::readdress::Readdressing;
use crate::dataplane::Lcore;

/// The values that commands can change, in a running host or in a draft of one.
pub trait HostSettings {
    fn acl(&self, scope: &Scope) -> Option<Arc<Acl>>;

    /// The next hops of the static route to exactly this prefix, as a route file has them.
    fn next_hops_text(&self, prefix: IpNet) -> String;

    fn addresses(&self, port: &str) -> Result<Vec<IpNet>, Refusal>;

    fn static_neighbor(&self, port: &str, address: IpAddr) -> Result<Option<Mac>, Refusal>;

    /// Whether the port is administratively up. Its link may still be down.
    fn is_set_up(&self, port: &str) -> Result<bool, Refusal>;
}

impl HostSettings for HostControl<'_> {
    fn acl(&self, scope: &Scope) -> Option<Arc<Acl>> {
        self.tables.acls.lock().get(scope).cloned()
    }

    fn next_hops_text(&self, prefix: IpNet) -> String {
        self.tables.routes.lock().next_hops_text(prefix)
    }

    fn addresses(&self, port: &str) -> Result<Vec<IpNet>, Refusal> {
        let port = usize::from(self.port_named(port)?);
        Ok(self.tables.ports.lock()[port].addresses.clone())
    }

    fn static_neighbor(&self, port: &str, address: IpAddr) -> Result<Option<Mac>, Refusal> {
        let port = self.port_named(port)?;
        Ok(self.tables.static_neighbors.lock().get(&(port, address)).copied())
    }

    fn is_set_up(&self, port: &str) -> Result<bool, Refusal> {
        let port = usize::from(self.port_named(port)?);
        Ok(self.ports_set_up()[port])
    }
}

impl HostControl<'_> {
    /// Sets a port administratively up or down. A port that is down drops all frames, in both
    /// directions.
    pub fn set_up(&self, port: &str, is_up: bool) -> Result<(), Refusal> {
        let (host, port) = (self.host, usize::from(self.port_named(port)?));
        self.stack.ask_all(move |lcore| lcore.devices[host].ports[port].hooks.is_down = !is_up);
        self.tables.route_publisher.publish_is_up(port, is_up);
        Ok(())
    }

    /// Whether each port is administratively up.
    pub(super) fn ports_set_up(&self) -> Vec<bool> {
        let host = self.host;
        let of_lcore = move |lcore: &mut Lcore| {
            lcore.devices[host].ports.iter().map(|port| !port.hooks.is_down).collect()
        };
        self.stack.lcores[0].ask(of_lcore).wait()
    }

    pub fn add_address(&self, port: &str, address: IpNet) -> Result<(), Refusal> {
        self.change_addresses(port, |ports, port| {
            check_address(ports, port, address)?;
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

    /// Makes a neighbour static, or with `None` forgets it.
    pub fn set_neighbor(
        &self,
        port: &str,
        address: IpAddr,
        mac: Option<Mac>,
    ) -> Result<(), Refusal> {
        let (host, index) = (self.host, self.port_named(port)?);
        if mac.is_some() {
            check_neighbor(&self.tables.ports.lock()[usize::from(index)], address)?;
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
        port_named(&self.tables.name, &self.tables.ports.lock(), name)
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
        let old = std::mem::replace(&mut *ports, changed);

        let (fib, readdressing) = (routes.fib(), Readdressing::between(host, &old, &ports));
        let for_lcores = readdressing.clone();
        self.stack.ask_all(move |lcore| for_lcores.apply(lcore, fib));
        self.tables.route_publisher.publish_ports(&ports);
        self.tables.route_publisher.publish_routes(&routes);
        readdressing.update_taps(self.stack).pop().map_or(Ok(()), |failure| Err(failure.into()))
    }
}

pub(super) fn port_named(host: &str, ports: &[PortConfig], name: &str) -> Result<u16, String> {
    ports.iter().position(|port| port.name == name).map(|port| port as u16).ok_or_else(|| {
        let names: Vec<_> = ports.iter().map(|port| port.name.as_str()).collect();
        format!("host {} has no port {}, only {}", quote(host), quote(name), names.join(", "))
    })
}

/// Checks that the port with this index may be given one more address.
pub(super) fn check_address(
    ports: &[PortConfig],
    port: usize,
    address: IpNet,
) -> Result<(), String> {
    let mut all = ports.iter().flat_map(|port| &port.addresses);
    if let Some(own) = all.find(|own| own.addr() == address.addr()) {
        return Err(format!("the host has {own} already: delete that first"));
    }
    if address.addr().is_ipv6() && ports[port].mtu < PortConfig::MIN_IPV6_MTU {
        return Err("IPv6 needs an `mtu` of 1280 or more: change the config".into());
    }
    Ok(())
}

pub(super) fn check_neighbor(port: &PortConfig, address: IpAddr) -> Result<(), String> {
    let PortConfig { name, addresses: own, .. } = port;
    let is_on_link = is_link_local(address) || own.iter().any(|net| net.contains(&address));
    if !is_on_link || own.iter().any(|net| net.addr() == address) {
        return Err(format!("{address} must be another machine on a subnet of {name}"));
    }
    Ok(())
}
