//! Measuring how busy an lcore is. It spins while it waits, so its CPU time does not show that.

use std::time::Duration;

use fastsock_protocols::util::time::Instant;
use serde::Serialize;

/// An lcore is saturated after a period of this length in which it had work for 15/16 of the time.
const PERIOD: Duration = Duration::from_millis(1);

#[derive(Debug, Default)]
pub(crate) struct Load {
    pub busy: Duration,
    /// When the last turn began, if it had work.
    busy_since: Option<Instant>,
    /// When the current period began, and `busy` at that time.
    period: (Instant, Duration),
    was_saturated: bool,
    rx_bursts: u64,
    rx_frames: u64,
}

/// Totals since the start. The field names are those of `fastsock show runtime --json`.
#[derive(Clone, Debug, Serialize)]
pub struct RuntimeReport {
    pub cpu: usize,
    pub elapsed_us: u64,
    /// The time spent in turns that had work.
    pub busy_us: u64,
    /// The time on the CPU, with or without work.
    pub running_us: u64,
    /// The time spent ready to run while something else had the CPU.
    pub waiting_us: u64,
    /// The frequency of the CPU's time stamp counter.
    pub clock_hz: u64,
    /// The number of polls of a port that returned frames.
    pub rx_bursts: u64,
    pub rx_frames: u64,
    /// Packet buffers that are out of the pool now, on any lcore.
    pub buffers_in_use: u32,
    /// Bytes that count against `limits.connection_memory` now, on any lcore.
    pub connection_memory: usize,
}

impl Load {
    /// One turn ends where the next begins, which saves reading the clock twice.
    #[inline]
    pub(crate) fn count_turn(&mut self, began: Instant, worked: bool) {
        if let Some(since) = std::mem::replace(&mut self.busy_since, worked.then_some(began)) {
            self.busy += began - since;
        }
    }

    /// Whether the lcore had no time to spare in the last period. Call this after `count_turn`.
    #[inline]
    pub(crate) fn is_saturated(&mut self, now: Instant) -> bool {
        let (began, busy_before) = self.period;
        if now >= began + PERIOD {
            self.was_saturated = self.busy - busy_before >= (now - began) / 16 * 15;
            self.period = (now, self.busy);
        }
        self.was_saturated
    }

    #[inline]
    pub(crate) fn count_burst(&mut self, frames: usize) {
        self.rx_bursts += 1;
        self.rx_frames += frames as u64;
    }

    /// Reports this lcore's own figures, and leaves those that all lcores share at 0. It must be
    /// called on the lcore's thread.
    pub(crate) fn report(&self, now: Instant) -> RuntimeReport {
        let times = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
        let mut micros = times.split(' ').map(|nanos| nanos.parse().unwrap_or(0) / 1000);
        RuntimeReport {
            cpu: rustix::thread::sched_getcpu(),
            elapsed_us: (now - Instant::ZERO).as_micros() as u64,
            busy_us: self.busy.as_micros() as u64,
            running_us: micros.next().unwrap_or(0),
            waiting_us: micros.next().unwrap_or(0),
            clock_hz: 0,
            buffers_in_use: 0,
            connection_memory: 0,
            rx_bursts: self.rx_bursts,
            rx_frames: self.rx_frames,
        }
    }
}

#[test]
fn only_turns_with_work_are_busy() {
    let (mut load, at) = (Load::default(), |micros| Instant::ZERO + Duration::from_micros(micros));
    for (began, worked) in
        [(0, false), (10, true), (15, true), (22, false), (90, true), (91, false)]
    {
        load.count_turn(at(began), worked);
    }
    let report = load.report(at(100));
    assert_eq!((report.busy_us, report.elapsed_us), (13, 100));
}

#[test]
fn saturation_follows_the_last_period() {
    let (mut load, mut micros) = (Load::default(), 0);
    let mut after_turns = |one_idle_in: u64| {
        let turns = (0..250).map(|turn| {
            micros += 10;
            let now = Instant::ZERO + Duration::from_micros(micros);
            load.count_turn(now, turn % one_idle_in != 0);
            load.is_saturated(now)
        });
        turns.reduce(|_, later| later)
    };
    assert_eq!([50, 8, 25, 1].map(&mut after_turns), [true, false, true, false].map(Some));
}
