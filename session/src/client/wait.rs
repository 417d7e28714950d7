//! One blocking call's deadline, and whether to spin before sleeping.
//!
//! Spinning saves the daemon a system call and the program a wake-up, but only pays when the
//! answer comes soon. It yields as it goes, because the answer often has to come from another
//! program on the same core.

use std::cell::Cell;
use std::time::{Duration, Instant};

const SPIN: Duration = Duration::from_micros(60);
/// A thread spins if its last wait was no longer than this.
const SHORT_WAIT: Duration = Duration::from_micros(300);
/// A yield this long means that a busy neighbour got a whole time slice. Sleeping is better then,
/// since a woken thread pre-empts it.
const LOST_SLICE: Duration = Duration::from_millis(2);
const ABSTAIN: Duration = Duration::from_millis(50);

/// The most waits that go without spinning after spins that came to nothing.
const MOST_SKIPS: u8 = 63;

thread_local! {
    /// How many waits are still to go without spinning, and how many did after the last failure.
    static SKIPS: Cell<(u8, u8)> = const { Cell::new((0, 0)) };
    static SPINNING_PAYS: Cell<bool> = const { Cell::new(false) };
    static ABSTAIN_UNTIL: Cell<Option<Instant>> = const { Cell::new(None) };
}

pub struct Wait {
    timeout: Option<Duration>,
    /// When it first had to wait. A call that never does reads no clock.
    began: Option<Instant>,
    spun: bool,
    slept: bool,
}

impl Wait {
    pub fn new(timeout: Option<Duration>) -> Self {
        Self { timeout, began: None, spun: false, slept: false }
    }

    /// `Duration::MAX` if there is no deadline.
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

    /// Pauses briefly and returns true, or returns false because it is time to sleep.
    pub fn spin(&mut self) -> bool {
        let now = Instant::now();
        self.slept |= !SPINNING_PAYS.get()
            || SKIPS.get().0 > 0
            || super::thread::is_confined()
            || now.duration_since(self.began()) > SPIN
            || ABSTAIN_UNTIL.get().is_some_and(|until| now < until);
        if !self.slept {
            self.spun = true;
            rustix::thread::sched_yield();
            if now.elapsed() > LOST_SLICE {
                ABSTAIN_UNTIL.set(Some(now + ABSTAIN));
            }
        }
        !self.slept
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
        if self.slept {
            SPINNING_PAYS.set(self.began().elapsed() <= SHORT_WAIT);
        }
        // A yield does not reach a program in another scheduling group, which the spin then holds up.
        let (left, last) = SKIPS.get();
        let longer = (2 * last + 1).min(MOST_SKIPS);
        SKIPS.set(match (self.spun, self.slept) {
            (true, true) => (longer, longer),
            (true, false) => (0, last / 2),
            _ => (left.saturating_sub(1), last),
        });
    }
}
