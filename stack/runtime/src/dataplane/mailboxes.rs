//! What lcores send each other: frames that arrived on the wrong lcore, frames for a port on which
//! the sender has no queue, and updates to the neighbour and path caches. The kernel's frames from
//! taps come the same way.
//!
//! The queues are fixed rings, so that a sender is held back when they fill. They wake their lcore
//! through the same [`Doorbell`] as its channels do.

use std::io;
use std::sync::Arc;

use crossbeam::queue::ArrayQueue;
use fastsock_dpdk::Mbuf;
use fastsock_protocols::demux::handoff::Handoff;
use fastsock_protocols::net::CacheUpdate;
use fastsock_session::doorbell::Doorbell;

const MAX_BATCHES: usize = 64;
const FRAMES_PER_BATCH: usize = 64;
/// The number of packet buffers that one mailbox can hold.
pub(crate) const MAILBOX_FRAMES: usize = MAX_BATCHES * FRAMES_PER_BATCH;
const MAX_CACHE_UPDATES: usize = 1024;

/// Every lcore's mailbox, by index.
pub(crate) type Mailboxes = Arc<[Mailbox]>;

pub struct Mailbox {
    tx_batches: ArrayQueue<TxBatch>,
    /// Received frames that belong to this lcore's flows, each with its host's index.
    handoffs: ArrayQueue<(usize, Handoff)>,
    /// Cache updates, each with its host's index. They have their own queue, so that an overload of
    /// frames does not lose neighbours.
    cache_updates: ArrayQueue<(usize, CacheUpdate)>,
    /// The lcore's only doorbell. Its channels for jobs, messages and evictions share it.
    pub doorbell: Arc<Doorbell>,
}

/// Frames that are to leave by a port.
pub struct TxBatch {
    pub egress: EgressPort,
    pub frames: Vec<Mbuf>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct EgressPort {
    pub host: usize,
    pub port: u16,
}

pub(crate) fn mailboxes(lcores: usize) -> io::Result<Mailboxes> {
    let mailbox = |_| {
        Ok(Mailbox {
            tx_batches: ArrayQueue::new(MAX_BATCHES),
            handoffs: ArrayQueue::new(MAX_BATCHES),
            cache_updates: ArrayQueue::new(MAX_CACHE_UPDATES),
            doorbell: Arc::new(Doorbell::new()?),
        })
    };
    (0..lcores).map(mailbox).collect()
}

impl Mailbox {
    /// Queues as many frames for transmission as fit, from the front of `frames`. Returns how many.
    pub fn send_frames(&self, egress: EgressPort, frames: &mut Vec<Mbuf>) -> usize {
        let before = frames.len();
        while !frames.is_empty() && !self.tx_batches.is_full() {
            let share = frames.drain(..frames.len().min(FRAMES_PER_BATCH)).collect();
            if let Err(refused) = self.tx_batches.push(TxBatch { egress, frames: share }) {
                frames.splice(..0, refused.frames);
                break;
            }
        }
        self.doorbell.notify();
        before - frames.len()
    }

    /// Takes all of `frames` if there is room, and returns whether there was.
    pub fn send_handoff(&self, host: usize, frames: &mut Handoff) -> bool {
        let refused = self.handoffs.push((host, std::mem::take(frames))).err();
        self.doorbell.notify();
        refused.map(|(_, refused)| *frames = refused).is_none()
    }

    #[inline]
    pub fn handoffs(&self) -> impl Iterator<Item = (usize, Handoff)> {
        std::iter::from_fn(|| self.handoffs.pop()).take(MAX_BATCHES)
    }

    /// An update that does not fit is lost, and the lcore then asks the neighbour itself.
    pub fn send_cache_update(&self, host: usize, update: CacheUpdate) {
        _ = self.cache_updates.push((host, update));
        self.doorbell.notify();
    }

    /// Yields at most one mailbox's worth, so that a turn always ends.
    #[inline]
    pub fn tx_batches(&self) -> impl Iterator<Item = TxBatch> {
        std::iter::from_fn(|| self.tx_batches.pop()).take(MAX_BATCHES)
    }

    #[inline]
    pub fn cache_updates(&self) -> impl Iterator<Item = (usize, CacheUpdate)> {
        std::iter::from_fn(|| self.cache_updates.pop()).take(MAX_CACHE_UPDATES)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.tx_batches.is_empty() && self.handoffs.is_empty() && self.cache_updates.is_empty()
    }
}
