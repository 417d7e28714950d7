//! Workers: each has its own sessions and epoll sets, and is used by one thread at a time.
//!
//! As in VCL, no lock enforces that. Programs `longjmp` out of waits and close sessions from signal
//! handlers, and a lock would be left taken.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastsock_session::Errno;
use fastsock_session::client::{Attachment, Beacon, MAX_BELLS_PER_SLEEP, Sleeper, Wait, lock};
use fastsock_session::vcl::{MAX_WORKERS, VclConfig};

use crate::app::{App, RETRY_AFTER, say};
use crate::epoll::{EpollSet, Sessions};
use crate::session::Session;

pub(crate) const INDEX_BITS: u32 = 24;
pub(crate) const INDEX_MASK: u32 = (1 << INDEX_BITS) - 1;
const NO_WORKER: c_int = -1;

/// Its lock is also held while workers come and go.
static APP: Mutex<Option<Arc<App>>> = Mutex::new(None);
static WORKERS: [AtomicPtr<Worker>; MAX_WORKERS] =
    [const { AtomicPtr::new(ptr::null_mut()) }; MAX_WORKERS];

thread_local! {
    pub static CURRENT: Cell<c_int> = const { Cell::new(NO_WORKER) };
}

/// Makes the calling thread worker 0.
pub fn create_app(config: impl FnOnce() -> VclConfig) -> Result<(), Errno> {
    let mut place = lock(&APP);
    if place.is_some() {
        return Err(Errno::EXIST);
    }
    // VCL's result for that is -1.
    let app = App::attach(config()).map_err(say).map_err(|()| Errno::PERM)?;
    enrol(place.insert(Arc::new(app)))
}

pub fn destroy_app() {
    let mut place = lock(&APP);
    WORKERS.iter().for_each(retire);
    CURRENT.set(NO_WORKER);
    place.take().inspect(|app| app.attachment().detach());
}

pub fn app() -> Result<Arc<App>, Errno> {
    lock(&APP).clone().ok_or(Errno::INVAL)
}

pub fn register() -> Result<(), Errno> {
    let app = lock(&APP);
    enrol(app.as_ref().filter(|_| with(|_| Ok(())).is_err()).ok_or(Errno::EXIST)?)
}

pub fn unregister() {
    let _app = lock(&APP);
    WORKERS.get(CURRENT.replace(NO_WORKER) as usize).map(retire);
}

fn enrol(app: &Arc<App>) -> Result<(), Errno> {
    let mut places = WORKERS.iter().take(app.config.max_workers);
    let Some(index) = places.position(|place| place.load(Acquire).is_null()) else {
        app.warn(format!("all {} workers are taken: raise max-workers", app.config.max_workers));
        return Err(Errno::EXIST);
    };
    WORKERS[index].swap(Box::into_raw(Box::new(Worker::new(app, index as u32))), AcqRel);
    CURRENT.set(index as c_int);
    Ok(())
}

fn retire(place: &AtomicPtr<Worker>) {
    let worker = place.swap(ptr::null_mut(), AcqRel);
    // SAFETY: it came from `Box::into_raw`, and VCL's rules leave no other thread using it.
    drop((!worker.is_null()).then(|| unsafe { Box::from_raw(worker) }));
}

/// Runs `call` on this thread's worker.
#[inline]
pub fn with<T>(call: impl FnOnce(&mut Worker) -> Result<T, Errno>) -> Result<T, Errno> {
    let place = WORKERS.get(CURRENT.get() as usize).ok_or(Errno::BADFD)?;
    // SAFETY: VCL's rules give a worker to one thread at a time, and no call here nests.
    call(unsafe { place.load(Acquire).as_mut() }.ok_or(Errno::BADFD)?)
}

#[inline]
pub fn with_session<T>(
    handle: u32,
    call: impl FnOnce(&mut Session, &App) -> Result<T, Errno>,
) -> Result<T, Errno> {
    with(|worker| {
        let (session, app) = worker.session_and_app(handle)?;
        call(session, app)
    })
}

/// The same, for a call that waits for a peer.
pub fn with_waiting_session<T>(
    handle: u32,
    call: impl FnMut(&mut Session, &App) -> Result<T, Errno>,
) -> Result<T, Errno> {
    with(|worker| worker.outlast_daemon(handle, call))
}

pub struct Worker {
    pub index: u32,
    pub app: Arc<App>,
    pub attachment: &'static Attachment,
    /// An index is a session's, a set's, or free.
    pub sessions: Sessions,
    pub sets: BTreeMap<u32, EpollSet>,
    free: Vec<u32>,
    serials: u64,
    beacon: Option<Beacon>,
}

impl Worker {
    fn new(app: &Arc<App>, index: u32) -> Self {
        let (sessions, sets, free, serials, beacon) = Default::default();
        let (app, attachment) = (app.clone(), app.attachment());
        Self { index, app, attachment, sessions, sets, free, serials, beacon }
    }

    pub fn handle(&self, index: u32) -> u32 {
        self.index << INDEX_BITS | index
    }

    /// A handle is good only in its own worker.
    #[inline]
    pub fn index_of(&self, handle: u32) -> Result<u32, Errno> {
        (handle >> INDEX_BITS == self.index).then_some(handle & INDEX_MASK).ok_or(Errno::BADFD)
    }

    #[inline]
    pub fn session_at(&self, index: u32) -> Option<&Session> {
        self.sessions.get(index as usize)?.as_ref()
    }

    #[inline]
    pub fn session_and_app(&mut self, handle: u32) -> Result<(&mut Session, &App), Errno> {
        let index = self.index_of(handle)? as usize;
        let session = self.sessions.get_mut(index).and_then(Option::as_mut);
        Ok((session.ok_or(Errno::BADFD)?, &self.app))
    }

    /// Returns its handle.
    pub fn add_session(&mut self, mut session: Session) -> Result<u32, Errno> {
        if let Some(beacon) = &mut self.beacon {
            beacon.include(&session.socket)?;
        }
        self.serials += 1;
        session.lineage.serial = self.serials;
        let index = self.new_index()?;
        self.sessions[index as usize] = Some(session);
        Ok(self.handle(index))
    }

    pub fn add_set(&mut self) -> Result<u32, Errno> {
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

    pub fn close(&mut self, handle: u32) -> Result<(), Errno> {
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

    /// Its index, if it is still open.
    pub fn listener_of(&self, session: &Session) -> Option<u32> {
        let (index, serial) = session.lineage.listener?;
        (self.session_at(index)?.lineage.serial == serial).then_some(index)
    }

    /// Has the session's epoll set, if it is in one, report its present state anew.
    pub fn rearm(&mut self, index: u32) -> Result<(), Errno> {
        let Some(session) = &mut self.sessions[index as usize] else { return Ok(()) };
        if let Some(set) = session.watch.and_then(|watch| self.sets.get_mut(&watch.set)) {
            set.arm(index, session)?;
            self.mind_beacon();
        }
        Ok(())
    }

    pub fn beacon(&mut self) -> Result<&Beacon, Errno> {
        if self.beacon.is_none() {
            let mut beacon = Beacon::new(self.attachment)?;
            self.sessions
                .iter()
                .flatten()
                .try_for_each(|session| beacon.include(&session.socket))?;
            beacon.lower();
            self.beacon = Some(beacon);
            self.mind_beacon();
        }
        self.beacon.as_ref().ok_or(Errno::NOMEM)
    }

    fn mind_beacon(&mut self) {
        if let Some(beacon) = &mut self.beacon
            && self.sets.values_mut().any(|set| set.has_events(&mut self.sessions))
        {
            beacon.raise();
        }
    }

    /// Repeats `look` until it counts something or the time is up. Signals do not end the wait.
    #[inline]
    pub fn wait(
        &mut self,
        timeout: Option<Duration>,
        mut look: impl FnMut(&mut Self) -> usize,
        mut watch: impl FnMut(&mut Self, &mut Sleeper),
    ) -> usize {
        let mut wait = Wait::new(timeout);
        self.beacon.iter_mut().for_each(Beacon::lower);
        let mut count = look(self);
        while count == 0 {
            let has_died = self.attachment.has_died_lately() && !self.recover();
            if wait.remaining().is_zero() {
                break;
            }
            if !wait.spin() {
                let mut sleeper = Sleeper::default();
                watch(self, &mut sleeper);
                let limit =
                    wait.remaining().min(if has_died { RETRY_AFTER } else { Duration::MAX });
                let fds =
                    &mut [libc::pollfd { fd: -1, events: 0, revents: 0 }; MAX_BELLS_PER_SLEEP];
                let is_ready = || {
                    count = look(self);
                    count > 0
                };
                let _interrupted = sleeper.sleep(is_ready, fds, limit, None);
            }
            if count == 0 {
                count = look(self);
            }
        }
        self.mind_beacon();
        count
    }

    /// With `use-mq-eventfd`, a listener's call that has failed with its daemon is made again on
    /// the next one.
    #[inline]
    pub fn outlast_daemon<T>(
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
            let may_wait = !session.socket.is_nonblocking();
            if !self.attachment.is_dead() {
                return outcome;
            }
            if !self.recover() {
                may_wait.then(|| std::thread::sleep(RETRY_AFTER)).ok_or(Errno::AGAIN)?;
            }
        }
    }

    /// With `use-mq-eventfd`, moves the listeners to a new daemon. Returns whether there is one.
    #[cold]
    pub fn recover(&mut self) -> bool {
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
                    Ok(()) => self.beacon.iter_mut().for_each(|it| _ = it.include(&session.socket)),
                    Err(error) => app.warn(format!("a listener is lost with its daemon: {error}")),
                }
            }
            if let Some(set) = session.watch.and_then(|watch| self.sets.get_mut(&watch.set)) {
                set.carry_over(index, session);
            }
        }
        self.beacon.iter_mut().for_each(Beacon::lower);
        true
    }
}
