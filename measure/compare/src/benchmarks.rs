//! Taking turns, for the programs in `benches/`, which make their own runs.

use anyhow::Result;

use crate::comparison::Comparison;
use crate::rounds::{RoundRunner, SideRuns};
use crate::sample::{Metric, Run, Sample};
use crate::stats::Rounds;

/// Compares two sides as `fastsock compare` does. Each call gives one figure, and more is better.
pub fn take_turns(
    rounds: usize,
    old: impl Fn() -> f64,
    new: impl Fn() -> f64,
) -> Result<Comparison> {
    let sample = |figure| Ok(Sample::new(Metric::rate("the figure", ""), Run::of(figure)));
    let old = SideRuns::live("the old side".into(), || sample(old()));
    let new = SideRuns::live("the new side".into(), || sample(new()));
    let rounds = Rounds::Exactly(rounds.max(1));
    let round_runner = RoundRunner { rounds, tolerance: 0.0, allow_unlike: false, tell: |_| {} };
    Ok(Comparison::new(round_runner.run_rounds([old, new], |_| true)?, None, 0.0))
}

/// Whether the order of the candidates changes from round to round.
#[derive(Clone, Copy)]
pub enum Rotation {
    None,
    /// Each round starts with the next candidate, so that none always runs first.
    EachRound,
}

/// Runs each candidate once in each round, so that a change in the machine's speed affects all
/// alike. Returns each candidate's results, round by round.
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
