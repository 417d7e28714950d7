//! Finding the commit that made things slower. Each commit takes turns with the good one, so that
//! a machine that drifts over the hours misleads no step.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use fastsock_report::files;
use fastsock_report::result::{Header, ResultFile};
use serde::{Deserialize, Serialize};

use crate::comparison::{Change, Comparison};
use crate::driver::Driver;
use crate::live::LiveSide;
use crate::live::builder::{Builder, TREES};
use crate::live::git::{BuildCache, Commit};
use crate::live::stand::Stand;
use crate::options::Options;
use crate::process::{Interrupted, check_interrupted};
use crate::rounds::{Outcome, RoundRunner, SideError, SideRuns};
use crate::stats::judgement::{Basis, Judgement};
use crate::stats::{Estimate, LossTrend, Verdict};

pub const KIND: &str = "bisect";

/// The field names are those of `fastsock bisect --json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bisection {
    pub good: Commit,
    pub bad: Commit,
    /// The first slow commit, if the search has narrowed down to one.
    pub culprit: Option<Commit>,
    /// The culprit, or all the commits that may be it. Empty if `bad` was not shown to be slower.
    pub suspects: Vec<Commit>,
    pub steps: Vec<Step>,
    /// The comparison of `good` with `bad`.
    pub overall: Comparison,
    /// The comparison of the culprit's parent with the culprit.
    pub confirmation: Option<Comparison>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    pub commit: Commit,
    pub mark: Mark,
    /// The change from the good commit.
    pub change: Option<Change>,
    /// Why the commit was skipped.
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mark {
    Good,
    Bad,
    Skipped,
}

/// Runs a bisection. It resumes an interrupted one with the same settings, unless told to
/// `restart`.
pub fn bisect(
    good: &str,
    bad: &str,
    restart: bool,
    options: &Options,
    driver: &Driver,
) -> Result<Bisection> {
    let find = |name: &str| {
        Commit::find(name)
            .with_context(|| format!("{name:?} is no revision of a git repository here"))
    };
    let (good_commit, bad_commit) = (find(good)?, find(bad)?);
    ensure!(
        good_commit != bad_commit && good_commit.is_ancestor_of(&bad_commit),
        "{good} is no ancestor of {bad}: give the older, fast revision first, such as their \
         `git merge-base`"
    );
    let workload = options.workload(&[]);
    let stand = options.stand.as_deref().map(Stand::load).transpose()?;
    let cache = BuildCache::open(options.build.as_deref(), &good_commit)?;

    let mut settings = DefaultHasher::new();
    (&good_commit.id, &bad_commit.id, &cache.build).hash(&mut settings);
    (format!("{workload:?}"), options.slices, stand.as_ref().map(Stand::definition))
        .hash(&mut settings);
    let journal = cache.path(&format!("bisect-{:016x}.json", settings.finish()));
    let builder = Builder { stand, workload: &workload, driver };
    let search = Search { cache, builder, options, journal };

    let outcome = search.run(good_commit, bad_commit, restart);
    // A signal can also fail a git command, or whatever else was running.
    if outcome.is_err() && check_interrupted(&driver.stop).is_err() {
        return Err(anyhow::anyhow!("interrupted: the same command goes on from here"));
    }
    TREES.iter().for_each(|tree| search.cache.remove(tree));
    if outcome.is_ok() {
        _ = std::fs::remove_file(&search.journal);
    }
    outcome
}

struct Search<'a> {
    cache: BuildCache,
    builder: Builder<'a>,
    options: &'a Options,
    /// The file in which the search is saved after each step.
    journal: PathBuf,
}

impl Search<'_> {
    fn run(&self, good: Commit, bad: Commit, restart: bool) -> Result<Bisection> {
        let reference = self.live_side(0, &good)?;
        let saved = if restart { None } else { self.resume() };
        let mut search = match saved {
            Some(search) => search,
            None => {
                let overall =
                    self.compare([(&good, reference.clone()), (&bad, self.live_side(1, &bad)?)])?;
                let (suspects, steps) = (Vec::new(), Vec::new());
                Bisection { good, bad, culprit: None, suspects, steps, overall, confirmation: None }
            }
        };
        if search.overall.verdict != Verdict::Slower {
            return Ok(search);
        }
        loop {
            let so_far = ResultFile { header: Header::new(KIND, ""), body: &search };
            files::replace(&self.journal, &so_far.to_json())?;
            let suspects = search.remaining()?;
            let Some(next) = suspects.iter().find(|id| search.is_untried(id)) else {
                search.suspects = suspects.iter().filter_map(|id| Commit::find(id)).collect();
                break;
            };
            self.tell(&format!("{} commits are suspects", suspects.len()));
            let commit = Commit::find(next).context("git has lost a commit")?;
            let step = self.step(&search, &reference, commit)?;
            self.tell(&format!("{}: {}", step.commit, step.summary()));
            search.steps.push(step);
        }
        if let [culprit] = &search.suspects[..] {
            search.confirmation = self.confirm(culprit)?;
            search.culprit = Some(culprit.clone());
        }
        Ok(search)
    }

    fn resume(&self) -> Option<Bisection> {
        let search: Bisection = ResultFile::load(&self.journal).ok()?.decode().ok()?.body;
        self.tell(&format!("resuming after {} steps; --restart starts afresh", search.steps.len()));
        Some(search)
    }

    fn step(&self, search: &Bisection, reference: &LiveSide, commit: Commit) -> Result<Step> {
        let skipped = |commit, reason: String| Step {
            commit,
            mark: Mark::Skipped,
            change: None,
            reason: Some(reason),
        };
        let live_side = match self.live_side(1, &commit) {
            Ok(live_side) => live_side,
            Err(error) => return self.skip_reason(error).map(|reason| skipped(commit, reason)),
        };
        let sides = [(&search.good, reference.clone()), (&commit, live_side)];
        let overall = &search.overall;
        let judgement = match self.run_rounds(sides, |it| mark(it, overall) != Mark::Skipped) {
            Ok(outcome) => outcome.judgement,
            Err(error) if error.downcast_ref::<SideError>().is_some_and(|it| it.side == 0) => {
                return Err(error);
            }
            Err(error) => return self.skip_reason(error).map(|reason| skipped(commit, reason)),
        };
        let (mark, estimate) =
            (mark(&judgement, overall), judgement.at_size(&overall.size).estimate);
        let reason = (mark == Mark::Skipped).then(|| "cannot tell".to_owned());
        Ok(Step { commit, mark, change: Some(Change::of(&estimate)), reason })
    }

    /// Compares the culprit with its parent, to show that it alone is to blame and to get the
    /// counters that say why.
    fn confirm(&self, culprit: &Commit) -> Result<Option<Comparison>> {
        let Some(parent) = Commit::find(&format!("{}^", culprit.id)) else { return Ok(None) };
        self.tell("comparing the first slow commit with its parent");
        let attempt = || {
            self.compare([
                (&parent, self.live_side(0, &parent)?),
                (culprit, self.live_side(1, culprit)?),
            ])
        };
        attempt().map(Some).or_else(|error| self.skip_reason(error).map(|_| None))
    }

    /// Turns an error into the reason for skipping a commit: its first line. Fails if the user has
    /// interrupted.
    fn skip_reason(&self, error: anyhow::Error) -> Result<String> {
        check_interrupted(&self.builder.driver.stop)?;
        self.tell(&format!("{error:#}"));
        Ok(error.root_cause().to_string().lines().next().unwrap_or_default().to_owned())
    }

    fn live_side(&self, side: usize, commit: &Commit) -> Result<LiveSide> {
        self.builder.of_commit(&self.cache, TREES[side], commit).with_context(|| commit.to_string())
    }

    fn compare(&self, sides: [(&Commit, LiveSide); 2]) -> Result<Comparison> {
        let outcome = self.run_rounds(sides, Judgement::is_settled)?;
        Ok(Comparison::new(outcome, Some(self.builder.workload.clone()), self.options.tolerance))
    }

    fn run_rounds(
        &self,
        sides: [(&Commit, LiveSide); 2],
        suffices: impl Fn(&Judgement) -> bool,
    ) -> Result<Outcome> {
        let side_runs =
            sides.map(|(commit, live_side)| SideRuns::live(commit.to_string(), live_side));
        let Builder { workload, driver, .. } = self.builder;
        let round_runner = RoundRunner { options: self.options, workload, driver };
        let outcome = round_runner.run_rounds(side_runs, suffices)?;
        if outcome.was_interrupted { Err(Interrupted.into()) } else { Ok(outcome) }
    }

    fn tell(&self, progress: &str) {
        (self.builder.driver.tell)(progress);
    }
}

/// A commit is judged by what made the bad end slower, at the frame size where that showed.
fn mark(judgement: &Judgement, overall: &Comparison) -> Mark {
    let finding = judgement.at_size(&overall.size);
    match (overall.basis, finding.loss) {
        (Basis::Figure, _) => {
            let slowdown = (overall.change.change_percent / 100.0).max(-1.0 + 1e-12).ln_1p();
            place(&finding.estimate, slowdown)
        }
        (Basis::EmptyRun, _) if finding.has_empty_run => Mark::Bad,
        (Basis::Loss, LossTrend::Risen) => Mark::Bad,
        (Basis::Loss, LossTrend::Unclear) => Mark::Skipped,
        (Basis::EmptyRun, _) | (Basis::Loss, LossTrend::Level) => Mark::Good,
    }
}

/// Marks a commit as whichever end it is nearer to, provided that its confidence interval excludes
/// the other end.
fn place(estimate: &Estimate, slowdown: f64) -> Mark {
    let way = estimate.centre / slowdown;
    let doubt = estimate.radius.unwrap_or(0.0) / slowdown.abs();
    if way >= 0.5 && way - doubt > 0.0 {
        Mark::Bad
    } else if way < 0.5 && way + doubt < 1.0 {
        Mark::Good
    } else {
        Mark::Skipped
    }
}

impl Bisection {
    fn marked(&self, mark: Mark) -> impl Iterator<Item = &str> {
        self.steps.iter().filter(move |step| step.mark == mark).map(|step| step.commit.id.as_str())
    }

    /// The commits that are still suspects. Each bad commit is an ancestor of the one before it, so
    /// only the last matters.
    fn remaining(&self) -> Result<Vec<String>> {
        let good: Vec<_> = self.marked(Mark::Good).chain([self.good.id.as_str()]).collect();
        Commit::suspects(self.marked(Mark::Bad).last().unwrap_or(&self.bad.id), &good)
    }

    fn is_untried(&self, id: &str) -> bool {
        id != self.bad.id && self.steps.iter().all(|step| step.commit.id != id)
    }
}

impl Step {
    pub(super) fn summary(&self) -> String {
        let mark = format!("{:?}", self.mark).to_lowercase();
        let change = self.change.map(|change| format!("{:+.1}%", change.change_percent));
        [Some(mark), change, self.reason.clone()]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(", ")
    }
}
