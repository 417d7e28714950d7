//! What lcores send each other: frames that came to the wrong one, frames for a queue that the
//! sender lacks, and neighbours' addresses.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering, fence};

use crossbeam::queue::ArrayQueue;
use fastsock_dpdk::Mbuf;
use fastsock_protocols::demux::handoff::Handoff;
use fastsock_protocols::net::CacheUpdate;
use rustix::event::{EventfdFlags, eventfd};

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
    asleep: AtomicBool,
    doorbell: OwnedFd,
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
            asleep: AtomicBool::new(false),
            doorbell: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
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
        self.wake();
        before - frames.len()
    }

    /// Takes all of `frames` if there is room, and returns whether there was.
    pub fn hand(&self, host: usize, frames: &mut Handoff) -> bool {
        let refused = self.handoffs.push((host, std::mem::take(frames))).err();
        self.wake();
        refused.map(|(_, refused)| *frames = refused).is_none()
    }

    #[inline]
    pub fn handoffs(&self) -> impl Iterator<Item = (usize, Handoff)> {
        std::iter::from_fn(|| self.handoffs.pop()).take(PARCELS)
    }

    /// A lesson that does not fit is lost, and its neighbour is asked again.
    pub fn teach(&self, host: usize, update: CacheUpdate) {
        _ = self.cache_updates.push((host, update));
        self.wake();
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

    /// Returns whether the owner may sleep until the doorbell rings. Call `woke` either way.
    pub fn prepare_sleep(&self) -> bool {
        self.asleep.store(true, Ordering::Relaxed);
        // Pairs with the fence in `wake`: we see the mail, or its sender sees the flag.
        fence(Ordering::SeqCst);
        self.is_empty()
    }

    pub fn woke(&self) {
        self.asleep.store(false, Ordering::Relaxed);
    }

    pub fn doorbell(&self) -> BorrowedFd<'_> {
        self.doorbell.as_fd()
    }

    pub fn ring(&self) {
        _ = rustix::io::write(&self.doorbell, &1u64.to_ne_bytes());
    }

    fn wake(&self) {
        fence(Ordering::SeqCst);
        if self.asleep.load(Ordering::Relaxed) && self.asleep.swap(false, Ordering::Relaxed) {
            self.ring();
        }
    }
}
