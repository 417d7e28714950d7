//! Several datagrams in one call: `UDP_SEGMENT` (GSO) cuts a send, and `UDP_GRO` joins a receive.

use zerocopy::IntoBytes;

use super::datagram::header_at;
use super::{CallError, Datagram, Flags, Handle};
use crate::shared::{Cursor, DatagramHeader, Fifo, Sink, Source, Span};
use crate::{DatagramInfo, Errno};

/// Linux's `UDP_MAX_SEGMENTS` and `UDP_GRO_CNT_MAX`.
const MAX_SEGMENTS: usize = 128;
const MAX_JOINED: usize = 64;
/// What is joined must fit an IPv4 datagram.
const MAX_JOINED_BYTES: usize = 65_507;

/// The records of a payload's segments, each a header and then its bytes.
struct Segments<'a, S: ?Sized> {
    payload: &'a mut S,
    info: DatagramInfo,
    header: DatagramHeader,
    /// How much of the current record has been given.
    offset: usize,
    remaining: usize,
}

impl<S: Source + ?Sized> Segments<'_, S> {
    fn begin_record(&mut self) {
        let len = self.payload.remaining().min(self.info.rules.segment_size.into());
        (self.header, self.offset) = (DatagramHeader::new(&self.info, len as u16), 0);
        // As on Linux, the whole send gets one timestamp.
        self.info.rules.timestamps = 0;
    }
}

impl<S: Source + ?Sized> Source for Segments<'_, S> {
    fn remaining(&self) -> usize {
        self.remaining
    }

    fn fill(&mut self, span: Span) -> usize {
        let mut filled = 0;
        while filled < self.remaining {
            if self.offset == DatagramHeader::SIZE + self.header.payload_len() {
                self.begin_record();
            }
            let (room, end) = (span.skip(filled), DatagramHeader::SIZE + self.header.payload_len());
            let count = match self.header.as_bytes().get(self.offset..) {
                Some(mut rest) if !rest.is_empty() => rest.fill(room),
                _ => self.payload.fill(room.take(end - self.offset)),
            };
            if count == 0 {
                break;
            }
            (filled, self.offset) = (filled + count, self.offset + count);
        }
        self.remaining -= filled;
        filled
    }
}

impl Handle {
    pub(super) fn send_segments(
        &self,
        payload: &mut (impl Source + ?Sized),
        info: &DatagramInfo,
        flags: Flags,
    ) -> Result<(), CallError> {
        let (len, size) = (payload.remaining(), usize::from(info.rules.segment_size));
        let count = len.div_ceil(size).max(1);
        self.check_fits(info, len.min(size))?;
        if count > MAX_SEGMENTS {
            return Err(Errno::INVAL.into());
        }
        let (header, remaining) = (DatagramHeader::default(), len + count * DatagramHeader::SIZE);
        let mut segments = Segments { payload, info: *info, header, offset: 0, remaining };
        segments.begin_record();
        self.enqueue_datagrams(&mut segments, flags)
    }
}

/// Adds to `first` the datagrams from `next` on that continue it and fit in `sink`. Returns where they
/// end.
pub(super) fn join(
    fifo: Fifo,
    mut next: Cursor,
    first: &mut Datagram,
    sink: &mut (impl Sink + ?Sized),
) -> Cursor {
    let size = first.len;
    for _ in 1..MAX_JOINED {
        let Ok(Some((header, payload))) = header_at(fifo, next) else { break };
        let len = header.payload_len();
        let room = size.min(sink.remaining()).min(MAX_JOINED_BYTES.saturating_sub(first.len));
        if !(1..=room).contains(&len) || header.info() != first.info {
            break;
        }
        next = fifo.read(payload, len, sink);
        (first.len, first.copied, first.segment_size) =
            (first.len + len, first.copied + len, Some(size));
        if len < size {
            break;
        }
    }
    next
}
