//! SYN cookies (RFC 4987 §3.6): a handshake whose whole state is our initial sequence number.
//!
//! The low 8 bits hold the SYN's options, and the other 24 are a signature. Timestamps are used if
//! the final ACK has one. ECN is declined.
//!
//! Our own window scale is not in the cookie, and follows from the config's receive buffer. A reload
//! may change that, so all of a period's cookies go by the config that its first one had.

use super::handshake::MIN_MSS;
use crate::host_config::TcpConfig;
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
    /// The last period in which cookies were issued, and the one before it in which some were. Each
    /// has the config of its cookies.
    periods: [Option<(u64, TcpConfig)>; 2],
}

/// What a cookie stands for.
pub(super) struct Cookie {
    pub iss: Seq,
    /// The peer's SYN, with its options reduced to what a cookie holds.
    pub syn: Header,
    pub config: TcpConfig,
}

fn period(now: Instant) -> u64 {
    now.as_nanos() >> PERIOD_BITS
}

impl Cookies {
    /// Whether any cookie is still valid. At other times none is checked, so none can be guessed.
    pub(crate) fn are_outstanding(&self, now: Instant) -> bool {
        self.periods[0].is_some_and(|(last, _)| period(now) <= last + 1)
    }

    pub(super) fn issue<D>(
        &mut self,
        io: &Io<D>,
        key: &FlowKey,
        syn: &Header,
        present: &TcpConfig,
    ) -> Cookie {
        let now = period(io.now);
        let config = match self.periods[0] {
            Some((last, config)) if last == now => config,
            earlier => {
                self.periods = [Some((now, *present)), earlier];
                *present
            }
        };
        let mss = syn.mss.unwrap_or(DEFAULT_MSS_V4);
        let size = MSS_TABLE.iter().rposition(|size| *size <= mss).unwrap_or(0) as u32;
        let scale = u32::from(syn.scale.unwrap_or(NO_SCALE)) << SCALE_SHIFT;
        let options = size | scale | if syn.sack_permitted { SACK_BIT } else { 0 };
        let iss = sign(io, key, syn.seq, options, now);
        Cookie { iss, syn: rebuild(syn.seq, options, syn), config }
    }

    /// The cookie whose handshake `ack` completes. `None` if `ack` carries no valid one.
    pub(super) fn validate<D>(&self, io: &Io<D>, key: &FlowKey, ack: &Header) -> Option<Cookie> {
        let (iss, seq, now) = (ack.ack.previous(), ack.seq.previous(), period(io.now));
        let options = iss.0 & OPTION_BITS;
        let mut valid = self.periods.iter().flatten().filter(|(period, _)| now <= period + 1);
        let &(_, config) = valid.find(|(period, _)| sign(io, key, seq, options, *period) == iss)?;
        Some(Cookie { iss, syn: rebuild(seq, options, ack), config })
    }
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
