//! Which processes hold each session. A session closes when no process or
//! token holds it.
//!
//! Each process has a bitmap of the slots that it holds, and those bitmaps decide. So that the daemon
//! need not search them, each slot also has a *tally*: the number of its holders, and the sum of their
//! indices. A holder is added to the tally before its bit is set and subtracted after the bit is
//! cleared. A process that dies in between leaves the tally too high, which only costs a search.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::limits::MAX_SLOTS;
use super::lock::Owner;
use super::slot_id::SlotId;
use crate::wake::Mask;

/// What one process holds. Its parent fills it in at a fork, and the daemon clears it at its death.
#[repr(C, align(4096))]
pub struct Holds {
    /// The process writes this itself, so it is for display only.
    pub pid: AtomicU32,
    /// The number of threads that are opening or closing a session. If the process dies
    /// with any, its bitmap may omit a session that it should have closed.
    changes_under_way: AtomicU32,
    /// The words of `slots` that have had a member.
    used_words: Mask<{ MAX_SLOTS / 64 / 64 }>,
    slots: Mask<{ MAX_SLOTS / 64 }>,
}

/// Counts a change as under way until it is dropped.
pub struct HoldChange<'a>(&'a Holds);

impl Drop for HoldChange<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.changes_under_way.fetch_sub(1, SeqCst);
    }
}

impl Holds {
    #[inline]
    pub fn begin_change(&self) -> HoldChange<'_> {
        self.changes_under_way.fetch_add(1, SeqCst);
        HoldChange(self)
    }

    /// Readies a bitmap that has no members for another process.
    pub(super) fn reset(&self) {
        self.used_words.for_each(|word| self.used_words.remove(word));
        self.changes_under_way.store(0, Relaxed);
        self.pid.store(0, Relaxed);
    }

    pub fn is_changing(&self) -> bool {
        self.changes_under_way.load(SeqCst) != 0
    }

    #[inline]
    pub fn contains(&self, id: SlotId) -> bool {
        self.used_words.contains(id.index() / 64) && self.slots.contains(id.index())
    }

    pub fn for_each(&self, mut visit: impl FnMut(SlotId)) {
        self.used_words
            .for_each(|word| self.slots.in_word(word).map(SlotId::new).for_each(&mut visit));
    }

    /// Makes `process`, whose bitmap this is, a holder of the session that has this tally.
    #[inline]
    pub fn add(&self, process: Owner, id: SlotId, tally: &Tally) {
        if !self.contains(id) {
            self.used_words.insert_if_absent(id.index() / 64);
            tally.0.fetch_add(Tally::share_of(process), SeqCst);
            if !self.slots.insert(id.index()) {
                tally.0.fetch_sub(Tally::share_of(process), SeqCst);
            }
        }
    }

    /// Returns whether that has left the session without a holder for certain.
    #[inline]
    pub fn remove(&self, process: Owner, id: SlotId, tally: &Tally) -> bool {
        self.slots.take(id.index())
            && tally.0.fetch_sub(Tally::share_of(process), SeqCst) as u32 == 1
    }
}

/// The low half counts a session's holders. The high half adds up their indices.
#[repr(transparent)]
pub struct Tally(pub(super) AtomicU64);

impl Tally {
    #[inline]
    pub(super) fn share_of(process: Owner) -> u64 {
        (process.index() as u64) << 32 | 1
    }

    /// The number of processes that hold the session. It is never too low.
    #[inline]
    pub fn holders(&self) -> u32 {
        self.0.load(SeqCst) as u32
    }
}
