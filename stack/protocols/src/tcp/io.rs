//! What passes between a connection and its host: verified segments in, bursts of bytes out. A
//! connection never sees an IP address.

use super::segment::Header;
use crate::counters::Counter;
use crate::util::checksum::{Sum, Summing};

/// The most payload that is sent in one burst. With its headers it fits in one IP packet, for TSO.
pub(super) const MAX_BURST: usize = 44 * 1460;
/// A burst has no more segments than `Output::has_room` asks the port to have room for.
pub(super) const MAX_BURST_SEGMENTS: usize = 44;
/// Free bytes before a received payload, where headers for smoltcp may be written.
pub(super) const HEADROOM: usize = 64;

/// Where a payload may be put before the connection sees its segment.
#[derive(Clone, Copy, Debug)]
pub(super) struct Placement {
    /// The offset beyond the end of the receive queue, or `None` for the host's buffer.
    pub offset: Option<usize>,
    /// How many bytes may go there.
    pub room: usize,
    /// Whether GRO may join later segments to this one.
    pub joins: bool,
}

impl Placement {
    pub(super) const BUFFER: Self = Self { offset: None, room: usize::MAX, joins: false };
}

/// One received segment, or several that GRO has joined. The checksum has been verified.
pub(super) struct Segment<'a> {
    pub header: &'a Header,
    /// [`HEADROOM`] bytes and then the payload. `None` if the payload is in the receive queue.
    pub buffer: Option<&'a mut [u8]>,
    /// The length of the payload.
    pub length: usize,
    /// The number of segments on the wire that this one stands for.
    pub count: u32,
}

/// What a connection has done with a received segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Taken,
    /// The segment was taken, and the ACK should not wait for the end of the received burst.
    Urgent,
    Reset,
    Dropped(Counter),
}

/// Bytes to send.
pub(super) trait Payload {
    fn len(&self) -> usize;

    /// Fills `into` with the bytes from `offset` on, and returns their checksum.
    fn copy(&mut self, offset: usize, into: &mut [u8]) -> Sum;

    /// Fills one part after another with the first bytes.
    fn copy_all(&mut self, parts: &mut [Summing<&mut [u8]>]);
}

struct NoPayload;

impl Payload for NoPayload {
    fn len(&self) -> usize {
        0
    }

    fn copy(&mut self, _: usize, _: &mut [u8]) -> Sum {
        Sum::default()
    }

    fn copy_all(&mut self, _: &mut [Summing<&mut [u8]>]) {}
}

/// Where a connection sends its segments and counts its events.
pub(super) trait Output {
    /// Whether the port can take a full burst now. Segments without payload are sent regardless.
    fn has_room(&mut self) -> bool;

    /// Sends up to [`MAX_BURST`] bytes, in segments of `mss`.
    fn send(&mut self, header: &Header, payload: &mut impl Payload, mss: usize);

    fn send_bare(&mut self, header: &Header) {
        self.send(header, &mut NoPayload, 1);
    }

    fn count(&mut self, counter: Counter, amount: usize);

    /// Checks the next hop's Ethernet address again, since a change of it may have caused a
    /// timeout.
    fn probe_next_hop(&mut self);
}
