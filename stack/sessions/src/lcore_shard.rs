//! One lcore's share of the work, as all its applications see it.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fastsock_protocols::limits::Limits;
use fastsock_session::shared::{CHUNK_SIZE, CHUNKS, SlotId};

use crate::accept_queues::Entry;
use crate::lcore_channel::LcoreSender;

/// The receive chunks that are set aside for accept queues. The lcores divide the others.
pub const ACCEPT_CHUNKS: Range<usize> = 1..512;

/// A queued connection whose listener, perhaps on another lcore, is gone.
#[derive(Clone, Copy)]
pub struct Eviction {
    pub application: usize,
    pub entry: Entry,
    /// The program may be accepting it right now, so the session must outlive its socket.
    pub keeps_slot: bool,
}

/// With the default limits, ended programs so take a quarter of the applications' places at most.
pub const LEAST_LINGERING: usize = 1 << 20;

/// Aligned so that no two lcores' counts share a cache line.
#[repr(align(128))]
pub struct LcoreShard {
    pub index: usize,
    evictions: Arc<[LcoreSender<Eviction>]>,
    limits: Limits,
    sockets: Tally,
    /// The memory that ended programs keep for closed connections, each rounded up to
    /// [`LEAST_LINGERING`].
    pub lingering_bytes: Tally,
    pub sessions_exhausted: Tally,
    pub low_port_denied: Tally,
}

/// A count that one lcore alone changes.
#[derive(Default)]
pub struct Tally(AtomicU64);

impl Tally {
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn add(&self, change: i64) {
        self.0.store(self.get().saturating_add_signed(change), Relaxed);
    }
}

impl LcoreShard {
    pub fn new(index: usize, evictions: Arc<[LcoreSender<Eviction>]>, limits: Limits) -> Self {
        let (sockets, lingering_bytes, sessions_exhausted, low_port_denied) = Default::default();
        Self {
            index,
            evictions,
            limits,
            sockets,
            lingering_bytes,
            sessions_exhausted,
            low_port_denied,
        }
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.evictions.len()
    }

    #[inline]
    pub fn owns(&self, id: SlotId) -> bool {
        id.lcore(self.count()) == self.index
    }

    /// This lcore's part of what an application may receive into.
    pub fn receive_chunks(&self) -> Range<usize> {
        let all = (self.limits.application_memory / 2 / CHUNK_SIZE).min(CHUNKS - ACCEPT_CHUNKS.end);
        let each = all / self.count();
        let first = ACCEPT_CHUNKS.end + self.index * each;
        first..first + each
    }

    /// Counts a refusal if this lcore has its share of the sessions.
    pub fn has_room(&self) -> bool {
        let has_room = (self.sockets.get() as usize) < self.limits.sessions.div_ceil(self.count());
        self.sessions_exhausted.add((!has_room).into());
        has_room
    }

    /// Whether ended programs together keep more than one running program may send with.
    pub fn are_too_many_lingering(&self) -> bool {
        self.lingering_bytes.get() > self.limits.application_memory as u64 / 2
    }

    pub fn count_sockets(&self, change: i64) {
        self.sockets.add(change);
    }

    pub fn send(&self, eviction: Eviction) {
        let _ = self.evictions[eviction.entry.0.lcore(self.count())].send(eviction);
    }
}
