//! Changing the settings of a host while it runs.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;

use super::Host;
use crate::boundary::device::Device;
use crate::host_config::{Mac, TcpConfig};
use crate::limits::Limits;
use crate::route::Fib;
use crate::util::time::Instant;

impl Host {
    /// Connections keep the engine and the buffers that they began with. What is already over a
    /// lowered limit stays, and nothing more is admitted.
    pub fn set_tcp_and_limits(&mut self, tcp: TcpConfig, limits: &Limits) {
        self.transports.tcp.reconfigure(tcp);
        self.transports.reassembly.limit = limits.reassemblies;
        self.net.neighbors.limit = limits.neighbors;
        self.budget.set_limit(limits.connection_memory);
    }

    /// Like [`Host::set_addresses`] for any number of ports, at the cost of one.
    pub fn set_all_addresses(
        &mut self,
        ports: impl IntoIterator<Item = (u16, Vec<IpNet>)>,
        fib: Arc<Fib>,
    ) -> Arc<Fib> {
        let mut ports = ports.into_iter();
        let Some((first, addresses)) = ports.next() else { return self.set_fib(fib) };
        ports.for_each(|(port, addresses)| self.net.ports[usize::from(port)].addresses = addresses);
        self.set_addresses(first, addresses, fib)
    }

    /// Adds a static neighbour even if the table is full, as one in the config is added.
    pub fn force_neighbor(
        &mut self,
        now: Instant,
        neighbor: (u16, IpAddr),
        mac: Mac,
        device: &mut impl Device,
    ) {
        let limit = std::mem::replace(&mut self.net.neighbors.limit, usize::MAX);
        self.pin_neighbor(now, neighbor, mac, device);
        self.net.neighbors.limit = limit;
    }
}
