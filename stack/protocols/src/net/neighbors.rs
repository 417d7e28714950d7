//! The neighbour table that ARP and neighbour discovery share (RFC 4861 §7.3, simplified).

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::Duration;

use foldhash::HashMap;
use smoltcp::wire::ArpOperation;

use super::memory_device::QueuedFrame;
use super::routes::{Path, Routes};
use super::{CacheUpdate, ETHERNET_HEADER, Io};
use crate::boundary::device::{Device, Frame};
use crate::counters::Counter;
use crate::host_config::{Mac, NeighborConfig};
use crate::summary::{NeighborState, NeighborSummary};
use crate::util::time::Instant;

/// This long after its last answer, a neighbour that is in use is asked again. That bounds how long
/// an unannounced change of its address goes unnoticed.
const PROBE_AFTER: Duration = Duration::from_secs(4);
/// This long after its last answer, a neighbour that does not answer is forgotten.
const REACHABLE: Duration = Duration::from_secs(30);
const ASK_INTERVAL: Duration = Duration::from_secs(1);
const ASKS: u8 = 3;
/// With this many questions open, forwarded packets start no more. A scan of a subnet then leaves
/// room for gateways, sockets, and neighbours that announce themselves.
const SOUGHT_SHARE: usize = 4;
/// Bytes that may wait for one neighbour, and for all.
const MAX_QUEUE: usize = 256 << 10;
const MAX_QUEUED: usize = 4 << 20;

type Key = (u16, IpAddr);

#[derive(Default)]
struct Neighbor {
    mac: Option<Mac>,
    /// Both are `NEVER` for a static one.
    probe_at: Instant,
    stale_at: Instant,
    asking: Option<Asking>,
    queue: Vec<QueuedFrame>,
    queued: usize,
}

#[derive(Clone, Copy)]
struct Asking {
    source: Option<IpAddr>,
    count: u8,
    again_at: Instant,
}

struct Request {
    expiry: Instant,
    key: Key,
    /// Whether the neighbour's address was known.
    is_probe: bool,
}

#[derive(Default)]
pub struct Neighbors {
    table: HashMap<Key, Neighbor>,
    /// In order of expiry.
    requests: VecDeque<Request>,
    /// How many of those are not probes.
    sought: usize,
    limit: usize,
    queued: usize,
    sweep_at: Instant,
    version: u64,
}

impl Neighbors {
    pub fn new(statics: &[NeighborConfig], routes: &Routes, limit: usize) -> Self {
        let entry = |config: &NeighborConfig| {
            let (mac, stale_at) = (Some(config.mac), Instant::NEVER);
            let key = (routes.port_towards(config.address)?, config.address);
            Some((key, Neighbor { mac, probe_at: stale_at, stale_at, ..Neighbor::default() }))
        };
        Self { table: statics.iter().filter_map(entry).collect(), limit, ..Self::default() }
    }

    pub fn deadline(&self) -> Instant {
        self.requests.front().map_or(Instant::NEVER, |request| request.expiry)
    }

    #[inline]
    fn pop_expired(&mut self, now: Instant) -> Option<Request> {
        let request = self.requests.pop_front_if(|it| it.expiry <= now)?;
        self.sought -= usize::from(!request.is_probe);
        Some(request)
    }

    pub fn summaries(&self, now: Instant) -> impl Iterator<Item = NeighborSummary> {
        self.table.iter().map(move |(&(port, address), &Neighbor { mac, stale_at, .. })| {
            let state = match mac {
                None => NeighborState::Incomplete,
                Some(_) if stale_at == Instant::NEVER => NeighborState::Static,
                Some(_) if stale_at > now => NeighborState::Reachable,
                Some(_) => NeighborState::Stale,
            };
            NeighborSummary { port, address, mac, state }
        })
    }

    /// It changes whenever an Ethernet address that was given out may have become wrong.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// Whether a forwarded packet may wait for this neighbour.
    pub fn may_seek(&self, port: u16, address: IpAddr) -> bool {
        self.sought < self.limit / SOUGHT_SHARE || self.table.contains_key(&(port, address))
    }

    /// Drops what waits for it too. Returns whether there was such a neighbour.
    pub fn forget(&mut self, key: Key) -> bool {
        self.remove(key).is_some()
    }

    fn remove(&mut self, key: Key) -> Option<Neighbor> {
        let neighbor = self.table.remove(&key)?;
        self.queued -= neighbor.queued;
        self.version += u64::from(neighbor.mac.is_some());
        Some(neighbor)
    }

    /// Finds or makes an entry. A full table drops its stale ones, once a second at most.
    fn entry(&mut self, now: Instant, key: Key) -> Option<&mut Neighbor> {
        if self.table.len() >= self.limit && now >= self.sweep_at {
            self.sweep_at = now + ASK_INTERVAL;
            self.table.retain(|_, it| it.stale_at > now || it.asking.is_some());
        }
        let fits = self.table.len() < self.limit || self.table.contains_key(&key);
        fits.then(|| self.table.entry(key).or_default())
    }
}

impl<D: Device> Io<'_, D> {
    /// The next hop's Ethernet address, if it is known.
    #[inline]
    pub(super) fn resolve(&mut self, port: u16, path: &Path) -> Option<Mac> {
        let known = self.neighbor_mac(port, path.next_hop, Some(path.source));
        known.or_else(|| self.group_mac(path.next_hop))
    }

    /// A neighbour that has not answered lately is asked again, from `source` if there is one.
    #[inline]
    pub fn neighbor_mac(
        &mut self,
        port: u16,
        address: IpAddr,
        source: Option<IpAddr>,
    ) -> Option<Mac> {
        let neighbor = self.net.neighbors.table.get(&(port, address))?;
        let mac = neighbor.mac;
        if self.now >= neighbor.probe_at && neighbor.asking.is_none() {
            self.ask((port, address), source, 1);
        }
        mac
    }

    /// Checks the next hop's address now, for a sender whose packets go unanswered. One that backs
    /// off would otherwise learn of a new address only after its next attempt had been lost too.
    #[cold]
    pub fn probe_next_hop(&mut self, path: &Path) {
        let Some(key) = path.port.map(|port| (port, path.next_hop)) else { return };
        // However many connections time out, a neighbour that answers is asked once an interval.
        let is_due = |it: &Neighbor| it.probe_at + ASK_INTERVAL <= self.now + PROBE_AFTER;
        if self.net.neighbors.table.get(&key).is_some_and(|it| it.asking.is_none() && is_due(it)) {
            self.ask(key, Some(path.source), 1);
        }
    }

    pub(super) fn queue_for_neighbor(&mut self, port: u16, path: &Path, frames: Vec<QueuedFrame>) {
        let (key, total) = ((port, path.next_hop), self.net.neighbors.queued);
        let bytes: usize = frames.iter().map(|frame| frame.head().len()).sum();
        let Some(neighbor) = self.net.neighbors.entry(self.now, key) else {
            return self.net.counters.add(Counter::NeighborTableFull, frames.len());
        };
        let is_new = neighbor.asking.is_none();
        if neighbor.queued + bytes > MAX_QUEUE || total + bytes > MAX_QUEUED {
            self.net.counters.add(Counter::NeighborQueueFull, frames.len());
        } else {
            neighbor.queue.extend(frames);
            neighbor.queued += bytes;
            self.net.neighbors.queued += bytes;
        }
        if is_new {
            self.ask(key, Some(path.source), 1);
        }
    }

    /// Notes a neighbour's address, or with `None` confirms the known one, and sends what waited
    /// for it. Only `create` makes an entry.
    pub(super) fn learn(&mut self, port: u16, address: IpAddr, mac: Option<Mac>, create: bool) {
        self.net.publish(CacheUpdate::Neighbor { port, address, mac, create });
        self.update_neighbor((port, address), mac, create);
    }

    pub(super) fn update_neighbor(&mut self, key: Key, mac: Option<Mac>, create: bool) {
        let (known, routes, address) =
            (self.net.neighbors.table.get(&key), &self.net.routes, key.1);
        let Some(mac) = mac.or_else(|| known?.mac) else { return };
        let is_host = !address.is_unspecified() && !routes.is_group(address) && mac[0] & 1 == 0;
        if !is_host || routes.is_local(address) || !(create || known.is_some()) {
            return;
        }
        let is_static = known.is_some_and(|it| it.stale_at == Instant::NEVER);
        if !is_static && !self.note_neighbor(key, mac, self.now + REACHABLE) {
            self.count(Counter::NeighborTableFull);
        }
    }

    /// Sends what waited for it. Returns whether the table had room.
    pub fn note_neighbor(&mut self, key @ (port, _): Key, mac: Mac, stale_at: Instant) -> bool {
        let Some(neighbor) = self.net.neighbors.entry(self.now, key) else { return false };
        let probe_at = if stale_at == Instant::NEVER { stale_at } else { self.now + PROBE_AFTER };
        let known = Neighbor { mac: Some(mac), probe_at, stale_at, ..Neighbor::default() };
        let before = std::mem::replace(neighbor, known);
        self.net.neighbors.queued -= before.queued;
        self.net.neighbors.version += u64::from(before.mac.is_some_and(|old| old != mac));
        for mut frame in before.queue {
            frame.head_mut()[..6].copy_from_slice(&mac);
            self.send_frame(port, frame.head());
        }
        true
    }

    /// Asks again, or gives up on, the neighbours that have not answered.
    pub fn poll_neighbors(&mut self) -> bool {
        let (now, mut worked) = (self.now, false);
        while let Some(Request { expiry, key, .. }) = self.net.neighbors.pop_expired(now) {
            let asking = self.net.neighbors.table.get(&key).and_then(|it| it.asking);
            match asking.filter(|asking| asking.again_at == expiry) {
                Some(Asking { source, count, .. }) if count < ASKS => {
                    self.ask(key, source, count + 1)
                }
                Some(_) => self.give_up(key),
                None => continue,
            }
            worked = true;
        }
        worked
    }

    /// A known neighbour's first request is unicast, which spares the rest of the link. The others
    /// go to all, and so find a new address.
    #[cold]
    fn ask(&mut self, key @ (port, target): Key, source: Option<IpAddr>, count: u8) {
        let (neighbors, again_at) = (&mut self.net.neighbors, self.now + ASK_INTERVAL);
        let Some(neighbor) = neighbors.table.get_mut(&key) else { return };
        neighbor.asking = Some(Asking { source, count, again_at });
        let (is_probe, unicast) = (neighbor.mac.is_some(), neighbor.mac.filter(|_| count == 1));
        neighbors.requests.push_back(Request { expiry: again_at, key, is_probe });
        neighbors.sought += usize::from(!is_probe);
        // A route's next hop may be of the other family than its packets.
        let source = source.filter(|source| source.is_ipv4() == target.is_ipv4());
        match (source.or_else(|| self.net.routes.source_for(port, target)), target) {
            (Some(IpAddr::V4(source)), IpAddr::V4(target)) => {
                self.send_arp(port, ArpOperation::Request, source, target, unicast)
            }
            (Some(IpAddr::V6(source)), IpAddr::V6(target)) => {
                self.solicit(port, source, target, unicast.is_some())
            }
            _ => {}
        }
    }

    fn give_up(&mut self, key: Key) {
        // Overload loses answers, so a neighbour is kept for as long as its last one is good.
        let known = self.net.neighbors.table.get_mut(&key);
        if let Some(neighbor) = known.filter(|it| it.stale_at > self.now) {
            neighbor.asking = None;
            return;
        }
        let Some(neighbor) = self.net.neighbors.remove(key) else { return };
        self.net.counters.add(Counter::NeighborUnreachable, neighbor.queue.len());
        for frame in neighbor.queue {
            self.report_unreachable(key.0, &frame.head()[ETHERNET_HEADER..]);
        }
    }

    /// RFC 1112 §6.4 and RFC 2464 §7.
    fn group_mac(&self, address: IpAddr) -> Option<Mac> {
        match address {
            IpAddr::V4(group) if group.is_multicast() => {
                let [_, a, b, c] = group.octets();
                Some([0x01, 0x00, 0x5e, a & 0x7f, b, c])
            }
            IpAddr::V6(group) if group.is_multicast() => {
                let [.., a, b, c, d] = group.octets();
                Some([0x33, 0x33, a, b, c, d])
            }
            _ => self.net.routes.is_broadcast(address).then_some([0xff; 6]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host_config::{HostConfig, PortConfig};
    use crate::net::Net;
    use crate::net::memory_device::MemoryDevice;

    #[test]
    fn many_senders_hints_draw_one_probe_and_only_after_a_second() {
        let (own, peer) = ([198, 18, 0, 1].into(), [198, 18, 0, 2].into());
        let port = PortConfig {
            name: "eth0".into(),
            mac: [2; 6],
            mtu: 1500,
            addresses: vec!["198.18.0.1/24".parse().unwrap()],
            offloads: Default::default(),
            forwarding: false,
            kernel_tap: None,
        };
        let net = &mut Net::new(&HostConfig { ports: vec![port], ..HostConfig::default() }, 0);
        let path = net.routes.link_path(0, own, peer);
        let mut io = Io { now: Instant::ZERO, net, device: &mut MemoryDevice::default() };
        io.learn(0, peer, Some([4; 6]), true);
        for (millis, probes) in [(999, 0), (1000, 1), (1001, 1)] {
            io.now = Instant::ZERO + Duration::from_millis(millis);
            io.probe_next_hop(&path);
            assert_eq!(io.device.frames.len(), probes);
        }
        assert_eq!(io.device.frames[0].head()[..6], [4; 6]);
    }
}
