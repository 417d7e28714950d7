//! Reading and writing a TCP session.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::send_queue::Amount;
use super::{CallError, Handle};
use crate::shared::{
    Cursor, Details, Fifo, MIN_SHARE, Opt, Sink, Source, kind, status, wants, write_marks,
};
use crate::{Errno, wake};

/// The `MSG_*` flags of one call.
#[derive(Clone, Copy, Debug, Default)]
pub struct Flags {
    pub dont_wait: bool,
    pub peek: bool,
    pub wait_all: bool,
    /// More data follows, so a partial segment or datagram should wait for it.
    pub more: bool,
    /// `MSG_EOR`: later data must not share a segment with this.
    pub ends_record: bool,
}

/// A long write is queued in pieces of this size, so that the stack can start sending before it is
/// all copied.
const PIECE: usize = 64 << 10;

impl Handle {
    /// Sends all of `source`, unless the call may not block, is interrupted or the source stalls.
    #[inline(always)]
    pub fn send(
        &self,
        source: &mut (impl Source + ?Sized),
        flags: Flags,
    ) -> Result<usize, CallError> {
        let is_plain = !flags.more && !flags.ends_record;
        match is_plain.then(|| self.send_short(source, || true)).flatten() {
            Some(count) => Ok(count),
            None => self.send_fully(source, flags),
        }
    }

    /// Sends a short message on a connection that has nothing queued. In any other case, and on a UDP
    /// socket, it does nothing and returns `None`.
    ///
    /// The caller needs no reference, because the session cannot end while this holds the queue's lock.
    /// `is_held` is asked under that lock whether the process still has a reference. What follows the
    /// unlock may reach the slot's next session, and so is only a notification or a prefetch.
    #[inline(always)]
    pub fn send_short(
        &self,
        source: &mut (impl Source + ?Sized),
        is_held: impl FnOnce() -> bool,
    ) -> Option<usize> {
        let (slot, attachment, wanted) = (self.slot(), self.attachment(), source.remaining());
        let fifo = attachment.segment.send_fifo(slot);
        (wanted <= MIN_SHARE && fifo.is_empty()).then_some(())?;
        let lock = self.lock_for_short_call(&slot.own.send_lock, is_held)?;
        let kind = slot.own.kind.load(Acquire) & (kind::UDP | kind::DIALLED | kind::WRITE_SHUT);
        let status = slot.stack.status.load(Acquire) & (status::CONNECTED | status::FAILED);
        let is_short = (kind, status) == (kind::DIALLED, status::CONNECTED)
            && wanted <= slot.options.capacity(Opt::SendBuffer)
            && slot.app.write_marks.load(Relaxed) == 0
            && slot.app.wants_space.load(Relaxed) == wants::NOTHING
            && !attachment.has_died();
        is_short.then_some(())?;
        let (end, count) = fifo.write_short(source)?;
        self.note_sent(end, count);
        drop(lock);
        self.notify();
        Some(count)
    }

    #[inline(never)]
    fn send_fully(
        &self,
        source: &mut (impl Source + ?Sized),
        flags: Flags,
    ) -> Result<usize, CallError> {
        let mut sent = 0;
        let outcome = self.retry_blocking(flags.dont_wait, Opt::SendTimeout, || {
            loop {
                // If this call has already sent bytes, it returns their count and leaves any error
                // for the next call.
                let (count, is_last) = self.send_piece(source, flags, sent == 0)?;
                sent += count;
                if is_last {
                    return Ok(());
                }
            }
        });
        if sent > 0 { Ok(sent) } else { outcome.map(|()| 0) }
    }

    #[inline(always)]
    pub fn receive(
        &self,
        sink: &mut (impl Sink + ?Sized),
        flags: Flags,
    ) -> Result<usize, CallError> {
        let is_plain = !flags.peek && !flags.wait_all;
        match is_plain.then(|| self.receive_ready(sink, || true)).flatten() {
            Some(count) => Ok(count),
            None => self.receive_fully(sink, flags),
        }
    }

    /// Takes bytes that are already queued. If there are none, if the call might have to wait for more,
    /// and on a UDP socket, it does nothing and returns `None`. `is_held` is as for [`Self::send_short`].
    #[inline(always)]
    pub fn receive_ready(
        &self,
        sink: &mut (impl Sink + ?Sized),
        is_held: impl FnOnce() -> bool,
    ) -> Option<usize> {
        let (slot, attachment) = (self.slot(), self.attachment());
        let fifo = attachment.segment.receive_fifo(slot);
        let is_stream =
            || slot.own.kind.load(Acquire) & (kind::UDP | kind::DIALLED) == kind::DIALLED;
        (is_stream() && !fifo.is_empty()).then_some(())?;
        let lock = self.lock_for_short_call(&slot.own.receive_lock, is_held)?;
        // The slot may have had another session until the lock was taken.
        (is_stream() && slot.options.low_water() == 1).then_some(())?;
        let (head, room) = (fifo.head(), sink.remaining());
        let end = fifo.read(head, fifo.len_from(head), sink);
        if end == head {
            // A sink that has failed has no room left.
            return (sink.remaining() < room).then_some(0);
        }
        self.note_received(end, end.since(head));
        self.consume(fifo, end);
        drop(lock);
        self.expect_reply();
        Some(end.since(head))
    }

    #[inline(never)]
    fn receive_fully(
        &self,
        sink: &mut (impl Sink + ?Sized),
        flags: Flags,
    ) -> Result<usize, CallError> {
        let low_water = if flags.wait_all { usize::MAX } else { self.options().low_water() };
        let target = low_water.min(sink.remaining());
        let may_wait = !flags.dont_wait && !self.is_nonblocking();
        let fifo = self.receive_fifo();
        let mut received = 0;
        let outcome = self.retry_blocking(flags.dont_wait, Opt::ReceiveTimeout, || {
            // Read the status before the queue: the stack delivers all data before it reports the
            // end of the stream.
            let status = self.status();
            let queued = fifo.len();
            let peeks_too_early =
                flags.peek && may_wait && queued < target && !self.is_read_over(status);
            if queued > 0 && !peeks_too_early {
                let (count, sink_stalled) = self.receive_queued(fifo, sink, flags.peek)?;
                received += count;
                if received >= target || sink_stalled || flags.peek && count > 0 {
                    return Ok(());
                }
            }
            if received > 0 && self.is_read_over(status) {
                return Ok(());
            }
            Ok(self.why_no_data(status)?)
        });
        if received > 0 { Ok(received) } else { outcome.map(|()| 0) }
    }

    /// Advances the receive queue's head, and notifies the stack if it is waiting for room.
    #[inline(always)]
    pub(super) fn consume(&self, fifo: Fifo, head: Cursor) {
        fifo.consume_to(head);
        wake::barrier();
        if self.slot().stack.wants_room.load(Relaxed) != 0 {
            self.notify();
        }
    }

    /// Returns the number of bytes queued, and whether the source is now exhausted.
    #[inline]
    fn send_piece(
        &self,
        source: &mut (impl Source + ?Sized),
        flags: Flags,
        report_error: bool,
    ) -> Result<(usize, bool), Errno> {
        let lock = self.lock_send_queue()?;
        self.check_sendable(report_error)?;
        let wanted = source.remaining();
        if flags.more || flags.ends_record || self.slot().app.write_marks.load(Relaxed) != 0 {
            self.mark_write(flags, wanted);
        }
        if wanted == 0 {
            return Ok((0, true));
        }
        let count = self.enqueue(lock, source, Amount::UpTo(wanted.min(PIECE)))?;
        Ok((count, source.remaining() == 0))
    }

    /// Tells the stack of `MSG_MORE` and `MSG_EOR`. This precedes the `wanted` bytes, so that the stack
    /// never sees those without their marks.
    fn mark_write(&self, flags: Flags, wanted: usize) {
        use write_marks::{HAD_MORE, MORE, RECORDS};
        let (word, fifo) = (&self.slot().app.write_marks, self.send_fifo());
        let before = word.load(Relaxed);
        let mut marks = if flags.more { before } else { before & !MORE };
        if flags.more && wanted > 0 {
            marks |= MORE | HAD_MORE;
            // `MSG_MORE` must not hold back earlier writes that the stack has yet to send.
            if before & MORE == 0 && !fifo.is_empty() && !self.options().is_on(Opt::Cork) {
                self.end_record(fifo.tail().position);
                marks |= RECORDS;
            }
        }
        if flags.ends_record && (1..=PIECE).contains(&wanted) {
            self.end_record(fifo.tail().position.wrapping_add(wanted as u32));
            marks |= RECORDS;
        }
        word.store(marks, Relaxed);
        if wanted == 0 && marks != before {
            self.notify();
        }
    }

    fn end_record(&self, end: u32) {
        let Some(Details { record_ends: ends, .. }) = self.attachment().segment.details(self.id())
        else {
            return;
        };
        // A write that is tried again must not push the earlier records out.
        if ends.iter().all(|earlier| earlier.load(Relaxed) != end) {
            let last = self.slot().own.serial.fetch_add(1, Relaxed) as usize;
            ends[(last + 1) % ends.len()].store(end, Relaxed);
        }
    }

    /// What `TCP_INQ` reports: the unread bytes, or 1 if only the end of the stream is left to read.
    pub fn unread_hint(&self) -> usize {
        let has_ended = self.status() & status::PEER_FINISHED != 0;
        self.receive_fifo().len().max(has_ended.into())
    }

    /// When the newest bytes arrived, in nanoseconds since 1970, or 0 if no timestamps were asked for.
    pub fn arrived_at(&self) -> u64 {
        self.slot().arrived_at.load(Relaxed)
    }

    #[inline]
    pub(super) fn check_sendable(&self, report_error: bool) -> Result<(), Errno> {
        let status = self.status();
        // Check on the daemon here, since a program that only sends has no other way to notice its
        // death.
        if status & status::FAILED != 0 || self.attachment().has_died() {
            return Err(report_error.then(|| self.take_error()).flatten().unwrap_or(Errno::PIPE));
        }
        match self.slot().own.kind.load(Acquire) & (kind::DIALLED | kind::WRITE_SHUT) {
            kind::DIALLED if status & status::CONNECTED != 0 => Ok(()),
            kind::DIALLED => Err(Errno::AGAIN),
            _ => Err(Errno::PIPE),
        }
    }

    /// Returns the number of bytes copied, and whether the sink refused some of those offered.
    #[inline]
    fn receive_queued(
        &self,
        fifo: Fifo,
        sink: &mut (impl Sink + ?Sized),
        peek: bool,
    ) -> Result<(usize, bool), Errno> {
        if !self.is(kind::DIALLED) {
            return Ok((0, false));
        }
        let _lock = self.lock(&self.slot().own.receive_lock)?;
        let head = fifo.head();
        let offered = fifo.len_from(head).min(sink.remaining());
        let end = fifo.read(head, offered, sink);
        self.note_received(end, end.since(head));
        if end == head && !fifo.can_reach(head, offered.min(1)) {
            return Err(Errno::NOMEM);
        }
        if !peek {
            self.consume(fifo, end);
        }
        self.expect_reply();
        Ok((end.since(head), end.since(head) < offered))
    }

    fn is_read_over(&self, status: u32) -> bool {
        status & (status::PEER_FINISHED | status::FAILED) != 0
            || self.is(kind::READ_SHUT)
            || self.attachment().is_dead()
    }

    /// The result of a read that found the queue empty. `Ok` means the end of the stream.
    pub(super) fn why_no_data(&self, status: u32) -> Result<(), Errno> {
        match self.is_read_over(status) {
            _ if !self.is(kind::DIALLED) => Err(Errno::NOTCONN),
            false => Err(Errno::AGAIN),
            true if status & status::PEER_FINISHED != 0 => Ok(()),
            true => self.take_error().map_or(Ok(()), Err),
        }
    }
}
