//! A host's DPDK ports as its [`Device`], with a transmit queue before each.

use std::sync::Arc;
use std::time::Duration;

use fastsock_dpdk::{Allocator, Mbuf, Pool, Port, Queue, RSS};
use fastsock_protocols::boundary::device::Device;
use fastsock_protocols::demux::rss;
use fastsock_protocols::util::time::Instant;

use super::mailboxes::{Label, Mailboxes};
use super::port_hooks::PortHooks;
use crate::config::{Link, PortSpec};

/// How many frames TCP may queue in a turn. So few stay in the L2 cache until they are received.
const TX_ROOM: usize = 256;
/// Frames that cannot wait, such as resets and ARP replies, may queue beyond `TX_ROOM`.
const TX_LIMIT: usize = 1024;
/// A device starts on this many frames while we write more.
const TX_BATCH: usize = 64;
/// After this long without progress the link is down, and its queue is stale.
const TX_PATIENCE: Duration = Duration::from_secs(1);
/// Vector drivers return no more than this in a call.
const DRIVER_BURST: usize = 32;

const _: () = assert!(RSS.0 == rss::KEY_WORD && RSS.1 == rss::TABLE);

pub struct DpdkDevice {
    pub ports: Vec<DevicePort>,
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

/// The lcore that sends for one that has no queue on a port.
pub struct Relay {
    pub mailboxes: Mailboxes,
    pub lcore: usize,
    pub label: Label,
}

/// One lcore's share of a port.
pub struct DevicePort {
    pub spec: PortSpec,
    pub device: Arc<Port>,
    /// It receives from all, and sends on the first.
    pub queues: Vec<Queue>,
    /// For a tap, the port that the kernel's frames leave by.
    pub beside: Option<u16>,
    pub(crate) hooks: PortHooks,
    relay: Relay,
    /// On a cable with several queues, the frames whose hash names another lcore's, by lcore.
    strays: Vec<Vec<Mbuf>>,
    pub counters: PortCounters,
    unsent: Vec<Mbuf>,
    /// How many of those, from the front, the edge has let out.
    past_edge: usize,
    unsent_bytes: u64,
    stuck_since: Option<Instant>,
}

impl DpdkDevice {
    pub fn new(pool: Pool) -> Self {
        Self { ports: Vec::new(), allocator: pool.allocator() }
    }

    /// Offers each port its queued frames. Returns whether any took some.
    pub fn flush(&mut self, now: Instant) -> bool {
        self.ports.iter_mut().fold(false, |sent, port| {
            port.flush(now) | port.queues.first_mut().is_some_and(Queue::advance) | sent
        })
    }

    /// When a frame next reaches the far end of an impaired cable.
    pub fn next_arrival(&self, now: Instant) -> Option<Instant> {
        let arrivals = self.ports.iter().filter_map(|port| port.queues.first()?.next_arrival());
        arrivals.min().map(|wait| now + wait)
    }

    /// Whether a port has refused frames that still wait for it.
    pub fn is_blocked(&self) -> bool {
        self.ports.iter().any(|port| port.waiting() > 0)
    }
}

impl DevicePort {
    pub fn new(spec: PortSpec, device: Arc<Port>, relay: Relay) -> Self {
        Self {
            hooks: PortHooks::new(spec.vlan),
            beside: None,
            spec,
            device,
            queues: Vec::new(),
            relay,
            strays: Vec::new(),
            counters: PortCounters::default(),
            unsent: Vec::with_capacity(TX_LIMIT),
            past_edge: 0,
            unsent_bytes: 0,
            stuck_since: None,
        }
    }

    /// Makes a cable do a NIC's receive side scaling. The sender does it, by giving each frame to
    /// the lcore that has both ends of its queue.
    pub fn hash_over(&mut self, queues: usize) {
        self.strays.resize_with(queues, Vec::new);
    }

    #[inline]
    fn waiting(&self) -> usize {
        self.unsent.len() + self.strays.iter().map(Vec::len).sum::<usize>()
    }

    /// Both ends of a cable's queue are on one lcore, so nothing comes over it while that sleeps.
    pub fn is_cable(&self) -> bool {
        matches!(self.spec.link, Link::Cable(_))
    }

    /// Fills the empty `burst`, as far as frames are waiting. Returns how many came, of which the
    /// edge may have dropped some.
    pub fn receive(&mut self, queue: usize, burst: &mut Vec<Mbuf>) -> usize {
        loop {
            let before = burst.len();
            self.queues[queue].receive(burst);
            if burst.len() - before < DRIVER_BURST || burst.len() == burst.capacity() {
                break;
            }
        }
        let count = burst.len();
        self.counters.rx_packets += count as u64;
        self.counters.rx_bytes += total_bytes(burst);
        if count > 0 && !self.hooks.is_plain() {
            self.hooks.let_in(burst);
        }
        count
    }

    fn flush(&mut self, now: Instant) -> bool {
        if self.waiting() == 0 {
            return false;
        }
        let progressed = self.transmit();
        if !progressed && now - *self.stuck_since.get_or_insert(now) > TX_PATIENCE {
            self.counters.tx_stalled += self.unsent.len() as u64;
            Mbuf::free_all(&mut self.unsent);
            (self.past_edge, self.unsent_bytes, self.stuck_since) = (0, 0, None);
        }
        progressed
    }

    fn transmit(&mut self) -> bool {
        let has_passed = !self.strays.is_empty() && self.pass_strays();
        let Some(queue) = self.queues.first_mut() else { return self.pass_to_relay() };
        if !self.hooks.is_plain() {
            self.hooks.let_out(&mut self.unsent, self.past_edge);
            (self.past_edge, self.unsent_bytes) = (self.unsent.len(), total_bytes(&self.unsent));
            if self.unsent.is_empty() {
                self.stuck_since = None;
                return true;
            }
        }
        let taken = queue.send(&mut self.unsent);
        self.past_edge = self.past_edge.saturating_sub(taken);
        if taken > 0 {
            let left = total_bytes(&self.unsent);
            self.counters.tx_packets += taken as u64;
            self.counters.tx_bytes += self.unsent_bytes - left;
            (self.unsent_bytes, self.stuck_since) = (left, None);
        }
        taken > 0 || has_passed
    }

    /// Returns whether another lcore took any.
    fn pass_strays(&mut self) -> bool {
        let (Relay { mailboxes, lcore: own, label }, queues) = (&self.relay, self.strays.len());
        let queue_of = |frame: &Mbuf| rss::queue_of(frame.head(), queues);
        for frame in self.unsent.extract_if(self.past_edge.., |frame| queue_of(frame) != *own) {
            self.unsent_bytes -= frame.packet_len() as u64;
            match &mut self.strays[queue_of(&frame)] {
                full if full.len() == TX_LIMIT => self.counters.tx_queue_full += 1,
                waiting => waiting.push(frame),
            }
        }
        let waiting =
            mailboxes.iter().zip(&mut self.strays).filter(|(_, frames)| !frames.is_empty());
        waiting.map(|(mailbox, frames)| mailbox.post(*label, frames)).sum::<usize>() > 0
    }

    /// The lcore that sends them counts them.
    fn pass_to_relay(&mut self) -> bool {
        let Relay { mailboxes, lcore, label } = &self.relay;
        let progressed = mailboxes[*lcore].post(*label, &mut self.unsent) > 0;
        if progressed {
            (self.unsent_bytes, self.stuck_since) = (total_bytes(&self.unsent), None);
        }
        progressed
    }
}

fn total_bytes(frames: &[Mbuf]) -> u64 {
    frames.iter().map(|frame| frame.packet_len() as u64).sum()
}

impl Device for DpdkDevice {
    type Frame = Mbuf;

    #[inline]
    fn allocate(&mut self, port: u16) -> Option<Mbuf> {
        let frame = self.allocator.allocate();
        if frame.is_none() {
            self.ports[usize::from(port)].counters.tx_no_buffer += 1;
        }
        frame
    }

    #[inline]
    fn append<'f>(&mut self, frame: &'f mut Mbuf, wanted: usize) -> Option<&'f mut [u8]> {
        frame.append(wanted, || self.allocator.allocate())
    }

    fn free(&mut self, frames: &mut Vec<Mbuf>) {
        Mbuf::free_all(frames);
    }

    #[inline]
    fn room(&mut self, port: u16) -> usize {
        TX_ROOM.saturating_sub(self.ports[usize::from(port)].waiting())
    }

    #[inline]
    fn send(&mut self, port: u16, frame: Mbuf) {
        let port = &mut self.ports[usize::from(port)];
        if port.unsent.len() == TX_LIMIT && !(port.transmit() && port.unsent.len() < TX_LIMIT) {
            port.counters.tx_queue_full += 1;
            return;
        }
        port.unsent_bytes += frame.packet_len() as u64;
        port.unsent.push(frame);
        if port.unsent.len() == TX_BATCH && !port.is_cable() {
            port.transmit();
        }
    }

    #[inline]
    fn send_all(&mut self, port: u16, frames: &mut Vec<Mbuf>) {
        let port = &mut self.ports[usize::from(port)];
        if port.unsent.len() + frames.len() > TX_LIMIT {
            port.transmit();
            let room = frames.len().min(TX_LIMIT - port.unsent.len());
            port.counters.tx_queue_full += (frames.len() - room) as u64;
            frames.truncate(room);
        }
        port.unsent_bytes += total_bytes(frames);
        port.unsent.append(frames);
        if port.unsent.len() >= TX_BATCH {
            port.transmit();
        }
    }
}
