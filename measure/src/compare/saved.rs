//! Our own result files, as sides.

use anyhow::{Result, bail};

use super::comparison::Comparison;
use super::sample::Sample;
use super::{KIND, Workload};
use crate::result::ResultFile;

/// A comparison stands for its NEW side, so that today's result is tomorrow's baseline.
pub fn read(text: &str) -> Result<(Sample, Option<Workload>)> {
    let file = ResultFile::parse(text)?;
    match file.header.kind.as_str() {
        KIND => {
            let Comparison { metric, new, workload, .. } = file.decode()?.body;
            let is_sound = |value: f64| (0.0..1e30).contains(&value);
            if new.runs.is_empty() || !new.runs.iter().all(|run| is_sound(run.value)) {
                bail!("this result is damaged: its new side has no usable runs");
            }
            Ok((
                Sample { metric, runs: new.runs, facts: new.facts, warnings: Vec::new() },
                workload,
            ))
        }
        kind => bail!("a {kind:?} result has no one figure to compare"),
    }
}
