//! A virtual cable: two `net_ring` ports, each receiving what the other sends.

#![allow(unsafe_code)]

use std::time::{Duration, Instant};

use dpdk_sys as sys;

use crate::pool::unique_name;
use crate::{CableDrops, Eal, Error, Impairments, Mbuf, Queue, Shaper, UnstartedPort, eal, log};

/// Packets in flight each way, plus one.
const RING_SLOTS: u32 = 1024;
/// How many frames go from a shaper to its ring at a time.
const HANDOVER: usize = 64;
const ANY_NUMA_NODE: i32 = -1;

impl UnstartedPort {
    /// The most pairs of queues that a cable can have: `net_ring`'s limit.
    pub const CABLE_QUEUES: u16 = 16;

    /// The two ends of a new cable. Each queue receives what the far end's of its number sends.
    pub fn cable(_: Eal, queues: u16) -> Result<[Self; 2], Error> {
        log::forget();
        let rings = || (0..queues).map(|_| ring()).collect::<Result<Vec<_>, _>>();
        let (there, back) = (rings()?, rings()?);
        Ok([end(&back, &there)?, end(&there, &back)?])
    }
}

/// What an impaired cable's end has sent, and the far end's ring has not yet been given.
#[derive(Debug)]
pub(crate) struct InFlight {
    shaper: Shaper<Mbuf>,
    arrived: Vec<Mbuf>,
    origin: Instant,
}

impl InFlight {
    fn now(&self) -> u64 {
        self.origin.elapsed().as_nanos() as u64
    }
}

impl Queue {
    /// Impairs what this queue sends. Its owner must then call [`Queue::advance`] at each turn.
    pub fn impair(&mut self, impairments: Impairments) {
        self.in_flight = (impairments != Impairments::default()).then(|| {
            let shaper = Shaper::new(impairments, fastrand::u64(..));
            Box::new(InFlight { shaper, arrived: Vec::new(), origin: Instant::now() })
        });
    }

    /// In bit/s, if it sends on a cable that has one.
    pub fn cable_rate(&self) -> Option<u64> {
        self.in_flight.as_ref()?.shaper.rate()
    }

    /// Hands the far end the frames that are due. Returns whether there were any.
    #[inline]
    pub fn advance(&mut self) -> bool {
        self.in_flight.is_some() && self.send_impaired(&mut Vec::new()).1
    }

    /// How soon [`Queue::advance`] has work.
    pub fn next_arrival(&self) -> Option<Duration> {
        let line = self.in_flight.as_ref()?;
        let due = if line.arrived.is_empty() { line.shaper.next_arrival()? } else { 0 };
        Some(Duration::from_nanos(due.saturating_sub(line.now())))
    }

    pub fn cable_drops(&self) -> CableDrops {
        self.in_flight.as_ref().map(|line| line.shaper.drops).unwrap_or_default()
    }

    /// Returns how many of `packets` it took, and whether any frame arrived.
    pub(crate) fn send_impaired(&mut self, packets: &mut Vec<Mbuf>) -> (usize, bool) {
        let Some(mut line) = self.in_flight.take() else { return (0, false) };
        let now = line.now();
        let taken = line.shaper.accept(now, packets, Mbuf::packet_len);
        let mut any_arrived = false;
        loop {
            let room = HANDOVER - line.arrived.len();
            line.arrived.extend(std::iter::from_fn(|| line.shaper.deliver(now)).take(room));
            if line.arrived.is_empty() || self.send(&mut line.arrived) == 0 {
                break;
            }
            any_arrived = true;
        }
        self.in_flight = Some(line);
        (taken, any_arrived)
    }
}

fn ring() -> Result<*mut sys::rte_ring, Error> {
    // Each ring has one `Queue` at either end, and a queue has one owner.
    let (name, flags) = (unique_name("wire"), sys::RING_F_SP_ENQ | sys::RING_F_SC_DEQ);
    // SAFETY: the EAL is running, and the name is a C string.
    let ring = unsafe { sys::rte_ring_create(name.as_ptr(), RING_SLOTS, ANY_NUMA_NODE, flags) };
    if ring.is_null() { Err(failure()) } else { Ok(ring) }
}

fn end(rx: &[*mut sys::rte_ring], tx: &[*mut sys::rte_ring]) -> Result<UnstartedPort, Error> {
    let (name, count, node) = (unique_name("cable"), rx.len() as u32, ANY_NUMA_NODE as u32);
    // SAFETY: both lists have `count` rings, which are live and never freed.
    let id = unsafe {
        sys::rte_eth_from_rings(name.as_ptr(), rx.as_ptr(), count, tx.as_ptr(), count, node)
    };
    u16::try_from(id).map(|id| UnstartedPort { id, device: None }).map_err(|_| failure())
}

fn failure() -> Error {
    Error::unexplained("cannot make a cable", eal::errno())
}
