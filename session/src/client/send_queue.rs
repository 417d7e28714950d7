//! Writing to a session's send queue, for streams and datagrams alike.

use std::sync::atomic::Ordering::Relaxed;

use super::Handle;
use crate::shared::{LockGuard, Opt, SharedPool, Source};
use crate::{Errno, wake};

/// How much of a source to queue.
#[derive(Clone, Copy)]
pub(super) enum Amount {
    /// As many bytes as fit, up to this number.
    UpTo(usize),
    /// This many bytes or none. As on Linux, the last such write may overfill the buffer.
    Exactly(usize),
}

impl Handle {
    #[inline]
    pub(super) fn lock_send_queue(&self) -> LockGuard<'static> {
        self.lock(&self.slot().own.send_lock)
    }

    /// Copies from `source` into the send queue, releases `lock`, and notifies the stack.
    ///
    /// Returns the number of bytes queued, which is 0 if the pool has no chunks or the source gives
    /// nothing. Fails with `EAGAIN` if the queue is full.
    #[inline(always)]
    pub(super) fn enqueue(
        &self,
        lock: LockGuard,
        source: &mut (impl Source + ?Sized),
        amount: Amount,
    ) -> Result<usize, Errno> {
        let (attachment, id) = (self.attachment(), self.id());
        let capacity = self.options().capacity(Opt::SendBuffer);
        let room = self.send_room(|queued| queued < capacity).ok_or(Errno::AGAIN)?;
        let (limit, at_least) = match amount {
            Amount::UpTo(limit) => (limit.min(room), 1),
            Amount::Exactly(size) => (size, size),
        };
        let mut chunks = SharedPool::source(&attachment.segment, attachment.me(), id);
        let count = attachment.segment.send_fifo(id).write(&mut chunks, source, limit, at_least);
        drop(lock);
        if count > 0 || matches!(amount, Amount::Exactly(_)) {
            attachment.notify(id);
        }
        Ok(count)
    }

    /// The number of free bytes in the send queue, if `enough` accepts the number of queued bytes.
    /// Otherwise asks the stack to signal when the queue drains.
    #[inline]
    pub(super) fn send_room(&self, enough: impl Fn(usize) -> bool) -> Option<usize> {
        let fifo = self.attachment().segment.send_fifo(self.id());
        let look = || {
            let queued = fifo.len();
            enough(queued).then(|| self.options().capacity(Opt::SendBuffer).saturating_sub(queued))
        };
        look().or_else(|| {
            let wanted = &self.slot().app.wants_space;
            if wanted.load(Relaxed) == 0 {
                wanted.store(1, Relaxed);
            }
            wake::barrier();
            look()
        })
    }
}
