//! How long a call waits for a daemon that is stopped or held up.

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::thread;
use crate::Errno;

/// The limit on a call that cannot succeed without the daemon's answer.
pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// The limit on a call that can carry on without the daemon. Other calls yield to a signal after this
/// long.
pub const BRIEF_WAIT: Duration = Duration::from_secs(1);

static HAS_TIMED_OUT: AtomicBool = AtomicBool::new(false);

thread_local! {
    static ATTACH_PATIENCE: Cell<Duration> = const { Cell::new(ANSWER_TIMEOUT) };
}

/// Runs `attach`, in which each step of attaching waits only as long as `patience`.
pub fn with_attach_patience<T>(patience: Duration, attach: impl FnOnce() -> T) -> T {
    let usual = ATTACH_PATIENCE.replace(patience);
    let outcome = attach();
    ATTACH_PATIENCE.set(usual);
    outcome
}

pub(super) fn attach_patience() -> Duration {
    ATTACH_PATIENCE.get()
}

/// Whether a call has given up on the daemon since this was last asked.
pub fn take_daemon_timeout() -> bool {
    HAS_TIMED_OUT.swap(false, Relaxed)
}

/// How long a wait that `began` earlier may sleep before it asks again.
pub(super) fn next_wait(began: Instant, patience: Duration) -> Result<Duration, Errno> {
    let waited = began.elapsed();
    if waited >= patience {
        HAS_TIMED_OUT.fetch_or(patience >= ANSWER_TIMEOUT, Relaxed);
        Err(Errno::TIMEDOUT)
    } else if waited >= BRIEF_WAIT && thread::check_signals().is_err() {
        Err(Errno::INTR)
    } else {
        Ok((patience - waited).min(BRIEF_WAIT))
    }
}
