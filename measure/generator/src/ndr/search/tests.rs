//! The search alone, against devices that are a formula.

use super::*;

const RULES: Rules = Rules {
    highest: 14.88e6,
    lowest: 1000.0,
    width: 0.005,
    trials: 5,
    ndr_vote: false,
    short: 1.0,
    most_loads: 50,
};
const GOALS: [f64; 2] = [0.0, 0.005];

fn observation(request: Request, loss: f64) -> Observation {
    Observation { request, loss, has_loss: loss > 0.0, is_void: false }
}

/// `loss` is given a load. Returns the search, and its trials' time in full trials.
fn search(rules: Rules, mut loss: impl FnMut(f64) -> f64) -> (Search, f64) {
    let first = loss(rules.highest);
    let mut search = Search::new(rules, &GOALS, rules.highest * (1.0 - first));
    search.observe(observation(Request { step: 0, is_full: true }, first));
    let mut time = 1.0;
    while let Some(request) = search.next() {
        assert!(search.trials_left() != (0, 0) && time < 1000.0);
        search.observe(observation(request, loss(search.load(request.step))));
        time += if request.is_full { 1.0 } else { rules.short };
    }
    (search, time)
}

fn bounds(search: &Search, goal: f64) -> [Option<f64>; 2] {
    let Bounds { lower, upper, is_settled } = search.bounds(goal);
    assert!(is_settled);
    [lower, upper].map(|step| step.map(|step| search.load(step)))
}

/// A device that loses a little from `knee` up, and all that is over its capacity.
fn soft(knee: f64, capacity: f64) -> impl Fn(f64) -> f64 {
    move |load| (0.01 * (load - knee) / capacity).max(1.0 - capacity / load).max(0.0)
}

#[test]
fn both_rates_are_bracketed_in_few_trials() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let capacity = 1e4 * 1400_f64.powf(random.f64());
        let loss = soft(capacity * (0.2 + random.f64()).min(1.0), capacity);
        let rules = Rules { short: [1.0, 0.05][random.usize(..2)], ..RULES };
        let (search, time) = search(rules, &loss);
        for goal in GOALS {
            let [lower, upper] = bounds(&search, goal).map(Option::unwrap);
            assert!(loss(lower) <= goal && loss(upper) > goal && lower >= upper * 0.99499);
        }
        assert!(time <= if rules.short < 1.0 { 15.0 } else { 40.0 }, "{time} at {capacity}");
    }
}

/// The bounds are those of the MLRsearch package, version 1.2.1, given the same devices and goals.
#[test]
fn the_bounds_overlap_those_of_the_reference() {
    let cases = [
        ((1488000.0, 1488000.0), [[1483721.0, 1491176.0], [1491176.0, 1498669.0]]),
        ((3000000.0, 10700000.0), [[2992821.0, 3007859.0], [8319815.0, 8361617.0]]),
        ((9000000.0, 10000000.0), [[8969395.0, 9014461.0], [10014956.0, 10065275.0]]),
        ((40000.0, 81270.0), [[39995.0, 40196.0], [80270.0, 80673.0]]),
    ];
    for ((knee, capacity), reference) in cases {
        let (search, _) = search(RULES, soft(knee, capacity));
        for (goal, [their_lower, their_upper]) in GOALS.into_iter().zip(reference) {
            let [lower, upper] = bounds(&search, goal).map(Option::unwrap);
            assert!(lower < their_upper && their_lower < upper, "{lower} to {upper}");
        }
    }
}

#[test]
fn a_perfect_device_has_no_upper_bound_and_a_leaky_one_no_lower() {
    let (perfect, time) = search(RULES, |_| 0.0);
    assert_eq!((bounds(&perfect, 0.0), time), ([Some(RULES.highest), None], 5.0));
    let (leaky, _) = search(RULES, |_| 0.001);
    let [lower, upper] = bounds(&leaky, 0.0);
    assert!(lower.is_none() && upper.unwrap() <= RULES.lowest);
    assert_eq!(bounds(&leaky, 0.005), [Some(RULES.highest), None]);
}

#[test]
fn a_search_ends_whatever_the_device_does_and_says_if_it_was_cut_short() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let rules = Rules {
            trials: random.u32(1..8),
            ndr_vote: random.bool(),
            short: [1.0, 0.3][random.usize(..2)],
            ..RULES
        };
        let (search, _) = search(rules, |_| [0.0, 0.0, 0.001, 0.9][random.usize(..4)]);
        assert!(search.loads_tried() <= RULES.most_loads);
    }
    let (search, _) = search(Rules { most_loads: 3, ..RULES }, soft(1e6, 5e6));
    assert_eq!((search.loads_tried(), search.bounds(0.0).is_settled), (3, false));
}

#[test]
fn no_trial_at_or_under_the_ndr_has_lost_a_frame_unless_there_is_a_vote() {
    let outvoted = |ndr_vote| {
        let is_outvoted = |&seed: &u64| {
            let mut random = fastrand::Rng::with_seed(seed);
            let (short, most_loads) = ([1.0, 0.3][random.usize(..2)], random.usize(1..50));
            let (rules, steady) = (Rules { ndr_vote, short, most_loads, ..RULES }, soft(5e6, 5e6));
            let (search, _) =
                search(rules, |load| steady(load) + if random.u8(..8) == 0 { 1e-7 } else { 0.0 });
            let Some(ndr) = search.bounds(0.0).lower else { return false };
            let full_trials = search.at(ndr).filter(|it| it.request.is_full).count();
            assert!(ndr_vote || full_trials >= 5, "seed {seed}");
            search.observations.iter().any(|it| it.request.step >= ndr && it.loss > 0.0)
        };
        (0..200).filter(is_outvoted).count()
    };
    assert_eq!(outvoted(false), 0);
    assert!(outvoted(true) > 20);
}
