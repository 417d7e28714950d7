//! The rates that `docs/comparing.md` gives. `--nocapture` prints them.

use std::sync::LazyLock;

use fastrand::Rng;

use super::*;

const TRIALS: usize = 10_000;
const TOLERANCE: f64 = 0.03;
const ROUNDS: Rounds = Rounds::AtMost(40);

/// The figures of a round's first and second run, on two equal sides.
type Machine = fn(&mut Rng, usize) -> [f64; 2];

fn normal(random: &mut Rng) -> f64 {
    (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos()
}

fn noisy(random: &mut Rng, spread: f64) -> [f64; 2] {
    [(); 2].map(|()| (spread * normal(random)).exp())
}

fn steady(random: &mut Rng, _round: usize) -> [f64; 2] {
    noisy(random, 0.02)
}

fn swinging(random: &mut Rng, _round: usize) -> [f64; 2] {
    noisy(random, 0.1)
}

/// One run in twenty loses up to four fifths of its traffic.
fn pausing(random: &mut Rng, _round: usize) -> [f64; 2] {
    noisy(random, 0.01)
        .map(|it| if random.f64() < 0.05 { it * (1.0 - 0.8 * random.f64()) } else { it })
}

fn two_speeds(random: &mut Rng, _round: usize) -> [f64; 2] {
    noisy(random, 0.005).map(|it| if random.bool() { it * 0.7 } else { it })
}

/// It slows from round to round, and the first run of each warms it up for the second.
fn drifting(random: &mut Rng, round: usize) -> [f64; 2] {
    let [first, second] = noisy(random, 0.03).map(|it| it * 0.97f64.powi(round as i32));
    [first, second * 1.1]
}

/// Rounds of iperf3, in Mbit/s, with one build on both sides: on a 10G cable of a quiet machine.
fn recorded_quiet(random: &mut Rng, _round: usize) -> [f64; 2] {
    static ROUNDS: LazyLock<Vec<[f64; 2]>> = LazyLock::new(|| rounds(include_str!("quiet.txt")));
    *random.choice(&*ROUNDS).unwrap()
}

/// The same on the lab, while compilers compete for both CPUs.
fn recorded_busy(random: &mut Rng, _round: usize) -> [f64; 2] {
    static ROUNDS: LazyLock<Vec<[f64; 2]>> = LazyLock::new(|| rounds(include_str!("busy.txt")));
    *random.choice(&*ROUNDS).unwrap()
}

fn rounds(record: &str) -> Vec<[f64; 2]> {
    let pairs = record.lines().map(|line| line.split_once(' ').unwrap());
    pairs.map(|pair| <[_; 2]>::from(pair).map(|it| it.parse().unwrap())).collect()
}

/// A comparison as `RoundRunner` runs it, with the new side at `speed` times the old one's.
fn trial(machine: Machine, speed: f64, tolerance: f64, random: &mut Rng) -> Verdict {
    let (mut old, mut new) = (Vec::new(), Vec::new());
    let orders = ROUNDS.orders(random);
    let verdicts = ROUNDS.looks().into_iter().map(|look| {
        while old.len() < look {
            let in_turn = machine(random, old.len());
            let figures = orders[old.len()].map(|side| in_turn[side]);
            old.push(Run::of(figures[0]));
            new.push(Run::of(figures[1] * speed));
        }
        Estimate::of(&old, &new, true, ROUNDS.risk()).verdict(tolerance, false)
    });
    verdicts
        .into_iter()
        .find(|verdict| *verdict != Verdict::CannotTell)
        .unwrap_or(Verdict::CannotTell)
}

fn percent(machine: Machine, speed: f64, tolerance: f64, counts: &[Verdict]) -> f64 {
    let mut random = Rng::with_seed(1);
    let hits =
        (0..TRIALS).filter(|_| counts.contains(&trial(machine, speed, tolerance, &mut random)));
    100.0 * hits.count() as f64 / TRIALS as f64
}

#[test]
fn false_alarms_are_rare_and_slowdowns_are_caught() {
    // Each machine, with the least percentage that must be caught of slowdowns by 5% and by 20%.
    let machines: [(&str, Machine, f64, f64); 7] = [
        ("steady", steady, 95.0, 99.9),
        ("swinging", swinging, 5.0, 99.0),
        ("pausing", pausing, 95.0, 99.9),
        ("two speeds", two_speeds, 15.0, 45.0),
        ("drifting", drifting, 0.0, 99.0),
        ("recorded, quiet", recorded_quiet, 95.0, 99.9),
        ("recorded, busy", recorded_busy, 15.0, 99.0),
    ];
    for (name, machine, least_small, least_large) in machines {
        // No tolerance hides an alarm here, and one in either direction counts.
        let alarms = percent(machine, 1.0, 0.0, &[Verdict::Slower, Verdict::Faster]);
        let [small, large] =
            [0.95, 0.8].map(|speed| percent(machine, speed, TOLERANCE, &[Verdict::Slower]));
        let overlooked = percent(machine, 0.95, TOLERANCE, &[Verdict::Same]);
        println!(
            "{name}: {alarms}% false alarms; caught {small}% and {large}%; {overlooked}% called the same"
        );
        assert!(alarms <= 1.0 && overlooked <= 1.0, "{name}");
        assert!(small >= least_small && large >= least_large, "{name}");
    }
}

fn runs(values: &[f64]) -> Vec<Run> {
    values.iter().copied().map(Run::of).collect()
}

fn verdict(old: &[Run], new: &[Run], took_turns: bool) -> Verdict {
    Estimate::of(old, new, took_turns, FALSE_ALARMS).verdict(TOLERANCE, false)
}

#[test]
fn the_interval_is_students() {
    // These differences have a mean of 0.3 and a standard error of 0.0707; t(0.995, 4) is 4.604.
    let new = runs(&[0.1, 0.2, 0.3, 0.4, 0.5].map(f64::exp));
    let estimate = Estimate::of(&runs(&[1.0; 5]), &new, true, 0.01);
    assert!(
        (estimate.centre - 0.3).abs() < 1e-9 && (estimate.radius.unwrap() - 0.32556).abs() < 1e-4
    );
    assert_eq!((ROUNDS.looks(), ROUNDS.risk()), (vec![5, 8, 14, 24, 40], 0.0015));
    assert_eq!([Rounds::AtMost(6).looks(), Rounds::Exactly(3).looks()], [vec![5, 6], vec![3]]);
}

#[test]
fn runs_that_did_not_take_turns_raise_few_alarms_too() {
    let mut random = Rng::with_seed(2);
    for (old, new) in [(1, 5), (5, 1), (3, 3), (5, 12)] {
        let mut side =
            |count| (0..count).map(|_| Run::of(noisy(&mut random, 0.1)[0])).collect::<Vec<_>>();
        let verdicts = (0..TRIALS).map(|_| verdict(&side(old), &side(new), false));
        let alarms = verdicts.filter(|it| matches!(it, Verdict::Slower | Verdict::Faster)).count();
        assert!(alarms <= TRIALS / 100, "{alarms} with {old} and {new} runs");
    }
    assert_eq!(verdict(&runs(&[10.0]), &runs(&[5.0, 5.1, 4.9, 5.0]), false), Verdict::Slower);
}

#[test]
fn a_side_that_collapses_now_and_then_is_not_called_the_same() {
    let mut new = [1.0; 20];
    new[..3].fill(0.3);
    assert_eq!(verdict(&runs(&[1.0; 20]), &runs(&new), true), Verdict::CannotTell);
    assert_eq!(verdict(&runs(&[1.0; 20]), &runs(&[0.99; 20]), true), Verdict::Same);
}

#[test]
fn one_run_a_side_takes_a_large_change() {
    let level = |value| {
        let intervals =
            (0..10).map(f64::from).map(|start| Interval { start, end: start + 1.0, value });
        [Run { intervals: intervals.collect(), ..Run::of(value) }]
    };
    let with_intervals = [10.0, 9.3, 8.5].map(|new| verdict(&level(10.0), &level(new), false));
    assert_eq!(with_intervals, [Verdict::Same, Verdict::CannotTell, Verdict::Slower]);
    let bare = [10.0, 8.5, 7.0, 0.0].map(|new| verdict(&runs(&[10.0]), &runs(&[new]), false));
    assert_eq!(bare, [Verdict::CannotTell, Verdict::CannotTell, Verdict::Slower, Verdict::Slower]);
}

#[test]
fn a_longer_time_is_slower() {
    let estimate = Estimate::of(&runs(&[10.0; 5]), &runs(&[12.0; 5]), true, FALSE_ALARMS);
    assert_eq!(
        [true, false].map(|it| estimate.verdict(TOLERANCE, it)),
        [Verdict::Slower, Verdict::Faster]
    );
}

#[test]
fn a_second_run_does_not_lose_the_verdict_of_one() {
    let verdict = |old: &[f64], new: &[f64]| {
        let [old, new] = [old, new].map(|it| it.iter().copied().map(Run::of).collect::<Vec<_>>());
        Estimate::of(&old, &new, false, FALSE_ALARMS).verdict(TOLERANCE, false)
    };
    assert_eq!(verdict(&[9.41], &[4.78, 4.9]), Verdict::Slower);
    assert_eq!(verdict(&[4.78, 4.9, 3.9], &[9.41, 9.4]), Verdict::Faster);
    assert_eq!(verdict(&[9.41, 5.0], &[4.78, 4.9]), Verdict::CannotTell);
}
