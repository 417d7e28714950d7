//! Making folders and revisions into sides that can be run.

use std::path::PathBuf;

use anyhow::{Result, bail};
use fastsock_report::machine::Machine;

use crate::driver::Driver;
use crate::facts::machine_facts;
use crate::git::{Commit, Workshop};
use crate::live::{self, Contestant};
use crate::rounds::Entrant;
use crate::stand::Stand;
use crate::workload::{Load, Workload};

/// The work trees of the two sides.
pub const TREES: [&str; 2] = ["old", "new"];

pub struct Builder<'a> {
    /// The user's choice.
    pub stand: Option<Stand>,
    pub workload: &'a Workload,
    pub driver: &'a Driver,
}

impl Builder<'_> {
    pub fn enter(&self, name: String, contestant: Contestant) -> Entrant<'_> {
        Entrant::live(name, move || contestant.run(self.workload, self.driver))
    }

    pub fn of_folder(&self, folder: PathBuf) -> Result<Contestant> {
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
        Ok(Contestant { stand, folder: Some(folder), facts })
    }

    pub fn of_commit(
        &self,
        workshop: &Workshop,
        tree: &str,
        commit: &Commit,
    ) -> Result<Contestant> {
        let tree = workshop.check_out(tree, commit)?;
        workshop.build(&tree, commit, self.driver)?;
        let mut contestant = self.of_folder(tree)?;
        contestant.facts.insert("build: source".into(), commit.to_string());
        Ok(contestant)
    }
}
