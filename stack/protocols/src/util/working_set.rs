//! Keeps the busy slots of a large table side by side.
//!
//! A few busy connections among many idle ones have a memory page each, so every access would miss the
//! TLB and defeat the CPU's prefetcher. A [`WorkingSet`] moves such slots out of the table, into a
//! small array and in the order of their use. A slot keeps its index wherever it is.

use std::cell::Cell;

/// A table with fewer values than this stays in the cache without help.
const LARGE_TABLE: usize = 2048;
const CAPACITY: usize = 1024;
const DIRECTORY_BITS: u32 = 14;
/// Of every 65,536 misses, this many in a row bring their slots in. The rest move nothing, so
/// traffic that is spread over the whole table pays little.
const ADMITTED_MISSES: u16 = 256;
/// After this many such runs in a row have not ended the misses, the busy slots are too many to hold.
const RUNS_TO_FILL: u8 = (CAPACITY / ADMITTED_MISSES as usize) as u8;
/// The set then empties, and this many uses go straight to the table before it tries again. The
/// pause doubles with each failure in a row, so that a passing crowd costs a short one.
const FIRST_PAUSE: u32 = 1 << 18;
const LONGEST_PAUSE: u32 = 1 << 24;
/// A miss adds this to the miss score, and going on to another slot in the set subtracts one.
const MISS_WEIGHT: u8 = 4;
/// No slot has this index.
const VACANT: u64 = u64::MAX;

/// A table's own storage.
pub trait Slots<T> {
    fn slot(&self, index: u32) -> Option<&T>;
    fn slot_mut(&mut self, index: u32) -> Option<&mut T>;
}

impl<T> Slots<T> for Vec<T> {
    #[inline]
    fn slot(&self, index: u32) -> Option<&T> {
        self.get(index as usize)
    }

    #[inline]
    fn slot_mut(&mut self, index: u32) -> Option<&mut T> {
        self.get_mut(index as usize)
    }
}

/// Every access to the table's slots must go through this, since the table has only a default value
/// in place of a slot that has moved.
#[derive(Default)]
pub struct WorkingSet<T> {
    /// How many more uses skip the set, which is empty until this is 0.
    pause: u32,
    /// 0 unless the set has failed since it last worked.
    last_pause: u32,
    /// A direct-mapped cache from a slot's index to its place. `None` while the table is small.
    directory: Option<Box<Directory>>,
    /// The index of the slot in each place, or [`VACANT`].
    indices: Vec<u64>,
    places: Vec<T>,
    /// The place to fill next. Places are reused first in, first out.
    next: usize,
    last_found: Cell<usize>,
    misses: u16,
    failed_runs: u8,
    miss_score: Cell<u8>,
}

/// An entry has a place in its low bits, and above them the tag of the slot that is there.
type Directory = [u32; 1 << DIRECTORY_BITS];
/// An entry with no slot, since no place is this high.
const NO_PLACE: u32 = (1 << DIRECTORY_BITS) - 1;

/// The position of an index's entry, and its tag. The hash is a bijection, so the two identify the index.
#[inline(always)]
fn position_and_tag(index: u32) -> (usize, u32) {
    let hash = index.wrapping_mul(0x9e37_79b1);
    ((hash >> (u32::BITS - DIRECTORY_BITS)) as usize, hash << DIRECTORY_BITS)
}

impl<T: Default> WorkingSet<T> {
    /// Call this whenever the number of values in the table has changed.
    #[inline]
    pub fn follow_len(&mut self, table: &mut impl Slots<T>, len: usize) {
        match self.directory {
            None if len >= LARGE_TABLE => self.start(),
            Some(_) if len < LARGE_TABLE / 2 => self.stop(table),
            _ => {}
        }
    }

    #[cold]
    fn start(&mut self) {
        (self.directory, self.pause) = (Some(Box::new([NO_PLACE; _])), 0);
    }

    #[cold]
    fn stop(&mut self, table: &mut impl Slots<T>) {
        (0..self.places.len()).for_each(|place| self.vacate(table, place));
        *self = Self::default();
    }

    /// Whether the table is large, and much of its recent use was of slots outside the set. Only then
    /// does prefetching pay.
    #[inline(always)]
    pub fn misses_often(&self) -> bool {
        self.miss_score.get() > u8::MAX / 2
    }

    /// A socket's work takes several lookups in a row, and the next socket is often the one that
    /// followed it before. Trying those two places first avoids a cache miss in the directory.
    #[inline(always)]
    fn place_of(&self, index: u32) -> Option<usize> {
        let last = self.last_found.get();
        let is_at = |place| self.indices.get(place) == Some(&index.into());
        if is_at(last) {
            return Some(last);
        }
        let place = if is_at(last + 1) { last + 1 } else { self.look_up(index)? };
        self.last_found.set(place);
        self.miss_score.update(|score| score.saturating_sub(1));
        Some(place)
    }

    #[inline(always)]
    fn look_up(&self, index: u32) -> Option<usize> {
        let (position, tag) = position_and_tag(index);
        let place = (self.directory.as_ref()?[position] ^ tag) as usize;
        (place < self.places.len()).then_some(place)
    }

    #[inline(always)]
    pub fn get<'a>(&'a self, table: &'a impl Slots<T>, index: u32) -> Option<&'a T> {
        if self.pause == 0
            && let Some(place) = self.place_of(index)
        {
            return self.places.get(place);
        }
        table.slot(index)
    }

    /// Unlike `get`, this may bring the slot into the set.
    #[inline(always)]
    pub fn get_mut<'a>(
        &'a mut self,
        table: &'a mut impl Slots<T>,
        index: u32,
    ) -> Option<&'a mut T> {
        if self.pause > 0 {
            self.pause -= 1;
            return table.slot_mut(index);
        }
        let Some(place) = self.place_of(index) else { return self.miss(table, index) };
        self.places.get_mut(place)
    }

    #[inline(never)]
    fn miss<'a>(&'a mut self, table: &'a mut impl Slots<T>, index: u32) -> Option<&'a mut T> {
        if self.directory.is_none() {
            self.pause = u32::MAX;
            return table.slot_mut(index);
        }
        self.miss_score.update(|score| score.saturating_add(MISS_WEIGHT));
        self.misses = self.misses.wrapping_add(1);
        if self.misses == 0 {
            (self.failed_runs, self.last_pause) =
                if self.misses_often() { (self.failed_runs + 1, self.last_pause) } else { (0, 0) };
        }
        if self.misses < ADMITTED_MISSES {
            if self.failed_runs <= RUNS_TO_FILL {
                return self.admit(table, index);
            }
            self.shrink(table);
        }
        table.slot_mut(index)
    }

    /// Empties the set over one run, so that no packet waits for all of it, and then pauses.
    #[cold]
    fn shrink(&mut self, table: &mut impl Slots<T>) {
        let left = self.places.len().saturating_sub(RUNS_TO_FILL.into());
        (left..self.places.len()).for_each(|place| self.vacate(table, place));
        self.places.truncate(left);
        self.indices.truncate(left);
        if left == 0 {
            self.last_pause = (2 * self.last_pause).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            (self.pause, self.next) = (self.last_pause, 0);
            (self.misses, self.failed_runs) = (u16::MAX, 0);
            self.miss_score.set(u8::MAX);
        }
    }

    #[cold]
    fn admit(&mut self, table: &mut impl Slots<T>, index: u32) -> Option<&mut T> {
        table.slot(index)?;
        let (position, tag) = position_and_tag(index);
        let (rival, place) = (self.directory.as_ref()?[position] & NO_PLACE, self.next);
        self.next = (place + 1) % CAPACITY;
        if place == self.places.len() {
            self.indices.push(VACANT);
            self.places.push(T::default());
        }
        self.vacate(table, rival as usize);
        self.vacate(table, place);
        self.directory.as_mut()?[position] = tag | place as u32;
        self.indices[place] = index.into();
        std::mem::swap(&mut self.places[place], table.slot_mut(index)?);
        Some(&mut self.places[place])
    }

    /// Moves a slot back to the table, whose own storage may then be changed or freed.
    #[inline]
    pub fn evict(&mut self, table: &mut impl Slots<T>, index: u32) {
        if self.pause == 0
            && let Some(place) = self.look_up(index)
        {
            self.vacate(table, place);
        }
    }

    #[cold]
    fn vacate(&mut self, table: &mut impl Slots<T>, place: usize) {
        if let Some(index) = self.indices.get_mut(place)
            && let Ok(index) = u32::try_from(std::mem::replace(index, VACANT))
            && let Some(directory) = &mut self.directory
        {
            directory[position_and_tag(index).0] = NO_PLACE;
            if let Some(slot) = table.slot_mut(index) {
                std::mem::swap(slot, &mut self.places[place]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn large_table(len: u32) -> (Vec<u64>, WorkingSet<u64>) {
        let (mut table, mut set) = ((1..=len.into()).collect(), WorkingSet::default());
        set.follow_len(&mut table, len as usize);
        (table, set)
    }

    #[test]
    fn a_slot_has_its_last_value_wherever_it_is() {
        const LEN: u32 = 50_000;
        let (mut random, (mut table, mut set)) = (fastrand::Rng::with_seed(8), large_table(LEN));
        let (mut model, mut most, mut pauses) = (table.clone(), 0, 0);
        for step in 0..1_500_000 {
            let index = match random.u8(..64) {
                0 => random.choice([LEN, u32::MAX]).unwrap(),
                1..32 => random.u32(..LEN),
                _ => random.u32(..500) * 97,
            };
            assert_eq!(set.get(&table, index), model.slot(index));
            if random.u8(..16) == 0 {
                set.evict(&mut table, index);
                assert_eq!(table.slot(index), model.slot(index));
            } else {
                let write = |slot: &mut u64| std::mem::replace(slot, step);
                assert_eq!(
                    set.get_mut(&mut table, index).map(write),
                    model.slot_mut(index).map(write)
                );
            }
            // The pause is cut short, to meet every state several times.
            set.pause = set.pause.min(1000);
            pauses += usize::from(set.pause == 1);
            most = most.max(set.places.len());
        }
        assert!(most == CAPACITY && pauses >= 2, "{most} {pauses}");
        set.follow_len(&mut table, LARGE_TABLE / 2 - 1);
        assert_eq!((table, set.places.capacity()), (model, 0));
    }

    #[test]
    fn busy_slots_come_to_lie_in_the_order_of_their_use() {
        let (mut table, mut set) = large_table(200_000);
        (0..200_000).for_each(|index| _ = set.get_mut(&mut table, index));
        assert!(set.misses_often());
        let busy: Vec<_> = (0..200).map(|nth| nth * 7 % 200 * 1000).collect();
        let uses = busy.iter().cycle().take(100_000);
        uses.for_each(|&index| _ = set.get_mut(&mut table, index));
        assert!(!set.misses_often());
        let places: Vec<_> = busy.iter().filter_map(|&index| set.place_of(index)).collect();
        let in_order = places.windows(2).filter(|pair| pair[1] == pair[0] + 1).count();
        assert!(places.len() >= 190 && in_order >= 140, "{} {in_order}", places.len());
    }

    #[test]
    fn too_many_busy_slots_pause_the_set_until_it_tries_again() {
        let (mut table, mut set) = large_table(10_000);
        (0..400_000).for_each(|nth| _ = set.get_mut(&mut table, nth % 10_000));
        assert!(set.pause > 0 && set.misses_often());
        assert!(table.iter().copied().eq(1..=10_000));
        (0..600_000).for_each(|nth| _ = set.get_mut(&mut table, nth % 10_000));
        assert!(set.pause > FIRST_PAUSE / 2 && set.last_pause == 2 * FIRST_PAUSE);
        (0..3 * FIRST_PAUSE).for_each(|nth| _ = set.get_mut(&mut table, nth % 100));
        assert!(!set.misses_often() && set.place_of(7).is_some());
    }

    #[test]
    fn a_small_table_moves_nothing() {
        let (mut table, mut set) = (vec![1; LARGE_TABLE - 1], WorkingSet::default());
        set.follow_len(&mut table, LARGE_TABLE - 1);
        (0..100).for_each(|index| _ = set.get_mut(&mut table, index));
        assert!(table.iter().all(|&slot| slot == 1) && !set.misses_often());
    }
}
