//! The part of the descriptor table that is read without a lock.

use std::ffi::c_int;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use fastsock_session::client::{Handle, Socket};

use crate::fd::{backing, state_cell};
use crate::vfork::is_vfork_child;

/// Linux's default `fs.nr_open`. Pages of the table cost nothing until they are touched.
pub(crate) const CAPACITY: usize = 1 << 20;
const NETLINK: *mut Handle = ptr::without_provenance_mut(1);
/// An epoll instance's entry is this plus the number of its [`StateCell`](super::state_cell::StateCell).
const FIRST_EPOLL: usize = 2;
/// The highest entry that is not a handle.
const LAST_EPOLL: usize = FIRST_EPOLL + state_cell::UNNUMBERED;

static ENTRIES: [AtomicPtr<Handle>; CAPACITY] =
    [const { AtomicPtr::new(ptr::null_mut()) }; CAPACITY];
/// One more than the highest descriptor that ever had an entry.
static END: AtomicUsize = AtomicUsize::new(0);

#[inline]
fn raw(fd: c_int) -> *mut Handle {
    ENTRIES.get(fd as usize).map_or(ptr::null_mut(), |entry| entry.load(Acquire))
}

#[inline]
pub(crate) fn has(fd: c_int) -> bool {
    !raw(fd).is_null()
}

#[inline]
pub(crate) fn is_socket(fd: c_int) -> bool {
    peek(fd).is_some()
}

#[inline]
pub(crate) fn is_epoll(fd: c_int) -> bool {
    epoll_cell(fd).is_some()
}

/// The number of the cell that has the state of the epoll instance behind `fd`.
#[inline]
pub(crate) fn epoll_cell(fd: c_int) -> Option<usize> {
    Some(raw(fd).addr().wrapping_sub(FIRST_EPOLL)).filter(|&it| it <= state_cell::UNNUMBERED)
}

#[inline]
pub(crate) fn is_netlink(fd: c_int) -> bool {
    raw(fd) == NETLINK
}

/// Where the gate's assembly finds the entries. It takes a null one for a kernel descriptor.
pub(crate) fn address() -> usize {
    ENTRIES.as_ptr() as usize
}

pub(crate) fn end() -> c_int {
    END.load(Acquire) as c_int
}

/// The handle behind `fd`, without taking a reference. The session may close at any moment.
#[inline]
pub(crate) fn peek(fd: c_int) -> Option<&'static Handle> {
    // SAFETY: all other entries are handles, which are never freed.
    Some(raw(fd))
        .filter(|entry| entry.addr() > LAST_EPOLL)
        .and_then(|entry| unsafe { entry.as_ref() })
}

#[inline(always)]
pub(crate) fn socket(fd: c_int) -> Option<Socket> {
    loop {
        let handle = peek(fd)?;
        if let Some(socket) = Socket::upgrade(handle).filter(|_| ptr::eq(raw(fd), handle)) {
            // The child of a vfork has descriptors of its own, but its parent's table.
            return (!is_vfork_child() || backing::is_ours(fd)).then_some(socket);
        }
    }
}

/// A descriptor's session, to which the caller has no reference.
#[derive(Clone, Copy)]
pub(crate) struct Peeked {
    fd: c_int,
    pub handle: &'static Handle,
}

impl Peeked {
    #[inline(always)]
    pub(crate) fn at(fd: c_int) -> Option<Self> {
        peek(fd).filter(|_| !is_vfork_child()).map(|handle| Self { fd, handle })
    }

    /// Whether the descriptor still stands for the session, so that the table has a reference.
    #[inline(always)]
    pub(crate) fn is_current(self) -> bool {
        ptr::eq(raw(self.fd), self.handle)
    }
}

pub(crate) fn sockets() -> impl Iterator<Item = (c_int, &'static Handle)> {
    (0..end()).filter_map(|fd| Some((fd, peek(fd)?)))
}

pub(crate) enum NewEntry {
    Nothing,
    Socket(Socket),
    Epoll { cell: usize },
    Netlink,
}

/// Replaces the entry for `fd`, and returns the socket that was there. The caller must hold the
/// table's lock.
#[inline]
pub(crate) fn exchange(fd: c_int, entry: NewEntry) -> Option<Socket> {
    let place = ENTRIES.get(fd as usize)?;
    let new = match entry {
        NewEntry::Nothing => ptr::null_mut(),
        NewEntry::Socket(socket) => socket.into_raw().as_ptr(),
        NewEntry::Epoll { cell } => ptr::without_provenance_mut(FIRST_EPOLL + cell),
        NewEntry::Netlink => NETLINK,
    };
    if !new.is_null() && END.load(Relaxed) <= fd as usize {
        END.store(fd as usize + 1, Release);
    }
    let old = NonNull::new(place.swap(new, AcqRel)).filter(|old| old.addr().get() > LAST_EPOLL)?;
    // SAFETY: any other entry came from `into_raw`, and has just left the table.
    Some(unsafe { Socket::from_raw(old) })
}
