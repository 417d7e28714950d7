//! Gives each distinct route target a reference-counted id.

use std::collections::HashMap;

use super::{Target, TargetId};

/// The targets in use. A freed id may be reused at once, because each FIB has its own copy of the
/// list.
pub(super) struct TargetTable {
    list: Vec<Target>,
    uses: Vec<u32>,
    ids: HashMap<Target, TargetId>,
    free: Vec<TargetId>,
}

impl TargetTable {
    pub(super) const CAPACITY: usize = TargetId::MAX as usize;

    pub(super) fn new() -> Self {
        Self { list: vec![Target::NoRoute], uses: vec![0], ids: HashMap::new(), free: Vec::new() }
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

    pub(super) fn acquire(&mut self, target: &Target) -> TargetId {
        let id = self.ids.get(target).copied().unwrap_or_else(|| self.add(target));
        self.uses[usize::from(id)] += 1;
        id
    }

    pub(super) fn release(&mut self, id: TargetId) {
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
