//! The sessions in one epoll instance. The stack marks sessions that have changed in a shared ready
//! set. This module works out which events to report, from each session's current state.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::readiness::{IN, Stamp};
use super::{Attachment, Handle, Sleeper};
use crate::control::FullTable;
use crate::prefetch::{Access, prefetch};
use crate::shared::{Owner, SharedEventSet, SlotId, request};
use crate::wake::Arrivals;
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
    /// The session's stamp when an event was last reported, unless the registration is
    /// level-triggered.
    reported: Option<Stamp>,
}

impl Entry {
    /// The events to report, and what `reported` then becomes.
    #[inline(always)]
    fn pending_events(&self, socket: &Handle) -> Option<(u32, Option<Stamp>)> {
        let interest = self.registration.interest;
        let stamp = (interest & (EDGE | ONESHOT) != 0).then(|| socket.stamp(interest));
        if self.reported.is_some() && (interest & ONESHOT != 0 || self.reported == stamp) {
            return None;
        }
        let events = socket.readiness(interest);
        (events != 0).then_some((events, stamp))
    }
}

/// An event that a set has yet to report. It equals an earlier one unless something has happened to its
/// session or its registration since.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Edge {
    /// The address of the handle.
    socket: usize,
    key: i32,
    changes: u32,
    stamp: Stamp,
}

type Entries = SmallVec<[Entry; 1]>;

struct Member {
    socket: &'static Handle,
    entries: Entries,
    /// The handle's close count when the entries were added. A different count means that the socket
    /// has been closed, so `close` need not visit each event set.
    close_count: u32,
    is_queued: bool,
    /// How often a registration has been added or modified.
    changes: u32,
}

impl Member {
    #[inline(always)]
    fn live_entries(&mut self) -> &mut Entries {
        let close_count = self.socket.close_count();
        if std::mem::replace(&mut self.close_count, close_count) != close_count {
            self.entries.clear();
        }
        &mut self.entries
    }

    #[inline(always)]
    fn has_events(&mut self) -> bool {
        let socket = self.socket;
        self.live_entries().iter().any(|entry| entry.pending_events(socket).is_some())
    }

    #[inline(always)]
    fn enqueue(&mut self, queue: &mut VecDeque<usize>) {
        if !std::mem::replace(&mut self.is_queued, true) {
            queue.push_back(self.socket.id().index());
        }
    }

    /// Queues a session whose registration has changed, and asks the stack to wake any thread that
    /// sleeps on the set, if there is something to report.
    #[inline(always)]
    fn recheck(&mut self, queue: &mut VecDeque<usize>, claim: Option<Claim>) {
        self.changes = self.changes.wrapping_add(1);
        self.enqueue(queue);
        if claim.is_some_and(|claim| !claim.set.sleepers().is_empty()) && self.has_events() {
            self.socket.request(request::SIGNAL);
        }
    }
}

/// The members by slot. They are in blocks, so that each of many small sets stays small.
#[derive(Default)]
struct Members(Vec<Option<Box<[Option<Member>; Self::BLOCK]>>>);

impl Members {
    const BLOCK: usize = 32;

    #[inline(always)]
    fn get(&mut self, slot: usize) -> Option<&mut Member> {
        self.0.get_mut(slot / Self::BLOCK)?.as_mut()?[slot % Self::BLOCK].as_mut()
    }

    #[inline(always)]
    fn get_or_add(&mut self, socket: &Handle) -> &mut Member {
        let slot = socket.id().index();
        if self.get(slot).is_none() {
            return self.add(socket);
        }
        self.get(slot).expect("it is there")
    }

    #[cold]
    fn add(&mut self, socket: &Handle) -> &mut Member {
        let slot = socket.id().index();
        if self.0.len() <= slot / Self::BLOCK {
            self.0.resize_with(slot / Self::BLOCK + 1, || None);
        }
        let new_block = || Box::new([const { None }; Self::BLOCK]);
        let new = || Member {
            socket: socket.to_static(),
            entries: Entries::new(),
            close_count: socket.close_count(),
            is_queued: false,
            changes: 0,
        };
        self.0[slot / Self::BLOCK].get_or_insert_with(new_block)[slot % Self::BLOCK]
            .get_or_insert_with(new)
    }

    /// The sockets that have a registration.
    fn registered(&mut self) -> impl Iterator<Item = &'static Handle> {
        let all = self.0.iter_mut().flatten().flat_map(|block| block.iter_mut().flatten());
        all.filter_map(|member| (!member.live_entries().is_empty()).then_some(member.socket))
    }
}

/// A [`SharedEventSet`], and the process that claimed it. A forked child must claim its own.
#[derive(Clone, Copy)]
struct Claim {
    number: usize,
    set: &'static SharedEventSet,
    owner: Owner,
}

pub struct EventSet {
    attachment: &'static Attachment,
    claim: Option<Claim>,
    members: Members,
    /// The slots of the sessions that may have something to report.
    queue: VecDeque<usize>,
    /// Room to sort the sessions that the stack has marked.
    arrivals: Arrivals,
    was_dead: bool,
}

impl EventSet {
    pub fn new(attachment: &'static Attachment) -> Self {
        let (members, queue, arrivals) = Default::default();
        Self { attachment, claim: None, members, queue, arrivals, was_dead: false }
    }

    #[inline]
    pub fn is_for(&self, socket: &Handle) -> bool {
        std::ptr::eq(self.attachment, socket.attachment())
    }

    pub fn add(&mut self, socket: &Handle, registration: Registration) -> Result<(), Errno> {
        let claim @ Some(Claim { number, .. }) = self.claim() else {
            self.attachment.report_full(FullTable::EventSets);
            return Err(Errno::NOSPC);
        };
        self.attachment.segment.event_sets_of(socket.id()).insert(number).ok_or(Errno::NOMEM)?;
        let member = self.members.get_or_add(socket);
        let entries = member.live_entries();
        if entries.iter().any(|entry| entry.registration.key == registration.key) {
            return Err(Errno::EXIST);
        }
        entries.push(Entry { registration, reported: None });
        wake::barrier();
        member.recheck(&mut self.queue, claim);
        Ok(())
    }

    pub fn modify(&mut self, socket: &Handle, registration: Registration) -> Result<(), Errno> {
        let (claim, member) = (self.claim(), self.members.get_or_add(socket));
        let mut entries = member.live_entries().iter_mut();
        let entry =
            entries.find(|entry| entry.registration.key == registration.key).ok_or(Errno::NOENT)?;
        if (entry.registration.interest | registration.interest) & EXCLUSIVE != 0 {
            return Err(Errno::INVAL);
        }
        (entry.registration, entry.reported) = (registration, None);
        member.recheck(&mut self.queue, claim);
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
        let entries = self.members.get(socket.id().index()).map(Member::live_entries);
        entries.into_iter().flatten().map(|entry| entry.registration).collect()
    }

    /// Reports up to `limit` events, and returns the number reported. Sessions come in the order in
    /// which their events arrived, and one that is still ready then goes to the back.
    pub fn collect(&mut self, limit: usize, mut report: impl FnMut(u32, u64)) -> usize {
        self.refresh_queue();
        let (mut count, mut last_readable) = (0, None::<&Handle>);
        for _ in 0..self.queue.len() {
            let Some(slot) = (count < limit).then(|| self.queue.pop_front()).flatten() else {
                break;
            };
            let Some(member) = self.members.get(slot) else { continue };
            let (socket, mut requeue) = (member.socket, false);
            for entry in member.live_entries() {
                let Some((events, stamp)) = entry.pending_events(socket) else { continue };
                requeue |= count == limit || entry.registration.interest & (EDGE | ONESHOT) == 0;
                if count < limit {
                    report(events, entry.registration.data);
                    entry.reported = stamp;
                    count += 1;
                    if events & IN != 0 {
                        match last_readable.replace(socket) {
                            Some(earlier) => earlier.note_next_ready(socket),
                            None => socket.expect_read(),
                        }
                    }
                }
            }
            member.is_queued = requeue;
            if requeue {
                self.queue.push_back(slot);
            } else if member.entries.is_empty() && socket.holders() > 0 {
                self.stop_watching(socket);
            }
        }
        count
    }

    /// Whether `collect` would report something.
    pub fn has_events(&mut self) -> bool {
        self.refresh_queue();
        while let Some(member) = self.queue.front().and_then(|&slot| self.members.get(slot)) {
            if member.has_events() {
                return true;
            }
            member.is_queued = false;
            self.queue.pop_front();
        }
        false
    }

    /// Adds the events that `collect` would report to `edges`.
    pub fn edges(&mut self, edges: &mut Vec<Edge>) {
        if !self.has_events() {
            return;
        }
        for &slot in &self.queue {
            let Some(member) = self.members.get(slot) else { continue };
            let (socket, changes) = (member.socket, member.changes);
            edges.extend(member.live_entries().iter().filter_map(|entry| {
                let Registration { key, interest, .. } = entry.registration;
                let stamp = socket.stamp(interest);
                entry.pending_events(socket)?;
                Some(Edge { socket: std::ptr::from_ref(socket).addr(), key, changes, stamp })
            }));
        }
    }

    /// Arranges for `sleeper` to be woken when a session in the set changes.
    pub fn watch(&mut self, sleeper: &mut Sleeper) {
        match self.claim() {
            Some(claim) => sleeper.watch_set(self.attachment, claim.set),
            None if self.attachment.is_dead() => sleeper.await_daemon(),
            None => sleeper.poll_periodically(),
        }
    }

    /// Whether the set's daemon has died and all of its sessions have been closed.
    pub fn is_obsolete(&mut self) -> bool {
        self.attachment.is_dead() && self.members.registered().next().is_none()
    }

    /// Checks that the daemon is alive. A caller that polls without ever sleeping would not
    /// otherwise notice its death.
    pub fn check_daemon(&self) {
        self.attachment.has_died();
    }

    /// Queues the sessions that the stack has marked. Queues them all if the daemon has just died or
    /// no shared set is free.
    fn refresh_queue(&mut self) {
        let is_dead = self.attachment.is_dead();
        let is_as_before = std::mem::replace(&mut self.was_dead, is_dead) == is_dead;
        let Some(claim) = self.claim().filter(|_| is_as_before) else { return self.enqueue_all() };
        let Self { attachment, members, arrivals, queue, .. } = self;
        claim.set.ready.drain(|slot| {
            if let Some(member) = members.get(slot).filter(|member| !member.is_queued) {
                member.is_queued = true;
                prefetch(&member.socket.slot().stack, Access::Read);
                prefetch(&member.socket.slot().app, Access::Write);
                prefetch(&member.socket.slot().own, Access::Write);
                member.socket.options().prefetch(Access::Read);
                if arrivals.is_empty() {
                    member.socket.expect_read();
                }
                arrivals.push(slot);
            }
        });
        let slot_at = |index| attachment.segment.slot(SlotId::new(index));
        queue.extend(arrivals.drain(|index| slot_at(index).stack.event_order.load(Relaxed)));
    }

    fn enqueue_all(&mut self) {
        let sockets: Vec<_> = self.members.registered().collect();
        sockets.into_iter().for_each(|it| self.members.get_or_add(it).enqueue(&mut self.queue));
    }

    fn entries(&mut self, socket: &Handle) -> &mut Entries {
        self.members.get_or_add(socket).live_entries()
    }

    /// Spares the stack from marking a session that is open but no longer in the set.
    fn stop_watching(&self, socket: &Handle) {
        let event_sets = self.attachment.segment.event_sets_of(socket.id());
        self.own_claim().inspect(|claim| event_sets.remove(claim.number));
    }

    #[inline]
    fn own_claim(&self) -> Option<Claim> {
        self.claim.filter(|claim| claim.owner == self.attachment.me())
    }

    #[inline(always)]
    fn claim(&mut self) -> Option<Claim> {
        self.own_claim().or_else(|| self.claim_anew())
    }

    #[cold]
    fn claim_anew(&mut self) -> Option<Claim> {
        let (segment, owner) = (&self.attachment.segment, self.attachment.me());
        let number = segment.event_set_claims.claim(owner)?;
        let watch = |socket: &Handle| segment.event_sets_of(socket.id()).insert(number).is_some();
        let Some(set) = segment.event_set(number).filter(|_| self.members.registered().all(watch))
        else {
            segment.event_set_claims.release(number);
            return None;
        };
        self.claim = Some(Claim { number, set, owner });
        wake::barrier();
        self.enqueue_all();
        self.claim
    }
}

impl Drop for EventSet {
    fn drop(&mut self) {
        if let Some(claim) = self.own_claim().filter(|_| !self.attachment.is_dead()) {
            let sockets: Vec<_> = self.members.registered().collect();
            sockets.into_iter().for_each(|socket| self.stop_watching(socket));
            self.attachment.segment.event_set_claims.release(claim.number);
        }
    }
}
