//! The accept queues of one application: for each listener, the established connections that the
//! program has yet to accept.
//!
//! An accept queue is the listener's receive queue in the segment, filled with [`AcceptRecord`]s,
//! so `accept` needs no call to the daemon. A connection is served by the lcore that its packets
//! arrive on. Every lcore therefore adds to these queues, under a lock that no program can reach.

use std::collections::VecDeque;

use fastsock_protocols::boundary::sessions::Tag;
use fastsock_session::shared::{AcceptRecord, Segment, SlotId};
use foldhash::HashMap;
use zerocopy::IntoBytes;

/// How many entries a queue keeps before it checks which have been accepted.
const FORGET_AT: usize = 128;

/// A slot and its generation.
pub(crate) type Entry = (SlotId, u64);

/// A listener's slot, and a connection's serial number among all that were queued.
#[derive(Clone, Copy, Default)]
pub(crate) struct QueuePosition(u32, u32);

#[derive(Default)]
pub(crate) struct AcceptQueues {
    pushes: u32,
    by_listener: HashMap<SlotId, Queue>,
}

#[derive(Default)]
struct Queue {
    /// The listening socket, or `None` once it has stopped listening.
    socket: Option<Tag>,
    backlog: usize,
    /// The daemon's private copy of the entries that the program has yet to accept.
    entries: VecDeque<(Entry, u32)>,
    accepts: u64,
    overflows: u64,
}

/// A listener's accept queue, as `fastsock show` reports it.
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct AcceptQueueView {
    /// The number of connections that wait for `accept`.
    pub accept_queue: usize,
    pub backlog: usize,
    /// The number of connections that have entered the queue.
    pub accepts: u64,
    /// The number of SYNs and final ACKs that were dropped because the queue was full.
    pub overflows: u64,
}

impl Queue {
    /// Drops the entries that the program has taken from the shared queue.
    fn forget_accepted(&mut self, segment: &Segment, listener: SlotId) {
        let waiting =
            segment.receive_fifo(segment.slot(listener)).len() / size_of::<AcceptRecord>();
        self.entries.drain(..self.entries.len().saturating_sub(waiting));
    }
}

impl AcceptQueues {
    /// Creates a listener's accept queue, or changes its backlog. The listener's receive queue must
    /// hold no chunk of another pool.
    pub(crate) fn open(&mut self, listener: SlotId, socket: Tag, backlog: usize) {
        let queue = self.by_listener.entry(listener).or_default();
        (queue.socket, queue.backlog) = (Some(socket), backlog);
    }

    /// Counts an overflow if the queue is full, since the caller then drops its segment.
    pub(crate) fn has_room(&mut self, segment: &Segment, listener: SlotId, socket: Tag) -> bool {
        self.by_listener.get_mut(&listener).is_some_and(|queue| {
            // The queue's head has to come from the program's CPU, so it is seldom looked at.
            if queue.entries.len() >= queue.backlog.min(FORGET_AT) {
                queue.forget_accepted(segment, listener);
            }
            // As on Linux, the queue holds one more than its backlog.
            let is_full = queue.entries.len() > queue.backlog;
            queue.overflows += u64::from(is_full);
            queue.socket == Some(socket) && !is_full
        })
    }

    pub(crate) fn view(&mut self, segment: &Segment, listener: SlotId) -> Option<AcceptQueueView> {
        let queue = self.by_listener.get_mut(&listener)?;
        queue.forget_accepted(segment, listener);
        let Queue { backlog, accepts, overflows, .. } = *queue;
        Some(AcceptQueueView { accept_queue: queue.entries.len(), backlog, accepts, overflows })
    }

    /// Returns `None` if the connection cannot be queued.
    pub(crate) fn push(
        &mut self,
        segment: &Segment,
        listener: SlotId,
        socket: Tag,
        entry: Entry,
    ) -> Option<QueuePosition> {
        let queue = self.by_listener.get_mut(&listener).filter(|it| it.socket == Some(socket))?;
        let record = AcceptRecord { slot: entry.0.index() as u64, generation: entry.1 };
        let (chunks, size) = (&mut segment.accept_pool().source(listener), size_of_val(&record));
        let fifo = segment.receive_fifo(segment.slot(listener));
        (fifo.write(chunks, &mut record.as_bytes(), size, size) == size).then(|| {
            self.pushes = self.pushes.wrapping_add(1);
            queue.entries.push_back((entry, self.pushes));
            queue.accepts += 1;
            QueuePosition(listener.index() as u32, self.pushes)
        })
    }

    /// Stops queueing connections, and returns those that have not been accepted.
    pub(crate) fn stop(&mut self, segment: &Segment, listener: SlotId) -> Vec<Entry> {
        self.by_listener.get_mut(&listener).map_or_else(Vec::new, |queue| {
            queue.socket = None;
            queue.forget_accepted(segment, listener);
            queue.entries.iter().map(|&(entry, _)| entry).collect()
        })
    }

    /// Like `stop`, but also empties the listener's receive queue and takes its chunks back.
    pub(crate) fn remove(&mut self, segment: &Segment, listener: SlotId) -> Vec<Entry> {
        let unaccepted = self.stop(segment, listener);
        self.by_listener.remove(&listener);
        segment.accept_pool().reclaim(listener);
        unaccepted
    }

    /// Whether the connection that was queued at `position` has yet to be accepted.
    pub(crate) fn contains(&mut self, segment: &Segment, position: QueuePosition) -> bool {
        let listener = SlotId::new(position.0 as usize);
        self.by_listener.get_mut(&listener).is_some_and(|queue| {
            queue.forget_accepted(segment, listener);
            let distance = |&(_, serial): &(Entry, u32)| serial.wrapping_sub(position.1) as i32;
            queue.entries.binary_search_by_key(&0, distance).is_ok()
        })
    }
}
