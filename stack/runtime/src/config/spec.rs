//! What a stack is made from. The values are already checked.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use fastsock_dpdk::{Descriptors, DeviceSpec, Impairments, UnstartedPort};
use fastsock_protocols::acl::{Acl, Scope};
use fastsock_protocols::host_config::{
    HostConfig, Mac, NeighborConfig, PortConfig, RouteConfig, TcpConfig,
};
use fastsock_protocols::limits::Limits;
use fastsock_protocols::route::RouteSet;
use ipnet::IpNet;

#[derive(Clone, Debug, Default)]
pub struct StackConfig {
    /// The CPU of each lcore. If this is empty, one lcore runs on the CPU that the caller happens
    /// to be on.
    pub cpus: Vec<usize>,
    /// The number of packet buffers. By default there are as many as the ports need.
    pub buffers: Option<u32>,
    pub idle: IdleMode,
    /// How long stopping waits for peers to acknowledge what programs have written.
    pub drain: Duration,
    pub tcp: TcpConfig,
    pub limits: Limits,
    pub hosts: Vec<HostSpec>,
    /// The impaired cables, by name. Other cables have no rate limit, delay or loss.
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
    /// The routes from files, and those that drop.
    pub more_routes: RouteSet,
    pub neighbors: Vec<NeighborConfig>,
    pub acls: BTreeMap<Scope, Arc<Acl>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PortSpec {
    pub name: String,
    /// Ports with the same device share it as a trunk, and differ in `vlan`.
    pub link: Link,
    pub mac: Option<Mac>,
    pub mtu: u16,
    pub addresses: Vec<IpNet>,
    pub forwarding: bool,
    /// The number of queues. By default there is one for each lcore, as far as the port has them.
    pub queues: Option<u16>,
    pub descriptors: Descriptors,
    /// Whether to use the card's checksums and TSO. By default a port that forwards uses them only
    /// to receive.
    pub offloads: Option<bool>,
    pub vlan: Option<u16>,
    pub tap: Option<TapSpec>,
}

/// The tap that passes to the kernel what the host does not claim.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TapSpec {
    /// The name of the kernel's interface.
    pub name: String,
    /// Whether the host follows the kernel's routes out of it.
    pub kernel_routes: bool,
}

impl HostSpec {
    /// Each tap, with the index of the port that it is paired with. In the host's device, the taps
    /// follow the host's own ports.
    pub fn taps(&self) -> impl Iterator<Item = (u16, &TapSpec)> {
        (0..)
            .zip(&self.ports)
            .filter_map(|(paired_port, port)| Some((paired_port, port.tap.as_ref()?)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Link {
    Device(DeviceSpec),
    /// Exactly two ports name each cable.
    Cable(String),
}

impl Link {
    pub fn device(&self) -> Option<&DeviceSpec> {
        match self {
            Self::Device(device) => Some(device),
            Self::Cable(_) => None,
        }
    }
}

impl StackConfig {
    pub const DRAIN: Duration = Duration::from_secs(5);

    pub fn lcore_count(&self) -> usize {
        self.cpus.len().max(1)
    }

    /// A host's config, without the random seed and what only an open device can tell.
    pub fn host_config(&self, host: &HostSpec) -> HostConfig {
        let mut taps = host.ports.len() as u16..;
        let port_config = |port: &PortSpec| PortConfig {
            kernel_tap: port.tap.as_ref().and_then(|_| taps.next()),
            name: port.name.clone(),
            mac: port.mac.unwrap_or_default(),
            mtu: port.mtu,
            addresses: port.addresses.clone(),
            forwarding: port.forwarding,
            offloads: Default::default(),
        };
        HostConfig {
            ports: host.ports.iter().map(port_config).collect(),
            routes: host.routes.clone(),
            neighbors: host.neighbors.clone(),
            tcp: self.tcp,
            limits: self.limits,
            rss: None,
            seed: 0,
        }
    }

    /// What happens to the frames that `port` sends.
    pub fn impairments(&self, port: &PortSpec) -> Impairments {
        match &port.link {
            Link::Cable(name) => self.cables.get(name).copied().unwrap_or_default(),
            Link::Device(_) => Impairments::default(),
        }
    }

    /// How many pairs of queues a port should have.
    pub(crate) fn queues(&self, port: &PortSpec) -> u16 {
        let lcores = self.lcore_count() as u16;
        let ends = || self.ports().filter(|other| other.link == port.link);
        match port.link {
            Link::Device(_) => port.queues.unwrap_or(lcores),
            // A rate limit or a delay needs a single queue. So does a traffic generator at the far
            // end, which reads only one.
            Link::Cable(_)
                if ends().count() < 2 || self.impairments(port) != Impairments::default() =>
            {
                1
            }
            Link::Cable(_) => {
                let most = lcores.min(UnstartedPort::CABLE_QUEUES);
                ends().filter_map(|end| end.queues).fold(most, u16::min)
            }
        }
    }

    /// Each device once.
    pub fn devices(&self) -> impl Iterator<Item = &DeviceSpec> {
        self.ports_by_link().into_iter().filter_map(|ports| ports[0].link.device())
    }

    /// Every host's ports.
    pub fn ports(&self) -> impl Iterator<Item = &PortSpec> {
        self.hosts.iter().flat_map(|host| &host.ports)
    }

    /// The ports of each device, and of each end of a cable. Only a trunk has more than one.
    pub(crate) fn ports_by_link(&self) -> Vec<Vec<&PortSpec>> {
        let (mut groups, mut by_name) = (Vec::<Vec<_>>::new(), HashMap::new());
        for port in self.ports() {
            let new = groups.len();
            let index =
                port.link.device().map_or(new, |it| *by_name.entry(it.name()).or_insert(new));
            groups.resize_with(new.max(index + 1), Vec::new);
            groups[index].push(port);
        }
        groups
    }

    pub fn has_taps(&self) -> bool {
        self.ports().any(|port| port.tap.is_some())
    }
}
