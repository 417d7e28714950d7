//! The sender: what is in flight, and how much the congestion window (`cwnd`) and pacing allow it
//! to send now (RFC 5681, RFC 6675 §4).
//!
//! Positions are 64-bit offsets from the stream's first byte, and a FIN counts as one byte.
//! [`response`] reacts to ACKs, losses and ECN marks. Detecting a loss is the engine's job.

mod response;

use std::ops::Range;

use fastsock_session::{Congestion, Options, TcpInfo};

pub(crate) use self::response::AckOutcome;
use super::congestion::{Bbr, CongestionWindow, Flight, Pace, Pacer, Prr, Undo, initial_window};
use super::rtt::{MIN_RTO, Rtt, SECOND, millis};
use super::scoreboard::{Scoreboard, SpareLists};
use crate::tcp::io::{MAX_BURST, MAX_BURST_SEGMENTS};
use crate::util::time::Instant;

/// The pacing rate is this multiple of `cwnd` per round trip, so that the window can grow.
const SLOW_START_GAIN: f32 = 2.0;
const AVOIDANCE_GAIN: f32 = 1.25;

/// Numbered as Linux's `tcpi_ca_state`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum CongestionState {
    Open = 0,
    /// The congestion window is being reduced for an ECN mark.
    Cwr = 2,
    Recovery = 3,
    /// Recovery after a retransmission timeout.
    Loss = 4,
}

pub(crate) struct Sender {
    /// `snd_una`, as a stream offset.
    pub acked: u64,
    /// `snd_nxt`, as a stream offset.
    pub sent: u64,
    pub mss: usize,
    /// Whether the peer's SACK blocks reach the scoreboard.
    pub reads_sack: bool,
    pub scoreboard: Scoreboard,
    pub rtt: Rtt,
    /// The window was reduced, and no segment has carried CWR since (RFC 3168 §6.1.2).
    pub owes_cwr: bool,
    /// A tail loss probe or a timeout wants one segment sent, whatever the windows allow.
    pub is_probing: bool,
    window: CongestionWindow,
    /// If present, BBR sets the congestion window and the pacing rate in place of CUBIC or Reno.
    bbr: Option<Box<Bbr>>,
    state: CongestionState,
    /// The recovery point: the state returns to `Open` once this is acknowledged (RFC 6582 §3.2).
    recover: u64,
    prr: Prr,
    undo: Option<Box<Undo>>,
    /// Without SACK, each duplicate ACK stands for one segment that has left the network.
    duplicate_acks: u32,
    /// The value of `sent` when `cwnd` was last the limit. The window grows only for ACKs of data
    /// before this (RFC 7661 §4).
    limited_until: u64,
    pacer: Pacer,
    /// `SO_MAX_PACING_RATE`, in bytes per nanosecond.
    max_rate: f32,
    /// The bytes in the network after the last send, which the next round trip delivers.
    last_pipe: u32,
    /// The number of ACKs that have shown data to arrive out of order.
    pub reorderings: u16,
    last_sent_at: Instant,
}

impl Sender {
    #[inline(always)]
    pub(crate) fn new(now: Instant, mss: usize, reads_sack: bool, rtt: Option<u64>) -> Self {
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
            max_rate: f32::MAX,
            last_pipe: 0,
            reorderings: 0,
            last_sent_at: now,
        }
    }

    #[inline]
    pub(crate) fn begin_turn(&mut self, now: Instant, options: &Options, seed: u32) {
        self.pacer.deadline = Instant::NEVER;
        self.max_rate = match options.max_pacing_rate {
            0 | u64::MAX => f32::MAX,
            rate => {
                std::hint::cold_path();
                rate as f32 / SECOND as f32
            }
        };
        if options.congestion != self.window.algorithm() {
            self.change_algorithm(now, options.congestion, seed);
        }
    }

    /// Switches the congestion control algorithm. The new one starts from the current `cwnd`.
    #[cold]
    fn change_algorithm(&mut self, now: Instant, algorithm: Congestion, seed: u32) {
        if let Some(bbr) = self.bbr.take() {
            self.window = CongestionWindow::new(self.mss);
            self.window.set_cwnd(bbr.cwnd());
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
    pub(crate) fn cwnd(&self) -> usize {
        self.bbr.as_ref().map_or(self.window.cwnd(), |bbr| bbr.cwnd())
    }

    #[inline]
    pub(crate) fn pacing_deadline(&self) -> Instant {
        self.pacer.deadline
    }

    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        self.state == CongestionState::Open
    }

    #[inline]
    pub(crate) fn is_recovering(&self) -> bool {
        matches!(self.state, CongestionState::Recovery | CongestionState::Loss)
    }

    /// Whether nothing is lost, reordered or probed for, and only CUBIC or Reno governs the sending.
    #[inline]
    pub(crate) fn is_steady(&self) -> bool {
        self.is_open()
            && self.undo.is_none()
            && self.bbr.is_none()
            && self.duplicate_acks == 0
            && self.scoreboard.is_in_order()
            && !self.is_probing
            && self.max_rate == f32::MAX
    }

    /// Whether segments may be sent as ECN-capable. BBR's draft defines no response to a mark.
    #[inline]
    pub(crate) fn is_ecn_capable(&self) -> bool {
        self.bbr.is_none()
    }

    #[inline]
    pub(crate) fn max_burst(&self) -> usize {
        (MAX_BURST_SEGMENTS * self.mss).min(MAX_BURST)
    }

    /// The bytes that are sent and not yet cumulatively acknowledged (FlightSize in RFC 5681).
    #[inline]
    pub(crate) fn flight(&self) -> usize {
        (self.sent - self.acked) as usize
    }

    /// The bytes that are thought to be in the network (RFC 6675's `pipe`).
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

    /// Runs `call` on BBR, if that is the algorithm. Returns whether it is.
    #[inline(always)]
    fn with_bbr(&mut self, call: impl FnOnce(&mut Bbr, Flight)) -> bool {
        if self.bbr.is_none() {
            return false;
        }
        let flight = self.flight_now();
        self.bbr.as_deref_mut().map(|bbr| call(bbr, flight)).is_some()
    }

    /// The heap memory of the scoreboard and of BBR.
    #[inline]
    pub(crate) fn heap_bytes(&self) -> usize {
        self.scoreboard.heap_bytes() + self.bbr.as_ref().map_or(0, |bbr| bbr.heap_bytes())
    }

    /// Frees the lists of a connection that is over.
    pub(crate) fn retire(&mut self, spares: &mut SpareLists) {
        self.scoreboard.give_back(spares);
        (self.bbr, self.undo) = (None, None);
    }

    /// The next range to retransmit, as offsets from `snd_una`.
    #[inline]
    pub(crate) fn next_lost(&mut self) -> Option<Range<usize>> {
        let lost = self.scoreboard.next_lost(MAX_BURST)?;
        Some((lost.start - self.acked) as usize..(lost.end - self.acked) as usize)
    }

    /// How many bytes the congestion window and pacing allow now. `None` unless that is all that is
    /// `wanted`, or at least a segment.
    #[inline]
    pub(crate) fn allowance(
        &mut self,
        now: Instant,
        wanted: usize,
        is_paced: bool,
    ) -> Option<usize> {
        if self.is_probing {
            return Some(self.mss);
        }
        let (pipe, idle) = (self.pipe(), now.nanos_since(self.last_sent_at));
        if self.flight() == 0 {
            self.with_bbr(|bbr, flight| bbr.on_restart(now, flight));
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

    /// Whether a steady sender may send one segment of `bytes` now.
    #[inline(always)]
    pub(crate) fn allows_predicted(&mut self, now: Instant, bytes: usize) -> bool {
        match self.flight() {
            // A round trip has passed since the last segment, so pacing allows another.
            0 => now.nanos_since(self.last_sent_at) <= MIN_RTO,
            _ => self.scoreboard.is_short() && self.allowance(now, bytes, true) >= Some(bytes),
        }
    }

    #[inline]
    fn pace(&self) -> Option<Pace> {
        let own = self.own_pace();
        if self.max_rate == f32::MAX || own.as_ref().is_some_and(|own| own.rate <= self.max_rate) {
            return own;
        }
        Some(Pace { rate: self.max_rate, min_burst: 2 * self.mss, max_burst: self.max_burst() })
    }

    /// The pace that congestion control sets.
    #[inline]
    fn own_pace(&self) -> Option<Pace> {
        let max_burst = self.max_burst();
        if let Some(bbr) = &self.bbr {
            let (rate, min_burst) = (bbr.pacing_rate() as f32, bbr.send_quantum(self.mss));
            return Some(Pace { rate, min_burst, max_burst });
        }
        // Use the latest sample if it is lower: one stall inflates `srtt` for many round trips.
        let rtt = Some(self.rtt.srtt.min(self.rtt.latest)).filter(|rtt| *rtt > 0)?;
        let gain = if self.window.is_in_slow_start() { SLOW_START_GAIN } else { AVOIDANCE_GAIN };
        let rate = gain * self.window.cwnd().max(self.mss) as f32 / rtt as f32;
        // A steady flow that sent ten segments at once would take most of a shared queue's drops.
        let is_steady = !self.window.is_in_slow_start() && self.flight() > 0;
        let min_burst = if is_steady { 2 * self.mss } else { initial_window(self.mss) };
        Some(Pace { rate, min_burst, max_burst })
    }

    /// Notes that the program has supplied less data than could have been sent.
    #[inline]
    pub(crate) fn note_application_limit(&mut self) {
        self.with_bbr(Bbr::on_application_limit);
    }

    #[inline(always)]
    pub(crate) fn sent_new(&mut self, now: Instant, seg_len: usize) {
        let range = self.sent..self.sent + seg_len as u64;
        let sent_at = self.note_sending(now, &range);
        self.sent = range.end;
        self.scoreboard.push(range, sent_at);
        self.last_pipe = self.pipe() as u32;
    }

    /// Records a retransmission. `offset` is from `snd_una`.
    pub(crate) fn resent(&mut self, now: Instant, offset: usize, seg_len: usize) {
        let start = self.acked + offset as u64;
        let range = start..start + seg_len as u64;
        let sent_at = self.note_sending(now, &range);
        self.scoreboard.resend(range, sent_at);
        if let Some(undo) = &mut self.undo {
            undo.resent(now, start, seg_len);
        }
    }

    /// Returns the send time for the scoreboard. Each is unique, even within one turn, so that the
    /// times give the order of sending.
    #[inline(always)]
    fn note_sending(&mut self, now: Instant, range: &Range<u64>) -> Instant {
        let (seg_len, sent_at) =
            ((range.end - range.start) as usize, now.max(self.last_sent_at.plus_nanos(1)));
        (self.is_probing, self.last_sent_at) = (false, sent_at);
        self.prr.sent(seg_len);
        self.pacer.sent(seg_len);
        self.with_bbr(|bbr, flight| bbr.on_send(sent_at, range, flight));
        sent_at
    }

    /// With nothing else to send, a tail loss probe retransmits the last segment (RFC 8985 §7.3).
    /// Returns whether that segment is now waiting to be sent.
    #[inline]
    pub(crate) fn probe_with_tail(&mut self) -> bool {
        if !self.is_probing {
            return false;
        }
        let tail = self.scoreboard.tail(self.mss).filter(|_| self.scoreboard.lost == 0);
        self.is_probing = tail.map(|tail| self.scoreboard.mark_lost(tail, |_| {})).is_some();
        self.is_probing
    }

    /// Lowers the MSS. The data in flight was too big and is retransmitted at once, but that is no
    /// sign of congestion (RFC 1191 §6.5).
    pub(crate) fn lower_mss(&mut self, mss: usize) {
        if mss < self.mss {
            self.mss = mss;
            self.scoreboard.mark_lost(self.acked..self.sent, |_| {});
        }
    }

    pub(crate) fn describe(&self, now: Instant, info: TcpInfo) -> TcpInfo {
        let ssthresh = self.window.ssthresh().filter(|_| self.bbr.is_none());
        TcpInfo {
            send_mss: self.mss as u32,
            congestion_window: self.cwnd().max(self.mss) as u32,
            slow_start_threshold: ssthresh.unwrap_or(0) as u32,
            pacing_rate: self.pace().map_or(0, |pace| (pace.rate * SECOND as f32) as u64),
            congestion_state: self.state as u8,
            bytes_sacked: self.scoreboard.sacked as u32,
            bytes_lost: self.scoreboard.lost as u32,
            bytes_in_repair: self.scoreboard.resent_in_flight() as u32,
            since_data_sent_ms: millis(now.nanos_since(self.last_sent_at)),
            delivery_rate: (u64::from(self.last_pipe) * SECOND)
                .checked_div(self.rtt.latest)
                .unwrap_or(0),
            is_application_limited: (self.limited_until
                <= self.acked.saturating_sub(self.cwnd() as u64))
            .into(),
            reorderings: self.reorderings.into(),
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
        sender.window.set_cwnd(100 * mss);
        let window = sender.window.back_off(mss);
        sender.window.set_cwnd(window);
        assert_eq!(sender.allowance(start, window, true), Some(10 * mss));
        sender.sent_new(start, 10 * mss);
        let later = start.plus_nanos(50 * MILLISECOND);
        assert_eq!(sender.allowance(later, window, true), Some(2 * mss));
    }
}
