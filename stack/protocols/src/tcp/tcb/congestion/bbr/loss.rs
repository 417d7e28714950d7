//! BBR's response to loss: it lowers the short-term bounds while it cruises, sets the long-term
//! bound when it probes, and may end Startup early.

use super::delivery_rate::RateSample;
use super::{Bbr, Flight, FullPipeDetector, State};
use crate::tcp::tcb::scoreboard::SentRecord;
use crate::util::time::Instant;

/// The share of a round's data that a probe may lose.
const LOSS_THRESH: f64 = 0.02;
/// One round with loss lowers a bound to no less than this share of it.
const BETA: f64 = 0.7;
/// This many separate losses in a round can end Startup.
const STARTUP_FULL_LOSS_COUNT: u32 = 6;

/// The congestion signals of the current loss round, which restarts at its first loss.
#[derive(Default)]
pub(super) struct Losses {
    is_in_round: bool,
    /// The round ends at the ACK of a burst that was sent once this many bytes had been delivered.
    round_delivered: u64,
    ranges: u32,
    last_end: u64,
    bw_latest: f64,
    inflight_latest: f64,
}

impl Losses {
    pub(super) fn reset(&mut self) {
        *self = Self { round_delivered: self.round_delivered, ..Self::default() };
    }
}

/// The values to restore if a loss proves spurious.
#[derive(Default)]
pub(super) struct Saved {
    /// The state that the loss made BBR leave, if any.
    state: Option<State>,
    /// The bytes that had been delivered at the time of the loss.
    delivered: u64,
    bw_shortterm: f64,
    inflight_shortterm: f64,
    inflight_longterm: f64,
}

/// Whether losing `lost` of `tx_in_flight` shows that the path holds less.
pub(super) fn is_too_high(lost: f64, tx_in_flight: f64, flight: Flight) -> bool {
    lost > tx_in_flight * LOSS_THRESH || lost > 0.0 && !flight.reads_sack
}

impl Bbr {
    /// Called for a loss, or for an ECN mark on a segment sent before BBR was chosen.
    pub(crate) fn note_congestion(&mut self, flight: Flight) {
        self.save_cwnd(flight);
        if std::mem::replace(&mut self.losses.is_in_round, true) {
            return;
        }
        self.losses.round_delivered = self.sampler.delivered;
        // Leaving ProbeUp starts a new round, but the same ACK's other losses are the same event.
        if self.saved.state.is_some() && self.saved.delivered == self.sampler.delivered {
            return;
        }
        self.saved = Saved {
            state: None,
            delivered: self.sampler.delivered,
            bw_shortterm: self.model.bw_shortterm,
            inflight_shortterm: self.model.inflight_shortterm,
            inflight_longterm: self.model.inflight_longterm,
        };
    }

    pub(crate) fn on_lost(&mut self, now: Instant, record: &SentRecord, flight: Flight) {
        self.sampler.lost += record.len() as u64;
        self.note_congestion(flight);
        self.losses.ranges += u32::from(record.start != self.losses.last_end);
        self.losses.last_end = record.end;
        let burst = self.sampler.burst(record.sent_at).filter(|_| self.probe_bw.is_sampling);
        let Some(burst) = burst else { return };
        let (size, lost) = (record.len() as f64, (self.sampler.lost - burst.lost) as f64);
        if !is_too_high(lost, burst.tx_in_flight, flight) {
            return;
        }
        // React only once to each probe.
        (self.probe_bw.was_too_high, self.probe_bw.is_sampling) = (true, false);
        if !burst.is_app_limited {
            // The volume in flight at the byte of this record that took the loss over the limit.
            let (inflight_before, lost_before) = (burst.tx_in_flight - size, lost - size);
            let prefix = (LOSS_THRESH * inflight_before - lost_before) / (1.0 - LOSS_THRESH);
            let floor = self.target_inflight(flight) * BETA;
            self.model.inflight_longterm = (inflight_before + prefix).max(floor);
        }
        if self.state == State::ProbeUp {
            self.saved.state = Some(State::ProbeUp);
            self.start_probe_down(now);
        }
    }

    pub(crate) fn on_timeout(&mut self, flight: Flight) {
        self.note_congestion(flight);
        self.cwnd = (flight.pipe + flight.mss) as f64;
    }

    pub(crate) fn on_spurious_loss(&mut self) {
        self.restore_cwnd();
        (self.losses.is_in_round, self.plateau) = (false, FullPipeDetector::default());
        let (model, saved) = (&mut self.model, &self.saved);
        model.bw_shortterm = model.bw_shortterm.max(saved.bw_shortterm);
        model.inflight_shortterm = model.inflight_shortterm.max(saved.inflight_shortterm);
        model.inflight_longterm = model.inflight_longterm.max(saved.inflight_longterm);
        let ended = self.saved.state.take().filter(|ended| *ended != self.state);
        self.full_bw_reached &= ended != Some(State::Startup);
        match ended.filter(|_| self.state != State::ProbeRtt) {
            Some(State::Startup) => self.state = State::Startup,
            Some(_) => self.start_refill(),
            None => {}
        }
    }

    /// Called for each sample. At the end of a round that had a loss, it lowers the bounds.
    pub(super) fn update_congestion_signals(&mut self, sample: &RateSample, flight: Flight) {
        let losses = &mut self.losses;
        losses.bw_latest = losses.bw_latest.max(sample.delivery_rate);
        losses.inflight_latest = losses.inflight_latest.max(sample.delivered);
        if sample.prior_delivered < losses.round_delivered {
            return;
        }
        if losses.is_in_round && self.state == State::Startup {
            self.check_startup_loss(sample, flight);
        } else if losses.is_in_round && !self.state.is_accelerating() {
            self.lower_shortterm_bounds();
        }
        self.losses = Losses {
            round_delivered: self.sampler.delivered,
            bw_latest: sample.delivery_rate,
            inflight_latest: sample.delivered,
            ..Losses::default()
        };
    }

    fn lower_shortterm_bounds(&mut self) {
        let (model, losses) = (&mut self.model, &self.losses);
        let or_else = |bound: f64, first: f64| if bound.is_finite() { bound } else { first };
        model.bw_shortterm =
            losses.bw_latest.max(BETA * or_else(model.bw_shortterm, model.max_bw()));
        model.inflight_shortterm =
            losses.inflight_latest.max(BETA * or_else(model.inflight_shortterm, self.cwnd));
    }

    fn check_startup_loss(&mut self, sample: &RateSample, flight: Flight) {
        let is_high = flight.is_recovering
            && self.losses.ranges >= STARTUP_FULL_LOSS_COUNT
            && is_too_high(sample.lost, sample.tx_in_flight, flight);
        // Without SACK only one loss a round can be seen.
        if is_high || !flight.reads_sack {
            (self.saved.state, self.full_bw_reached) = (Some(State::Startup), true);
            self.model.inflight_longterm =
                self.bdp(self.model.bw(), flight).max(self.losses.inflight_latest);
        }
    }
}
