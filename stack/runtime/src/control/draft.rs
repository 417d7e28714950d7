//! A draft: the settings that a running stack is to have. It is made from a config and may then be
//! edited, all without touching the stack.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use fastsock_protocols::acl::{Acl, Scope};
use fastsock_protocols::host_config::{Mac, PortConfig, TcpConfig};
use fastsock_protocols::limits::Limits;
use fastsock_protocols::route::RouteTable;
use fastsock_protocols::util::lines::Refusal;
use ipnet::IpNet;

use super::host_control::covered_by;
use super::host_tables::static_neighbors;
use super::settings::{HostSettings, check_address, check_neighbor, port_named};
use super::stack::Stack;
use crate::config::StackConfig;

pub struct Draft {
    pub hosts: Vec<HostDraft>,
    pub(super) tcp: TcpConfig,
    pub(super) limits: Limits,
}

pub struct HostDraft {
    pub name: String,
    pub routes: RouteTable,
    pub(super) ports: Vec<PortConfig>,
    pub(super) static_neighbors: HashMap<(u16, IpAddr), Mac>,
    pub(super) acls: BTreeMap<Scope, Arc<Acl>>,
    pub(super) ports_set_up: Vec<bool>,
}

impl Stack {
    /// `config` must have the stack's hosts and ports, in their order.
    pub fn draft(&self, config: &StackConfig) -> Result<Draft, String> {
        let hosts = config.hosts.iter().zip(&self.hosts).map(|(spec, running)| {
            let mut host = config.host_config(spec);
            host.ports = running.ports.lock().clone();
            for (port, new) in host.ports.iter_mut().zip(&spec.ports) {
                port.addresses.clone_from(&new.addresses);
            }
            let mut routes = RouteTable::new(&host);
            spec.more_routes.add_to(&mut routes)?;
            Ok(HostDraft {
                name: spec.name.clone(),
                routes,
                static_neighbors: static_neighbors(&host),
                acls: spec.acls.clone(),
                ports_set_up: vec![true; host.ports.len()],
                ports: host.ports,
            })
        });
        Ok(Draft {
            hosts: hosts.collect::<Result<_, String>>()?,
            tcp: config.tcp,
            limits: config.limits,
        })
    }
}

impl HostDraft {
    pub fn set_acl(&mut self, scope: &Scope, acl: Option<Arc<Acl>>) -> Result<(), Refusal> {
        covered_by(scope, &self.name, &self.ports)?;
        self.acls.remove(scope);
        self.acls.extend(acl.map(|acl| (scope.clone(), acl)));
        Ok(())
    }

    /// Replaces all of a port's addresses.
    pub fn set_addresses(&mut self, port: &str, addresses: &[IpNet]) -> Result<(), Refusal> {
        let (port, mut ports) = (usize::from(self.port_named(port)?), self.ports.clone());
        ports[port].addresses.clear();
        for address in addresses {
            check_address(&ports, port, *address)?;
            ports[port].addresses.push(*address);
        }
        self.routes.readdress(&ports)?;
        self.ports = ports;
        Ok(())
    }

    /// Makes a neighbour static, or with `None` no longer so.
    pub fn set_neighbor(
        &mut self,
        port: &str,
        address: IpAddr,
        mac: Option<Mac>,
    ) -> Result<(), Refusal> {
        let port = self.port_named(port)?;
        match mac {
            Some(mac) => {
                check_neighbor(&self.ports[usize::from(port)], address)?;
                self.static_neighbors.insert((port, address), mac)
            }
            None => self.static_neighbors.remove(&(port, address)),
        };
        Ok(())
    }

    pub fn set_up(&mut self, port: &str, is_up: bool) -> Result<(), Refusal> {
        let port = usize::from(self.port_named(port)?);
        self.ports_set_up[port] = is_up;
        Ok(())
    }

    fn port_named(&self, name: &str) -> Result<u16, String> {
        port_named(&self.name, &self.ports, name)
    }
}

impl HostSettings for HostDraft {
    fn acl(&self, scope: &Scope) -> Option<Arc<Acl>> {
        self.acls.get(scope).cloned()
    }

    fn next_hops_text(&self, prefix: IpNet) -> String {
        self.routes.next_hops_text(prefix)
    }

    fn addresses(&self, port: &str) -> Result<Vec<IpNet>, Refusal> {
        Ok(self.ports[usize::from(self.port_named(port)?)].addresses.clone())
    }

    fn static_neighbor(&self, port: &str, address: IpAddr) -> Result<Option<Mac>, Refusal> {
        Ok(self.static_neighbors.get(&(self.port_named(port)?, address)).copied())
    }

    fn is_set_up(&self, port: &str) -> Result<bool, Refusal> {
        Ok(self.ports_set_up[usize::from(self.port_named(port)?)])
    }
}
