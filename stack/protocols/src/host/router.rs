//! The part of a host that needs no sockets: its ACLs, its forwarding, its addresses and its
//! neighbours.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;

use ipnet::IpNet;

use super::Host;
use crate::acl::Filter;
use crate::boundary::device::{Device, Frame, total_bytes};
use crate::counters::Counter;
use crate::forward::Forwarder;
use crate::host_config::Mac;
use crate::net::{CacheUpdate, Io};
use crate::route::Fib;
use crate::summary::NeighborSummary;
use crate::util::time::Instant;

impl Host {
    /// The first half of [`Host::receive`]. Empties `burst`: each frame is dropped, forwarded, or
    /// added to `own` for [`Host::deliver`]. Returns their total length, which the forwarder knows
    /// without another pass over them.
    #[inline]
    pub fn admit<D: Device>(
        &mut self,
        now: Instant,
        port: u16,
        burst: &mut Vec<D::Frame>,
        own: &mut Vec<D::Frame>,
        device: &mut D,
    ) -> u64 {
        let unfiltered = if self.filters.is_empty() { None } else { self.filter(port, burst) };
        let net = &mut self.net;
        let passed = if net.ports[usize::from(port)].forwarding {
            self.forwarder.forward(&mut Io { now, net, device }, port, burst, own)
        } else {
            let bytes = total_bytes(burst);
            own.append(burst);
            bytes
        };
        unfiltered.unwrap_or(passed)
    }

    /// Applies a port's inbound ACLs. If it has any, returns the total length that `burst` had.
    #[inline(never)]
    fn filter(&mut self, port: u16, burst: &mut Vec<impl Frame>) -> Option<u64> {
        let (net, mut unfiltered) = (&mut self.net, None);
        for filter in self.filters.of_port(port) {
            unfiltered.get_or_insert_with(|| total_bytes(burst));
            let drops = filter.apply(burst, 0, |to| net.routes.is_local(to));
            net.counters.add(Counter::AclDenied, drops.denied);
            net.counters.add(Counter::AclUnreadable, drops.unreadable);
        }
        unfiltered
    }

    /// Installs a new FIB. Returns the old one, so that a thread off the data path can free it.
    pub fn set_fib(&mut self, fib: Arc<Fib>) -> Arc<Fib> {
        self.forwarder.routes_changed();
        self.net.routes.generation = self.net.routes.generation.wrapping_add(1);
        std::mem::replace(&mut self.net.routes.fib, fib)
    }

    /// Changes a port's addresses. `fib` must have their connected routes. Returns the old FIB, as
    /// [`Host::set_fib`] does.
    pub fn set_addresses(&mut self, port: u16, addresses: Vec<IpNet>, fib: Arc<Fib>) -> Arc<Fib> {
        self.net.ports[usize::from(port)].addresses = addresses;
        self.net.routes.readdress(&self.net.ports);
        self.net.multicast.note_new_groups();
        self.forwarder = Forwarder::new(&self.net.routes);
        self.set_fib(fib)
    }

    /// Makes every address of `range` the port's own, as Linux's `ip route add local` does. The port
    /// must not forward.
    pub fn add_address_range(&mut self, port: u16, range: RangeInclusive<IpAddr>) {
        self.net.routes.add_range(port, range);
    }

    /// Sends a gratuitous ARP or an unsolicited neighbour advertisement, so that neighbours forget
    /// the address's previous owner (RFC 5227 §2.3, RFC 4861 §7.2.6).
    pub fn announce(&mut self, now: Instant, port: u16, own: IpAddr, device: &mut impl Device) {
        let mut io = Io { now, net: &mut self.net, device };
        match own {
            IpAddr::V4(own) => io.send_arp_request(port, own, own),
            IpAddr::V6(own) => {
                io.advertise(port, own);
                io.net.multicast.report_all(port);
            }
        }
    }

    /// Has the port's multicast groups reported, its solicited-node groups among them.
    pub fn report_groups(&mut self, port: u16) {
        self.net.multicast.report_all(port);
    }

    /// Adds a static neighbour, given as its port and address. Returns whether the table had room.
    pub fn pin_neighbor(
        &mut self,
        now: Instant,
        neighbor: (u16, IpAddr),
        mac: Mac,
        device: &mut impl Device,
    ) -> bool {
        Io { now, net: &mut self.net, device }.set_neighbor(neighbor, mac, Instant::NEVER)
    }

    /// Removes a neighbour. Returns whether it was in the table.
    pub fn forget_neighbor(&mut self, neighbor: (u16, IpAddr)) -> bool {
        self.net.neighbors.forget(neighbor)
    }

    /// Sets the ingress filter of `port`, or with `None` that of all ports. Returns the old filter,
    /// so that a thread off the data path can free it.
    pub fn set_filter(&mut self, port: Option<u16>, filter: Option<Filter>) -> Option<Filter> {
        self.filters.set(port, filter)
    }

    /// The hit count of each rule in the ingress filter of `port`.
    pub fn hits(&self, port: Option<u16>) -> &[u64] {
        self.filters.hits(port)
    }

    /// The number of forwarded packets, indexed by ingress port.
    pub fn forwarded(&self) -> &[u64] {
        &self.net.forwarded
    }

    pub fn neighbors(&self, now: Instant) -> impl Iterator<Item = NeighborSummary> {
        self.net.neighbors.summaries(now)
    }

    /// Takes the neighbour and path MTU updates that the other lcores' copies of this host need.
    #[inline]
    pub fn cache_updates(&mut self) -> impl Iterator<Item = CacheUpdate> {
        self.net.cache_updates.iter_mut().flat_map(|cache_updates| cache_updates.drain(..))
    }

    pub fn take_cache_update(
        &mut self,
        now: Instant,
        update: CacheUpdate,
        device: &mut impl Device,
    ) {
        Io { now, net: &mut self.net, device }.take_cache_update(update);
    }
}
