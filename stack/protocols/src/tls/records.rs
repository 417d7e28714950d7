//! The two queues of ciphertext that TCP works on for a secured socket.

use std::collections::VecDeque;

use crate::boundary::sessions::{Queue, Stream, Sum};
use crate::memory::{Budget, Charge, Need};

/// How many bytes encryption runs ahead of TCP. The initial receive window is twice this.
const ENCRYPT_AHEAD: usize = 128 << 10;
/// The capacity of a queue while memory is scarce: two full records with their headers.
const CAPACITY_IF_SCARCE: usize = 33 << 10;
/// An empty queue keeps no more memory than this.
const MAX_IDLE_CAPACITY: usize = 2048;
/// The memory that rustls holds for a connection: its keys and state, and one record.
pub(super) const BASE_BYTES: usize = 24 << 10;

pub struct Records {
    pub incoming: VecDeque<u8>,
    pub outgoing: VecDeque<u8>,
    /// How far into `outgoing` TCP has read. It leaves bytes there until they are acknowledged.
    peeked: usize,
    /// What TCP has written beyond `incoming`, and not yet published.
    ahead: Vec<u8>,
    /// The capacity that TCP's autotuning has asked for `incoming`.
    grown: usize,
    /// TCP waits to be woken when `incoming` is shorter than this.
    wake_below: usize,
    /// TCP has consumed acknowledged bytes since this flag was last cleared.
    pub has_progressed: bool,
    charge: Charge,
}

impl Records {
    pub fn new(budget: &Budget) -> Self {
        let (incoming, outgoing, peeked, ahead, grown, wake_below, has_progressed) =
            Default::default();
        let charge = budget.charge(BASE_BYTES);
        Self { incoming, outgoing, peeked, ahead, grown, wake_below, has_progressed, charge }
    }

    /// Whether encryption should go on, and there is memory for `bytes` more.
    pub fn reserve_outgoing(&mut self, bytes: usize) -> bool {
        let (length, capacity) = (self.outgoing.len(), self.outgoing.capacity());
        let has_room = length < self.peeked + ENCRYPT_AHEAD
            && (length + bytes <= capacity || self.may_grow(length + bytes))
            && self.outgoing.try_reserve(bytes).is_ok();
        self.update_charge();
        has_room
    }

    /// Whether the budget lets a queue grow to `length` bytes. It may allocate twice that.
    fn may_grow(&self, length: usize) -> bool {
        let need = if length <= CAPACITY_IF_SCARCE { Need::Progress } else { Need::Speed };
        self.charge.budget().has_room(2 * length, need)
    }

    fn update_charge(&mut self) {
        let queues = self.incoming.capacity() + self.outgoing.capacity() + self.ahead.capacity();
        self.charge.set(BASE_BYTES + queues);
    }

    /// Whether TCP has waited for room, and now has it.
    pub fn has_made_room(&mut self) -> bool {
        self.incoming.len() < self.wake_below && std::mem::take(&mut self.wake_below) > 0
    }

    pub fn trim(&mut self) {
        if self.outgoing.is_empty() && self.outgoing.capacity() > MAX_IDLE_CAPACITY {
            self.outgoing = VecDeque::new();
        }
        if self.incoming.is_empty()
            && self.ahead.is_empty()
            && self.incoming.capacity() > MAX_IDLE_CAPACITY
        {
            self.incoming = VecDeque::new();
        }
        if self.ahead.is_empty() && self.ahead.capacity() > MAX_IDLE_CAPACITY {
            self.ahead = Vec::new();
        }
        self.update_charge();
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
        self.has_progressed |= count > 0;
    }

    fn deliver(&mut self, bytes: &[u8]) -> usize {
        let count = self.write_ahead(0, bytes).map_or(0, |_| bytes.len());
        self.publish(count, false);
        count
    }

    /// Also reserves the memory that `publish` will need, because `publish` cannot fail.
    fn write_ahead(&mut self, offset: usize, bytes: &[u8]) -> Option<Sum> {
        let end = offset + bytes.len();
        let length = self.incoming.len() + end;
        if end > self.ahead.capacity() || length > self.incoming.capacity() {
            let has_room = self.may_grow(length)
                && self.ahead.try_reserve(end.saturating_sub(self.ahead.len())).is_ok()
                && self.incoming.try_reserve(end).is_ok();
            self.update_charge();
            has_room.then_some(())?;
        }
        self.ahead.resize(self.ahead.len().max(end), 0);
        Some(Sum::copying(&mut self.ahead[offset..end], bytes))
    }

    fn publish(&mut self, count: usize, keeps_rest: bool) {
        self.incoming.extend(&self.ahead[..count]);
        self.ahead.drain(..if keeps_rest { count } else { self.ahead.len() });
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
            Queue::Receive if !self.may_grow(2 * ENCRYPT_AHEAD) => CAPACITY_IF_SCARCE,
            Queue::Receive => self.grown.max(2 * ENCRYPT_AHEAD),
        }
    }

    fn grow(&mut self, queue: Queue, capacity: usize) {
        if queue == Queue::Receive {
            self.grown = self.grown.max(capacity);
        }
    }

    fn is_send_memory_scarce(&mut self) -> bool {
        !self.charge.budget().has_room(0, Need::Admission)
    }
}
