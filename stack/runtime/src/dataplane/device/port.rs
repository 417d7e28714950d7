//! One lcore's share of a port: its queues, its counters, and the frames that wait to be sent.

use std::sync::Arc;
use std::time::Duration;

use fastsock_dpdk::{Mbuf, Port, Queue};
use fastsock_protocols::boundary::device::total_bytes;
use fastsock_protocols::demux::rss;
use fastsock_protocols::host_config::Mac;
use fastsock_protocols::util::time::Instant;

use super::trunk::Vlans;
use crate::config::{Link, PortSpec};
use crate::dataplane::mailboxes::{EgressPort, Mailboxes};
use crate::dataplane::port_hooks::PortHooks;

/// The number of frames that TCP may queue in a turn. It is small enough for them to stay in the L2
/// cache until they are received.
pub(super) const TX_ROOM: usize = 256;
/// Frames that cannot wait, such as resets and ARP replies, may queue beyond `TX_ROOM`.
pub(super) const TX_LIMIT: usize = 1024;
/// Once this many frames are queued, the NIC starts on them while we write more.
pub(super) const TX_BATCH: usize = 64;
/// After this long without progress the link is taken to be down, and the queued frames are
/// dropped.
const TX_STALL_TIMEOUT: Duration = Duration::from_secs(1);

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
    pub(super) fn count_sent(&mut self, taken: usize, bytes: u64, left: &[Mbuf]) -> u64 {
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
    pub(super) unsent: Vec<Mbuf>,
    /// The length of `unsent` at which `send` has more to do. One comparison so serves all kinds
    /// of port.
    pub(super) act_at: usize,
    /// The number of frames at the front of `unsent` that have already been through the hooks.
    pub(super) past_hooks: usize,
    pub(super) unsent_bytes: u64,
    stuck_since: Option<Instant>,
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
    pub(super) fn waiting(&self) -> usize {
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

    pub(super) fn flush(&mut self, now: Instant) -> bool {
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

    pub(super) fn is_stalled(&self, now: Instant) -> bool {
        self.stuck_since.is_some_and(|since| now - since > TX_STALL_TIMEOUT)
    }

    /// Returns how many frames it has dropped.
    pub(super) fn drop_unsent(&mut self) -> u64 {
        let count = self.unsent.len() as u64;
        Mbuf::free_all(&mut self.unsent);
        (self.past_hooks, self.unsent_bytes, self.stuck_since) = (0, 0, None);
        count
    }

    pub(super) fn apply_hooks(&mut self) {
        self.hooks.on_transmit(&mut self.unsent, self.past_hooks);
        (self.past_hooks, self.unsent_bytes) = (self.unsent.len(), total_bytes(&self.unsent));
    }

    /// Whether frames may go to the port without passing through `unsent`.
    #[inline]
    pub(super) fn can_send_at_once(&self) -> bool {
        self.unsent.is_empty()
            && self.for_other_lcores.is_empty()
            && !self.queues.is_empty()
            && self.hooks.is_inactive()
    }

    pub(super) fn transmit(&mut self) -> bool {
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
