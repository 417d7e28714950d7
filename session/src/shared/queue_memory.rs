//! A segment's three kinds of pool, and how much of one a send queue may use.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::chunk_states::Direction;
use super::limits::{ACCEPT_CHUNKS, DATA_CHUNKS, MAX_LCORES};
use super::lock::Owner;
use super::options::Opt;
use super::pool::Pool;
use super::segment::Segment;
use super::slot::{Slot, status};

impl Segment {
    /// The pool of the send queues, as process `me` uses it.
    #[inline]
    pub fn send_pool(&self, me: Owner) -> Pool<'_> {
        let len = (self.send_chunks.load(Relaxed) as usize).min(DATA_CHUNKS.len());
        let chunks = DATA_CHUNKS.start..DATA_CHUNKS.start + len;
        Pool::new(self, Direction::Send(me), &self.send_usage, chunks)
    }

    /// The bytes that a send queue may hold now: its buffer's size, or less if memory is short.
    #[inline]
    pub fn send_capacity(&self, slot: &Slot) -> usize {
        let is_draining = slot.stack.status.load(Relaxed) & status::DRAINING != 0;
        slot.options.capacity(Opt::SendBuffer).min(self.send_pool(Owner::DAEMON).share(is_draining))
    }

    /// As on Linux, a socket is writable while a third of its buffer is free, and less than half of
    /// `TCP_NOTSENT_LOWAT` is unsent.
    #[inline]
    pub fn is_writable(&self, slot: &Slot) -> bool {
        let queued = self.send_fifo(slot).len();
        queued == 0
            || queued <= self.send_capacity(slot) / 3 * 2 && !self.has_too_much_unsent(slot, 2)
    }

    /// Whether the unsent bytes, times `factor`, have reached `TCP_NOTSENT_LOWAT`.
    #[inline]
    pub fn has_too_much_unsent(&self, slot: &Slot, factor: usize) -> bool {
        slot.options.chosen_value(Opt::NotSentLowWater).is_some_and(|limit| {
            let fifo = self.send_fifo(slot);
            // `sent_to` lags behind the head until the stack first writes it.
            let unsent = fifo.tail().position.wrapping_sub(slot.sent_to.load(Relaxed)) as usize;
            unsent.min(fifo.len()) * factor >= limit as u32 as usize
        })
    }

    /// The pool of one lcore's receive queues. `chunks` must not overlap another lcore's.
    #[inline]
    pub fn receive_pool(&self, lcore: usize, chunks: Range<usize>) -> Pool<'_> {
        Pool::new(self, Direction::Receive, &self.receive_usage[lcore % MAX_LCORES], chunks)
    }

    pub fn accept_pool(&self) -> Pool<'_> {
        Pool::new(self, Direction::Receive, &self.accept_usage, ACCEPT_CHUNKS)
    }
}
