//! One verdict from all that the runs show: the figure and the loss, at each frame size.

use serde::{Deserialize, Serialize};

use crate::sample::{Metric, Run, Sample};
use crate::stats::{Estimate, LossTrend, Verdict};

/// What a verdict rests on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Basis {
    #[default]
    Figure,
    Loss,
    /// Nothing came through in a run of the new side's, and something did in each of the old one's.
    EmptyRun,
}

/// What the runs show at one frame size.
#[derive(Clone, Debug)]
pub(crate) struct Finding {
    /// The frame size. `None` unless the runs have several.
    pub size: Option<String>,
    pub estimate: Estimate,
    pub loss: LossTrend,
    pub has_empty_run: bool,
    pub verdict: Verdict,
    pub basis: Basis,
}

/// The findings at all frame sizes. There is at least one.
#[derive(Clone, Debug)]
pub(crate) struct Judgement {
    pub findings: Vec<Finding>,
}

#[derive(Clone, Copy)]
pub(crate) struct Criteria {
    /// Whether the sides ran in turns, so that their runs pair up.
    pub took_turns: bool,
    /// The chance of a false alarm.
    pub risk: f64,
    pub tolerance: f64,
}

impl Judgement {
    pub(crate) fn of([old, new]: [&Sample; 2], criteria: Criteria) -> Self {
        let sizes = Run::common_sizes(old.runs.iter().chain(&new.runs));
        if sizes.is_empty() {
            return Self {
                findings: vec![Finding::of([&old.runs, &new.runs], &new.metric, criteria)],
            };
        }
        // Each size is one more chance of a false alarm.
        let criteria = Criteria { risk: criteria.risk / sizes.len() as f64, ..criteria };
        let of_size = |size: String| {
            let [old_runs, new_runs] = [old, new].map(|side| Run::at_size(&side.runs, &size));
            Finding {
                size: Some(size),
                ..Finding::of([&old_runs, &new_runs], &new.metric, criteria)
            }
        };
        Self { findings: sizes.into_iter().map(of_size).collect() }
    }

    /// The finding that gives the verdict. A gain at one size does not make up for a fall at
    /// another.
    pub(crate) fn decisive(&self) -> &Finding {
        let order = [Verdict::Slower, Verdict::Faster, Verdict::CannotTell, Verdict::Same];
        let rank = |it: &Finding| order.iter().position(|verdict| *verdict == it.verdict);
        let by_weight = |a: &&Finding, b: &&Finding| {
            rank(a).cmp(&rank(b)).then(a.estimate.centre.total_cmp(&b.estimate.centre))
        };
        self.findings.iter().min_by(by_weight).expect("there is one at least")
    }

    /// Whether more rounds could not change the verdict.
    pub(crate) fn is_settled(&self) -> bool {
        let has = |verdict| self.findings.iter().any(|finding| finding.verdict == verdict);
        has(Verdict::Slower) || !has(Verdict::CannotTell)
    }

    pub(crate) fn at_size(&self, size: &Option<String>) -> &Finding {
        self.findings.iter().find(|finding| finding.size == *size).unwrap_or(self.decisive())
    }
}

impl Finding {
    fn of([old, new]: [&[Run]; 2], metric: &Metric, criteria: Criteria) -> Self {
        let estimate = Estimate::of(old, new, criteria.took_turns, criteria.risk);
        // A sender at full speed overloads its receiver by more when it gets faster, so lost frames
        // do not count if more arrive. Nothing excuses a failed request, or loss under the PDR.
        let is_excused = estimate.centre.exp_m1() > criteria.tolerance
            && *metric != Metric::requests()
            && metric.name != Metric::PARTIAL_DROP_RATE;
        let loss =
            if is_excused { LossTrend::Level } else { LossTrend::of(old, new, criteria.risk) };
        let has_empty = |runs: &[Run]| runs.iter().any(|run| run.value == 0.0);
        let has_empty_run = !metric.lower_is_better && has_empty(new) && !has_empty(old);
        let by_figure = estimate.verdict(criteria.tolerance, metric.lower_is_better);
        let (verdict, basis) = match (by_figure, loss) {
            (Verdict::Slower, _) => (Verdict::Slower, Basis::Figure),
            _ if has_empty_run => (Verdict::Slower, Basis::EmptyRun),
            (_, LossTrend::Risen) => (Verdict::Slower, Basis::Loss),
            (Verdict::Same | Verdict::Faster, LossTrend::Unclear) => {
                (Verdict::CannotTell, Basis::Loss)
            }
            (verdict, _) => (verdict, Basis::Figure),
        };
        Self { size: None, estimate, loss, has_empty_run, verdict, basis }
    }
}
