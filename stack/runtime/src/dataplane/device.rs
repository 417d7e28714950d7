//! A host's DPDK ports as its [`Device`], with a software transmit queue in front of each port.

mod port;
pub(crate) mod trunk;

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Arc;

use fastsock_dpdk::{Allocator, Mbuf, Pool, Queue};
use fastsock_protocols::boundary::device::{Device, total_bytes};
use fastsock_protocols::util::time::Instant;

pub(crate) use self::port::{DevicePort, Relay};
use self::port::{TX_BATCH, TX_LIMIT, TX_ROOM};
use super::tap::PortTap;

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
