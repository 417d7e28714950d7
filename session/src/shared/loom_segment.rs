//! The segment that loom builds use in place of `segment.rs`.
//!
//! Loom's atomics cannot lie in mapped memory, and a real segment has millions of them. This one
//! has only what the FIFO, the pools and the lock need, for two slots. A model uses one direction
//! at a time, so the two directions are the same queues.
#![allow(unsafe_code)]

use super::chunk_states::{ChunkStates, Direction, Usage};
use super::fifo::{CHUNK_STRIDE, ChunkTable, Fifo, ProducerWords, Span};
use super::limits::CHUNKS;
use super::lock::{Lock, Owner};
use super::pool::Pool;
use super::slot_id::SlotId;
use super::table::Backing;
use crate::sync::AtomicU64;

pub struct Segment {
    usage: Usage,
    slots: [Slot; 2],
    states: ChunkStates,
    /// Gives the chunks their addresses. Loom cannot see raw copies, so a model leaves these bytes
    /// alone and keeps its payload in loom's cells, which it finds with [`Segment::locate`].
    chunks: ChunkTable,
}

#[derive(Default)]
struct Slot {
    producer: ProducerWords,
    head: AtomicU64,
    send_lock: Lock,
}

impl Default for Segment {
    fn default() -> Self {
        let (usage, slots, states) = Default::default();
        // SAFETY: a chunk may hold any bytes.
        Self { usage, slots, states, chunks: unsafe { ChunkTable::new(Backing::Private) } }
    }
}

impl Segment {
    pub fn send_lock(&self, id: SlotId) -> &Lock {
        &self.slots[id.index()].send_lock
    }

    pub fn fifo(&self, id: SlotId) -> Fifo<'_> {
        let slot = &self.slots[id.index()];
        Fifo::new(&slot.producer, &slot.head, &self.states.links, &self.chunks)
    }

    pub fn send_pool(&self, me: Owner) -> Pool<'_> {
        Pool::new(self, Direction::Send(me), &self.usage, 1..CHUNKS)
    }

    pub fn receive_pool(&self) -> Pool<'_> {
        Pool::new(self, Direction::Receive, &self.usage, 1..CHUNKS)
    }

    /// The chunk that `span` lies in, and the offset in that chunk at which it starts.
    pub fn locate(&self, span: Span) -> (usize, usize) {
        let offset = span.raw().0.addr() - self.chunks.address(0).unwrap().addr().get();
        (offset / CHUNK_STRIDE, offset % CHUNK_STRIDE)
    }

    pub(super) fn is_alive(&self, _process: Owner) -> bool {
        true
    }

    pub(super) fn queue(&self, _: Direction, id: SlotId) -> Option<(Fifo<'_>, &Lock)> {
        Some((self.fifo(id), self.send_lock(id)))
    }

    pub(super) fn chunks(&self, _: Direction) -> (&ChunkStates, &ChunkTable) {
        (&self.states, &self.chunks)
    }
}
