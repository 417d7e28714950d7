//! Sides that are up at once and take turns in short slices, the others being stopped.
//!
//! A shared machine changes speed within seconds. Runs that follow each other meet different
//! speeds, but slices of some milliseconds meet nearly the same ones.

mod processes;
mod system;
mod timeline;

use std::sync::{Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, ensure};

pub use processes::Processes;
use timeline::Timeline;

/// Far below TCP's least retransmission timeout. Shorter slices are noisier on a busy machine, where
/// each gains or loses a part of the scheduler's own time slice.
pub(crate) const SLICE: Duration = Duration::from_millis(40);

/// The first error of [`in_slices`], and the index of the side that had it.
#[derive(Debug)]
pub struct SideFailure {
    pub side: usize,
    pub error: Error,
}

/// Calls `job` for every side at once, each on a thread, and lets one side's processes run at a
/// time until all jobs have ended. All the processes are running when it returns.
pub fn in_slices<T: Send>(
    sides: &[&Processes],
    length: Duration,
    job: impl Fn(usize, &Slot) -> Result<T> + Sync,
) -> Result<Vec<T>, SideFailure> {
    let timelines = sides.iter().map(|_| Timeline::default()).collect();
    let state = Mutex::new(State { timelines, failure: None });
    let schedule = Schedule { length, state, changed: Condvar::new() };
    let results: Vec<_> = thread::scope(|scope| {
        let (schedule, job) = (&schedule, &job);
        let run = move |side| {
            job(side, &Slot { schedule, side }).map_err(|error| schedule.fail(side, error)).ok()
        };
        let jobs: Vec<_> = (0..sides.len()).map(|side| scope.spawn(move || run(side))).collect();
        let is_done = || jobs.iter().all(|job| job.is_finished());
        // This has a thread of its own, so that nothing else gets its priority.
        thread::scope(|scope| _ = scope.spawn(|| schedule.run(sides, is_done)));
        let joined = jobs.into_iter().map(|job| job.join());
        joined
            .filter_map(|it| it.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    });
    schedule.state().failure.take().map_or(Ok(results), Err)
}

struct Schedule {
    length: Duration,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    timelines: Vec<Timeline>,
    failure: Option<SideFailure>,
}

impl Schedule {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics under this lock")
    }

    fn fail(&self, side: usize, error: Error) {
        self.state().failure.get_or_insert(SideFailure { side, error });
        self.changed.notify_all();
    }

    /// A side whose job has ended keeps its slices, so that the others' share stays the same.
    fn run(&self, sides: &[&Processes], is_done: impl Fn() -> bool) {
        system::prefer_this_thread();
        let stop = |side: usize| sides[side].stop().map_err(|error| self.fail(side, error)).ok();
        (0..sides.len()).for_each(|side| _ = stop(side));
        let mut due = vec![Duration::ZERO; sides.len()];
        let mut used = due.clone();
        for side in (0..sides.len()).cycle() {
            if is_done() || self.state().failure.is_some() {
                break;
            }
            // A slice that ended late shortens the side's next ones.
            due[side] += self.length;
            let length = due[side].saturating_sub(used[side]).max(self.length / 2);
            let began = sides[side].resume();
            self.state().timelines[side].begin(began);
            self.changed.notify_all();
            thread::sleep(length.saturating_sub(began.elapsed()));
            let ended = stop(side).unwrap_or_else(Instant::now);
            self.state().timelines[side].end(ended);
            used[side] += ended - began;
        }
        sides.iter().for_each(|side| _ = side.resume());
    }
}

/// One side's view of the schedule.
pub struct Slot<'a> {
    schedule: &'a Schedule,
    side: usize,
}

impl Slot<'_> {
    /// The time for which the side has run since `from`.
    pub fn time_since(&self, from: Instant) -> Duration {
        self.schedule.state().timelines[self.side].time_between(from, Instant::now())
    }

    /// The share of the time since `from` for which the side has run.
    pub(crate) fn share_since(&self, from: Instant) -> f64 {
        self.schedule.state().timelines[self.side].share_between(from, Instant::now())
    }

    /// Waits for the side's next slice to begin.
    pub fn await_slice(&self) -> Result<()> {
        let state = self.schedule.state();
        let count = state.timelines[self.side].count();
        let waits =
            |it: &mut State| it.timelines[self.side].count() == count && it.failure.is_none();
        drop(self.schedule.changed.wait_while(state, waits));
        self.check()
    }

    /// Waits for the middle of the side's next slice, when it has got over being stopped.
    pub(crate) fn await_middle(&self) -> Result<()> {
        self.await_slice().map(|()| thread::sleep(self.schedule.length / 2))
    }

    /// Fails once any side has failed, since the others' figures are then of no use.
    pub(crate) fn check(&self) -> Result<()> {
        ensure!(self.schedule.state().failure.is_none(), "another side has failed");
        Ok(())
    }
}
