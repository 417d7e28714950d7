//! GRO (generic receive offload): consecutive segments of one flow in a received burst are joined,
//! and reach the engine as one segment.
//!
//! Each payload is read once. The loop that verifies its checksum also copies it to where the
//! engine wants it: the session's receive queue, or else the host's buffer.

mod model;

use arrayvec::ArrayVec;

use self::model::Model;
use super::copy_buffer::CopyBuffer;
use super::io::{HEADROOM, Placement, Segment};
use super::segment::{ACK, Header, PSH};
use crate::boundary::device::Verified;
use crate::boundary::sessions::{Sessions, Stream, Tag};
use crate::util::checksum::{Sum, Summing};

/// The most frames that one call joins. It is more than 64 KiB takes at an MTU of 1,500.
const MAX_JOINED: usize = 48;
/// The largest TCP payload that fits in one IPv4 packet, and so the most that GRO joins.
pub(super) const MAX_PAYLOAD: usize = 65535 - 40;

/// A pushed segment of up to this size is taken for a whole message.
const SHORT_WRITE: usize = 1024;

pub(super) struct Gro {
    /// The socket for which segments are being joined.
    pub batch: Option<u32>,
    /// The header of the first segment.
    pub header: Header,
    buffer: CopyBuffer,
    /// Set if the payload goes to a session's receive queue and not to `buffer`: that session's
    /// tag, and the payload's offset beyond the end of the queue.
    ahead: Option<(Tag, usize)>,
    room: usize,
    length: usize,
    count: u32,
}

/// Whether the segment carries data and nothing else, and more of it is likely to follow.
#[inline]
pub(super) fn may_begin_batch(header: &Header, payload: &[u8]) -> bool {
    header.flags & !PSH == ACK && payload.len() > if header.has(PSH) { SHORT_WRITE } else { 0 }
}

impl Gro {
    pub(super) fn new() -> Self {
        let buffer = CopyBuffer::new(HEADROOM, MAX_PAYLOAD);
        let header = Header::default();
        Self { batch: None, header, buffer, ahead: None, room: 0, length: 0, count: 0 }
    }

    /// Copies the first payload of a batch. Returns `None` if the checksum is wrong.
    ///
    /// `reader` is the session that the payload is for. `headers` is the sum of the pseudo-header
    /// and the TCP header, or `None` if the port has already verified the checksum.
    #[inline(always)]
    pub(super) fn begin(
        &mut self,
        sessions: &mut impl Sessions,
        placement: Placement,
        reader: Option<Tag>,
        payload: &[u8],
        headers: Option<Sum>,
    ) -> Option<()> {
        (self.length, self.count, self.room) = (payload.len(), 1, placement.room.min(MAX_PAYLOAD));
        self.ahead =
            reader.zip(placement.offset).filter(|_| (1..=self.room).contains(&payload.len()));
        self.copy_first(sessions, payload, headers)
            .or_else(|| self.begin_in_buffer(sessions, payload, headers))
    }

    /// The receive queue may be out of memory, and the header must still be processed.
    #[cold]
    fn begin_in_buffer(
        &mut self,
        sessions: &mut impl Sessions,
        payload: &[u8],
        headers: Option<Sum>,
    ) -> Option<()> {
        self.ahead.take()?;
        self.copy_first(sessions, payload, headers)
    }

    /// Adds to the batch that the frame `first` began those of `next` that are valid and in sequence.
    /// Returns how many.
    #[inline(never)]
    pub(super) fn join<'a>(
        &mut self,
        sessions: &mut impl Sessions,
        first: &[u8],
        next: impl Iterator<Item = (&'a [u8], Verified)>,
    ) -> usize {
        let (Some((tag, offset)), Some(model)) = (self.ahead, &Model::new(first)) else { return 0 };
        let mut payloads = ArrayVec::<Summing<&[u8]>, MAX_JOINED>::new();
        // For each payload, its end in the batch, and whether the port has verified it.
        let (mut ends, mut end) = ([(0, false); MAX_JOINED], self.length);
        for (place, (frame, verified)) in ends.iter_mut().zip(next) {
            let matched = model.match_frame(frame, verified, self.header.seq + end);
            let Some((payload, headers)) = matched.filter(|it| end + it.0.len() <= self.room)
            else {
                break;
            };
            end += payload.len();
            *place = (end as u32, verified.transport);
            payloads.push(Summing::after(headers, payload));
        }
        if payloads.is_empty()
            || sessions.stream(tag).write_all_ahead(offset + self.length, &mut payloads).is_none()
        {
            return 0;
        }
        let is_valid = |(payload, (_, is_verified)): &(&Summing<_>, &(u32, bool))| {
            *is_verified || payload.sum.is_valid()
        };
        let joined = payloads.iter().zip(&ends).take_while(is_valid).count();
        ends[..joined].last().inspect(|(end, _)| self.length = *end as usize);
        self.count += joined as u32;
        joined
    }

    #[inline(always)]
    fn copy_first(
        &mut self,
        sessions: &mut impl Sessions,
        payload: &[u8],
        headers: Option<Sum>,
    ) -> Option<()> {
        let sum = match self.ahead {
            Some((tag, offset)) => sessions.stream(tag).write_ahead(offset, payload)?,
            None if payload.is_empty() => Sum::default(),
            None => {
                let into = &mut self.buffer.bytes()[HEADROOM..][..payload.len()];
                Sum::copying(into, payload)
            }
        };
        headers.is_none_or(|headers| (headers + sum).is_valid()).then_some(())
    }

    pub(super) fn payload_len(&self) -> usize {
        self.length
    }

    #[inline(always)]
    pub(super) fn segment(&mut self) -> Segment<'_> {
        let (header, length, count) = (&self.header, self.length, self.count);
        let buffer = self.ahead.is_none().then(|| &mut self.buffer.bytes()[..HEADROOM + length]);
        Segment { header, buffer, length, count }
    }
}
