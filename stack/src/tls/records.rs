//! The two queues of ciphertext that TCP works on for a secured socket.

use std::collections::VecDeque;

use crate::seam::{Queue, Stream, Sum};

/// How much may wait to be decrypted, and how far encryption runs ahead of TCP.
const AHEAD: usize = 128 << 10;
/// An empty queue keeps no more memory than this.
const KEPT: usize = 2048;

#[derive(Default)]
pub struct Records {
    pub incoming: VecDeque<u8>,
    pub outgoing: VecDeque<u8>,
    /// How far into `outgoing` TCP has read. An engine may leave bytes there until they are
    /// acknowledged.
    peeked: usize,
    /// What lies beyond `incoming`, for an engine that receives out of order.
    draft: Vec<u8>,
    /// What such an engine has grown `incoming`'s capacity to.
    grown: usize,
    /// TCP waits to be woken when `incoming` is shorter than this.
    wake_below: usize,
    /// TCP has consumed something since this was last cleared.
    pub has_moved: bool,
}

impl Records {
    pub fn wants_more(&self) -> bool {
        self.outgoing.len() < self.peeked + AHEAD
    }

    /// Whether TCP has waited for room, and now has it.
    pub fn has_made_room(&mut self) -> bool {
        self.incoming.len() < self.wake_below && std::mem::take(&mut self.wake_below) > 0
    }

    pub fn trim(&mut self) {
        for queue in [&mut self.incoming, &mut self.outgoing] {
            if queue.is_empty() && queue.capacity() > KEPT {
                *queue = VecDeque::new();
            }
        }
        if self.draft.is_empty() && self.draft.capacity() > KEPT {
            self.draft = Vec::new();
        }
    }

    fn peek(&mut self, offset: usize, into: &mut [u8]) {
        let (front, back) = self.outgoing.as_slices();
        let (first, second) = match front.get(offset..) {
            Some(rest) => (rest, back),
            None => (&back[offset - front.len()..], &[][..]),
        };
        self.peeked = self.peeked.max(offset + into.len());
        let (head, tail) = into.split_at_mut(first.len().min(into.len()));
        head.copy_from_slice(&first[..head.len()]);
        tail.copy_from_slice(&second[..tail.len()]);
    }

    fn consume(&mut self, count: usize) {
        self.outgoing.drain(..count);
        self.peeked = self.peeked.saturating_sub(count);
        self.has_moved |= count > 0;
    }

    fn deliver(&mut self, bytes: &[u8]) -> usize {
        let count = bytes.len().min(AHEAD - self.incoming.len());
        self.incoming.extend(&bytes[..count]);
        if count < bytes.len() {
            self.wake_below = AHEAD;
        }
        count
    }

    fn draft(&mut self, offset: usize, bytes: &[u8]) -> Sum {
        let end = offset + bytes.len();
        self.draft.resize(self.draft.len().max(end), 0);
        Sum::copying(&mut self.draft[offset..end], bytes)
    }

    fn publish(&mut self, count: usize, keeps_rest: bool) {
        self.incoming.extend(&self.draft[..count]);
        self.draft.drain(..if keeps_rest { count } else { self.draft.len() });
    }
}

/// The queues of any one socket.
pub enum Layered<'a, S> {
    Plain(S),
    Secured(&'a mut Records),
}

impl<S: Stream> Stream for Layered<'_, S> {
    #[inline]
    fn queued(&mut self) -> usize {
        match self {
            Self::Plain(stream) => stream.queued(),
            Self::Secured(records) => records.outgoing.len(),
        }
    }

    #[inline]
    fn peek(&mut self, offset: usize, into: &mut [u8]) {
        match self {
            Self::Plain(stream) => stream.peek(offset, into),
            Self::Secured(records) => records.peek(offset, into),
        }
    }

    #[inline]
    fn consume(&mut self, count: usize) {
        match self {
            Self::Plain(stream) => stream.consume(count),
            Self::Secured(records) => records.consume(count),
        }
    }

    #[inline]
    fn deliver(&mut self, bytes: &[u8]) -> usize {
        match self {
            Self::Plain(stream) => stream.deliver(bytes),
            Self::Secured(records) => records.deliver(bytes),
        }
    }

    #[inline]
    fn peek_summing(&mut self, offset: usize, into: &mut [u8]) -> Sum {
        match self {
            Self::Plain(stream) => stream.peek_summing(offset, into),
            Self::Secured(records) => {
                records.peek(offset, into);
                Sum::of(into)
            }
        }
    }

    #[inline]
    fn draft(&mut self, offset: usize, bytes: &[u8]) -> Option<Sum> {
        match self {
            Self::Plain(stream) => stream.draft(offset, bytes),
            Self::Secured(records) => Some(records.draft(offset, bytes)),
        }
    }

    #[inline]
    fn publish(&mut self, count: usize, keeps_rest: bool) {
        match self {
            Self::Plain(stream) => stream.publish(count, keeps_rest),
            Self::Secured(records) => records.publish(count, keeps_rest),
        }
    }

    #[inline]
    fn unread(&mut self) -> usize {
        match self {
            Self::Plain(stream) => stream.unread(),
            Self::Secured(records) => records.incoming.len(),
        }
    }

    #[inline]
    fn await_reader(&mut self, unread: usize) {
        match self {
            Self::Plain(stream) => stream.await_reader(unread),
            Self::Secured(records) => records.wake_below = unread,
        }
    }

    /// `outgoing` has no capacity of its own: it runs ahead of TCP by a fixed amount.
    #[inline]
    fn capacity(&mut self, queue: Queue) -> usize {
        match (self, queue) {
            (Self::Plain(stream), _) => stream.capacity(queue),
            (Self::Secured(_), Queue::Send) => u32::MAX as usize,
            (Self::Secured(records), Queue::Receive) => records.grown.max(2 * AHEAD),
        }
    }

    fn grow(&mut self, queue: Queue, capacity: usize) {
        match (self, queue) {
            (Self::Plain(stream), _) => stream.grow(queue, capacity),
            (Self::Secured(_), Queue::Send) => {}
            (Self::Secured(records), Queue::Receive) => records.grown = records.grown.max(capacity),
        }
    }
}
