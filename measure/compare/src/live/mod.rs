//! Measuring sides: set the stands up, run the workload once, and take the stands down.

pub(crate) mod builder;
mod client_output;
mod command_lines;
mod daemon_counters;
pub(crate) mod git;
mod live_side;
mod running_stand;
pub(crate) mod stand;

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::driver::Driver;
use crate::process::{ProcessGroup, check_interrupted};
use crate::sample::Sample;
use crate::sample::facts::MEASURED_IN;
use crate::slices::{SLICE, SideFailure, Slot, in_slices};
use crate::workload::Workload;
use daemon_counters::CounterWatch;
pub(crate) use live_side::{LiveSide, fastsock_in};
use running_stand::RunningStand;

const TIME_TO_LISTEN: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

impl LiveSide {
    /// Makes one whole run. Each gets a fresh stand, since luck at start-up is noise too.
    pub(crate) fn run(&self, workload: &Workload, driver: &Driver) -> Result<Sample> {
        let mut running = RunningStand::set_up(self, workload, driver)?;
        perform(&running, None).map_err(|it| running.daemon_failure().unwrap_or(it))
    }
}

/// Makes one run of each side, in slices. The first side is set up first, and has the first slice.
pub(crate) fn run_in_slices(
    sides: [&LiveSide; 2],
    workload: &Workload,
    driver: &Driver,
) -> Result<Vec<Sample>, SideFailure> {
    // The programs' clocks go on while they are stopped.
    let workload = Workload { seconds: 2 * workload.seconds, ..workload.clone() };
    let set_up = |side: usize| {
        RunningStand::set_up(sides[side], &workload, driver)
            .map_err(|error| SideFailure { side, error })
    };
    // They are dropped in reverse, so that each teardown finds the machine as its setup left it.
    let mut first = set_up(0)?;
    let mut second = set_up(1)?;
    let stands = [&first, &second];
    let processes = stands.map(|running| &running.processes);
    in_slices(&processes, SLICE, |side, slot| perform(stands[side], Some(slot))).map_err(
        |failure| {
            let running = if failure.side == 0 { &mut first } else { &mut second };
            SideFailure { error: running.daemon_failure().unwrap_or(failure.error), ..failure }
        },
    )
}

/// `slot` is the side's, if it runs in slices.
fn perform(running: &RunningStand, slot: Option<&Slot>) -> Result<Sample> {
    let workload = running.workload;
    let await_slice = || slot.map_or(Ok(()), Slot::await_slice);
    let command_lines = workload.command_lines(running)?;
    await_slice()?;
    let mut server =
        command_lines.server.as_deref().map(|line| running.start_server(line)).transpose()?;
    // There is no one way to see that a server listens on every stack, so the client is retried
    // while it is refused.
    loop {
        if let Some(server) = &mut server {
            check_after(RETRY_INTERVAL, server)?;
        }
        let mut watch = CounterWatch::start(running, slot);
        await_slice()?;
        let started = Instant::now();
        let mut client = running.start_client(&command_lines.client)?;
        let status = client.wait(command_lines.limit, || {
            watch.poll()?;
            check_interrupted(&running.driver.stop)?;
            slot.map_or(Ok(()), Slot::check)
        })?;
        let elapsed = slot.map_or(client.elapsed(), |slot| slot.time_since(started));
        let share = slot.map_or(1.0, |slot| slot.share_since(started));
        let is_early = server.as_ref().is_some_and(|server| server.elapsed() < TIME_TO_LISTEN);
        let outcome = match status.success() {
            true => workload.read(&client, elapsed),
            false => Err(client.failure(status)),
        };
        match outcome {
            Ok(mut sample) => {
                sample.discount_stops(share);
                sample.runs[0].counters.extend(watch.finish());
                sample.note(MEASURED_IN, if slot.is_some() { "slices" } else { "whole runs" });
                sample.facts.extend(running.live_side.facts.clone());
                sample.facts.extend(running.live_side.stand.facts());
                sample.facts.extend(daemon_counters::facts(running));
                return Ok(sample);
            }
            Err(_) if is_early && client.output().to_lowercase().contains("refused") => {}
            Err(error) => {
                server.as_mut().map(|server| check_after(Duration::ZERO, server)).transpose()?;
                return Err(error);
            }
        }
    }
}

/// Waits for `pause`, and fails if the server has failed. One that exits with success has put
/// itself in the background.
fn check_after(pause: Duration, server: &mut ProcessGroup) -> Result<()> {
    match server.status_within(pause)? {
        Some(status) if !status.success() => Err(server.failure(status)),
        _ => Ok(()),
    }
}
