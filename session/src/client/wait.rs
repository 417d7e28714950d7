//! One blocking call's deadline, and whether to spin before sleeping.
//!
//! Spinning saves the daemon a system call and the program a wake-up, but only helps when the
//! answer comes soon. The thread yields as it spins, because the answer often has to come from
//! another program on the same core. The scheduler may ignore a yield, so where both programs work in
//! long runs the thread soon sleeps instead, unless the lcore has no time to wake it.

use std::cell::Cell;
use std::os::fd::RawFd;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Attachment;
use super::sleeper::{Sleeper, WAKE_SOCKETS_PER_SLEEP};
use super::thread::SignalMask;
use crate::{Errno, seccomp};

const SPIN: Duration = Duration::from_micros(60);
/// A yield that returns within this has let nobody else run.
const EMPTY_YIELD: Duration = Duration::from_nanos(1500);
/// How long a thread keeps the CPU after another has given it back. That one has usually just sent
/// something, and a yield would then miss its arrival by two context switches.
const BETWEEN_YIELDS: Duration = Duration::from_micros(3);
/// After a run of this length since its last wait, a sleep costs a thread little in proportion.
const LONG_RUN: Duration = Duration::from_micros(10);
/// A yield that takes this long shows that another thread works in long runs on this CPU.
const OTHERS_LONG_RUN: Duration = Duration::from_micros(15);
/// For this long afterwards, a spin that follows a long run is cut to `SHARED_SPIN`.
const SHARED_FOR: Duration = Duration::from_millis(20);
const SHARED_SPIN: Duration = Duration::from_nanos(3500);
/// A thread spins if its last wait was no longer than this.
const SHORT_WAIT: Duration = Duration::from_micros(300);
/// For this long after a saturated lcore has woken a thread, it spins through all of a short wait.
const SPARE_LCORE_FOR: Duration = Duration::from_millis(20);
/// It stops that for `BUSY_OTHER_FOR` after a yield of this length. The other program then has more work
/// than this one, and a wake-up is cheap beside its runs.
const BUSY_OTHERS_RUN: Duration = Duration::from_micros(75);
const BUSY_OTHER_FOR: Duration = Duration::from_millis(2);
/// A yield that takes this long means that a busy process on the same core got a whole time slice.
/// Sleeping is better then, because a thread that wakes pre-empts that process.
const LOST_SLICE: Duration = Duration::from_millis(2);
/// How long a thread stops spinning after it has lost a time slice.
const SPIN_PAUSE: Duration = Duration::from_millis(50);

/// The limit of the exponential backoff: the most waits that skip spinning after a spin has failed.
const MAX_SKIPS: u8 = 63;

thread_local! {
    /// The number of waits that must still skip spinning, and the backoff that the last failed spin
    /// set.
    static SKIPS: Cell<(u8, u8)> = const { Cell::new((0, 0)) };
    static LAST_WAIT_WAS_SHORT: Cell<bool> = const { Cell::new(false) };
    static LAST_WAIT_ENDED: Cell<Option<Instant>> = const { Cell::new(None) };
    static SHARES_CPU_UNTIL: Cell<Option<Instant>> = const { Cell::new(None) };
    static NO_SPIN_UNTIL: Cell<Option<Instant>> = const { Cell::new(None) };
    static SPARES_LCORE_UNTIL: Cell<Option<Instant>> = const { Cell::new(None) };
    static BUSY_OTHER_UNTIL: Cell<Option<Instant>> = const { Cell::new(None) };
}

fn is_before(now: Instant, end: Option<Instant>) -> bool {
    end.is_some_and(|end| now < end)
}

impl Attachment {
    /// Call this when an lcore has ended a sleep.
    pub(super) fn note_wake_up(&self) {
        if self.segment.is_waker_saturated.load(Relaxed) != 0 {
            SPARES_LCORE_UNTIL.set(Some(Instant::now() + SPARE_LCORE_FOR));
        }
    }
}

pub struct Wait {
    timeout: Option<Duration>,
    /// When the call first had to wait. A call that never waits does not read the clock.
    began: Option<Instant>,
    next_yield: Option<Instant>,
    spun: bool,
    slept: bool,
}

impl Wait {
    pub fn new(timeout: Option<Duration>) -> Self {
        Self { timeout, began: None, next_yield: None, spun: false, slept: false }
    }

    /// The time left until the deadline, or `Duration::MAX` if there is none.
    pub fn remaining(&mut self) -> Duration {
        match self.timeout {
            None => Duration::MAX,
            Some(Duration::ZERO) => Duration::ZERO,
            Some(timeout) => timeout.saturating_sub(self.began().elapsed()),
        }
    }

    pub fn has_begun(&self) -> bool {
        self.began.is_some()
    }

    /// The pause between two checks of a wait loop: a short spin if that is likely to help, and
    /// otherwise a sleep until a session changes, `fd` is readable or the deadline passes.
    ///
    /// Before a sleep, `watch` names the sessions, and `is_ready` makes the last check. Returns
    /// whether the sleep found an event on `fd`.
    #[inline]
    pub fn spin_or_sleep(
        &mut self,
        fd: Option<RawFd>,
        mask: Option<SignalMask>,
        watch: impl FnOnce(&mut Sleeper),
        is_ready: impl FnOnce() -> bool,
    ) -> Result<bool, Errno> {
        if self.spin() {
            return Ok(false);
        }
        let mut sleeper = Sleeper::default();
        watch(&mut sleeper);
        let entry = libc::pollfd { fd: fd.unwrap_or(-1), events: libc::POLLIN, revents: 0 };
        let mut fds = [entry; 1 + WAKE_SOCKETS_PER_SLEEP];
        sleeper.sleep(is_ready, &mut fds[usize::from(fd.is_none())..], self.remaining(), mask)?;
        Ok(fds[0].revents != 0)
    }

    /// Pauses briefly and returns true, or returns false because it is time to sleep.
    pub fn spin(&mut self) -> bool {
        let now = Instant::now();
        let spares_lcore =
            is_before(now, SPARES_LCORE_UNTIL.get()) && !is_before(now, BUSY_OTHER_UNTIL.get());
        if !spares_lcore && self.keeps_another_waiting(now) {
            // This is no failed spin, so it causes no backoff.
            (self.spun, self.slept) = (false, true);
        }
        self.slept |= !LAST_WAIT_WAS_SHORT.get()
            || SKIPS.get().0 > 0
            || !seccomp::allows(&[libc::SYS_sched_yield])
            || now.duration_since(self.began()) > if spares_lcore { SHORT_WAIT } else { SPIN }
            || is_before(now, NO_SPIN_UNTIL.get());
        if !self.slept {
            self.spun = true;
            self.pause(now);
        }
        !self.slept
    }

    /// Whether more spinning would probably take the CPU from a thread that has work.
    fn keeps_another_waiting(&mut self, now: Instant) -> bool {
        let began = self.began();
        is_before(now, SHARES_CPU_UNTIL.get())
            && now.duration_since(began) >= SHARED_SPIN
            && LAST_WAIT_ENDED.get().is_some_and(|ended| began.duration_since(ended) > LONG_RUN)
    }

    fn pause(&mut self, now: Instant) {
        if is_before(now, self.next_yield) {
            return std::hint::spin_loop();
        }
        rustix::thread::sched_yield();
        let away = now.elapsed();
        self.next_yield = (away > EMPTY_YIELD).then(|| now + away + BETWEEN_YIELDS);
        if away > OTHERS_LONG_RUN {
            SHARES_CPU_UNTIL.set(Some(now + SHARED_FOR));
        }
        if away > BUSY_OTHERS_RUN {
            BUSY_OTHER_UNTIL.set(Some(now + BUSY_OTHER_FOR));
        }
        if away > LOST_SLICE {
            NO_SPIN_UNTIL.set(Some(now + SPIN_PAUSE));
        }
    }

    fn began(&mut self) -> Instant {
        *self.began.get_or_insert_with(Instant::now)
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        if !self.spun && !self.slept {
            return;
        }
        let now = Instant::now();
        LAST_WAIT_ENDED.set(Some(now));
        if self.slept {
            LAST_WAIT_WAS_SHORT.set(now.duration_since(self.began()) <= SHORT_WAIT);
        }
        // Back off after a failed spin. A yield does not help a program in another scheduling
        // group, so spinning may be what delays the answer.
        let (left, last) = SKIPS.get();
        let longer = (2 * last + 1).min(MAX_SKIPS);
        SKIPS.set(match (self.spun, self.slept) {
            (true, true) => (longer, longer),
            (true, false) => (0, last / 2),
            _ => (left.saturating_sub(1), last),
        });
    }
}
