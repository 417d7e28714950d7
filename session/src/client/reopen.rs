//! Listeners and bound UDP sockets outlive their daemon: they lie dormant, and are opened again on
//! the next one. Its connections are simply reset.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use super::{Attachment, CallError, Handle, Socket, coarse_now_ms};
use crate::shared::{MAX_SLOTS, SlotId, kind, status};
use crate::{Errno, Protocol};

/// How often to look for a new daemon.
pub const REOPEN_TICK: Duration = Duration::from_millis(100);
/// Dormant sockets say no more often that the network is down, or a server that logs the error and
/// tries again would fill its disk.
const BETWEEN_COMPLAINTS_MS: i64 = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Health {
    Alive,
    Dead,
    /// It is time for a dormant socket to fail a call.
    Complaining,
}

impl Attachment {
    /// For a client that acts on [`CallError::Dormant`]. Otherwise all sockets fail with their daemon.
    pub fn poll_reconnect(&'static self) -> &'static Self {
        self.reconnect.is_kept.store(true, Relaxed);
        self
    }

    #[inline]
    pub(super) fn health(&self) -> Health {
        match self.is_dead() {
            false => Health::Alive,
            true if coarse_now_ms() < self.reconnect.complains_at_ms.load(Relaxed) => Health::Dead,
            true => Health::Complaining,
        }
    }

    /// The socket that another process has opened again, now held by this one too.
    fn hold_revived(&'static self, origin: u64) -> Option<Socket> {
        let is_it = |id| {
            let slot = self.segment.slot(id);
            slot.stack.status.load(Acquire) & status::BOUND != 0 && self.origin_of(id) == origin
        };
        let mut found = None;
        self.segment.opened.for_each(MAX_SLOTS, |number| {
            found = found.or(Some(SlotId::opened(number)).filter(|&id| is_it(id)));
        });
        let socket = Socket::hold(self, found?);
        // Its last holder may have been closing it just then.
        self.settle();
        is_it(socket.id()).then_some(socket)
    }

    /// The same in each process that has the socket, under this daemon and all later ones.
    fn origin_of(&self, id: SlotId) -> u64 {
        let slot = self.segment.slot(id);
        match slot.own.origin.load(Relaxed) {
            0 => {
                let name = (self.application(), id, slot.stack.generation.load(Acquire));
                BuildHasherDefault::<DefaultHasher>::new().hash_one(name) | 1
            }
            origin => origin,
        }
    }
}

impl Handle {
    pub fn is_dormant(&self) -> bool {
        let attachment = self.attachment();
        let is_bound_udp = || self.protocol() == Protocol::Udp && self.is_bound();
        attachment.is_dead()
            && attachment.reconnect.is_kept.load(Relaxed)
            && (self.is_listening() || is_bound_udp())
    }

    /// A socket like this dormant one, under `successor`. Processes that shared this share that.
    /// `secure` is called if it spoke TLS.
    pub fn reopen(
        &self,
        successor: &'static Attachment,
        secure: impl FnOnce(&Handle) -> Result<(), Errno>,
    ) -> Result<Socket, Errno> {
        let origin = self.attachment().origin_of(self.id());
        let _one_at_a_time = successor.lock(&successor.segment.revival_lock);
        if let Some(socket) = successor.hold_revived(origin) {
            return Ok(socket);
        }
        let (old, socket) =
            (self.slot(), Socket::open(successor, self.protocol(), self.is_ipv6())?);
        socket.options().inherit(self.options());
        socket.set_nonblocking(self.is_nonblocking());
        socket.bind(old.local.load())?;
        if self.is(kind::TLS) {
            secure(&socket)?;
        }
        if self.is_listening() {
            socket.listen(old.app.backlog.load(Relaxed) as i32)?;
        } else if self.has_peer() {
            socket.connect(old.remote.load()).map_err(CallError::errno)?;
        }
        socket.slot().own.origin.store(origin, Relaxed);
        Ok(socket)
    }

    /// Gives [`CallError::Dormant`] once a tick, if it is so.
    #[inline]
    pub(super) fn prompt_revival(&self) -> Result<(), CallError> {
        if !self.is_dormant() {
            return Ok(());
        }
        let tick = (coarse_now_ms() / REOPEN_TICK.as_millis() as i64) as u32;
        if self.prompted_at.swap(tick, Relaxed) == tick { Ok(()) } else { Err(CallError::Dormant) }
    }

    /// What a call that waits for a peer gets once the daemon is gone.
    #[inline]
    pub(super) fn check_daemon(&self) -> Result<(), CallError> {
        match self.attachment().health() {
            Health::Alive => Ok(()),
            health => {
                self.prompt_revival().and_then(|()| Err(self.daemon_down_error(health).into()))
            }
        }
    }

    #[cold]
    fn daemon_down_error(&self, health: Health) -> Errno {
        match health {
            _ if !self.is_dormant() => Errno::NETDOWN,
            Health::Complaining => {
                let next = coarse_now_ms() + BETWEEN_COMPLAINTS_MS;
                self.attachment().reconnect.complains_at_ms.store(next, Relaxed);
                Errno::NETDOWN
            }
            _ => Errno::AGAIN,
        }
    }
}
