//! Recovery from a daemon restart. Listeners and bound UDP sockets outlive their daemon: they are
//! *dormant* until they have been reopened on the next one. Connections are reset.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use super::{AttachError, Attachment, CallError, Handle, Socket, coarse_now_ms};
use crate::shared::{Slot, SlotId, kind, status};
use crate::{Errno, Protocol};

/// How often to look for a new daemon.
pub const REOPEN_TICK: Duration = Duration::from_millis(100);

impl Attachment {
    /// Lets this attachment's sockets become dormant. The caller must then handle
    /// [`CallError::Dormant`]. By default, all sockets fail when their daemon dies.
    pub fn enable_reopen(&'static self) -> &'static Self {
        self.reconnect.reopens_sockets.store(true, Relaxed);
        self
    }

    /// Returns the attachment that replaces this one after a daemon restart. It is taken from
    /// `known` if the process already has it, and is otherwise made and added to `known`.
    pub fn successor(&self, known: &mut Vec<&'static Self>) -> Result<&'static Self, AttachError> {
        if let Some(successor) = known.iter().find(|it| it.is_successor_of(self)) {
            return Ok(successor);
        }
        let successor = self.reattach()?.enable_reopen();
        known.push(successor);
        Ok(successor)
    }

    /// If another process has already reopened the socket with this origin, takes a hold on it.
    fn hold_reopened(&'static self, origin: u64) -> Option<Socket> {
        let is_match = |id| {
            let is_bound = |slot: &Slot| slot.stack.status.load(Acquire) & status::BOUND != 0;
            self.segment.try_slot(id).is_some_and(is_bound) && self.origin_of(id) == origin
        };
        let mut found = None;
        self.segment.opened.for_each(|number| {
            found = found.or_else(|| Some(SlotId::opened(number)).filter(|&id| is_match(id)));
        });
        let socket = Socket::hold(self, found?).ok()?;
        // The last holder may have been closing the socket at that moment, so check it again.
        self.settle();
        is_match(socket.id()).then_some(socket)
    }

    /// An identifier for a socket that is the same in every process that holds it, and that
    /// survives reopening.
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
    /// The session's inode number for `fstat`. It is worked out on demand, and is the same in every
    /// process. It fits a signed integer, which is where some programs keep it.
    pub fn inode(&self) -> u64 {
        self.attachment().origin_of(self.id()) & u64::MAX >> 1
    }

    /// Gives a new session the inode of the kernel socket that it replaces.
    pub fn set_inode(&self, inode: u64) {
        self.slot().own.origin.store(inode, Relaxed);
    }

    pub fn is_dormant(&self) -> bool {
        let attachment = self.attachment();
        let is_bound_udp = || self.protocol() == Protocol::Udp && self.is_bound();
        attachment.is_dead()
            && attachment.reconnect.reopens_sockets.load(Relaxed)
            && (self.is_listening() || is_bound_udp())
    }

    /// Opens the replacement for this dormant socket under `successor`. Processes that shared the
    /// old socket share the new one. `secure` is called if the old socket used TLS.
    pub fn reopen(
        &self,
        successor: &'static Attachment,
        secure: impl FnOnce(&Handle) -> Result<(), Errno>,
    ) -> Result<Socket, Errno> {
        let origin = self.attachment().origin_of(self.id());
        let _one_at_a_time = successor.lock_patiently(&successor.segment.revival_lock)?;
        if let Some(socket) = successor.hold_reopened(origin) {
            return Ok(socket);
        }
        let (old, socket) = (self.slot(), self.open_like(successor)?);
        socket.set_nonblocking(self.is_nonblocking());
        socket.bind(old.local.load())?;
        if !self.is(kind::NAMED) {
            socket.clear_kind(kind::NAMED);
        }
        self.copy_memberships(&socket)?;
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

    /// If the socket is dormant, returns [`CallError::Dormant`] once in each [`REOPEN_TICK`], so
    /// that the caller tries to reopen it.
    #[inline]
    pub(super) fn prompt_reopen(&self) -> Result<(), CallError> {
        if !self.is_dormant() {
            return Ok(());
        }
        let tick = (coarse_now_ms() / REOPEN_TICK.as_millis() as i64) as u32;
        if self.prompted_at.swap(tick, Relaxed) == tick { Ok(()) } else { Err(CallError::Dormant) }
    }

    /// Fails if the daemon has died. This is for calls that wait for a peer, so a dormant socket gives
    /// `EAGAIN` for as long as it takes.
    #[inline]
    pub(super) fn check_daemon(&self) -> Result<(), CallError> {
        if !self.attachment().is_dead() {
            return Ok(());
        }
        self.prompt_reopen()?;
        Err(if self.is_dormant() { CallError::AGAIN } else { Errno::NETDOWN.into() })
    }
}
