//! Joining and leaving multicast groups.
//!
//! The stack checks each change and acts on it. The application also notes its memberships in a table
//! of the segment, so that a socket can join them again under the next daemon.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Attachment, Handle};
use crate::shared::{Command, MembershipRecord, SlotId, ValueCell};
use crate::{Errno, MAX_MEMBERSHIPS, Membership, Sources};

/// An entry of the table. It is free once its session has ended, so closing a socket costs nothing.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Entry {
    /// One more than the session's slot, or 0 after a leave.
    slot: u64,
    generation: u64,
    membership: MembershipRecord,
}

impl Attachment {
    fn membership_entries(&self) -> impl Iterator<Item = (&ValueCell<8>, Entry)> {
        let end = (self.segment.memberships_end.load(Relaxed) as usize).min(MAX_MEMBERSHIPS);
        (0..end).filter_map(|index| self.segment.membership(index)).map(|cell| (cell, cell.load()))
    }

    fn is_current(&self, entry: &Entry) -> bool {
        entry.slot.checked_sub(1).is_some_and(|index| {
            let slot = self.segment.try_slot(SlotId::new(index as usize));
            slot.is_none_or(|slot| slot.stack.generation.load(Acquire) == entry.generation)
        })
    }

    fn free_membership_entry(&self) -> Result<&ValueCell<8>, Errno> {
        if let Some((cell, _)) =
            self.membership_entries().find(|(_, entry)| !self.is_current(entry))
        {
            return Ok(cell);
        }
        let end = self.segment.memberships_end.load(Relaxed) as usize;
        let cell = (end < MAX_MEMBERSHIPS).then(|| self.segment.membership(end)).flatten();
        cell.inspect(|_| self.segment.memberships_end.store(end as u32 + 1, Relaxed))
            .ok_or(Errno::NOBUFS)
    }
}

impl Handle {
    pub fn join(&self, membership: Membership) -> Result<(), Errno> {
        let attachment = self.attachment();
        let _lock = attachment.lock_patiently(&attachment.segment.memberships_lock)?;
        let cell = attachment.free_membership_entry()?;
        self.change_membership(Command::Join, membership)?;
        cell.store(&self.entry_for(membership));
        Ok(())
    }

    /// Undoes a join. With [`Sources::Any`] it leaves the group, however that was joined.
    pub fn leave(&self, membership: Membership) -> Result<(), Errno> {
        let attachment = self.attachment();
        let _lock = attachment.lock_patiently(&attachment.segment.memberships_lock)?;
        self.change_membership(Command::Leave, membership)?;
        let Membership { interface, group, sources } = membership;
        let matching = || {
            self.memberships().filter(move |(_, held)| {
                held.group == group && (sources == Sources::Any || sources == held.sources)
            })
        };
        // A join and its leave may name one interface in two ways, of which one is `ANY`.
        let named = matching()
            .map(|(_, held)| held.interface)
            .min_by_key(|held| (*held != interface, !held.is_any()));
        for (cell, _) in matching().filter(|(_, held)| Some(held.interface) == named) {
            cell.store(&Entry::default());
        }
        Ok(())
    }

    /// Gives `successor` this dormant socket's memberships, but for those of ports that are gone.
    pub(super) fn copy_memberships(&self, successor: &Self) -> Result<(), Errno> {
        let mut all: Vec<_> = self.memberships().map(|(_, membership)| membership).collect();
        // A source can be blocked only after its group has been joined.
        all.sort_by_key(|membership| matches!(membership.sources, Sources::Except(_)));
        all.into_iter().try_for_each(|membership| match successor.join(membership) {
            Err(Errno::NODEV | Errno::ADDRINUSE | Errno::ADDRNOTAVAIL | Errno::INVAL) => Ok(()),
            outcome => outcome,
        })
    }

    fn memberships(&self) -> impl Iterator<Item = (&'static ValueCell<8>, Membership)> {
        let (slot, generation) = self.entry_key();
        let all = self.attachment().membership_entries();
        all.filter(move |(_, entry)| (entry.slot, entry.generation) == (slot, generation))
            .map(|(cell, entry)| (cell, entry.membership.into()))
    }

    fn entry_key(&self) -> (u64, u64) {
        (self.id().index() as u64 + 1, self.slot().stack.generation.load(Acquire))
    }

    fn entry_for(&self, membership: Membership) -> Entry {
        let (slot, generation) = self.entry_key();
        Entry { slot, generation, membership: membership.into() }
    }

    fn change_membership(&self, command: Command, membership: Membership) -> Result<(), Errno> {
        if self.is_dormant() {
            return Ok(());
        }
        self.exchange(command, &MembershipRecord::from(membership))
    }
}
