//! One group's state on one interface, which merges the filters of all its sockets (RFC 3376 §3.2).

use std::collections::BTreeMap;
use std::net::IpAddr;

/// Whether a filter's sources are the only ones wanted, or the only ones refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Include,
    Exclude,
}

#[derive(Clone, Copy)]
pub(crate) enum Change {
    AddMember,
    /// The member's sources must have been removed first.
    RemoveMember,
    AddSource(IpAddr),
    RemoveSource(IpAddr),
}

impl Change {
    pub(super) fn step(self) -> i32 {
        if matches!(self, Self::AddMember | Self::AddSource(_)) { 1 } else { -1 }
    }
}

/// Both counts are indexed by [`Mode`].
#[derive(Default)]
pub(super) struct Group {
    members: [u32; 2],
    /// How many filters name each source.
    sources: BTreeMap<IpAddr, [u32; 2]>,
}

impl Group {
    pub(super) fn is_empty(&self) -> bool {
        self.members == [0; 2]
    }

    pub(super) fn mode(&self) -> Mode {
        if self.members[Mode::Exclude as usize] > 0 { Mode::Exclude } else { Mode::Include }
    }

    /// How many sources the sockets name, apart from `source`.
    pub(super) fn other_sources(&self, source: IpAddr) -> usize {
        self.sources.len() - usize::from(self.sources.contains_key(&source))
    }

    /// Whether any socket wants what `source` sends.
    pub(super) fn wants(&self, source: IpAddr) -> bool {
        let [including, excluding] = self.sources.get(&source).copied().unwrap_or_default();
        including > 0 || excluding < self.members[Mode::Exclude as usize]
    }

    /// The interface's source list, which its mode gives a meaning.
    pub(super) fn source_list(&self) -> Vec<IpAddr> {
        let is_listed = |source: &IpAddr| self.wants(*source) == (self.mode() == Mode::Include);
        self.sources.keys().copied().filter(is_listed).collect()
    }

    /// Returns the sources that were wanted before and are not now, or the reverse.
    pub(super) fn apply(&mut self, mode: Mode, change: Change) -> Vec<IpAddr> {
        let (source, concerned) = match change {
            Change::AddSource(source) | Change::RemoveSource(source) => {
                (Some(source), vec![source])
            }
            _ if mode == Mode::Exclude => (None, self.sources.keys().copied().collect()),
            _ => (None, Vec::new()),
        };
        let before: Vec<_> = concerned.into_iter().map(|it| (it, self.wants(it))).collect();
        let counts = source.map_or(&mut self.members, |it| self.sources.entry(it).or_default());
        counts[mode as usize] = counts[mode as usize].saturating_add_signed(change.step());
        if let Some(source) = source.filter(|_| *counts == [0; 2]) {
            self.sources.remove(&source);
        }
        before.into_iter().filter(|&(it, was)| self.wants(it) != was).map(|(it, _)| it).collect()
    }
}
