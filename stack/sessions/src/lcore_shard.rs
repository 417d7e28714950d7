//! One lcore's share of the slots, the chunks and the limits, which all its applications use.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fastsock_protocols::limits::Limits;
use fastsock_session::shared::{CHUNK_SIZE, CHUNKS, SlotId};

use crate::accept_queues::Entry;
use crate::lcore_channel::LcoreSender;

/// The receive chunks that are set aside for accept queues. The lcores divide the others.
pub(crate) const ACCEPT_CHUNKS: Range<usize> = 1..512;

/// An order to reset a connection in an accept queue, because its listener has stopped. The
/// listener may be on another lcore than the connection.
#[derive(Clone, Copy)]
pub(crate) struct Eviction {
    pub application: usize,
    pub entry: Entry,
    /// The program may be accepting it right now, so the session must outlive its socket.
    pub keeps_slot: bool,
}

/// The least memory that an ended application is charged for. With the default limits, this keeps
/// ended applications to a quarter of the table of applications.
pub(crate) const MIN_LINGERING_BYTES: usize = 1 << 20;

/// Aligned so that no two lcores' counts share a cache line.
#[repr(align(128))]
pub(crate) struct LcoreShard {
    pub index: usize,
    /// The channel to each lcore, by index.
    evictions: Arc<[LcoreSender<Eviction>]>,
    limits: Limits,
    sockets: Counter,
    /// The memory that ended applications keep for their closed connections. Each counts as at
    /// least [`MIN_LINGERING_BYTES`].
    pub lingering_bytes: Counter,
    pub sessions_exhausted: Counter,
    pub low_port_denied: Counter,
}

/// A counter that only one lcore changes, so it needs no locked instruction.
#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub(crate) fn add(&self, change: i64) {
        self.0.store(self.get().saturating_add_signed(change), Relaxed);
    }
}

impl LcoreShard {
    pub(crate) fn new(
        index: usize,
        evictions: Arc<[LcoreSender<Eviction>]>,
        limits: Limits,
    ) -> Self {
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
    pub(crate) fn lcore_count(&self) -> usize {
        self.evictions.len()
    }

    #[inline]
    pub(crate) fn owns(&self, id: SlotId) -> bool {
        id.lcore(self.lcore_count()) == self.index
    }

    /// This lcore's range of each application's receive chunks.
    pub(crate) fn receive_chunks(&self) -> Range<usize> {
        let all = (self.limits.application_memory / 2 / CHUNK_SIZE).min(CHUNKS - ACCEPT_CHUNKS.end);
        let each = all / self.lcore_count();
        let first = ACCEPT_CHUNKS.end + self.index * each;
        first..first + each
    }

    /// Whether this lcore is below its share of `limits.sessions`. If it is not, a refusal is
    /// counted.
    pub(crate) fn has_room(&self) -> bool {
        let has_room =
            (self.sockets.get() as usize) < self.limits.sessions.div_ceil(self.lcore_count());
        self.sessions_exhausted.add((!has_room).into());
        has_room
    }

    /// Whether ended applications together keep more memory than one running application may use
    /// for sending.
    pub(crate) fn are_too_many_lingering(&self) -> bool {
        self.lingering_bytes.get() > self.limits.application_memory as u64 / 2
    }

    pub(crate) fn count_sockets(&self, change: i64) {
        self.sockets.add(change);
    }

    /// Sends an eviction to the lcore that serves its connection.
    pub(crate) fn send_eviction(&self, eviction: Eviction) {
        let _ = self.evictions[eviction.entry.0.lcore(self.lcore_count())].send(eviction);
    }
}
