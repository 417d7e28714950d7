//! `fastsock compare` and `fastsock bisect`. `docs/comparing.md` describes them.

mod bisect;
mod comparison;
mod describe;
mod explain;
mod git;
mod live;
mod logs;
mod rounds;
mod sample;
mod saved;
mod shape;
mod side;
mod stats;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

pub use bisect::{Bisection, KIND as BISECT_KIND, bisect};
pub use comparison::{Comparison, Measured};
pub use describe::{bisection_report, comparison_report};
pub use live::workload::{Load, Workload};
pub use stats::{FEWEST_ROUNDS, Rounds, Verdict};

use crate::machine::Machine;
use git::{Commit, Workshop};
use live::Contestant;
use live::stand::Stand;
use rounds::{Contest, Entrant};
use sample::{Facts, Metric, Run, Sample};
use side::Side;

pub const KIND: &str = "compare";
const DEFAULT_SECONDS: u32 = 2;
/// The work trees of the two sides.
const TREES: [&str; 2] = ["old", "new"];

/// What a comparison needs from the program that runs it.
pub struct Driver {
    /// The folder of the `fastsock` that runs configs.
    pub own_build: PathBuf,
    /// Puts a topic of `fastsock show` to the daemon in a runtime folder.
    pub ask: fn(&Path, &str) -> Option<Value>,
    /// Shows a line of progress.
    pub tell: fn(&str),
    /// Set when the user interrupts.
    pub stop: Arc<AtomicBool>,
}

#[derive(Clone, Debug)]
pub struct Options {
    /// By default a recorded side's, or else bulk; and likewise its length.
    pub load: Option<Load>,
    pub seconds: Option<u32>,
    pub rounds: Rounds,
    /// The share by which the sides may differ and be called the same.
    pub tolerance: f64,
    /// For build folders and revisions.
    pub stand: Option<PathBuf>,
    /// For revisions.
    pub build: Option<String>,
}

/// If it is interrupted after a whole round, the result has the rounds so far and no verdict.
pub fn compare(old: &str, new: &str, options: &Options, driver: &Driver) -> Result<Comparison> {
    let sides = [Side::identify(old)?, Side::identify(new)?];
    let is_live = sides.iter().any(|side| !matches!(side, Side::Recorded(..)));
    let workload = options.workload(&sides);
    let has_build = sides.iter().any(|side| matches!(side, Side::Folder(_) | Side::Revision(_)));
    ensure!(
        has_build || options.stand.is_none(),
        "--stand is for build folders and revisions, and neither side is one"
    );
    let stand = options.stand.as_deref().map(Stand::load).transpose()?;
    let revision = sides.iter().find_map(|side| match side {
        Side::Revision(commit) => Some(commit),
        _ => None,
    });
    ensure!(
        revision.is_some() || options.build.is_none(),
        "--build is for revisions, and neither side is one"
    );
    let workshop = revision.map(|it| Workshop::open(options.build.as_deref(), it)).transpose()?;

    let builder = Builder { stand, workload: &workload, driver };
    let enter = |side, name: &str, tree| -> Result<Entrant> {
        let name = name.to_owned();
        let contestant = match side {
            Side::Recorded(sample, _) => return Ok(Entrant::recorded(name, sample)),
            Side::Stand(stand) => {
                Contestant { stand, folder: None, facts: machine_facts(&Machine::this()) }
            }
            Side::Folder(folder) => builder.of_folder(folder)?,
            Side::Revision(commit) => {
                let workshop = workshop.as_ref().expect("it was opened for any revision");
                builder.of_commit(workshop, tree, &commit).with_context(|| name.clone())?
            }
        };
        Ok(builder.enter(name, contestant))
    };
    let [old_side, new_side] = sides;
    let outcome = enter(old_side, old, TREES[0]).and_then(|old| {
        let entrants = [old, enter(new_side, new, TREES[1])?];
        options.contest(driver).hold(entrants, options.until_verdict())
    });
    if let Some(workshop) = &workshop {
        TREES.iter().for_each(|tree| workshop.remove(tree));
    }
    Ok(Comparison::new(outcome?, is_live.then(|| workload.clone()), options.tolerance))
}

/// For a benchmark that makes its own runs: each call gives one figure, of which more is better.
pub fn take_turns(
    rounds: usize,
    old: impl Fn() -> f64,
    new: impl Fn() -> f64,
) -> Result<Comparison> {
    let sample = |figure| Ok(Sample::new(Metric::rate("the figure", ""), Run::of(figure)));
    let old = Entrant::live("the old side".into(), || sample(old()));
    let new = Entrant::live("the new side".into(), || sample(new()));
    let contest = Contest { rounds: Rounds::Exactly(rounds.max(1)), tell: |_| {} };
    Ok(Comparison::new(contest.hold([old, new], |_, _| true)?, None, 0.0))
}

impl Options {
    fn workload(&self, sides: &[Side]) -> Workload {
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

    fn contest(&self, driver: &Driver) -> Contest {
        Contest { rounds: self.rounds, tell: driver.tell }
    }

    fn until_verdict(&self) -> impl Fn(&stats::Estimate, bool) -> bool {
        |estimate, lower_is_better| {
            estimate.verdict(self.tolerance, lower_is_better) != Verdict::CannotTell
        }
    }
}

/// Makes builds into contestants.
struct Builder<'a> {
    /// The user's choice.
    stand: Option<Stand>,
    workload: &'a Workload,
    driver: &'a Driver,
}

impl Builder<'_> {
    fn enter(&self, name: String, contestant: Contestant) -> Entrant<'_> {
        Entrant::live(name, move || contestant.run(self.workload, self.driver))
    }

    fn of_folder(&self, folder: PathBuf) -> Result<Contestant> {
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

    fn of_commit(&self, workshop: &Workshop, tree: &str, commit: &Commit) -> Result<Contestant> {
        let tree = workshop.check_out(tree, commit)?;
        workshop.build(&tree, commit, self.driver)?;
        let mut contestant = self.of_folder(tree)?;
        contestant.facts.insert("build: source".into(), commit.to_string());
        Ok(contestant)
    }
}

fn machine_facts(machine: &Machine) -> Facts {
    // Which fastsock did the measuring is no fact about a side.
    let facts = machine.facts().into_iter().filter(|(label, _)| label != "fastsock");
    facts.map(|(label, fact)| (format!("machine: {label}"), fact)).collect()
}
