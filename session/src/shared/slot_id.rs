//! Slot numbers, and which side and which lcore each belongs to.

use super::limits::MAX_SLOTS;

/// Slots are assigned to the lcores in blocks of this many, so that no two lcores write the same
/// word of a mask.
const BLOCK: usize = 128;

/// A slot's index, which is always in range. The application allocates the even slots for the
/// sockets that it opens, and the stack allocates the odd ones for connections that it accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SlotId(u32);

impl SlotId {
    #[inline]
    pub fn new(index: usize) -> Self {
        Self((index % MAX_SLOTS) as u32)
    }

    /// The even slot for bit `number` of the segment's `opened` mask.
    pub fn opened(number: usize) -> Self {
        Self::new(number * 2)
    }

    /// The `nth` of the odd slots that `lcore` owns, if it has that many.
    pub fn accepted(nth: usize, lcore: usize, lcores: usize) -> Option<Self> {
        let index = (nth * 2 / BLOCK * lcores + lcore) * BLOCK + nth * 2 % BLOCK + 1;
        (index < MAX_SLOTS).then(|| Self::new(index))
    }

    /// The lcore that serves every session in this slot.
    #[inline]
    pub fn lcore(self, lcores: usize) -> usize {
        if lcores > 1 { self.index() / BLOCK % lcores } else { 0 }
    }

    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize % MAX_SLOTS
    }

    /// The inverse of `opened`.
    pub fn number(self) -> usize {
        self.index() / 2
    }

    pub fn is_accepted(self) -> bool {
        self.0 % 2 == 1
    }
}
