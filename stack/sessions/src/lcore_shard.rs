//! One lcore's share of the slots, the chunks and the limits, which all its applications use.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fastsock_protocols::util::time::Instant;
use fastsock_session::shared::{Pool, Segment, SlotId, lcore_chunks};
use parking_lot::Mutex;

use crate::accept_queues::Entry;
use crate::lcore_channel::LcoreSender;
use crate::refusals::{Refusal, Refusals};
use crate::session_limits::SessionLimits;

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
/// ended applications to an eighth of the table of applications.
pub(crate) const MIN_LINGERING_BYTES: usize = 1 << 20;

/// Aligned so that no two lcores' counts share a cache line.
#[repr(align(128))]
pub(crate) struct LcoreShard {
    pub index: usize,
    /// The channel to each lcore, by index.
    evictions: Arc<[LcoreSender<Eviction>]>,
    limits: Arc<SessionLimits>,
    /// Users other than the daemon's own may attach, so none may take every socket.
    is_shared: bool,
    pub refusals: Arc<Refusals>,
    /// The time of this turn, in nanoseconds.
    now: Counter,
    last_event_order: Counter,
    sockets: Counter,
    sockets_by_user: Mutex<HashMap<u32, Arc<Counter>>>,
    /// The memory that ended applications keep for their closed connections. Each counts as at
    /// least [`MIN_LINGERING_BYTES`].
    pub lingering_bytes: Counter,
    pub send_memory_exhausted: Counter,
    pub low_port_denied: Counter,
}

/// A counter that only one lcore changes, so it needs no locked instruction.
#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    pub(crate) fn add(&self, change: i64) {
        self.set(self.get().saturating_add_signed(change));
    }
}

impl LcoreShard {
    pub(crate) fn new(
        index: usize,
        evictions: Arc<[LcoreSender<Eviction>]>,
        (limits, is_shared): (Arc<SessionLimits>, bool),
        refusals: Arc<Refusals>,
    ) -> Self {
        Self {
            index,
            evictions,
            limits,
            is_shared,
            refusals,
            now: Counter::default(),
            last_event_order: Counter::default(),
            sockets: Counter::default(),
            sockets_by_user: Mutex::default(),
            lingering_bytes: Counter::default(),
            send_memory_exhausted: Counter::default(),
            low_port_denied: Counter::default(),
        }
    }

    #[inline]
    pub(crate) fn set_time(&self, now: Instant) {
        self.now.set(now.as_nanos());
    }

    #[inline]
    pub(crate) fn now(&self) -> Instant {
        Instant::from_nanos(self.now.get())
    }

    /// A number that rises with each event. It keeps up with the clock, in steps of 128 ns, so that the
    /// events of different lcores can be compared.
    #[inline]
    pub(crate) fn next_event_order(&self) -> u32 {
        self.last_event_order.set((self.last_event_order.get() + 1).max(self.now.get() >> 7));
        self.last_event_order.get() as u32
    }

    #[inline]
    pub(crate) fn lcore_count(&self) -> usize {
        self.evictions.len()
    }

    #[inline]
    pub(crate) fn owns(&self, id: SlotId) -> bool {
        id.lcore(self.lcore_count()) == self.index
    }

    /// This lcore's range of the receive chunks of an application that may use `total` of them.
    pub(crate) fn receive_chunks(&self, total: usize) -> Range<usize> {
        let all = lcore_chunks(self.index, self.lcore_count());
        all.start..all.start + (total / self.lcore_count()).min(all.len())
    }

    #[inline]
    pub(crate) fn receive_pool<'a>(&self, segment: &'a Segment, chunks: &Range<usize>) -> Pool<'a> {
        segment.receive_pool(self.index, chunks.clone())
    }

    /// Whether this lcore is below its share of `limits.sessions`, and the user has less than seven
    /// eighths of what other users leave. If not, a refusal is counted.
    pub(crate) fn has_room(&self, of_user: &Counter) -> bool {
        let share = self.limits.sessions().div_ceil(self.lcore_count()) as u64;
        let refusal = match share.saturating_sub(self.sockets.get()) {
            0 => Refusal::Sessions,
            free if self.is_shared && of_user.get() >= 7 * free => Refusal::UserSessions,
            _ => return true,
        };
        self.refusals.note(refusal);
        false
    }

    /// Whether ended applications together keep more memory than one running application may use
    /// for sending.
    pub(crate) fn are_too_many_lingering(&self) -> bool {
        self.lingering_bytes.get() > self.limits.application_memory() as u64 / 2
    }

    pub(crate) fn sockets_of(&self, uid: u32) -> Arc<Counter> {
        self.sockets_by_user.lock().entry(uid).or_default().clone()
    }

    pub(crate) fn count_sockets(&self, of_user: &Counter, change: i64) {
        of_user.add(change);
        self.sockets.add(change);
    }

    /// Sends an eviction to the lcore that serves its connection.
    pub(crate) fn send_eviction(&self, eviction: Eviction) {
        let _ = self.evictions[eviction.entry.0.lcore(self.lcore_count())].send(eviction);
    }
}
