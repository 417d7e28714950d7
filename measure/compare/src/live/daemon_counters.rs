//! What a stand's daemon counts during a run, in terms that do not depend on the run's length.

use std::time::{Duration, Instant};

use anyhow::Result;
use fastsock_generator::traffic::{FCS, PREAMBLE_AND_GAP};
use serde_json::Value;
use statrs::statistics::Statistics;

use super::running_stand::RunningStand;
use crate::explain::names;
use crate::quantile::median;
use crate::sample::Counters;
use crate::sample::facts::Facts;
use crate::slices::Slot;

/// How often sessions are listed. A connection's figures end with it, so they are read while it
/// lives.
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// Listing sessions stalls the daemon. That must take well under 1% of a run, or it becomes the
/// run's 99th percentile.
const REST_FOR_EACH_SESSION: Duration = Duration::from_millis(10);
const WIRE_OVERHEAD: f64 = (FCS + PREAMBLE_AND_GAP) as f64;
const TOTALS: [&str; 3] = ["runtime", "interface", "errors"];

pub(super) struct CounterWatch<'a> {
    running: &'a RunningStand<'a>,
    slot: Option<&'a Slot<'a>>,
    started: Instant,
    before: Option<Totals>,
    next_poll: Option<Instant>,
    /// At each poll, the connection that had sent the most.
    busiest: Vec<Value>,
    /// At each poll, the longest receive queue.
    unread: Vec<f64>,
}

impl<'a> CounterWatch<'a> {
    pub(super) fn start(running: &'a RunningStand, slot: Option<&'a Slot>) -> Self {
        let (before, started) = (Totals::read(running), Instant::now());
        let lists_sessions = before.is_some() && !running.workload.opens_many_connections();
        let next_poll = lists_sessions.then_some(started + POLL_INTERVAL / 2);
        Self { running, slot, started, before, next_poll, busiest: Vec::new(), unread: Vec::new() }
    }

    pub(super) fn poll(&mut self) -> Result<()> {
        if self.next_poll.is_none_or(|next| Instant::now() < next) {
            return Ok(());
        }
        // At the start of a slice, a connection's round-trip time includes the stop.
        self.slot.map(Slot::await_middle).transpose()?;
        let sessions = rows(self.running, "session");
        self.next_poll = Some(Instant::now() + rest_after_listing(sessions.len()));
        self.unread.extend(numbers(&sessions, "rx_queued").reduce(f64::max));
        self.busiest.extend(sessions.into_iter().filter(|it| sent(it) > 0).max_by_key(sent));
        Ok(())
    }

    /// The run's counters, which are empty if the stand has no daemon.
    pub(super) fn finish(self) -> Counters {
        let share = self.slot.map_or(1.0, |slot| slot.share_since(self.started));
        let seconds = self.started.elapsed().as_secs_f64() * share;
        let Some((before, after)) = self.before.zip(Totals::read(self.running)) else {
            return Counters::new();
        };
        let mut counters = after.since(&before, seconds, share);
        counters.extend(of_connection(self.busiest));
        counters.insert(names::UNREAD.to_owned(), self.unread.mean());
        counters.retain(|_, value| value.is_finite());
        counters
    }
}

fn rest_after_listing(sessions: usize) -> Duration {
    POLL_INTERVAL.max(REST_FOR_EACH_SESSION * sessions as u32)
}

/// The rows of each of [`TOTALS`].
struct Totals([Vec<Value>; 3]);

impl Totals {
    fn read(running: &RunningStand) -> Option<Self> {
        let totals = TOTALS.map(|topic| rows(running, topic));
        totals.iter().any(|rows| !rows.is_empty()).then_some(Self(totals))
    }

    /// The daemon ran for `seconds`, which is `share` of the time that passed.
    fn since(&self, earlier: &Self, seconds: f64, share: f64) -> Counters {
        let (Self([lcores, ports, errors]), Self([lcores_then, ports_then, errors_then])) =
            (self, earlier);
        let lcore = |field| sum(lcores, field) - sum(lcores_then, field);
        let port = |field| sum(ports, field) - sum(ports_then, field);
        let cycles_per_us = sum(lcores, "clock_hz") / lcores.len() as f64 / 1e6;
        // A turn in which the lcore was preempted or stopped counts as busy, but spends no cycles.
        let cycles = (lcore("busy_us") * share).min(lcore("running_us")) * cycles_per_us;
        // A connection is as slow as its own lcore and link, however idle the others are.
        let share_of_time = |field| {
            greatest(lcores, lcores_then, |_, gain| 100.0 * gain(field) / gain("elapsed_us"))
        };
        let link_use = greatest(ports, ports_then, |port, gain| {
            let bits = 8.0 * (gain("rx_bytes") + WIRE_OVERHEAD * gain("rx_packets"));
            100.0 * bits / seconds / port["line_rate_bps"].as_f64().unwrap_or(f64::NAN)
        });
        let derived = [
            (names::BUSY, share_of_time("busy_us")),
            (names::WAITING, share_of_time("waiting_us") / share),
            (names::LINK_USE, link_use),
            (names::CYCLES_PER_BYTE, cycles / port("rx_bytes").max(port("tx_bytes"))),
            (names::FRAMES_PER_BURST, lcore("rx_frames") / lcore("rx_bursts")),
            (names::BYTES_PER_FRAME, port("rx_bytes") / port("rx_packets")),
        ];
        let mut counters: Counters = derived.map(|(name, value)| (name.to_owned(), value)).into();
        for (rows, sign) in [(errors, 1.0), (errors_then, -1.0)] {
            for (name, count) in
                rows.iter().filter_map(|row| row["name"].as_str().zip(row["count"].as_f64()))
            {
                *counters.entry(names::rate_of(name)).or_default() += sign * count;
            }
        }
        counters.retain(|name, value| {
            let is_rate = name.ends_with(names::PER_SECOND);
            *value /= if is_rate { seconds } else { 1.0 };
            !is_rate || *value > 0.0
        });
        counters
    }
}

/// The greatest `figure` over the rows. It is given a row, and a function for how much a field of
/// it has grown.
fn greatest(
    now: &[Value],
    then: &[Value],
    figure: impl Fn(&Value, &dyn Fn(&str) -> f64) -> f64,
) -> f64 {
    let number = |row: &Value, field: &str| row[field].as_f64().unwrap_or(f64::NAN);
    let rows = now.iter().zip(then);
    let figures = rows.map(|(now, then)| figure(now, &|it| number(now, it) - number(then, it)));
    figures.fold(f64::NAN, f64::max)
}

fn sent(session: &Value) -> u64 {
    session["bytes_acked"].as_u64().unwrap_or(0)
}

fn of_connection(mut polls: Vec<Value>) -> Counters {
    let mut counters = Counters::new();
    let Some(session) = polls.iter().max_by_key(|it| sent(it)).cloned() else { return counters };
    // Before and after the transfer, iperf3's control connection is the busiest.
    polls.retain(|it| sent(it) >= sent(&session) / 1000);
    for name in [names::RTT, names::MIN_RTT, names::CONGESTION_WINDOW, names::PEER_WINDOW] {
        counters.insert(name.to_owned(), median(numbers(&polls, name).collect()));
    }
    let share = |field, value: &str| {
        100.0 * polls.iter().filter(|it| it[field] == value).count() as f64 / polls.len() as f64
    };
    counters.insert(names::ON_NATIVE.into(), share("engine", "native"));
    counters.extend(names::MOVES.map(|(it, _)| (names::moved_for(it), share("moved_for", it))));
    let spent = |limit| session[format!("{limit}_us")].as_f64().unwrap_or(0.0);
    let life: f64 = names::LIMITS.map(spent).iter().sum();
    counters.extend(names::LIMITS.map(|it| (names::limited_by(it), 100.0 * spent(it) / life)));
    counters
}

/// Facts about the build of the stand's daemon.
pub(super) fn facts(running: &RunningStand) -> Facts {
    let version = running.ask("version").unwrap_or_default();
    let facts = [
        ("build: fastsock", &version["fastsock"]),
        ("build: DPDK", &version["dpdk"]),
        ("build: type", &version["daemon"]["build"]),
        ("machine: hugepages", &version["daemon"]["hugepages"]),
    ];
    let known = facts.into_iter().filter(|(_, fact)| !fact.is_null());
    known
        .map(|(name, fact)| (name.to_owned(), fact.to_string().trim_matches('"').to_owned()))
        .collect()
}

fn rows(running: &RunningStand, topic: &str) -> Vec<Value> {
    running.ask(topic).and_then(|rows| serde_json::from_value(rows).ok()).unwrap_or_default()
}

fn numbers(rows: &[Value], field: &str) -> impl Iterator<Item = f64> {
    rows.iter().filter_map(move |row| row[field].as_f64())
}

fn sum(rows: &[Value], field: &str) -> f64 {
    numbers(rows, field).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_more_than_a_hundred_sessions_are_listed_in_a_second() {
        let rests = [0, 5, 201, 1_000_000].map(|it| rest_after_listing(it).as_millis());
        assert_eq!(rests, [200, 200, 2010, 10_000_000]);
    }
}
