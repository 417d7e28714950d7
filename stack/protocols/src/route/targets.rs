//! Numbers for the targets that routes share.

use std::collections::HashMap;

use super::{Target, TargetId};

/// A freed number is given out again at once: each FIB has its own list of what numbers mean.
pub struct Targets {
    list: Vec<Target>,
    uses: Vec<u32>,
    ids: HashMap<Target, TargetId>,
    free: Vec<TargetId>,
}

impl Targets {
    pub const MOST: usize = TargetId::MAX as usize;

    pub fn new() -> Self {
        Self { list: vec![Target::Nowhere], uses: vec![0], ids: HashMap::new(), free: Vec::new() }
    }

    pub fn list(&self) -> &[Target] {
        &self.list
    }

    pub fn get(&self, id: TargetId) -> &Target {
        &self.list[usize::from(id)]
    }

    pub fn has(&self, target: &Target) -> bool {
        self.ids.contains_key(target)
    }

    /// How many new targets fit.
    pub fn room(&self) -> usize {
        Self::MOST - self.ids.len()
    }

    pub fn acquire(&mut self, target: &Target) -> TargetId {
        let id = self.ids.get(target).copied().unwrap_or_else(|| self.add(target));
        self.uses[usize::from(id)] += 1;
        id
    }

    pub fn release(&mut self, id: TargetId) {
        let index = usize::from(id);
        self.uses[index] -= 1;
        if self.uses[index] == 0 {
            self.ids.remove(&std::mem::take(&mut self.list[index]));
            self.free.push(id);
        }
    }

    fn add(&mut self, target: &Target) -> TargetId {
        let id = self.free.pop().unwrap_or_else(|| {
            self.list.push(Target::Nowhere);
            self.uses.push(0);
            TargetId::try_from(self.list.len() - 1).expect("the caller has checked for room")
        });
        self.list[usize::from(id)] = target.clone();
        self.ids.insert(target.clone(), id);
        id
    }
}
