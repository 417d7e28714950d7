//! Waiting on one session: for it to change, and for its locks.

use std::sync::atomic::AtomicU32;
use std::time::{Duration, Instant};

use rustix::thread::futex;

use super::stall::{self, ANSWER_TIMEOUT};
use super::{
    Attachment, CallError, Handle, REOPEN_TICK, Sleeper, WAKE_SOCKETS_PER_SLEEP, Wait, thread,
    timespec,
};
use crate::Errno;
use crate::shared::{Lock, LockGuard, Opt, Owner, request};

/// How long a thread sleeps on its futex alone, which is cheaper than watching the lifeline too.
const SHORT_SLEEP: Duration = Duration::from_millis(250);
/// The longest sleep. It matters only if the thread that the kernel told of the daemon's death is
/// killed before it has told the others.
const LONG_SLEEP: Duration = Duration::from_secs(60);
/// How long a call waits for a queue that another process is using. That process may be stopped.
const LOCK_PATIENCE: Duration = Duration::from_millis(2);

impl Attachment {
    /// Sleeps while `word` holds `value` and the daemon runs. Spurious wake-ups are possible.
    pub(super) fn sleep_on(
        &self,
        word: &AtomicU32,
        value: u32,
        timeout: Duration,
    ) -> Result<(), Errno> {
        let mut slept = thread::sleep_on_futex(word, value, timeout.min(SHORT_SLEEP));
        if slept == Err(Errno::TIMEDOUT)
            && timeout > SHORT_SLEEP
            && !self.has_died()
            && let Some(lifeline) = &self.lifeline
            && let Some(running) = lifeline.value_if_running()
        {
            let words = [(word, value), (lifeline.word(), running)];
            slept = thread::sleep_on_futexes(words, (timeout - SHORT_SLEEP).min(LONG_SLEEP));
        }
        self.has_died();
        slept.iter().for_each(|()| self.note_wake_up());
        if slept == Err(Errno::INTR) { slept } else { Ok(()) }
    }

    /// Takes a lock that may be held while its holder waits for the daemon.
    pub(super) fn lock_patiently<'a>(&self, lock: &'a Lock) -> Result<LockGuard<'a>, Errno> {
        lock.try_lock(self.me()).map(Ok).unwrap_or_else(|| {
            let (began, mut error) = (Instant::now(), None);
            let gives_up = &mut |_| {
                error = stall::next_wait(began, ANSWER_TIMEOUT).err();
                error.is_some()
            };
            self.wait_for(lock, gives_up).ok_or(error.unwrap_or(Errno::TIMEDOUT))
        })
    }

    fn wait_for<'a>(
        &self,
        lock: &'a Lock,
        gives_up: &mut dyn FnMut(Owner) -> bool,
    ) -> Option<LockGuard<'a>> {
        lock.wait(self.me(), &|holder| self.segment.is_alive(holder) && !self.has_died(), gives_up)
    }
}

impl Handle {
    /// Takes one of the session's queue locks. If another process keeps it, this fails with `EAGAIN`
    /// and the stack reports an event a moment later.
    #[inline]
    pub(super) fn lock<'a>(&self, lock: &'a Lock) -> Result<LockGuard<'a>, Errno> {
        lock.try_lock(self.attachment().me()).map_or_else(|| self.contend(lock), Ok)
    }

    #[cold]
    fn contend<'a>(&self, lock: &'a Lock) -> Result<LockGuard<'a>, Errno> {
        let (attachment, began) = (self.attachment(), Instant::now());
        let gives_up = &mut |holder| {
            holder != attachment.me() && holder != Owner::DAEMON && began.elapsed() > LOCK_PATIENCE
                || holder == Owner::DAEMON && began.elapsed() > stall::BRIEF_WAIT
        };
        attachment.wait_for(lock, gives_up).ok_or_else(|| {
            self.request(request::REMIND);
            Errno::AGAIN
        })
    }

    /// Repeats `attempt` until it gives something other than `EAGAIN`, if the call may block.
    #[inline]
    pub(super) fn retry_blocking<T>(
        &self,
        dont_wait: bool,
        timeout: Opt,
        attempt: impl FnMut() -> Result<T, CallError>,
    ) -> Result<T, CallError> {
        self.retry(dont_wait, attempt, |attempt| self.block(self.timeout(timeout), true, attempt))
    }

    /// Like `retry_blocking`, for a call that takes one connection or datagram.
    #[inline]
    pub(super) fn retry_taking<T>(
        &self,
        dont_wait: bool,
        attempt: impl FnMut() -> Result<T, CallError>,
    ) -> Result<T, CallError> {
        self.retry(dont_wait, attempt, |attempt| self.block_to_take(attempt))
    }

    #[inline]
    fn retry<T, A: FnMut() -> Result<T, CallError>>(
        &self,
        dont_wait: bool,
        mut attempt: A,
        block: impl FnOnce(&mut A) -> Result<T, CallError>,
    ) -> Result<T, CallError> {
        match attempt() {
            Err(CallError::AGAIN) if !dont_wait && !self.is_nonblocking() => block(&mut attempt),
            Err(CallError::AGAIN) if self.attachment().has_died() => attempt(),
            done => done,
        }
    }

    /// Repeats `attempt` while it gives `EAGAIN` and there is time, sleeping until the session
    /// changes. The session may close meanwhile.
    pub fn block<T>(
        &self,
        timeout: Option<Duration>,
        interruptible: bool,
        attempt: &mut dyn FnMut() -> Result<T, CallError>,
    ) -> Result<T, CallError> {
        let (attachment, flag) = (self.attachment(), &self.slot().watchers.futex);
        let mut wait = Wait::new(timeout);
        loop {
            let armed = (!wait.spin()).then(|| flag.arm());
            let tick = if attachment.has_died() { REOPEN_TICK } else { Duration::MAX };
            match attempt() {
                Err(CallError::AGAIN) if !wait.remaining().is_zero() => {}
                done => return done,
            }
            if interruptible {
                check_signals(timeout)?;
            }
            match (armed, wait.remaining().min(tick)) {
                (None, _) => {}
                (Some(armed), most) if interruptible => {
                    _ = attachment.sleep_on(flag.word(), armed, most)
                }
                (Some(armed), most) => {
                    let most = timespec(most.min(SHORT_SLEEP));
                    let _ = futex::wait(flag.word(), futex::Flags::empty(), armed, Some(&most));
                }
            }
        }
    }

    fn block_to_take<T>(
        &self,
        attempt: &mut dyn FnMut() -> Result<T, CallError>,
    ) -> Result<T, CallError> {
        let timeout = self.timeout(Opt::ReceiveTimeout);
        let mut wait = Wait::new(timeout);
        loop {
            let mut sleeper = (!wait.spin()).then(Sleeper::default);
            sleeper.iter_mut().for_each(|sleeper| sleeper.watch_to_take(self));
            crate::wake::barrier();
            match attempt() {
                Err(CallError::AGAIN) if !wait.remaining().is_zero() => {}
                done => return done,
            }
            check_signals(timeout)?;
            let no_fds =
                &mut [libc::pollfd { fd: -1, events: 0, revents: 0 }; WAKE_SOCKETS_PER_SLEEP];
            _ = sleeper.map(|sleeper| sleeper.sleep(|| false, no_fds, wait.remaining(), None));
        }
    }
}

/// signal(7): a call with a timeout is never restarted.
fn check_signals(timeout: Option<Duration>) -> Result<(), CallError> {
    thread::check_signals().map_err(|error| timeout.map_or(error, |_| Errno::INTR.into()))
}
