//! Looking up a capture's frames by fingerprint.

use foldhash::HashMap;

use super::fingerprint::fingerprints;

/// A capture's frames, in classes that share a fingerprint. Each frame is in two.
#[derive(Default)]
pub(super) struct Index {
    /// The class of each fingerprint.
    pub(super) classes: HashMap<u64, u32>,
    /// The frames' numbers, class by class and in rising order.
    members: Vec<u32>,
    /// Where each class starts in `members`, and where the last one ends.
    starts: Vec<u32>,
}

impl Index {
    pub(super) fn new(frames: &[Vec<u8>]) -> Self {
        let of_frame =
            |(number, frame): (u32, &Vec<u8>)| fingerprints(frame).map(|it| (it, number));
        let mut entries: Vec<_> = (0..).zip(frames).flat_map(of_frame).collect();
        entries.sort_unstable();
        let mut index = Self { starts: vec![0], ..Self::default() };
        for (class, members) in (0..).zip(entries.chunk_by(|a, b| a.0 == b.0)) {
            index.classes.insert(members[0].0, class);
            index.members.extend(members.iter().map(|(_, number)| number));
            index.starts.push(index.members.len() as u32);
        }
        index
    }

    /// The numbers of the frames in a class, in rising order.
    #[inline]
    pub(super) fn members(&self, class: usize) -> &[u32] {
        &self.members[self.starts[class] as usize..self.starts[class + 1] as usize]
    }
}
