//! Making folders and revisions into sides that can be run.

use std::path::PathBuf;

use anyhow::{Result, bail};
use fastsock_report::machine::Machine;

use crate::driver::Driver;
use crate::live::git::{BuildCache, Commit};
use crate::live::stand::Stand;
use crate::live::{self, LiveSide};
use crate::sample::facts::machine_facts;
use crate::workload::{Load, Workload};

/// The names of the two sides' work trees.
pub(crate) const TREES: [&str; 2] = ["old", "new"];

pub(crate) struct Builder<'a> {
    /// The stand that `--stand` names.
    pub stand: Option<Stand>,
    pub workload: &'a Workload,
    pub driver: &'a Driver,
}

impl Builder<'_> {
    pub(crate) fn of_folder(&self, folder: PathBuf) -> Result<LiveSide> {
        let stand = match &self.stand {
            Some(stand) => stand.clone(),
            None if live::fastsock_in(&folder).is_some() => Stand::Daemon(None),
            None if matches!(self.workload.load, Load::Command { .. }) => Stand::Bare,
            None => bail!(
                "{} holds no build of fastsock: for anything else, give --stand or --command",
                folder.display()
            ),
        };
        let mut facts = machine_facts(&Machine::this());
        facts.insert("build: source".into(), folder.display().to_string());
        Ok(LiveSide { stand, folder: Some(folder), facts })
    }

    pub(crate) fn of_commit(
        &self,
        cache: &BuildCache,
        tree: &str,
        commit: &Commit,
    ) -> Result<LiveSide> {
        let tree = cache.check_out(tree, commit)?;
        cache.build(&tree, commit, self.driver)?;
        let mut live_side = self.of_folder(tree)?;
        live_side.facts.insert("build: source".into(), commit.to_string());
        Ok(live_side)
    }
}
