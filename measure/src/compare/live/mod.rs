//! Measuring a side: set its stand up, run the workload once, and take the stand down.

pub mod job;
mod stage;
pub mod stand;
mod watch;
pub mod workload;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use super::Driver;
use super::sample::{Facts, Sample};
use job::{Job, carry_on};
use stage::Stage;
use stand::Stand;
use watch::Watch;
use workload::Workload;

const TIME_TO_LISTEN: Duration = Duration::from_secs(10);
const BETWEEN_KNOCKS: Duration = Duration::from_millis(20);

/// A side that can be run.
#[derive(Clone, Debug)]
pub struct Contestant {
    pub stand: Stand,
    /// The build folder or work tree, absolute. Without one, the build is this program's.
    pub folder: Option<PathBuf>,
    pub facts: Facts,
}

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

    fn build<'a>(&'a self, driver: &'a Driver) -> &'a Path {
        self.folder.as_deref().unwrap_or(&driver.own_build)
    }

    fn program(&self, driver: &Driver) -> Result<PathBuf> {
        let folder = self.build(driver);
        fastsock_in(folder).with_context(|| format!("there is no fastsock in {}", folder.display()))
    }
}

/// The program, in a build folder or in a checkout that has been built.
pub fn fastsock_in(folder: &Path) -> Option<PathBuf> {
    let places = ["fastsock", "target/release/fastsock", "target/debug/fastsock"];
    places.map(|place| folder.join(place)).into_iter().find(|program| program.is_file())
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
