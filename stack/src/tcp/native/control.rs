//! What the sender knows of its flight, and how much more may go when (RFC 5681, RFC 6675 §4).
//!
//! Places in the stream count from its first byte, and a FIN takes one. [`super::recovery`] has the
//! answers to ACKs and timers.

use std::ops::Range;

use fastsock_session::TcpInfo;

use super::congestion::{Window, first_window};
use super::pacer::{Pace, Pacer};
use super::probe::Probe;
use super::prr::Prr;
use super::rack::Rack;
use super::scoreboard::Scoreboard;
use super::timeout::Timeout;
use super::undo::Undo;
use crate::tcp::engine::MAX_RUN;
use crate::tcp::rtt::{MIN_RTO, Rtt, SECOND, micros};
use crate::time::Instant;

/// A run has no more segments than a port is asked to have room for.
const MAX_RUN_SEGMENTS: usize = 44;
/// The pace is this much above a window for each round trip, so that the window can grow.
const STARTING_GAIN: f32 = 2.0;
const STEADY_GAIN: f32 = 1.25;

/// Numbered as Linux's `tcpi_ca_state`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Open = 0,
    /// Slowing down for a router's mark.
    Reducing = 2,
    Recovery = 3,
    /// After a timeout.
    Loss = 4,
}

pub struct Control {
    pub acked: u64,
    pub sent: u64,
    pub mss: usize,
    pub has_sack: bool,
    pub board: Scoreboard,
    pub window: Window,
    pub rtt: Rtt,
    /// The peer has yet to be told of the last slowing down (RFC 3168 §6.1.2).
    pub owes_cwr: bool,
    pub(super) phase: Phase,
    /// The phase ends when this is acknowledged.
    pub(super) phase_end: u64,
    pub(super) rack: Rack,
    pub(super) probe: Probe,
    pub(super) timeout: Timeout,
    pub(super) prr: Prr,
    pub(super) undo: Option<Box<Undo>>,
    /// Without SACK, each stands for a segment that has left the network.
    pub(super) duplicate_acks: u32,
    /// A timer wants one segment sent, whatever the windows say.
    pub(super) is_probing: bool,
    /// The window was the limit when this had been sent. It grows only while it is (RFC 7661 §4).
    pub(super) limited_until: u64,
    pacer: Pacer,
    last_sent_at: Instant,
}

impl Control {
    pub fn new(now: Instant, mss: usize, has_sack: bool, rtt: Option<u64>) -> Self {
        Self {
            acked: 0,
            sent: 0,
            mss,
            has_sack,
            board: Scoreboard::default(),
            window: Window::new(mss),
            rtt: Rtt::new(rtt),
            owes_cwr: false,
            phase: Phase::Open,
            phase_end: 0,
            rack: Rack::new(),
            probe: Probe::new(),
            timeout: Timeout::new(),
            prr: Prr::default(),
            undo: None,
            duplicate_acks: 0,
            is_probing: false,
            limited_until: 0,
            pacer: Pacer::new(now),
            last_sent_at: now,
        }
    }

    #[inline]
    pub fn deadline(&self) -> Instant {
        self.loss_deadline().min(self.pacer.deadline)
    }

    /// To be called at the start of each turn. Returns whether the retransmission timer ran out.
    #[inline]
    pub fn run_timers(&mut self, now: Instant) -> bool {
        self.pacer.deadline = Instant::NEVER;
        self.loss_deadline() <= now && self.fire_timers(now)
    }

    #[inline]
    fn loss_deadline(&self) -> Instant {
        self.timeout.deadline.min(self.probe.deadline).min(self.rack.deadline)
    }

    pub fn rto(&self) -> u64 {
        self.timeout.span(&self.rtt)
    }

    #[inline]
    pub fn is_recovering(&self) -> bool {
        matches!(self.phase, Phase::Recovery | Phase::Loss)
    }

    pub fn is_probing(&self) -> bool {
        self.is_probing
    }

    #[inline]
    pub fn longest_run(&self) -> usize {
        (MAX_RUN_SEGMENTS * self.mss).min(MAX_RUN)
    }

    #[inline]
    pub(super) fn flight(&self) -> usize {
        (self.sent - self.acked) as usize
    }

    /// What is thought to be in the network.
    #[inline]
    pub(super) fn pipe(&self) -> usize {
        let unknown = self.flight() - self.board.sacked - self.board.lost;
        unknown.saturating_sub(self.duplicate_acks as usize * self.mss)
    }

    /// As offsets from `acked`.
    #[inline]
    pub fn next_lost(&mut self) -> Option<Range<usize>> {
        let lost = self.board.next_lost(MAX_RUN)?;
        Some((lost.start - self.acked) as usize..(lost.end - self.acked) as usize)
    }

    /// How many bytes may go now: all that are `wanted`, or at least a segment.
    #[inline]
    pub fn allowance(&mut self, now: Instant, wanted: usize) -> Option<usize> {
        if self.is_probing {
            return Some(self.mss);
        }
        let (pipe, idle) = (self.pipe(), now.nanos_since(self.last_sent_at));
        if idle > MIN_RTO && self.flight() == 0 && idle > self.rto() {
            self.window.decay(idle / self.rto(), self.mss);
            self.last_sent_at = now;
        }
        let room =
            self.window.size().saturating_sub(pipe).max(if pipe == 0 { self.mss } else { 0 });
        if room < wanted.min(self.mss) || self.board.is_full() && self.board.lost == 0 {
            self.limited_until = self.sent;
            return None;
        }
        let Some(pace) = self.pace() else { return Some(room) };
        let paced = self.pacer.allowance(now, wanted.min(room), pace);
        if paced.is_none() && 2 * pipe >= self.window.size() {
            self.limited_until = self.sent;
        }
        paced.map(|credit| room.min(credit.max(self.mss)))
    }

    #[inline]
    fn pace(&self) -> Option<Pace> {
        // One stall of either end would hold the average up for many round trips.
        let rtt = Some(self.rtt.smoothed.min(self.rtt.latest)).filter(|rtt| *rtt > 0)?;
        let gain = if self.window.is_starting() { STARTING_GAIN } else { STEADY_GAIN };
        let rate = gain * self.window.size().max(self.mss) as f32 / rtt as f32;
        // A steady flow that sent ten segments at once would take most of a shared queue's drops.
        let is_steady = !self.window.is_starting() && self.flight() > 0;
        let least_burst = if is_steady { 2 * self.mss } else { first_window(self.mss) };
        Some(Pace { rate, least_burst, longest_burst: self.longest_run() })
    }

    #[inline]
    pub fn sent_new(&mut self, now: Instant, span: usize) {
        let (start, stamp) = (self.sent, self.note_sending(now, span));
        self.sent += span as u64;
        self.board.push(start..self.sent, stamp);
        if start == self.acked {
            self.timeout.restart(now, &self.rtt);
        }
        self.arm_probe(now);
    }

    /// `offset` is from `acked`.
    pub fn resent(&mut self, now: Instant, offset: usize, span: usize) {
        let start = self.acked + offset as u64;
        if self.is_probing && !self.is_recovering() {
            self.probe.retransmitted(start + span as u64);
        }
        let stamp = self.note_sending(now, span);
        self.board.resend(start..start + span as u64, stamp);
        if let Some(undo) = &mut self.undo {
            undo.resent(now, start, span);
        }
        if offset == 0 {
            self.timeout.restart(now, &self.rtt);
        }
        self.arm_probe(now);
    }

    /// Returns a time for the scoreboard, which tells the order of all that leaves in one turn.
    #[inline]
    fn note_sending(&mut self, now: Instant, span: usize) -> Instant {
        self.is_probing = false;
        self.prr.sent(span);
        self.pacer.sent(span);
        self.last_sent_at = now.max(self.last_sent_at.plus_nanos(1));
        self.last_sent_at
    }

    /// RFC 8985 §7.3: with nothing else to send, a probe repeats the last segment. Returns whether
    /// that is now waiting to be sent.
    #[inline]
    pub fn probe_with_tail(&mut self) -> bool {
        if !self.is_probing {
            return false;
        }
        let tail = self.board.tail(self.mss).filter(|_| self.board.lost == 0);
        self.is_probing = tail.map(|tail| self.board.lose(tail)).is_some();
        self.is_probing
    }

    /// RFC 1191 §6.5: what was too big is sent again at once, and is no sign of congestion.
    pub fn lower_mss(&mut self, mss: usize) {
        if mss < self.mss {
            self.mss = mss;
            self.board.lose(self.acked..self.sent);
        }
    }

    pub fn describe(&self, info: TcpInfo) -> TcpInfo {
        TcpInfo {
            send_mss: self.mss as u32,
            rto_us: micros(self.rto()),
            congestion_window: self.window.size().max(self.mss) as u32,
            slow_start_threshold: self.window.threshold().unwrap_or(0) as u32,
            pacing_rate: self.pace().map_or(0, |pace| (pace.rate * SECOND as f32) as u64),
            congestion_state: self.phase as u8,
            has_sack: self.has_sack.into(),
            ..info
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tcp::rtt::MILLISECOND;

    #[test]
    fn a_slow_and_steady_flow_sends_two_segments_at_a_time() {
        let (mss, start) = (1000, Instant::ZERO);
        let mut control = Control::new(start, mss, true, Some(100 * MILLISECOND));
        control.window.set_size(100 * mss);
        let window = control.window.back_off(mss);
        control.window.set_size(window);
        assert_eq!(control.allowance(start, window), Some(10 * mss));
        control.sent_new(start, 10 * mss);
        assert_eq!(control.allowance(start.plus_nanos(50 * MILLISECOND), window), Some(2 * mss));
    }
}
