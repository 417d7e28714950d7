//! Putting dormant listeners on the daemon that follows theirs.

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use fastsock_session::Errno;
use fastsock_session::client::{AttachError, Socket, daemons_lost};

use crate::fd::table::{self, Entry};
use crate::vfork::is_vfork_child;
use crate::{attach, settings, tls};

/// The count of lost daemons as of which no socket is dormant.
static MADE_GOOD: AtomicU32 = AtomicU32::new(0);
static HAS_WARNED: AtomicBool = AtomicBool::new(false);

/// Not to be called with a lock held.
#[inline]
pub fn reopen_listeners() {
    if MADE_GOOD.load(Relaxed) != daemons_lost() && !is_vfork_child() {
        revive_all();
    }
}

/// For a process that has not looked at its daemon lately, such as a server's master.
pub fn check_and_revive() {
    if !is_vfork_child() {
        attach::attachments().all.iter().for_each(|attachment| _ = attachment.has_died());
        reopen_listeners();
    }
}

#[cold]
fn revive_all() {
    let (mut attachments, lost, mut is_complete) = (attach::attachments(), daemons_lost(), true);
    for (fd, _) in table::sockets() {
        let Some(old) = table::socket(fd).filter(|socket| socket.is_dormant()) else { continue };
        let outcome = match attachments.successor_of(old.attachment()) {
            // The second is the old one, not quite gone.
            Err(AttachError::NoDaemon(_) | AttachError::Failed(Errno::CONNRESET)) => return,
            Err(error) => Err(error.to_string()),
            Ok(successor) => old.reopen(successor, tls::before_listen).map_err(|it| it.to_string()),
        };
        is_complete &= outcome.is_ok();
        match outcome {
            Ok(new) => replace(&old, &new),
            Err(_) if HAS_WARNED.swap(true, Relaxed) => {}
            Err(cause) => settings::warn(format_args!("socket {fd} is not back yet: {cause}")),
        }
    }
    if is_complete {
        MADE_GOOD.store(lost, Relaxed);
        HAS_WARNED.store(false, Relaxed);
    }
}

fn replace(old: &Socket, new: &Socket) {
    let mut table = table::lock();
    if !new.kernel_half().is_set() {
        new.kernel_half().take_from(old.kernel_half());
    }
    for (fd, _) in table::sockets().filter(|(_, handle)| ptr::eq(*handle, old.handle())) {
        table.set(fd, Some(Entry::Socket(new.clone())));
    }
    table.epolls().iter().for_each(|(fd, epoll)| epoll.carry_over(*fd, old, new));
}
