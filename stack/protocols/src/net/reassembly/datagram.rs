//! One datagram's fragments, and joining them.

use crate::counters::Counter;
use crate::net::ip::{self, Fragment, Packet};

const MAX_LENGTH: usize = 65535;
const MAX_FRAGMENTS: usize = 256;
/// How much of the first fragment is kept for an ICMP error to quote.
const QUOTED: usize = 128;
/// The limit on the bytes of frames kept for a kernel tap. It is enough for the longest datagram,
/// unless the frames are mostly headers.
const MAX_KEPT: usize = 2 * MAX_LENGTH;
/// The approximate memory cost of a fragment, in addition to its bytes.
const OVERHEAD: usize = 64;

/// A datagram that has been reassembled.
#[derive(Clone)]
pub(crate) struct Datagram {
    protocol: u8,
    quote: Vec<u8>,
    payload: Vec<u8>,
    /// The frames kept for a kernel tap: all but the one that completed the datagram.
    pub earlier_frames: Vec<Vec<u8>>,
}

impl Datagram {
    pub(crate) fn len(&self) -> usize {
        self.payload.len() + self.earlier_frames.iter().map(Vec::len).sum::<usize>()
    }

    /// The whole packet, with the header fields of its `last` fragment.
    pub(crate) fn packet<'a>(&'a self, last: &Packet<'a>) -> Option<Packet<'a>> {
        let (protocol, payload, original) = (self.protocol, &self.payload[..], &self.quote[..]);
        let whole = Packet { protocol, payload, original, fragment: None, ..*last };
        whole.skip_extensions().filter(|whole| whole.fragment.is_none())
    }
}

#[derive(Default)]
pub(super) struct Fragments {
    /// Each fragment's offset and payload, sorted by offset. Holes take no memory.
    pieces: Vec<(usize, Box<[u8]>)>,
    received: usize,
    /// The datagram's length, known once the last fragment has arrived.
    length: Option<usize>,
    /// `protocol` and `quote` come from the first fragment.
    protocol: u8,
    quote: Vec<u8>,
    frames: Vec<Vec<u8>>,
    frame_bytes: usize,
}

impl Fragments {
    /// The memory that the fragments take.
    pub(super) fn bytes(&self) -> usize {
        self.received + self.frame_bytes + OVERHEAD * self.pieces.len()
    }

    /// Whether a fragment with the same offset but different bytes has already arrived.
    pub(super) fn contradicts(&self, packet: &Packet, fragment: Fragment) -> bool {
        self.piece_at(fragment.offset).is_some_and(|piece| piece != packet.payload)
    }

    /// Whether the first fragment, stored or new, shows the datagram to be UDP without a checksum.
    pub(super) fn lacks_checksum(&self, packet: &Packet, fragment: Fragment) -> bool {
        let first = if fragment.offset == 0 { Some(packet.payload) } else { self.piece_at(0) };
        packet.protocol == ip::UDP && matches!(first, Some([_, _, _, _, _, _, 0, 0, ..]))
    }

    /// Adds a fragment, and returns whether the datagram is complete. If it is not, `frame` is kept
    /// too.
    pub(super) fn add(
        &mut self,
        packet: &Packet,
        Fragment { offset, more, .. }: Fragment,
        frame: Option<&[u8]>,
    ) -> Result<bool, Counter> {
        let (payload, end) = (packet.payload, offset + packet.payload.len());
        if self.piece_at(offset) == Some(payload) {
            return Err(Counter::FragmentDuplicate);
        }
        let index = self.pieces.partition_point(|(start, _)| *start < offset);
        let (before, after) = self.pieces.split_at(index);
        let is_valid_position = match more {
            true => payload.len().is_multiple_of(8) && self.length.is_none_or(|it| end < it),
            false => self.length.is_none() && after.is_empty(),
        };
        // RFC 5722: an overlap invalidates the whole datagram.
        let overlaps = before.last().is_some_and(|(start, piece)| start + piece.len() > offset)
            || after.first().is_some_and(|(start, _)| *start < end);
        let header = if packet.source.is_ipv4() { ip::IPV4_HEADER } else { 0 };
        let exceeds_limits = header + end > MAX_LENGTH || self.pieces.len() == MAX_FRAGMENTS;
        if !is_valid_position || overlaps || exceeds_limits || payload.is_empty() {
            return Err(Counter::FragmentMalformed);
        }
        if !more {
            self.length = Some(end);
        }
        if offset == 0 {
            self.protocol = packet.protocol;
            self.quote = packet.original[..packet.original.len().min(QUOTED)].to_vec();
        }
        self.pieces.insert(index, (offset, payload.into()));
        self.received += payload.len();
        let is_complete = self.length == Some(self.received);
        if let Some(frame) = frame.filter(|_| !is_complete && self.frame_bytes < MAX_KEPT) {
            self.frames.push(frame.to_vec());
            self.frame_bytes += frame.len();
        }
        Ok(is_complete)
    }

    /// Joins the fragments. The datagram must be complete.
    pub(super) fn join(self) -> Datagram {
        let mut payload = Vec::with_capacity(self.received);
        self.pieces.iter().for_each(|(_, piece)| payload.extend_from_slice(piece));
        let Self { protocol, quote, frames: earlier_frames, .. } = self;
        Datagram { protocol, quote, payload, earlier_frames }
    }

    fn piece_at(&self, offset: usize) -> Option<&[u8]> {
        let index = self.pieces.binary_search_by_key(&offset, |(start, _)| *start).ok()?;
        Some(&self.pieces[index].1)
    }
}
