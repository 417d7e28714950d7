//! Which descriptors stand for sessions or epoll instances.
//!
//! Looking takes no lock. Changes take one, so that a fork sees the table, the kernel's
//! descriptors and the process's holds agree.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard};

use fastsock_session::client::{self, Handle, Socket};

use crate::calls::fork::is_vfork_child;
use crate::epoll::Epoll;
use crate::placeholder;

/// Linux's default `fs.nr_open`. Pages of the table cost nothing until they are touched.
pub const CAPACITY: usize = 1 << 20;
const EPOLL: *mut Handle = ptr::dangling_mut();

static ENTRIES: [AtomicPtr<Handle>; CAPACITY] =
    [const { AtomicPtr::new(ptr::null_mut()) }; CAPACITY];
/// One more than the highest descriptor that ever had an entry.
static END: AtomicUsize = AtomicUsize::new(0);
static TABLE: Mutex<Table> = Mutex::new(Table { epolls: BTreeMap::new() });

#[derive(Clone)]
pub enum Entry {
    Socket(Socket),
    Epoll(Arc<Epoll>),
}

#[inline]
fn raw(fd: c_int) -> *mut Handle {
    ENTRIES.get(fd as usize).map_or(ptr::null_mut(), |entry| entry.load(Acquire))
}

#[inline]
pub fn has(fd: c_int) -> bool {
    !raw(fd).is_null()
}

#[inline]
pub fn is_socket(fd: c_int) -> bool {
    peek(fd).is_some()
}

#[inline]
pub fn is_epoll(fd: c_int) -> bool {
    raw(fd) == EPOLL
}

pub fn end() -> c_int {
    END.load(Acquire) as c_int
}

/// For looking only: the session may close at any moment.
#[inline]
pub fn peek(fd: c_int) -> Option<&'static Handle> {
    // SAFETY: all other entries are handles, which are never freed.
    Some(raw(fd)).filter(|&entry| entry != EPOLL).and_then(|entry| unsafe { entry.as_ref() })
}

#[inline]
pub fn socket(fd: c_int) -> Option<Socket> {
    loop {
        let handle = peek(fd)?;
        if let Some(socket) = Socket::upgrade(handle).filter(|_| ptr::eq(raw(fd), handle)) {
            // The child of a vfork has descriptors of its own, but its parent's table.
            return (!is_vfork_child() || placeholder::is_ours(fd)).then_some(socket);
        }
    }
}

pub fn sockets() -> impl Iterator<Item = (c_int, &'static Handle)> {
    (0..end()).filter_map(|fd| Some((fd, peek(fd)?)))
}

pub fn epoll(fd: c_int) -> Option<Arc<Epoll>> {
    if is_epoll(fd) { lock().epolls.get(&fd).cloned() } else { None }
}

pub fn lock() -> MutexGuard<'static, Table> {
    client::lock(&TABLE)
}

pub struct Table {
    epolls: BTreeMap<c_int, Arc<Epoll>>,
}

impl Table {
    pub fn get(&self, fd: c_int) -> Option<Entry> {
        socket(fd).map(Entry::Socket).or_else(|| self.epolls.get(&fd).cloned().map(Entry::Epoll))
    }

    /// Returns what was there, which is best dropped after the lock.
    pub fn set(&mut self, fd: c_int, entry: Option<Entry>) -> Option<Entry> {
        let place = ENTRIES.get(fd as usize)?;
        let old_epoll = if is_epoll(fd) { self.epolls.remove(&fd) } else { None };
        let new = match entry {
            None => ptr::null_mut(),
            Some(Entry::Socket(socket)) => socket.into_raw().as_ptr(),
            Some(Entry::Epoll(epoll)) => {
                self.epolls.insert(fd, epoll);
                EPOLL
            }
        };
        if !new.is_null() && END.load(Relaxed) <= fd as usize {
            END.store(fd as usize + 1, Release);
        }
        let old = NonNull::new(place.swap(new, AcqRel))?;
        // SAFETY: an entry that is not an epoll came from `into_raw`, and has just left the table.
        Some(
            old_epoll.map_or_else(|| Entry::Socket(unsafe { Socket::from_raw(old) }), Entry::Epoll),
        )
    }

    /// Each instance once, with one of its descriptors.
    pub fn epolls(&self) -> Vec<(c_int, Arc<Epoll>)> {
        let mut all: Vec<_> = self.epolls.iter().map(|(&fd, epoll)| (fd, epoll.clone())).collect();
        all.sort_by_key(|(_, epoll)| Arc::as_ptr(epoll));
        all.dedup_by_key(|(_, epoll)| Arc::as_ptr(epoll));
        all
    }
}

/// For a number that the kernel has just handed out: any entry is left from a close that the
/// shim could not see.
pub fn note_kernel_descriptor(fd: c_int) -> c_int {
    if has(fd) && !is_vfork_child() {
        crate::entry::quietly(|| drop(lock().set(fd, None)));
    }
    fd
}

/// For after a call in which the C library may have closed or replaced a socket by itself.
pub fn reconcile(fd: c_int) {
    if is_socket(fd) && !is_vfork_child() {
        crate::entry::quietly(|| {
            let mut table = lock();
            if is_socket(fd) && !placeholder::is_ours(fd) {
                table.set(fd, None);
            }
        });
    }
}
