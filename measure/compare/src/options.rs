//! The user's choices, and what follows from them.

use std::path::PathBuf;

use crate::side::Side;
use crate::stats::Rounds;
use crate::workload::{Load, Workload};

const DEFAULT_SECONDS: u32 = 2;

#[derive(Clone, Debug)]
pub struct Options {
    /// The load and `seconds` default to those of a recorded side, or else to a bulk run of
    /// `DEFAULT_SECONDS`.
    pub load: Option<Load>,
    pub seconds: Option<u32>,
    pub rounds: Rounds,
    /// The share by which the sides may differ and be called the same.
    pub tolerance: f64,
    /// Compares sides that ran different tests.
    pub allow_unlike: bool,
    /// Whether to run in slices. `None` leaves that to [`crate::Turns`].
    pub slices: Option<bool>,
    /// The stand that build folders and revisions run on.
    pub stand: Option<PathBuf>,
    /// The command that builds a revision.
    pub build: Option<String>,
}

impl Options {
    pub(super) fn workload(&self, sides: &[Side]) -> Workload {
        let recorded = sides.iter().find_map(|side| match side {
            Side::Recorded(sample, workload) => Some((sample, workload.as_ref())),
            _ => None,
        });
        let repeated = recorded.map(|(sample, workload)| match workload.map(|it| &it.load) {
            // A command in a result file is never run, since the file may be someone else's.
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
}
