//! Sleeping on sessions and kernel descriptors together.
//!
//! The thread borrows a bell, leaves its number on all that it waits for, looks again, and sleeps
//! in `ppoll` with the bell's socket beside the program's descriptors.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

use super::hidden_fd::{HiddenFd, Lease};
use super::thread::{self, SignalMask};
use super::{Attachment, Handle, REOPEN_TICK};
use crate::shared::{self, MAX_WAKE_SOCKETS};
use crate::{Errno, wake};

/// One for each application whose sockets a single call waits on.
pub const WAKE_SOCKETS_PER_SLEEP: usize = 4;
/// How often to look when no bell can be had.
const TICK: Duration = Duration::from_millis(1);

struct WakeSocket {
    attachment: &'static Attachment,
    index: usize,
}

impl WakeSocket {
    fn borrow_armed(attachment: &'static Attachment) -> Option<Self> {
        let wake_sockets = &attachment.wake_sockets;
        let wake_socket = Self { attachment, index: wake_sockets.lent.claim()? };
        if !wake_socket.socket().is_set() {
            if thread::is_confined() {
                return None;
            }
            let (number, socket) = attachment.new_bell().ok()?;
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

    fn silence(&self) {
        // It has just been found readable, and no other thread has it.
        let heard = self.socket().get().map(|socket| rustix::io::read(socket, &mut [0; 64]));
        if !matches!(heard, Some(Ok(1..))) {
            self.attachment.mark_dead();
        }
    }
}

impl Drop for WakeSocket {
    fn drop(&mut self) {
        if self.socket().is_set() {
            // Spares the daemon a system call for a thread that is awake.
            self.attachment.segment.wake_sockets[self.number()].0.ring();
        }
        self.attachment.wake_sockets.lent.remove(self.index);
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
        self.enlist(socket.attachment(), &socket.slot().watchers.wake_sockets);
    }

    /// For a sleeper that is kept: its first bell's socket.
    pub(super) fn wake_socket(&self) -> Option<Lease> {
        self.wake_sockets[0].as_ref()?.socket().get()
    }

    /// Readies that bell to ring again. Returns whether it can.
    pub(super) fn rearm(&self) -> bool {
        self.wake_sockets[0].as_ref().is_some_and(|wake_socket| {
            let has_rung = |socket: Lease| {
                let entry = &mut [PollFd::new(&socket, PollFlags::IN)];
                rustix::event::poll(entry, Some(&super::timespec(Duration::ZERO))) == Ok(1)
            };
            if wake_socket.socket().get().is_some_and(has_rung) {
                wake_socket.silence();
            }
            wake_socket.attachment.segment.wake_sockets[wake_socket.number()].0.arm();
            !wake_socket.attachment.is_dead()
        })
    }

    /// For something that cannot ring.
    pub(super) fn tick(&mut self) {
        self.lacks_wake_socket = true;
    }

    pub(super) fn enlist(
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

    /// Sleeps unless `is_ready` finds that there is no need. The last [`WAKE_SOCKETS_PER_SLEEP`]
    /// entries of `fds` are for the sleeper's own use.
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
        let rung = fds[first..].iter().zip(wake_sockets()).filter(|(entry, _)| entry.revents != 0);
        rung.for_each(|(_, wake_socket)| wake_socket.silence());
        Ok(())
    }
}
