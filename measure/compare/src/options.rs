//! The user's choices, and what follows from them.

use std::path::PathBuf;

use crate::driver::Driver;
use crate::rounds::Contest;
use crate::side::Side;
use crate::stats::Rounds;
use crate::workload::{Load, Workload};

const DEFAULT_SECONDS: u32 = 2;

#[derive(Clone, Debug)]
pub struct Options {
    /// By default a recorded side's, or else bulk; and likewise its length.
    pub load: Option<Load>,
    pub seconds: Option<u32>,
    pub rounds: Rounds,
    /// The share by which the sides may differ and be called the same.
    pub tolerance: f64,
    /// Compares sides that ran different tests.
    pub allow_unlike: bool,
    /// For build folders and revisions.
    pub stand: Option<PathBuf>,
    /// For revisions.
    pub build: Option<String>,
}

impl Options {
    pub(super) fn workload(&self, sides: &[Side]) -> Workload {
        let recorded = sides.iter().find_map(|side| match side {
            Side::Recorded(sample, workload) => Some((sample, workload.as_ref())),
            _ => None,
        });
        let repeated = recorded.map(|(sample, workload)| match workload.map(|it| &it.load) {
            // A file that someone has sent does not get to run commands.
            Some(Load::Command { .. }) | None => Load::measuring(&sample.metric),
            Some(load) => load.clone(),
        });
        let seconds =
            recorded.and_then(|(_, workload)| workload).map(|it| it.seconds.clamp(1, 3600));
        Workload {
            load: self.load.clone().or(repeated).unwrap_or(Load::Bulk),
            seconds: self.seconds.or(seconds).unwrap_or(DEFAULT_SECONDS),
        }
    }

    pub(super) fn contest(&self, driver: &Driver) -> Contest {
        let Self { rounds, tolerance, allow_unlike, .. } = *self;
        Contest { rounds, tolerance, allow_unlike, tell: driver.tell }
    }
}
