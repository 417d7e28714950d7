//! From runs to a verdict. All is worked out on logarithms, where a change is a ratio.
//!
//! The sides of a round run in random order, so if they are alike the rounds' differences are
//! symmetric about zero, whatever the machine does meanwhile. The interval is Tukey and
//! McLaughlin's for a trimmed mean, which a rare pause does not widen. The test is sequential: it
//! is applied a few times to the rounds so far, and each such *look* may spend an equal part of the
//! false alarms (Bonferroni).

pub(crate) mod judgement;
mod loss;
pub(crate) mod shape;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};
use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

use crate::quantile::median;
use crate::sample::{Interval, Run, details};
pub(crate) use loss::LossTrend;

/// The chance that two equal sides are called different. The promise is 1%, and a quarter of that
/// is held back, since no machine's noise is quite as the interval assumes.
pub(crate) const FALSE_ALARMS: f64 = 0.0075;
/// The fewest rounds for a verdict. With fewer, a machine that flips between two speeds agrees with
/// itself too often by luck.
pub const MIN_ROUNDS: usize = 5;
const LOOKS: i32 = 5;
/// What a change must surely exceed when one run a side is all there is: with intervals to show
/// the noise within a run, and without.
const SINGLE_RUN_MARGIN: f64 = 0.10;
const BARE_FIGURE_MARGIN: f64 = 0.25;
/// Neighbouring intervals are alike, so they are averaged into this many batches.
const BATCHES: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Slower,
    Faster,
    Same,
    CannotTell,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    /// The sides took turns.
    Paired,
    /// Several runs, made at different times.
    Unpaired,
    /// One run a side.
    SingleRun,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounds {
    Exactly(usize),
    /// As many as it takes to tell, up to this.
    AtMost(usize),
}

impl Rounds {
    /// The numbers of rounds after which the test is applied, in rising order.
    pub fn looks(self) -> Vec<usize> {
        match self {
            Self::AtMost(most) if most > MIN_ROUNDS => {
                let growth = (most as f64 / MIN_ROUNDS as f64).powf(1.0 / f64::from(LOOKS - 1));
                let at = |look| (MIN_ROUNDS as f64 * growth.powi(look)).round() as usize;
                let mut looks: Vec<_> = (0..LOOKS).map(at).collect();
                looks.dedup();
                looks
            }
            Self::Exactly(rounds) | Self::AtMost(rounds) => vec![rounds],
        }
    }

    /// Which side runs first and which second in each round, 0 being the old one. Of every two
    /// rounds each side starts one, in random order. With a toss for each round, one side would
    /// start all of the first five in 6% of comparisons, and the luck of going first would pass for
    /// speed.
    pub fn orders(self, random: &mut fastrand::Rng) -> Vec<[usize; 2]> {
        let (Self::Exactly(rounds) | Self::AtMost(rounds)) = self;
        let pair = || if random.bool() { [[0, 1], [1, 0]] } else { [[1, 0], [0, 1]] };
        std::iter::repeat_with(pair).flatten().take(rounds).collect()
    }

    /// The chance of error that one look may take.
    pub fn risk(self) -> f64 {
        FALSE_ALARMS / self.looks().len() as f64
    }
}

/// An estimate of the logarithm of new over old.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Estimate {
    pub method: Method,
    pub centre: f64,
    /// Half the confidence interval; `None` if nothing shows the noise.
    pub radius: Option<f64>,
    /// The estimate with no round trimmed away.
    untrimmed: f64,
    /// The distance between the sides' nearest runs, if they did not take turns and do not overlap.
    gap: f64,
}

impl Estimate {
    /// Neither side is empty. `took_turns` says that the runs pair up in their order.
    pub(crate) fn of(old: &[Run], new: &[Run], took_turns: bool, risk: f64) -> Self {
        let (old_logs, new_logs) = (logs(old), logs(new));
        let untrimmed = new_logs.iter().mean() - old_logs.iter().mean();
        let above =
            |high: &[f64], low: &[f64]| (Statistics::min(high) - Statistics::max(low)).max(0.0);
        let gap = above(&new_logs, &old_logs) - above(&old_logs, &new_logs);
        let (method, centre, radius) = match (old, new) {
            ([old], [new]) => (Method::SingleRun, untrimmed, within_runs(old, new, risk)),
            _ if took_turns => {
                let steps = new_logs.iter().zip(&old_logs).map(|(new, old)| new - old);
                let mean = Mean::trimmed(steps.collect());
                (Method::Paired, mean.value, Some(mean.radius(risk)))
            }
            _ => {
                let change = between_groups(old_logs, new_logs);
                (Method::Unpaired, change.value, Some(change.radius(risk)))
            }
        };
        Self {
            method,
            centre,
            radius,
            untrimmed,
            gap: if method == Method::Unpaired { gap } else { 0.0 },
        }
    }

    /// A change under `tolerance`, which is a share such as 0.03, does not count.
    pub(crate) fn verdict(&self, tolerance: f64, lower_is_better: bool) -> Verdict {
        let change = self.centre.exp_m1();
        let radius = self.radius.unwrap_or(0.0);
        let (low, high) = ((self.centre - radius).exp_m1(), (self.centre + radius).exp_m1());
        let margin = match (self.method, self.radius) {
            (Method::SingleRun, Some(_)) => SINGLE_RUN_MARGIN,
            (Method::SingleRun, None) => BARE_FIGURE_MARGIN,
            _ => 0.0,
        };
        // Trimming removes runs that collapse now and then, but such a side is not the same, so the
        // untrimmed estimate must be level too.
        let is_level = [low, high, self.untrimmed.exp_m1()].iter().all(|it| it.abs() <= tolerance);
        // Two or three runs give a wide interval, and must not say less than one would.
        let is_far_apart = self.gap.exp_m1().abs() > BARE_FIGURE_MARGIN;
        if change.abs() > tolerance && (low > margin || high < -margin || is_far_apart) {
            if (change < 0.0) == lower_is_better { Verdict::Faster } else { Verdict::Slower }
        } else if is_level && self.radius.is_some() {
            Verdict::Same
        } else {
            Verdict::CannotTell
        }
    }
}

/// The one figure that stands for these runs: their trimmed geometric mean.
pub(crate) fn typical(runs: &[Run]) -> f64 {
    match runs {
        [only] => only.value,
        _ if runs.iter().all(|run| run.value == 0.0) => 0.0,
        _ => Mean::trimmed(logs(runs)).value.exp(),
    }
}

/// One run that stands for all of these.
pub(crate) fn summary(runs: &[Run]) -> Run {
    let losses: Vec<_> = runs.iter().filter_map(|run| run.loss_percent).collect();
    let of_size = |size: String| (size.clone(), summary(&Run::at_size(runs, &size)));
    Run {
        loss_percent: (!losses.is_empty())
            .then(|| losses.iter().sum::<f64>() / losses.len() as f64),
        details: details::medians(runs.iter().map(|run| &run.details)),
        sizes: Run::common_sizes(runs).into_iter().map(of_size).collect(),
        ..Run::of(typical(runs))
    }
}

/// Whether two groups of values lie further apart than their noise explains.
pub(crate) fn differ(old: Vec<f64>, new: Vec<f64>) -> bool {
    if old.len() + new.len() <= 2 {
        return old != new;
    }
    let change = between_groups(old, new);
    change.value.abs() > change.radius(0.05)
}

/// The logarithms of the runs' figures. A run that moved nothing counts as very slow.
fn logs(runs: &[Run]) -> Vec<f64> {
    runs.iter().map(|run| run.value.max(1e-12).ln()).collect()
}

fn between_groups(old: Vec<f64>, new: Vec<f64>) -> Mean {
    let [old, new] = [old, new].map(Mean::trimmed);
    // A lone run is taken to be as noisy as each of the other side's.
    let like = |other: &Mean| other.variance * (other.freedom + 2.0);
    let value = new.value - old.value;
    match (old.freedom > 0.0, new.freedom > 0.0) {
        (true, true) => Mean { value, ..old.plus(&new) },
        (true, false) => Mean { value, variance: like(&old), freedom: old.freedom },
        (false, _) => Mean { value, variance: like(&new), freedom: new.freedom },
    }
}

/// The radius that the noise within two single runs gives.
fn within_runs(old: &Run, new: &Run, risk: f64) -> Option<f64> {
    let relative_mean = |run: &Run| {
        let intervals = full_intervals(&run.intervals);
        let mean = Interval::mean(&intervals).filter(|mean| *mean > 0.0 && intervals.len() > 2)?;
        let batches = intervals.chunks(intervals.len().div_ceil(BATCHES));
        Some(Mean::new(batches.filter_map(Interval::mean).map(|it| it / mean).collect(), 0))
    };
    Some(relative_mean(old)?.plus(&relative_mean(new)?).radius(risk))
}

/// An estimate, with its own variance and degrees of freedom.
struct Mean {
    value: f64,
    variance: f64,
    freedom: f64,
}

impl Mean {
    /// The trimmed mean. It drops one value at each end from 8 values on, two from 12, and a fifth
    /// from 15.
    fn trimmed(values: Vec<f64>) -> Self {
        let cut = (values.len().saturating_sub(4) / 4).min(values.len() / 5);
        Self::new(values, cut)
    }

    fn new(mut values: Vec<f64>, cut: usize) -> Self {
        values.sort_by(f64::total_cmp);
        let kept = &values[cut..values.len() - cut];
        let (least, most, count) = (kept[0], kept[kept.len() - 1], kept.len() as f64);
        let winsorized = values.iter().map(|value| value.max(least).min(most));
        let squares = winsorized.population_variance() * values.len() as f64;
        Self {
            value: kept.mean(),
            variance: squares / (count * (count - 1.0)),
            freedom: count - 1.0,
        }
    }

    /// The sum of two estimates, with Welch and Satterthwaite's degrees of freedom.
    fn plus(&self, other: &Self) -> Self {
        let variance = self.variance + other.variance;
        let spread = self.variance.powi(2) / self.freedom + other.variance.powi(2) / other.freedom;
        Self { value: self.value + other.value, variance, freedom: variance.powi(2) / spread }
    }

    fn radius(&self, risk: f64) -> f64 {
        match StudentsT::new(0.0, 1.0, self.freedom) {
            Ok(student) => student.inverse_cdf(1.0 - risk / 2.0) * self.variance.sqrt(),
            // No value differs from another.
            Err(_) => 0.0,
        }
    }
}

/// The intervals without the short one that often ends a run, whose rate means nothing.
pub(crate) fn full_intervals(intervals: &[Interval]) -> Vec<Interval> {
    let usual = median(intervals.iter().map(Interval::seconds).collect());
    intervals.iter().filter(|it| it.seconds() > usual / 2.0).copied().collect()
}
