//! The two queues of ciphertext that TCP works on for a secured socket.

use std::collections::VecDeque;

use crate::seam::Stream;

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
    /// TCP has more to deliver, and waits to be woken.
    pub was_full: bool,
    /// TCP has consumed something since this was last cleared.
    pub has_moved: bool,
}

impl Records {
    pub fn wants_more(&self) -> bool {
        self.outgoing.len() < self.peeked + AHEAD
    }

    pub fn has_room(&self) -> bool {
        self.incoming.len() < AHEAD
    }

    pub fn trim(&mut self) {
        for queue in [&mut self.incoming, &mut self.outgoing] {
            if queue.is_empty() && queue.capacity() > KEPT {
                *queue = VecDeque::new();
            }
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
        self.was_full |= count < bytes.len();
        count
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
}
