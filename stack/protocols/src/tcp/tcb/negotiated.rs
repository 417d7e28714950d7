//! What our SYN offers, and what the handshake settles. Both engines open with the same SYN.

use super::timestamps::Timestamps;
use crate::tcp::segment::{Header, MAX_SCALE, Seq};

/// Our SYN's window and window scale (RFC 7323 §2).
#[derive(Clone, Copy, Debug)]
pub(crate) struct WindowOffer {
    pub window: u16,
    pub scale: u8,
}

impl WindowOffer {
    /// `receive_buffer` is the most that the receive queue may grow to.
    pub(crate) fn new(receive_buffer: u32) -> Self {
        let scale = (receive_buffer.max(1).ilog2() + 1).saturating_sub(16) as u8;
        Self { window: receive_buffer.min(u16::MAX.into()) as u16, scale: scale.min(MAX_SCALE) }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Negotiated {
    /// The sequence number of the first byte that we send.
    pub snd_nxt: Seq,
    /// The peer's SYN. Its scale and SACK options are in force if they are present.
    pub peer_syn: Header,
    pub timestamps: Option<Timestamps>,
    pub has_ecn: bool,
    /// The largest segment that the peer and the path take, counting payload and options.
    pub send_mss: u16,
    /// The MSS in our SYN.
    pub own_mss: u16,
    /// We sent the first SYN.
    pub is_active: bool,
    pub send_buffer: u32,
    pub receive_buffer: u32,
    /// The handshake's round trip in nanoseconds, or `None` if it could not be timed.
    pub rtt: Option<u64>,
    /// The peer's SYN is not yet acknowledged.
    pub owes_ack: bool,
}
