//! Receiving and sending bursts.

#![allow(unsafe_code)]

mod impaired;
mod packet_ring;

use std::sync::Arc;

use dpdk_sys as sys;

use self::impaired::InFlight;
use self::packet_ring::PacketRing;
use crate::disconnect::{Caller, MemifGuard};
use crate::drivers::Peer;
use crate::running::RunningPort;
use crate::{Features, Mbuf};

/// The most frames to ask of a card in one call. The vector paths of i40e and iavf refill only this
/// many descriptors in a call, however many frames they return, so larger calls empty the ring.
const CARD_BURST: usize = 32;
/// Frames are prepared this many at a time, so that few are prepared in vain when the ring is full.
const PREPARE_BURST: usize = 64;

/// What keeps a queue out of its driver while the rings are gone.
#[derive(Debug)]
enum Guard {
    None,
    Memif(MemifGuard),
    Reset(Caller),
}

/// One of a port's pairs of receive and transmit queues.
#[derive(Debug)]
pub struct Queue {
    pub(crate) port: u16,
    pub(crate) index: u16,
    pub(crate) features: Features,
    /// Declared before `running`, so that it is unmapped before the port closes.
    packet_ring: Option<Box<PacketRing>>,
    pub(crate) running: Arc<RunningPort>,
    pub(crate) in_flight: Option<Box<InFlight>>,
    guard: Guard,
    /// The most frames to ask for in one call.
    rx_burst: usize,
    uses_offloads: bool,
    refused: u64,
}

impl Queue {
    pub(crate) fn new(running: &Arc<RunningPort>, index: u16, features: Features) -> Self {
        let (port, running) = (running.id, running.clone());
        let (guard, rx_burst) = match running.quirks {
            quirks if !quirks.is_software => (Guard::Reset(Caller::new()), CARD_BURST),
            quirks if quirks.peer == Peer::Memif => {
                (Guard::Memif(MemifGuard::new(port)), usize::MAX)
            }
            _ => (Guard::None, usize::MAX),
        };
        let uses_offloads = features.tx.ipv4.has_checksum() || features.tx.ipv6.has_checksum();
        Self {
            port,
            index,
            features,
            packet_ring: None,
            running,
            in_flight: None,
            guard,
            rx_burst,
            uses_offloads,
            refused: 0,
        }
    }

    pub(crate) fn watch(&mut self, ring: &sys::fs_packet_ring) {
        self.packet_ring = PacketRing::map(ring).map(Box::new);
    }

    /// Receives waiting packets until `burst` is at its capacity.
    #[inline]
    pub fn receive(&mut self, burst: &mut Vec<Mbuf>) {
        self.receive_up_to(burst.capacity(), burst);
    }

    /// Receives waiting packets until `burst` has `most`, or is at its capacity.
    #[inline]
    pub fn receive_up_to(&mut self, most: usize, burst: &mut Vec<Mbuf>) {
        let most = most.min(burst.capacity());
        while burst.len() < most && self.receive_once(most - burst.len(), burst) >= CARD_BURST {}
    }

    #[inline(always)]
    fn receive_once(&mut self, most: usize, burst: &mut Vec<Mbuf>) -> usize {
        let spare = &mut burst.spare_capacity_mut()[..most];
        let (slots, room) = (spare.as_mut_ptr().cast(), clamp(spare.len().min(self.rx_burst)));
        // SAFETY: `&mut self` makes this the queue's only user. `Mbuf` is a transparent pointer,
        // and DPDK fills `count` slots with mbufs that are ours alone.
        unsafe {
            let count = self.burst(|port, index| sys::fs_rx_burst(port, index, slots, room));
            burst.set_len(burst.len() + usize::from(count));
            count.into()
        }
    }

    /// Sends from the front of `packets`, and leaves there those that the port has no room for.
    /// Returns how many it took. A packet whose offloads the driver rejects is dropped and counted.
    #[inline]
    pub fn send(&mut self, packets: &mut Vec<Mbuf>) -> usize {
        if self.in_flight.is_some() {
            self.send_impaired(packets).0
        } else if self.uses_offloads {
            self.prepare_and_send(packets)
        } else if self.packet_ring.is_some() {
            self.send_by_ring(packets)
        } else {
            self.send_at_most(usize::MAX, packets)
        }
    }

    fn send_by_ring(&mut self, packets: &mut Vec<Mbuf>) -> usize {
        let Some(mut ring) = self.packet_ring.take() else { return 0 };
        let taken = ring.send(|most| self.send_at_most(most, packets));
        self.packet_ring = Some(ring);
        taken
    }

    /// Moves on the frames that [`Self::send`] has taken and could not yet pass on. The queue's owner
    /// must call it at each turn. Returns whether any reached the far end of an impaired cable.
    #[inline]
    pub fn advance(&mut self) -> bool {
        if let Some(ring) = &mut self.packet_ring {
            ring.retry();
        }
        self.in_flight.is_some() && self.send_impaired(&mut Vec::new()).1
    }

    #[inline(always)]
    fn send_at_most(&mut self, most: usize, packets: &mut Vec<Mbuf>) -> usize {
        let (slots, count) = (packets.as_mut_ptr().cast(), clamp(packets.len().min(most)));
        // SAFETY: the queue has one user, and the slots hold `count` mbufs. The port now owns the
        // first `taken`, which we forget.
        let send = |port, index| unsafe { sys::fs_tx_burst(port, index, slots, count) };
        let taken = usize::from(self.burst(send));
        forget_first(taken, packets);
        taken
    }

    fn prepare_and_send(&mut self, packets: &mut Vec<Mbuf>) -> usize {
        let (mut taken, mut is_next_refused) = (0, false);
        for chunk in packets.chunks_mut(PREPARE_BURST) {
            let (slots, count) = (chunk.as_mut_ptr().cast(), chunk.len() as u16);
            // SAFETY: the queue has one user, and the slots hold `count` mbufs. The port now owns
            // the first `sent`, which we forget below.
            let sent = self.burst(|port, index| unsafe {
                let good = sys::fs_tx_prepare(port, index, slots, count);
                let sent = sys::fs_tx_burst(port, index, slots, good);
                is_next_refused = sent == good && good < count;
                sent
            });
            taken += usize::from(sent);
            if sent < count {
                break;
            }
        }
        forget_first(taken, packets);
        if is_next_refused {
            packets.remove(0);
            self.refused += 1;
        }
        taken + usize::from(is_next_refused)
    }

    #[inline(always)]
    fn burst(&mut self, call: impl FnOnce(u16, u16) -> u16) -> u16 {
        let call = || call(self.port, self.index);
        match &mut self.guard {
            Guard::None => call(),
            Guard::Memif(guard) => guard.burst(call),
            Guard::Reset(caller) => {
                caller.call(|| if self.running.is_resetting() { 0 } else { call() })
            }
        }
    }

    /// How many packets the driver has rejected.
    pub fn refused(&self) -> u64 {
        self.refused
    }

    /// How many packets were dropped because the kernel's interface kept refusing them.
    pub fn discarded(&self) -> u64 {
        self.packet_ring.as_ref().map_or(0, |ring| ring.discarded)
    }
}

/// Removes the packets that the port has taken, without freeing them.
#[inline(always)]
fn forget_first(count: usize, packets: &mut Vec<Mbuf>) {
    if count == packets.len() {
        // SAFETY: no element is left to be initialised.
        unsafe { packets.set_len(0) }
    } else {
        packets.drain(..count).for_each(std::mem::forget);
    }
}

fn clamp(count: usize) -> u16 {
    count.try_into().unwrap_or(u16::MAX)
}
