//! SYN cookies (RFC 4987 §3.6): a handshake whose whole state is our first sequence number.
//!
//! Its low 8 bits keep the SYN's options, and the other 24 sign them. Timestamps are in force if
//! the last ACK has one. ECN is declined.

use super::handshake::MIN_MSS;
use crate::net::Io;
use crate::net::flow::{FlowKey, Purpose};
use crate::tcp::segment::{Header, MAX_SCALE, SYN, Seq};
use crate::util::time::Instant;

/// A cookie is good in its own period, of 69 s, and in the next.
const PERIOD_BITS: u32 = 36;
const SIZES: [u16; 8] = [MIN_MSS, 536, 1220, 1360, 1440, 1460, 8940, 8960];
const SIZE_BITS: u32 = 0x07;
const SACK_BIT: u32 = 0x08;
const SCALE_SHIFT: u32 = 4;
const NO_SCALE: u8 = MAX_SCALE + 1;
const OPTION_BITS: u32 = 0xff;

#[derive(Default)]
pub struct Cookies {
    last_period: Option<u64>,
}

fn period(now: Instant) -> u64 {
    now.as_nanos() >> PERIOD_BITS
}

impl Cookies {
    /// Whether any may still come back. At other times none can be guessed.
    pub fn are_out(&self, now: Instant) -> bool {
        self.last_period.is_some_and(|last| period(now) <= last + 1)
    }

    /// Returns the SYN as it will be remembered, and its cookie.
    pub fn issue<D>(&mut self, io: &Io<D>, key: &FlowKey, syn: &Header) -> (Header, Seq) {
        self.last_period = Some(period(io.now));
        let mss = syn.mss.unwrap_or(SIZES[1]);
        let size = SIZES.iter().rposition(|size| *size <= mss).unwrap_or(0) as u32;
        let scale = u32::from(syn.scale.unwrap_or(NO_SCALE)) << SCALE_SHIFT;
        let options = size | scale | if syn.sack_permitted { SACK_BIT } else { 0 };
        (rebuild(syn.seq, options, syn), sign(io, key, syn.seq, options, period(io.now)))
    }
}

/// The SYN that `ack` completes, if it brings back a cookie.
pub fn redeem<D>(io: &Io<D>, key: &FlowKey, ack: &Header) -> Option<Header> {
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
        mss: Some(SIZES[(options & SIZE_BITS) as usize]),
        scale: Some((options >> SCALE_SHIFT) as u8).filter(|scale| *scale != NO_SCALE),
        sack_permitted: options & SACK_BIT != 0,
        timestamp: latest.timestamp,
        ..Header::new(SYN, seq, Seq(0), latest.window)
    }
}
