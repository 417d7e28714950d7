//! The three-way handshake (RFC 9293 §3.5). It holds no buffer, so a half-open connection is cheap.

use std::time::Duration;

use fastsock_session::{Errno, Options, TcpInfo, TcpState};

use super::cookies::Cookie;
use crate::boundary::device::Device;
use crate::counters::Counter;
use crate::host_config::TcpConfig;
use crate::net::flow::{FlowKey, Purpose, Secret};
use crate::net::{Io, ip};
use crate::tcp::io::Output;
use crate::tcp::output::{Flow, FlowOutput};
use crate::tcp::segment::{
    ACK, CWR, DEFAULT_MSS_V4, DEFAULT_MSS_V6, ECE, Header, MIN_HEADER, RST, SYN, Seq, TIMESTAMP_LEN,
};
use crate::tcp::tcb::rtt::micros;
use crate::tcp::tcb::timestamps::Timestamps;
use crate::tcp::tcb::{Negotiated, WindowOffer};
use crate::util::time::Instant;

/// The first retransmission timeout of a SYN (RFC 6298 §2.1). It doubles with each try.
const INITIAL_RTO: Duration = Duration::from_secs(1);
const MAX_RTO: Duration = Duration::from_secs(120);
/// Linux's defaults, which give up after 127 and 63 seconds.
const SYN_TRIES: u8 = 7;
const SYN_ACK_TRIES: u8 = 6;
/// How soon the SYN is sent again after we have reset the peer's old connection.
const QUICK_RETRY: Duration = Duration::from_millis(5);
/// Smaller segments would let a peer or a program multiply our work.
pub(super) const MIN_MSS: u16 = 88;
/// Loopback could carry more, but a window should hold many segments. This leaves 16 KiB beside the
/// timestamps, so that a write of that common size arrives in one piece.
const MAX_MSS: u16 = 16384 + TIMESTAMP_LEN as u16;

pub(crate) struct Handshake {
    /// Whether this is a passive open, begun by a SYN to a listener.
    pub is_passive: bool,
    pub error: Option<Errno>,
    /// The initial send sequence number. It is chosen when the first SYN is sent.
    iss: Seq,
    offsets: ClockOffsets,
    /// The last `snd_nxt` of an earlier connection with the same addresses and ports.
    old_snd_nxt: Option<Seq>,
    peer_syn: Option<Header>,
    /// The receive buffer's size. It is fixed now, since the SYN's window scale depends on it.
    receive_buffer: u32,
    offers_ecn: bool,
    tries: u8,
    /// More than one SYN was sent, so the answer gives no RTT sample (Karn's algorithm).
    is_ambiguous: bool,
    /// When the first SYN was sent. `None` before that, and for a SYN cookie.
    syn_sent_at: Option<Instant>,
    retry_at: Instant,
    /// The first final ACK that `TCP_DEFER_ACCEPT` has passed over, with the RTT sample that it gave.
    deferred: Option<Option<u64>>,
}

/// A flow's secret offsets from our clock, for its initial sequence number (RFC 6528) and its
/// timestamps (RFC 7323 §7.1).
#[derive(Clone, Copy)]
pub(crate) struct ClockOffsets {
    sequence: u32,
    timestamp: u32,
}

impl ClockOffsets {
    pub(crate) fn new(secret: &Secret, key: &FlowKey) -> Self {
        let hash = secret.wide_hash(Purpose::Sequence, key);
        Self { sequence: hash as u32, timestamp: (hash >> 32) as u32 }
    }
}

/// What a received segment has done to a handshake.
pub(crate) enum Step {
    Pending,
    Dropped(Counter),
    Refused,
    Complete,
}

/// The largest payload in a packet of `mtu` bytes.
pub(crate) fn mss_for(flow: &Flow, mtu: u32) -> u16 {
    let headers = ip::header_len(flow.key.local_address) + MIN_HEADER;
    mtu.saturating_sub(headers as u32).clamp(MIN_MSS.into(), MAX_MSS.into()) as u16
}

/// How long to wait for an answer to a SYN, after this many retransmissions.
fn rto(retries: u8) -> Duration {
    (INITIAL_RTO * (1 << retries.min(7))).min(MAX_RTO)
}

fn own_mss(flow: &Flow, options: &Options) -> u16 {
    let asked = if options.max_segment == 0 { MAX_MSS } else { options.max_segment.max(MIN_MSS) };
    mss_for(flow, flow.path.mtu).min(asked)
}

/// A buffer's size: the socket option, or else the configuration, or else the engine's default.
fn buffer_size(asked: u32, configured: Option<u32>, config: &TcpConfig) -> u32 {
    let asked = Some(asked).filter(|size| *size > 0);
    asked.or(configured).unwrap_or(config.engine.default_buffer())
}

impl Handshake {
    /// `syn` is the peer's SYN, for a passive open.
    pub(crate) fn new(
        syn: Option<&Header>,
        old: Option<Seq>,
        offsets: ClockOffsets,
        options: &Options,
        config: &TcpConfig,
    ) -> Self {
        let receive_buffer = buffer_size(options.receive_buffer, config.receive_buffer, config);
        Self {
            is_passive: syn.is_some(),
            error: None,
            iss: Seq(0),
            offsets,
            old_snd_nxt: old,
            peer_syn: syn.copied(),
            receive_buffer,
            offers_ecn: true,
            tries: 0,
            is_ambiguous: false,
            syn_sent_at: None,
            retry_at: Instant::ZERO,
            deferred: None,
        }
    }

    /// A handshake that answers a SYN with the cookie as its initial sequence number.
    pub(super) fn from_cookie(cookie: &Cookie, offsets: ClockOffsets, options: &Options) -> Self {
        let Cookie { iss, syn, config } = cookie;
        Self { iss: *iss, tries: 1, ..Self::new(Some(syn), None, offsets, options, config) }
    }

    pub(crate) fn state(&self) -> TcpState {
        if self.peer_syn.is_some() { TcpState::SynReceived } else { TcpState::SynSent }
    }

    pub(crate) fn info(&self) -> TcpInfo {
        let retries = self.tries.saturating_sub(1);
        TcpInfo {
            retries,
            backoff: retries,
            rto_us: micros(rto(retries).as_nanos() as u64),
            segments_out: self.tries.into(),
            segments_retransmitted: retries.into(),
            is_active: (!self.is_passive).into(),
            ..TcpInfo::default()
        }
    }

    /// Whether a final ACK without data must wait for some (tcp(7), `TCP_DEFER_ACCEPT`). When the time
    /// is up, the SYN-ACK is sent again, and the ACK that it draws is accepted.
    pub(crate) fn defers_accept(&mut self, now: Instant, options: &Options) -> bool {
        let Some(began) = self.syn_sent_at.filter(|_| self.is_passive) else { return false };
        let until = began + Duration::from_secs(options.defer_accept_s.into());
        if now < until && self.deferred.is_none() {
            (self.deferred, self.retry_at, self.tries) = (Some(self.rtt_sample(now)), until, 1);
        }
        now < until
    }

    fn rtt_sample(&self, now: Instant) -> Option<u64> {
        let fresh =
            || self.syn_sent_at.filter(|_| !self.is_ambiguous).map(|at| now.nanos_since(at));
        self.deferred.unwrap_or_else(fresh)
    }

    pub(crate) fn has_sent(&self, seq: Seq) -> bool {
        self.tries > 0 && seq == self.iss
    }

    /// Sends the SYN if it is due, and returns when to call again.
    pub(crate) fn poll<D: Device>(
        &mut self,
        out: &mut FlowOutput<D>,
        options: &Options,
    ) -> Result<Instant, Errno> {
        self.error.map_or(Ok(()), Err)?;
        let now = out.io.now;
        if self.tries == 0 {
            (self.iss, self.syn_sent_at) = (self.choose_iss(now), Some(now));
        }
        let give_up_at = match options.user_timeout_ms {
            // As on Linux, a listener's user timeout starts with the connection.
            _ if self.is_passive => Instant::NEVER,
            0 => Instant::NEVER,
            limit => self.syn_sent_at.unwrap_or(now) + Duration::from_millis(limit.into()),
        };
        let tries = match options.syn_retries {
            0 if self.is_passive => SYN_ACK_TRIES,
            0 => SYN_TRIES,
            retries => retries.saturating_add(1),
        };
        if now >= give_up_at || (now >= self.retry_at && self.tries >= tries) {
            out.io.count(Counter::TcpHandshakeTimeout);
            return Err(Errno::TIMEDOUT);
        }
        if now >= self.retry_at {
            for counter in [Counter::TcpRetransmitted, Counter::TcpSynRetransmitted] {
                out.count(counter, usize::from(self.tries > 0));
            }
            if self.tries > 0 {
                out.probe_next_hop();
            }
            // RFC 3168 §6.1.1.1: the path may drop SYNs that ask for ECN.
            self.offers_ecn &= self.tries == 0 || self.peer_syn.is_some();
            self.send_syn(out, options);
            self.retry_at = now + rto(self.tries);
            self.is_ambiguous |= self.tries > 0;
            self.tries += 1;
        }
        Ok(self.retry_at.min(give_up_at))
    }

    /// Fails the handshake. A peer that has had our SYN-ACK thinks it is connected, so it is reset.
    pub(crate) fn reset(&mut self, errno: Errno, out: &mut impl Output) {
        if let Some(peer_syn) = self.peer_syn.filter(|_| self.tries > 0) {
            out.send_bare(&Header::new(RST | ACK, self.iss + 1, peer_syn.seq + 1, 0));
        }
        self.error = Some(errno);
    }

    pub(crate) fn receive<D: Device>(
        &mut self,
        header: &Header,
        out: &mut FlowOutput<D>,
        options: &Options,
    ) -> Step {
        const STRAY: Step = Step::Dropped(Counter::TcpBadHandshake);
        if self.tries == 0 {
            return STRAY;
        }
        let acks_syn = header.has(ACK) && header.ack == self.iss + 1;
        if header.has(RST) {
            let is_exact =
                self.peer_syn.map_or(acks_syn, |peer_syn| header.seq == peer_syn.seq + 1);
            return if is_exact { Step::Refused } else { Step::Dropped(Counter::TcpBadReset) };
        }
        if header.has(ACK) && !acks_syn {
            out.send_bare(&header.reset_reply(0));
            if !self.is_passive && self.tries == 1 {
                self.retry_at = self.retry_at.min(out.io.now + QUICK_RETRY);
            }
            return STRAY;
        }
        if header.has(SYN) {
            if self.peer_syn.is_some_and(|peer_syn| peer_syn.seq != header.seq) {
                return STRAY;
            }
            // A simultaneous open does not use ECN.
            self.offers_ecn &= self.is_passive || acks_syn;
            self.peer_syn = Some(*header);
            if acks_syn {
                return Step::Complete;
            }
            // Our SYN-ACK was lost, or both ends are opening at once.
            self.send_syn(out, options);
            self.is_ambiguous = true;
            return Step::Pending;
        }
        let window = 0..=WindowOffer::new(self.receive_buffer).window as isize;
        let is_in_window = |peer_syn: Header| window.contains(&(header.seq - (peer_syn.seq + 1)));
        if acks_syn && self.peer_syn.is_some_and(is_in_window) { Step::Complete } else { STRAY }
    }

    /// What the handshake has settled. `last` is the segment that completed it.
    pub(crate) fn negotiated<D>(
        &self,
        io: &Io<D>,
        last: &Header,
        flow: &Flow,
        options: &Options,
        config: &TcpConfig,
    ) -> Negotiated {
        let peer_syn = self.peer_syn.unwrap_or(*last);
        let assumed =
            if flow.key.local_address.is_ipv4() { DEFAULT_MSS_V4 } else { DEFAULT_MSS_V6 };
        Negotiated {
            snd_nxt: self.iss + 1,
            peer_syn,
            timestamps: self.timestamps(),
            has_ecn: self.agrees_on_ecn(&peer_syn),
            send_mss: peer_syn.mss.unwrap_or(assumed).clamp(MIN_MSS, own_mss(flow, options)),
            send_buffer: buffer_size(options.send_buffer, config.send_buffer, config),
            receive_buffer: self.receive_buffer,
            rtt: self.rtt_sample(io.now),
            own_mss: own_mss(flow, options),
            is_active: !self.is_passive,
            owes_ack: last.has(SYN),
        }
    }

    /// Chooses the initial sequence number as in RFC 6528, with Linux's 64 ns clock. It must also
    /// be beyond those of an old connection (RFC 1122 §4.2.2.13).
    fn choose_iss(&self, now: Instant) -> Seq {
        let iss = Seq(self.offsets.sequence) + (now.as_nanos() >> 6) as usize;
        self.old_snd_nxt.filter(|old| iss - *old <= 0).map_or(iss, |old| old + 65537)
    }

    /// The state for the timestamp option, or `None` if the peer's SYN lacks it.
    fn timestamps(&self) -> Option<Timestamps> {
        let first = self.peer_syn.map_or(Some(Default::default()), |peer_syn| peer_syn.timestamp);
        Some(Timestamps::new(self.offsets.timestamp, first?))
    }

    /// Whether both SYNs ask for ECN (RFC 3168 §6.1.1).
    fn agrees_on_ecn(&self, peer_syn: &Header) -> bool {
        let wanted = if peer_syn.has(ACK) { ECE } else { ECE | CWR };
        self.offers_ecn && peer_syn.flags & (ECE | CWR) == wanted
    }

    pub(crate) fn send_syn<D: Device>(&self, out: &mut FlowOutput<D>, options: &Options) {
        let WindowOffer { window, scale } = WindowOffer::new(self.receive_buffer);
        let (flags, ack) = match self.peer_syn {
            None => (if self.offers_ecn { SYN | ECE | CWR } else { SYN }, Seq(0)),
            Some(peer_syn) if self.agrees_on_ecn(&peer_syn) => (SYN | ACK | ECE, peer_syn.seq + 1),
            Some(peer_syn) => (SYN | ACK, peer_syn.seq + 1),
        };
        out.send_bare(&Header {
            mss: Some(own_mss(out.flow, options)),
            scale: self.peer_syn.is_none_or(|peer_syn| peer_syn.scale.is_some()).then_some(scale),
            sack_permitted: self.peer_syn.is_none_or(|peer_syn| peer_syn.sack_permitted),
            timestamp: self.timestamps().map(|it| it.stamp(out.io.now)),
            ..Header::new(flags, self.iss, ack, window)
        });
    }
}
