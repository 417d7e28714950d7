//! What the sender knows of its flight, and how much more may go when (RFC 5681, RFC 6675 §4).
//!
//! Places in the stream count from its first byte, and a FIN takes one. [`response`] has the
//! answers to ACKs, losses and marks. Finding a loss is the engine's job.

mod response;

use std::ops::Range;

use fastsock_session::{Congestion, TcpInfo};

pub use self::response::Ack;
use super::congestion::{Bbr, CongestionWindow, Flight, Pace, Pacer, Prr, Undo, initial_window};
use super::rtt::{MIN_RTO, Rtt, SECOND};
use super::scoreboard::{Scoreboard, Spares};
use crate::tcp::io::MAX_RUN;
use crate::util::time::Instant;

/// A run has no more segments than a port is asked to have room for.
const MAX_RUN_SEGMENTS: usize = 44;
/// The pace is this much above a window for each round trip, so that the window can grow.
const SLOW_START_GAIN: f32 = 2.0;
const AVOIDANCE_GAIN: f32 = 1.25;

/// Numbered as Linux's `tcpi_ca_state`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum CongestionState {
    Open = 0,
    /// Slowing down for a router's mark.
    Cwr = 2,
    Recovery = 3,
    /// After a timeout.
    Loss = 4,
}

pub struct Sender {
    pub acked: u64,
    pub sent: u64,
    pub mss: usize,
    /// Whether the peer's SACK blocks reach the scoreboard.
    pub reads_sack: bool,
    pub scoreboard: Scoreboard,
    pub rtt: Rtt,
    /// The peer has yet to be told of the last slowing down (RFC 3168 §6.1.2).
    pub owes_cwr: bool,
    /// A timer wants one segment sent, whatever the windows say.
    pub is_probing: bool,
    window: CongestionWindow,
    /// If present, it sets the window and the pace in place of CUBIC or Reno.
    bbr: Option<Box<Bbr>>,
    state: CongestionState,
    /// The state is `Open` again once this is acknowledged (RFC 6582 §3.2).
    recover: u64,
    prr: Prr,
    undo: Option<Box<Undo>>,
    /// Without SACK, each stands for a segment that has left the network.
    duplicate_acks: u32,
    /// The window was the limit when this had been sent. It grows only while it is (RFC 7661 §4).
    limited_until: u64,
    pacer: Pacer,
    last_sent_at: Instant,
}

impl Sender {
    #[inline]
    pub fn new(now: Instant, mss: usize, reads_sack: bool, rtt: Option<u64>) -> Self {
        Self {
            acked: 0,
            sent: 0,
            mss,
            reads_sack,
            scoreboard: Scoreboard::default(),
            rtt: Rtt::new(rtt),
            owes_cwr: false,
            is_probing: false,
            window: CongestionWindow::new(mss),
            bbr: None,
            state: CongestionState::Open,
            recover: 0,
            prr: Prr::default(),
            undo: None,
            duplicate_acks: 0,
            limited_until: 0,
            pacer: Pacer::new(now),
            last_sent_at: now,
        }
    }

    #[inline]
    pub fn begin_turn(&mut self, now: Instant, algorithm: Congestion, seed: u32) {
        self.pacer.deadline = Instant::NEVER;
        if algorithm != self.window.algorithm() {
            self.change_algorithm(now, algorithm, seed);
        }
    }

    /// The new algorithm takes over the window.
    #[cold]
    fn change_algorithm(&mut self, now: Instant, algorithm: Congestion, seed: u32) {
        if let Some(bbr) = self.bbr.take() {
            self.window = CongestionWindow::new(self.mss);
            self.window.set_size(bbr.cwnd());
            if bbr.has_filled_pipe() || !self.is_open() {
                self.window.end_slow_start();
            }
        }
        self.window.choose(algorithm);
        self.undo = None;
        if algorithm == Congestion::Bbr {
            self.bbr = Some(Bbr::new(now, self.flight_now(), self.cwnd(), &self.rtt, seed).into());
        }
    }

    #[inline]
    pub fn cwnd(&self) -> usize {
        self.bbr.as_ref().map_or(self.window.size(), |bbr| bbr.cwnd())
    }

    #[inline]
    pub fn pacing_deadline(&self) -> Instant {
        self.pacer.deadline
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.state == CongestionState::Open
    }

    #[inline]
    pub fn is_recovering(&self) -> bool {
        matches!(self.state, CongestionState::Recovery | CongestionState::Loss)
    }

    /// BBR's draft has no answer to a mark, so its segments must not invite one.
    #[inline]
    pub fn heeds_marks(&self) -> bool {
        self.bbr.is_none()
    }

    #[inline]
    pub fn longest_run(&self) -> usize {
        (MAX_RUN_SEGMENTS * self.mss).min(MAX_RUN)
    }

    #[inline]
    pub fn flight(&self) -> usize {
        (self.sent - self.acked) as usize
    }

    /// What is thought to be in the network.
    #[inline]
    fn pipe(&self) -> usize {
        let unknown = self.flight() - self.scoreboard.sacked - self.scoreboard.lost;
        unknown.saturating_sub(self.duplicate_acks as usize * self.mss)
    }

    fn flight_now(&self) -> Flight {
        Flight {
            pipe: self.pipe(),
            acked: self.acked,
            mss: self.mss,
            reads_sack: self.reads_sack,
            is_recovering: self.is_recovering(),
        }
    }

    /// Calls on BBR, if that is the algorithm. Returns whether it is.
    #[inline]
    fn tell_bbr(&mut self, tell: impl FnOnce(&mut Bbr, Flight)) -> bool {
        let flight = self.bbr.is_some().then(|| self.flight_now());
        self.bbr.as_deref_mut().zip(flight).map(|(bbr, flight)| tell(bbr, flight)).is_some()
    }

    /// The memory that its lists take.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.scoreboard.heap_bytes() + self.bbr.as_ref().map_or(0, |bbr| bbr.heap_bytes())
    }

    /// Frees the lists of a connection that is over.
    pub fn retire(&mut self, spares: &mut Spares) {
        self.scoreboard.give_back(spares);
        (self.bbr, self.undo) = (None, None);
    }

    /// As offsets from `acked`.
    #[inline]
    pub fn next_lost(&mut self) -> Option<Range<usize>> {
        let lost = self.scoreboard.next_lost(MAX_RUN)?;
        Some((lost.start - self.acked) as usize..(lost.end - self.acked) as usize)
    }

    /// How many bytes may go now: all that are `wanted`, or at least a segment.
    #[inline]
    pub fn allowance(&mut self, now: Instant, wanted: usize, is_paced: bool) -> Option<usize> {
        if self.is_probing {
            return Some(self.mss);
        }
        let (pipe, idle) = (self.pipe(), now.nanos_since(self.last_sent_at));
        if self.flight() == 0 {
            self.tell_bbr(|bbr, flight| bbr.on_restart(now, flight));
            if idle > MIN_RTO && idle > self.rtt.rto() {
                self.window.decay(idle / self.rtt.rto(), self.mss);
                self.last_sent_at = now;
            }
        }
        let room = self.cwnd().saturating_sub(pipe).max(if pipe == 0 { self.mss } else { 0 });
        if room < wanted.min(self.mss) || self.scoreboard.is_full() && self.scoreboard.lost == 0 {
            self.limited_until = self.sent;
            return None;
        }
        let Some(pace) = self.pace().filter(|_| is_paced) else { return Some(room) };
        let paced = self.pacer.allowance(now, wanted.min(room), pace);
        if paced.is_none() && self.bbr.is_none() && 2 * pipe >= self.cwnd() {
            self.limited_until = self.sent;
        }
        paced.map(|credit| room.min(credit.max(self.mss)))
    }

    #[inline]
    fn pace(&self) -> Option<Pace> {
        let longest_burst = self.longest_run();
        if let Some(bbr) = &self.bbr {
            let (rate, least_burst) = (bbr.pacing_rate() as f32, bbr.send_quantum(self.mss));
            return Some(Pace { rate, least_burst, longest_burst });
        }
        // One stall of either end would hold the average up for many round trips.
        let rtt = Some(self.rtt.srtt.min(self.rtt.latest)).filter(|rtt| *rtt > 0)?;
        let gain = if self.window.is_in_slow_start() { SLOW_START_GAIN } else { AVOIDANCE_GAIN };
        let rate = gain * self.window.size().max(self.mss) as f32 / rtt as f32;
        // A steady flow that sent ten segments at once would take most of a shared queue's drops.
        let is_steady = !self.window.is_in_slow_start() && self.flight() > 0;
        let least_burst = if is_steady { 2 * self.mss } else { initial_window(self.mss) };
        Some(Pace { rate, least_burst, longest_burst })
    }

    /// The program has given less than could be sent.
    #[inline]
    pub fn note_application_limit(&mut self) {
        self.tell_bbr(Bbr::on_application_limit);
    }

    #[inline]
    pub fn sent_new(&mut self, now: Instant, span: usize) {
        let range = self.sent..self.sent + span as u64;
        let sent_at = self.note_sending(now, &range);
        self.sent = range.end;
        self.scoreboard.push(range, sent_at);
    }

    /// `offset` is from `acked`.
    pub fn resent(&mut self, now: Instant, offset: usize, span: usize) {
        let start = self.acked + offset as u64;
        let range = start..start + span as u64;
        let sent_at = self.note_sending(now, &range);
        self.scoreboard.resend(range, sent_at);
        if let Some(undo) = &mut self.undo {
            undo.resent(now, start, span);
        }
    }

    /// Returns a time for the scoreboard, which tells the order of all that leaves in one turn.
    #[inline]
    fn note_sending(&mut self, now: Instant, range: &Range<u64>) -> Instant {
        let (span, sent_at) =
            ((range.end - range.start) as usize, now.max(self.last_sent_at.plus_nanos(1)));
        (self.is_probing, self.last_sent_at) = (false, sent_at);
        self.prr.sent(span);
        self.pacer.sent(span);
        self.tell_bbr(|bbr, flight| bbr.on_send(sent_at, range, flight));
        sent_at
    }

    /// RFC 8985 §7.3: with nothing else to send, a probe repeats the last segment. Returns whether
    /// that is now waiting to be sent.
    #[inline]
    pub fn probe_with_tail(&mut self) -> bool {
        if !self.is_probing {
            return false;
        }
        let tail = self.scoreboard.tail(self.mss).filter(|_| self.scoreboard.lost == 0);
        self.is_probing = tail.map(|tail| self.scoreboard.mark_lost(tail, |_| {})).is_some();
        self.is_probing
    }

    /// RFC 1191 §6.5: what was too big is sent again at once, and is no sign of congestion.
    pub fn lower_mss(&mut self, mss: usize) {
        if mss < self.mss {
            self.mss = mss;
            self.scoreboard.mark_lost(self.acked..self.sent, |_| {});
        }
    }

    pub fn describe(&self, info: TcpInfo) -> TcpInfo {
        let ssthresh = self.window.ssthresh().filter(|_| self.bbr.is_none());
        TcpInfo {
            send_mss: self.mss as u32,
            congestion_window: self.cwnd().max(self.mss) as u32,
            slow_start_threshold: ssthresh.unwrap_or(0) as u32,
            pacing_rate: self.pace().map_or(0, |pace| (pace.rate * SECOND as f32) as u64),
            congestion_state: self.state as u8,
            ..info
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tcp::tcb::rtt::MILLISECOND;

    #[test]
    fn a_slow_and_steady_flow_sends_two_segments_at_a_time() {
        let (mss, start) = (1000, Instant::ZERO);
        let mut sender = Sender::new(start, mss, true, Some(100 * MILLISECOND));
        sender.window.set_size(100 * mss);
        let window = sender.window.back_off(mss);
        sender.window.set_size(window);
        assert_eq!(sender.allowance(start, window, true), Some(10 * mss));
        sender.sent_new(start, 10 * mss);
        let later = start.plus_nanos(50 * MILLISECOND);
        assert_eq!(sender.allowance(later, window, true), Some(2 * mss));
    }
}
