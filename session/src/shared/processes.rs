//! The table of processes, and finding those that [hold](super::holds) a session.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::holds::Tally;
use super::limits::{MAX_PROCESSES, MAX_SLOTS};
use super::lock::Owner;
use super::segment::Segment;
use super::slot_id::SlotId;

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
        self.holds(index).reset();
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
