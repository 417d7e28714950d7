//! Measuring a side: set its stand up, run the workload once, and take the stand down.

pub(crate) mod builder;
mod client_output;
mod command_lines;
mod daemon_counters;
pub(crate) mod git;
mod live_side;
mod running_stand;
pub(crate) mod stand;

use std::time::Duration;

use anyhow::Result;

use crate::driver::Driver;
use crate::process::{ProcessGroup, check_interrupted};
use crate::sample::Sample;
use crate::workload::Workload;
use daemon_counters::CounterWatch;
pub(crate) use live_side::{LiveSide, fastsock_in};
use running_stand::RunningStand;

const TIME_TO_LISTEN: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

impl LiveSide {
    /// Makes one run. Each gets a fresh stand, since luck at start-up is noise too.
    pub(crate) fn run(&self, workload: &Workload, driver: &Driver) -> Result<Sample> {
        check_interrupted(&driver.stop)?;
        let mut running = RunningStand::set_up(self, workload, driver)?;
        let mut sample =
            perform(&running, workload).map_err(|it| running.daemon_failure().unwrap_or(it))?;
        sample.facts.extend(self.facts.clone());
        sample.facts.extend(self.stand.facts());
        sample.facts.extend(daemon_counters::facts(&running));
        Ok(sample)
    }
}

fn perform(running: &RunningStand, workload: &Workload) -> Result<Sample> {
    let command_lines = workload.command_lines(running)?;
    let mut server =
        command_lines.server.as_deref().map(|line| running.start_server(line)).transpose()?;
    // There is no one way to see that a server listens on every stack, so the client is retried
    // while it is refused.
    loop {
        if let Some(server) = &mut server {
            check_after(RETRY_INTERVAL, server)?;
        }
        let mut watch = CounterWatch::start(running);
        let mut client = running.start_client(&command_lines.client)?;
        let status = client.wait(command_lines.limit, || {
            watch.poll();
            check_interrupted(&running.driver.stop)
        })?;
        let elapsed = client.elapsed();
        let is_early = server.as_ref().is_some_and(|server| server.elapsed() < TIME_TO_LISTEN);
        let outcome = match status.success() {
            true => workload.read(&client, elapsed),
            false => Err(client.failure(status)),
        };
        match outcome {
            Ok(mut sample) => {
                sample.runs[0].counters.extend(watch.finish());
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
