//! The two queues of ciphertext that TCP works on for a secured socket.

use std::collections::VecDeque;

use crate::seam::{Queue, Stream, Sum};

/// How much an engine may deliver before it is decrypted, and how far encryption runs ahead of TCP.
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
    /// What an engine has written beyond `incoming`, and not yet published.
    draft: Vec<u8>,
    /// What an engine has grown `incoming`'s capacity to.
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
}

impl Stream for &mut Records {
    fn queued(&mut self) -> usize {
        self.outgoing.len()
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
        let count = bytes.len().min(AHEAD.saturating_sub(self.incoming.len()));
        self.incoming.extend(&bytes[..count]);
        if count < bytes.len() {
            self.wake_below = AHEAD;
        }
        count
    }

    fn draft(&mut self, offset: usize, bytes: &[u8]) -> Option<Sum> {
        let end = offset + bytes.len();
        self.draft.resize(self.draft.len().max(end), 0);
        Some(Sum::copying(&mut self.draft[offset..end], bytes))
    }

    fn publish(&mut self, count: usize, keeps_rest: bool) {
        self.incoming.extend(&self.draft[..count]);
        self.draft.drain(..if keeps_rest { count } else { self.draft.len() });
    }

    fn unread(&mut self) -> usize {
        self.incoming.len()
    }

    fn await_reader(&mut self, unread: usize) {
        self.wake_below = unread;
    }

    /// `outgoing` has no capacity of its own: it runs ahead of TCP by a fixed amount.
    fn capacity(&mut self, queue: Queue) -> usize {
        match queue {
            Queue::Send => u32::MAX as usize,
            Queue::Receive => self.grown.max(2 * AHEAD),
        }
    }

    fn grow(&mut self, queue: Queue, capacity: usize) {
        if queue == Queue::Receive {
            self.grown = self.grown.max(capacity);
        }
    }
}
