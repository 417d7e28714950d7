//! ProbeRTT: now and then BBR halves its data in flight, to measure the RTT without its own queue.

use super::{Bbr, Flight, State};
use crate::tcp::tcb::rtt::{MILLISECOND, SECOND};
use crate::util::time::Instant;

const INTERVAL: u64 = 5 * SECOND;
const DURATION: u64 = 200 * MILLISECOND;
const CWND_GAIN: f64 = 0.5;

pub(super) struct ProbeRtt {
    /// The lowest RTT of the last interval, and when it was seen.
    min_delay: u64,
    stamp: Instant,
    /// When ProbeRTT may end. `NEVER` until the data in flight has come down.
    done_at: Instant,
    has_lasted_a_round: bool,
}

impl ProbeRtt {
    pub(super) fn new(now: Instant) -> Self {
        Self { min_delay: u64::MAX, stamp: now, done_at: Instant::NEVER, has_lasted_a_round: false }
    }
}

impl Bbr {
    pub(super) fn update_probe_rtt(&mut self, now: Instant, rtt: Option<u64>, flight: Flight) {
        let probe = &mut self.probe_rtt;
        let has_expired = now.nanos_since(probe.stamp) > INTERVAL;
        if let Some(rtt) = rtt.filter(|rtt| *rtt < probe.min_delay || has_expired) {
            (probe.min_delay, probe.stamp) = (rtt, now);
        }
        self.model.update_min_rtt(now, probe.min_delay, probe.stamp);
        // After an idle period the queue is empty anyway, so ProbeRTT is not needed.
        if self.state != State::ProbeRtt && has_expired && !self.idle_restart {
            self.save_cwnd(flight);
            (self.state, self.probe_rtt.done_at) = (State::ProbeRtt, Instant::NEVER);
            self.probe_bw.is_stopping = true;
            self.start_round();
        }
        if self.state == State::ProbeRtt {
            self.continue_probe_rtt(now, flight);
        }
    }

    fn continue_probe_rtt(&mut self, now: Instant, flight: Flight) {
        // The low rate of this state says nothing of the path.
        self.sampler.mark_app_limited(flight.pipe);
        if self.probe_rtt.done_at != Instant::NEVER {
            self.probe_rtt.has_lasted_a_round |= self.rounds.has_started;
            if self.probe_rtt.has_lasted_a_round {
                self.end_probe_rtt_if_due(now);
            }
        } else if flight.pipe as f64 <= self.probe_rtt_cwnd(flight) {
            self.probe_rtt.done_at = now.plus_nanos(DURATION);
            self.probe_rtt.has_lasted_a_round = false;
            self.start_round();
        }
    }

    pub(super) fn end_probe_rtt_if_due(&mut self, now: Instant) {
        if now <= self.probe_rtt.done_at {
            return;
        }
        self.probe_rtt.stamp = now;
        self.restore_cwnd();
        self.model.reset_shortterm();
        self.state = State::Startup;
        if self.full_bw_reached {
            self.start_probe_down(now);
            self.state = State::Cruise;
        }
    }

    pub(super) fn probe_rtt_cwnd(&self, flight: Flight) -> f64 {
        (CWND_GAIN * self.bdp(self.model.bw(), flight)).max(flight.min_pipe_cwnd())
    }
}
