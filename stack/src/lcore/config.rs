//! What a stack is made from. The values are already checked.

use std::collections::BTreeMap;

use fastsock_dpdk::{Device, Impairments};
use ipnet::IpNet;

use crate::host_config::{Mac, NeighborConfig, RouteConfig, TcpConfig};

#[derive(Clone, Debug, Default)]
pub struct StackConfig {
    /// By default, the one that the scheduler has just found for the caller.
    pub cpu: Option<usize>,
    pub idle: IdleMode,
    pub tcp: TcpConfig,
    pub hosts: Vec<HostSpec>,
    /// By name. Other cables are perfect.
    pub cables: BTreeMap<String, Impairments>,
}

/// What an lcore does when it has no work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum IdleMode {
    #[default]
    Sleep,
    Poll,
}

#[derive(Clone, Debug, Default)]
pub struct HostSpec {
    pub name: String,
    pub ports: Vec<PortSpec>,
    pub routes: Vec<RouteConfig>,
    pub neighbors: Vec<NeighborConfig>,
}

#[derive(Clone, Debug)]
pub struct PortSpec {
    pub name: String,
    pub link: Link,
    pub mac: Option<Mac>,
    pub mtu: u16,
    pub addresses: Vec<IpNet>,
    pub forwarding: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Link {
    Device(Device),
    /// Exactly two ports name each cable.
    Cable(String),
}

impl StackConfig {
    /// What happens to the frames that `port` sends.
    pub fn impairments(&self, port: &PortSpec) -> Impairments {
        match &port.link {
            Link::Cable(name) => self.cables.get(name).copied().unwrap_or_default(),
            Link::Device(_) => Impairments::default(),
        }
    }

    pub fn ports(&self) -> impl Iterator<Item = &PortSpec> {
        self.hosts.iter().flat_map(|host| &host.ports)
    }
}
