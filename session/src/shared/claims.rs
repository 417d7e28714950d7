//! Which process has taken each entry of a table. One store both takes an entry and names its
//! owner, so the daemon can free all that a dead process had.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::lock::Owner;

#[repr(C)]
pub struct Claims<const LEN: usize> {
    /// No entry from here on has ever been taken.
    end: AtomicU32,
    owners: [AtomicU32; LEN],
}

impl<const LEN: usize> Claims<LEN> {
    /// Takes the lowest free entry.
    pub fn claim(&self, owner: Owner) -> Option<usize> {
        (0..LEN).filter(|&index| self.owners[index].load(Relaxed) == 0).find(|&index| {
            self.end.fetch_max(index as u32 + 1, SeqCst);
            self.owners[index].compare_exchange(0, owner.0, SeqCst, Relaxed).is_ok()
        })
    }

    pub fn transfer(&self, index: usize, owner: Owner) {
        self.owners[index % LEN].store(owner.0, SeqCst);
    }

    pub fn release(&self, index: usize) {
        self.transfer(index, Owner(0));
    }

    /// The entries that are taken, with their owners.
    pub fn taken(&self) -> impl Iterator<Item = (usize, Owner)> {
        let owners = self.owners.iter().take(self.end.load(SeqCst) as usize);
        owners.map(|owner| Owner(owner.load(SeqCst))).enumerate().filter(|(_, owner)| owner.0 != 0)
    }

    pub fn taken_by(&self, owner: Owner) -> impl Iterator<Item = usize> {
        self.taken().filter(move |&(_, it)| it == owner).map(|(index, _)| index)
    }
}
