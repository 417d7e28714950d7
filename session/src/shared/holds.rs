//! The table of processes, and which of them hold each session. A session closes when no process or
//! token holds it.
//!
//! Each process has a bitmap of the slots that it holds, and those bitmaps decide. So that the daemon
//! need not search them, each slot also has a *tally*: the number of its holders, and the sum of their
//! indices. A holder is added to the tally before its bit is set and subtracted after the bit is
//! cleared. A process that dies in between leaves the tally too high, which only costs a search.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::limits::{MAX_PROCESSES, MAX_SLOTS};
use super::lock::Owner;
use super::segment::Segment;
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
pub struct Tally(AtomicU64);

impl Tally {
    #[inline]
    fn share_of(process: Owner) -> u64 {
        (process.index() as u64) << 32 | 1
    }

    /// The number of processes that hold the session. It is never too low.
    #[inline]
    pub fn holders(&self) -> u32 {
        self.0.load(SeqCst) as u32
    }
}

impl Segment {
    /// Adds a process to the table in the name of `sponsor`: its parent, or the daemon.
    pub fn add_process(&self, sponsor: Owner) -> Option<Owner> {
        let index = self.process_claims.claim(sponsor)?;
        let process = Owner::new(index, self.process_serial.fetch_add(1, Relaxed));
        self.processes[index].store(process.0, Release);
        Some(process)
    }

    /// Ends a process's life, which lets others take its locks over.
    pub fn mark_dead(&self, process: Owner) {
        self.processes[process.index()].store(0, Release);
    }

    /// The process with this index, which may be dead or not yet written down.
    pub fn process(&self, index: usize) -> Owner {
        let entry = Owner(self.processes[index % MAX_PROCESSES].load(Acquire));
        if entry.index() == index { entry } else { Owner::new(index, 0) }
    }

    #[inline]
    pub fn is_alive(&self, process: Owner) -> bool {
        self.processes[process.index()].load(Acquire) == process.0
    }

    /// Readies the entry of a dead process that holds nothing for the next process.
    pub fn free_process(&self, index: usize) {
        /// The entries that keep their pages, since they will soon be used again.
        const KEPT: usize = 64;
        let holds = self.holds(index);
        holds.used_words.for_each(|word| holds.used_words.remove(word));
        holds.changes_under_way.store(0, Relaxed);
        holds.pid.store(0, Relaxed);
        if index >= KEPT {
            self.discard_holds(index);
        }
        self.process_claims.release(index);
    }

    /// The index of a process that holds the session, trying `likely` first. While the holders are
    /// changing the answer may be `likely` although it holds nothing: whoever changes them last
    /// tells the lcore to look again.
    #[inline]
    pub fn holder(&self, id: SlotId, likely: usize) -> Option<usize> {
        let tally = &self.tally(id)?.0;
        let before = tally.load(SeqCst);
        let first = match before as u32 {
            0 => return None,
            1 => (before >> 32) as usize % MAX_PROCESSES,
            _ => likely,
        };
        let holds = |&index: &usize| self.holds(index).contains(id);
        let search = || self.process_claims.taken().map(|(index, _)| index).find(holds);
        let found = Some(first).filter(holds).or_else(search);
        found.or_else(|| (tally.load(SeqCst) != before).then_some(likely))
    }

    /// Like `holder`, but leaves out `except`, which must be a holder. If neither the tally nor `likely`
    /// gives the answer, it searches only if `may_search` agrees.
    pub fn other_holder(
        &self,
        id: SlotId,
        except: Option<Owner>,
        likely: usize,
        may_search: impl FnOnce() -> bool,
    ) -> Option<usize> {
        let others = self.tally(id)?.0.load(SeqCst).wrapping_sub(except.map_or(0, Tally::share_of));
        let holds = |&index: &usize| {
            except.map(Owner::index) != Some(index) && self.holds(index).contains(id)
        };
        let first = match others as u32 {
            0 => return None,
            1 => (others >> 32) as usize % MAX_PROCESSES,
            _ => likely,
        };
        let all = self.process_claims.taken().map(|(index, _)| index);
        Some(first).filter(holds).or_else(|| may_search().then_some(all)?.find(holds))
    }

    /// Whether any process is opening or closing a session.
    pub fn are_holds_changing(&self) -> bool {
        self.process_claims.taken().any(|(index, _)| self.holds(index).is_changing())
    }

    /// The slots that may have a session with no holder: those that are open, and every odd one that
    /// was ever held.
    pub fn slots_in_use(&self) -> Vec<SlotId> {
        let end = (self.slots_end.load(SeqCst) as usize).min(MAX_SLOTS);
        let mut slots: Vec<_> = (1..end).step_by(2).map(SlotId::new).collect();
        self.opened.for_each(|number| slots.push(SlotId::opened(number)));
        slots
    }
}
