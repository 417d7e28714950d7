//! Gives each distinct route target a reference-counted id.

use std::collections::HashMap;

use super::{Target, TargetId};

/// The targets in use. A freed id may be reused at once, because each FIB has its own copy of the
/// list. The first ids are [`Target::NoRoute`] here, and a FIB puts its default routes there.
pub(super) struct TargetTable {
    list: Vec<Target>,
    uses: Vec<u32>,
    ids: HashMap<Target, TargetId>,
    free: Vec<TargetId>,
}

impl TargetTable {
    const RESERVED: usize = 2;
    pub(super) const CAPACITY: usize = (1 << TargetId::BITS) - Self::RESERVED;

    pub(super) fn new() -> Self {
        let (list, uses) = (vec![Target::NoRoute; Self::RESERVED], vec![0; Self::RESERVED]);
        Self { list, uses, ids: HashMap::new(), free: Vec::new() }
    }

    pub(super) fn list(&self) -> &[Target] {
        &self.list
    }

    pub(super) fn get(&self, id: TargetId) -> &Target {
        &self.list[usize::from(id)]
    }

    pub(super) fn has(&self, target: &Target) -> bool {
        self.ids.contains_key(target)
    }

    /// How many new targets fit.
    pub(super) fn room(&self) -> usize {
        Self::CAPACITY - self.ids.len()
    }

    /// The id of [`Target::NoRoute`] is 0, whose uses are not counted.
    pub(super) fn acquire(&mut self, target: &Target) -> TargetId {
        if *target == Target::NoRoute {
            return 0;
        }
        let id = self.ids.get(target).copied().unwrap_or_else(|| self.add(target));
        self.uses[usize::from(id)] += 1;
        id
    }

    pub(super) fn release(&mut self, id: TargetId) {
        if id == 0 {
            return;
        }
        let index = usize::from(id);
        self.uses[index] -= 1;
        if self.uses[index] == 0 {
            self.ids.remove(&std::mem::take(&mut self.list[index]));
            self.free.push(id);
        }
    }

    fn add(&mut self, target: &Target) -> TargetId {
        let id = self.free.pop().unwrap_or_else(|| {
            self.list.push(Target::NoRoute);
            self.uses.push(0);
            TargetId::try_from(self.list.len() - 1).expect("the caller has checked for room")
        });
        self.list[usize::from(id)] = target.clone();
        self.ids.insert(target.clone(), id);
        id
    }
}
