//! A process's hold on a session. The hold ends when the process drops its last [`Socket`].
#![allow(unsafe_code)]

use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize};
use std::time::Duration;

use rustix::mm::{MapFlags, ProtFlags};

use super::hidden_fd::HiddenFd;
use super::{Attachment, CallError, Wait, thread};
use crate::control::errno_from;
use crate::shared::{
    Lock, LockGuard, MAX_SLOTS, Opt, OptionValues, Scope, Slot, SlotId, kind, request, status,
};
use crate::{Errno, Protocol};

/// How often a thread that sleeps on a futex checks that the daemon is still running.
const LIVENESS_TICK: Duration = Duration::from_millis(250);

/// A process's own record of a slot. Its memory is never freed, so a table may keep a pointer to
/// it and turn that into a [`Socket`] without a lock.
pub struct Handle {
    attachment: AtomicPtr<Attachment>,
    slot: AtomicU32,
    /// The reference count: the number of [`Socket`]s in this process that point here.
    sockets: AtomicU32,
    /// The number of times that the process has dropped its hold on this slot.
    close_count: AtomicU32,
    /// The tick in which a call last returned [`CallError::Dormant`].
    pub(super) prompted_at: AtomicU32,
    kernel_half: HiddenFd,
}

/// One [`Handle`] for each slot, in pages that cost nothing until touched.
pub(super) struct Handles {
    all: &'static [Handle],
    used: AtomicUsize,
}

impl Handles {
    pub(super) fn new() -> Result<Self, Errno> {
        let (size, access) = (MAX_SLOTS * size_of::<Handle>(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the mapping is new and never unmapped, and all zeros is a valid `Handle`.
        let all = unsafe {
            let base =
                rustix::mm::mmap_anonymous(ptr::null_mut(), size, access, MapFlags::PRIVATE)?;
            std::slice::from_raw_parts(base.cast(), MAX_SLOTS)
        };
        Ok(Self { all, used: 0.into() })
    }

    pub(super) fn get(&self, id: SlotId) -> &'static Handle {
        &self.all[id.index()]
    }

    /// After a fork, rebuilds the reference counts from `kept`, and closes the sessions that have
    /// no reference left.
    pub(super) fn recount(
        &self,
        attachment: &'static Attachment,
        kept: impl Iterator<Item = &'static Handle>,
    ) {
        let used = &self.all[..self.used.load(Acquire)];
        for handle in used.iter().filter(|handle| handle.sockets.load(Relaxed) != 0) {
            handle.sockets.store(0, Relaxed);
        }
        for handle in kept.filter(|handle| ptr::eq(handle.attachment(), attachment)) {
            handle.sockets.fetch_add(1, Relaxed);
        }
        attachment.segment.held[attachment.me().index()].for_each(used.len(), |index| {
            if self.all[index].sockets.load(Relaxed) == 0 {
                drop(Socket::hold(attachment, SlotId::new(index)));
            }
        });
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
        let socket = Self::hold(attachment, attachment.claim_slot(protocol).ok_or(Errno::NFILE)?);
        let udp = if protocol == Protocol::Udp { kind::UDP } else { 0 };
        socket.slot().own.origin.store(0, Relaxed);
        socket.slot().own.kind.store(udp | if ipv6 { kind::IPV6 } else { 0 }, Release);
        Ok(socket)
    }

    pub(super) fn hold(attachment: &'static Attachment, id: SlotId) -> Self {
        let handle = attachment.handles.get(id);
        handle.attachment.store(ptr::from_ref(attachment).cast_mut(), Relaxed);
        handle.slot.store(id.index() as u32, Relaxed);
        if attachment.handles.used.load(Relaxed) <= id.index() {
            attachment.handles.used.fetch_max(id.index() + 1, AcqRel);
        }
        handle.sockets.fetch_add(1, AcqRel);
        attachment.segment.held[attachment.me().index()].insert(id.index());
        Self(handle)
    }

    /// Takes another reference, unless the process has already dropped its last one.
    #[inline]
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
        let (segment, me) = (&self.attachment().segment, self.attachment().me().index());
        let holds = |index: usize| {
            segment.processes[index].owner.load(Acquire) != 0
                && segment.held[index].contains(self.id().index())
        };
        self.sockets.load(Acquire) == 1
            && !(0..segment.processes.len()).any(|index| index != me && holds(index))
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

    /// Whether the socket is connected or connecting.
    pub fn has_peer(&self) -> bool {
        self.status() & status::CONNECTED != 0 || self.is(kind::DIALLED)
    }

    #[inline]
    pub fn options(&self) -> &'static OptionValues {
        &self.slot().options
    }

    pub fn set_option(&self, option: Opt, value: i32) -> Result<(), Errno> {
        if option == Opt::V6Only && self.is_bound() {
            return Err(Errno::INVAL);
        }
        if option.scope() == Scope::Stack {
            self.flush_datagrams();
        }
        self.options().set(option, value)?;
        match option.scope() {
            _ if !self.is_bound() => {}
            Scope::Stack if self.protocol() == Protocol::Udp => {
                self.request(request::OPTIONS_CHANGED | request::SIGNAL);
                // The stack must apply the change before it sends the next datagram.
                self.sync_with_stack();
            }
            Scope::Stack => self.request(request::OPTIONS_CHANGED | request::SIGNAL),
            Scope::Client if option == Opt::ReceiveLowWater => self.request(request::SIGNAL),
            Scope::Client | Scope::Hint => {}
        }
        Ok(())
    }

    /// The value of `SO_RCVTIMEO` or `SO_SNDTIMEO`, or `None` for no timeout.
    pub fn timeout(&self, option: Opt) -> Option<Duration> {
        let milliseconds = self.options().get(option).unsigned_abs();
        (milliseconds != 0).then(|| Duration::from_millis(milliseconds.into()))
    }

    /// Takes the pending error, as `SO_ERROR` does. After the daemon's death, every call returns an
    /// error.
    #[inline]
    pub fn take_error(&self) -> Option<Errno> {
        if self.attachment().is_dead() {
            let is_connection = self.is(kind::DIALLED);
            return Some(if is_connection { Errno::CONNRESET } else { Errno::NETDOWN });
        }
        let error = &self.slot().stack.error;
        if error.load(Acquire) == 0 { None } else { errno_from(error.swap(0, AcqRel)) }
    }

    #[inline]
    pub(super) fn id(&self) -> SlotId {
        SlotId::new(self.slot.load(Relaxed) as usize)
    }

    #[inline]
    pub(super) fn close_count(&self) -> u32 {
        self.close_count.load(Acquire)
    }

    #[inline]
    pub(super) fn slot(&self) -> &'static Slot {
        self.attachment().segment.slot(self.id())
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
        self.attachment().notify(self.id());
    }

    #[inline]
    pub(super) fn lock<'a>(&self, lock: &'a Lock) -> LockGuard<'a> {
        self.attachment().lock(lock)
    }

    /// Wakes every thread that waits on this session, so that it checks the state again.
    pub fn wake_waiters(&self) {
        self.request(request::SIGNAL);
    }

    /// Repeats `attempt` until it gives something other than `EAGAIN`, if the call may block.
    #[inline]
    pub(super) fn retry_blocking<T>(
        &self,
        dont_wait: bool,
        timeout: Opt,
        mut attempt: impl FnMut() -> Result<T, CallError>,
    ) -> Result<T, CallError> {
        match attempt() {
            Err(CallError::AGAIN) if !dont_wait && !self.is_nonblocking() => {
                self.block(self.timeout(timeout), true, &mut attempt)
            }
            Err(CallError::AGAIN) if self.attachment().has_died_cached() => attempt(),
            done => done,
        }
    }

    /// Repeats `attempt` while it gives `EAGAIN` and there is time, sleeping until the session
    /// changes. The session may close meanwhile.
    pub fn block<T>(
        &self,
        timeout: Option<Duration>,
        interruptible: bool,
        attempt: &mut dyn FnMut() -> Result<T, CallError>,
    ) -> Result<T, CallError> {
        let (mut wait, sleep_flag) = (Wait::new(timeout), &self.slot().watchers.futex);
        loop {
            let armed = (!wait.spin()).then(|| sleep_flag.arm());
            match attempt() {
                Err(CallError::AGAIN) if !wait.remaining().is_zero() => {}
                done => return done,
            }
            if interruptible {
                // signal(7): a call with a timeout is never restarted.
                thread::check_signals()
                    .map_err(|error| timeout.map_or(error, |_| Errno::INTR.into()))?;
            }
            if let Some(armed) = armed.filter(|_| !self.attachment().has_died_cached()) {
                let tick = wait.remaining().min(LIVENESS_TICK);
                if interruptible {
                    thread::sleep_on_futex(sleep_flag.word(), armed, tick);
                } else {
                    let (shared, tick) =
                        (rustix::thread::futex::Flags::empty(), super::timespec(tick));
                    let _ =
                        rustix::thread::futex::wait(sleep_flag.word(), shared, armed, Some(&tick));
                }
            }
        }
    }

    fn drop_hold(&self) {
        let (attachment, id, slot) = (self.attachment(), self.id(), self.slot());
        self.kernel_half.close();
        self.close_count.fetch_add(1, AcqRel);
        if attachment.is_dead() {
            return;
        }
        // Read these first: once this process has dropped its hold, the slot may be reused for
        // another session.
        let generation = slot.stack.generation.load(Acquire);
        let was_listening = self.is_listening();
        attachment.segment.held[attachment.me().index()].remove(id.index());
        slot.app.released.fetch_max(generation.wrapping_add(1), SeqCst);
        attachment.notify(id);
        if was_listening {
            // From the moment that `close` returns, connections must be refused.
            attachment.settle();
        }
    }
}
