//! What a stack is made from. The values are already checked.

use fastsock_dpdk::Device;
use ipnet::IpNet;

use crate::host_config::{Mac, NeighborConfig, RouteConfig, TcpConfig};

#[derive(Clone, Debug, Default)]
pub struct StackConfig {
    /// By default, the one that the scheduler has just found for the caller.
    pub cpu: Option<usize>,
    pub idle: IdleMode,
    pub tcp: TcpConfig,
    pub hosts: Vec<HostSpec>,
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
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Link {
    Device(Device),
    /// Exactly two ports name each cable.
    Cable(String),
}

impl StackConfig {
    pub fn ports(&self) -> impl Iterator<Item = &PortSpec> {
        self.hosts.iter().flat_map(|host| &host.ports)
    }
}
