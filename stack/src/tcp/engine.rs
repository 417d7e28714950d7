//! The seam between a TCP engine and all that engines share.
//!
//! An engine sees one connection, from the end of its handshake to the last ACK: segments and
//! time in, segments and a deadline out, and the session's two queues. It knows no address.

use std::time::Duration;

use fastsock_session::{Options, TcpInfo, TcpState};

use super::segment::{Header, Seq};
use crate::counters::Counter;
use crate::ready::Turn;
use crate::seam::Stream;
use crate::time::Instant;

/// The most payload that crosses the seam at once. With its headers it fits an IP packet.
pub const MAX_RUN: usize = 44 * 1460;
/// Free bytes before a received payload, where an engine may write headers.
pub const HEADROOM: usize = 64;

/// What the handshake settled.
#[derive(Clone, Copy, Debug)]
pub struct Agreement {
    /// The first byte that we send.
    pub send_next: Seq,
    /// The peer's SYN. Its scale and SACK options are in force if they are present.
    pub peer: Header,
    /// The largest payload that the peer and the path take.
    pub send_mss: u16,
    pub send_buffer: u32,
    pub receive_buffer: u32,
    /// Unless the handshake was retransmitted.
    pub rtt: Option<Duration>,
    /// The peer's SYN is not yet acknowledged.
    pub owes_ack: bool,
}

/// One received segment, or several that were joined. Its checksum is good.
pub struct Segment<'a> {
    pub header: &'a Header,
    /// [`HEADROOM`] bytes, then the payload.
    pub buffer: &'a mut [u8],
    /// How many segments it was on the wire.
    pub count: u32,
}

impl Segment<'_> {
    pub fn payload_len(&self) -> usize {
        self.buffer.len() - HEADROOM
    }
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

pub trait Output {
    /// Whether the port can take a full run now. Segments without payload need not ask.
    fn has_room(&mut self) -> bool;

    /// Sends up to [`MAX_RUN`] bytes, in segments of `mss`.
    fn send(&mut self, header: &Header, payload: &[u8], mss: usize);

    fn send_bare(&mut self, header: &Header) {
        self.send(header, &[], 1);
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

    /// The window and the scale for the SYN of a connection with this receive buffer.
    fn offer(receive_buffer: u32) -> (u16, u8);

    fn start(shared: &mut Self::Shared, now: Instant, terms: &Agreement, options: &Options)
    -> Self;

    fn retire(self, shared: &mut Self::Shared);

    /// Whether segments from `seq` on may be joined before they are received.
    fn joins(&self, seq: Seq) -> bool;

    fn receive(
        &mut self,
        shared: &mut Self::Shared,
        now: Instant,
        segment: Segment,
        output: &mut impl Output,
    ) -> Verdict;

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

    /// An ACK of the present state, from which probes, resets and TIME-WAIT are made.
    fn bare_ack(&self) -> Header;

    /// Whether `seq` is sent and not acknowledged, as a true ICMP error's is (RFC 5927 §4.1).
    fn is_in_flight(&self, seq: Seq) -> bool;

    fn lower_mss(&mut self, mss: u16);

    /// All but the path's MTU.
    fn info(&self) -> TcpInfo;
}
