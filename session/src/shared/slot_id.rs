//! Slot numbers, and which side and which lcore each belongs to.

use super::limits::MAX_SLOTS;

/// Slots are dealt to the lcores in blocks of this many, so that no word of a mask has two owners.
const BLOCK: usize = 128;

/// Always in range. The application hands out the even ones, the stack the odd ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SlotId(u32);

impl SlotId {
    #[inline]
    pub fn new(index: usize) -> Self {
        Self((index % MAX_SLOTS) as u32)
    }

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
