//! Sleeping on sessions and kernel descriptors together.
//!
//! The thread borrows a bell, leaves its number on all that it waits for, looks again, and sleeps
//! in `ppoll` with the bell's socket beside the program's descriptors.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

use super::hidden_fd::{HiddenFd, Lease};
use super::thread::{self, SignalMask};
use super::{Attachment, Handle, REVIVAL_TICK};
use crate::shared::{self, MAX_BELLS};
use crate::{Errno, wake};

/// One for each application whose sockets a single call waits on.
pub const MAX_BELLS_PER_SLEEP: usize = 4;
/// How often to look when no bell can be had.
const TICK: Duration = Duration::from_millis(1);

struct Bell {
    attachment: &'static Attachment,
    index: usize,
}

impl Bell {
    fn borrow_armed(attachment: &'static Attachment) -> Option<Self> {
        let bells = &attachment.bells;
        let bell = Self { attachment, index: bells.lent.claim()? };
        if !bell.socket().is_set() {
            if thread::is_confined() {
                return None;
            }
            let (number, socket) = attachment.new_bell().ok()?;
            bells.numbers[bell.index].store(number, Relaxed);
            bells.sockets[bell.index].set(socket).ok()?;
        }
        attachment.segment.bells[bell.number()].0.arm();
        Some(bell)
    }

    fn number(&self) -> usize {
        self.attachment.bells.numbers[self.index].load(Relaxed) as usize % MAX_BELLS
    }

    fn socket(&self) -> &'static HiddenFd {
        &self.attachment.bells.sockets[self.index]
    }

    fn silence(&self) {
        // It has just been found readable, and no other thread has it.
        let heard = self.socket().get().map(|socket| rustix::io::read(socket, &mut [0; 64]));
        if !matches!(heard, Some(Ok(1..))) {
            self.attachment.mark_dead();
        }
    }
}

impl Drop for Bell {
    fn drop(&mut self) {
        if self.socket().is_set() {
            // Spares the daemon a system call for a thread that is awake.
            self.attachment.segment.bells[self.number()].0.ring();
        }
        self.attachment.bells.lent.remove(self.index);
    }
}

#[derive(Default)]
pub struct Sleeper {
    bells: [Option<Bell>; MAX_BELLS_PER_SLEEP],
    lacks_a_bell: bool,
    awaits_daemon: bool,
}

impl Sleeper {
    pub fn watch(&mut self, socket: &Handle) {
        self.enlist(socket.attachment(), &socket.slot().watchers.bells);
    }

    /// For a sleeper that is kept: its first bell's socket.
    pub(super) fn bell(&self) -> Option<Lease> {
        self.bells[0].as_ref()?.socket().get()
    }

    /// Readies that bell to ring again. Returns whether it can.
    pub(super) fn rearm(&self) -> bool {
        self.bells[0].as_ref().is_some_and(|bell| {
            let has_rung = |socket: Lease| {
                let entry = &mut [PollFd::new(&socket, PollFlags::IN)];
                rustix::event::poll(entry, Some(&super::timespec(Duration::ZERO))) == Ok(1)
            };
            if bell.socket().get().is_some_and(has_rung) {
                bell.silence();
            }
            bell.attachment.segment.bells[bell.number()].0.arm();
            !bell.attachment.is_dead()
        })
    }

    /// For something that cannot ring.
    pub(super) fn tick(&mut self) {
        self.lacks_a_bell = true;
    }

    pub(super) fn enlist(&mut self, attachment: &'static Attachment, sleepers: &shared::Bells) {
        let is_usable = |place: &&mut Option<Bell>| {
            place.as_ref().is_none_or(|bell| std::ptr::eq(bell.attachment, attachment))
        };
        self.awaits_daemon |= attachment.is_dead();
        if attachment.is_dead() || self.lacks_a_bell {
            return;
        }
        let bell = self.bells.iter_mut().find(is_usable).and_then(|place| {
            *place = place.take().or_else(|| Bell::borrow_armed(attachment));
            place.as_ref()
        });
        match bell.map(Bell::number) {
            Some(number) if sleepers.contains(number) => {}
            Some(number) => drop(sleepers.insert(number)),
            None => self.lacks_a_bell = true,
        }
    }

    /// Sleeps unless `is_ready` finds that there is no need. The last [`MAX_BELLS_PER_SLEEP`]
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
        let first = fds.len() - MAX_BELLS_PER_SLEEP;
        let bells = || self.bells.iter().flatten();
        for (entry, bell) in fds[first..].iter_mut().zip(bells()) {
            let fd = bell.socket().number();
            *entry = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
        }
        let ticks = [(self.lacks_a_bell, TICK), (self.awaits_daemon, REVIVAL_TICK)];
        let timeout = ticks.iter().filter(|it| it.0).fold(timeout, |least, it| least.min(it.1));
        thread::sleep_on_fds(&mut fds[..first + bells().count()], timeout, mask)?;
        let rung = fds[first..].iter().zip(bells()).filter(|(entry, _)| entry.revents != 0);
        rung.for_each(|(_, bell)| bell.silence());
        Ok(())
    }
}
