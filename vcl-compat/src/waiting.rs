//! Blocking calls. They borrow the worker for each attempt and release it before sleeping, so a
//! signal handler may close what they wait for, or `longjmp` out of them.

use std::cell::Cell;
use std::ptr;
use std::time::Duration;

use fastsock_session::Errno;
use fastsock_session::client::{CallError, PollableFd, REOPEN_TICK, Sleeper, Wait};

use crate::app::App;
use crate::session::Session;
use crate::worker::{self, Worker};

/// Repeats `attempt` while it gives `EAGAIN`, if the session is one that blocks.
#[inline]
pub(crate) fn retry_blocking<T>(
    handle: u32,
    mut attempt: impl FnMut(&mut Worker) -> Result<T, Errno>,
) -> Result<T, Errno> {
    let outcome = worker::with(|worker| match attempt(worker) {
        Err(Errno::AGAIN) if worker.session_and_app(handle)?.0.is_blocking => Ok(None),
        done => done.map(Some),
    });
    outcome?.map_or_else(|| block(handle, None, &mut attempt), Ok)
}

/// Like [`retry_blocking`], for an attempt that needs only the session.
#[inline]
pub(crate) fn with_blocking_session<T>(
    handle: u32,
    mut attempt: impl FnMut(&mut Session, &App) -> Result<T, Errno>,
) -> Result<T, Errno> {
    retry_blocking(handle, |worker| {
        let (session, app) = worker.session_and_app(handle)?;
        attempt(session, app)
    })
}

/// Repeats `attempt` while it gives `EAGAIN` and there is time. Gives `EBADFD` once the session is
/// closed, even if another has taken its handle.
pub(crate) fn block<T>(
    handle: u32,
    timeout: Option<Duration>,
    attempt: &mut dyn FnMut(&mut Worker) -> Result<T, Errno>,
) -> Result<T, Errno> {
    let identify = |worker: &mut Worker| {
        let (session, _) = worker.session_and_app(handle)?;
        Ok((session.lineage.serial, session.socket.handle()))
    };
    let (serial, mut socket) = worker::with(identify)?;
    loop {
        let (watched, mut awaits_daemon) = (socket, false);
        // `None` means that waiting on `watched` is pointless: its daemon has died, or it has been
        // replaced.
        let mut check = |worker: &mut Worker| {
            if identify(worker)?.0 != serial {
                return Err(Errno::BADFD);
            }
            match attempt(worker) {
                Err(Errno::AGAIN) => socket = identify(worker)?.1,
                done => return done.map(Some),
            }
            awaits_daemon = socket.attachment().is_dead();
            if ptr::eq(socket, watched) && !awaits_daemon { Err(Errno::AGAIN) } else { Ok(None) }
        };
        let outcome = watched.block(timeout, true, &mut || Ok(worker::with(&mut check)?));
        match outcome.map_err(CallError::errno)? {
            Some(done) => return Ok(done),
            None if awaits_daemon => std::thread::sleep(REOPEN_TICK),
            None => {}
        }
    }
}

/// Repeats `check` until it finds events, fails, or the timeout expires. Signals do not end the
/// wait.
#[inline]
pub(crate) fn for_events(
    timeout: Option<Duration>,
    mut check: impl FnMut(&mut Worker) -> Result<usize, Errno>,
    mut watch: impl FnMut(&mut Worker, &mut Sleeper),
) -> Result<usize, Errno> {
    let (mut wait, mut is_first, mut has_died) = (Wait::new(timeout), true, false);
    loop {
        let outcome = worker::with(|worker| {
            if std::mem::take(&mut is_first) {
                worker.pollable_fd.iter_mut().for_each(PollableFd::clear_readable);
            }
            let count = check(worker);
            has_died = count == Ok(0) && worker.attachment.has_died() && !worker.recover();
            if count == Ok(0) && !wait.remaining().is_zero() {
                return Ok(None);
            }
            worker.update_pollable_fd();
            count.map(Some)
        })?;
        if let Some(count) = outcome {
            return Ok(count);
        }
        let count = Cell::new(Ok(0));
        let watch_sessions = |sleeper: &mut Sleeper| {
            if has_died {
                sleeper.await_daemon();
            }
            count.set(worker::with(|worker| {
                watch(worker, sleeper);
                Ok(0)
            }));
        };
        let is_ready = || {
            if count.get() == Ok(0) {
                count.set(worker::with(|worker| {
                    let count = check(worker);
                    if count != Ok(0) {
                        worker.update_pollable_fd();
                    }
                    count
                }));
            }
            count.get() != Ok(0)
        };
        let _interrupted = wait.spin_or_sleep(None, None, watch_sessions, is_ready);
        if count.get() != Ok(0) {
            return count.get();
        }
    }
}
