//! Measuring a side: set its stand up, run the workload once, and take the stand down.

mod contestant;
mod plan;
mod reading;
mod stage;
mod watch;

use std::time::Duration;

use anyhow::Result;

use crate::driver::Driver;
use crate::job::{Job, carry_on};
use crate::sample::Sample;
use crate::workload::Workload;
pub use contestant::{Contestant, fastsock_in};
use stage::Stage;
use watch::Watch;

const TIME_TO_LISTEN: Duration = Duration::from_secs(10);
const BETWEEN_KNOCKS: Duration = Duration::from_millis(20);

impl Contestant {
    /// A sample of one run. Each has a fresh stand, since luck at start-up is noise too.
    pub fn run(&self, workload: &Workload, driver: &Driver) -> Result<Sample> {
        carry_on(&driver.stop)?;
        let mut stage = Stage::set_up(self, workload, driver)?;
        let mut sample =
            perform(&stage, workload).map_err(|it| stage.daemon_failure().unwrap_or(it))?;
        sample.facts.extend(self.facts.clone());
        sample.facts.extend(self.stand.facts());
        sample.facts.extend(watch::facts(&stage));
        Ok(sample)
    }
}

fn perform(stage: &Stage, workload: &Workload) -> Result<Sample> {
    let plan = workload.plan(stage)?;
    let mut server = plan.server.as_deref().map(|line| stage.start_server(line)).transpose()?;
    // No one way shows that a server listens on any stack, so the client knocks until it does.
    loop {
        if let Some(server) = &mut server {
            check_after(BETWEEN_KNOCKS, server)?;
        }
        let mut watch = Watch::start(stage);
        let mut client = stage.start_client(&plan.client)?;
        let status = client.wait(plan.limit, || {
            watch.look();
            carry_on(&stage.driver.stop)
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

/// A server may end well: it has put itself in the background.
fn check_after(pause: Duration, server: &mut Job) -> Result<()> {
    match server.status_within(pause)? {
        Some(status) if !status.success() => Err(server.failure(status)),
        _ => Ok(()),
    }
}
