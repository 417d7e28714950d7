//! What lcores send each other: frames that came to the wrong one, frames for a queue that the
//! sender lacks, and neighbours' addresses.

use std::io;
use std::sync::Arc;

use crossbeam::queue::ArrayQueue;
use fastsock_dpdk::Mbuf;
use fastsock_protocols::demux::handoff::Handoff;
use fastsock_protocols::net::CacheUpdate;
use fastsock_session::doorbell::Doorbell;

const PARCELS: usize = 64;
const PARCEL_FRAMES: usize = 64;
/// The buffers that may be in one mailbox.
pub const MAILBOX_FRAMES: usize = PARCELS * PARCEL_FRAMES;
const LESSONS: usize = 1024;

/// Every lcore's mailbox.
pub type Mailboxes = Arc<[Mailbox]>;

pub struct Mailbox {
    tx_batches: ArrayQueue<TxBatch>,
    /// Each with its host.
    handoffs: ArrayQueue<(usize, Handoff)>,
    /// Each with its host. They have their own queue, so that overload does not lose neighbours.
    cache_updates: ArrayQueue<(usize, CacheUpdate)>,
    /// The lcore's only doorbell. Its channels for jobs, messages and evictions share it.
    pub doorbell: Arc<Doorbell>,
}

/// Frames that are to leave by a port.
pub struct TxBatch {
    pub label: Label,
    pub frames: Vec<Mbuf>,
}

#[derive(Clone, Copy)]
pub struct Label {
    pub host: usize,
    pub port: u16,
}

pub fn mailboxes(lcores: usize) -> io::Result<Mailboxes> {
    let mailbox = |_| {
        Ok(Mailbox {
            tx_batches: ArrayQueue::new(PARCELS),
            handoffs: ArrayQueue::new(PARCELS),
            cache_updates: ArrayQueue::new(LESSONS),
            doorbell: Arc::new(Doorbell::new()?),
        })
    };
    (0..lcores).map(mailbox).collect()
}

impl Mailbox {
    /// Takes from the front of `frames` as many as fit, and returns how many.
    pub fn post(&self, label: Label, frames: &mut Vec<Mbuf>) -> usize {
        let before = frames.len();
        while !frames.is_empty() && !self.tx_batches.is_full() {
            let share = frames.drain(..frames.len().min(PARCEL_FRAMES)).collect();
            if let Err(refused) = self.tx_batches.push(TxBatch { label, frames: share }) {
                frames.splice(..0, refused.frames);
                break;
            }
        }
        self.doorbell.notify();
        before - frames.len()
    }

    /// Takes all of `frames` if there is room, and returns whether there was.
    pub fn hand(&self, host: usize, frames: &mut Handoff) -> bool {
        let refused = self.handoffs.push((host, std::mem::take(frames))).err();
        self.doorbell.notify();
        refused.map(|(_, refused)| *frames = refused).is_none()
    }

    #[inline]
    pub fn handoffs(&self) -> impl Iterator<Item = (usize, Handoff)> {
        std::iter::from_fn(|| self.handoffs.pop()).take(PARCELS)
    }

    /// A lesson that does not fit is lost, and its neighbour is asked again.
    pub fn teach(&self, host: usize, update: CacheUpdate) {
        _ = self.cache_updates.push((host, update));
        self.doorbell.notify();
    }

    /// At most one mailbox's worth, so that a turn ends.
    #[inline]
    pub fn tx_batches(&self) -> impl Iterator<Item = TxBatch> {
        std::iter::from_fn(|| self.tx_batches.pop()).take(PARCELS)
    }

    #[inline]
    pub fn cache_updates(&self) -> impl Iterator<Item = (usize, CacheUpdate)> {
        std::iter::from_fn(|| self.cache_updates.pop()).take(LESSONS)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.tx_batches.is_empty() && self.handoffs.is_empty() && self.cache_updates.is_empty()
    }
}
