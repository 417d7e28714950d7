//! The lcore's side of the wake-up protocol ([`fastsock_session::wake`]): telling a program's
//! threads that sessions have changed, and waking only those that sleep.
//!
//! Changes are collected during a turn and flushed together at its end.

use std::sync::atomic::Ordering::{Relaxed, Release};

use fastsock_session::shared::{MAX_EVENT_SETS, MAX_WAKE_SOCKETS, SlotId};
use fastsock_session::wake::{barrier, ones};
use rustix::net::SendFlags;
use rustix::thread::futex;

use crate::application::Application;

impl Application {
    /// Records a change that matters only to a thread that waits for exactly that change, such as a
    /// command's answer.
    #[inline]
    pub(crate) fn mark_dirty(&mut self, id: SlotId) {
        if !std::mem::replace(&mut self.sessions[id.index()].is_dirty, true) {
            self.dirty.push(id);
        }
    }

    /// Records an event that every watcher of the session should hear of, epoll sets included.
    #[inline]
    pub(crate) fn mark_event(&mut self, id: SlotId) {
        self.sessions[id.index()].has_event = true;
        self.mark_dirty(id);
    }

    /// Wakes the watchers of every session that changed in this turn.
    #[inline]
    pub(crate) fn flush(&mut self) {
        if self.dirty.is_empty() {
            return;
        }
        barrier();
        let mut event_sets = [0u64; MAX_EVENT_SETS / 64];
        for position in 0..self.dirty.len() {
            let id = self.dirty[position];
            let has_event = self.take_event(id);
            if self.has_refused_data(id) {
                self.inbox().ready.insert(id.index());
            }
            let watchers = &self.segment.slot(id).watchers;
            if has_event {
                watchers.event_sets.for_each(MAX_EVENT_SETS, |set| {
                    self.segment.event_sets[set].ready.insert(id.index());
                    event_sets[set / 64] |= 1 << (set % 64);
                });
                watchers.wake_sockets.drain(self.wake_sockets.len(), |wake_socket| {
                    self.signal_wake_socket(wake_socket)
                });
            }
            if watchers.futex.ring() {
                let _ = futex::wake(watchers.futex.word(), futex::Flags::empty(), i32::MAX as u32);
            }
        }
        self.dirty.clear();
        barrier();
        for (index, word) in event_sets.into_iter().enumerate() {
            for set in ones(word).map(|bit| &self.segment.event_sets[index * 64 + bit]) {
                set.sleepers.drain(self.wake_sockets.len(), |wake_socket| {
                    self.signal_wake_socket(wake_socket)
                });
            }
        }
    }

    /// Clears the session's dirty mark, and returns whether it has an event for its watchers.
    #[inline]
    fn take_event(&mut self, id: SlotId) -> bool {
        let (slot, session) = (self.segment.slot(id), &mut self.sessions[id.index()]);
        session.is_dirty = false;
        // The reader may have made room before it could see that we wanted some.
        if session.full_at.is_some_and(|head| head != self.segment.receive_fifo(id).head()) {
            self.segment.inboxes[self.shard.index].ready.insert(id.index());
        }
        let has_space = slot.app.wants_space.load(Relaxed) != 0
            && slot.options.is_writable_with(self.segment.send_fifo(id).len());
        if has_space {
            slot.app.wants_space.store(0, Relaxed);
            slot.stack.space_events.fetch_add(1, Release);
            barrier();
        }
        std::mem::take(&mut session.has_event) || has_space
    }

    fn signal_wake_socket(&self, wake_socket: usize) {
        if let Some(Some((_, socket))) = self.wake_sockets.get(wake_socket)
            && self.segment.wake_sockets[wake_socket % MAX_WAKE_SOCKETS].0.ring()
        {
            let _ = rustix::net::send(socket, &[0], SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
        }
    }
}
