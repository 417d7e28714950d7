//! The lcore's side of the wake-up protocol ([`fastsock_session::wake`]): telling a program's
//! threads that sessions have changed, and waking only those that sleep.
//!
//! Changes are collected during a turn and flushed together at its end.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use fastsock_session::prefetch::{Access, prefetch};
use fastsock_session::shared::{SlotId, wants};
use fastsock_session::wake::barrier;
use rustix::net::SendFlags;
use rustix::thread::futex;

use crate::application::Application;
use crate::timed_work::Retry;

/// The value of `Session::offers` for an event that concerns every waiter.
const EVERYONE: u8 = u8::MAX;
/// Once a flush has told this many watchers, it leaves the remaining sessions to the next turn.
const WATCHERS_PER_TURN: usize = 4096;

impl Application {
    /// Records a change that matters only to a thread that waits for exactly that change, such as a
    /// command's answer.
    #[inline(always)]
    pub(crate) fn mark_dirty(&mut self, id: SlotId) {
        if !std::mem::replace(&mut self.sessions[id.index()].is_dirty, true) {
            prefetch(&self.segment.slot(id).watchers, Access::Read);
            self.dirty.push(id);
        }
    }

    /// Records an event that every watcher of the session should hear of, epoll sets included.
    #[inline]
    pub(crate) fn mark_event(&mut self, id: SlotId) {
        self.note_order(id, 0);
        self.sessions[id.index()].offers = EVERYONE;
        self.mark_dirty(id);
    }

    /// Records that `count` bytes, which are one connection, datagram or piece of a stream, have just
    /// entered the receive queue.
    #[inline]
    pub(crate) fn mark_arrival(&mut self, id: SlotId, count: usize) {
        self.note_order(id, count);
        self.mark_offer(id);
    }

    /// Tells every watcher, but only one more of the threads that wait to take from the session.
    #[inline]
    pub(crate) fn mark_offer(&mut self, id: SlotId) {
        let offers = &mut self.sessions[id.index()].offers;
        *offers = offers.saturating_add(1);
        self.mark_dirty(id);
    }

    /// A session that already has unread data keeps its place in the order of events.
    #[inline]
    fn note_order(&self, id: SlotId, just_added: usize) {
        let slot = self.segment.slot(id);
        let (fifo, session) = (self.segment.receive_fifo(slot), &self.sessions[id.index()]);
        // The head is looked at last, since it has to come from the program's CPU.
        let is_first =
            fifo.tail().position.wrapping_sub(session.receive_origin) as usize == just_added;
        if session.offers == 0 && (is_first || fifo.len() <= just_added) {
            slot.stack.event_order.store(self.shard.next_event_order(), Relaxed);
        }
    }

    #[inline]
    pub(crate) fn has_changes(&self) -> bool {
        !self.dirty.is_empty() || !self.marked_sets.is_empty()
    }

    /// Wakes the watchers of every session that changed in this turn.
    #[inline]
    pub(crate) fn flush(&mut self, is_saturated: bool) {
        self.is_lcore_saturated = is_saturated;
        barrier();
        let (mut flushed, mut visits) = (0, self.marked_sets.len());
        while let Some(&id) = self.dirty.get(flushed).filter(|_| visits < WATCHERS_PER_TURN) {
            flushed += 1;
            let offers = self.take_offers(id);
            if self.has_refused_data(id) {
                self.inbox().ready.insert(id.index());
            }
            if offers > 0 {
                visits += self.mark_event_sets(id);
                if !self.segment.waiters_of(id).is_empty() {
                    visits += self.wake_waiters(id, offers);
                }
            }
            let sleep_flag = &self.segment.slot(id).watchers.futex;
            if sleep_flag.ring() {
                self.announce_load();
                let _ = futex::wake(sleep_flag.word(), futex::Flags::empty(), i32::MAX as u32);
            }
        }
        self.dirty.drain(..flushed);
        barrier();
        self.marked_sets.sort_unstable();
        self.marked_sets.dedup();
        visits = 0;
        while let Some(number) = self.marked_sets.pop_if(|_| visits < WATCHERS_PER_TURN) {
            let Some(set) = self.segment.event_set(number.into()) else { continue };
            set.sleepers().for_each(|waiter| {
                set.sleepers().remove(waiter);
                self.signal(waiter);
                visits += 1;
            });
        }
    }

    /// Returns the number of sets.
    #[inline]
    fn mark_event_sets(&mut self, id: SlotId) -> usize {
        let (Self { segment, marked_sets, .. }, mut count) = (self, 0);
        segment.event_sets_of(id).for_each(|number| {
            segment.event_set(number).map(|set| set.ready.insert(id.index()));
            if marked_sets.last() != Some(&(number as u16)) {
                marked_sets.push(number as u16);
            }
            count += 1;
        });
        count
    }

    /// Wakes the session's waiters, but no more than `offers` of those that wait to take from it.
    /// Returns the number of waiters.
    #[inline(never)]
    fn wake_waiters(&mut self, id: SlotId, mut offers: u8) -> usize {
        let (waiters, mut has_spared_any, mut count) = (self.segment.waiters_of(id), false, 0);
        waiters.for_each(|number| {
            count += 1;
            let takes_from = self.segment.waiter(number).map(|it| it.takes_from.load(SeqCst));
            let is_taker = offers != EVERYONE && takes_from == Some(id.index() as u32 + 1);
            if is_taker && offers == 0 {
                has_spared_any = true;
            } else {
                waiters.remove(number);
                offers -= u8::from(self.signal(number) && is_taker);
            }
        });
        drop(waiters);
        if has_spared_any {
            self.retry(id, Retry::Offer);
        }
        count
    }

    /// Clears the session's dirty mark, and returns its `offers`: 0 if it has no event for its
    /// watchers.
    #[inline]
    fn take_offers(&mut self, id: SlotId) -> u8 {
        let (slot, session) = (self.segment.slot(id), &mut self.sessions[id.index()]);
        session.is_dirty = false;
        let offers = std::mem::take(&mut session.offers);
        let is_waiting =
            slot.app.wants_space.load(Relaxed) != wants::NOTHING && !session.lacks_send_memory;
        // The reader may have made room before it could see that we wanted some.
        if session.full_at.is_some_and(|head| head != self.segment.receive_fifo(slot).head()) {
            self.inbox().ready.insert(id.index());
        }
        if !is_waiting {
            return offers;
        }
        if !self.segment.is_writable(slot) {
            let _ =
                slot.app.wants_space.compare_exchange(wants::MEMORY, wants::ROOM, Relaxed, Relaxed);
            return offers;
        }
        slot.app.wants_space.store(wants::NOTHING, Relaxed);
        slot.stack.space_events.fetch_add(1, Release);
        self.note_order(id, 0);
        barrier();
        EVERYONE
    }

    /// The waiter may already be asleep on the socket, and may have missed a signal.
    pub(crate) fn add_wake_socket(&mut self, waiter: usize, socket: Arc<OwnedFd>) {
        signal_socket(&socket);
        self.wake_sockets.insert(waiter, socket);
    }

    /// Call this before waking a thread.
    fn announce_load(&self) {
        let (word, value) = (&self.segment.is_waker_saturated, self.is_lcore_saturated.into());
        // A needless store would take the line from the program's CPUs.
        if word.load(Relaxed) != value {
            word.store(value, Relaxed);
        }
    }

    /// Returns whether the waiter was asleep, or about to be.
    fn signal(&self, number: usize) -> bool {
        let Some(waiter) = self.segment.waiter(number).filter(|it| it.flag.ring()) else {
            return false;
        };
        self.announce_load();
        if waiter.uses_socket.load(SeqCst) == 0 {
            let _ = futex::wake(waiter.flag.word(), futex::Flags::empty(), 1);
        } else if let Some(socket) = self.wake_sockets.get(&number) {
            signal_socket(socket);
        }
        true
    }
}

fn signal_socket(socket: &OwnedFd) {
    let _ = rustix::net::send(socket, &[0], SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
}
