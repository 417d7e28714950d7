//! A process's hold on a session. The hold ends when the process drops its last [`Socket`].
#![allow(unsafe_code)]

use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize};
use std::time::{Duration, Instant};

use super::forecast::Forecast;
use super::udp_cork::Corked;
use super::{ANSWER_TIMEOUT, Attachment, Turnstile};
use crate::control::{FullTable, errno_from};
use crate::hidden_fd::HiddenFd;
use crate::prefetch::{Access, prefetch};
use crate::shared::{
    Backing, Fifo, Holds, Lock, LockGuard, MAX_SLOTS, Mapping, Opt, OptionValues, Owner, Released,
    Slot, SlotId, Table, kind, request, status,
};
use crate::wake::{self, Inbox};
use crate::{Errno, Protocol};

/// A process's own record of a slot. Its memory is never freed, so a table may keep a pointer to
/// it and turn that into a [`Socket`] without a lock.
pub struct Handle {
    attachment: AtomicPtr<Attachment>,
    slot: AtomicPtr<Slot>,
    /// The inbox of the slot's lcore.
    inbox: AtomicPtr<Inbox>,
    id: AtomicU32,
    /// The reference count: the number of [`Socket`]s in this process that point here.
    sockets: AtomicU32,
    /// The number of times that the process has dropped its hold on this slot.
    close_count: AtomicU32,
    /// The tick in which a call last returned [`Dormant`](super::CallError::Dormant).
    pub(super) prompted_at: AtomicU32,
    pub(super) forecast: Forecast,
    kernel_half: HiddenFd,
    /// Whether this process has seen to it that the kernel half has `O_NONBLOCK`.
    pub is_half_nonblocking: AtomicBool,
    /// The datagram that `MSG_MORE` or `UDP_CORK` is building, from `Box::into_raw`, or null.
    corked: AtomicPtr<Corked>,
    /// Lets one thread at a time wait to take from both halves, since the kernel would wake them all.
    pub turnstile: Turnstile,
}

/// A process's identity in its application, and one [`Handle`] for each slot.
pub(super) struct Handles {
    all: Table<Handle, MAX_SLOTS, 1024>,
    /// One more than the highest slot that the process has held.
    used: AtomicUsize,
    open_count: AtomicUsize,
    /// The process's [`Owner`]. A fork gives the child a new one, and new `holds`.
    me: AtomicU32,
    holds: AtomicPtr<Holds>,
}

impl Handles {
    pub(super) fn new(me: Owner, holds: Mapping<Holds>) -> Self {
        // SAFETY: all zeros is a valid `Handle`.
        let all = unsafe { Table::new(Backing::Private) };
        let handles = Self {
            all,
            used: 0.into(),
            open_count: 0.into(),
            me: 0.into(),
            holds: AtomicPtr::default(),
        };
        handles.become_process(me, holds);
        handles
    }

    /// No other thread may be running.
    pub(super) fn become_process(&self, me: Owner, holds: Mapping<Holds>) {
        holds.pid.store(rustix::process::getpid().as_raw_nonzero().get().unsigned_abs(), Relaxed);
        self.me.store(me.0, Release);
        let parents = NonNull::new(self.holds.swap(holds.into_raw().as_ptr(), AcqRel));
        // SAFETY: it came from `into_raw`, and no call that uses it is under way.
        drop(parents.map(|parents| unsafe { Mapping::from_raw(parents) }));
    }

    #[inline]
    pub(super) fn me(&self) -> Owner {
        Owner(self.me.load(Acquire))
    }

    #[inline]
    pub(super) fn holds(&self) -> &Holds {
        // SAFETY: the mapping ends only at a fork, between calls.
        unsafe { &*self.holds.load(Acquire) }
    }

    /// The number of sessions that the process holds.
    pub(super) fn open_count(&self) -> usize {
        self.open_count.load(Acquire)
    }

    /// After a fork, rebuilds the reference counts from `kept`.
    pub(super) fn recount(
        &self,
        attachment: &'static Attachment,
        kept: impl Iterator<Item = &'static Handle>,
    ) {
        let mut counts = vec![0; self.used.load(Acquire)];
        for handle in kept.filter(|handle| ptr::eq(handle.attachment(), attachment)) {
            counts[handle.id().index()] += 1;
            handle.turnstile.reset();
        }
        self.open_count.store(counts.iter().filter(|&&count| count > 0).count(), Release);
        // Only the counts that differ are written, since each write copies one of the parent's pages.
        for (index, count) in counts.into_iter().enumerate() {
            let handle = self.all.get_if_mapped(index);
            if let Some(handle) = handle.filter(|it| it.sockets.load(Relaxed) != count) {
                handle.sockets.store(count, Relaxed);
                if count == 0 {
                    handle.forget();
                }
            }
        }
    }
}

/// A counted reference to a session. Its methods are on [`Handle`].
pub struct Socket(&'static Handle);

impl Socket {
    /// Opens a session. The stack does not learn of it until it is bound or connected.
    pub fn open(
        attachment: &'static Attachment,
        protocol: Protocol,
        ipv6: bool,
    ) -> Result<Self, Errno> {
        let _change = attachment.handles.holds().begin_change();
        let id = attachment.claim_slot(protocol).ok_or_else(|| {
            attachment.report_full(FullTable::Slots);
            Errno::NFILE
        })?;
        let socket = Self::hold(attachment, id)
            .inspect_err(|_| attachment.segment.opened.remove(id.number()))?;
        prefetch(&socket.slot().argument, Access::Write);
        let udp = if protocol == Protocol::Udp { kind::UDP } else { 0 };
        socket.slot().own.begin(udp | if ipv6 { kind::IPV6 } else { 0 });
        Ok(socket)
    }

    /// Fails only if the process has no address space left.
    pub(super) fn hold(attachment: &'static Attachment, id: SlotId) -> Result<Self, Errno> {
        let Attachment { handles, segment, .. } = attachment;
        let mapped = handles.all.get(id.index()).zip(segment.try_slot(id)).zip(segment.tally(id));
        let ((handle, slot), tally) = mapped.ok_or(Errno::NOMEM)?;
        slot.prefetch_for_holder();
        let inbox = attachment.inbox_of(id).ok_or(Errno::NOMEM)?;
        handle.inbox.store(ptr::from_ref(inbox).cast_mut(), Relaxed);
        handle.attachment.store(ptr::from_ref(attachment).cast_mut(), Relaxed);
        handle.slot.store(ptr::from_ref(slot).cast_mut(), Relaxed);
        handle.id.store(id.index() as u32, Relaxed);
        if handles.used.load(Relaxed) <= id.index() {
            segment.slots_end.fetch_max(id.index() as u32 + 1, SeqCst);
            handles.used.fetch_max(id.index() + 1, AcqRel);
        }
        if handle.sockets.fetch_add(1, AcqRel) == 0 {
            handles.open_count.fetch_add(1, AcqRel);
        }
        if !attachment.has_died() {
            handles.holds().add(handles.me(), id, tally);
        }
        Ok(Self(handle))
    }

    /// Takes another reference, unless the process has already dropped its last one.
    #[inline(always)]
    pub fn upgrade(handle: &'static Handle) -> Option<Self> {
        let one_more = |count| (count != 0).then_some(count + 1);
        handle.sockets.fetch_update(Acquire, Relaxed, one_more).ok().map(|_| Self(handle))
    }

    pub fn handle(&self) -> &'static Handle {
        self.0
    }

    pub fn into_raw(self) -> NonNull<Handle> {
        NonNull::from(std::mem::ManuallyDrop::new(self).0)
    }

    /// # Safety
    /// `raw` must come from `into_raw`, and be used once.
    pub unsafe fn from_raw(raw: NonNull<Handle>) -> Self {
        // SAFETY: handles are never freed.
        Self(unsafe { raw.as_ref() })
    }

    /// Whether dropping this reference would close the session, not counting tokens.
    pub(super) fn is_last_holder(&self) -> bool {
        self.sockets.load(Acquire) == 1 && self.holders() <= 1
    }
}

impl Clone for Socket {
    fn clone(&self) -> Self {
        self.sockets.fetch_add(1, Relaxed);
        Self(self.0)
    }
}

impl Deref for Socket {
    type Target = Handle;

    #[inline]
    fn deref(&self) -> &Handle {
        self.0
    }
}

impl Drop for Socket {
    #[inline]
    fn drop(&mut self) {
        if self.sockets.fetch_sub(1, AcqRel) == 1 {
            self.drop_hold();
        }
    }
}

impl Handle {
    #[inline]
    pub fn attachment(&self) -> &'static Attachment {
        // SAFETY: `hold` stored a `&'static` before anyone could name this handle.
        unsafe { &*self.attachment.load(Relaxed) }
    }

    /// Opens a new, unbound socket with this one's protocol, family and options.
    pub fn open_like(&self, attachment: &'static Attachment) -> Result<Socket, Errno> {
        let socket = Socket::open(attachment, self.protocol(), self.is_ipv6())?;
        socket.options().inherit(self.options());
        Ok(socket)
    }

    /// The kernel's socket at the same wildcard address, if there is one.
    #[inline]
    pub fn kernel_half(&self) -> &HiddenFd {
        &self.kernel_half
    }

    #[inline]
    pub fn protocol(&self) -> Protocol {
        self.slot().protocol()
    }

    pub fn is_ipv6(&self) -> bool {
        self.is(kind::IPV6)
    }

    #[inline]
    pub fn is_nonblocking(&self) -> bool {
        self.is(kind::NONBLOCKING)
    }

    pub fn set_nonblocking(&self, on: bool) {
        if on { self.set_kind(kind::NONBLOCKING) } else { self.clear_kind(kind::NONBLOCKING) }
    }

    pub fn is_listening(&self) -> bool {
        self.status() & status::LISTENING != 0
    }

    pub fn is_bound(&self) -> bool {
        self.status() & status::BOUND != 0 || self.is(kind::DIALLED)
    }

    /// Whether the program has bound the socket to an address other than the wildcard.
    #[inline]
    pub fn is_named(&self) -> bool {
        self.is(kind::NAMED)
    }

    /// Whether the socket is connected or connecting.
    pub fn has_peer(&self) -> bool {
        self.status() & status::CONNECTED != 0 || self.is(kind::DIALLED)
    }

    #[inline]
    pub fn options(&self) -> &'static OptionValues {
        &self.slot().options
    }

    /// The value of `SO_RCVTIMEO` or `SO_SNDTIMEO`, or `None` for no timeout.
    pub fn timeout(&self, option: Opt) -> Option<Duration> {
        let milliseconds = self.options().get(option).unsigned_abs();
        (milliseconds != 0).then(|| Duration::from_millis(milliseconds.into()))
    }

    /// Takes the pending error, as `SO_ERROR` does. After the daemon's death, every call returns an
    /// error, unless the socket is dormant.
    #[inline]
    pub fn take_error(&self) -> Option<Errno> {
        if self.attachment().is_dead() {
            let is_connection = self.is(kind::DIALLED);
            let error = if is_connection { Errno::CONNRESET } else { Errno::NETDOWN };
            return (!self.is_dormant()).then_some(error);
        }
        let error = &self.slot().stack.error;
        match error.load(Acquire) {
            0 if self.status() & status::HAS_ERROR_QUEUE != 0 => self.take_queued_errno(),
            0 => None,
            _ => errno_from(error.swap(0, AcqRel)),
        }
    }

    /// Whether `MSG_MORE` or `UDP_CORK` has begun a datagram.
    #[inline]
    pub fn is_corked(&self) -> bool {
        !self.corked.load(Relaxed).is_null()
    }

    pub(super) fn replace_corked(&self, new: Option<Box<Corked>>) -> Option<Box<Corked>> {
        let old = self.corked.swap(new.map_or(ptr::null_mut(), Box::into_raw), AcqRel);
        // SAFETY: it came from `into_raw`, and the swap has made this its only copy.
        (!old.is_null()).then(|| unsafe { Box::from_raw(old) })
    }

    #[inline]
    pub(super) fn id(&self) -> SlotId {
        SlotId::new(self.id.load(Relaxed) as usize)
    }

    #[inline]
    pub(super) fn close_count(&self) -> u32 {
        self.close_count.load(Acquire)
    }

    #[inline]
    pub(super) fn slot(&self) -> &'static Slot {
        // SAFETY: `hold` stored a `&'static` before anyone could name this handle.
        unsafe { &*self.slot.load(Relaxed) }
    }

    #[inline]
    pub(super) fn send_fifo(&self) -> Fifo<'static> {
        self.attachment().segment.send_fifo(self.slot())
    }

    #[inline]
    pub(super) fn receive_fifo(&self) -> Fifo<'static> {
        self.attachment().segment.receive_fifo(self.slot())
    }

    #[inline(always)]
    pub(super) fn notify(&self) {
        // SAFETY: `hold` stored a `&'static` before anyone could name this handle.
        let inbox = unsafe { &*self.inbox.load(Relaxed) };
        self.attachment().notify(inbox, self.id(), self.slot());
    }

    #[inline]
    pub(super) fn status(&self) -> u32 {
        self.slot().stack.status.load(Acquire)
    }

    /// Whether any of the `kind` bits in `flags` is set.
    #[inline]
    pub(super) fn is(&self, flags: u32) -> bool {
        self.slot().own.kind.load(Acquire) & flags != 0
    }

    pub(super) fn set_kind(&self, flags: u32) {
        self.slot().own.kind.fetch_or(flags, AcqRel);
    }

    pub(super) fn clear_kind(&self, flags: u32) {
        self.slot().own.kind.fetch_and(!flags, AcqRel);
    }

    pub(super) fn request(&self, flags: u32) {
        self.slot().app.requests.fetch_or(flags, AcqRel);
        self.notify();
    }

    /// Wakes every thread that waits on this session, so that it checks the state again.
    pub fn wake_waiters(&self) {
        self.request(request::SIGNAL);
    }

    /// The handle, which is never freed.
    #[inline]
    pub(super) fn to_static(&self) -> &'static Self {
        // SAFETY: every handle lies in the table of an attachment, and those are leaked.
        unsafe { &*ptr::from_ref(self) }
    }

    pub(super) fn holders(&self) -> u32 {
        self.attachment().segment.tally(self.id()).map_or(0, |tally| tally.holders())
    }

    /// Ends the process's own record of the session.
    fn forget(&self) {
        self.kernel_half.close();
        self.is_half_nonblocking.store(false, Relaxed);
        if self.is_corked() {
            self.replace_corked(None);
        }
        self.close_count.fetch_add(1, AcqRel);
        self.turnstile.reset();
    }

    fn drop_hold(&self) {
        let (attachment, slot) = (self.attachment(), self.slot());
        wake::barrier_after_atomic();
        for lock in [&slot.own.send_lock, &slot.own.receive_lock] {
            if lock.is_held_by(attachment.me()) && !self.await_short_call(lock) {
                // The session then lasts until the process ends, as if that call had a reference.
                self.sockets.fetch_add(1, Relaxed);
                return;
            }
        }
        self.forget();
        let still_open = attachment.handles.open_count.fetch_sub(1, AcqRel) - 1;
        if attachment.has_died() {
            return self.drop_hold_without_daemon(still_open);
        }
        // Read these first: once this process has dropped its hold, the slot may be reused for
        // another session.
        let generation = slot.stack.generation.load(Acquire);
        let was_listening = self.is_listening();
        let change = attachment.handles.holds().begin_change();
        let how = if self.leave_tally() { Released::ByLastHolder } else { Released::Cleanly };
        slot.note_release(generation, how);
        self.notify();
        drop(change);
        if was_listening && self.holders() == 0 {
            // From the moment that `close` returns, connections must be refused.
            attachment.settle();
        }
    }

    /// Takes a queue's lock in place of a reference. A thread that drops the last reference looks at
    /// the lock afterwards, so either it waits, or `is_held` is false.
    #[inline(always)]
    pub(super) fn lock_for_short_call<'a>(
        &self,
        lock: &'a Lock,
        is_held: impl FnOnce() -> bool,
    ) -> Option<LockGuard<'a>> {
        let guard = lock.try_lock(self.attachment().me())?;
        wake::barrier_after_atomic();
        is_held().then_some(guard)
    }

    /// Waits until no thread of this process holds `lock`. Returns false if one seems to keep it for
    /// ever, as after a `longjmp` from a fault in its buffer.
    #[cold]
    fn await_short_call(&self, lock: &Lock) -> bool {
        let (me, began, mut is_stuck) = (self.attachment().me(), Instant::now(), false);
        lock.wait(me, &|_| true, &mut |holder| {
            is_stuck = holder == me && began.elapsed() > ANSWER_TIMEOUT;
            holder != me || is_stuck
        });
        !is_stuck
    }

    /// Returns whether this process was the last holder.
    fn leave_tally(&self) -> bool {
        let Attachment { handles, segment, .. } = self.attachment();
        segment
            .tally(self.id())
            .is_some_and(|tally| handles.holds().remove(handles.me(), self.id(), tally))
    }

    /// Nobody else will free the memory of the bytes that were never read.
    #[cold]
    fn drop_hold_without_daemon(&self, still_open: usize) {
        let attachment = self.attachment();
        if attachment.has_daemon_stopped()
            && !attachment.reconnect.has_uncounted_holders.load(Relaxed)
        {
            self.leave_tally();
            if self.holders() == 0 {
                self.receive_fifo().consume_to(self.receive_fifo().tail());
            }
            // The search is slow, so a process that closes thousands of sockets makes only a few.
            if still_open < 16 || still_open.is_power_of_two() {
                attachment.segment.discard_all_but_unread();
            }
        }
        if still_open == 0 {
            attachment.close_descriptors();
        }
    }
}
