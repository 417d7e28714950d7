//! Sleeping on sessions, and perhaps on kernel descriptors too.
//!
//! The thread borrows a waiter and records its number on everything that it waits for. It then checks
//! once more, and sleeps: on the waiter's futex, or in `ppoll` on its wake socket and the program's
//! descriptors.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

use super::thread::{self, SignalMask};
use super::waiters::Entry;
use super::{Attachment, Handle, REOPEN_TICK};
use crate::control::{self, FullTable, Request, RequestKind};
use crate::hidden_fd::Lease;
use crate::shared::{self, SharedEventSet};
use crate::{Errno, wake};

/// The most wake sockets that one sleep can use. It needs one for each application whose sockets it
/// waits on.
pub const WAKE_SOCKETS_PER_SLEEP: usize = 4;
/// How often to poll when no waiter or wake socket is available.
const TICK: Duration = Duration::from_millis(10);

/// One of the process's waiters, borrowed by this thread until it is dropped.
struct Waiter {
    attachment: &'static Attachment,
    index: usize,
    entry: &'static Entry,
    number: usize,
    shared: &'static shared::Waiter,
    /// The value of the flag until the daemon disarms it.
    armed: u32,
}

impl Waiter {
    fn borrow_armed(attachment: &'static Attachment, takes_from: u32) -> Option<Self> {
        let (index, entry) = attachment.waiters.borrow()?;
        let number = entry.number.load(Relaxed).checked_sub(1).map(|number| number as usize);
        let number = number.or_else(|| Self::claim(attachment, entry));
        let Some((number, shared)) =
            number.zip(number.and_then(|it| attachment.segment.waiter(it)))
        else {
            attachment.waiters.give_back(index);
            return None;
        };
        shared.uses_socket.store(0, Relaxed);
        shared.takes_from.store(takes_from, Relaxed);
        Some(Self { attachment, index, entry, number, shared, armed: shared.flag.arm() })
    }

    #[cold]
    fn claim(attachment: &Attachment, entry: &Entry) -> Option<usize> {
        let number = attachment.waiters.unless_refused(|| {
            let number = attachment.segment.waiter_claims.claim(attachment.me());
            number.or_else(|| {
                attachment.report_full(FullTable::Waiters);
                None
            })
        })?;
        entry.number.store(number as u32 + 1, Relaxed);
        Some(number)
    }

    /// Has the daemon signal the wake socket from now on. Returns whether there is one.
    fn use_socket(&self) -> bool {
        let is_open = self.entry.socket.is_set()
            || self.attachment.waiters.unless_refused(|| self.open_socket().ok()).is_some();
        self.shared.uses_socket.store(is_open.into(), SeqCst);
        is_open
    }

    /// The daemon signals a wake socket as soon as it gets it, so nothing is lost by not waiting.
    #[cold]
    fn open_socket(&self) -> Result<(), Errno> {
        let (ours, daemons_end) = control::pair()?;
        let mut request = Request::new(RequestKind::WakeSocket);
        request.slot = self.number as u32;
        self.attachment.control.tell(&request, &[daemons_end.as_fd()])?;
        self.entry.socket.set(ours)
    }

    fn is_armed(&self) -> bool {
        self.shared.flag.word().load(SeqCst) == self.armed
    }

    fn drain(&self) {
        // This read cannot block: the socket has just polled readable, and no other thread is using
        // it.
        let read = self.entry.socket.get().map(|socket| rustix::io::read(socket, &mut [0; 64]));
        if !matches!(read, Some(Ok(1..))) && !self.attachment.has_hung_up() {
            // The daemon had no descriptor to spare for it.
            self.entry.socket.close();
            self.attachment.waiters.note_refusal();
        }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        // Disarm the flag, so that the daemon makes no system call to wake a thread that is already
        // awake.
        if !self.shared.flag.ring() {
            self.attachment.note_wake_up();
        }
        self.attachment.waiters.give_back(self.index);
    }
}

impl Attachment {
    /// Opens one thread's wake socket before it is needed.
    pub(super) fn open_wake_socket(&'static self) {
        if !self.is_dead() {
            Waiter::borrow_armed(self, 0).inspect(|waiter| _ = waiter.use_socket());
        }
    }
}

#[derive(Default)]
pub struct Sleeper {
    waiters: [Option<Waiter>; WAKE_SOCKETS_PER_SLEEP],
    must_poll: bool,
    awaits_daemon: bool,
    limit: Option<Duration>,
}

impl Sleeper {
    /// Ends the sleep after `limit` at the latest.
    pub fn wake_within(&mut self, limit: Duration) {
        self.limit = Some(limit);
    }

    pub fn watch(&mut self, socket: &Handle) {
        self.watch_as(socket, 0);
    }

    /// Like `watch`, for a thread that waits only to take one connection or datagram from `socket`.
    /// Of many such threads, each arrival wakes one.
    pub fn watch_to_take(&mut self, socket: &Handle) {
        self.watch_as(socket, socket.id().index() as u32 + 1);
    }

    fn watch_as(&mut self, socket: &Handle, takes_from: u32) {
        let attachment = socket.attachment();
        let waiters = attachment.segment.waiters_of(socket.id());
        self.register(attachment, takes_from, |number| waiters.insert_if_absent(number));
    }

    pub(super) fn watch_set(&mut self, attachment: &'static Attachment, set: &SharedEventSet) {
        self.register(attachment, 0, |number| set.sleepers().insert_if_absent(number));
    }

    /// Makes the sleep end after [`REOPEN_TICK`], so that the caller can look for a new daemon.
    pub fn await_daemon(&mut self) {
        self.awaits_daemon = true;
    }

    /// The first wake socket, for a sleeper that is kept between waits.
    pub(super) fn wake_socket(&self) -> Option<Lease> {
        self.waiters[0].as_ref().filter(|waiter| waiter.use_socket())?.entry.socket.get()
    }

    /// Drains and rearms the first wake socket. Returns whether the daemon can still signal it.
    pub(super) fn rearm(&self) -> bool {
        self.waiters[0].as_ref().is_some_and(|waiter| {
            let is_readable = |socket: Lease| {
                let entry = &mut [PollFd::new(&socket, PollFlags::IN)];
                rustix::event::poll(entry, Some(&super::timespec(Duration::ZERO))) == Ok(1)
            };
            if waiter.entry.socket.get().is_some_and(is_readable) {
                waiter.drain();
            }
            waiter.shared.flag.arm();
            !waiter.attachment.is_dead() && waiter.entry.socket.is_set()
        })
    }

    /// Makes the sleep end after [`TICK`], because something that it waits for cannot wake it.
    pub(super) fn poll_periodically(&mut self) {
        self.must_poll = true;
    }

    /// Has `insert` add this thread's waiter to a set that the stack signals on a change.
    fn register(
        &mut self,
        attachment: &'static Attachment,
        takes_from: u32,
        insert: impl FnOnce(usize) -> Option<()>,
    ) {
        let is_usable = |place: &&mut Option<Waiter>| {
            place.as_ref().is_none_or(|waiter| std::ptr::eq(waiter.attachment, attachment))
        };
        self.awaits_daemon |= attachment.is_dead();
        if attachment.is_dead() || self.must_poll {
            return;
        }
        let waiter = self.waiters.iter_mut().find(is_usable).and_then(|place| {
            *place = place.take().or_else(|| Waiter::borrow_armed(attachment, takes_from));
            place.as_ref()
        });
        self.must_poll = waiter.and_then(|waiter| insert(waiter.number)).is_none();
    }

    /// Sleeps, unless a last call to `is_ready` returns true. The last [`WAKE_SOCKETS_PER_SLEEP`]
    /// entries of `fds` are reserved for the wake sockets.
    pub fn sleep(
        mut self,
        is_ready: impl FnOnce() -> bool,
        fds: &mut [libc::pollfd],
        timeout: Duration,
        mask: Option<SignalMask>,
    ) -> Result<(), Errno> {
        let first = fds.len() - WAKE_SOCKETS_PER_SLEEP;
        let uses_futex = first == 0 && mask.is_none() && self.waiters[1].is_none();
        for waiter in self.waiters.iter().flatten().filter(|_| !uses_futex) {
            self.must_poll |= !waiter.use_socket();
        }
        wake::barrier();
        let waiters = || self.waiters.iter().flatten();
        if is_ready() || !waiters().all(Waiter::is_armed) {
            return Ok(());
        }
        let timeout = self.limit.map_or(timeout, |limit| timeout.min(limit));
        let ticks = [(self.must_poll, TICK), (self.awaits_daemon, REOPEN_TICK)];
        let timeout = ticks.iter().filter(|it| it.0).fold(timeout, |least, it| least.min(it.1));
        if let Some(waiter) = waiters().next().filter(|_| uses_futex) {
            return waiter.attachment.sleep_on(waiter.shared.flag.word(), waiter.armed, timeout);
        }
        for (entry, waiter) in fds[first..].iter_mut().zip(waiters()) {
            let fd = waiter.entry.socket.number();
            *entry = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
        }
        thread::sleep_on_fds(&mut fds[..first + waiters().count()], timeout, mask)?;
        let readable = fds[first..].iter().zip(waiters()).filter(|(entry, _)| entry.revents != 0);
        readable.for_each(|(_, waiter)| waiter.drain());
        Ok(())
    }
}
