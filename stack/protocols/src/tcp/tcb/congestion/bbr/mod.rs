//! BBR, version 3 (draft-ietf-ccwg-bbr-06): the congestion window and the pacing rate follow from
//! the bandwidth and the round-trip time that the ACKs show.
//!
//! Names are the draft's. Volumes are in bytes, times in nanoseconds and rates in bytes per
//! nanosecond, with infinity for a bound that is not set.

mod delivery_rate;
mod loss;
mod model;
mod probe_bw;
mod probe_rtt;

use std::ops::Range;

use self::delivery_rate::{RateSample, RateSampler};
use self::loss::{Losses, Saved};
use self::model::Model;
use self::probe_bw::ProbeBw;
use self::probe_rtt::ProbeRtt;
use super::initial_window;
use crate::tcp::tcb::rtt::{MILLISECOND, Rtt};
use crate::util::time::Instant;

/// The pacing rate is this share of the estimated bandwidth, so that a queue tends to drain.
const PACING_MARGIN: f64 = 0.99;
const MIN_PIPE_SEGMENTS: usize = 4;
const MAX_SEND_QUANTUM: usize = 64 << 10;
/// The pipe is full after this many rounds in which the rate has not grown by `FULL_BW_GROWTH`.
const FULL_BW_ROUNDS: u8 = 3;
const FULL_BW_GROWTH: f64 = 1.25;
const MAX_DRAIN_ROUNDS: u64 = 3;
/// A bound on the window that no real path reaches.
const MAX_CWND: f64 = (1 << 28) as f64;

/// What BBR needs to know of the connection.
#[derive(Clone, Copy)]
pub(crate) struct Flight {
    /// The bytes that are thought to be in the network.
    pub pipe: usize,
    /// The stream offset of `snd_una`.
    pub acked: u64,
    pub mss: usize,
    pub reads_sack: bool,
    pub is_recovering: bool,
}

impl Flight {
    fn min_pipe_cwnd(&self) -> f64 {
        (MIN_PIPE_SEGMENTS * self.mss) as f64
    }
}

/// What an ACK has newly covered.
pub(crate) struct Acknowledged {
    pub bytes: usize,
    /// When the most recently sent of those bytes was sent.
    pub last_sent_at: Option<Instant>,
    pub rtt: Option<u64>,
    pub was_cwnd_limited: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Startup,
    Drain,
    ProbeDown,
    Cruise,
    Refill,
    ProbeUp,
    ProbeRtt,
}

impl State {
    fn pacing_gain(self) -> f64 {
        match self {
            Self::Startup => 2.77,
            Self::Drain => 0.5,
            Self::ProbeDown => 0.9,
            Self::Cruise | Self::Refill | Self::ProbeRtt => 1.0,
            Self::ProbeUp => 1.25,
        }
    }

    fn cwnd_gain(self) -> f64 {
        if self == Self::ProbeUp { 2.25 } else { 2.0 }
    }

    /// Whether this is one of ProbeBW's four phases.
    fn is_probe_bw(self) -> bool {
        matches!(self, Self::ProbeDown | Self::Cruise | Self::Refill | Self::ProbeUp)
    }

    /// Whether BBR sends more than the path is known to take, and so expects some loss.
    fn is_accelerating(self) -> bool {
        matches!(self, Self::Startup | Self::Refill | Self::ProbeUp)
    }
}

/// Counts round trips. A round ends when data that was sent after its start is delivered.
#[derive(Default)]
struct Rounds {
    count: u64,
    /// The current ACK began a new round.
    has_started: bool,
    next_delivered: u64,
}

/// Detects that the delivery rate has stopped growing, which means that the pipe is full.
#[derive(Default)]
struct FullPipeDetector {
    full_bw: f64,
    full_bw_count: u8,
}

impl FullPipeDetector {
    fn at(full_bw: f64) -> Self {
        Self { full_bw, full_bw_count: 0 }
    }

    fn is_reached(&self) -> bool {
        self.full_bw_count >= FULL_BW_ROUNDS
    }
}

pub(crate) struct Bbr {
    state: State,
    cwnd: f64,
    pacing_rate: f64,
    sampler: RateSampler,
    model: Model,
    rounds: Rounds,
    plateau: FullPipeDetector,
    full_bw_reached: bool,
    drain_start_round: u64,
    probe_bw: ProbeBw,
    probe_rtt: ProbeRtt,
    losses: Losses,
    saved: Saved,
    /// The window to return to after a recovery or ProbeRTT.
    prior_cwnd: f64,
    idle_restart: bool,
}

impl Bbr {
    pub(crate) fn new(now: Instant, flight: Flight, cwnd: usize, rtt: &Rtt, seed: u32) -> Self {
        let cwnd = (cwnd as f64).max(flight.min_pipe_cwnd());
        let srtt = if rtt.srtt == 0 { MILLISECOND } else { rtt.srtt };
        Self {
            state: State::Startup,
            cwnd,
            pacing_rate: State::Startup.pacing_gain() * cwnd / srtt as f64,
            sampler: RateSampler::new(now),
            model: Model::new(now, rtt.min_rtt),
            rounds: Rounds::default(),
            plateau: FullPipeDetector::default(),
            full_bw_reached: false,
            drain_start_round: 0,
            probe_bw: ProbeBw::new(now, seed),
            probe_rtt: ProbeRtt::new(now),
            losses: Losses::default(),
            saved: Saved::default(),
            prior_cwnd: 0.0,
            idle_restart: false,
        }
    }

    pub(crate) fn cwnd(&self) -> usize {
        self.cwnd as usize
    }

    pub(crate) fn pacing_rate(&self) -> f64 {
        self.pacing_rate
    }

    /// The largest burst: what the pacing rate allows in a millisecond.
    pub(crate) fn send_quantum(&self, mss: usize) -> usize {
        ((self.pacing_rate * MILLISECOND as f64) as usize).min(MAX_SEND_QUANTUM).max(2 * mss)
    }

    pub(crate) fn has_filled_pipe(&self) -> bool {
        self.full_bw_reached
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        size_of::<Self>() + self.sampler.heap_bytes()
    }

    /// Called before data is sent while nothing is in flight.
    pub(crate) fn on_restart(&mut self, now: Instant, flight: Flight) {
        if !self.sampler.is_app_limited() {
            return;
        }
        self.idle_restart = true;
        self.model.restart_aggregation(now);
        if self.state.is_probe_bw() {
            self.set_pacing_rate(1.0);
        } else if self.state == State::ProbeRtt {
            self.end_probe_rtt_if_due(now);
            self.bound_cwnd(flight);
        }
    }

    pub(crate) fn on_send(&mut self, sent_at: Instant, range: &Range<u64>, flight: Flight) {
        self.sampler.on_send(sent_at, range, flight.pipe);
    }

    pub(crate) fn on_application_limit(&mut self, flight: Flight) {
        if flight.pipe < self.cwnd() {
            self.sampler.mark_app_limited(flight.pipe);
        }
    }

    pub(crate) fn on_ack(&mut self, now: Instant, ack: &Acknowledged, flight: Flight) {
        if let Some(sample) = self.sampler.on_ack(now, ack, flight.acked, self.model.min_rtt) {
            self.update_model_and_state(now, ack, &sample, flight);
        }
        self.set_pacing_rate(self.state.pacing_gain());
        self.set_cwnd(ack.bytes as f64, flight);
    }

    fn update_model_and_state(
        &mut self,
        now: Instant,
        ack: &Acknowledged,
        sample: &RateSample,
        flight: Flight,
    ) {
        self.rounds.has_started = sample.prior_delivered >= self.rounds.next_delivered;
        if self.rounds.has_started {
            self.start_round();
            self.rounds.count += 1;
        }
        self.model.update_max_bw(sample);
        self.update_congestion_signals(sample, flight);
        let remembered_rounds = if self.full_bw_reached { model::EXTRA_ACKED_ROUNDS } else { 1 };
        let (bytes, round) = (ack.bytes as f64, self.rounds.count);
        self.model.update_aggregation(now, bytes, self.cwnd, round, remembered_rounds);
        self.check_plateau(sample);
        if self.state == State::Startup && self.full_bw_reached {
            (self.state, self.drain_start_round) = (State::Drain, self.rounds.count);
        }
        if self.state == State::Drain && self.is_drained(flight) {
            self.start_probe_down(now);
        }
        if self.full_bw_reached {
            self.update_probe_bw(now, ack, sample, flight);
        }
        self.update_probe_rtt(now, ack.rtt, flight);
        self.idle_restart &= sample.delivered == 0.0;
    }

    fn start_round(&mut self) {
        self.rounds.next_delivered = self.sampler.delivered;
    }

    fn check_plateau(&mut self, sample: &RateSample) {
        if self.plateau.is_reached() || !self.rounds.has_started || sample.is_app_limited {
            return;
        }
        if sample.delivery_rate >= self.plateau.full_bw * FULL_BW_GROWTH {
            self.plateau = FullPipeDetector::at(sample.delivery_rate);
        } else {
            self.plateau.full_bw_count += 1;
            self.full_bw_reached |= self.plateau.is_reached();
        }
    }

    fn is_drained(&self, flight: Flight) -> bool {
        flight.pipe as f64 <= self.quantize(self.bdp(self.model.bw(), flight), flight)
            || self.rounds.count > self.drain_start_round + MAX_DRAIN_ROUNDS
    }

    /// The bandwidth-delay product at the rate `bw`.
    fn bdp(&self, bw: f64, flight: Flight) -> f64 {
        match self.model.min_rtt {
            u64::MAX => initial_window(flight.mss) as f64,
            min_rtt => bw * min_rtt as f64,
        }
    }

    /// Raises a volume to the minimum that keeps TSO and GRO busy at both ends.
    fn quantize(&self, volume: f64, flight: Flight) -> f64 {
        let offload_budget = 3.0 * self.send_quantum(flight.mss) as f64;
        let for_probing = if self.state == State::ProbeUp { 2 * flight.mss } else { 0 };
        volume.max(offload_budget).max(flight.min_pipe_cwnd()) + for_probing as f64
    }

    fn set_pacing_rate(&mut self, gain: f64) {
        let rate = gain * self.model.bw() * PACING_MARGIN;
        // A rate of zero, from a model with no sample, would never let the next sample out.
        if self.full_bw_reached && rate > 0.0 || rate > self.pacing_rate {
            self.pacing_rate = rate;
        }
    }

    fn set_cwnd(&mut self, newly_acked: f64, flight: Flight) {
        let wanted = self.state.cwnd_gain() * self.bdp(self.model.bw(), flight);
        let max_inflight = self.quantize(wanted + self.model.extra_acked(), flight);
        let is_beginning = self.sampler.delivered < initial_window(flight.mss) as u64;
        if self.full_bw_reached {
            self.cwnd = (self.cwnd + newly_acked).min(max_inflight);
        } else if self.cwnd < max_inflight || is_beginning {
            self.cwnd += newly_acked;
        }
        self.bound_cwnd(flight);
    }

    fn bound_cwnd(&mut self, flight: Flight) {
        let cap = match self.state {
            State::Startup | State::Drain => f64::INFINITY,
            State::ProbeDown | State::Refill | State::ProbeUp => self.model.inflight_longterm,
            State::Cruise => self.inflight_with_headroom(flight),
            State::ProbeRtt => self.inflight_with_headroom(flight).min(self.probe_rtt_cwnd(flight)),
        };
        let cap = cap.min(self.model.inflight_shortterm).min(MAX_CWND);
        self.cwnd = self.cwnd.min(cap).max(flight.min_pipe_cwnd());
    }

    fn save_cwnd(&mut self, flight: Flight) {
        let is_reduced = flight.is_recovering || self.state == State::ProbeRtt;
        self.prior_cwnd = if is_reduced { self.prior_cwnd.max(self.cwnd) } else { self.cwnd };
    }

    pub(crate) fn restore_cwnd(&mut self) {
        self.cwnd = self.cwnd.max(self.prior_cwnd);
    }
}
