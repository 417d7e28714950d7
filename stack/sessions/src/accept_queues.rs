//! The accept queues of one application: for each listener, the established connections that the
//! program has yet to accept.
//!
//! An accept queue is the listener's receive queue in the segment, filled with [`AcceptRecord`]s,
//! so `accept` needs no call to the daemon. A connection is served by the lcore that its packets
//! arrive on. Every lcore therefore adds to these queues, under a lock that no program can reach.

use std::collections::VecDeque;
use std::ops::Range;

use fastsock_protocols::boundary::sessions::Tag;
use fastsock_session::shared::{AcceptRecord, PrivatePool, Segment, SlotId};
use foldhash::HashMap;
use zerocopy::IntoBytes;

/// A slot and its generation.
pub(crate) type Entry = (SlotId, u64);

pub(crate) struct AcceptQueues {
    pool: PrivatePool,
    by_listener: HashMap<SlotId, Queue>,
}

#[derive(Default)]
struct Queue {
    /// The listening socket, or `None` once it has stopped listening.
    socket: Option<Tag>,
    backlog: usize,
    /// The daemon's private copy of the entries that the program has yet to accept.
    entries: VecDeque<Entry>,
}

impl Queue {
    /// Drops the entries that the program has taken from the shared queue.
    fn forget_accepted(&mut self, segment: &Segment, listener: SlotId) {
        let waiting = segment.receive_fifo(listener).len() / size_of::<AcceptRecord>();
        self.entries.drain(..self.entries.len().saturating_sub(waiting));
    }
}

impl AcceptQueues {
    pub(crate) fn new(chunks: Range<usize>) -> Self {
        Self { pool: PrivatePool::new(chunks), by_listener: HashMap::default() }
    }

    /// Creates a listener's accept queue, or changes its backlog. The listener's receive queue must
    /// hold no chunk of another pool.
    pub(crate) fn open(&mut self, listener: SlotId, socket: Tag, backlog: usize) {
        let queue = self.by_listener.entry(listener).or_default();
        (queue.socket, queue.backlog) = (Some(socket), backlog);
    }

    pub(crate) fn has_room(&mut self, segment: &Segment, listener: SlotId, socket: Tag) -> bool {
        self.by_listener.get_mut(&listener).is_some_and(|queue| {
            queue.forget_accepted(segment, listener);
            // As on Linux, the queue holds one more than its backlog.
            queue.socket == Some(socket) && queue.entries.len() <= queue.backlog
        })
    }

    /// Returns whether the connection was queued.
    pub(crate) fn push(
        &mut self,
        segment: &Segment,
        listener: SlotId,
        socket: Tag,
        entry: Entry,
    ) -> bool {
        let queue = self.by_listener.get_mut(&listener).filter(|it| it.socket == Some(socket));
        let Some(queue) = queue else { return false };
        let record = AcceptRecord { slot: entry.0.index() as u64, generation: entry.1 };
        let (chunks, size) = (&mut self.pool.source(segment, listener), size_of_val(&record));
        let written =
            segment.receive_fifo(listener).write(chunks, &mut record.as_bytes(), size, size);
        queue.entries.extend((written == size).then_some(entry));
        written == size
    }

    /// Stops queueing connections, and returns those that have not been accepted.
    pub(crate) fn stop(&mut self, segment: &Segment, listener: SlotId) -> Vec<Entry> {
        self.by_listener.get_mut(&listener).map_or_else(Vec::new, |queue| {
            queue.socket = None;
            queue.forget_accepted(segment, listener);
            queue.entries.iter().copied().collect()
        })
    }

    /// Like `stop`, but also empties the listener's receive queue and takes its chunks back.
    pub(crate) fn remove(&mut self, segment: &Segment, listener: SlotId) -> Vec<Entry> {
        let unaccepted = self.stop(segment, listener);
        self.by_listener.remove(&listener);
        self.pool.reclaim(segment, listener);
        unaccepted
    }

    /// The connections in all the queues.
    pub(crate) fn unaccepted(&mut self, segment: &Segment) -> impl Iterator<Item = Entry> {
        self.by_listener.iter_mut().flat_map(move |(&listener, queue)| {
            queue.forget_accepted(segment, listener);
            queue.entries.iter().copied()
        })
    }
}
