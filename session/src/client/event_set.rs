//! The sessions in one epoll instance. The stack marks those that changed in a shared ready set;
//! what to report is worked out here, from the session's state at that moment.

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
    /// Tells apart registrations of one session: the descriptor that it was added by.
    pub key: i32,
    /// `EPOLL*` bits.
    pub interest: u32,
    pub data: u64,
}

struct Entry {
    registration: Registration,
    /// The handle's life when it was added. Closing a socket so needs no visit here.
    life: u32,
    reported: Option<Stamp>,
}

impl Entry {
    #[inline]
    fn due(&self, socket: &Handle) -> Option<(u32, Stamp)> {
        let interest = self.registration.interest;
        let stamp = socket.stamp(interest);
        let is_old_news = self.reported.is_some_and(|reported| {
            interest & ONESHOT != 0 || interest & EDGE != 0 && reported == stamp
        });
        let events = if is_old_news { 0 } else { socket.readiness(interest) };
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
    /// The shared half, and the process that it belongs to: a fork needs one of its own.
    shared: Option<(usize, Owner)>,
    /// By slot.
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
        entries.push(Entry { registration, life: socket.life(), reported: None });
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

    /// Counts a one-shot registration as reported.
    pub fn disarm(&mut self, socket: &Handle, key: i32) {
        for entry in self.entries(socket).iter_mut().filter(|it| it.registration.key == key) {
            entry.reported = Some(socket.stamp(0));
        }
    }

    pub fn registrations(&mut self, socket: &Handle) -> Vec<Registration> {
        self.entries(socket).iter().map(|entry| entry.registration).collect()
    }

    /// Reports up to `limit` events, taking sessions in turn, and returns how many.
    pub fn collect(&mut self, limit: usize, mut report: impl FnMut(u32, u64)) -> usize {
        self.gather();
        let mut count = 0;
        for _ in 0..self.queue.len() {
            let Some(id) = (count < limit).then(|| self.queue.pop_front()).flatten() else { break };
            let socket = self.attachment.handles.get(id);
            let mut look_again = false;
            for entry in self.live_entries(id) {
                let Some((events, stamp)) = entry.due(socket) else { continue };
                look_again |= count == limit || entry.registration.interest & (EDGE | ONESHOT) == 0;
                if count < limit {
                    report(events, entry.registration.data);
                    entry.reported = Some(stamp);
                    count += 1;
                }
            }
            self.members[id.index()].is_queued = look_again;
            self.queue.extend(look_again.then_some(id));
        }
        count
    }

    /// Whether `collect` would report something.
    pub fn has_events(&mut self) -> bool {
        self.gather();
        while let Some(&id) = self.queue.front() {
            let socket = self.attachment.handles.get(id);
            if self.live_entries(id).iter().any(|entry| entry.due(socket).is_some()) {
                return true;
            }
            self.members[id.index()].is_queued = false;
            self.queue.pop_front();
        }
        false
    }

    pub fn watch(&mut self, sleeper: &mut Sleeper) {
        match self.shared() {
            Some(shared) => sleeper.enlist(self.attachment, &shared.sleepers),
            None => sleeper.tick(),
        }
    }

    /// Whether its daemon is gone, and all its sessions too.
    pub fn is_spent(&mut self) -> bool {
        self.attachment.is_dead()
            && (0..self.members.len()).all(|index| self.live_entries(SlotId::new(index)).is_empty())
    }

    /// For a caller that found nothing and will not sleep, and so would never notice otherwise.
    pub fn check_daemon(&self) {
        self.attachment.has_died_lately();
    }

    /// Queues a session whose registration changed, and has any sleeping thread woken for it.
    fn recheck(&mut self, socket: &Handle) {
        self.enqueue(socket.id());
        if self.shared().is_some_and(|shared| !shared.sleepers.is_empty()) {
            socket.request(request::SIGNAL);
        }
    }

    fn gather(&mut self) {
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
        let life = self.attachment.handles.get(id).life();
        let entries = &mut self.members[id.index()].entries;
        entries.retain(|entry| entry.life == life);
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
