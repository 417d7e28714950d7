//! An epoll instance. The kernel's instance watches kernel descriptors, and event sets watch
//! sessions.

use std::ffi::c_int;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, MutexGuard};
use std::time::{Duration, Instant};

use fastsock_session::client::{Edge, EventSet, Handle, Registration, Sleeper, Turnstile};
use fastsock_session::hidden_fd::HiddenFd;
use fastsock_session::{Errno, seccomp};
use libc::{EPOLL_CTL_ADD, EPOLL_CTL_DEL, EPOLL_CTL_MOD, epoll_event};
use rustix::event::EventfdFlags;

use crate::abi::raw_syscall::system_call;
use crate::fd::kernel_polls::KernelPolls;
use crate::fd::lookup;
use crate::fd::nested::Nested;
use crate::fd::state_cell::{self, StateCell};

/// The `data` of a *kick*: an eventfd event that wakes the threads that went to sleep before a
/// session or nested instance was added.
const KICK: u64 = u64::from_be_bytes(*b"\xfafastsk\xff");
/// How long a kick stays pending. A thread that has not woken by then has left its wait by
/// `longjmp`.
const KICK_LIFETIME: Duration = Duration::from_secs(1);
const ONESHOT: u32 = libc::EPOLLONESHOT as u32;
pub(super) const READABLE: u32 = (libc::EPOLLIN | libc::EPOLLRDNORM) as u32;
const WRITABLE: u32 = (libc::EPOLLOUT | libc::EPOLLWRNORM | libc::EPOLLWRBAND) as u32;

#[derive(Default)]
pub(crate) struct Epoll {
    state: StateCell,
    /// Whether the kernel's instance may have members. If not, a wait need not poll it.
    has_kernel_members: AtomicBool,
    /// Whether another instance has ever been added to this one.
    has_nested: AtomicBool,
    /// Lets one thread at a time sleep on the instance.
    pub turnstile: Turnstile,
}

#[derive(Default)]
pub(crate) struct State {
    /// One event set for each application.
    sets: Vec<EventSet>,
    nested: Vec<Nested>,
    /// The registrations that both the kernel and an event set may report: those of sockets with a
    /// kernel half. They are sorted by their `data`.
    on_both_sides: Vec<Registration>,
    sessions_go_first: bool,
    kernel_polls: KernelPolls,
    sleepers: Sleepers,
}

/// Counts the threads that sleep on an instance. Each kick starts a new round.
#[derive(Default)]
struct Sleepers {
    round: u64,
    asleep: usize,
    /// The number of threads that fell asleep in earlier rounds, and so do not watch the newest
    /// members.
    outdated: usize,
    kick: Option<(HiddenFd, Instant)>,
}

/// Counts a thread as asleep on an instance, in a given round, until it is dropped.
pub(crate) struct SleepGuard(Arc<Epoll>, u64);

impl Drop for SleepGuard {
    fn drop(&mut self) {
        let sleepers = &mut self.0.lock().sleepers;
        let count =
            if sleepers.round == self.1 { &mut sleepers.asleep } else { &mut sleepers.outdated };
        *count = count.saturating_sub(1);
        if sleepers.outdated == 0 {
            sleepers.end_kick();
        }
    }
}

impl Sleepers {
    fn end_kick(&mut self) {
        // Drain the eventfd as well as closing it, because a forked child's copy would keep it in
        // the instance.
        if let Some(kick) = self.kick.take().as_ref().and_then(|(kick, _)| kick.get()) {
            let _ = rustix::io::read(kick, &mut [0; 8]);
        }
    }
}

pub(crate) fn kernel_control(
    epoll: c_int,
    operation: c_int,
    member: Registration,
) -> Result<(), Errno> {
    let event = epoll_event { events: member.interest, u64: member.data };
    let arguments =
        [epoll as usize, operation as usize, member.key as usize, &raw const event as usize];
    // SAFETY: the kernel reads only `event`.
    unsafe { system_call(libc::SYS_epoll_ctl, arguments) }.map(drop)
}

impl State {
    pub(crate) fn forget_other_threads(&mut self) {
        self.sleepers = Sleepers::default();
    }

    #[inline]
    fn set_for(&mut self, socket: &Handle) -> Option<&mut EventSet> {
        self.sets.iter_mut().find(|set| set.is_for(socket))
    }

    /// A one-shot event from either half of a wildcard socket disarms the other half too.
    fn disarm_both_halves(&mut self, fd: c_int, reported: &[epoll_event]) {
        let fired = reported.iter().flat_map(|event| with_data(&self.on_both_sides, event.u64));
        for &member in fired.filter(|member| member.interest & ONESHOT != 0) {
            let Some(socket) = lookup::peek(member.key) else { continue };
            for set in self.sets.iter_mut().filter(|set| set.is_for(socket)) {
                set.disarm(socket, member.key);
            }
            let key = socket.kernel_half().number();
            let _ = kernel_control(
                fd,
                EPOLL_CTL_MOD,
                Registration { key, interest: ONESHOT, ..member },
            );
        }
    }

    /// Records that a nested instance is being reported. Returns false if another thread has reported the
    /// same edge, or has removed the instance.
    fn take_nested(&mut self, ready: &Nested) -> bool {
        let is_same = |it: &Nested| it.registration.key == ready.registration.key;
        let Some(index) = self.nested.iter().position(is_same) else { return false };
        let before = std::mem::replace(&mut self.nested[index].reported, ready.reported.clone());
        if ready.registration.interest & ONESHOT != 0 {
            self.nested.remove(index);
        }
        ready.reported.is_empty() || before != ready.reported
    }

    fn registrations(&mut self, socket: &Handle) -> Vec<Registration> {
        self.set_for(socket).map(|set| set.registrations(socket)).unwrap_or_default()
    }
}

impl Epoll {
    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub(super) fn cell_number(&self) -> usize {
        self.state.number()
    }

    pub(crate) fn note_kernel_member(&self) {
        self.has_kernel_members.store(true, Relaxed);
    }

    /// If the instance has only kernel descriptors, returns a guard to hold while the thread waits
    /// in the kernel.
    pub(crate) fn leave_to_kernel(self: &Arc<Self>) -> Option<SleepGuard> {
        let mut state = self.lock();
        (state.sets.is_empty() && state.nested.is_empty()).then(|| self.fall_asleep(&mut state))
    }

    #[inline]
    pub(crate) fn control(
        &self,
        fd: c_int,
        operation: c_int,
        socket: &Handle,
        member: Registration,
    ) -> Result<(), Errno> {
        let mut state = self.lock();
        if operation == EPOLL_CTL_ADD {
            self.prepare_set(fd, socket, &mut state);
        }
        apply(state.set_for(socket).ok_or(Errno::NOENT)?, operation, socket, member)?;
        if socket.kernel_half().is_set() {
            self.control_half(fd, operation, socket, member, &mut state);
        }
        Ok(())
    }

    /// Records a change to a nested instance, after the kernel has accepted the same change.
    pub(crate) fn control_nested(
        &self,
        fd: c_int,
        operation: c_int,
        inner: &Arc<Self>,
        member: Registration,
    ) {
        let mut state = self.lock();
        state
            .nested
            .retain(|old| old.registration.key != member.key && old.epoll.strong_count() > 0);
        if operation != EPOLL_CTL_DEL {
            self.has_nested.store(true, Relaxed);
            let (epoll, reported) = (Arc::downgrade(inner), Arc::default());
            state.nested.push(Nested { registration: member, epoll, reported });
            self.kick(fd, &mut state);
        }
    }

    pub(crate) fn hand_to_kernel(&self, fd: c_int, socket: &Handle) {
        self.remove_half(fd, socket);
        let mut state = self.lock();
        for member in state.registrations(socket) {
            self.note_kernel_member();
            let _ = state.set_for(socket).map(|set| set.remove(socket, member.key));
            let _ = kernel_control(fd, EPOLL_CTL_ADD, member);
        }
    }

    /// Moves the registrations of `old` to `new`, which has taken over its kernel half.
    pub(crate) fn carry_over(&self, fd: c_int, old: &Handle, new: &Handle) {
        let mut state = self.lock();
        for member in state.registrations(old) {
            self.prepare_set(fd, new, &mut state);
            let _ = state.set_for(old).map(|set| set.remove(old, member.key));
            let _ = state.set_for(new).map(|set| set.add(new, member));
        }
    }

    pub(crate) fn add_half(&self, fd: c_int, socket: &Handle) {
        self.change_half(fd, EPOLL_CTL_ADD, socket);
    }

    pub(crate) fn remove_half(&self, fd: c_int, socket: &Handle) {
        self.change_half(fd, EPOLL_CTL_DEL, socket);
    }

    /// Fills `events` with what is ready now, and returns how many.
    pub(crate) fn collect(&self, fd: c_int, events: &mut [epoll_event]) -> Result<usize, Errno> {
        let nested = self.ready_nested();
        let mut state = self.lock();
        // Alternate between sessions and the kernel, so that neither can starve the other.
        let is_kernel_quiet = state.kernel_polls.is_quiet();
        state.sessions_go_first = is_kernel_quiet || !state.sessions_go_first;
        let (mut count, mut from_kernel) = (0, 0);
        for from_sessions in [state.sessions_go_first, !state.sessions_go_first] {
            if from_sessions {
                for set in &mut state.sets {
                    set.collect(events.len() - count, |ready, data| {
                        events[count] = epoll_event { events: ready, u64: data };
                        count += 1;
                    });
                }
            } else if count < events.len()
                && self.has_kernel_members.load(Relaxed)
                && (count == 0 || !is_kernel_quiet)
            {
                from_kernel = collect_from_kernel(fd, &mut events[count..], &mut state)?;
                state.kernel_polls.note(from_kernel);
                count += from_kernel;
            }
        }
        for ready in &nested {
            if count < events.len() && state.take_nested(ready) {
                let Registration { interest, data, .. } = ready.registration;
                events[count] = epoll_event { events: interest & READABLE, u64: data };
                count += 1;
            }
        }
        if !state.on_both_sides.is_empty() {
            state.disarm_both_halves(fd, &events[..count]);
        }
        // A member is reported twice only if the kernel is one of the two.
        let mut position = if from_kernel > 0 { 0 } else { count };
        while let Some(data) = events[..count].get(position).map(|event| event.u64) {
            if !with_data(&state.on_both_sides, data).is_empty()
                || nested.iter().any(|it| it.registration.data == data)
            {
                count = merge(&mut events[..count], data);
            }
            position += 1;
        }
        Ok(count)
    }

    /// Whether a session is ready, here or in an instance inside this one.
    pub(crate) fn has_session_events(&self) -> bool {
        let has_own = self.lock().sets.iter_mut().any(EventSet::has_events);
        has_own || !self.ready_nested().is_empty()
    }

    /// The events for which [`Self::has_session_events`] is true.
    pub(super) fn session_edges(&self) -> Vec<Edge> {
        let mut edges = Vec::new();
        self.lock().sets.iter_mut().for_each(|set| set.edges(&mut edges));
        for inner in self.ready_nested().iter().filter_map(|member| member.epoll.upgrade()) {
            edges.extend(inner.session_edges());
        }
        edges
    }

    pub(crate) fn watch(
        self: &Arc<Self>,
        sleeper: &mut Sleeper,
        guards: &mut impl Extend<SleepGuard>,
    ) {
        let mut state = self.lock();
        state.sets.retain_mut(|set| !set.is_obsolete());
        state.sets.iter_mut().for_each(|set| set.watch(sleeper));
        let (guard, nested) = (self.fall_asleep(&mut state), state.nested.clone());
        drop(state);
        guards.extend([guard]);
        for inner in nested.iter().filter_map(|member| member.epoll.upgrade()) {
            inner.watch(sleeper, guards);
        }
    }

    pub(crate) fn check_daemon(&self) {
        self.lock().sets.iter().for_each(EventSet::check_daemon);
    }

    /// The nested instances that have a ready session. This holds one lock at a time, because a
    /// fork takes them all in arbitrary order.
    fn ready_nested(&self) -> Vec<Nested> {
        if !self.has_nested.load(Relaxed) {
            return Vec::new();
        }
        let nested = self.lock().nested.clone();
        nested.iter().filter_map(Nested::poll).collect()
    }

    fn prepare_set(&self, fd: c_int, socket: &Handle, state: &mut State) {
        if state.set_for(socket).is_none() {
            state.sets.push(EventSet::new(socket.attachment()));
            self.kick(fd, state);
        }
    }

    fn fall_asleep(self: &Arc<Self>, state: &mut State) -> SleepGuard {
        state.sleepers.asleep += 1;
        SleepGuard(self.clone(), state.sleepers.round)
    }

    /// Makes the kernel's instance readable until every thread that now sleeps on it has woken.
    fn kick(&self, fd: c_int, state: &mut State) {
        let sleepers = &mut state.sleepers;
        sleepers.round += 1;
        sleepers.outdated += std::mem::take(&mut sleepers.asleep);
        if sleepers.outdated > 0 && sleepers.kick.is_none() {
            let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK;
            let kick = seccomp::check(libc::SYS_eventfd2, &[])
                .and_then(|()| rustix::event::eventfd(1, flags));
            let Ok(kick) = kick.and_then(HiddenFd::new) else { return };
            let key = kick.number();
            let _ = kernel_control(
                fd,
                EPOLL_CTL_ADD,
                Registration { key, interest: READABLE, data: KICK },
            );
            sleepers.kick = Some((kick, Instant::now()));
            self.note_kernel_member();
        }
    }

    fn change_half(&self, fd: c_int, operation: c_int, socket: &Handle) {
        let mut state = self.lock();
        for member in state.registrations(socket) {
            self.control_half(fd, operation, socket, member, &mut state);
        }
    }

    fn control_half(
        &self,
        fd: c_int,
        operation: c_int,
        socket: &Handle,
        member: Registration,
        state: &mut State,
    ) {
        let Some(half) = socket.kernel_half().get() else { return };
        self.note_kernel_member();
        let interest = member.interest & !WRITABLE;
        let _ = kernel_control(
            fd,
            operation,
            Registration { key: half.as_raw_fd(), interest, ..member },
        );
        state.on_both_sides.retain(|old| old.key != member.key);
        if operation != EPOLL_CTL_DEL {
            let position = state.on_both_sides.partition_point(|it| it.data < member.data);
            state.on_both_sides.insert(position, member);
        }
    }
}

#[inline(always)]
fn apply(
    set: &mut EventSet,
    operation: c_int,
    socket: &Handle,
    member: Registration,
) -> Result<(), Errno> {
    match operation {
        EPOLL_CTL_ADD => set.add(socket, member),
        EPOLL_CTL_MOD => set.modify(socket, member),
        _ => set.remove(socket, member.key),
    }
}

/// [`Epoll::control`] for a session without a kernel half, on an instance that has had others. In any
/// other case it does nothing and returns `None`.
#[inline(always)]
pub(crate) fn control_short(
    fd: c_int,
    operation: c_int,
    socket: &Handle,
    member: Registration,
) -> Option<Result<(), Errno>> {
    let mut state = state_cell::lock_by_descriptor(fd)?;
    let set = state.set_for(socket).filter(|_| !socket.kernel_half().is_set())?;
    Some(apply(set, operation, socket, member))
}

/// The part of `sorted` that has this `data`.
#[inline]
fn with_data(sorted: &[Registration], data: u64) -> &[Registration] {
    let rest = &sorted[sorted.partition_point(|it| it.data < data)..];
    &rest[..rest.iter().take_while(|it| it.data == data).count()]
}

fn collect_from_kernel(
    fd: c_int,
    events: &mut [epoll_event],
    state: &mut State,
) -> Result<usize, Errno> {
    let arguments = [fd as usize, events.as_mut_ptr() as usize, events.len(), 0];
    // SAFETY: the kernel writes at most `events.len()` of them.
    let count = match unsafe { system_call(libc::SYS_epoll_wait, arguments) } {
        Err(Errno::INTR) => 0,
        count => count?,
    };
    if state.sleepers.kick.as_ref().is_some_and(|(_, since)| since.elapsed() > KICK_LIFETIME) {
        state.sleepers.outdated = 0;
        state.sleepers.end_kick();
    }
    Ok(without_kicks(&mut events[..count]))
}

/// Moves the events that `keep` wants to the front, and returns how many there are.
fn retain(events: &mut [epoll_event], mut keep: impl FnMut(&epoll_event) -> bool) -> usize {
    let mut kept = 0;
    for index in 0..events.len() {
        if keep(&events[index]) {
            events[kept] = events[index];
            kept += 1;
        }
    }
    kept
}

pub(crate) fn without_kicks(events: &mut [epoll_event]) -> usize {
    retain(events, |event| event.u64 != KICK)
}

/// Merges all events that carry `data` into one, and returns the new number of events.
fn merge(events: &mut [epoll_event], data: u64) -> usize {
    let all =
        events.iter().filter(|event| event.u64 == data).fold(0, |all, event| all | event.events);
    events.iter_mut().filter(|event| event.u64 == data).for_each(|event| event.events = all);
    let mut is_first = true;
    retain(events, |event| event.u64 != data || std::mem::take(&mut is_first))
}
