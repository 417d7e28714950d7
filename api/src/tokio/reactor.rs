//! The thread that watches an attachment's sessions and wakes the tasks that wait for them.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use fastsock_session::client::{
    Attachment, EventSet, Handle, REOPEN_TICK, Registration, Sleeper, Wait,
};
use parking_lot::Mutex;

use crate::session::Session;

const INTEREST: u32 = (libc::EPOLLIN | libc::EPOLLOUT | libc::EPOLLRDHUP | libc::EPOLLET) as u32;
const ANY_END: u32 = (libc::EPOLLERR | libc::EPOLLHUP) as u32;

#[derive(Clone, Copy)]
pub(super) enum Direction {
    Read,
    Write,
}

/// The tasks that wait on one session, by [`Direction`].
type Waiters = Mutex<[Vec<Waker>; 2]>;

static REACTORS: Mutex<Vec<Arc<Reactor>>> = Mutex::new(Vec::new());

struct Reactor {
    attachment: &'static Attachment,
    members: Mutex<Members>,
}

struct Members {
    set: EventSet,
    waiters: HashMap<u64, Arc<Waiters>>,
    last_key: u64,
}

/// A session's registration with its reactor.
pub(super) struct Watch {
    membership: Mutex<Membership>,
    waiters: Arc<Waiters>,
    session: Session,
}

struct Membership {
    reactor: Arc<Reactor>,
    key: u64,
}

impl Watch {
    /// Registers the session, and makes it non-blocking.
    pub(super) fn new(session: &Session) -> io::Result<Self> {
        session.set_nonblocking(true);
        let waiters = Arc::<Waiters>::default();
        let membership = Mutex::new(Membership::new(session, &waiters)?);
        Ok(Self { membership, waiters, session: session.clone() })
    }

    /// Runs `attempt`. If it would block, arranges for the task to be woken when the session is
    /// next ready in `direction`.
    pub(super) fn poll<T>(
        &self,
        direction: Direction,
        context: &mut Context,
        mut attempt: impl FnMut() -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        // A session that is always ready must not starve the runtime's other tasks.
        let budget = ready!(tokio::task::coop::poll_proceed(context));
        let would_block = |error: &io::Error| error.kind() == io::ErrorKind::WouldBlock;
        let mut outcome = attempt();
        if outcome.as_ref().is_err_and(would_block) {
            let mut waiters = self.waiters.lock();
            let wakers = &mut waiters[direction as usize];
            if !wakers.iter().any(|waker| waker.will_wake(context.waker())) {
                wakers.push(context.waker().clone());
            }
            drop(waiters);
            let mut membership = self.membership.lock();
            // A listener may have moved to a new daemon.
            if !std::ptr::eq(membership.reactor.attachment, self.session.attachment()) {
                *membership = Membership::new(&self.session, &self.waiters)?;
            }
            drop(membership);
            // The edge-triggered event may have fired before the waker was stored.
            outcome = attempt();
        }
        if outcome.as_ref().is_err_and(would_block) {
            return Poll::Pending;
        }
        budget.made_progress();
        Poll::Ready(outcome)
    }

    pub(super) async fn until<T>(
        &self,
        direction: Direction,
        mut attempt: impl FnMut() -> io::Result<T>,
    ) -> io::Result<T> {
        std::future::poll_fn(|context| self.poll(direction, context, &mut attempt)).await
    }

    /// Waits until a call in `direction` would not block. That includes a call that would fail.
    pub(super) async fn ready(&self, direction: Direction) -> io::Result<()> {
        let interest = match direction {
            Direction::Read => libc::EPOLLIN,
            Direction::Write => libc::EPOLLOUT,
        };
        let check = || match self.session.readiness(interest as u32) {
            0 => Err(io::ErrorKind::WouldBlock.into()),
            _ => Ok(()),
        };
        self.until(direction, check).await
    }
}

impl Membership {
    fn new(session: &Handle, waiters: &Arc<Waiters>) -> io::Result<Self> {
        let mut all = REACTORS.lock();
        let reactor = Reactor::of(session.attachment(), &mut all)?;
        let mut members = reactor.members.lock();
        members.last_key += 1;
        let key = members.last_key;
        members.set.add(session, Registration { key: 0, interest: INTEREST, data: key })?;
        members.waiters.insert(key, waiters.clone());
        drop(members);
        Ok(Self { reactor, key })
    }
}

impl Drop for Membership {
    /// Removes only the wakers. The event set drops a session by itself when the session closes.
    fn drop(&mut self) {
        self.reactor.members.lock().waiters.remove(&self.key);
    }
}

impl Reactor {
    fn of(attachment: &'static Attachment, all: &mut Vec<Arc<Self>>) -> io::Result<Arc<Self>> {
        if let Some(known) = all.iter().find(|it| std::ptr::eq(it.attachment, attachment)) {
            return Ok(known.clone());
        }
        let members =
            Members { set: EventSet::new(attachment), waiters: HashMap::new(), last_key: 0 };
        let reactor = Arc::new(Self { attachment, members: Mutex::new(members) });
        let running = reactor.clone();
        std::thread::Builder::new().name("fastsock-tokio".into()).spawn(move || running.run())?;
        all.push(reactor.clone());
        Ok(reactor)
    }

    fn run(&self) {
        let (mut woken, mut wait) = (Vec::new(), Wait::new(None));
        while !self.attachment.is_dead() {
            let found = self.collect(&mut woken);
            woken.drain(..).for_each(Waker::wake);
            if found {
                wait = Wait::new(None);
            } else {
                self.pause(&mut wait);
            }
        }
        while self.wake_all() {
            std::thread::sleep(REOPEN_TICK);
        }
    }

    /// Wakes every task after the daemon's death, so that connections fail and listeners look for a
    /// new daemon. Returns whether any session is left.
    fn wake_all(&self) -> bool {
        let mut all = REACTORS.lock();
        let waiters: Vec<_> = self.members.lock().waiters.values().cloned().collect();
        all.retain(|reactor| !waiters.is_empty() || !std::ptr::eq(&**reactor, self));
        drop(all);
        for waiters in &waiters {
            let wakers = std::mem::take(&mut *waiters.lock());
            wakers.into_iter().flatten().for_each(Waker::wake);
        }
        !waiters.is_empty()
    }

    fn collect(&self, woken: &mut Vec<Waker>) -> bool {
        let Members { set, waiters, .. } = &mut *self.members.lock();
        let count = set.collect(usize::MAX, |events, key| {
            let Some(waiters) = waiters.get(&key) else { return };
            for (wakers, wanted) in waiters.lock().iter_mut().zip([libc::EPOLLIN, libc::EPOLLOUT]) {
                if events & (wanted as u32 | ANY_END) != 0 {
                    woken.append(wakers);
                }
            }
        });
        count > 0
    }

    fn pause(&self, wait: &mut Wait) {
        let watch = |sleeper: &mut Sleeper| self.members.lock().set.watch(sleeper);
        let is_ready = || self.attachment.is_dead() || self.members.lock().set.has_events();
        // A signal only ends the sleep early.
        let _ = wait.spin_or_sleep(None, None, watch, is_ready);
    }
}
