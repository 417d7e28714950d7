//! Statistics and whole runs, for the programs in `benches/` that make their own runs.

use crate::comparison::Comparison;
use crate::rounds::Outcome;
use crate::sample::{Metric, Run, Sample};
use crate::stats::FALSE_ALARMS;
use crate::stats::judgement::{Criteria, Judgement};

/// Judges two sides' rates as `fastsock compare` does. Each side has one for each round.
pub fn paired(old: &[f64], new: &[f64]) -> Comparison {
    let samples = [old, new].map(|rates| Sample {
        runs: rates.iter().copied().map(Run::of).collect(),
        ..Sample::new(Metric::rate("the rate", ""), Run::default())
    });
    let criteria = Criteria { took_turns: true, risk: FALSE_ALARMS, tolerance: 0.0 };
    let (names, judgement) = (Default::default(), Judgement::of(samples.each_ref(), criteria));
    let outcome = Outcome { names, samples, judgement, turns: None, was_interrupted: false };
    Comparison::new(outcome, None, 0.0)
}

/// Whether the order of the candidates changes from round to round.
#[derive(Clone, Copy)]
pub enum Rotation {
    None,
    /// Each round starts with the next candidate, so that none always runs first.
    EachRound,
}

/// Runs each candidate once in each round, so that a change in the machine's speed affects all
/// alike. Returns each candidate's results, round by round. It is for figures that
/// [`crate::in_slices`] would falsify.
pub fn interleave<C, T>(
    candidates: &[C],
    rounds: u64,
    rotation: Rotation,
    mut run: impl FnMut(&C) -> T,
) -> Vec<Vec<T>> {
    let mut results: Vec<_> = candidates.iter().map(|_| Vec::new()).collect();
    for round in 0..rounds as usize {
        let first = match rotation {
            Rotation::None => 0,
            Rotation::EachRound => round,
        };
        for index in (first..first + candidates.len()).map(|it| it % candidates.len()) {
            results[index].push(run(&candidates[index]));
        }
    }
    results
}

#[test]
fn candidates_run_in_turn() {
    let places = |rotation| {
        let mut place = 0..;
        interleave(&[(); 3], 2, rotation, |()| place.next().unwrap())
    };
    assert_eq!(places(Rotation::None), [[0, 3], [1, 4], [2, 5]]);
    assert_eq!(places(Rotation::EachRound), [[0, 5], [1, 3], [2, 4]]);
}
