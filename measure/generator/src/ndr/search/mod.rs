//! The search for the no-drop rate and the partial-drop rate, by the method of MLRsearch (the IETF
//! BMWG's "Multiple Loss Ratio Search"). It only chooses loads and judges trials.
//!
//! Every trial counts for every goal. Single short trials narrow the bounds, starting from the
//! rate that the device forwarded under full load. Only the two loads that then bound a goal get
//! full trials, until each is classified. If one changes sides, the narrowing resumes.
//!
//! A goal that allows some loss is decided by a vote of the trials. For a goal that allows none,
//! one lost frame fails its load and all above it.

#[cfg(test)]
mod tests;

/// Loads are numbered down from the highest, each lower than the last by the width.
pub(super) type Step = u32;

#[derive(Clone, Copy, Debug)]
pub(super) struct Rules {
    pub highest: f64,
    pub lowest: f64,
    /// The largest gap between the final bounds, as a share of the upper.
    pub width: f64,
    /// A load is a lower bound if half of this many full trials pass: MLRsearch's duration sum,
    /// with an exceed ratio of 0.5.
    pub trials: u32,
    /// Whether that vote can outweigh a trial's loss even for a goal that allows none.
    pub ndr_vote: bool,
    /// A short trial's length, as a share of a full one's.
    pub short: f64,
    /// How many loads below the highest may be tried.
    pub most_loads: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Request {
    pub step: Step,
    pub is_full: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Observation {
    pub request: Request,
    /// The share of the frames that was lost.
    pub loss: f64,
    /// Whether any frame was lost, even a warm-up frame that `loss` leaves out.
    pub has_loss: bool,
    /// Whether the trial fails every goal for a reason other than loss.
    pub is_void: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Bounds {
    /// The highest load that passes, below the lowest that fails.
    pub lower: Option<Step>,
    pub upper: Option<Step>,
    /// Whether both are classified, and no further apart than the width.
    pub is_settled: bool,
}

#[derive(Debug)]
pub(super) struct Search {
    rules: Rules,
    /// Each goal's greatest loss, in rising order.
    goals: Vec<f64>,
    guess: Step,
    observations: Vec<Observation>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Verdict {
    passes: bool,
    is_certain: bool,
}

impl Search {
    /// `forwarded` is the rate that came through at the highest load.
    pub(super) fn new(rules: Rules, goals: &[f64], forwarded: f64) -> Self {
        let mut search = Self { rules, goals: goals.to_vec(), guess: 0, observations: Vec::new() };
        search.guess = search.step_below(forwarded).min(search.last_step());
        search
    }

    pub(super) fn load(&self, step: Step) -> f64 {
        self.rules.highest * (1.0 - self.rules.width).powf(step.into())
    }

    pub(super) fn observe(&mut self, observation: Observation) {
        self.observations.push(observation);
    }

    /// The next trial to run, or `None` at the end.
    pub(super) fn next(&self) -> Option<Request> {
        let narrowing = self.goals.iter().find_map(|&goal| self.narrowing(goal));
        let is_full = self.rules.short >= 1.0;
        narrowing.map(|step| Request { step, is_full }).or_else(|| {
            // The strictest goal comes last, since it may use up the loads that are left.
            let step = self.goals.iter().rev().find_map(|&goal| self.uncertain(goal).next())?;
            Some(Request { step, is_full: true })
        })
    }

    pub(super) fn bounds(&self, goal: f64) -> Bounds {
        let (lower, upper) = self.likely_bounds(goal);
        let is_settled = self.untried(lower, upper).is_empty() && self.uncertain(goal).count() == 0;
        Bounds { lower, upper, is_settled }
    }

    /// How many loads below the highest have been tried.
    pub(super) fn loads_tried(&self) -> usize {
        self.steps().iter().filter(|&&step| step > 0).count()
    }

    /// How many full trials must pass for a load to be a lower bound.
    pub(super) fn passes_needed(&self) -> usize {
        self.rules.trials.div_ceil(2) as usize
    }

    /// How many full trials a lower bound must have had.
    fn trials_needed(&self, goal: f64) -> usize {
        if self.is_strict(goal) { self.rules.trials as usize } else { self.passes_needed() }
    }

    fn is_strict(&self, goal: f64) -> bool {
        goal == 0.0 && !self.rules.ndr_vote
    }

    /// An estimate of the short and the full trials still to come.
    pub(super) fn trials_left(&self) -> (usize, usize) {
        let left = |&goal: &f64| {
            let (lower, upper) = self.likely_bounds(goal);
            let full_at = |step| self.at(step).filter(|it| it.request.is_full).count();
            let to_confirm = |step| self.trials_needed(goal).saturating_sub(full_at(step)).max(1);
            let trials = match self.untried(lower, upper).len() {
                0 => (0, self.uncertain(goal).map(to_confirm).sum()),
                loads => {
                    (loads.ilog2() as usize + 1, self.passes_needed() + self.trials_needed(goal))
                }
            };
            (lower, upper, trials)
        };
        // Goals with the same bounds share their trials.
        let mut left: Vec<_> = self.goals.iter().map(left).collect();
        left.dedup();
        left.iter().fold((0, 0), |sum, (.., trials)| (sum.0 + trials.0, sum.1 + trials.1))
    }

    fn step_below(&self, load: f64) -> Step {
        // The 0.01 keeps a rate that is just under a step's load on that step.
        ((load / self.rules.highest).ln() / (1.0 - self.rules.width).ln() - 0.01).ceil() as Step
    }

    fn last_step(&self) -> Step {
        self.step_below(self.rules.lowest)
    }

    fn steps(&self) -> Vec<Step> {
        let mut steps: Vec<_> = self.observations.iter().map(|it| it.request.step).collect();
        steps.sort_unstable();
        steps.dedup();
        steps
    }

    fn at(&self, step: Step) -> impl Iterator<Item = &Observation> {
        self.observations.iter().filter(move |it| it.request.step == step)
    }

    /// MLRsearch's load classification, with time in full trials. A short trial can count against
    /// a load, but never for it.
    fn verdict(&self, step: Step, goal: f64) -> Verdict {
        if self.is_strict(goal) && self.at(step).any(|it| it.has_loss) {
            return Verdict { passes: false, is_certain: true };
        }
        let count = |is_full: bool, passed: bool| {
            let passes = |it: &Observation| !it.is_void && it.loss <= goal;
            let is_such = |it: &&Observation| (it.request.is_full, passes(it)) == (is_full, passed);
            self.at(step).filter(is_such).count() as f64
        };
        let good = count(true, true);
        let short_excess = (count(false, false) - count(false, true)).max(0.0) * self.rules.short;
        let bad = count(true, false) + short_excess;
        let half = (good + bad).max(self.rules.trials.into()) / 2.0;
        let has_had_enough = good + count(true, false) >= self.trials_needed(goal) as f64;
        Verdict { passes: good >= bad, is_certain: (good >= half && has_had_enough) || bad > half }
    }

    fn likely_bounds(&self, goal: f64) -> (Option<Step>, Option<Step>) {
        let steps = self.steps();
        let upper = steps.iter().copied().rfind(|&step| !self.verdict(step, goal).passes);
        (steps.into_iter().find(|&step| Some(step) > upper), upper)
    }

    /// The bounds that need more trials. The upper comes first, because a pause can fail a good
    /// load but not pass a bad one.
    fn uncertain(&self, goal: f64) -> impl Iterator<Item = Step> {
        let (lower, upper) = self.likely_bounds(goal);
        upper.into_iter().chain(lower).filter(move |&step| !self.verdict(step, goal).is_certain)
    }

    /// The loads between two bounds.
    fn untried(&self, lower: Option<Step>, upper: Option<Step>) -> std::ops::Range<Step> {
        upper.map_or(0, |step| step + 1)..lower.unwrap_or(self.last_step() + 1)
    }

    /// The next load to try for a goal. It moves away from the guess, three times as far each time,
    /// and then bisects.
    fn narrowing(&self, goal: f64) -> Option<Step> {
        let (lower, upper) = self.likely_bounds(goal);
        let untried = self.untried(lower, upper);
        if untried.is_empty() || self.loads_tried() >= self.rules.most_loads {
            return None;
        }
        let (first, last) = (untried.start, untried.end - 1);
        let middle = first.midpoint(last);
        Some(if self.guess < first {
            let farthest = if lower.is_some() { middle } else { last };
            (first + 2 * (first - 1 - self.guess)).min(farthest)
        } else if self.guess > last {
            let farthest = if upper.is_some() { middle } else { first };
            last.saturating_sub(2 * (self.guess - 1 - last)).max(farthest)
        } else {
            self.guess
        })
    }
}
