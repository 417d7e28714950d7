//! ProbeBW, BBR's steady state: drain the queue, cruise, refill the pipe, probe for more.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;

use super::delivery_rate::RateSample;
use super::loss::is_too_high;
use super::{Acknowledged, Bbr, Flight, FullPipeDetector, State};
use crate::tcp::tcb::rtt::SECOND;
use crate::util::time::Instant;

/// The share of `inflight_longterm` that cruising leaves to other flows.
const HEADROOM: f64 = 0.15;
/// The next probe comes after this plus up to a second, or sooner if Reno would have probed by
/// then.
const MIN_PROBE_WAIT: u64 = 2 * SECOND;
const MAX_RENO_ROUNDS: u64 = 63;
const MAX_UP_ROUNDS: u32 = 30;

pub(super) struct ProbeBw {
    /// ACKs are for data that was sent while probing.
    pub is_sampling: bool,
    /// The last probe lost too much.
    pub was_too_high: bool,
    /// The last probe stopped as a precaution, at the volume where the one before it lost too much.
    was_precautionary: bool,
    /// The probe has stopped, but its ACKs keep arriving until the round ends.
    pub is_stopping: bool,
    next_probe_at: Instant,
    /// The round from which the wait for the next probe is counted.
    stopped_in_round: u64,
    up_rounds: u32,
    up_acked: f64,
    /// `inflight_longterm` grows by one segment each time this many bytes are acknowledged.
    acked_per_increase: f64,
    /// Randomises the wait, so that flows do not probe in step.
    randomness: FixedState,
}

impl ProbeBw {
    pub(super) fn new(now: Instant, seed: u32) -> Self {
        Self {
            is_sampling: false,
            was_too_high: false,
            was_precautionary: false,
            is_stopping: false,
            next_probe_at: now,
            stopped_in_round: 0,
            up_rounds: 0,
            up_acked: 0.0,
            acked_per_increase: f64::INFINITY,
            randomness: FixedState::with_seed(seed.into()),
        }
    }
}

impl Bbr {
    pub(super) fn start_probe_down(&mut self, now: Instant) {
        let probe = &mut self.probe_bw;
        let random = probe.randomness.hash_one(self.rounds.count);
        probe.next_probe_at = now.plus_nanos(MIN_PROBE_WAIT + (random >> 1) % SECOND);
        probe.stopped_in_round = self.rounds.count.saturating_sub(random & 1);
        (probe.acked_per_increase, probe.is_stopping) = (f64::INFINITY, true);
        self.losses.reset();
        self.start_round();
        self.state = State::ProbeDown;
    }

    pub(super) fn start_refill(&mut self) {
        let probe = &mut self.probe_bw;
        (probe.up_rounds, probe.up_acked) = (0, 0.0);
        (probe.was_precautionary, probe.is_stopping) = (false, false);
        self.model.reset_shortterm();
        self.start_round();
        self.state = State::Refill;
    }

    fn start_probe_up(&mut self, sample: &RateSample, flight: Flight) {
        (self.probe_bw.is_sampling, self.plateau) =
            (true, FullPipeDetector::at(sample.delivery_rate));
        self.start_round();
        self.state = State::ProbeUp;
        self.raise_inflight_longterm_slope(flight);
    }

    pub(super) fn update_probe_bw(
        &mut self,
        now: Instant,
        ack: &Acknowledged,
        sample: &RateSample,
        flight: Flight,
    ) {
        if self.rounds.has_started && self.probe_bw.is_stopping && self.end_sampling(sample) {
            return self.start_refill();
        }
        let is_bounded = ack.was_cwnd_limited && self.cwnd >= self.model.inflight_longterm;
        if !is_too_high(sample.lost, sample.tx_in_flight, flight) {
            self.model.inflight_longterm = self.model.inflight_longterm.max(sample.tx_in_flight);
            if self.state == State::ProbeUp && is_bounded {
                self.raise_inflight_longterm(ack.bytes as f64, flight);
            }
        }
        match self.state {
            State::ProbeDown | State::Cruise if self.is_time_to_probe(now, flight) => {
                self.start_refill();
            }
            State::ProbeDown if self.is_time_to_cruise(flight) => self.state = State::Cruise,
            State::Refill if self.rounds.has_started => self.start_probe_up(sample, flight),
            State::ProbeUp => self.continue_probe(now, sample, is_bounded, flight),
            _ => {}
        }
    }

    /// Returns whether to probe again at once, because a precautionary probe had no excess loss.
    fn end_sampling(&mut self, sample: &RateSample) -> bool {
        (self.probe_bw.is_sampling, self.probe_bw.is_stopping) = (false, false);
        if self.state.is_probe_bw() && !sample.is_app_limited {
            self.model.advance_max_bw();
        }
        self.state.is_probe_bw() && self.probe_bw.was_precautionary && !self.probe_bw.was_too_high
    }

    /// `is_bounded` means that `inflight_longterm`, and not the path, is what limits the rate.
    fn continue_probe(
        &mut self,
        now: Instant,
        sample: &RateSample,
        is_bounded: bool,
        flight: Flight,
    ) {
        // The sender may stop up to one segment short of its window.
        let has_reached_bound = (flight.pipe + flight.mss) as f64 > self.model.inflight_longterm;
        self.probe_bw.was_precautionary = self.probe_bw.was_too_high && has_reached_bound;
        if is_bounded && !self.probe_bw.was_precautionary {
            self.plateau = FullPipeDetector::at(sample.delivery_rate);
        } else if self.probe_bw.was_precautionary || self.plateau.is_reached() {
            self.probe_bw.was_too_high = false;
            self.start_probe_down(now);
        }
    }

    fn is_time_to_probe(&self, now: Instant, flight: Flight) -> bool {
        let reno_rounds =
            (self.target_inflight(flight) as u64 / flight.mss as u64).min(MAX_RENO_ROUNDS);
        now > self.probe_bw.next_probe_at
            || self.rounds.count - self.probe_bw.stopped_in_round >= reno_rounds
    }

    fn is_time_to_cruise(&self, flight: Flight) -> bool {
        let drained = self.quantize(self.bdp(self.model.max_bw(), flight), flight);
        flight.pipe as f64 <= drained.min(self.inflight_with_headroom(flight))
    }

    /// The bandwidth-delay product, unless congestion has cut the window.
    pub(super) fn target_inflight(&self, flight: Flight) -> f64 {
        self.bdp(self.model.bw(), flight).min(self.cwnd)
    }

    pub(super) fn inflight_with_headroom(&self, flight: Flight) -> f64 {
        let longterm = self.model.inflight_longterm;
        (longterm * (1.0 - HEADROOM)).min(longterm - flight.mss as f64).max(flight.min_pipe_cwnd())
    }

    fn raise_inflight_longterm(&mut self, newly_acked: f64, flight: Flight) {
        let probe = &mut self.probe_bw;
        probe.up_acked += newly_acked;
        let segments = (probe.up_acked / probe.acked_per_increase).floor();
        probe.up_acked %= probe.acked_per_increase;
        self.model.inflight_longterm += segments * flight.mss as f64;
        if self.rounds.has_started {
            self.raise_inflight_longterm_slope(flight);
        }
    }

    /// The bound grows by one segment in a probe's first round, and twice as fast in each later
    /// one.
    fn raise_inflight_longterm_slope(&mut self, flight: Flight) {
        let probe = &mut self.probe_bw;
        probe.acked_per_increase =
            (self.cwnd / f64::from(1 << probe.up_rounds)).max(flight.mss as f64);
        probe.up_rounds = (probe.up_rounds + 1).min(MAX_UP_ROUNDS);
    }
}
