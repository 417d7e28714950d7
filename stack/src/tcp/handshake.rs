//! The three-way handshake (RFC 9293 §3.5). It holds no buffer, so a half-open connection is cheap.

use std::time::Duration;

use fastsock_session::{Errno, Options, TcpState};

use super::SelectedEngine;
use super::engine::{Agreement, Engine, Output};
use super::output::{Flow, Sender};
use super::segment::{ACK, Header, MIN_HEADER, RST, SYN, Seq};
use crate::counters::Counter;
use crate::flow::Purpose;
use crate::host_config::TcpConfig;
use crate::net::ip;
use crate::time::Instant;
use crate::wire::Wire;

/// RFC 6298 §2.1. It doubles with each try.
const FIRST_TIMEOUT: Duration = Duration::from_secs(1);
/// Linux's defaults, which give up after 127 and 63 seconds.
const SYN_TRIES: u8 = 7;
const SYN_ACK_TRIES: u8 = 6;
/// How soon a SYN follows the reset of the peer's old connection.
const QUICK_RETRY: Duration = Duration::from_millis(5);
/// Smaller segments would let a peer or a program multiply our work.
const MIN_MSS: u16 = 88;
/// Loopback could carry more, but a window should hold many segments.
const MAX_MSS: u16 = 16384;

pub struct Handshake {
    /// Whether it came to a listener.
    pub is_passive: bool,
    pub error: Option<Errno>,
    /// Chosen when the first SYN is sent.
    iss: Seq,
    /// Where an earlier connection between the same ends stopped.
    old_send_next: Option<Seq>,
    peer: Option<Header>,
    /// Fixed from the start, since the SYN's window scale depends on it.
    receive_buffer: u32,
    tries: u8,
    began: Instant,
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

fn or_default(asked: u32, default: u32) -> u32 {
    if asked == 0 { default } else { asked }
}

impl Handshake {
    /// `syn` is the peer's, if it came first.
    pub fn new(
        syn: Option<&Header>,
        old: Option<Seq>,
        options: &Options,
        config: &TcpConfig,
    ) -> Self {
        Self {
            is_passive: syn.is_some(),
            error: None,
            iss: Seq(0),
            old_send_next: old,
            peer: syn.copied(),
            receive_buffer: or_default(options.receive_buffer, config.receive_buffer),
            tries: 0,
            began: Instant::ZERO,
            retry_at: Instant::ZERO,
        }
    }

    pub fn state(&self) -> TcpState {
        if self.peer.is_some() { TcpState::SynReceived } else { TcpState::SynSent }
    }

    pub fn has_sent(&self, seq: Seq) -> bool {
        self.tries > 0 && seq == self.iss
    }

    /// Sends the SYN if it is due, and returns when to call again.
    pub fn poll<W: Wire>(
        &mut self,
        out: &mut Sender<W>,
        options: &Options,
    ) -> Result<Instant, Errno> {
        self.error.map_or(Ok(()), Err)?;
        let now = out.io.now;
        if self.tries == 0 {
            (self.iss, self.began) = (self.choose_iss(out), now);
        }
        let give_up_at = match options.user_timeout_ms {
            0 => Instant::NEVER,
            limit => self.began + Duration::from_millis(limit.into()),
        };
        let tries = if self.is_passive { SYN_ACK_TRIES } else { SYN_TRIES };
        if now >= give_up_at || (now >= self.retry_at && self.tries == tries) {
            out.io.count(Counter::TcpHandshakeTimeout);
            return Err(Errno::TIMEDOUT);
        }
        if now >= self.retry_at {
            out.count(Counter::TcpRetransmitted, usize::from(self.tries > 0));
            self.send_syn(out, options);
            self.retry_at = now + FIRST_TIMEOUT * (1 << self.tries);
            self.tries += 1;
        }
        Ok(self.retry_at.min(give_up_at))
    }

    pub fn receive<W: Wire>(
        &mut self,
        header: &Header,
        out: &mut Sender<W>,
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
            self.peer = Some(*header);
            if acks_syn {
                return Step::Complete;
            }
            // Our SYN-ACK was lost, or both ends are opening at once.
            self.send_syn(out, options);
            return Step::Pending;
        }
        let window = 0..=SelectedEngine::offer(self.receive_buffer).0 as isize;
        let is_in_window = |peer: Header| window.contains(&(header.seq - (peer.seq + 1)));
        if acks_syn && self.peer.is_some_and(is_in_window) { Step::Complete } else { STRAY }
    }

    /// `last` is the segment that completed the handshake.
    pub fn agreement(
        &self,
        now: Instant,
        last: &Header,
        flow: &Flow,
        options: &Options,
        config: &TcpConfig,
    ) -> Agreement {
        let peer = self.peer.unwrap_or(*last);
        // RFC 9293 §3.7.1.
        let assumed = if flow.key.local_address.is_ipv4() { 536 } else { 1220 };
        Agreement {
            send_next: self.iss + 1,
            peer,
            send_mss: peer.mss.unwrap_or(assumed).clamp(MIN_MSS, own_mss(flow, options)),
            send_buffer: or_default(options.send_buffer, config.send_buffer),
            receive_buffer: self.receive_buffer,
            rtt: (self.tries == 1).then(|| now - self.began),
            owes_ack: last.has(SYN),
        }
    }

    /// RFC 6528, with Linux's clock of 64 ns, and past the old connection (RFC 1122 §4.2.2.13).
    fn choose_iss<W>(&self, out: &Sender<W>) -> Seq {
        let secret = Seq(out.io.net.secret.hash(Purpose::Sequence, out.flow.key));
        let iss = secret + (out.io.now.as_nanos() >> 6) as usize;
        self.old_send_next.filter(|old| iss - *old <= 0).map_or(iss, |old| old + 65537)
    }

    fn send_syn<W: Wire>(&self, out: &mut Sender<W>, options: &Options) {
        let (window, scale) = SelectedEngine::offer(self.receive_buffer);
        let (flags, ack) = self.peer.map_or((SYN, Seq(0)), |peer| (SYN | ACK, peer.seq + 1));
        out.send_bare(&Header {
            mss: Some(own_mss(out.flow, options)),
            scale: self.peer.is_none_or(|peer| peer.scale.is_some()).then_some(scale),
            sack_permitted: self.peer.is_none_or(|peer| peer.sack_permitted),
            ..Header::new(flags, self.iss, ack, window)
        });
    }
}
