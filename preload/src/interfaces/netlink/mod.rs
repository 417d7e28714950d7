//! `NETLINK_ROUTE` sockets. Each stays the kernel's, and the shim edits what the program receives.
//!
//! The datagram that is being edited stays at the head of the kernel's queue until the program has
//! had all that takes its place. So the socket is readable exactly when it should be, and `poll` and
//! epoll need no help.

mod outbox;
pub(crate) mod real;
mod socket;
mod stack;
mod subscription;

use std::ffi::c_int;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fastsock_session::client::{self, Sleeper};
use fastsock_session::seccomp;
use rustix::net::netlink::SocketAddrNetlink;
use rustix::time::{ClockId, clock_gettime};

pub(crate) use self::socket::Netlink;
pub(crate) use self::subscription::has_subscriptions;
use super::is_confined;
use super::network::{Cache, with_cache};
use crate::abi::raw_syscall::borrow_fd;
use crate::fd::table::{self, Table};
use crate::vfork::is_vfork_child;

/// Runs `work` on the state of `fd`, after bringing its subscription up to date. Returns `None` if
/// the call must go to the kernel untouched.
fn with_socket<T>(fd: c_int, work: impl FnOnce(&mut Netlink, &mut Cache) -> T) -> Option<T> {
    if is_confined() || is_vfork_child() {
        return None;
    }
    with_cache(|cache| {
        let shared = table::lock().netlink(fd)?;
        let Ok(address) =
            rustix::net::getsockname(borrow_fd(fd)).and_then(SocketAddrNetlink::try_from)
        else {
            // The socket has been closed without going through the shim.
            let _stale = table::lock().set(fd, None);
            return None;
        };
        let mut socket = client::lock(&shared);
        socket.follow_groups(borrow_fd(fd), address, cache);
        Some(work(&mut socket, cache))
    })
}

/// Tells subscribers of a daemon that has started. The caller must hold no lock.
pub(crate) fn renew_subscriptions() {
    if !has_subscriptions() {
        return;
    }
    let descriptors: Vec<_> = table::lock().netlinks().map(|(fd, _)| fd).collect();
    descriptors.into_iter().for_each(|fd| _ = with_socket(fd, |_, _| ()));
}

/// A new daemon cannot wake a subscriber, so the subscriber looks for one each second. The caller must
/// hold no lock.
#[inline]
pub(crate) fn before_sleep(sleeper: &mut Sleeper) {
    static RENEWED_AT: AtomicI64 = AtomicI64::new(0);
    if !has_subscriptions() || seccomp::has_filter() {
        return;
    }
    let now = clock_gettime(ClockId::Monotonic).tv_sec;
    if RENEWED_AT.swap(now, Relaxed) != now {
        renew_subscriptions();
    }
    sleeper.wake_within(Duration::from_secs(1));
}

/// A subscription lasts only as long as its process, so the child of a fork needs its own.
pub(crate) fn subscribe_child(table: &Table) {
    table.netlinks().for_each(|(fd, socket)| client::lock(socket).subscribe_child(borrow_fd(fd)));
}
