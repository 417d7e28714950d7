//! Listening sessions: putting new connections in the accept queue, and evicting those that are
//! still there when the listener stops.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::Release;

use fastsock_protocols::boundary::sessions::{SocketId, Sockets, Tag};
use fastsock_session::Errno;
use fastsock_session::shared::{AcceptRecord, SlotId, request, status};

use crate::accept_queues::Entry;
use crate::application::Application;
use crate::lcore_shard::Eviction;
use crate::refusals::Refusal;
use crate::session::{Phase, TagParts};

impl Application {
    /// Must be called before the host listens, since any lcore may take a connection from then on.
    pub(crate) fn open_accept_queue(&mut self, id: SlotId, backlog: usize) {
        if !std::mem::replace(&mut self.sessions[id.index()].has_accept_queue, true) {
            self.receive_pool().reclaim(id);
        }
        self.accept_queues.lock().open(id, self.tag(id), backlog);
    }

    pub(crate) fn can_accept(&self, listener: Tag) -> bool {
        self.accept_queues.lock().has_room(&self.segment, TagParts::from(listener).id, listener)
    }

    /// Gives an established connection a slot and puts it in the accept queue. Returns its tag, or
    /// `None` if there is no slot or it cannot be queued.
    pub(crate) fn accept(
        &mut self,
        listener_tag: Tag,
        socket: SocketId,
        local: SocketAddr,
        remote: SocketAddr,
    ) -> Option<Tag> {
        let (id, listener) = (self.new_accepted_slot()?, TagParts::from(listener_tag).id);
        self.set_phase(id, Phase::Queued);
        let (flags, session) = (status::BOUND | status::CONNECTED, self.session(id));
        (session.socket, session.status) = (Some(socket), flags);
        let (entry, slot) = ((id, session.generation), self.segment.slot(id));
        slot.local.store(local);
        slot.remote.store(remote);
        slot.options.inherit(&self.segment.slot(listener).options);
        slot.stack.status.store(flags, Release);
        if remote.is_ipv4() && slot.options.marks(false) != slot.options.marks(true) {
            // The host copied the listener's hop limit and traffic class, which may be those for
            // IPv6.
            slot.app.requests.fetch_or(request::OPTIONS_CHANGED, Release);
            self.inbox().ready.insert(id.index());
        }
        let position = self.accept_queues.lock().push(&self.segment, listener, listener_tag, entry);
        let Some(position) = position else {
            self.free(id);
            return None;
        };
        self.sessions[id.index()].queued_at = position;
        self.expect_arrival(id);
        if let Some(next) = self.free_accepted.last().map(|&next| self.segment.slot(next)) {
            next.prefetch_for_request();
            next.prefetch_for_opening();
        }
        // The listener may belong to another lcore, and so have no record on this one yet.
        self.session(listener);
        self.mark_arrival(listener, size_of::<AcceptRecord>());
        Some(self.new_tag(id))
    }

    /// Resets the queued connections. They keep their slots until the client takes them off the
    /// queue.
    pub(crate) fn stop_accept_queue(&mut self, listener: SlotId, host: &mut impl Sockets) {
        let unaccepted = self.accept_queues.lock().stop(&self.segment, listener);
        self.evict_all(unaccepted, true, host);
    }

    /// Removes the session's accept queue, if it has one, and frees the connections in it. No
    /// thread of the program may be reading the queue.
    #[inline]
    pub(crate) fn remove_accept_queue(&mut self, id: SlotId, host: &mut impl Sockets) {
        if std::mem::take(&mut self.sessions[id.index()].has_accept_queue) {
            let unaccepted = self.accept_queues.lock().remove(&self.segment, id);
            self.evict_all(unaccepted, false, host);
        }
    }

    /// Resets a connection of this lcore, unless it has left its accept queue.
    pub(crate) fn evict(&mut self, eviction: Eviction, host: &mut impl Sockets) {
        let (id, generation) = eviction.entry;
        let session = self.session(id);
        if session.generation == generation && session.phase == Phase::Queued {
            self.abort_socket(id, host);
            if eviction.keeps_slot { self.fail(id, Errno::CONNRESET) } else { self.free(id) }
        }
    }

    pub(crate) fn is_in_accept_queue(&self, id: SlotId) -> bool {
        self.accept_queues.lock().contains(&self.segment, self.sessions[id.index()].queued_at)
    }

    fn evict_all(&mut self, entries: Vec<Entry>, keeps_slot: bool, host: &mut impl Sockets) {
        for entry in entries {
            let eviction = Eviction { application: self.index, entry, keeps_slot };
            if self.shard.owns(entry.0) {
                self.evict(eviction, host)
            } else {
                self.shard.send_eviction(eviction)
            }
        }
    }

    pub(crate) fn new_accepted_slot(&mut self) -> Option<SlotId> {
        if !self.may_add_socket() {
            return None;
        }
        self.free_accepted.pop().or_else(|| {
            let fresh =
                SlotId::accepted(self.accepted_slots, self.shard.index, self.shard.lcore_count());
            self.accepted_slots += usize::from(fresh.is_some());
            if fresh.is_none() {
                self.shard.refusals.note(Refusal::Sessions);
            }
            fresh
        })
    }
}
