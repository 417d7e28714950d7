//! SYN cookies (RFC 4987 §3.6): a handshake whose whole state is our initial sequence number.
//!
//! The low 8 bits hold the SYN's options, and the other 24 are a signature. Timestamps are used if
//! the final ACK has one. ECN is declined.

use super::handshake::MIN_MSS;
use crate::net::Io;
use crate::net::flow::{FlowKey, Purpose};
use crate::tcp::segment::{DEFAULT_MSS_V4, DEFAULT_MSS_V6, Header, MAX_SCALE, SYN, Seq};
use crate::util::time::Instant;

/// A cookie is valid in the period of 2^36 ns (69 s) in which it was issued, and in the next.
const PERIOD_BITS: u32 = 36;
const MSS_TABLE: [u16; 8] = [MIN_MSS, DEFAULT_MSS_V4, DEFAULT_MSS_V6, 1360, 1440, 1460, 8940, 8960];
const MSS_BITS: u32 = 0x07;
const SACK_BIT: u32 = 0x08;
const SCALE_SHIFT: u32 = 4;
const NO_SCALE: u8 = MAX_SCALE + 1;
const OPTION_BITS: u32 = 0xff;

#[derive(Default)]
pub(crate) struct Cookies {
    last_period: Option<u64>,
}

fn period(now: Instant) -> u64 {
    now.as_nanos() >> PERIOD_BITS
}

impl Cookies {
    /// Whether any cookie is still valid. At other times none is checked, so none can be guessed.
    pub(crate) fn are_outstanding(&self, now: Instant) -> bool {
        self.last_period.is_some_and(|last| period(now) <= last + 1)
    }

    /// Returns the SYN with its options reduced to what a cookie holds, and the cookie.
    pub(crate) fn issue<D>(&mut self, io: &Io<D>, key: &FlowKey, syn: &Header) -> (Header, Seq) {
        self.last_period = Some(period(io.now));
        let mss = syn.mss.unwrap_or(DEFAULT_MSS_V4);
        let size = MSS_TABLE.iter().rposition(|size| *size <= mss).unwrap_or(0) as u32;
        let scale = u32::from(syn.scale.unwrap_or(NO_SCALE)) << SCALE_SHIFT;
        let options = size | scale | if syn.sack_permitted { SACK_BIT } else { 0 };
        (rebuild(syn.seq, options, syn), sign(io, key, syn.seq, options, period(io.now)))
    }
}

/// Rebuilds the SYN whose handshake `ack` completes. `None` if `ack` carries no valid cookie.
pub(super) fn validate<D>(io: &Io<D>, key: &FlowKey, ack: &Header) -> Option<Header> {
    let (cookie, seq, now) = (ack.ack.previous(), ack.seq.previous(), period(io.now));
    let options = cookie.0 & OPTION_BITS;
    let is_signed = |period| sign(io, key, seq, options, period) == cookie;
    (is_signed(now) || is_signed(now.wrapping_sub(1))).then(|| rebuild(seq, options, ack))
}

fn sign<D>(io: &Io<D>, key: &FlowKey, seq: Seq, options: u32, period: u64) -> Seq {
    let signature = io.net.secret.hash(Purpose::Cookie, (key, seq.0, options, period));
    Seq(signature & !OPTION_BITS | options)
}

fn rebuild(seq: Seq, options: u32, latest: &Header) -> Header {
    Header {
        mss: Some(MSS_TABLE[(options & MSS_BITS) as usize]),
        scale: Some((options >> SCALE_SHIFT) as u8).filter(|scale| *scale != NO_SCALE),
        sack_permitted: options & SACK_BIT != 0,
        timestamp: latest.timestamp,
        ..Header::new(SYN, seq, Seq(0), latest.window)
    }
}
