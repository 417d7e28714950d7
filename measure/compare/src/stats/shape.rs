//! A side's rate over time, as a plateau with dips in it.

use serde::{Deserialize, Serialize};

use crate::quantile::{median, quantile};
use crate::sample::{Interval, Run};
use crate::stats::full_intervals;

/// An interval under this share of its run's plateau is a dip.
const DIP: f64 = 0.85;
const MIN_INTERVALS: usize = 3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    /// The rate outside the dips.
    pub plateau: f64,
    pub dips: Vec<RunInterval>,
    /// The traffic that the dips cost, in percent of what the plateau would have carried.
    pub lost_to_dips_percent: f64,
    pub worst: RunInterval,
}

/// An interval, with the number of its run. Runs count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunInterval {
    pub run: usize,
    #[serde(flatten)]
    pub interval: Interval,
}

impl Shape {
    /// `None` if no run has enough intervals.
    pub fn of(runs: &[Run]) -> Option<Self> {
        let (mut plateaus, mut dips, mut all) = (Vec::new(), Vec::new(), Vec::new());
        let (mut lost_seconds, mut seconds) = (0.0, 0.0);
        for (index, run) in runs.iter().enumerate() {
            let intervals = full_intervals(&run.intervals);
            if intervals.len() < MIN_INTERVALS {
                continue;
            }
            let plateau = plateau(&intervals);
            plateaus.push(plateau);
            for interval in intervals {
                let numbered = RunInterval { run: index + 1, interval };
                all.push(numbered);
                seconds += interval.seconds();
                if interval.value < DIP * plateau {
                    dips.push(numbered);
                    lost_seconds += (1.0 - interval.value / plateau) * interval.seconds();
                }
            }
        }
        let worst = all.into_iter().min_by(|a, b| a.interval.value.total_cmp(&b.interval.value))?;
        let lost_to_dips_percent = 100.0 * lost_seconds / seconds;
        Some(Self { plateau: median(plateaus), dips, lost_to_dips_percent, worst })
    }
}

/// The rate outside the dips. It starts from the upper quartile, so that it holds even when most
/// intervals are dips.
fn plateau(intervals: &[Interval]) -> f64 {
    let values = || intervals.iter().map(|interval| interval.value);
    let high = quantile(values().collect(), 0.75);
    median(values().filter(|&value| value >= DIP * high).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(values: &[f64]) -> Run {
        let interval = |(second, &value): (usize, &f64)| Interval {
            start: second as f64,
            end: second as f64 + 1.0,
            value,
        };
        Run { intervals: values.iter().enumerate().map(interval).collect(), ..Run::default() }
    }

    fn dip_starts(shape: &Shape) -> Vec<f64> {
        shape.dips.iter().map(|dip| dip.interval.start).collect()
    }

    #[test]
    fn dips_are_told_from_a_slow_start_and_from_the_last_sliver() {
        let mut run = run(&[7.6, 8.0, 4.0, 8.0, 8.0, 6.0, 8.0, 8.0, 8.0, 8.0]);
        run.intervals.push(Interval { start: 10.0, end: 10.04, value: 0.0 });
        let shape = Shape::of(&[run]).unwrap();
        assert_eq!((shape.plateau, dip_starts(&shape)), (8.0, vec![2.0, 5.0]));
        assert_eq!((shape.worst.interval.value, shape.lost_to_dips_percent), (4.0, 7.5));
    }

    #[test]
    fn the_plateau_holds_when_most_intervals_are_dips() {
        let shape = Shape::of(&[run(&[9.0, 0.0, 2.0, 9.0, 0.0, 1.0, 9.0, 3.0])]).unwrap();
        assert_eq!((shape.plateau, shape.dips.len()), (9.0, 5));
    }

    #[test]
    fn a_slower_run_is_no_dip() {
        let shape = Shape::of(&[run(&[9.0; 4]), run(&[5.0; 4]), run(&[8.0; 4])]).unwrap();
        assert_eq!((shape.plateau, shape.dips.len(), shape.worst.run), (8.0, 0, 2));
        assert_eq!(Shape::of(&[run(&[9.0, 1.0]), run(&[])]), None);
    }
}
