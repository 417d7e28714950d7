//! A host's DPDK ports as its [`Device`], with a software transmit queue in front of each port.

pub(crate) mod trunk;

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use fastsock_dpdk::{Allocator, Mbuf, Pool, Port, Queue};
use fastsock_protocols::boundary::device::{Device, total_bytes};
use fastsock_protocols::demux::rss;
use fastsock_protocols::host_config::Mac;
use fastsock_protocols::util::time::Instant;

use self::trunk::Vlans;
use super::mailboxes::{EgressPort, Mailboxes};
use super::port_hooks::PortHooks;
use super::tap::PortTap;
use crate::config::{Link, PortSpec};

/// The number of frames that TCP may queue in a turn. It is small enough for them to stay in the L2
/// cache until they are received.
const TX_ROOM: usize = 256;
/// Frames that cannot wait, such as resets and ARP replies, may queue beyond `TX_ROOM`.
const TX_LIMIT: usize = 1024;
/// Once this many frames are queued, the NIC starts on them while we write more.
const TX_BATCH: usize = 64;
/// After this long without progress the link is taken to be down, and the queued frames are
/// dropped.
const TX_STALL_TIMEOUT: Duration = Duration::from_secs(1);

pub struct DpdkDevice {
    pub ports: Vec<DevicePort>,
    /// The host numbers these after its ports.
    pub(crate) taps: Vec<Arc<PortTap>>,
    /// The ports that are not on a trunk. Only these are visited in each turn.
    pub(crate) direct: Vec<u16>,
    /// The ports on a trunk that have unsent frames.
    for_trunks: VecDeque<u16>,
    allocator: Allocator,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct PortCounters {
    pub rx_packets: u64,
    pub rx_bytes: u64,
    pub tx_packets: u64,
    pub tx_bytes: u64,
    pub tx_queue_full: u64,
    pub tx_stalled: u64,
    pub tx_no_buffer: u64,
}

impl PortCounters {
    /// Counts the frames that a port has taken. `bytes` is the length of all that it was offered, and `left`
    /// has those that it did not take. Returns their length.
    #[inline]
    fn count_sent(&mut self, taken: usize, bytes: u64, left: &[Mbuf]) -> u64 {
        let left = total_bytes(left);
        self.tx_packets += taken as u64;
        self.tx_bytes += bytes - left;
        left
    }
}

/// How a port's frames reach other lcores.
pub struct Relay {
    pub mailboxes: Mailboxes,
    /// The lcore that transmits for this one. It is this lcore itself if it has a queue on the
    /// port.
    pub lcore: usize,
    pub egress: EgressPort,
}

/// One lcore's share of a port.
pub struct DevicePort {
    pub spec: PortSpec,
    pub device: Arc<Port>,
    /// This lcore's queues on the port. It receives from all of them, and sends on the first.
    pub queues: Vec<Queue>,
    /// For one of several ports on a device, the index of their [`trunk`].
    pub(crate) trunk: Option<usize>,
    /// For a trunk itself, its ports.
    pub(crate) vlans: Option<Box<Vlans>>,
    pub(crate) hooks: PortHooks,
    /// Whether a card or another CPU writes the frames that it receives, so that they miss the cache.
    pub(crate) has_cold_frames: bool,
    relay: Relay,
    /// On a cable with several queues, the frames whose RSS hash selects another lcore's queue, by
    /// lcore.
    for_other_lcores: Vec<Vec<Mbuf>>,
    pub counters: PortCounters,
    unsent: Vec<Mbuf>,
    /// The length of `unsent` at which `send` has more to do. One comparison so serves all kinds
    /// of port.
    act_at: usize,
    /// The number of frames at the front of `unsent` that have already been through the hooks.
    past_hooks: usize,
    unsent_bytes: u64,
    stuck_since: Option<Instant>,
}

impl DpdkDevice {
    pub fn new(pool: Pool) -> Self {
        let (ports, taps, direct, for_trunks) = Default::default();
        Self { ports, taps, direct, for_trunks, allocator: pool.allocator() }
    }

    pub(crate) fn add_port(&mut self, port: DevicePort) {
        self.direct.extend(port.trunk.is_none().then_some(self.ports.len() as u16));
        self.ports.push(port);
    }

    fn direct_ports(&self) -> impl Iterator<Item = &DevicePort> {
        self.direct.iter().map(|&index| &self.ports[usize::from(index)])
    }

    /// Offers each port its queued frames. Returns whether any took some.
    pub fn flush(&mut self, now: Instant) -> bool {
        self.direct.iter().fold(false, |sent, &index| {
            let port = &mut self.ports[usize::from(index)];
            port.flush(now) | port.queues.first_mut().is_some_and(Queue::advance) | sent
        })
    }

    /// When a frame next reaches the far end of an impaired cable.
    pub fn next_arrival(&self, now: Instant) -> Option<Instant> {
        let arrivals = self.direct_ports().filter_map(|port| port.queues.first()?.next_arrival());
        arrivals.min().map(|wait| now + wait)
    }

    /// Whether a port has refused frames that still wait for it.
    pub fn is_blocked(&self) -> bool {
        self.has_frames_for_trunks() || self.direct_ports().any(|port| port.waiting() > 0)
    }

    /// Adds frames to those that wait for a port. There must be some, or a VLAN would be listed twice.
    #[inline(never)]
    fn queue_all(&mut self, index: u16, frames: &mut Vec<Mbuf>, mut bytes: u64) {
        let port = &mut self.ports[usize::from(index)];
        if port.trunk.is_some() && port.unsent.is_empty() {
            self.for_trunks.push_back(index);
        }
        if port.unsent.len() + frames.len() > TX_LIMIT {
            port.transmit();
            let room = frames.len().min(TX_LIMIT - port.unsent.len());
            port.counters.tx_queue_full += (frames.len() - room) as u64;
            frames.truncate(room);
            bytes = total_bytes(frames);
        }
        port.unsent_bytes += bytes;
        port.unsent.append(frames);
        if port.unsent.len() >= TX_BATCH {
            port.transmit();
        }
    }

    #[cold]
    fn send_to_tap(&self, port: u16, frame: Mbuf) {
        self.taps[usize::from(port) - self.ports.len()].send(&frame);
    }
}

impl DevicePort {
    pub fn new(spec: PortSpec, device: Arc<Port>, relay: Relay, trunk: Option<usize>) -> Self {
        Self {
            act_at: match (trunk, &spec.link) {
                (Some(_), _) => 1,
                (None, Link::Device(_)) => TX_BATCH,
                (None, Link::Cable(_)) => usize::MAX,
            },
            hooks: PortHooks::new(spec.vlan, trunk.is_some()),
            has_cold_frames: device.is_card(),
            trunk,
            vlans: None,
            spec,
            device,
            queues: Vec::new(),
            relay,
            for_other_lcores: Vec::new(),
            counters: PortCounters::default(),
            unsent: Vec::with_capacity(TX_LIMIT),
            past_hooks: 0,
            unsent_bytes: 0,
            stuck_since: None,
        }
    }

    /// The ports of a trunk may each have an address of their own.
    pub(crate) fn mac(&self) -> Mac {
        self.spec.mac.unwrap_or(self.device.mac)
    }

    /// Makes a cable emulate a NIC's receive side scaling (RSS). The sender does it, by giving each
    /// frame to the lcore that has both ends of the frame's queue.
    pub fn emulate_rss(&mut self, queues: usize) {
        self.for_other_lcores.resize_with(queues, Vec::new);
    }

    #[inline]
    fn waiting(&self) -> usize {
        self.unsent.len() + self.for_other_lcores.iter().map(Vec::len).sum::<usize>()
    }

    /// Both ends of a cable's queue are on one lcore, so nothing arrives on a cable while that
    /// lcore sleeps.
    pub fn is_cable(&self) -> bool {
        matches!(self.spec.link, Link::Cable(_))
    }

    /// Receives up to `most` frames into the empty `burst`. Returns how many arrived, including any
    /// that the hooks then dropped.
    #[inline(always)]
    pub fn receive(&mut self, queue: usize, most: usize, burst: &mut Vec<Mbuf>) -> usize {
        self.queues[queue].receive_up_to(most, burst);
        self.accept(burst)
    }

    /// Counts received frames and runs the hooks on them. Returns how many there were before. Only the
    /// bytes that the hooks remove are counted here: the host gives the total of the rest. A trunk's
    /// bytes are counted by its ports.
    #[inline]
    pub(crate) fn accept(&mut self, burst: &mut Vec<Mbuf>) -> usize {
        let count = burst.len();
        self.counters.rx_packets += count as u64;
        if count > 0 && !self.hooks.is_inactive() {
            self.run_receive_hooks(burst);
        }
        count
    }

    #[inline(never)]
    fn run_receive_hooks(&mut self, burst: &mut Vec<Mbuf>) {
        let before = total_bytes(burst);
        self.hooks.on_receive(burst);
        self.counters.rx_bytes += before - total_bytes(burst);
    }

    fn flush(&mut self, now: Instant) -> bool {
        if self.waiting() == 0 {
            return false;
        }
        let progressed = self.transmit();
        if !progressed {
            self.stuck_since.get_or_insert(now);
            if self.is_stalled(now) {
                self.counters.tx_stalled += self.drop_unsent();
            }
        }
        progressed
    }

    fn is_stalled(&self, now: Instant) -> bool {
        self.stuck_since.is_some_and(|since| now - since > TX_STALL_TIMEOUT)
    }

    /// Returns how many frames it has dropped.
    fn drop_unsent(&mut self) -> u64 {
        let count = self.unsent.len() as u64;
        Mbuf::free_all(&mut self.unsent);
        (self.past_hooks, self.unsent_bytes, self.stuck_since) = (0, 0, None);
        count
    }

    fn apply_hooks(&mut self) {
        self.hooks.on_transmit(&mut self.unsent, self.past_hooks);
        (self.past_hooks, self.unsent_bytes) = (self.unsent.len(), total_bytes(&self.unsent));
    }

    /// Whether frames may go to the port without passing through `unsent`.
    #[inline]
    fn can_send_at_once(&self) -> bool {
        self.unsent.is_empty()
            && self.for_other_lcores.is_empty()
            && !self.queues.is_empty()
            && self.hooks.is_inactive()
    }

    fn transmit(&mut self) -> bool {
        let has_passed = !self.for_other_lcores.is_empty() && self.pass_to_other_lcores();
        if self.queues.is_empty() {
            return self.trunk.is_none() && self.pass_to_relay();
        }
        if !self.hooks.is_inactive() {
            self.apply_hooks();
            if self.unsent.is_empty() {
                self.stuck_since = None;
                return true;
            }
        }
        let taken = self.queues[0].send(&mut self.unsent);
        self.past_hooks = self.past_hooks.saturating_sub(taken);
        if taken > 0 {
            self.unsent_bytes = self.counters.count_sent(taken, self.unsent_bytes, &self.unsent);
            self.stuck_since = None;
        }
        taken > 0 || has_passed
    }

    /// Passes on the frames that hash to other lcores' queues. Returns whether any lcore took some.
    fn pass_to_other_lcores(&mut self) -> bool {
        let (Relay { mailboxes, lcore: this_lcore, egress }, queues) =
            (&self.relay, self.for_other_lcores.len());
        let queue_of = |frame: &Mbuf| rss::cable_queue_of(frame.head(), queues);
        for frame in
            self.unsent.extract_if(self.past_hooks.., |frame| queue_of(frame) != *this_lcore)
        {
            self.unsent_bytes -= frame.packet_len() as u64;
            match &mut self.for_other_lcores[queue_of(&frame)] {
                full if full.len() == TX_LIMIT => self.counters.tx_queue_full += 1,
                waiting => waiting.push(frame),
            }
        }
        let waiting = mailboxes
            .iter()
            .zip(&mut self.for_other_lcores)
            .filter(|(_, frames)| !frames.is_empty());
        waiting.map(|(mailbox, frames)| mailbox.send_frames(*egress, frames)).sum::<usize>() > 0
    }

    /// Passes the frames to the lcore that transmits for this one, which also counts them.
    fn pass_to_relay(&mut self) -> bool {
        let Relay { mailboxes, lcore, egress } = &self.relay;
        let progressed = mailboxes[*lcore].send_frames(*egress, &mut self.unsent) > 0;
        if progressed {
            (self.unsent_bytes, self.stuck_since) = (total_bytes(&self.unsent), None);
        }
        progressed
    }
}

impl Device for DpdkDevice {
    type Frame = Mbuf;

    #[inline(always)]
    fn allocate(&mut self, port: u16) -> Option<Mbuf> {
        let frame = self.allocator.allocate();
        if frame.is_none()
            && let Some(port) = self.ports.get_mut(usize::from(port))
        {
            port.counters.tx_no_buffer += 1;
        }
        frame
    }

    #[inline]
    fn append<'f>(&mut self, frame: &'f mut Mbuf, wanted: usize) -> Option<&'f mut [u8]> {
        frame.append(wanted, || self.allocator.allocate())
    }

    #[inline(always)]
    fn allocate_with(&mut self, port: u16, wanted: usize) -> Option<Mbuf> {
        let mut frame = self.allocate(port)?;
        frame.fill_new(&mut |_| wanted);
        Some(frame)
    }

    fn free(&mut self, frames: &mut Vec<Mbuf>) {
        Mbuf::free_all(frames);
    }

    fn set_groups(&mut self, port: u16, groups: impl Iterator<Item = IpAddr>) {
        let port = &self.ports[usize::from(port)];
        port.device.set_groups(port.spec.vlan, groups);
    }

    #[inline]
    fn room(&mut self, port: u16) -> usize {
        TX_ROOM.saturating_sub(self.ports[usize::from(port)].waiting())
    }

    #[inline(always)]
    fn send(&mut self, index: u16, frame: Mbuf) {
        let Some(port) = self.ports.get_mut(usize::from(index)) else {
            return self.send_to_tap(index, frame);
        };
        if port.unsent.len() == TX_LIMIT && !(port.transmit() && port.unsent.len() < TX_LIMIT) {
            port.counters.tx_queue_full += 1;
            return;
        }
        port.unsent_bytes += frame.packet_len() as u64;
        port.unsent.push(frame);
        if port.unsent.len() == port.act_at {
            match port.trunk {
                None => _ = port.transmit(),
                Some(_) => self.for_trunks.push_back(index),
            }
        }
    }

    #[inline]
    fn send_all(&mut self, index: u16, frames: &mut Vec<Mbuf>, mut bytes: u64) {
        debug_assert_eq!(bytes, total_bytes(frames));
        let port = &mut self.ports[usize::from(index)];
        if frames.len() >= TX_BATCH && port.can_send_at_once() {
            let taken = port.queues[0].send(frames);
            bytes = port.counters.count_sent(taken, bytes, frames);
        }
        if !frames.is_empty() {
            self.queue_all(index, frames, bytes);
        }
    }
}
