//! Taking chunks from the two kinds of pool, and giving them back: the application's [`SharedPool`]
//! for send queues, and the daemon's [`PrivatePool`]s for receive queues. Both hand out the most
//! recently returned chunk first, because it is likely to be in the cache.
//!
//! A producer trims a queue only when it writes to it, so a connection that falls idle keeps its
//! last chunks. Before a pool touches new memory it therefore sweeps: it visits a few queues, in
//! rotation, and takes back the chunks that they have finished with. Memory use thus follows the
//! bytes in flight and not the number of connections.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::fifo::ChunkSource;
use super::lock::Owner;
use super::segment::Segment;
use super::shared_pool::SharedPool;
use super::slot_id::SlotId;

/// The number of queues that a sweep visits before the pool grows.
const SWEEP: usize = 8;

impl SharedPool {
    /// The chunks for a write to the send queue of `slot`. Process `me` must hold its send lock.
    pub fn source(segment: &Segment, me: Owner, slot: SlotId) -> impl ChunkSource {
        SharedSource { pool: &segment.send_pool, segment, me, slot }
    }
}

struct SharedSource<'a> {
    pool: &'a SharedPool,
    segment: &'a Segment,
    me: Owner,
    slot: SlotId,
}

impl SharedSource<'_> {
    fn sweep(&mut self) -> Option<u32> {
        let touched = self.pool.chunks_touched();
        let length = if touched < self.pool.limit() { SWEEP.min(touched) } else { touched };
        (0..length).find_map(|_| {
            let chunk = self.pool.next_to_sweep(touched);
            let owner = SlotId::new(self.pool.next_or_owner(chunk).load(Relaxed) as usize);
            let _lock = self.segment.send_lock(owner).try_lock(self.me)?;
            self.segment.send_fifo(owner).release_consumed(self);
            self.pool.pop()
        })
    }
}

impl ChunkSource for SharedSource<'_> {
    fn take(&mut self) -> Option<u32> {
        let chunk = self.pool.pop().or_else(|| self.sweep()).or_else(|| self.pool.grow())?;
        self.pool.next_or_owner(chunk).store(self.slot.index() as u32, Relaxed);
        Some(chunk)
    }

    fn give(&mut self, chunk: u32) {
        self.pool.push(chunk);
    }
}

/// One of the stack's pools, for what an application receives. It lives in the daemon's own memory.
pub struct PrivatePool {
    chunks: Range<usize>,
    free: Vec<u32>,
    /// The slot that owns each touched chunk, indexed from the start of `chunks`.
    owners: Vec<Option<SlotId>>,
    sweep_cursor: usize,
}

impl PrivatePool {
    /// `chunks` must lie within `1..CHUNKS`, and must not overlap another pool's.
    pub fn new(chunks: Range<usize>) -> Self {
        Self { chunks, free: Vec::new(), owners: Vec::new(), sweep_cursor: 0 }
    }

    pub fn source<'a>(&'a mut self, segment: &'a Segment, slot: SlotId) -> impl ChunkSource {
        PrivateSource { pool: self, segment, slot, swept: false }
    }

    /// Empties a receive queue that nobody reads any more, and takes its chunks back.
    pub fn reclaim(&mut self, segment: &Segment, slot: SlotId) {
        let unread = segment.receive_fifo(slot);
        unread.consume_to(unread.tail());
        unread.release_consumed(&mut self.source(segment, slot));
    }

    pub fn chunks_touched(&self) -> usize {
        self.owners.len()
    }

    pub fn is_half_full(&self) -> bool {
        self.chunks_in_use() > self.chunks.len() / 2
    }

    pub fn chunks_in_use(&self) -> usize {
        self.owners.len() - self.free.len()
    }
}

struct PrivateSource<'a> {
    pool: &'a mut PrivatePool,
    segment: &'a Segment,
    slot: SlotId,
    swept: bool,
}

impl PrivateSource<'_> {
    /// The sweep is short even when the pool is full, because other applications wait for the same
    /// lcore.
    fn sweep(&mut self) -> Option<u32> {
        let length = if std::mem::replace(&mut self.swept, true) { 1 } else { SWEEP };
        (0..length.min(self.pool.owners.len())).find_map(|_| {
            self.pool.sweep_cursor = (self.pool.sweep_cursor + 1) % self.pool.owners.len();
            let owner =
                self.pool.owners[self.pool.sweep_cursor].filter(|&owner| owner != self.slot)?;
            self.segment.receive_fifo(owner).release_consumed(self);
            self.pool.free.pop()
        })
    }

    fn grow(&mut self) -> Option<u32> {
        let chunk = self.pool.chunks.clone().nth(self.pool.owners.len())?;
        self.pool.owners.push(None);
        Some(chunk as u32)
    }
}

impl ChunkSource for PrivateSource<'_> {
    fn take(&mut self) -> Option<u32> {
        let chunk = self.pool.free.pop().or_else(|| self.sweep()).or_else(|| self.grow())?;
        self.pool.owners[chunk as usize - self.pool.chunks.start] = Some(self.slot);
        Some(chunk)
    }

    fn give(&mut self, chunk: u32) {
        // The number came from shared memory, so it may be anything.
        let owner = self.pool.owners.get_mut((chunk as usize).wrapping_sub(self.pool.chunks.start));
        if owner.and_then(Option::take).is_some() {
            self.pool.free.push(chunk);
        }
    }
}
