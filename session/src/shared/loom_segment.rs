//! The segment that loom builds use in place of `segment.rs`.
//!
//! Loom's atomics cannot lie in mapped memory, and a real segment has millions of them. This one
//! has only what the FIFO, the pools and the lock need, for two slots. A model uses one direction
//! at a time, so the two directions are the same queues.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;

use super::fifo::{CHUNK_STRIDE, Fifo, ProducerWords, Span};
use super::limits::CHUNKS;
use super::lock::Lock;
use super::shared_pool::SharedPool;
use super::slot_id::SlotId;
use crate::sync::{AtomicU32, AtomicU64};

#[derive(Default)]
pub struct Segment {
    pub send_pool: SharedPool,
    slots: [Slot; 2],
    links: [AtomicU32; CHUNKS],
    data: ChunkData,
}

#[derive(Default)]
struct Slot {
    producer: ProducerWords,
    head: AtomicU64,
    send_lock: Lock,
}

/// Gives the chunks their addresses. Loom cannot see raw copies, so a model leaves these bytes alone
/// and keeps its payload in loom's cells, which it finds with [`Segment::locate`].
struct ChunkData(*mut [MaybeUninit<u8>]);

impl Default for ChunkData {
    fn default() -> Self {
        Self(Box::into_raw(Box::new_uninit_slice(CHUNKS * CHUNK_STRIDE)))
    }
}

impl Drop for ChunkData {
    fn drop(&mut self) {
        // SAFETY: the pointer came from a box, and all that points into it borrows the segment.
        drop(unsafe { Box::from_raw(self.0) });
    }
}

impl Segment {
    pub fn send_lock(&self, id: SlotId) -> &Lock {
        &self.slot(id).send_lock
    }

    pub fn send_fifo(&self, id: SlotId) -> Fifo<'_> {
        let slot = self.slot(id);
        // SAFETY: `data` has `CHUNKS` strides that no reference covers, and lives as long as `self`.
        unsafe { Fifo::new(&slot.producer, &slot.head, &self.links, self.data.0.cast()) }
    }

    pub fn receive_fifo(&self, id: SlotId) -> Fifo<'_> {
        self.send_fifo(id)
    }

    /// The chunk that `span` lies in, and the offset in that chunk at which it starts.
    pub fn locate(&self, span: Span) -> (usize, usize) {
        let offset = span.raw().0.addr() - self.data.0.addr();
        (offset / CHUNK_STRIDE, offset % CHUNK_STRIDE)
    }

    /// A sweep can mistake a free chunk's link for a slot. As in a real segment, any number will do.
    fn slot(&self, id: SlotId) -> &Slot {
        &self.slots[id.index() % self.slots.len()]
    }
}
