//! A session's error queue (ip(7), `MSG_ERRQUEUE`): ICMP errors and timestamps, which the stack
//! queues, and the completions of `MSG_ZEROCOPY`, which are only counted.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use zerocopy::IntoBytes;

use super::Handle;
use crate::control::errno_from;
use crate::shared::{Cursor, ErrorHeader, Fifo, Opt, Sink, SlotId, request, status};
use crate::{DatagramInfo, Errno, ExtendedError, QueuedError};

/// `SO_EE_CODE_ZEROCOPY_COPIED`: the bytes were copied after all.
const COPIED: u8 = 1;

pub struct ReceivedError {
    pub entry: QueuedError,
    /// In nanoseconds since 1970.
    pub time: u64,
    /// The length of the datagram's bytes, which may be more than `copied`.
    pub len: usize,
    pub copied: usize,
}

impl Handle {
    /// Takes the oldest entry. It never waits.
    pub fn receive_error(&self, sink: &mut (impl Sink + ?Sized)) -> Result<ReceivedError, Errno> {
        if let Some(completions) = self.take_completions() {
            return Ok(completions);
        }
        let fifo = self.error_fifo().ok_or(Errno::AGAIN)?;
        let _lock = self.lock(&self.slot().own.receive_lock)?;
        let (header, payload, end) = entries(fifo, fifo.head()).next().ok_or(Errno::AGAIN)?;
        let (entry, len) = (header.entry(), header.datagram.payload_len());
        let copied = fifo.read(payload, len, sink).since(payload);
        fifo.consume_to(end);
        if entry.error.is_icmp() {
            // As on Linux, the next ICMP error becomes the socket's pending error.
            self.slot().own.errors_reported.store(end.position, Relaxed);
        }
        Ok(ReceivedError { entry, time: header.datagram.time, len, copied })
    }

    /// Whether the program has set `IP_RECVERR` for the family of `remote`.
    #[inline]
    pub(super) fn queues_errors(&self, remote: SocketAddr) -> bool {
        self.options().queues_errors(remote.is_ipv6())
    }

    /// Call this after a send with `MSG_ZEROCOPY`. Its bytes have been copied, so it is complete.
    pub fn complete_zerocopy(&self) {
        if self.options().is_on(Opt::ZeroCopy) {
            self.slot().own.zerocopy.fetch_add(1 << 32, AcqRel);
            self.request(request::EVENT);
        }
    }

    /// Whether the next call would fail with an error that `SO_ERROR` has not reported.
    pub fn has_pending_error(&self) -> bool {
        let has_unreported =
            |fifo: Fifo| self.unreported(fifo).any(|(header, ..)| header.entry().error.is_icmp());
        self.slot().stack.error.load(Acquire) != 0
            || self.error_fifo().is_some_and(|fifo| {
                self.lock(&self.slot().own.receive_lock).is_ok_and(|_lock| has_unreported(fifo))
            })
    }

    /// The entries that `SO_ERROR` has yet to look at. The caller holds the receive lock.
    fn unreported<'a>(
        &self,
        fifo: Fifo<'a>,
    ) -> impl Iterator<Item = (ErrorHeader, Cursor, Cursor)> + use<'a> {
        let head = fifo.head();
        let seen =
            self.slot().own.errors_reported.load(Relaxed).wrapping_sub(head.position) as usize;
        entries(fifo, if seen <= fifo.len() { fifo.skip(head, seen) } else { head })
    }

    #[inline]
    pub fn has_queued_errors(&self) -> bool {
        let zerocopy = self.slot().own.zerocopy.load(Acquire);
        zerocopy as u32 != (zerocopy >> 32) as u32
            || self.error_fifo().is_some_and(|fifo| !fifo.is_empty())
    }

    /// The errno of the newest ICMP error that `SO_ERROR` has not reported. The stack does not write
    /// it to the slot, because a program could then see one of the two without the other.
    #[cold]
    pub(super) fn take_queued_errno(&self) -> Option<Errno> {
        let (fifo, reported) = (self.error_fifo()?, &self.slot().own.errors_reported);
        if fifo.is_empty() || reported.load(Relaxed) == fifo.tail().position {
            return None;
        }
        let _lock = self.lock(&self.slot().own.receive_lock).ok()?;
        let mut errno = None;
        for (header, _, end) in self.unreported(fifo) {
            let error = header.entry().error;
            errno = errno_from(error.errno).filter(|_| error.is_icmp()).or(errno);
            reported.store(end.position, Relaxed);
        }
        errno
    }

    pub(super) fn purge_errors(&self) {
        let Some(fifo) = self.error_fifo() else { return };
        let Ok(_lock) = self.lock(&self.slot().own.receive_lock) else { return };
        fifo.consume_to(fifo.tail());
    }

    #[inline]
    fn error_fifo(&self) -> Option<Fifo<'static>> {
        if self.status() & status::HAS_ERROR_QUEUE == 0 {
            return None;
        }
        let (segment, id) = (&self.attachment().segment, self.slot().error_slot.load(Relaxed));
        segment.try_slot(SlotId::new(id as usize)).map(|slot| segment.receive_fifo(slot))
    }

    /// All the completions that the program has not read, as one range.
    fn take_completions(&self) -> Option<ReceivedError> {
        let catch_up = |word: u64| Some(word >> 32 << 32 | word >> 32).filter(|&new| new != word);
        let word = self.slot().own.zerocopy.fetch_update(AcqRel, Acquire, catch_up).ok()?;
        let error = ExtendedError {
            origin: ExtendedError::ZEROCOPY,
            code: COPIED,
            info: word as u32,
            data: ((word >> 32) as u32).wrapping_sub(1),
            ..ExtendedError::default()
        };
        let entry = QueuedError { error, offender: None, info: DatagramInfo::to(self.wildcard()) };
        Some(ReceivedError { entry, time: 0, len: 0, copied: 0 })
    }
}

/// The entries from `start` on, each with the start and the end of its payload.
fn entries(fifo: Fifo, mut start: Cursor) -> impl Iterator<Item = (ErrorHeader, Cursor, Cursor)> {
    const SIZE: usize = size_of::<ErrorHeader>();
    std::iter::from_fn(move || {
        let mut header = ErrorHeader::default();
        (fifo.len_from(start) >= SIZE && fifo.can_reach(start, SIZE)).then_some(())?;
        let payload = fifo.read(start, SIZE, &mut header.as_mut_bytes());
        let len = header.datagram.payload_len();
        start = fifo.skip(payload, len);
        (start.since(payload) == len).then_some((header, payload, start))
    })
}
