//! Forwarders that run together, as one side of a comparison in slices.

use std::time::{Duration, Instant};

use fastsock_compare::{Processes, Slot, in_slices};

use super::forwarder::Forwarder;
use super::meter::Meter;
use crate::sides::RunPlan;

/// Longer than `compare`'s, since a full table takes milliseconds to come back into the cache.
const SLICE: Duration = Duration::from_millis(100);

/// It is stopped until it is measured, since its polling would slow the next one's start.
pub(super) struct Team {
    forwarders: Vec<Forwarder>,
    processes: Processes,
}

impl Team {
    /// `start` is given the marker for the forwarders' environment.
    pub(super) fn start(start: impl FnOnce(&str) -> Vec<Forwarder>) -> Self {
        let processes = Processes::new().expect("sh runs");
        let forwarders = start(&processes.marker());
        processes.stop().expect("they are this user's");
        Self { forwarders, processes }
    }

    pub(super) fn clock_hz(&self) -> f64 {
        self.forwarders[0].clock_hz()
    }
}

/// Each team's rate in each round, in packets a second.
pub(super) fn rates(teams: &[Team], plan: RunPlan) -> Vec<Vec<f64>> {
    let processes: Vec<_> = teams.iter().map(|team| &team.processes).collect();
    let meters: Vec<Vec<_>> =
        teams.iter().map(|team| team.forwarders.iter().map(|it| &it.meter).collect()).collect();
    let rates = in_slices(&processes, SLICE, |team, slot| {
        let slices = Duration::from_secs(plan.seconds).div_duration_f64(SLICE) as usize;
        let start = Instant::now();
        let mut readings = Vec::new();
        for round in 0..=plan.rounds {
            (0..if round == 0 { 1 } else { slices }).try_for_each(|_| slot.await_slice())?;
            readings.push(Vec::from_iter(meters[team].iter().map(|it| read(it, slot, start))));
        }
        let rate = |(from, to): (&[f64; 2], &[f64; 2])| (to[1] - from[1]) / (to[0] - from[0]);
        Ok(readings.windows(2).map(|ends| ends[0].iter().zip(&ends[1]).map(rate).sum()).collect())
    });
    teams.iter().flat_map(|team| &team.forwarders).for_each(Forwarder::assert_only_expected_drops);
    rates.expect("they are this user's")
}

/// The seconds for which a forwarder has run since `start`, and the packets that it has sent.
fn read(meter: &Meter, slot: &Slot, start: Instant) -> [f64; 2] {
    let sent = meter.sent().expect("the forwarder answers");
    [slot.time_since(start).as_secs_f64(), sent]
}
