//! The wait loop of `poll` and `select`, and of blocking calls that involve a kernel descriptor.

use std::ffi::{c_int, c_short};
use std::time::Duration;

use fastsock_session::Errno;
use fastsock_session::client::thread::{self, SignalMask};
use fastsock_session::client::{CallError, Sleeper, WAKE_SOCKETS_PER_SLEEP, Wait};
use fastsock_session::shared::Opt;
use libc::{POLLERR, POLLHUP, POLLIN, POLLNVAL, POLLOUT, POLLRDNORM, pollfd};
use smallvec::SmallVec;

use crate::abi::raw_syscall::system_call;
use crate::fd::epoll::SleepGuard;
use crate::fd::table;
use crate::interfaces::netlink;
use crate::restart;

const UNUSED: pollfd = pollfd { fd: -1, events: 0, revents: 0 };
const READABLE: c_short = POLLIN | POLLRDNORM;

/// Up to this many entries, a wait allocates nothing and so is safe in a signal handler.
pub(crate) type Entries = SmallVec<[pollfd; 64]>;
pub(super) type SleepGuards = SmallVec<[SleepGuard; 2]>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Style {
    Poll,
    /// Errors and hang-ups are reported only for a descriptor that is in a set to which they apply.
    Select,
    /// Like `Poll`, for a call that will then take one connection or datagram.
    Take,
}

impl Style {
    fn relevant(self, events: c_short) -> c_short {
        let only_if = |asked: c_short, then| {
            if self != Self::Select || events & asked != 0 { then } else { 0 }
        };
        events | POLLNVAL | only_if(POLLIN, POLLHUP) | only_if(POLLIN | POLLOUT, POLLERR)
    }
}

/// Fails with `EINTR` if a signal has been deferred. signal(7): these waits are never restarted.
pub(super) fn check_signals() -> Result<(), Errno> {
    thread::check_signals().map_err(|_| Errno::INTR)
}

/// Polls kernel descriptors without waiting. A pending signal that `mask` allows is delivered.
fn poll_kernel_now(entries: &mut [pollfd], mask: Option<&SignalMask>) -> Result<usize, Errno> {
    let (mut zero, mask) = ([0i64; 2], mask.map_or(0, |mask| std::ptr::from_ref(mask) as usize));
    let arguments = [entries.as_mut_ptr() as usize, entries.len(), &raw mut zero as usize, mask, 8];
    // SAFETY: the entries, the timeout and the mask outlive the call.
    unsafe { system_call(libc::SYS_ppoll, arguments) }
}

/// Sets `revents` from sessions alone, and returns whether any is ready.
fn scan(entries: &mut [pollfd], style: Style) -> bool {
    let mut any = 0;
    for entry in entries {
        let ready = match table::peek(entry.fd) {
            Some(socket) => socket.readiness(entry.events as u16 as u32) as c_short,
            None if table::epoll(entry.fd).is_some_and(|epoll| epoll.has_session_events()) => {
                READABLE
            }
            None => 0,
        };
        entry.revents = ready & style.relevant(entry.events);
        any |= entry.revents;
    }
    any != 0
}

/// The entries that the kernel must poll, and the index of each in `entries`.
fn kernel_part(entries: &[pollfd]) -> (Entries, SmallVec<[u32; 64]>) {
    let for_kernel = |entry: &pollfd| match table::peek(entry.fd) {
        Some(socket) => {
            let (fd, events) =
                (socket.kernel_half().number(), entry.events & (READABLE | libc::POLLPRI));
            (fd >= 0 && events != 0).then_some(pollfd { fd, events, revents: 0 })
        }
        None => (entry.fd >= 0).then_some(*entry),
    };
    entries.iter().zip(0..).filter_map(|(entry, index)| Some((for_kernel(entry)?, index))).unzip()
}

/// Returns how many entries are ready.
pub(crate) fn poll(
    entries: &mut [pollfd],
    wait: &mut Wait,
    mask: Option<SignalMask>,
    style: Style,
) -> Result<usize, Errno> {
    let (mut kernel, mut origins) = kernel_part(entries);
    loop {
        restart::reopen_listeners();
        let is_ready = scan(entries, style);
        let mask_now = mask.as_ref().filter(|_| !is_ready);
        if !origins.is_empty() || mask_now.is_some() {
            match poll_kernel_now(&mut kernel[..origins.len()], mask_now) {
                Err(Errno::INTR) if mask_now.is_none() => {}
                polled => drop(polled?),
            }
        }
        for (asked, &origin) in kernel.iter_mut().zip(&origins) {
            let entry = &mut entries[origin as usize];
            entry.revents |= asked.revents & style.relevant(entry.events);
            if asked.revents != 0 && entry.revents == 0 {
                // A hang-up that `select` ignores would end every sleep at once.
                *asked = UNUSED;
            }
        }
        let ready = entries.iter().filter(|entry| entry.revents != 0).count();
        if ready > 0 {
            return Ok(ready);
        }
        check_signals()?;
        if wait.remaining().is_zero() {
            let mut sockets = entries.iter().filter_map(|entry| table::peek(entry.fd));
            if sockets.any(|socket| socket.attachment().has_died()) && scan(entries, style) {
                continue;
            }
            return Ok(0);
        }
        if !wait.spin() {
            let (mut sleeper, mut guards) = (Sleeper::default(), SleepGuards::new());
            netlink::before_sleep(&mut sleeper);
            for entry in &*entries {
                let watch =
                    if style == Style::Take { Sleeper::watch_to_take } else { Sleeper::watch };
                table::peek(entry.fd).inspect(|socket| watch(&mut sleeper, socket));
                table::epoll(entry.fd).inspect(|epoll| epoll.watch(&mut sleeper, &mut guards));
            }
            kernel.resize(origins.len() + WAKE_SOCKETS_PER_SLEEP, UNUSED);
            // Another thread may add, move or close a socket's kernel half at any time.
            let is_ready = || scan(entries, style) || kernel_part(entries).1 != origins;
            sleeper.sleep(is_ready, &mut kernel, wait.remaining(), mask)?;
            (kernel, origins) = kernel_part(entries);
        }
    }
}

/// Repeats `attempt` while it gives `EAGAIN`, waiting for `events` on `fd` as a blocking read or
/// write would. `timeout` is the socket option that bounds it.
pub(crate) fn retry_blocking<T>(
    fd: c_int,
    events: c_short,
    may_wait: bool,
    timeout: Opt,
    mut attempt: impl FnMut() -> Result<T, CallError>,
) -> Result<T, CallError> {
    let style = if timeout == Opt::ReceiveTimeout { Style::Take } else { Style::Poll };
    let timeout: Option<Duration> = table::peek(fd).and_then(|socket| socket.timeout(timeout));
    let (mut wait, mut lead) = (Wait::new(timeout), None);
    loop {
        match attempt() {
            Err(CallError::AGAIN) if may_wait => {}
            done => return done,
        }
        let entry = &mut [pollfd { fd, events, revents: 0 }];
        let turnstile = table::peek(fd).filter(|_| style == Style::Take).map(|it| &it.turnstile);
        lead = lead.or_else(|| turnstile?.try_lead());
        let polled = match turnstile.filter(|_| lead.is_none()) {
            Some(_) if wait.remaining().is_zero() => Ok(0),
            Some(turnstile) => {
                turnstile.follow(wait.remaining()).map(|taken| lead = taken).map(|()| 1)
            }
            None => poll(entry, &mut wait, None, style),
        };
        match polled {
            Ok(0) => return Err(CallError::AGAIN),
            Ok(_) if entry[0].revents & POLLNVAL != 0 => return Err(Errno::BADF.into()),
            Err(Errno::INTR) if timeout.is_none() => thread::check_signals()?,
            polled => drop(polled?),
        }
    }
}
