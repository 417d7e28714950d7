//! Reopens dormant listeners and UDP sockets after a daemon restart.

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use fastsock_session::Errno;
use fastsock_session::client::{AttachError, Socket, daemons_lost};

use crate::fd::table::{self, Entry};
use crate::vfork::is_vfork_child;
use crate::{attach, settings, tls};

/// The value of `daemons_lost` when all dormant sockets had last been reopened.
static RECOVERED_AT: AtomicU32 = AtomicU32::new(0);
static HAS_WARNED: AtomicBool = AtomicBool::new(false);

/// Tries to reopen the dormant sockets, if there are any. The caller must hold no lock.
#[inline]
pub(crate) fn reopen_listeners() {
    if RECOVERED_AT.load(Relaxed) != daemons_lost() && !is_vfork_child() {
        reopen_all();
    }
}

/// Checks on each daemon first. This is for a process that may not have noticed a death, such as a
/// server's master process.
pub(crate) fn check_and_reopen() {
    if !is_vfork_child() {
        attach::attachments().all.iter().for_each(|attachment| _ = attachment.has_died());
        reopen_listeners();
    }
}

#[cold]
fn reopen_all() {
    let (mut attachments, lost, mut is_complete) = (attach::attachments(), daemons_lost(), true);
    for (fd, _) in table::sockets() {
        let Some(old) = table::socket(fd).filter(|socket| socket.is_dormant()) else { continue };
        let outcome = match attachments.successor_of(old.attachment()) {
            // `ECONNRESET` comes from the old daemon, which has not finished exiting.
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
        RECOVERED_AT.store(lost, Relaxed);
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
