//! A netlink socket's membership of the groups in which the stack has news.

use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use fastsock_rtnetlink::{Notification, changes};
use fastsock_session::client::Attachment;
use fastsock_session::network::Network;

use crate::interfaces::is_confined;
use crate::interfaces::network::{Cache, Snapshot, own_attachment};

static COUNT: AtomicUsize = AtomicUsize::new(0);

#[inline]
pub(crate) fn has_subscriptions() -> bool {
    COUNT.load(Relaxed) > 0
}

pub(super) struct Subscription {
    pub groups: u32,
    /// The state that the program has been told of.
    known: Option<Snapshot>,
    /// The attachment whose daemon signals the socket, and the socket's inode number.
    watch: Option<(&'static Attachment, u32)>,
}

impl Subscription {
    pub(super) fn new(cache: &mut Cache) -> Self {
        COUNT.fetch_add(1, Relaxed);
        Self { groups: 0, known: cache.current(), watch: None }
    }

    /// Has the running daemon signal the socket, unless it does already.
    pub(super) fn renew(&mut self, fd: BorrowedFd) {
        if self.live_watch().is_none() {
            self.watch = own_attachment().and_then(|attachment| self.start_watch(attachment, fd));
        }
    }

    /// Asks the same daemon again, for a process that has inherited the socket.
    pub(super) fn repeat(&mut self, fd: BorrowedFd) {
        self.watch = self.live_watch().and_then(|(attachment, _)| self.start_watch(attachment, fd));
    }

    /// What has changed since the last call. A daemon's end is not news, since a server that closed
    /// its listeners for that would not be woken by the next daemon.
    pub(super) fn take_news(&mut self, cache: &mut Cache) -> Vec<Notification> {
        let Some(new) = cache.current() else { return Vec::new() };
        let mut news = match self.known.replace(new.clone()) {
            Some(old) => changes(&old.network, &new.network, !old.is_from(new.attachment)),
            None => changes(&Network::default(), &new.network, true),
        };
        news.retain(|it| it.group & self.groups != 0);
        news
    }

    fn live_watch(&self) -> Option<(&'static Attachment, u32)> {
        self.watch.filter(|(attachment, _)| !attachment.has_died() && !is_confined())
    }

    fn start_watch(
        &self,
        attachment: &'static Attachment,
        fd: BorrowedFd,
    ) -> Option<(&'static Attachment, u32)> {
        let version =
            self.known.as_ref().filter(|it| it.is_from(attachment)).map_or(0, |it| it.version);
        let inode = rustix::fs::fstat(fd).ok()?.st_ino as u32;
        attachment.watch_network(fd, version).ok().map(|()| (attachment, inode))
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        COUNT.fetch_sub(1, Relaxed);
        self.live_watch().inspect(|(attachment, inode)| attachment.unwatch_network(*inode));
    }
}
