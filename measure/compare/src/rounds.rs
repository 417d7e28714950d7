//! Running the two sides in turns, until the runs give a verdict.

use anyhow::{Context, Result, ensure};

use crate::driver::Driver;
use crate::live::{self, LiveSide};
use crate::options::Options;
use crate::process::Interrupted;
use crate::sample::details::take_times;
use crate::sample::{Sample, likeness};
use crate::stats::FALSE_ALARMS;
use crate::stats::judgement::{Criteria, Judgement};
use crate::turns::Turns;
use crate::workload::{Load, Workload};

/// The length of the whole run that gives a sliced side its latencies.
const LATENCY_SECONDS: u32 = 1;

/// A side, with the runs that it has so far.
pub(crate) struct SideRuns {
    name: String,
    /// `None` for a side that was read from a file.
    live: Option<LiveSide>,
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
    pub turns: Option<Turns>,
    pub was_interrupted: bool,
}

/// Runs rounds, each of which has one run of each live side.
pub(crate) struct RoundRunner<'a> {
    pub options: &'a Options,
    pub workload: &'a Workload,
    pub driver: &'a Driver,
}

impl SideRuns {
    pub(crate) fn live(name: String, side: LiveSide) -> Self {
        Self { name, live: Some(side), sample: None }
    }

    pub(crate) fn recorded(name: String, sample: Sample) -> Self {
        Self { name, live: None, sample: Some(sample) }
    }
}

impl RoundRunner<'_> {
    /// Runs the rounds. It stops early at the first of [`crate::Rounds::looks`] at which `suffices`
    /// is true.
    pub(crate) fn run_rounds(
        &self,
        mut sides: [SideRuns; 2],
        suffices: impl Fn(&Judgement) -> bool,
    ) -> Result<Outcome> {
        let Options { rounds, tolerance, slices, .. } = *self.options;
        let turns =
            sides[0].live.as_ref().zip(sides[1].live.as_ref()).map(|(old, new)| {
                Turns::choose([&old.stand, &new.stand], &self.workload.load, slices)
            });
        ensure!(
            turns.is_some() || slices != Some(true),
            "--slices is for two sides that can be run, and one is a file of results: leave it out"
        );
        let is_sliced = matches!(turns, Some(Turns::Slices { .. }));
        let (orders, risk) = match sides.iter().any(|side| side.live.is_some()) {
            true => (rounds.orders(&mut fastrand::Rng::new()), rounds.risk()),
            false => (Vec::new(), FALSE_ALARMS),
        };
        let criteria = Criteria { took_turns: turns.is_some(), risk, tolerance };
        let mut was_interrupted = false;
        for (round, order) in (1..).zip(orders) {
            let fresh = match is_sliced {
                true => self.in_slices(&sides, order, round == 1),
                false => self.in_whole_runs(&sides, order, self.workload),
            };
            match fresh {
                Err(error) if error.is::<Interrupted>() && round > 1 => was_interrupted = true,
                other => self.record(&mut sides, round, other?)?,
            }
            let samples = self.comparable(&sides)?;
            let is_settled = || suffices(&Judgement::of(samples, criteria));
            if was_interrupted || (rounds.looks().contains(&round) && is_settled()) {
                break;
            }
        }
        let samples = self.comparable(&sides)?;
        let (judgement, samples) = (Judgement::of(samples, criteria), samples.map(Sample::clone));
        Ok(Outcome {
            names: sides.map(|side| side.name),
            samples,
            judgement,
            turns,
            was_interrupted,
        })
    }

    fn in_whole_runs(
        &self,
        sides: &[SideRuns; 2],
        order: [usize; 2],
        workload: &Workload,
    ) -> Result<[Option<Sample>; 2]> {
        let mut fresh = [None, None];
        for side in order {
            let SideRuns { name, live: Some(live), .. } = &sides[side] else { continue };
            let run = live.run(workload, self.driver);
            fresh[side] = Some(run.with_context(|| SideError { side, name: name.clone() })?);
        }
        Ok(fresh)
    }

    /// A latency that is measured in slices includes the stops. So it is dropped, and the first
    /// round takes it from a short whole run.
    fn in_slices(
        &self,
        sides: &[SideRuns; 2],
        order: [usize; 2],
        is_first: bool,
    ) -> Result<[Option<Sample>; 2]> {
        let live = order.map(|side| sides[side].live.as_ref().expect("both sides are live"));
        let samples = live::run_in_slices(live, self.workload, self.driver).map_err(|failure| {
            let side = order[failure.side];
            failure.error.context(SideError { side, name: sides[side].name.clone() })
        })?;
        let (mut fresh, mut had_times) = ([None, None], false);
        for (side, mut sample) in order.into_iter().zip(samples) {
            had_times |= !take_times(&mut sample.runs[0].details).is_empty();
            fresh[side] = Some(sample);
        }
        // Nothing shortens the user's own command, or says that it can run alone.
        if is_first && had_times && !matches!(self.workload.load, Load::Command { .. }) {
            let short = Workload { seconds: LATENCY_SECONDS, ..self.workload.clone() };
            let whole = self.in_whole_runs(sides, order, &short)?.into_iter().flatten();
            for (sliced, mut whole) in fresh.iter_mut().flatten().zip(whole) {
                sliced.runs[0].details.extend(take_times(&mut whole.runs[0].details));
            }
        }
        Ok(fresh)
    }

    fn record(
        &self,
        sides: &mut [SideRuns; 2],
        round: usize,
        fresh: [Option<Sample>; 2],
    ) -> Result<()> {
        let mut figures = Vec::new();
        for ((side, run), label) in sides.iter_mut().zip(fresh).zip(["old", "new"]) {
            let Some(run) = run else { continue };
            figures.push(format!("{label} {}", run.metric.format(run.runs[0].value)));
            match &mut side.sample {
                Some(sample) => sample.extend(run).with_context(|| side.name.clone())?,
                None => side.sample = Some(run),
            }
        }
        (self.driver.tell)(&format!("round {round}: {}", figures.join(", ")));
        Ok(())
    }

    fn comparable<'a>(&self, sides: &'a [SideRuns; 2]) -> Result<[&'a Sample; 2]> {
        let samples = sides.each_ref().map(|side| side.sample.as_ref().expect("each side has run"));
        likeness::check(
            sides.each_ref().map(|side| &*side.name),
            samples,
            self.options.allow_unlike,
        )?;
        Ok(samples)
    }
}
