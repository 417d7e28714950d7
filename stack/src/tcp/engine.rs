//! The seam between a TCP engine and all that engines share.
//!
//! An engine sees one connection, from the end of its handshake to the last ACK: segments and
//! time in, segments and a deadline out, and the session's two queues. It knows no address.

use fastsock_session::{Limit, Options, TcpInfo, TcpState};

use super::segment::{Header, Seq};
use super::timestamps::Timestamps;
use crate::checksum::Sum;
use crate::counters::Counter;
use crate::ready::Turn;
use crate::seam::Stream;
use crate::time::Instant;

/// The most payload that crosses the seam at once. With its headers it fits an IP packet.
pub const MAX_RUN: usize = 44 * 1460;
/// Free bytes before a received payload, where an engine may write headers.
pub const HEADROOM: usize = 64;

/// What an engine's SYN says.
#[derive(Clone, Copy, Debug)]
pub struct Offer {
    pub window: u16,
    pub scale: u8,
    pub timestamps: bool,
    pub ecn: bool,
}

/// What the handshake settled.
#[derive(Clone, Copy, Debug)]
pub struct Agreement {
    /// The first byte that we send.
    pub send_next: Seq,
    /// The peer's SYN. Its scale and SACK options are in force if they are present.
    pub peer: Header,
    pub timestamps: Option<Timestamps>,
    pub has_ecn: bool,
    /// The most that the peer and the path take, of payload and options together.
    pub send_mss: u16,
    pub send_buffer: u32,
    pub receive_buffer: u32,
    /// In nanoseconds, unless the handshake was retransmitted.
    pub rtt: Option<u64>,
    /// The peer's SYN is not yet acknowledged.
    pub owes_ack: bool,
}

/// Where a payload may be put before the engine sees its segment.
#[derive(Clone, Copy, Debug)]
pub struct Landing {
    /// Its offset in the stream's draft, or `None` for the host's buffer.
    pub offset: Option<usize>,
    /// How many bytes may go there.
    pub room: usize,
    /// Whether the segments that follow may be joined to it.
    pub joins: bool,
}

impl Landing {
    pub const BUFFER: Self = Self { offset: None, room: usize::MAX, joins: false };
}

/// One received segment, or several that were joined. Its checksum is good.
pub struct Segment<'a> {
    pub header: &'a Header,
    /// [`HEADROOM`] bytes and then the payload, unless that has landed in the stream's draft.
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

/// Since when, and for what, the engine has been waiting without progress.
#[derive(Clone, Copy, Debug)]
pub enum Wait {
    Nothing,
    Acknowledgement(Instant),
    Window(Instant),
}

/// What ended a connection's last turn.
#[derive(Clone, Copy)]
pub struct Limitation {
    pub limit: Limit,
    /// From then on an ACK is overdue, and the wait is for a loss to be found.
    pub until: Instant,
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
}

/// What the program wants of the sending side.
#[derive(Clone, Copy)]
pub struct Wishes<'a> {
    pub options: &'a Options,
    /// Send a FIN after what is queued.
    pub finish: bool,
}

pub trait Engine {
    /// What a host's connections share, such as spare buffers.
    type Shared: Default;

    /// For sockets that set no size, unless the config has one.
    const DEFAULT_BUFFER: u32;

    fn offer(receive_buffer: u32) -> Offer;

    fn start(shared: &mut Self::Shared, now: Instant, terms: &Agreement, options: &Options)
    -> Self;

    fn retire(self, shared: &mut Self::Shared);

    /// For a payload that starts at `seq`. Nothing there is lost if it proves to be damaged.
    fn landing(&self, seq: Seq) -> Landing;

    /// There is no `stream` once the program has closed.
    fn receive(
        &mut self,
        shared: &mut Self::Shared,
        now: Instant,
        segment: Segment,
        stream: Option<&mut impl Stream>,
        output: &mut impl Output,
    ) -> Verdict;

    /// Whether bytes have come that the stream has not taken.
    fn has_undelivered(&self) -> bool;

    /// Hands the program as much as it has room for.
    fn deliver(&mut self, stream: &mut impl Stream);

    /// Sends a bounded amount, and does what is due by `now`.
    fn transmit(
        &mut self,
        shared: &mut Self::Shared,
        now: Instant,
        wishes: Wishes,
        stream: &mut impl Stream,
        output: &mut impl Output,
    ) -> Turn;

    /// When `transmit` next has something to do of its own accord.
    fn deadline(&self) -> Instant;

    fn state(&self) -> TcpState;

    fn wait(&self) -> Wait;

    fn limitation(&self) -> Limitation;

    /// An ACK of the present state, from which probes, resets and TIME-WAIT are made.
    fn bare_ack(&self, now: Instant) -> Header;

    /// Whether `seq` is sent and not acknowledged, as a true ICMP error's is (RFC 5927 §4.1).
    fn is_in_flight(&self, seq: Seq) -> bool;

    /// The path takes no more than `mss`, of payload and options together.
    fn lower_mss(&mut self, mss: u16);

    /// All but the path's MTU and the times under each limit.
    fn info(&self) -> TcpInfo;
}
