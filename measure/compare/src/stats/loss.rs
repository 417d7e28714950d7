//! Whether a side has begun to lose frames, or to fail requests.
//!
//! Loss is often zero and comes in bursts, so it has no ratio and no useful mean. Each run is
//! classed as lossy or not by the old side's usual loss, and the two sides' counts are compared.

use statrs::distribution::{DiscreteCDF, Hypergeometric};
use statrs::statistics::Statistics;

use crate::quantile::median;
use crate::sample::Run;

/// Loss that the old side had too must double, and rise by this many percentage points.
const MIN_RISE: f64 = 0.1;
/// The share of a look's risk that this test may add.
const SHARE_OF_RISK: f64 = 0.25;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LossTrend {
    /// The loss is the same, or lower, or was not measured.
    Level,
    /// The loss is higher, but in too few runs to be sure.
    Unclear,
    Risen,
}

impl LossTrend {
    pub(crate) fn of(old: &[Run], new: &[Run], risk: f64) -> Self {
        let [old, new] =
            [old, new].map(|runs| Vec::from_iter(runs.iter().filter_map(|run| run.loss_percent)));
        if old.is_empty() || new.is_empty() {
            return Self::Level;
        }
        let clearly_above = |loss: f64| (2.0 * loss).max(loss + MIN_RISE);
        let usual = median(old.clone());
        let threshold = if usual == 0.0 { 0.0 } else { clearly_above(usual) };
        let [lossy_old, lossy_new] =
            [&old, &new].map(|losses| losses.iter().filter(|&&loss| loss > threshold).count());
        // A few runs cannot give a small chance, so a clean split is enough.
        let is_clean_split = lossy_old == 0 && lossy_new == new.len();
        let chance = fisher([lossy_old, lossy_new], [old.len(), new.len()]);
        if is_clean_split || chance <= risk * SHARE_OF_RISK {
            Self::Risen
        } else if new.mean() > clearly_above(old.mean()) {
            Self::Unclear
        } else {
            Self::Level
        }
    }
}

/// Fisher's exact test: the chance that the new side has so many of the lossy runs by luck.
fn fisher(lossy: [usize; 2], runs: [usize; 2]) -> f64 {
    let ([lossy_old, lossy_new], [old, new]) =
        (lossy.map(|it| it as u64), runs.map(|it| it as u64));
    let luck = Hypergeometric::new(old + new, lossy_old + lossy_new, new)
        .expect("no side has more lossy runs than runs");
    lossy_new.checked_sub(1).map_or(1.0, |fewer| luck.sf(fewer))
}

#[cfg(test)]
mod tests {
    use super::LossTrend::{Level, Risen, Unclear};
    use super::*;
    use crate::stats::Rounds;

    fn trend(old: &[f64], new: &[f64]) -> LossTrend {
        let run = |&loss: &f64| Run { loss_percent: Some(loss), ..Run::default() };
        let [old, new] = [old, new].map(|losses| Vec::from_iter(losses.iter().map(run)));
        LossTrend::of(&old, &new, Rounds::AtMost(40).risk())
    }

    #[test]
    fn any_loss_is_new_after_none_and_old_loss_must_double() {
        assert_eq!(trend(&[0.0], &[1e-6]), Risen);
        assert_eq!(trend(&[0.2; 3], &[0.5; 3]), Risen);
        assert_eq!([trend(&[0.001], &[0.05]), trend(&[30.0], &[45.0])], [Level; 2]);
        assert_eq!([trend(&[2.0], &[0.0]), trend(&[0.0], &[0.0]), trend(&[], &[2.0])], [Level; 3]);
    }

    #[test]
    fn loss_in_some_runs_takes_more_runs_to_show() {
        assert_eq!(trend(&[0.0; 4], &[0.0, 2.0].repeat(2)), Unclear);
        assert_eq!(trend(&[0.0; 24], &[0.0, 2.0].repeat(12)), Risen);
    }

    #[test]
    fn bursts_of_loss_on_both_sides_raise_few_false_alarms() {
        let mut random = fastrand::Rng::with_seed(5);
        for share_lossy in [0.2, 0.5, 0.8, 1.0] {
            let mut is_alarm = || {
                let mut loss = || match random.f64() < share_lossy {
                    true => 10_f64.powf(4.0 * random.f64() - 3.0),
                    false => 0.0,
                };
                let [old, new] = [(); 2].map(|()| [(); 40].map(|()| loss()));
                let looks = Rounds::AtMost(40).looks();
                looks.into_iter().any(|rounds| trend(&old[..rounds], &new[..rounds]) == Risen)
            };
            let alarms = (0..4000).filter(|_| is_alarm()).count();
            assert!(alarms <= 20, "{alarms} in 4000, with loss in {share_lossy} of the runs");
        }
    }
}
