//! A host's link and network layers, for both IP versions.

mod arp;
mod cache_update;
pub(crate) mod flow;
pub(crate) mod icmp;
pub(crate) mod ip;
pub(crate) mod memory_device;
pub(crate) mod ndp;
mod neighbors;
pub(crate) mod output;
mod path_mtu;
pub(crate) mod reassembly;
pub(crate) mod routes;
pub mod sw_checksum;
pub(crate) mod transit;

pub use cache_update::CacheUpdate;
use memory_device::MemoryDevice;

use crate::counters::{Counter, Counters};
use crate::host_config::{HostConfig, PortConfig};
use crate::net::flow::Secret;
use crate::util::time::Instant;
use neighbors::Neighbors;
use path_mtu::PathMtus;
use routes::Routes;

pub const ETHERNET_HEADER: usize = 14;
pub const VLAN_TAG: u16 = 4;
pub const ETHERTYPE_IPV4: u16 = 0x0800;
pub const ETHERTYPE_ARP: u16 = 0x0806;
pub const ETHERTYPE_IPV6: u16 = 0x86dd;

pub(crate) struct Net {
    pub ports: Vec<PortConfig>,
    pub routes: Routes,
    pub neighbors: Neighbors,
    path_mtus: PathMtus,
    /// Present if other lcores are to be told.
    pub cache_updates: Option<Vec<CacheUpdate>>,
    /// Frames that the host has sent to itself.
    pub loopback: MemoryDevice,
    /// The lcore that must have the packet now being received, once that is found.
    pub redirect: Option<usize>,
    pub counters: Counters,
    pub secret: Secret,
    /// For each port, how many of the packets that came in by it were passed on.
    pub forwarded: Vec<u64>,
    /// When the ICMP errors sent so far are paid for: most kinds, and those about the MTU.
    icmp_paid_at: [Instant; 2],
    fragmented: u32,
}

impl Net {
    pub fn new(config: &HostConfig, lcore: usize) -> Self {
        let routes = Routes::new(config);
        Self {
            ports: config.ports.clone(),
            neighbors: Neighbors::new(&config.neighbors, &routes, config.limits.neighbors),
            routes,
            path_mtus: PathMtus::default(),
            cache_updates: None,
            loopback: MemoryDevice::default(),
            redirect: None,
            counters: Counters::new(),
            secret: Secret::new(config.seed),
            forwarded: vec![0; config.ports.len()],
            icmp_paid_at: [Instant::ZERO; 2],
            // Far apart even in IPv4's 16 bits, so that lcores give their datagrams different ids.
            fragmented: (lcore as u16).reverse_bits().into(),
        }
    }

    /// The tap beside the port that a packet came in by. The kernel then answers for what no
    /// socket here wants, so the host must not.
    #[inline]
    pub fn kernel_tap(&self, port: Option<u16>) -> Option<u16> {
        self.ports[usize::from(port?)].kernel_tap
    }

    /// The verdict on a packet that the host has read, and that a kernel beside it needs too.
    fn share(&self, port: u16) -> Result<(), Counter> {
        self.kernel_tap(Some(port)).map_or(Ok(()), |_| Err(Counter::PassedToKernel))
    }
}

/// All that sending takes, for the length of one call into the host.
pub(crate) struct Io<'a, D> {
    pub now: Instant,
    pub net: &'a mut Net,
    pub device: &'a mut D,
}

impl<D> Io<'_, D> {
    pub fn count(&mut self, counter: Counter) {
        self.net.counters.count(counter);
    }
}
