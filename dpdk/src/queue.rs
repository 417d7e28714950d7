//! Receiving and sending bursts.

#![allow(unsafe_code)]

mod impaired;

use std::sync::Arc;

use dpdk_sys as sys;

use self::impaired::InFlight;
use crate::disconnect::MemifGuard;
use crate::running::RunningPort;
use crate::{Features, Mbuf};

/// One of a port's pairs of receive and transmit queues.
#[derive(Debug)]
pub struct Queue {
    pub(crate) port: u16,
    pub(crate) index: u16,
    pub(crate) features: Features,
    pub(crate) running: Arc<RunningPort>,
    pub(crate) in_flight: Option<Box<InFlight>>,
    memif: Option<MemifGuard>,
    refused: u64,
}

impl Queue {
    pub(crate) fn new(running: &Arc<RunningPort>, index: u16, features: Features) -> Self {
        let (port, running) = (running.id, running.clone());
        let memif = running.is_memif.then(|| MemifGuard::new(port));
        Self { port, index, features, running, in_flight: None, memif, refused: 0 }
    }

    /// Receives waiting packets into the spare capacity of `burst`.
    #[inline]
    pub fn receive(&mut self, burst: &mut Vec<Mbuf>) {
        let spare = burst.spare_capacity_mut();
        let (slots, room) = (spare.as_mut_ptr().cast(), clamp(spare.len()));
        // SAFETY: `&mut self` makes this the queue's only user. `Mbuf` is a transparent pointer,
        // and DPDK fills `count` slots with mbufs that are ours alone.
        unsafe {
            let count = self.burst(|port, index| sys::fs_rx_burst(port, index, slots, room));
            burst.set_len(burst.len() + usize::from(count));
        }
    }

    /// Sends from the front of `packets`, and leaves there those that the port has no room for.
    /// Returns how many it took. A packet whose offloads the driver rejects is dropped and counted.
    pub fn send(&mut self, packets: &mut Vec<Mbuf>) -> usize {
        if self.in_flight.is_some() {
            return self.send_impaired(packets).0;
        }
        let (slots, mut count) = (packets.as_mut_ptr().cast(), clamp(packets.len()));
        if self.features.tx_checksum {
            // SAFETY: the slots hold that many mbufs, which stay ours.
            let good = unsafe { sys::fs_tx_prepare(self.port, self.index, slots, count) };
            if good == 0 && count > 0 {
                packets.remove(0);
                self.refused += 1;
                return 1;
            }
            count = good;
        }
        // SAFETY: the queue has one user, and the slots hold `count` mbufs. The port now owns the
        // first `taken`, which we forget.
        let send = |port, index| unsafe { sys::fs_tx_burst(port, index, slots, count) };
        let taken = usize::from(self.burst(send));
        packets.drain(..taken).for_each(std::mem::forget);
        taken
    }

    #[inline(always)]
    fn burst(&mut self, call: impl FnOnce(u16, u16) -> u16) -> u16 {
        let call = || call(self.port, self.index);
        match &mut self.memif {
            None => call(),
            Some(guard) => guard.burst(call),
        }
    }

    /// How many packets the driver has rejected.
    pub fn refused(&self) -> u64 {
        self.refused
    }
}

fn clamp(count: usize) -> u16 {
    count.try_into().unwrap_or(u16::MAX)
}
