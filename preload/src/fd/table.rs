//! Which descriptors stand for sessions, epoll instances or netlink sockets.
//!
//! Lookups take no lock. Changes do, so that at a fork the table, the kernel's descriptors and the
//! process's holds are consistent.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::{Arc, Mutex, MutexGuard};

use fastsock_session::client::{self, Socket};

use crate::abi::errno::with_errno_saved;
use crate::fd::backing;
use crate::fd::epoll::Epoll;
use crate::fd::lookup::{self, NewEntry};
pub(crate) use crate::fd::lookup::{
    CAPACITY, end, has, is_epoll, is_netlink, is_socket, peek, socket, sockets,
};
use crate::interfaces::netlink::Netlink;
use crate::vfork::is_vfork_child;

static TABLE: Mutex<Table> =
    Mutex::new(Table { epolls: BTreeMap::new(), netlinks: BTreeMap::new() });

#[derive(Clone)]
pub(crate) enum Entry {
    Socket(Socket),
    Epoll(Arc<Epoll>),
    Netlink(Arc<Mutex<Netlink>>),
}

#[inline]
pub(crate) fn epoll(fd: c_int) -> Option<Arc<Epoll>> {
    if is_epoll(fd) { lock().epolls.get(&fd).cloned() } else { None }
}

#[inline]
pub(crate) fn lock() -> MutexGuard<'static, Table> {
    client::lock(&TABLE)
}

pub(crate) struct Table {
    epolls: BTreeMap<c_int, Arc<Epoll>>,
    netlinks: BTreeMap<c_int, Arc<Mutex<Netlink>>>,
}

impl Table {
    pub(crate) fn get(&self, fd: c_int) -> Option<Entry> {
        let epoll = || self.epolls.get(&fd).cloned().map(Entry::Epoll);
        socket(fd)
            .map(Entry::Socket)
            .or_else(epoll)
            .or_else(|| self.netlink(fd).map(Entry::Netlink))
    }

    pub(crate) fn netlink(&self, fd: c_int) -> Option<Arc<Mutex<Netlink>>> {
        self.netlinks.get(&fd).cloned()
    }

    pub(crate) fn netlinks(&self) -> impl Iterator<Item = (c_int, &Mutex<Netlink>)> {
        self.netlinks.iter().map(|(&fd, socket)| (fd, &**socket))
    }

    /// Replaces the entry for `fd`, and returns the old one, which is best dropped after the lock
    /// is released.
    pub(crate) fn set(&mut self, fd: c_int, entry: Option<Entry>) -> Option<Entry> {
        if fd as usize >= CAPACITY {
            return None;
        }
        let old = match fd {
            _ if is_epoll(fd) => self.epolls.remove(&fd).map(Entry::Epoll),
            _ if is_netlink(fd) => self.netlinks.remove(&fd).map(Entry::Netlink),
            _ => None,
        };
        let new = match entry {
            None => NewEntry::Nothing,
            Some(Entry::Socket(socket)) => NewEntry::Socket(socket),
            Some(Entry::Epoll(epoll)) => {
                let cell = epoll.cell_number();
                self.epolls.insert(fd, epoll);
                NewEntry::Epoll { cell }
            }
            Some(Entry::Netlink(socket)) => {
                self.netlinks.insert(fd, socket);
                NewEntry::Netlink
            }
        };
        lookup::exchange(fd, new).map(Entry::Socket).or(old)
    }

    /// Lists each epoll instance once, with one of its descriptors.
    pub(crate) fn epolls(&self) -> Vec<(c_int, Arc<Epoll>)> {
        let mut all: Vec<_> = self.epolls.iter().map(|(&fd, epoll)| (fd, epoll.clone())).collect();
        all.sort_by_key(|(_, epoll)| Arc::as_ptr(epoll));
        all.dedup_by_key(|(_, epoll)| Arc::as_ptr(epoll));
        all
    }
}

/// Removes any stale entry for a number that the kernel has just allocated. Such an entry is left
/// by a close that bypassed the shim.
pub(crate) fn note_kernel_descriptor(fd: c_int) -> c_int {
    if has(fd) && !is_vfork_child() {
        with_errno_saved(|| drop(lock().set(fd, None)));
    }
    fd
}

/// Removes the entry for `fd` if the C library has closed or replaced the socket without going
/// through the shim.
pub(crate) fn reconcile(fd: c_int) {
    if is_socket(fd) && !is_vfork_child() {
        with_errno_saved(|| {
            let mut table = lock();
            if is_socket(fd) && !backing::is_ours(fd) {
                table.set(fd, None);
            }
        });
    }
}
