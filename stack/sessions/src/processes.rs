//! The processes of one application, and releasing what a dead one held. The control server does
//! this, so that an lcore hears only of the sessions that have lost their last holder.

use std::cell::Cell;
use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::Ordering::Acquire;

use fastsock_session::Errno;
use fastsock_session::shared::{Owner, Released, Segment, SlotId};
use parking_lot::Mutex;

/// The name of each process's program, by the process's index. Unlike the segment's table, this one
/// cannot be overwritten by a program.
#[derive(Default)]
pub(crate) struct Processes(Mutex<BTreeMap<usize, String>>);

impl Processes {
    /// Takes charge of an entry that [`Segment::add_process`] has made.
    pub(crate) fn register(
        &self,
        segment: &Segment,
        process: Owner,
        program: String,
    ) -> Result<(), Errno> {
        let mut programs = self.0.lock();
        if process.index() == Owner::DAEMON.index() || programs.contains_key(&process.index()) {
            return Err(Errno::PROTO);
        }
        programs.insert(process.index(), program);
        segment.process_claims.transfer(process.index(), process);
        Ok(())
    }

    pub(crate) fn program(&self, index: usize) -> Option<String> {
        self.0.lock().get(&index).cloned()
    }

    pub(crate) fn indices(&self) -> Vec<usize> {
        self.0.lock().keys().copied().collect()
    }

    /// Releases the sessions and event sets of a dead process, and of any children of which it never
    /// told the daemon. The lcores must then be made to look at their inboxes.
    pub(crate) fn reap(&self, segment: &Segment, process: Owner, lcores: usize) {
        // A corrupt table could name thousands of children, or one many times.
        const MAX_UNANNOUNCED: usize = 1024;
        let (mut dead, mut seen) =
            (vec![process], HashSet::from([process.index(), Owner::DAEMON.index()]));
        let (reaper, mut was_changing) =
            (Reaper { segment, lcores, searches: Cell::new(0) }, false);
        self.0.lock().remove(&process.index());
        while let Some(process) = dead.pop() {
            let is_unknown = |&index: &usize| {
                seen.len() < MAX_UNANNOUNCED
                    && !self.0.lock().contains_key(&index)
                    && seen.insert(index)
            };
            let unannounced = segment.process_claims.taken_by(process).filter(is_unknown);
            dead.extend(unannounced.map(|index| segment.process(index)));
            was_changing |= reaper.reap(process);
        }
        if was_changing {
            reaper.find_orphans();
        }
    }
}

struct Reaper<'a> {
    segment: &'a Segment,
    lcores: usize,
    /// How often the processes have been searched for a holder.
    searches: Cell<usize>,
}

impl Reaper<'_> {
    /// Returns whether the process was opening or closing a session.
    fn reap(&self, process: Owner) -> bool {
        let (segment, holds) = (self.segment, self.segment.holds(process.index()));
        segment.mark_dead(process);
        segment
            .event_set_claims
            .taken_by(process)
            .for_each(|set| segment.event_set_claims.release(set));
        let mut other = 0;
        holds.for_each(|id| self.release(process, id, &mut other));
        let was_changing = holds.is_changing();
        segment.free_process(process.index());
        was_changing
    }

    /// Whether a process besides `dead` is known to hold the session. `other` is the last one that was
    /// found, which is usually right. A session for which the answer is wrongly no goes to its lcore,
    /// which checks again.
    fn find_holder(&self, id: SlotId, dead: Option<Owner>, other: &mut usize) -> bool {
        /// A corrupt table could make every search long and futile.
        const MAX_SEARCHES: usize = 1024;
        let may_search = || self.searches.replace(self.searches.get() + 1) < MAX_SEARCHES;
        self.segment
            .other_holder(id, dead, *other, may_search)
            .map(|found| *other = found)
            .is_some()
    }

    /// Does what the process would have done in `close`. If another process holds the session, its slot
    /// is left alone, and so is the lcore.
    fn release(&self, process: Owner, id: SlotId, other: &mut usize) {
        let segment = self.segment;
        let Some(tally) = segment.tally(id) else { return };
        // The generation must be read while the process still holds the session.
        let is_shared = self.find_holder(id, Some(process), other);
        let generation = (!is_shared).then(|| segment.slot(id).stack.generation.load(Acquire));
        segment.holds(process.index()).remove(process, id, tally);
        if let Some(generation) = generation {
            // An accepted session may still be in its accept queue.
            let how = if id.is_accepted() { Released::Abruptly } else { Released::Cleanly };
            segment.slot(id).note_release(generation, how);
        }
        // If the other holder has let go meanwhile, the lcore may have taken this process for a holder.
        if generation.is_some() || !segment.holds(*other).contains(id) {
            self.post(id);
        }
    }

    /// For a process that died while it opened or closed a session, which is then in no bitmap.
    fn find_orphans(&self) {
        let mut holder = 0;
        for id in self.segment.slots_in_use() {
            let slot = self.segment.slot(id);
            let generation = slot.stack.generation.load(Acquire);
            if !self.find_holder(id, None, &mut holder) {
                slot.note_release(generation, Released::Abruptly);
                self.post(id);
            }
        }
    }

    fn post(&self, id: SlotId) {
        self.segment.inbox(id.lcore(self.lcores)).map(|inbox| inbox.ready.insert(id.index()));
    }
}
