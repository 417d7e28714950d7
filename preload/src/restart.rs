//! Reopens dormant listeners and UDP sockets when a daemon starts.

use std::os::fd::AsFd;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use fastsock_session::Errno;
use fastsock_session::client::{AttachError, REOPEN_TICK, Socket, daemons_lost};

use crate::fd::placeholder;
use crate::fd::table::{self, Entry};
use crate::vfork::is_vfork_child;
use crate::{attach, settings, tls};

/// The value of `daemons_lost` when all dormant sockets had last been reopened.
static RECOVERED_AT: AtomicU32 = AtomicU32::new(0);
static HAS_WARNED: AtomicBool = AtomicBool::new(false);
/// The half of a [`REOPEN_TICK`] in which reopening was last tried.
static TRIED_AT: AtomicU64 = AtomicU64::new(0);

/// Tries to reopen the dormant sockets, if there are any. The caller must hold no lock.
#[inline]
pub(crate) fn reopen_listeners() {
    if RECOVERED_AT.load(Relaxed) != daemons_lost() && !is_vfork_child() && is_due() {
        reopen_all();
        crate::interfaces::netlink::renew_subscriptions();
    }
}

/// A server that is busy with its kernel halves must not look for a daemon at every event.
#[cold]
fn is_due() -> bool {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    let now = Duration::try_from(now).unwrap_or_default();
    let period = now.div_duration_f64(REOPEN_TICK / 2) as u64;
    TRIED_AT.swap(period, Relaxed) != period
}

/// Checks on each daemon first. This is for a process that may not have noticed a death, such as a
/// server's master process.
pub(crate) fn check_and_reopen() {
    if !is_vfork_child() {
        attach::attachments().all.iter().for_each(|attachment| _ = attachment.has_died());
        TRIED_AT.store(0, Relaxed);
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
    let template = old.attachment().is_offline().then(placeholder::template).and_then(Result::ok);
    let mut table = table::lock();
    if !new.kernel_half().is_set() {
        new.kernel_half().take_from(old.kernel_half());
        new.is_half_nonblocking.store(old.is_half_nonblocking.load(Relaxed), Relaxed);
    }
    for (fd, _) in table::sockets().filter(|(_, handle)| ptr::eq(*handle, old.handle())) {
        // An early server's descriptor is still its kernel socket.
        template.iter().for_each(|template| _ = placeholder::replace(fd, template.as_fd()));
        table.set(fd, Some(Entry::Socket(new.clone())));
    }
    table.epolls().iter().for_each(|(fd, epoll)| epoll.carry_over(*fd, old, new));
}
