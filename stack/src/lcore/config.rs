//! What a stack is made from. The values are already checked.

use std::collections::BTreeMap;

use fastsock_dpdk::{Descriptors, Device, Impairments};
use ipnet::IpNet;

use crate::host_config::{Mac, NeighborConfig, RouteConfig, TcpConfig};

#[derive(Clone, Debug, Default)]
pub struct StackConfig {
    /// An lcore runs on each. Without any, one runs where the scheduler has just put the caller.
    pub cpus: Vec<usize>,
    /// How many packet buffers there are. By default, as many as the ports need.
    pub buffers: Option<u32>,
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
    /// By default one, or for a device that forwards, one for each lcore.
    pub queues: Option<u16>,
    pub descriptors: Descriptors,
}

impl PortSpec {
    /// Whether all lcores share its work. Other ports start from the first, which has the sockets.
    pub(super) fn is_spread(&self) -> bool {
        self.forwarding && matches!(self.link, Link::Device(_))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Link {
    Device(Device),
    /// Exactly two ports name each cable.
    Cable(String),
}

impl StackConfig {
    pub fn lcore_count(&self) -> usize {
        self.cpus.len().max(1)
    }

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
