//! The state of the application's chunk pool: a lock-free stack of free chunks, which lies in the
//! segment because the application's threads and forks all use it.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::limits::CHUNKS;
use crate::sync::{AtomicU32, AtomicU64};

/// The pool of chunks for send queues. The daemon sets its limit and reads how full it is, but
/// never takes or returns a chunk.
#[cfg_attr(loom, derive(Default))]
#[repr(C, align(64))]
pub struct SharedPool {
    /// The low half is the first free chunk. The high half counts changes, which defeats ABA.
    free: AtomicU64,
    /// The number of chunks that have ever been handed out.
    touched: AtomicU32,
    /// Selects the chunk whose owner the next sweep visits.
    sweep_cursor: AtomicU32,
    /// The number of chunks that the limit forbids, so that zeroed memory means no limit.
    withheld: AtomicU32,
    /// For a free chunk, the next free chunk. For a chunk in use, the slot that owns it.
    next_or_owner: [AtomicU32; CHUNKS],
}

impl SharedPool {
    /// The number of chunks that have ever been handed out, and so take memory.
    pub fn chunks_touched(&self) -> usize {
        (self.touched.load(Relaxed) as usize).min(CHUNKS)
    }

    pub fn has_been_half_full(&self) -> bool {
        self.chunks_touched() > self.limit() / 2
    }

    /// Whether more than half of the pool is certainly in use. The free chunks are not counted, so
    /// the answer is no as long as there is any.
    pub fn is_surely_half_full(&self) -> bool {
        self.has_been_half_full() && self.free.load(Relaxed) as u32 == 0
    }

    pub fn limit_to(&self, chunks: usize) {
        self.withheld.store((CHUNKS - 1).saturating_sub(chunks) as u32, Relaxed);
    }

    #[inline]
    pub(super) fn limit(&self) -> usize {
        (CHUNKS - 1).saturating_sub(self.withheld.load(Relaxed) as usize)
    }

    #[inline]
    pub(super) fn next_or_owner(&self, chunk: u32) -> &AtomicU32 {
        &self.next_or_owner[chunk as usize % CHUNKS]
    }

    /// Goes round the first `touched` chunks, one for each call.
    #[inline]
    pub(super) fn next_to_sweep(&self, touched: usize) -> u32 {
        self.sweep_cursor.fetch_add(1, Relaxed) % touched as u32 + 1
    }

    #[inline]
    pub(super) fn pop(&self) -> Option<u32> {
        self.change_first(|first| (first != 0).then(|| self.next_or_owner(first).load(Relaxed)))
    }

    #[inline]
    pub(super) fn push(&self, chunk: u32) {
        self.change_first(|first| {
            self.next_or_owner(chunk).store(first, Relaxed);
            Some(chunk)
        });
    }

    /// Hands out a chunk that has never been used, if the limit allows.
    #[inline]
    pub(super) fn grow(&self) -> Option<u32> {
        let next = |touched: u32| ((touched as usize) < self.limit()).then(|| touched + 1);
        self.touched.fetch_update(Relaxed, Relaxed, next).ok().and_then(next)
    }

    /// Replaces the first free chunk and returns the old one, unless `new_first` gives `None`.
    fn change_first(&self, new_first: impl Fn(u32) -> Option<u32>) -> Option<u32> {
        let change = |word: u64| {
            new_first(word as u32)
                .map(|first| (word >> 32).wrapping_add(1) << 32 | u64::from(first))
        };
        self.free.fetch_update(AcqRel, Acquire, change).ok().map(|word| word as u32)
    }
}
