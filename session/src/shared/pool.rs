//! The chunk pools: one for an application's send queues, one for its receive queues on each lcore,
//! and one for its accept queues.
//!
//! One store both takes a chunk and records the slot that owns it, so a process that is killed while
//! it writes cannot lose one. The lowest free chunk is taken first. That keeps the same few in the
//! cache, and leaves the high ones free to go back to the system.
//!
//! A producer trims a queue only when it writes to it, so a connection that falls idle keeps its
//! last chunks. Before a pool touches new memory it therefore *sweeps*: it visits a few queues, in
//! rotation, and takes back the chunks that they have finished with.

use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::chunk_states::{ChunkStates, Direction, Usage, state};
use super::fifo::{CHUNK_SIZE, CHUNKS_PER_EXTENT, ChunkSource, ChunkTable};
use super::segment::Segment;
use super::slot_id::SlotId;

/// The bytes that a queue may hold however little memory is left.
pub const MIN_SHARE: usize = CHUNK_SIZE;
/// A queue counts as *draining* once this many bytes have left it.
pub const DRAINING_AFTER: usize = 64 << 10;
/// The number of queues that a sweep visits before the pool grows.
const SWEEP: usize = 8;
/// The most chunks that a search passes over because they are being taken or discarded.
const MAX_BUSY: usize = 4 * CHUNKS_PER_EXTENT;
/// The first chunks of a pool keep their memory, so that a quiet program never waits for a page.
const KEPT: usize = 8;

#[derive(Clone)]
pub struct Pool<'a> {
    segment: &'a Segment,
    direction: Direction,
    usage: &'a Usage,
    chunks: Range<usize>,
}

impl<'a> Pool<'a> {
    #[inline]
    pub(super) fn new(
        segment: &'a Segment,
        direction: Direction,
        usage: &'a Usage,
        chunks: Range<usize>,
    ) -> Self {
        Self { segment, direction, usage, chunks }
    }

    /// The chunks for a write to the queue of `slot`. For a send queue the caller must hold its lock.
    #[inline]
    pub fn source(self, slot: SlotId) -> impl ChunkSource + 'a {
        SlotSource { pool: self, slot, has_swept: false }
    }

    pub fn capacity(&self) -> usize {
        self.chunks.len()
    }

    #[inline]
    pub fn in_use(&self) -> usize {
        // A process that dies can leave the count a little too low, even below zero.
        (self.usage.in_use.load(Relaxed) as i32).max(0) as usize
    }

    /// The number of chunks that take memory.
    pub fn resident(&self) -> usize {
        ((self.usage.resident.load(Relaxed) as i32).max(0) as usize).min(self.capacity())
    }

    /// Whether the pool has more memory than it keeps when idle.
    pub fn has_surplus(&self) -> bool {
        self.resident() > KEPT
    }

    /// The bytes that one queue may hold now: an eighth of what is left below a ceiling, so every
    /// share shrinks as the pool fills (Choudhury and Hahne's dynamic threshold).
    ///
    /// Queues that have never drained stop growing at a quarter of the pool, and the others at three
    /// quarters. The rest is for the minimum shares.
    #[inline]
    pub fn share(&self, is_draining: bool) -> usize {
        let ceiling = self.chunks.len() * if is_draining { 3 } else { 1 } / 4;
        (ceiling.saturating_sub(self.in_use()) * (CHUNK_SIZE / 8)).max(MIN_SHARE)
    }

    /// Whether what is left must be kept for the queues that are below their minimum share.
    #[inline]
    pub fn is_nearly_full(&self) -> bool {
        self.in_use() > self.chunks.len() / 8 * 7
    }

    pub fn is_half_full(&self) -> bool {
        self.in_use() > self.chunks.len() / 2
    }

    /// The chunks that have ever been taken.
    pub fn reach(&self) -> Range<usize> {
        let len = (self.usage.reach.load(Relaxed) as usize).min(self.chunks.len());
        self.chunks.start..self.chunks.start + len
    }

    /// The slot in whose queue a chunk is.
    pub fn owner(&self, chunk: usize) -> Option<SlotId> {
        self.states().owner(chunk)
    }

    /// Empties the receive queue of `slot`, which nobody reads any more, and takes its chunks back.
    pub fn reclaim(self, slot: SlotId) {
        if let Some((unread, _)) = self.segment.queue(self.direction, slot) {
            unread.consume_to(unread.tail());
            unread.release_consumed(&mut self.source(slot));
        }
    }

    /// Takes back what the queue that has `chunk` is finished with, unless it is being written.
    /// Returns how many chunks that gave.
    pub fn sweep_owner_of(&self, chunk: usize) -> usize {
        let Some(owner) = self.owner(chunk) else { return 0 };
        let Some((fifo, lock)) = self.segment.queue(self.direction, owner) else { return 0 };
        let _lock = match self.direction {
            _ if !fifo.has_consumed_chunks() => return 0,
            Direction::Send(me) => match lock.try_take(me, |it| self.segment.is_alive(it)) {
                None => return 0,
                lock => lock,
            },
            Direction::Receive => None,
        };
        let mut given = Returns(self, 0);
        fifo.release_consumed(&mut given);
        // A writer was killed after it took the chunk and before it linked it.
        if !fifo.has_chunks() && self.owner(chunk) == Some(owner) {
            given.give(chunk as u32);
        }
        given.1
    }

    /// Corrects the count of chunks in use, which a killed process may have left wrong.
    pub fn recount(&self) {
        let before = self.usage.in_use.load(Acquire);
        let count = self.reach().filter(|&chunk| self.owner(chunk).is_some()).count();
        let _ = self.usage.in_use.compare_exchange(before, count as u32, Relaxed, Relaxed);
    }

    /// Gives the system the memory of the chunks that have been free since the last call. This is
    /// slow, and safe to do while the pool is in use.
    pub fn discard_unused(&self) {
        let Range { start, end } = self.reach();
        let mut first = start + KEPT;
        while first < end {
            let extent_end = (first + 1).next_multiple_of(CHUNKS_PER_EXTENT).min(self.chunks.end);
            self.discard_within(first..extent_end);
            first = extent_end;
        }
    }

    /// Neighbouring chunks share a page, so the empty ones beside a cold one are discarded with it.
    fn discard_within(&self, chunks: Range<usize>) {
        let (ChunkStates { states, .. }, data) = self.segment.chunks(self.direction);
        let change = |chunk: usize, from, to| {
            states[chunk].load(Relaxed) == from
                && states[chunk].compare_exchange(from, to, AcqRel, Relaxed).is_ok()
        };
        if chunks.clone().any(|chunk| states[chunk].load(Relaxed) == state::COLD) {
            let mut run = chunks.start..chunks.start;
            for chunk in chunks.start..=chunks.end {
                if chunk < chunks.end && change(chunk, state::COLD, state::DISCARDING) {
                    self.usage.resident.fetch_sub(1, Relaxed);
                } else if chunk == chunks.end || !change(chunk, state::EMPTY, state::DISCARDING) {
                    data.discard(run.clone());
                    run.for_each(|chunk| states[chunk].store(state::EMPTY, Release));
                    run = chunk + 1..chunk + 1;
                }
                run.end = chunk + 1;
            }
        }
        chunks.for_each(|chunk| _ = change(chunk, state::WARM, state::COLD));
    }

    #[inline]
    fn states(&self) -> &'a ChunkStates {
        self.segment.chunks(self.direction).0
    }

    #[inline]
    fn data(&self) -> &'a ChunkTable {
        self.segment.chunks(self.direction).1
    }

    /// Takes the lowest free chunk for `slot`. If there is none, or it would need new memory and
    /// `may_grow` is not set, returns where the search ended.
    #[inline]
    fn take(&self, slot: SlotId, may_grow: bool) -> Result<u32, usize> {
        let ChunkStates { taken, states, .. } = self.states();
        for chunk in taken.absent(self.chunks.clone()).take(MAX_BUSY) {
            let before = states[chunk].load(Relaxed);
            if before >= state::DISCARDING {
                continue;
            }
            if before == state::EMPTY && !may_grow || self.data().address(chunk).is_none() {
                return Err(chunk);
            }
            let owned = state::OWNED + slot.index() as u32;
            if before == state::EMPTY {
                self.usage.reach.fetch_max((chunk - self.chunks.start + 1) as u32, Relaxed);
            }
            if states[chunk].compare_exchange(before, owned, Acquire, Relaxed).is_ok() {
                self.count(chunk, true);
                if before == state::EMPTY {
                    self.usage.resident.fetch_add(1, Relaxed);
                }
                return Ok(chunk as u32);
            }
        }
        Err(self.chunks.end)
    }

    /// Records that a chunk has been taken or given back. A receive pool has one user at a time, and so
    /// needs no locked instruction.
    #[inline]
    fn count(&self, chunk: usize, is_taken: bool) {
        let (taken, in_use) = (&self.states().taken, &self.usage.in_use);
        let change = if is_taken { 1 } else { u32::MAX };
        if let Direction::Receive = self.direction {
            taken.set_unshared(chunk, is_taken);
            in_use.store(in_use.load(Relaxed).wrapping_add(change), Relaxed);
        } else {
            if is_taken {
                _ = taken.insert(chunk)
            } else {
                taken.remove(chunk)
            }
            in_use.fetch_add(change, Relaxed);
        }
    }

    #[inline]
    fn give(&self, chunk: u32) {
        // The number came from shared memory, so it may be anything.
        let (chunk, states) = (chunk as usize, self.states());
        if self.chunks.contains(&chunk) && states.owner(chunk).is_some() {
            self.count(chunk, false);
            states.states[chunk].store(state::WARM, Release);
        }
    }
}

struct SlotSource<'a> {
    pool: Pool<'a>,
    slot: SlotId,
    has_swept: bool,
}

impl SlotSource<'_> {
    /// Visits the owners of a few chunks below `end`. The sweep is short even when the pool is full,
    /// because other applications may wait for the same lcore.
    #[cold]
    fn sweep(&mut self, end: usize) {
        let (Pool { usage, chunks, .. }, slot) = (&self.pool, self.slot);
        let length = if std::mem::replace(&mut self.has_swept, true) { 1 } else { SWEEP };
        let candidates = end - chunks.start;
        (0..length.min(candidates)).any(|_| {
            let chunk =
                chunks.start + usage.sweep_cursor.fetch_add(1, Relaxed) as usize % candidates;
            self.pool.owner(chunk) != Some(slot) && self.pool.sweep_owner_of(chunk) > 0
        });
    }
}

impl ChunkSource for SlotSource<'_> {
    #[inline]
    fn take(&mut self) -> Option<u32> {
        let after_sweep = self.pool.take(self.slot, false).or_else(|end| {
            self.sweep(end);
            self.pool.take(self.slot, true)
        });
        after_sweep.ok()
    }

    #[inline]
    fn give(&mut self, chunk: u32) {
        self.pool.give(chunk);
    }
}

/// Gives chunks back to a pool, and counts them.
struct Returns<'a>(&'a Pool<'a>, usize);

impl ChunkSource for Returns<'_> {
    fn take(&mut self) -> Option<u32> {
        None
    }

    fn give(&mut self, chunk: u32) {
        self.0.give(chunk);
        self.1 += 1;
    }
}
