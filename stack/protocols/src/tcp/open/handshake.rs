//! The three-way handshake (RFC 9293 §3.5). It holds no buffer, so a half-open connection is cheap.

use std::time::Duration;

use fastsock_session::{Errno, Options, TcpState};

use crate::boundary::device::Device;
use crate::counters::Counter;
use crate::host_config::TcpConfig;
use crate::net::flow::Purpose;
use crate::net::{Io, ip};
use crate::tcp::io::Output;
use crate::tcp::output::{Flow, FlowOutput};
use crate::tcp::segment::{ACK, CWR, ECE, Header, MIN_HEADER, RST, SYN, Seq};
use crate::tcp::tcb::timestamps::Timestamps;
use crate::tcp::tcb::{Negotiated, WindowOffer};
use crate::util::time::Instant;

/// RFC 6298 §2.1. It doubles with each try.
const FIRST_TIMEOUT: Duration = Duration::from_secs(1);
/// Linux's defaults, which give up after 127 and 63 seconds.
const SYN_TRIES: u8 = 7;
const SYN_ACK_TRIES: u8 = 6;
/// How soon a SYN follows the reset of the peer's old connection.
const QUICK_RETRY: Duration = Duration::from_millis(5);
/// Smaller segments would let a peer or a program multiply our work.
pub const MIN_MSS: u16 = 88;
/// Loopback could carry more, but a window should hold many segments.
const MAX_MSS: u16 = 16384;

pub struct Handshake {
    /// Whether it came to a listener.
    pub is_passive: bool,
    pub error: Option<Errno>,
    /// Chosen when the first SYN is sent.
    iss: Seq,
    /// Where an earlier connection between the same ends stopped.
    old_snd_nxt: Option<Seq>,
    peer: Option<Header>,
    /// Fixed from the start, since the SYN's window scale depends on it.
    receive_buffer: u32,
    offers_ecn: bool,
    tries: u8,
    /// More than one SYN has left, so an answer cannot be timed.
    is_ambiguous: bool,
    /// When the first SYN left, unless that is forgotten.
    began: Option<Instant>,
    retry_at: Instant,
}

pub enum Step {
    Pending,
    Dropped(Counter),
    Refused,
    Complete,
}

/// The largest payload in a packet of `mtu` bytes.
pub fn mss_for(flow: &Flow, mtu: u32) -> u16 {
    let headers = ip::header_len(flow.key.local_address) + MIN_HEADER;
    mtu.saturating_sub(headers as u32).clamp(MIN_MSS.into(), MAX_MSS.into()) as u16
}

fn own_mss(flow: &Flow, options: &Options) -> u16 {
    let asked = if options.max_segment == 0 { MAX_MSS } else { options.max_segment.max(MIN_MSS) };
    mss_for(flow, flow.path.mtu).min(asked)
}

/// The socket's size, or else the config's, or else the engine's.
fn buffer_size(asked: u32, configured: Option<u32>, config: &TcpConfig) -> u32 {
    let asked = Some(asked).filter(|size| *size > 0);
    asked.or(configured).unwrap_or(config.engine.default_buffer())
}

impl Handshake {
    /// `syn` is the peer's, if it came first.
    pub fn new(
        syn: Option<&Header>,
        old: Option<Seq>,
        options: &Options,
        config: &TcpConfig,
    ) -> Self {
        let receive_buffer = buffer_size(options.receive_buffer, config.receive_buffer, config);
        Self {
            is_passive: syn.is_some(),
            error: None,
            iss: Seq(0),
            old_snd_nxt: old,
            peer: syn.copied(),
            receive_buffer,
            offers_ecn: true,
            tries: 0,
            is_ambiguous: false,
            began: None,
            retry_at: Instant::ZERO,
        }
    }

    /// One that answers `syn` with a cookie for its first sequence number.
    pub fn of_cookie(syn: &Header, cookie: Seq, options: &Options, config: &TcpConfig) -> Self {
        Self { iss: cookie, tries: 1, ..Self::new(Some(syn), None, options, config) }
    }

    pub fn state(&self) -> TcpState {
        if self.peer.is_some() { TcpState::SynReceived } else { TcpState::SynSent }
    }

    pub fn has_sent(&self, seq: Seq) -> bool {
        self.tries > 0 && seq == self.iss
    }

    /// Sends the SYN if it is due, and returns when to call again.
    pub fn poll<D: Device>(
        &mut self,
        out: &mut FlowOutput<D>,
        options: &Options,
    ) -> Result<Instant, Errno> {
        self.error.map_or(Ok(()), Err)?;
        let now = out.io.now;
        if self.tries == 0 {
            (self.iss, self.began) = (self.choose_iss(out), Some(now));
        }
        let give_up_at = match options.user_timeout_ms {
            0 => Instant::NEVER,
            limit => self.began.unwrap_or(now) + Duration::from_millis(limit.into()),
        };
        let tries = if self.is_passive { SYN_ACK_TRIES } else { SYN_TRIES };
        if now >= give_up_at || (now >= self.retry_at && self.tries == tries) {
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
            self.offers_ecn &= self.tries == 0 || self.peer.is_some();
            self.send_syn(out, options);
            self.retry_at = now + FIRST_TIMEOUT * (1 << self.tries);
            self.is_ambiguous |= self.tries > 0;
            self.tries += 1;
        }
        Ok(self.retry_at.min(give_up_at))
    }

    /// A peer that has had our SYN-ACK takes itself to be connected, and must be told.
    pub fn reset(&mut self, errno: Errno, out: &mut impl Output) {
        if let Some(peer) = self.peer.filter(|_| self.tries > 0) {
            out.send_bare(&Header::new(RST | ACK, self.iss + 1, peer.seq + 1, 0));
        }
        self.error = Some(errno);
    }

    pub fn receive<D: Device>(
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
            let is_exact = self.peer.map_or(acks_syn, |peer| header.seq == peer.seq + 1);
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
            if self.peer.is_some_and(|peer| peer.seq != header.seq) {
                return STRAY;
            }
            // Two SYNs that cross do without ECN.
            self.offers_ecn &= self.is_passive || acks_syn;
            self.peer = Some(*header);
            if acks_syn {
                return Step::Complete;
            }
            // Our SYN-ACK was lost, or both ends are opening at once.
            self.send_syn(out, options);
            self.is_ambiguous = true;
            return Step::Pending;
        }
        let window = 0..=WindowOffer::new(self.receive_buffer).window as isize;
        let is_in_window = |peer: Header| window.contains(&(header.seq - (peer.seq + 1)));
        if acks_syn && self.peer.is_some_and(is_in_window) { Step::Complete } else { STRAY }
    }

    /// `last` is the segment that completed the handshake.
    pub fn negotiated<D>(
        &self,
        io: &Io<D>,
        last: &Header,
        flow: &Flow,
        options: &Options,
        config: &TcpConfig,
    ) -> Negotiated {
        let peer = self.peer.unwrap_or(*last);
        // RFC 9293 §3.7.1.
        let assumed = if flow.key.local_address.is_ipv4() { 536 } else { 1220 };
        Negotiated {
            snd_nxt: self.iss + 1,
            peer,
            timestamps: self.timestamps(io, flow),
            has_ecn: self.agrees_on_ecn(&peer),
            send_mss: peer.mss.unwrap_or(assumed).clamp(MIN_MSS, own_mss(flow, options)),
            send_buffer: buffer_size(options.send_buffer, config.send_buffer, config),
            receive_buffer: self.receive_buffer,
            rtt: self.began.filter(|_| !self.is_ambiguous).map(|began| io.now.nanos_since(began)),
            owes_ack: last.has(SYN),
        }
    }

    /// RFC 6528, with Linux's clock of 64 ns, and past the old connection (RFC 1122 §4.2.2.13).
    fn choose_iss<D>(&self, out: &FlowOutput<D>) -> Seq {
        let secret = Seq(out.io.net.secret.hash(Purpose::Sequence, out.flow.key));
        let iss = secret + (out.io.now.as_nanos() >> 6) as usize;
        self.old_snd_nxt.filter(|old| iss - *old <= 0).map_or(iss, |old| old + 65537)
    }

    /// `None` if the peer does without them.
    fn timestamps<D>(&self, io: &Io<D>, flow: &Flow) -> Option<Timestamps> {
        let first = self.peer.map_or(Some(Default::default()), |peer| peer.timestamp);
        Some(Timestamps::new(io.net.secret.hash(Purpose::Timestamp, flow.key), first?))
    }

    /// RFC 3168 §6.1.1.
    fn agrees_on_ecn(&self, peer: &Header) -> bool {
        let wanted = if peer.has(ACK) { ECE } else { ECE | CWR };
        self.offers_ecn && peer.flags & (ECE | CWR) == wanted
    }

    pub fn send_syn<D: Device>(&self, out: &mut FlowOutput<D>, options: &Options) {
        let WindowOffer { window, scale } = WindowOffer::new(self.receive_buffer);
        let (flags, ack) = match self.peer {
            None => (if self.offers_ecn { SYN | ECE | CWR } else { SYN }, Seq(0)),
            Some(peer) if self.agrees_on_ecn(&peer) => (SYN | ACK | ECE, peer.seq + 1),
            Some(peer) => (SYN | ACK, peer.seq + 1),
        };
        out.send_bare(&Header {
            mss: Some(own_mss(out.flow, options)),
            scale: self.peer.is_none_or(|peer| peer.scale.is_some()).then_some(scale),
            sack_permitted: self.peer.is_none_or(|peer| peer.sack_permitted),
            timestamp: self.timestamps(out.io, out.flow).map(|it| it.stamp(out.io.now)),
            ..Header::new(flags, self.iss, ack, window)
        });
    }
}
