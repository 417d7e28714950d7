//! The sessions in one epoll instance. The stack marks sessions that have changed in a shared ready
//! set. This module works out which events to report, from each session's current state.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::readiness::Stamp;
use super::reopen::Health;
use super::{Attachment, Handle, Sleeper};
use crate::shared::{Owner, SharedEventSet, SlotId, request};
use crate::{Errno, wake};

const EDGE: u32 = libc::EPOLLET as u32;
const ONESHOT: u32 = libc::EPOLLONESHOT as u32;
const EXCLUSIVE: u32 = libc::EPOLLEXCLUSIVE as u32;

#[derive(Clone, Copy)]
pub struct Registration {
    /// The descriptor that the session was added with. It distinguishes several registrations of
    /// one session.
    pub key: i32,
    /// `EPOLL*` bits.
    pub interest: u32,
    pub data: u64,
}

struct Entry {
    registration: Registration,
    /// The handle's close count when it was added. A different count means that the socket has been
    /// closed, so `close` need not visit each event set.
    close_count: u32,
    /// The session's stamp when an event was last reported.
    reported: Option<Stamp>,
}

impl Entry {
    #[inline]
    fn pending_events(&self, socket: &Handle) -> Option<(u32, Stamp)> {
        let interest = self.registration.interest;
        let stamp = socket.stamp(interest);
        let is_already_reported = self.reported.is_some_and(|reported| {
            interest & ONESHOT != 0 || interest & EDGE != 0 && reported == stamp
        });
        let events = if is_already_reported { 0 } else { socket.readiness(interest) };
        (events != 0).then_some((events, stamp))
    }
}

#[derive(Default)]
struct Member {
    entries: Vec<Entry>,
    is_queued: bool,
}

pub struct EventSet {
    attachment: &'static Attachment,
    /// The index of the [`SharedEventSet`], and the process that owns it. A forked child must claim
    /// its own.
    shared: Option<(usize, Owner)>,
    /// Indexed by slot.
    members: Vec<Member>,
    /// Sessions that may have something to report.
    queue: VecDeque<SlotId>,
    known_health: Health,
}

impl EventSet {
    pub fn new(attachment: &'static Attachment) -> Self {
        let (members, queue) = (Vec::new(), VecDeque::new());
        Self { attachment, shared: None, members, queue, known_health: Health::Alive }
    }

    pub fn is_for(&self, socket: &Handle) -> bool {
        std::ptr::eq(self.attachment, socket.attachment())
    }

    pub fn add(&mut self, socket: &Handle, registration: Registration) -> Result<(), Errno> {
        let index = self.shared_index().ok_or(Errno::NOSPC)?;
        let entries = self.entries(socket);
        if entries.iter().any(|entry| entry.registration.key == registration.key) {
            return Err(Errno::EXIST);
        }
        entries.push(Entry { registration, close_count: socket.close_count(), reported: None });
        socket.slot().watchers.event_sets.insert(index);
        wake::barrier();
        self.recheck(socket);
        Ok(())
    }

    pub fn modify(&mut self, socket: &Handle, registration: Registration) -> Result<(), Errno> {
        let mut entries = self.entries(socket).iter_mut();
        let entry =
            entries.find(|entry| entry.registration.key == registration.key).ok_or(Errno::NOENT)?;
        if (entry.registration.interest | registration.interest) & EXCLUSIVE != 0 {
            return Err(Errno::INVAL);
        }
        (entry.registration, entry.reported) = (registration, None);
        self.recheck(socket);
        Ok(())
    }

    pub fn remove(&mut self, socket: &Handle, key: i32) -> Result<(), Errno> {
        let entries = self.entries(socket);
        let index = entries.iter().position(|entry| entry.registration.key == key);
        entries.swap_remove(index.ok_or(Errno::NOENT)?);
        Ok(())
    }

    /// Marks a one-shot registration as already reported.
    pub fn disarm(&mut self, socket: &Handle, key: i32) {
        for entry in self.entries(socket).iter_mut().filter(|it| it.registration.key == key) {
            entry.reported = Some(socket.stamp(0));
        }
    }

    pub fn registrations(&mut self, socket: &Handle) -> Vec<Registration> {
        self.entries(socket).iter().map(|entry| entry.registration).collect()
    }

    /// Reports up to `limit` events, taking sessions round-robin, and returns the number reported.
    pub fn collect(&mut self, limit: usize, mut report: impl FnMut(u32, u64)) -> usize {
        self.refresh_queue();
        let mut count = 0;
        for _ in 0..self.queue.len() {
            let Some(id) = (count < limit).then(|| self.queue.pop_front()).flatten() else { break };
            let socket = self.attachment.handles.get(id);
            let mut requeue = false;
            for entry in self.live_entries(id) {
                let Some((events, stamp)) = entry.pending_events(socket) else { continue };
                requeue |= count == limit || entry.registration.interest & (EDGE | ONESHOT) == 0;
                if count < limit {
                    report(events, entry.registration.data);
                    entry.reported = Some(stamp);
                    count += 1;
                }
            }
            self.members[id.index()].is_queued = requeue;
            self.queue.extend(requeue.then_some(id));
        }
        count
    }

    /// Whether `collect` would report something.
    pub fn has_events(&mut self) -> bool {
        self.refresh_queue();
        while let Some(&id) = self.queue.front() {
            let socket = self.attachment.handles.get(id);
            if self.live_entries(id).iter().any(|entry| entry.pending_events(socket).is_some()) {
                return true;
            }
            self.members[id.index()].is_queued = false;
            self.queue.pop_front();
        }
        false
    }

    /// Arranges for `sleeper` to be woken when a session in the set changes.
    pub fn watch(&mut self, sleeper: &mut Sleeper) {
        match self.shared() {
            Some(shared) => sleeper.register(self.attachment, &shared.sleepers),
            None => sleeper.poll_periodically(),
        }
    }

    /// Whether the set's daemon has died and all of its sessions have been closed.
    pub fn is_obsolete(&mut self) -> bool {
        self.attachment.is_dead()
            && (0..self.members.len()).all(|index| self.live_entries(SlotId::new(index)).is_empty())
    }

    /// Checks that the daemon is alive. A caller that polls without ever sleeping would not
    /// otherwise notice its death.
    pub fn check_daemon(&self) {
        self.attachment.has_died_cached();
    }

    /// Queues a session whose registration has changed, and asks the stack to wake any thread that
    /// sleeps on the set.
    fn recheck(&mut self, socket: &Handle) {
        self.enqueue(socket.id());
        if self.shared().is_some_and(|shared| !shared.sleepers.is_empty()) {
            socket.request(request::SIGNAL);
        }
    }

    /// Queues the sessions that the stack has marked. Queues them all if the daemon's health has
    /// changed or no shared set is free.
    fn refresh_queue(&mut self) {
        let health = self.attachment.health();
        let is_as_before = std::mem::replace(&mut self.known_health, health) == health;
        match self.shared() {
            Some(shared) if is_as_before => {
                shared.ready.drain(|index| self.enqueue(SlotId::new(index)))
            }
            _ => self.enqueue_all(),
        }
    }

    #[inline]
    fn enqueue(&mut self, id: SlotId) {
        if let Some(member) = self.members.get_mut(id.index()).filter(|member| !member.is_queued) {
            member.is_queued = true;
            self.queue.push_back(id);
        }
    }

    fn enqueue_all(&mut self) {
        (0..self.members.len()).for_each(|index| self.enqueue(SlotId::new(index)));
    }

    fn entries(&mut self, socket: &Handle) -> &mut Vec<Entry> {
        if self.members.len() <= socket.id().index() {
            self.members.resize_with(socket.id().index() + 1, Member::default);
        }
        self.live_entries(socket.id())
    }

    #[inline]
    fn live_entries(&mut self, id: SlotId) -> &mut Vec<Entry> {
        let close_count = self.attachment.handles.get(id).close_count();
        let entries = &mut self.members[id.index()].entries;
        entries.retain(|entry| entry.close_count == close_count);
        entries
    }

    #[inline]
    fn shared(&mut self) -> Option<&'static SharedEventSet> {
        self.shared_index().map(|index| &self.attachment.segment.event_sets[index])
    }

    #[inline]
    fn shared_index(&mut self) -> Option<usize> {
        match self.shared {
            Some((index, owner)) if owner == self.attachment.me() => Some(index),
            _ => self.claim_shared(),
        }
    }

    #[cold]
    fn claim_shared(&mut self) -> Option<usize> {
        let (segment, me) = (&self.attachment.segment, self.attachment.me());
        let index = segment.event_sets_taken.claim()?;
        segment.event_set_owners[index].store(me.0, Relaxed);
        self.shared = Some((index, me));
        for id in (0..self.members.len()).map(SlotId::new) {
            if !self.live_entries(id).is_empty() {
                segment.slot(id).watchers.event_sets.insert(index);
            }
        }
        wake::barrier();
        self.enqueue_all();
        Some(index)
    }
}

impl Drop for EventSet {
    fn drop(&mut self) {
        let attachment = self.attachment;
        if let Some((index, owner)) = self.shared
            && owner == attachment.me()
            && !attachment.is_dead()
        {
            attachment.segment.event_set_owners[index].store(0, Release);
            attachment.segment.event_sets_taken.remove(index);
        }
    }
}
