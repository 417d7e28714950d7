//! What passes between a connection and its host: checked segments in, runs of bytes out.
//! A connection knows no address.

use super::segment::Header;
use crate::counters::Counter;
use crate::util::checksum::Sum;

/// The most payload that is sent at once. With its headers it fits an IP packet.
pub const MAX_RUN: usize = 44 * 1460;
/// Free bytes before a received payload, where headers for smoltcp may be written.
pub const HEADROOM: usize = 64;

/// Where a payload may be put before the connection sees its segment.
#[derive(Clone, Copy, Debug)]
pub struct Placement {
    /// How far beyond the end of the receive queue, or `None` for the host's buffer.
    pub offset: Option<usize>,
    /// How many bytes may go there.
    pub room: usize,
    /// Whether GRO may join the segments that follow to it.
    pub joins: bool,
}

impl Placement {
    pub const BUFFER: Self = Self { offset: None, room: usize::MAX, joins: false };
}

/// One received segment, or several that GRO has joined. Its checksum is good.
pub struct Segment<'a> {
    pub header: &'a Header,
    /// [`HEADROOM`] bytes and then the payload, unless that is already in the receive queue.
    pub buffer: Option<&'a mut [u8]>,
    /// Of the payload.
    pub length: usize,
    /// How many segments it was on the wire.
    pub count: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Taken,
    /// Taken, and the answer should not wait for the end of the burst.
    Urgent,
    Reset,
    Dropped(Counter),
}

/// Bytes to send, wherever they lie.
pub trait Payload {
    fn len(&self) -> usize;

    /// Fills `into` with the bytes from `offset` on, and sums them.
    fn copy(&mut self, offset: usize, into: &mut [u8]) -> Sum;
}

impl Payload for &[u8] {
    fn len(&self) -> usize {
        <[u8]>::len(self)
    }

    #[inline]
    fn copy(&mut self, offset: usize, into: &mut [u8]) -> Sum {
        Sum::copying(into, &self[offset..offset + into.len()])
    }
}

pub trait Output {
    /// Whether the port can take a full run now. Segments without payload need not ask.
    fn has_room(&mut self) -> bool;

    /// Sends up to [`MAX_RUN`] bytes, in segments of `mss`.
    fn send(&mut self, header: &Header, payload: impl Payload, mss: usize);

    fn send_bare(&mut self, header: &Header) {
        self.send(header, [].as_slice(), 1);
    }

    fn count(&mut self, counter: Counter, amount: usize);

    /// For a timeout, whose cause may be that the next hop has a new Ethernet address.
    fn probe_next_hop(&mut self);
}
