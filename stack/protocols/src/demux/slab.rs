//! Sockets by index, with generations so that a stale [`SocketId`] finds nothing.
//!
//! Slots come in pages, so that the table grows without moving and shrinks as pages fall empty.

use fastsock_session::Protocol;
use fastsock_session::prefetch::{Access, prefetch};
use fastsock_session::wake::ones;

use crate::boundary::sessions::SocketId;
use crate::util::working_set::{Slots, WorkingSet};

const UDP_BIT: u64 = 1 << 63;
const GENERATION_BITS: u32 = u32::MAX >> 1;
const PAGE_SLOTS: usize = u64::BITS as usize;

pub(crate) fn protocol_of(id: SocketId) -> Protocol {
    if id.0 & UDP_BIT == 0 { Protocol::Tcp } else { Protocol::Udp }
}

#[inline]
pub(crate) fn index_of(id: SocketId) -> u32 {
    id.0 as u32
}

struct Slot<T> {
    generation: u32,
    value: Option<T>,
}

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self { generation: 0, value: None }
    }
}

struct Page<T> {
    /// Not allocated while no slot is in use.
    slots: Box<[Slot<T>]>,
    /// A bit for each slot that is in use.
    in_use: u64,
    /// The last generation that was given to a slot of this page.
    generation: u32,
}

pub(crate) struct Slab<T> {
    pages: Vec<Page<T>>,
    busy: WorkingSet<Slot<T>>,
    /// The pages with a free slot. The last is filled first, while it is still in the cache.
    with_room: Vec<u32>,
    /// The slots of the last page that became empty. They are kept to avoid reallocating when the
    /// number of sockets hovers at a page boundary.
    spare: Box<[Slot<T>]>,
    len: usize,
    protocol_bit: u64,
}

fn page_and_slot(index: u32) -> (usize, usize) {
    (index as usize / PAGE_SLOTS, index as usize % PAGE_SLOTS)
}

impl<T> Page<T> {
    #[inline]
    fn next_generation(&mut self) -> u32 {
        self.generation = (self.generation + 1) & GENERATION_BITS;
        self.generation
    }
}

impl<T> Slots<Slot<T>> for Vec<Page<T>> {
    #[inline]
    fn slot(&self, index: u32) -> Option<&Slot<T>> {
        let (number, at) = page_and_slot(index);
        self.get(number)?.slots.get(at)
    }

    #[inline]
    fn slot_mut(&mut self, index: u32) -> Option<&mut Slot<T>> {
        let (number, at) = page_and_slot(index);
        self.get_mut(number)?.slots.get_mut(at)
    }
}

impl<T> Slab<T> {
    pub(crate) fn new(protocol: Protocol) -> Self {
        let protocol_bit = if protocol == Protocol::Udp { UDP_BIT } else { 0 };
        let (pages, busy, with_room, spare, len) = Default::default();
        Self { pages, busy, with_room, spare, len, protocol_bit }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub(crate) fn insert(&mut self, make: impl FnOnce(u32) -> T) -> (u32, &mut T) {
        self.len += 1;
        self.busy.follow_len(&mut self.pages, self.len);
        let number = self.page_with_room();
        let at = self.pages[number].in_use.trailing_ones() as usize;
        let index = (number * PAGE_SLOTS + at) as u32;
        // A lookup of a stale id may have brought the free slot into the working set.
        self.busy.evict(&mut self.pages, index);
        let page = &mut self.pages[number];
        let (generation, slot) = (page.next_generation(), &mut page.slots[at]);
        slot.generation = generation;
        page.in_use |= 1 << at;
        if page.in_use == u64::MAX {
            self.with_room.pop();
        }
        // A free slot has nothing to drop, so the value is built in place.
        assert!(slot.value.is_none());
        (index, slot.value.insert(make(index)))
    }

    #[inline]
    fn page_with_room(&mut self) -> usize {
        let number = self.with_room.last().map_or(self.pages.len(), |number| *number as usize);
        if number == self.pages.len() {
            self.with_room.push(number as u32);
            self.pages.push(Page { slots: Box::default(), in_use: 0, generation: 0 });
        }
        let slots = &mut self.pages[number].slots;
        if slots.is_empty() {
            *slots = match std::mem::take(&mut self.spare) {
                spare if !spare.is_empty() => spare,
                _ => (0..PAGE_SLOTS).map(|_| Slot::default()).collect(),
            };
        }
        number
    }

    /// Frees a slot, which must be in use.
    pub(crate) fn remove(&mut self, index: u32) {
        self.busy.evict(&mut self.pages, index);
        let (number, at) = page_and_slot(index);
        let page = &mut self.pages[number];
        if page.in_use == u64::MAX {
            self.with_room.push(number as u32);
        }
        page.slots[at].value = None;
        page.in_use &= !(1 << at);
        if page.in_use == 0 {
            self.spare = std::mem::take(&mut page.slots);
        }
        self.len -= 1;
        self.busy.follow_len(&mut self.pages, self.len);
    }

    #[inline]
    pub(crate) fn id(&self, index: u32) -> SocketId {
        let generation = self.slot(index).map_or(0, |slot| slot.generation);
        SocketId(self.protocol_bit | u64::from(generation) << 32 | u64::from(index))
    }

    /// Invalidates the socket's id. The socket itself stays, and can still be reached by its index.
    pub(crate) fn revoke_id(&mut self, index: u32) {
        self.busy.evict(&mut self.pages, index);
        let (number, at) = page_and_slot(index);
        let page = &mut self.pages[number];
        page.slots[at].generation = page.next_generation();
    }

    #[inline]
    pub(crate) fn find(&self, id: SocketId) -> Option<&T> {
        let generation = self.generation_of(id);
        self.slot(index_of(id)).filter(|slot| slot.generation == generation)?.value.as_ref()
    }

    #[inline(always)]
    pub(crate) fn find_mut(&mut self, id: SocketId) -> Option<&mut T> {
        let generation = self.generation_of(id);
        let slot = self.busy.get_mut(&mut self.pages, index_of(id))?;
        slot.value.as_mut().filter(|_| slot.generation == generation)
    }

    /// The id of another protocol's socket gives a generation that no slot has.
    #[inline]
    fn generation_of(&self, id: SocketId) -> u32 {
        ((id.0 ^ self.protocol_bit) >> 32) as u32
    }

    #[inline(always)]
    fn slot(&self, index: u32) -> Option<&Slot<T>> {
        self.busy.get(&self.pages, index)
    }

    #[inline(always)]
    pub(crate) fn get(&self, index: u32) -> Option<&T> {
        self.slot(index)?.value.as_ref()
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self, index: u32) -> Option<&mut T> {
        self.busy.get_mut(&mut self.pages, index)?.value.as_mut()
    }

    #[inline(always)]
    pub(crate) fn needs_prefetch(&self) -> bool {
        self.busy.misses_often()
    }

    #[inline]
    pub(crate) fn prefetch(&self, index: u32) {
        self.slot(index).inspect(|slot| prefetch(*slot, Access::Read));
    }

    /// The values in one page of slots, or `None` after the last page.
    pub(crate) fn page(&self, number: usize) -> Option<impl Iterator<Item = &T>> {
        let in_use = ones(self.pages.get(number)?.in_use);
        Some(in_use.filter_map(move |at| self.get((number * PAGE_SLOTS + at) as u32)))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        (0..).map_while(|number| self.page(number)).flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stale_ids_find_nothing_and_empty_pages_are_freed() {
        // This is enough for the working set to start and stop.
        const MOST: usize = 5000;
        let (mut random, mut slab) = (fastrand::Rng::with_seed(3), Slab::new(Protocol::Udp));
        let (mut live, mut stale) = (Vec::new(), Vec::new());
        for round in 0..40 {
            let wanted = if round % 10 == 9 { 0 } else { random.usize(..MOST) };
            while live.len() > wanted {
                let (id, _): (SocketId, u64) = live.swap_remove(random.usize(..live.len()));
                if random.bool() {
                    slab.revoke_id(id.0 as u32);
                    assert!(slab.find(id).is_none() && slab.get(id.0 as u32).is_some());
                }
                slab.remove(id.0 as u32);
                stale.push(id);
            }
            while live.len() < wanted {
                let value = random.u64(..);
                let (index, _) = slab.insert(|_| value);
                live.push((slab.id(index), value));
            }
            for _ in 0..wanted * 8 {
                let (id, value) = &mut live[random.usize(..wanted)];
                *value = random.u64(..);
                *slab.find_mut(*id).unwrap() = *value;
            }
            assert!(live.iter().all(|(id, value)| slab.find(*id) == Some(value)));
            assert!(stale.iter().all(|&id| slab.find(id).is_none() && slab.find_mut(id).is_none()));
            assert_eq!((slab.len(), slab.iter().count()), (wanted, wanted));
            assert!(slab.pages.iter().all(|page| page.slots.is_empty() == (page.in_use == 0)));
            assert!(slab.pages.len() <= MOST.div_ceil(PAGE_SLOTS));
        }
    }
}
