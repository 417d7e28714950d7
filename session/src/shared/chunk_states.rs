//! The part of the [chunk pools](super::pool) that lies in the segment.

#[cfg(not(loom))]
use std::ops::Range;
use std::sync::atomic::Ordering::Acquire;

use super::limits::CHUNKS;
use super::lock::Owner;
use super::slot_id::SlotId;
use crate::sync::AtomicU32;
use crate::wake::Mask;

/// The states of a chunk.
pub(super) mod state {
    /// Free, and without memory.
    pub(in crate::shared) const EMPTY: u32 = 0;
    /// Free since before the last call of `discard_unused`.
    pub(in crate::shared) const COLD: u32 = 1;
    pub(in crate::shared) const WARM: u32 = 2;
    pub(in crate::shared) const DISCARDING: u32 = 3;
    /// In a queue. The slot's index is added to this.
    pub(in crate::shared) const OWNED: u32 = 4;
}

/// The state of every chunk in one direction.
#[cfg_attr(loom, derive(Default))]
#[repr(C, align(64))]
pub(super) struct ChunkStates {
    /// Speeds up the search for a free chunk. Only a chunk's owner changes its bit.
    pub taken: Mask<{ CHUNKS.div_ceil(64) }>,
    pub states: [AtomicU32; CHUNKS],
    /// For each chunk, the next in its queue.
    pub links: [AtomicU32; CHUNKS],
}

impl ChunkStates {
    pub(super) fn owner(&self, chunk: usize) -> Option<SlotId> {
        let index = self.states[chunk].load(Acquire).checked_sub(state::OWNED)?;
        Some(SlotId::new(index as usize))
    }

    /// The chunks that are in queues, with their slots.
    #[cfg(not(loom))]
    pub(super) fn owners(&self, chunks: Range<usize>) -> impl Iterator<Item = (usize, SlotId)> {
        let taken = chunks.filter(|&chunk| self.taken.contains(chunk));
        taken.filter_map(|chunk| Some((chunk, self.owner(chunk)?)))
    }
}

/// How full one pool is.
#[cfg_attr(loom, derive(Default))]
#[repr(C, align(64))]
pub(super) struct Usage {
    pub in_use: AtomicU32,
    /// The number of chunks that have memory.
    pub resident: AtomicU32,
    /// The number of the pool's chunks up to the highest that was ever taken.
    pub reach: AtomicU32,
    pub sweep_cursor: AtomicU32,
}

#[derive(Clone, Copy)]
pub(super) enum Direction {
    /// Holds the process that uses the pool, which must lock each queue that it changes.
    Send(Owner),
    Receive,
}
