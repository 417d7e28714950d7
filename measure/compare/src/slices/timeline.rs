//! When one side ran.

use std::time::{Duration, Instant};

/// The start and the end of each slice. The last has no end while it lasts.
#[derive(Default)]
pub(super) struct Timeline(Vec<(Instant, Option<Instant>)>);

impl Timeline {
    pub(super) fn begin(&mut self, now: Instant) {
        self.0.push((now, None));
    }

    pub(super) fn end(&mut self, now: Instant) {
        self.0.last_mut().expect("a slice has begun").1 = Some(now);
    }

    pub(super) fn count(&self) -> usize {
        self.0.len()
    }

    pub(super) fn time_between(&self, from: Instant, to: Instant) -> Duration {
        let overlap = |&(start, end): &(Instant, Option<Instant>)| {
            end.unwrap_or(to).min(to).saturating_duration_since(start.max(from))
        };
        self.0.iter().map(overlap).sum()
    }

    /// The share is taken over whole cycles where there are any. A program's own clock starts and
    /// stops at unknown times, so the parts of cycles at each end would only add noise.
    pub(super) fn share_between(&self, from: Instant, to: Instant) -> f64 {
        let mut starts = self.0.iter().map(|it| it.0).filter(|it| (from..=to).contains(it));
        let (from, to) = match (starts.next(), starts.next_back()) {
            (Some(first), Some(last)) => (first, last),
            (Some(_), None) => (from, to),
            (None, _) => return 1.0,
        };
        self.time_between(from, to).div_duration_f64(to - from)
    }
}

#[test]
fn only_a_sides_own_slices_count() {
    let (origin, mut timeline) = (Instant::now(), Timeline::default());
    let at = |millis| origin + Duration::from_millis(millis);
    for (start, end) in [(0, 20), (40, 70), (90, 100)] {
        timeline.begin(at(start));
        timeline.end(at(end));
    }
    timeline.begin(at(140));
    let time = |from, to| timeline.time_between(at(from), at(to)).as_millis();
    assert_eq!([time(5, 15), time(25, 35), time(5, 95), time(95, 150)], [10, 0, 50, 15]);
    let share = |from, to| timeline.share_between(at(from), at(to));
    assert_eq!([share(5, 25), share(10, 50), share(5, 145), share(30, 155)], [1.0, 0.5, 0.4, 0.4]);
}
