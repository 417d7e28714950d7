//! Sleeping on sessions and kernel descriptors together.
//!
//! The thread borrows a wake socket and records its number on everything that it waits for. It then
//! checks once more, and sleeps in `ppoll` on the wake socket and the program's descriptors.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

use super::hidden_fd::{HiddenFd, Lease};
use super::thread::{self, SignalMask};
use super::{Attachment, Handle, REOPEN_TICK};
use crate::shared::{self, MAX_WAKE_SOCKETS};
use crate::{Errno, wake};

/// The most wake sockets that one sleep can use. It needs one for each application whose sockets it
/// waits on.
pub const WAKE_SOCKETS_PER_SLEEP: usize = 4;
/// How often to poll when no wake socket is available.
const TICK: Duration = Duration::from_millis(1);

/// One of the process's wake sockets, borrowed by this thread until it is dropped.
struct WakeSocket {
    attachment: &'static Attachment,
    index: usize,
}

impl WakeSocket {
    fn borrow_armed(attachment: &'static Attachment) -> Option<Self> {
        let wake_sockets = &attachment.wake_sockets;
        let wake_socket = Self { attachment, index: wake_sockets.in_use.claim()? };
        if !wake_socket.socket().is_set() {
            if thread::has_seccomp_filter() {
                return None;
            }
            let (number, socket) = attachment.new_wake_socket().ok()?;
            wake_sockets.numbers[wake_socket.index].store(number, Relaxed);
            wake_sockets.sockets[wake_socket.index].set(socket).ok()?;
        }
        attachment.segment.wake_sockets[wake_socket.number()].0.arm();
        Some(wake_socket)
    }

    fn number(&self) -> usize {
        self.attachment.wake_sockets.numbers[self.index].load(Relaxed) as usize % MAX_WAKE_SOCKETS
    }

    fn socket(&self) -> &'static HiddenFd {
        &self.attachment.wake_sockets.sockets[self.index]
    }

    fn drain(&self) {
        // This read cannot block: the socket has just polled readable, and no other thread is using
        // it.
        let read = self.socket().get().map(|socket| rustix::io::read(socket, &mut [0; 64]));
        if !matches!(read, Some(Ok(1..))) {
            self.attachment.mark_dead();
        }
    }
}

impl Drop for WakeSocket {
    fn drop(&mut self) {
        if self.socket().is_set() {
            // Disarm the flag, so that the daemon makes no system call to wake a thread that is
            // already awake.
            self.attachment.segment.wake_sockets[self.number()].0.ring();
        }
        self.attachment.wake_sockets.in_use.remove(self.index);
    }
}

#[derive(Default)]
pub struct Sleeper {
    wake_sockets: [Option<WakeSocket>; WAKE_SOCKETS_PER_SLEEP],
    lacks_wake_socket: bool,
    awaits_daemon: bool,
}

impl Sleeper {
    pub fn watch(&mut self, socket: &Handle) {
        self.register(socket.attachment(), &socket.slot().watchers.wake_sockets);
    }

    /// Makes the sleep end after [`REOPEN_TICK`], so that the caller can look for a new daemon.
    pub fn await_daemon(&mut self) {
        self.awaits_daemon = true;
    }

    /// The first wake socket, for a sleeper that is kept between waits.
    pub(super) fn wake_socket(&self) -> Option<Lease> {
        self.wake_sockets[0].as_ref()?.socket().get()
    }

    /// Drains and rearms the first wake socket. Returns whether the daemon can still signal it.
    pub(super) fn rearm(&self) -> bool {
        self.wake_sockets[0].as_ref().is_some_and(|wake_socket| {
            let is_readable = |socket: Lease| {
                let entry = &mut [PollFd::new(&socket, PollFlags::IN)];
                rustix::event::poll(entry, Some(&super::timespec(Duration::ZERO))) == Ok(1)
            };
            if wake_socket.socket().get().is_some_and(is_readable) {
                wake_socket.drain();
            }
            wake_socket.attachment.segment.wake_sockets[wake_socket.number()].0.arm();
            !wake_socket.attachment.is_dead()
        })
    }

    /// Makes the sleep end after [`TICK`], because something that it waits for cannot wake it.
    pub(super) fn poll_periodically(&mut self) {
        self.lacks_wake_socket = true;
    }

    /// Adds this thread's wake socket to `sleepers`, the set that the stack signals on a change.
    pub(super) fn register(
        &mut self,
        attachment: &'static Attachment,
        sleepers: &shared::WakeSockets,
    ) {
        let is_usable = |place: &&mut Option<WakeSocket>| {
            place
                .as_ref()
                .is_none_or(|wake_socket| std::ptr::eq(wake_socket.attachment, attachment))
        };
        self.awaits_daemon |= attachment.is_dead();
        if attachment.is_dead() || self.lacks_wake_socket {
            return;
        }
        let wake_socket = self.wake_sockets.iter_mut().find(is_usable).and_then(|place| {
            *place = place.take().or_else(|| WakeSocket::borrow_armed(attachment));
            place.as_ref()
        });
        match wake_socket.map(WakeSocket::number) {
            Some(number) if sleepers.contains(number) => {}
            Some(number) => drop(sleepers.insert(number)),
            None => self.lacks_wake_socket = true,
        }
    }

    /// Sleeps, unless a last call to `is_ready` returns true. The last [`WAKE_SOCKETS_PER_SLEEP`]
    /// entries of `fds` are reserved for the wake sockets.
    pub fn sleep(
        self,
        is_ready: impl FnOnce() -> bool,
        fds: &mut [libc::pollfd],
        timeout: Duration,
        mask: Option<SignalMask>,
    ) -> Result<(), Errno> {
        wake::barrier();
        if is_ready() {
            return Ok(());
        }
        let first = fds.len() - WAKE_SOCKETS_PER_SLEEP;
        let wake_sockets = || self.wake_sockets.iter().flatten();
        for (entry, wake_socket) in fds[first..].iter_mut().zip(wake_sockets()) {
            let fd = wake_socket.socket().number();
            *entry = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
        }
        let ticks = [(self.lacks_wake_socket, TICK), (self.awaits_daemon, REOPEN_TICK)];
        let timeout = ticks.iter().filter(|it| it.0).fold(timeout, |least, it| least.min(it.1));
        thread::sleep_on_fds(&mut fds[..first + wake_sockets().count()], timeout, mask)?;
        let readable =
            fds[first..].iter().zip(wake_sockets()).filter(|(entry, _)| entry.revents != 0);
        readable.for_each(|(_, wake_socket)| wake_socket.drain());
        Ok(())
    }
}
