//! Workers: each has its own sessions and epoll sets, and is used by one thread at a time.
//!
//! As in VCL, no lock enforces that. Programs `longjmp` out of calls, and a lock would be left
//! taken. [`crate::reentry`] keeps a thread's own signal handlers out.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::{Arc, Mutex};

use fastsock_session::Errno;
use fastsock_session::client::{Attachment, PollableFd, lock, thread};
use fastsock_session::shared::Opt;
use fastsock_session::vcl::{MAX_WORKERS, VclConfig};

use crate::app::{App, print_line};
use crate::epoll::{EpollSet, Sessions};
use crate::reentry::{self, Closing, Exclusive};
use crate::session::Session;

pub(crate) const INDEX_BITS: u32 = 24;
pub(crate) const INDEX_MASK: u32 = (1 << INDEX_BITS) - 1;
const NO_WORKER: c_int = -1;

/// The application. This lock is also held while a worker is added or removed.
static APP: Mutex<Option<Arc<App>>> = Mutex::new(None);
static WORKERS: [AtomicPtr<Worker>; MAX_WORKERS] =
    [const { AtomicPtr::new(ptr::null_mut()) }; MAX_WORKERS];

thread_local! {
    pub static CURRENT: Cell<c_int> = const { Cell::new(NO_WORKER) };
}

impl Closing {
    fn run(self, exclusive: &mut Exclusive) -> Result<(), Errno> {
        // This may be a signal handler whose thread is about to sleep on the thing that is being
        // closed.
        thread::skip_next_sleep();
        match self {
            Self::Session(handle) => current(exclusive)?.close(handle)?,
            Self::SessionWithReset(handle) => current(exclusive)?.terminate(handle)?,
            Self::Worker => {
                let _app = lock(&APP);
                WORKERS.get(CURRENT.replace(NO_WORKER) as usize).map(free_worker);
            }
            Self::App => {
                let mut place = lock(&APP);
                WORKERS.iter().for_each(free_worker);
                CURRENT.set(NO_WORKER);
                place.take().inspect(|app| app.attachment().detach());
            }
        }
        Ok(())
    }
}

/// Carries `closing` out now or, in a signal handler, as soon as the interrupted work ends.
pub(crate) fn close(closing: Closing) -> Result<(), Errno> {
    exclusively(|exclusive| Ok(closing.run(exclusive))).unwrap_or_else(|_| reentry::defer(closing))
}

/// Runs `work` with this thread marked as busy, and then any closes that handlers have deferred.
#[inline]
fn exclusively<T>(work: impl FnOnce(&mut Exclusive) -> Result<T, Errno>) -> Result<T, Errno> {
    reentry::exclusively(work, Closing::run)
}

/// Makes the calling thread worker 0.
pub(crate) fn create_app(config: impl FnOnce() -> VclConfig) -> Result<(), Errno> {
    exclusively(|_| {
        let mut place = lock(&APP);
        if place.is_some() {
            return Err(Errno::EXIST);
        }
        // VCL returns -1 when it cannot attach, and -1 is `-EPERM`.
        let app = App::attach(config()).map_err(print_line).map_err(|()| Errno::PERM)?;
        add_worker(place.insert(Arc::new(app)))
    })
}

pub(crate) fn with_app<T>(call: impl FnOnce(&App) -> Result<T, Errno>) -> Result<T, Errno> {
    exclusively(|_| {
        let app = lock(&APP).clone().ok_or(Errno::INVAL)?;
        call(&app)
    })
}

pub(crate) fn register() -> Result<(), Errno> {
    exclusively(|exclusive| {
        let app = lock(&APP);
        add_worker(app.as_ref().filter(|_| current(exclusive).is_err()).ok_or(Errno::EXIST)?)
    })
}

fn add_worker(app: &Arc<App>) -> Result<(), Errno> {
    let mut places = WORKERS.iter().take(app.config.max_workers);
    let Some(index) = places.position(|place| place.load(Acquire).is_null()) else {
        app.warn(format!("all {} workers are taken: raise max-workers", app.config.max_workers));
        return Err(Errno::EXIST);
    };
    WORKERS[index].swap(Box::into_raw(Box::new(Worker::new(app, index as u32))), AcqRel);
    CURRENT.set(index as c_int);
    Ok(())
}

fn free_worker(place: &AtomicPtr<Worker>) {
    let worker = place.swap(ptr::null_mut(), AcqRel);
    // SAFETY: it came from `Box::into_raw`, and VCL's rules leave no other thread using it.
    drop((!worker.is_null()).then(|| unsafe { Box::from_raw(worker) }));
}

#[inline]
fn current<'a>(_: &'a mut Exclusive) -> Result<&'a mut Worker, Errno> {
    let place = WORKERS.get(CURRENT.get() as usize).ok_or(Errno::BADFD)?;
    // SAFETY: VCL's rules give a worker to one thread at a time, and in that thread the borrow of
    // the one `Exclusive` rules out a second reference.
    unsafe { place.load(Acquire).as_mut() }.ok_or(Errno::BADFD)
}

/// Runs `call`, which must not wait for a peer, on this thread's worker.
#[inline]
pub(crate) fn with<T>(call: impl FnOnce(&mut Worker) -> Result<T, Errno>) -> Result<T, Errno> {
    exclusively(|exclusive| call(current(exclusive)?))
}

#[inline]
pub(crate) fn with_session<T>(
    handle: u32,
    call: impl FnOnce(&mut Session, &App) -> Result<T, Errno>,
) -> Result<T, Errno> {
    with(|worker| {
        let (session, app) = worker.session_and_app(handle)?;
        call(session, app)
    })
}

pub(crate) struct Worker {
    pub index: u32,
    pub app: Arc<App>,
    pub attachment: &'static Attachment,
    /// Sessions and epoll sets share one range of indices. The entry is `None` for a set or a free
    /// index.
    pub sessions: Sessions,
    pub sets: BTreeMap<u32, EpollSet>,
    free: Vec<u32>,
    serials: u64,
    pub pollable_fd: Option<PollableFd>,
}

impl Worker {
    fn new(app: &Arc<App>, index: u32) -> Self {
        let (sessions, sets, free, serials, pollable_fd) = Default::default();
        let (app, attachment) = (app.clone(), app.attachment());
        Self { index, app, attachment, sessions, sets, free, serials, pollable_fd }
    }

    pub(crate) fn handle(&self, index: u32) -> u32 {
        self.index << INDEX_BITS | index
    }

    /// The index in `handle`. Fails if the handle belongs to another worker.
    #[inline]
    pub(crate) fn index_of(&self, handle: u32) -> Result<u32, Errno> {
        (handle >> INDEX_BITS == self.index).then_some(handle & INDEX_MASK).ok_or(Errno::BADFD)
    }

    #[inline]
    pub(crate) fn session_at(&self, index: u32) -> Option<&Session> {
        self.sessions.get(index as usize)?.as_ref()
    }

    #[inline]
    pub(crate) fn session_and_app(&mut self, handle: u32) -> Result<(&mut Session, &App), Errno> {
        let index = self.index_of(handle)? as usize;
        let session = self.sessions.get_mut(index).and_then(Option::as_mut);
        Ok((session.ok_or(Errno::BADFD)?, &self.app))
    }

    /// Adds a session, and returns its handle.
    pub(crate) fn add_session(&mut self, mut session: Session) -> Result<u32, Errno> {
        if let Some(pollable_fd) = &mut self.pollable_fd {
            pollable_fd.include(&session.socket)?;
        }
        self.serials += 1;
        session.lineage.serial = self.serials;
        let index = self.new_index()?;
        self.sessions[index as usize] = Some(session);
        Ok(self.handle(index))
    }

    pub(crate) fn add_set(&mut self) -> Result<u32, Errno> {
        let index = self.new_index()?;
        self.sets.insert(index, EpollSet::new(self.attachment));
        Ok(self.handle(index))
    }

    fn new_index(&mut self) -> Result<u32, Errno> {
        if self.free.is_empty() && self.sessions.len() <= INDEX_MASK as usize {
            self.free.push(self.sessions.len() as u32);
            self.sessions.push(None);
        }
        self.free.pop().ok_or(Errno::NOMEM)
    }

    fn terminate(&mut self, handle: u32) -> Result<(), Errno> {
        let (session, _) = self.session_and_app(handle)?;
        if session.is_listener() {
            return Err(Errno::BADFD);
        }
        session.socket.set_option(Opt::Linger, 0)?;
        self.close(handle)
    }

    fn close(&mut self, handle: u32) -> Result<(), Errno> {
        let index = self.index_of(handle)?;
        if let Some(session) = self.sessions.get_mut(index as usize).and_then(Option::take) {
            if let Some(set) = session.watch.and_then(|watch| self.sets.get_mut(&watch.set)) {
                set.disarm(index, &session);
            }
            if let Some(Some(listener)) =
                self.listener_of(&session).map(|index| &mut self.sessions[index as usize])
            {
                listener.lineage.accepted -= 1;
            }
        } else {
            self.sets.remove(&index).ok_or(Errno::BADFD)?;
            for session in self.sessions.iter_mut().flatten() {
                session.watch.take_if(|watch| watch.set == index);
            }
        }
        self.free.push(index);
        Ok(())
    }

    /// The index of the listener that accepted `session`, if that listener is still open.
    pub(crate) fn listener_of(&self, session: &Session) -> Option<u32> {
        let (index, serial) = session.lineage.listener?;
        (self.session_at(index)?.lineage.serial == serial).then_some(index)
    }

    /// If the session is in an epoll set, makes the set report its current state again.
    pub(crate) fn rearm(&mut self, index: u32) -> Result<(), Errno> {
        let Some(session) = &mut self.sessions[index as usize] else { return Ok(()) };
        if let Some(set) = session.watch.and_then(|watch| self.sets.get_mut(&watch.set)) {
            set.arm(index, session)?;
            self.update_pollable_fd();
        }
        Ok(())
    }

    pub(crate) fn pollable_fd(&mut self) -> Result<&PollableFd, Errno> {
        if self.pollable_fd.is_none() {
            let mut pollable_fd = PollableFd::new(self.attachment)?;
            self.sessions
                .iter()
                .flatten()
                .try_for_each(|session| pollable_fd.include(&session.socket))?;
            pollable_fd.clear_readable();
            self.pollable_fd = Some(pollable_fd);
            self.update_pollable_fd();
        }
        self.pollable_fd.as_ref().ok_or(Errno::NOMEM)
    }

    /// Makes the pollable descriptor readable if any epoll set still has events.
    pub(crate) fn update_pollable_fd(&mut self) {
        if let Some(pollable_fd) = &mut self.pollable_fd
            && self.sets.values_mut().any(|set| set.has_events(&mut self.sessions))
        {
            pollable_fd.set_readable();
        }
    }

    /// Runs `call` on a session. With `use-mq-eventfd`, a listener's call that fails because the
    /// daemon has died is repeated on the next daemon, and returns `EAGAIN` until there is one.
    #[inline]
    pub(crate) fn retry_across_restart<T>(
        &mut self,
        handle: u32,
        mut call: impl FnMut(&mut Session, &App) -> Result<T, Errno>,
    ) -> Result<T, Errno> {
        loop {
            let (session, app) = self.session_and_app(handle)?;
            let outcome = call(session, app);
            if outcome.is_ok() || !app.config.use_mq_eventfd || session.listening.is_none() {
                return outcome;
            }
            if !self.attachment.is_dead() {
                return outcome;
            }
            if !self.recover() {
                return Err(Errno::AGAIN);
            }
        }
    }

    /// With `use-mq-eventfd`, moves the listeners to a new daemon. Returns whether there is one.
    #[cold]
    pub(crate) fn recover(&mut self) -> bool {
        let app = self.app.clone();
        let Some(attachment) = app.config.use_mq_eventfd.then(|| app.reattach()).flatten() else {
            return false;
        };
        self.attachment = attachment;
        self.sets.values_mut().for_each(|set| *set = EpollSet::new(attachment));
        for (session, index) in self.sessions.iter_mut().zip(0..) {
            let Some(session) = session else { continue };
            if session.listening.is_some() {
                match session.restore(&app, attachment) {
                    Ok(()) => {
                        self.pollable_fd.iter_mut().for_each(|it| _ = it.include(&session.socket))
                    }
                    Err(error) => app.warn(format!("a listener is lost with its daemon: {error}")),
                }
            }
            if let Some(set) = session.watch.and_then(|watch| self.sets.get_mut(&watch.set)) {
                set.carry_over(index, session);
            }
        }
        self.pollable_fd.iter_mut().for_each(PollableFd::clear_readable);
        true
    }
}
