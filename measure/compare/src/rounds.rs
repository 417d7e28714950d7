//! Running the two sides in turns, until the runs give a verdict.

use anyhow::{Context, Result};

use crate::process::Interrupted;
use crate::sample::{Sample, likeness};
use crate::stats::judgement::{Criteria, Judgement};
use crate::stats::{FALSE_ALARMS, Rounds};

/// A side, with the runs that it has so far.
pub(crate) struct SideRuns<'a> {
    name: String,
    /// Makes one more run; `None` for a side that was read from a file.
    runner: Option<Box<dyn Fn() -> Result<Sample> + 'a>>,
    sample: Option<Sample>,
}

/// The context of an error in a run. It says which side failed, 0 being the old one.
#[derive(Debug)]
pub(crate) struct SideError {
    pub side: usize,
    name: String,
}

impl std::fmt::Display for SideError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "cannot measure {}", self.name)
    }
}

pub(crate) struct Outcome {
    pub names: [String; 2],
    pub samples: [Sample; 2],
    pub judgement: Judgement,
    pub was_interrupted: bool,
}

/// Runs rounds, each of which has one run of each live side.
pub(crate) struct RoundRunner {
    pub rounds: Rounds,
    pub tolerance: f64,
    pub allow_unlike: bool,
    pub tell: fn(&str),
}

impl<'a> SideRuns<'a> {
    pub(crate) fn live(name: String, runner: impl Fn() -> Result<Sample> + 'a) -> Self {
        Self { name, runner: Some(Box::new(runner)), sample: None }
    }

    pub(crate) fn recorded(name: String, sample: Sample) -> Self {
        Self { name, runner: None, sample: Some(sample) }
    }
}

impl RoundRunner {
    /// Runs the rounds. It stops early at the first of [`Rounds::looks`] at which `suffices` is
    /// true.
    pub(crate) fn run_rounds(
        &self,
        mut sides: [SideRuns; 2],
        suffices: impl Fn(&Judgement) -> bool,
    ) -> Result<Outcome> {
        let live_sides = sides.iter().filter(|side| side.runner.is_some()).count();
        let (orders, risk) = match live_sides {
            0 => (Vec::new(), FALSE_ALARMS),
            _ => (self.rounds.orders(&mut fastrand::Rng::new()), self.rounds.risk()),
        };
        let criteria = Criteria { took_turns: live_sides == 2, risk, tolerance: self.tolerance };
        let mut was_interrupted = false;
        for (round, order) in (1..).zip(orders) {
            match self.run_round(&mut sides, round, order) {
                Err(error) if error.is::<Interrupted>() && round > 1 => was_interrupted = true,
                other => other?,
            }
            let samples = self.comparable(&sides)?;
            let is_settled = || suffices(&Judgement::of(samples, criteria));
            if was_interrupted || (self.rounds.looks().contains(&round) && is_settled()) {
                break;
            }
        }
        let samples = self.comparable(&sides)?;
        let (judgement, samples) = (Judgement::of(samples, criteria), samples.map(Sample::clone));
        Ok(Outcome { names: sides.map(|side| side.name), samples, judgement, was_interrupted })
    }

    /// Runs each live side once. A round that fails adds no run to either side.
    fn run_round(&self, sides: &mut [SideRuns; 2], round: usize, order: [usize; 2]) -> Result<()> {
        let mut fresh = [None, None];
        for side in order {
            let SideRuns { name, runner: Some(runner), .. } = &sides[side] else { continue };
            fresh[side] = Some(runner().with_context(|| SideError { side, name: name.clone() })?);
        }
        let mut figures = Vec::new();
        for ((side, run), label) in sides.iter_mut().zip(fresh).zip(["old", "new"]) {
            let Some(run) = run else { continue };
            figures.push(format!("{label} {}", run.metric.format(run.runs[0].value)));
            match &mut side.sample {
                Some(sample) => sample.extend(run).with_context(|| side.name.clone())?,
                None => side.sample = Some(run),
            }
        }
        (self.tell)(&format!("round {round}: {}", figures.join(", ")));
        Ok(())
    }

    fn comparable<'a>(&self, sides: &'a [SideRuns; 2]) -> Result<[&'a Sample; 2]> {
        let samples = sides.each_ref().map(|side| side.sample.as_ref().expect("each side has run"));
        likeness::check(sides.each_ref().map(|side| &*side.name), samples, self.allow_unlike)?;
        Ok(samples)
    }
}
