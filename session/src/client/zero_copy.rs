//! Zero-copy reads of a stream, and writes that queue either all of their bytes or none.

use super::send_queue::Amount;
use super::{CallError, Flags, Handle};
use crate::Errno;
use crate::shared::{CHUNK_SIZE, Opt, Sink, Source, Span};

/// The most bytes that [`Handle::send_whole`] accepts.
const MAX_WHOLE: usize = 16 << 20;

/// A sink that passes each span to a callback instead of copying it.
struct Viewer<F> {
    remaining: usize,
    view: F,
}

impl<F: FnMut(Span) -> bool> Sink for Viewer<F> {
    fn remaining(&self) -> usize {
        self.remaining
    }

    fn drain(&mut self, span: Span) -> usize {
        if (self.view)(span) { span.raw().1 } else { 0 }
    }
}

impl Handle {
    /// Passes received bytes to `view` without copying them: up to `limit` bytes after the first
    /// `skip`, until `view` returns false. Returns the number of bytes that `view` accepted.
    ///
    /// The bytes stay in the queue until they are released or read. The call waits and fails as
    /// `receive` does.
    pub fn lend(
        &self,
        skip: usize,
        limit: usize,
        flags: Flags,
        view: impl FnMut(Span) -> bool,
    ) -> Result<usize, CallError> {
        let fifo = self.receive_fifo();
        let mut viewer = Viewer { remaining: limit, view };
        self.retry_blocking(flags.dont_wait, Opt::ReceiveTimeout, || {
            let status = self.status();
            let _lock = self.lock(&self.slot().own.receive_lock)?;
            let fresh = fifo.len().saturating_sub(skip);
            if fresh == 0 || self.is_listening() {
                return Ok(self.why_no_data(status).map(|()| 0)?);
            }
            fifo.can_reach(fifo.head(), skip + fresh.min(limit))
                .then_some(())
                .ok_or(Errno::NOMEM)?;
            let start = fifo.skip(fifo.head(), skip);
            Ok(fifo.read(start, fresh, &mut viewer).since(start))
        })
    }

    /// Consumes `count` received bytes, or all if there are fewer.
    pub fn release(&self, count: usize) {
        let fifo = self.receive_fifo();
        let _lock = self.attachment().lock_patiently(&self.slot().own.receive_lock);
        if !self.is_listening() {
            self.consume(fifo, fifo.skip(fifo.head(), count.min(fifo.len())));
        }
    }

    /// Sends all of `source` or none. Like a datagram, it may overfill the buffer.
    pub fn send_whole(&self, source: &mut (impl Source + ?Sized)) -> Result<usize, CallError> {
        let size = source.remaining();
        let pool = self.attachment().segment.send_pool(self.attachment().me());
        if size > MAX_WHOLE.min(pool.capacity() * CHUNK_SIZE / 2) {
            return Err(Errno::MSGSIZE.into());
        }
        self.retry_blocking(false, Opt::SendTimeout, || {
            let lock = self.lock_send_queue()?;
            self.check_sendable(true)?;
            Ok(self.enqueue(lock, source, Amount::Exactly(size))?)
        })
    }
}
