//! BBR's model of the path: its bandwidth, its round trip, and the bounds that losses have set.

use super::delivery_rate::RateSample;
use crate::tcp::tcb::rtt::SECOND;
use crate::util::time::Instant;

pub(super) const EXTRA_ACKED_ROUNDS: u64 = 10;
const MIN_RTT_LIFE: u64 = 10 * SECOND;

pub(super) struct Model {
    /// The highest bandwidth samples of the previous ProbeBW cycle and of the current one.
    max_bws: [f64; 2],
    /// `u64::MAX` until there is a sample.
    pub min_rtt: u64,
    min_rtt_stamp: Instant,
    /// The volume in flight that a probe has shown the path to hold.
    pub inflight_longterm: f64,
    /// The volume in flight, and below it the rate, that have been safe since the last probe.
    pub inflight_shortterm: f64,
    pub bw_shortterm: f64,
    /// For each of the last rounds, the most by which ACKs ran ahead of the rate.
    extra_acked: [f64; EXTRA_ACKED_ROUNDS as usize],
    extra_acked_round: u64,
    aggregation_start: Instant,
    aggregation_delivered: f64,
}

impl Model {
    /// `min_rtt` is 0 if it is not known.
    pub(super) fn new(now: Instant, min_rtt: u64) -> Self {
        Self {
            max_bws: [0.0; _],
            min_rtt: if min_rtt == 0 { u64::MAX } else { min_rtt },
            min_rtt_stamp: now,
            inflight_longterm: f64::INFINITY,
            inflight_shortterm: f64::INFINITY,
            bw_shortterm: f64::INFINITY,
            extra_acked: [0.0; _],
            extra_acked_round: 0,
            aggregation_start: now,
            aggregation_delivered: 0.0,
        }
    }

    pub(super) fn max_bw(&self) -> f64 {
        self.max_bws[0].max(self.max_bws[1])
    }

    pub(super) fn bw(&self) -> f64 {
        self.max_bw().min(self.bw_shortterm)
    }

    pub(super) fn update_max_bw(&mut self, sample: &RateSample) {
        if sample.delivery_rate >= self.max_bw() || !sample.is_app_limited {
            self.max_bws[1] = self.max_bws[1].max(sample.delivery_rate);
        }
    }

    /// Forgets the older cycle, unless this one has no sample to take its place.
    pub(super) fn advance_max_bw(&mut self) {
        if self.max_bws[1] > 0.0 {
            self.max_bws = [self.max_bws[1], 0.0];
        }
    }

    /// `min_delay` is the lowest RTT that ProbeRTT knows, and `stamp` is when it was seen.
    pub(super) fn update_min_rtt(&mut self, now: Instant, min_delay: u64, stamp: Instant) {
        if min_delay < self.min_rtt || now.nanos_since(self.min_rtt_stamp) > MIN_RTT_LIFE {
            (self.min_rtt, self.min_rtt_stamp) = (min_delay, stamp);
        }
    }

    pub(super) fn reset_shortterm(&mut self) {
        (self.bw_shortterm, self.inflight_shortterm) = (f64::INFINITY, f64::INFINITY);
    }

    /// What the window needs beyond the bandwidth-delay product to keep sending between ACKs that
    /// come in bunches.
    pub(super) fn extra_acked(&self) -> f64 {
        self.extra_acked.into_iter().fold(0.0, f64::max)
    }

    pub(super) fn restart_aggregation(&mut self, now: Instant) {
        (self.aggregation_start, self.aggregation_delivered) = (now, 0.0);
    }

    pub(super) fn update_aggregation(
        &mut self,
        now: Instant,
        newly_acked: f64,
        cwnd: f64,
        round: u64,
        remembered_rounds: u64,
    ) {
        let mut expected = self.bw() * now.nanos_since(self.aggregation_start) as f64;
        if self.aggregation_delivered <= expected {
            self.restart_aggregation(now);
            expected = 0.0;
        }
        self.aggregation_delivered += newly_acked;
        if std::mem::replace(&mut self.extra_acked_round, round) != round {
            self.extra_acked.rotate_right(1);
            self.extra_acked[0] = 0.0;
            self.extra_acked[remembered_rounds as usize..].fill(0.0);
        }
        let extra = (self.aggregation_delivered - expected).min(cwnd);
        self.extra_acked[0] = self.extra_acked[0].max(extra);
    }
}
