//! One queue's share of a trial's sending.

use std::sync::Arc;

use super::pacer::Pacer;
use super::plan::{Length, Probes};
use crate::link::Link;
use crate::time::{Nanos, nanos};
use crate::traffic::replay::Replay;
use crate::traffic::signature::Signature;
use crate::traffic::{Cycle, Frames, Signer};

const BURST: u64 = 64;
/// Frames that fall due within this time are sent together, since a call to a port costs as much
/// for one frame as for several.
const BATCH_WINDOW: Nanos = 4_000;
const FULL_BATCH: u64 = 32;
/// How late the last frame may leave without counting as late. None can leave at the very instant
/// that it is due.
const GRACE: Nanos = 1_000_000;
/// The sender gives up if the port takes no frame for this long.
const STALL_TIMEOUT: Nanos = 2_000_000_000;

/// What one queue is to send in a trial.
#[derive(Clone, Debug)]
pub(super) struct SendPlan {
    pub frames: Frames,
    pub cycle: Arc<Cycle>,
    /// `None` sends as fast as the port takes frames.
    pub pps: Option<f64>,
    pub length: Length,
    /// The share of the trial's length by which sending may run over.
    pub overtime: f64,
    pub probes: Probes,
    /// The signature's `origin` for the counted frames, and for those of the warm-up.
    pub origin: u32,
    pub warm_up_origin: u32,
    /// Tells the receivers which of a capture's frames to expect.
    pub replay: Option<Arc<Replay>>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sent {
    /// The number of frames asked for. Once sending is done, it is never less than `frames`.
    pub asked: u64,
    pub frames: u64,
    pub bytes: u64,
    pub warm_up_frames: u64,
    /// Frames that were still to be sent when their time was up.
    pub late: u64,
    /// For how long the port was refusing frames.
    pub blocked: Nanos,
    /// How long sending took, or was to take if that is longer.
    pub span: Nanos,
    pub fell_behind: bool,
    pub done: bool,
}

#[derive(Debug)]
pub(super) struct Sender {
    plan: SendPlan,
    pacer: Option<Pacer>,
    /// The warm-up lasts from `start` until `begin`.
    start: Nanos,
    begin: Nanos,
    warming_up: bool,
    /// When the last frame should be gone, and when sending stops in any case.
    end: Nanos,
    deadline: Nanos,
    /// The number of frames made. Those that are not yet sent are staged on the link.
    made: u64,
    sent: Sent,
    last_burst: Nanos,
    last_progress: Nanos,
    refused_at: Option<Nanos>,
    next_probe: Nanos,
}

impl Sender {
    pub(super) fn new(mut plan: SendPlan, start: Nanos, begin: Nanos) -> Self {
        plan.frames.rewind(plan.origin.into());
        let pacer = plan.pps.map(|pps| Pacer::new(plan.cycle.clone(), pps));
        let mut sender = Self {
            plan,
            pacer,
            start,
            begin,
            warming_up: start < begin,
            end: Nanos::MAX,
            deadline: Nanos::MAX,
            made: 0,
            sent: Sent { asked: u64::MAX, ..Sent::default() },
            last_burst: 0,
            last_progress: start,
            refused_at: None,
            next_probe: begin,
        };
        match sender.plan.length {
            Length::Time(span) => sender.end_by(begin + nanos(span)),
            Length::Frames(count) => {
                let span = sender.pacer.as_ref().map_or(Nanos::MAX, |it| it.span_of(count));
                (sender.sent.asked, sender.end) = (count, begin.saturating_add(span));
            }
        }
        sender
    }

    /// Asks for no frame that falls due after `time`.
    pub(super) fn end_by(&mut self, time: Nanos) {
        self.end = self.end.min(time.max(self.begin));
        self.deadline = self.deadline.min(time.max(self.end) + self.overtime());
        match &self.pacer {
            Some(pacer) => {
                self.sent.asked = self.sent.asked.min(pacer.frames_in(self.end - self.begin))
            }
            None => self.deadline = self.end,
        }
    }

    fn overtime(&self) -> Nanos {
        (((self.end - self.begin) as f64 * self.plan.overtime) as Nanos).max(GRACE)
    }

    pub(super) fn sent(&self) -> Sent {
        if self.warming_up {
            return Sent::default();
        }
        Sent { bytes: self.plan.cycle.bytes_in(self.sent.frames), ..self.sent }
    }

    pub(super) fn is_done(&self) -> bool {
        self.sent.done
    }

    /// Returns how many frames the port took.
    #[inline]
    pub(super) fn poll(&mut self, now: Nanos, link: &mut impl Link) -> usize {
        if now < self.start {
            return 0;
        }
        if self.warming_up && now >= self.begin {
            self.begin_counting(link);
        }
        if !self.warming_up && self.is_over(now) {
            self.finish(now, link);
            return 0;
        }
        if self.made == self.sent.frames {
            self.make(now, link);
        }
        if self.made == self.sent.frames { 0 } else { self.flush(now, link) }
    }

    fn begin_counting(&mut self, link: &mut impl Link) {
        link.discard();
        self.plan.frames.rewind(self.plan.origin.into());
        self.pacer = self.plan.pps.map(|pps| Pacer::new(self.plan.cycle.clone(), pps));
        let Sent { asked, frames: warm_up_frames, .. } = self.sent;
        self.sent = Sent { asked, warm_up_frames, ..Sent::default() };
        (self.warming_up, self.made, self.refused_at) = (false, 0, None);
    }

    #[inline]
    fn is_over(&mut self, now: Nanos) -> bool {
        if self.sent.late == 0 && now > self.end.saturating_add(GRACE) && self.pacer.is_some() {
            self.sent.late = self.sent.asked.saturating_sub(self.sent.frames);
        }
        let is_stuck = self.deadline == Nanos::MAX
            && self.refused_at.is_some_and(|time| time - self.last_progress > STALL_TIMEOUT);
        self.sent.frames >= self.sent.asked || now >= self.deadline || is_stuck
    }

    fn finish(&mut self, now: Nanos, link: &mut impl Link) {
        link.discard();
        let Sent { asked, frames, .. } = self.sent;
        let stopped = if frames >= asked { self.last_progress } else { now.min(self.deadline) };
        if self.pacer.is_some() {
            self.sent.asked = asked.max(frames);
            self.sent.span = stopped.max(self.end) - self.begin;
            self.sent.fell_behind =
                frames < asked || stopped > self.end.saturating_add(self.overtime());
        } else {
            // An unpaced sender falls behind only if it misses a set count, or sends nothing.
            self.sent.asked = if self.deadline == Nanos::MAX { asked } else { frames };
            self.sent.span = stopped.saturating_sub(self.begin);
            self.sent.fell_behind = frames < self.sent.asked || frames == 0;
        }
        self.sent.done = true;
    }

    #[inline]
    fn make(&mut self, now: Nanos, link: &mut impl Link) {
        let elapsed = if self.warming_up { self.ramp(now) } else { now - self.begin };
        let left = self.deadline.saturating_sub(now);
        let due = self.pacer.as_mut().map_or(BURST, |pacer| pacer.due(elapsed, left, self.made));
        if due == 0 || (due < FULL_BATCH && now - self.last_burst < BATCH_WINDOW) {
            return;
        }
        let wanted = if self.warming_up { u64::MAX } else { self.sent.asked - self.made };
        let signer = self.signer(now);
        let staged = self.plan.frames.stage(due.min(BURST).min(wanted) as usize, signer, link);
        self.made += staged as u64;
        if let Some(replay) = &self.plan.replay {
            replay.set_sent(self.made);
        }
        self.last_burst = now;
        if self.refused_at.is_none() {
            self.last_progress = now;
        }
        if staged == 0 {
            // The port still holds every buffer.
            self.note_refusal(now, true);
        }
    }

    /// The schedule's time during the warm-up, in which the rate rises evenly from nothing.
    fn ramp(&self, now: Nanos) -> Nanos {
        let (elapsed, length) = ((now - self.start) as f64, (self.begin - self.start) as f64);
        (elapsed * elapsed / (2.0 * length)) as Nanos
    }

    #[inline]
    fn signer(&mut self, now: Nanos) -> Signer {
        let is_probe = match self.plan.probes {
            Probes::PerSecond(rate) if rate > 0 && now >= self.next_probe => {
                let gap = 1_000_000_000 / Nanos::from(rate);
                self.next_probe = (self.next_probe + gap).max(now);
                true
            }
            Probes::PerSecond(_) => false,
            Probes::All => true,
        };
        let next = Signature {
            origin: if self.warming_up { self.plan.warm_up_origin } else { self.plan.origin },
            sequence: self.made as u32,
            stamp: if is_probe { Signature::stamp(now) } else { 0 },
        };
        Signer { next, stamps_all: self.plan.probes == Probes::All }
    }

    #[inline]
    fn flush(&mut self, now: Nanos, link: &mut impl Link) -> usize {
        let taken = link.flush();
        self.sent.frames += taken as u64;
        if taken > 0 {
            self.last_progress = now;
        }
        self.note_refusal(now, self.sent.frames < self.made);
        taken
    }

    #[inline]
    fn note_refusal(&mut self, now: Nanos, is_refused: bool) {
        self.sent.blocked += self.refused_at.map_or(0, |time| now - time);
        self.refused_at = is_refused.then_some(now);
    }
}
