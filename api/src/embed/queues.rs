//! A socket's queues as lists of buffers, which pass between the program and the stack whole.

use fastsock_protocols::boundary::sessions::Sum;

use super::buffers::Buffers;

const DEFAULT_CAPACITY: usize = 1 << 20;
/// Received data up to this size is appended to the previous buffer, so that a peer that sends
/// single bytes cannot use up a buffer for each.
const SMALL: usize = 2048;
/// Small pieces are appended to a buffer only while it is shorter than this.
const JOINED: usize = 16 << 10;
const MAX_SPARES: usize = 1024;
const LARGEST_SPARE: usize = 128 << 10;

/// A stack of empty buffers. The most recently used is on top, since it is the most likely to be in
/// the cache.
#[derive(Default)]
pub(super) struct Spares(Vec<Vec<u8>>);

impl Spares {
    #[inline]
    pub(super) fn take(&mut self) -> Vec<u8> {
        self.0.pop().unwrap_or_default()
    }

    #[inline]
    pub(super) fn give(&mut self, mut buffer: Vec<u8>) {
        if self.0.len() < MAX_SPARES && (1..=LARGEST_SPARE).contains(&buffer.capacity()) {
            buffer.clear();
            self.0.push(buffer);
        }
    }
}

pub(super) struct Incoming {
    buffers: Buffers,
    /// The write-ahead buffer: bytes that have arrived but are not yet published to the program.
    ahead: Vec<u8>,
    pub unread: usize,
    pub capacity: usize,
    /// The stack waits for `unread` to fall below this.
    pub wake_below: usize,
}

pub(super) struct Outgoing {
    buffers: Buffers,
    /// The number of bytes of the first buffer that have been consumed.
    skip: usize,
    /// The buffer in which the last peek ended, and where the next usually starts: its index, and
    /// its offset from the start of the first buffer.
    cursor: (usize, usize),
    pub queued: usize,
    pub capacity: usize,
}

impl Default for Incoming {
    fn default() -> Self {
        let (buffers, ahead) = Default::default();
        Self { buffers, ahead, unread: 0, capacity: DEFAULT_CAPACITY, wake_below: 0 }
    }
}

impl Default for Outgoing {
    fn default() -> Self {
        let buffers = Buffers::default();
        Self { buffers, skip: 0, cursor: (0, 0), queued: 0, capacity: DEFAULT_CAPACITY }
    }
}

impl Incoming {
    #[inline]
    pub(super) fn pop(&mut self) -> Option<Vec<u8>> {
        self.buffers.pop_front().inspect(|buffer| self.unread -= buffer.len())
    }

    #[inline]
    pub(super) fn append(&mut self, bytes: &[u8], spares: &mut Spares) {
        self.unread += bytes.len();
        match self.buffers.back_mut() {
            Some(last) if bytes.len() <= SMALL && last.len() < JOINED => last.extend(bytes),
            _ => {
                let mut buffer = spares.take();
                buffer.extend(bytes);
                self.buffers.push_back(buffer);
            }
        }
    }

    #[inline]
    pub(super) fn write_ahead(&mut self, offset: usize, bytes: &[u8], spares: &mut Spares) -> Sum {
        if self.ahead.capacity() == 0 {
            self.ahead = spares.take();
        }
        if offset == self.ahead.len() {
            self.ahead.extend(bytes);
            return Sum::of(bytes);
        }
        let end = offset + bytes.len();
        self.ahead.resize(self.ahead.len().max(end), 0);
        Sum::copying(&mut self.ahead[offset..end], bytes)
    }

    #[inline]
    pub(super) fn publish(&mut self, count: usize, keeps_rest: bool, spares: &mut Spares) {
        let mut ahead = std::mem::take(&mut self.ahead);
        let has_rest = keeps_rest && count < ahead.len();
        if count > 0 && !has_rest && (count > SMALL || self.buffers.front().is_none()) {
            ahead.truncate(count);
            self.unread += count;
            return self.buffers.push_back(ahead);
        }
        if count > 0 {
            self.append(&ahead[..count], spares);
        }
        if has_rest {
            ahead.drain(..count);
            self.ahead = ahead;
        } else {
            spares.give(ahead);
        }
    }
}

impl Outgoing {
    #[inline]
    pub(super) fn push(&mut self, buffer: Vec<u8>) {
        if !buffer.is_empty() {
            self.queued += buffer.len();
            self.buffers.push_back(buffer);
        }
    }

    /// Calls `visit` for each contiguous part of the `count` bytes at `offset`, with the part's
    /// offset within that range.
    #[inline]
    pub(super) fn peek(
        &mut self,
        offset: usize,
        count: usize,
        mut visit: impl FnMut(usize, &[u8]),
    ) {
        let (first, mut done) = (self.skip + offset, 0);
        let (mut index, mut start) = if first >= self.cursor.1 { self.cursor } else { (0, 0) };
        while done < count {
            let buffer = &self.buffers[index];
            match buffer.get(first + done - start..) {
                Some(rest @ [_, ..]) => {
                    let part = &rest[..rest.len().min(count - done)];
                    visit(done, part);
                    done += part.len();
                }
                _ => (index, start) = (index + 1, start + buffer.len()),
            }
        }
        self.cursor = (index, start);
    }

    #[inline]
    pub(super) fn consume(&mut self, count: usize, spares: &mut Spares) {
        (self.queued, self.skip) = (self.queued - count, self.skip + count);
        while self.buffers.front().is_some_and(|first| first.len() <= self.skip)
            && let Some(done) = self.buffers.pop_front()
        {
            self.skip -= done.len();
            self.cursor =
                (self.cursor.0.saturating_sub(1), self.cursor.1.saturating_sub(done.len()));
            spares.give(done);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(random: &mut fastrand::Rng) -> Vec<u8> {
        let longest = [4, 300, 5000][random.usize(..3)];
        (0..random.usize(..longest)).map(|_| random.u8(..)).collect()
    }

    #[test]
    fn outgoing_bytes_read_as_one_stream() {
        let (mut random, spares) = (fastrand::Rng::with_seed(1), &mut Spares::default());
        let (mut queue, mut model) = (Outgoing::default(), Vec::new());
        for _ in 0..5000 {
            let added = bytes(&mut random);
            model.extend(&added);
            queue.push(added);
            for _ in 0..3 {
                let offset = random.usize(..=model.len());
                let (count, mut seen) = (random.usize(..=model.len() - offset), Vec::new());
                queue.peek(offset, count, |at, part| {
                    assert_eq!(at, seen.len());
                    seen.extend_from_slice(part);
                });
                assert_eq!(seen, model[offset..offset + count]);
            }
            let consumed = random.usize(..=model.len()) / random.usize(1..4);
            queue.consume(consumed, spares);
            model.drain(..consumed);
            assert_eq!(queue.queued, model.len());
        }
    }

    #[test]
    fn incoming_bytes_written_ahead_out_of_order_come_out_in_order() {
        let (mut random, spares) = (fastrand::Rng::with_seed(2), &mut Spares::default());
        let (mut queue, mut sent, mut read) = (Incoming::default(), Vec::new(), Vec::new());
        for _ in 0..5000 {
            let (first, second) = (bytes(&mut random), bytes(&mut random));
            queue.write_ahead(first.len(), &second, spares);
            queue.write_ahead(0, &first, spares);
            queue.publish(first.len(), true, spares);
            // Bytes that are never published, such as those of a frame with a bad checksum.
            queue.write_ahead(second.len(), &bytes(&mut random), spares);
            queue.publish(second.len(), false, spares);
            sent.extend(first.into_iter().chain(second));
            while let Some(buffer) = random.bool().then(|| queue.pop()).flatten() {
                assert!(!buffer.is_empty());
                read.extend(buffer);
            }
            assert_eq!(queue.unread, sent.len() - read.len());
        }
        read.extend(std::iter::from_fn(|| queue.pop()).flatten());
        assert_eq!(read, sent);
    }
}
