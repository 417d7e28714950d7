//! An application (a process and its forks) as one lcore sees it, and the life cycle of its
//! sessions.

use std::collections::VecDeque;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use fastsock_protocols::boundary::sessions::{Sockets, Tag};
use fastsock_protocols::tls::Registry;
use fastsock_protocols::util::time::Instant;
use fastsock_session::Errno;
use fastsock_session::prefetch::{Access, prefetch};
use fastsock_session::shared::{
    Fifo, Opt, Owner, Pool, Released, Segment, SlotId, request, status,
};
use fastsock_session::wake::{Arrivals, Inbox};
use foldhash::HashMap;
use parking_lot::Mutex;

use crate::accept_queues::AcceptQueues;
use crate::bulk_copy::BulkCopy;
use crate::lcore_shard::{Counter, LcoreShard};
use crate::message::Start;
use crate::processes::Processes;
use crate::session::{Phase, Session, TagParts};
use crate::timed_work::{Reclaim, Retries, Retry};

/// The number of one application's sessions that a turn serves. Programs hear nothing until a turn
/// ends, so with long turns they and the lcore would wait for each other's big batch. Short turns
/// keep both busy.
const SESSIONS_PER_TURN: usize = 16;

pub(crate) struct Application {
    /// The application's index, which is the same on every lcore.
    pub index: usize,
    pub shard: Arc<LcoreShard>,
    pub segment: Arc<Segment>,
    /// This lcore's range of the application's receive chunks.
    pub receive_chunks: Range<usize>,
    pub accept_queues: Arc<Mutex<AcceptQueues>>,
    pub processes: Arc<Processes>,
    pub doorbell: Arc<OwnedFd>,
    pub host: usize,
    pub uid: u32,
    /// The sockets that the user's applications have on this lcore.
    pub users_sockets: Arc<Counter>,
    /// The lowest port that the application may bind.
    pub first_port: u16,
    pub program: String,
    pub tls: Arc<Registry>,
    /// The daemon's end of each wake socket, by its waiter's number.
    pub wake_sockets: HashMap<usize, Arc<OwnedFd>>,
    is_active: bool,
    /// When the application last had a request or an event.
    pub busy_at: Instant,
    /// No process or token is left. Closed connections may still be sending.
    pub has_ended: bool,
    /// This application's part of [`LcoreShard::lingering_bytes`].
    pub lingering_bytes: i64,
    /// Indexed by slot. The entries for other lcores' slots stay unused.
    pub sessions: Vec<Session>,
    /// The number of sessions whose phase is not `Unused`.
    pub session_count: usize,
    /// Sessions that changed in this turn.
    pub dirty: Vec<SlotId>,
    /// The event sets in which this turn has marked a session.
    pub marked_sets: Vec<u16>,
    /// Whether the lcore had no time to spare at the last flush.
    pub is_lcore_saturated: bool,
    pub bulk_copy: BulkCopy,
    pub retries: Retries,
    pub reclaim: Reclaim,
    /// Sessions that were taken from the inbox and have yet to be served.
    pub pending: VecDeque<SlotId>,
    /// Room to sort the sessions from the inbox.
    arrivals: Arrivals,
    /// How many of `pending` must be served before the lcore's message is.
    pub served_before_message: usize,
    /// Odd slots that can be reused for accepted connections.
    pub free_accepted: Vec<SlotId>,
    /// The number of odd slots that this lcore has ever used.
    pub accepted_slots: usize,
    /// The number of host sockets that have yet to be released.
    pub live_sockets: usize,
    pub total_sockets: u64,
}

impl Application {
    pub(crate) fn new(shard: Arc<LcoreShard>, start: Start) -> Self {
        Self {
            receive_chunks: shard.receive_chunks(start.chunks),
            index: start.index,
            users_sockets: shard.sockets_of(start.uid),
            busy_at: shard.now(),
            shard,
            segment: start.segment,
            accept_queues: start.accept_queues,
            processes: start.processes,
            doorbell: start.doorbell,
            host: start.host,
            uid: start.uid,
            first_port: start.first_port,
            program: start.program,
            tls: start.tls,
            wake_sockets: HashMap::default(),
            is_active: false,
            has_ended: false,
            lingering_bytes: 0,
            sessions: Vec::new(),
            session_count: 0,
            dirty: Vec::new(),
            marked_sets: Vec::new(),
            is_lcore_saturated: false,
            bulk_copy: BulkCopy::default(),
            retries: Retries::default(),
            reclaim: Reclaim::default(),
            pending: VecDeque::new(),
            arrivals: Arrivals::default(),
            served_before_message: 0,
            free_accepted: Vec::new(),
            accepted_slots: 0,
            live_sockets: 0,
            total_sockets: 0,
        }
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.has_ended && self.live_sockets == 0
    }

    #[inline]
    pub(crate) fn inbox(&self) -> &Inbox {
        self.segment.inbox(self.shard.index).expect("the segment is mapped whole")
    }

    #[inline]
    pub(crate) fn send_fifo(&self, id: SlotId) -> Fifo<'_> {
        self.segment.send_fifo(self.segment.slot(id))
    }

    #[inline]
    pub(crate) fn receive_fifo(&self, id: SlotId) -> Fifo<'_> {
        self.segment.receive_fifo(self.segment.slot(id))
    }

    #[inline]
    pub(crate) fn send_pool(&self) -> Pool<'_> {
        self.segment.send_pool(Owner::DAEMON)
    }

    #[inline]
    pub(crate) fn receive_pool(&self) -> Pool<'_> {
        self.shard.receive_pool(&self.segment, &self.receive_chunks)
    }

    /// Puts the application in the lcore's `active` list, unless it is there.
    #[inline]
    pub(crate) fn activate(&mut self, active: &mut Vec<usize>) {
        if !self.is_active {
            self.unpark(active);
        }
    }

    #[cold]
    fn unpark(&mut self, active: &mut Vec<usize>) {
        (self.is_active, self.busy_at) = (true, self.shard.now());
        self.inbox().sleep_flag.ring();
        active.push(self.index);
    }

    /// Returns whether the application may leave the `active` list.
    pub(crate) fn park(&mut self) -> bool {
        self.is_active = self.retries.due.is_some() || !self.prepare_sleep();
        if self.is_active {
            // A program that saw the flag armed could otherwise disarm it after the next arming.
            self.inbox().sleep_flag.ring();
        }
        !self.is_active
    }

    /// Arms the inbox, and returns whether the application has asked for nothing.
    pub(crate) fn prepare_sleep(&self) -> bool {
        let has_work = !self.pending.is_empty() || self.has_changes();
        self.has_ended || !has_work && self.inbox().prepare_sleep()
    }

    /// Serves up to [`SESSIONS_PER_TURN`] of the sessions that have asked for attention. Returns
    /// whether there were any.
    #[inline]
    pub(crate) fn poll(&mut self, now: Instant, host: &mut impl Sockets) -> bool {
        if self.has_ended {
            (self.retries.due, self.served_before_message) = (None, 0);
            return false;
        }
        if self.pending.is_empty() {
            self.take_requests();
        }
        let worked = !self.pending.is_empty();
        if worked {
            self.busy_at = now;
        }
        if self.retries.due.is_some_and(|due| due <= now) {
            self.run_retries();
        }
        let (mut budget, mut extra) = (SESSIONS_PER_TURN, 16 * SESSIONS_PER_TURN);
        while budget > 0
            && let Some(id) = self.pending.pop_front()
        {
            self.expect_request(id);
            // A bind raises the budget, so that other processes' pending closes are served in the same
            // turn. No packet should reach a socket that was closed before its successor took the port.
            budget += if self.is_about_to_bind(id) { std::mem::take(&mut extra) } else { 0 };
            budget -= 1;
            self.served_before_message = self.served_before_message.saturating_sub(1);
            self.serve_session(id, false, host);
        }
        worked
    }

    /// Prefetches the bytes that the session has probably written.
    #[inline]
    fn expect_request(&mut self, id: SlotId) {
        let Session { phase, last_sent, .. } = *self.session(id);
        if phase != Phase::Unused {
            self.send_fifo(id).prefetch(last_sent, Access::Read);
        }
    }

    /// Prefetches what the session's next arrival will be written to.
    #[inline]
    pub(crate) fn expect_arrival(&self, id: SlotId) {
        self.receive_fifo(id).prefetch(self.sessions[id.index()].last_received, Access::Write);
    }

    pub(crate) fn serve_requests_before_message(&mut self) {
        self.take_requests();
        self.served_before_message = self.pending.len();
    }

    /// Moves the inbox's sessions to `pending`, in the order in which they entered it.
    #[inline]
    fn take_requests(&mut self) {
        let Self { segment, shard, sessions, pending, arrivals, .. } = self;
        let Some(inbox) = segment.inbox(shard.index).filter(|it| !it.ready.is_empty()) else {
            return;
        };
        inbox.ready.drain(|index| {
            if shard.owns(SlotId::new(index)) {
                let slot = segment.slot(SlotId::new(index));
                slot.prefetch_for_request();
                if sessions.get(index).is_none_or(|it| it.phase == Phase::Unused) {
                    slot.prefetch_for_opening();
                    prefetch(&slot.own, Access::Read);
                }
                arrivals.push(index);
            }
        });
        let time_of = |index| segment.slot(SlotId::new(index)).app.request_order.load(Relaxed);
        pending.extend(arrivals.drain(time_of).map(SlotId::new));
    }

    #[inline]
    pub(crate) fn set_phase(&mut self, id: SlotId, phase: Phase) {
        let before = std::mem::replace(&mut self.session(id).phase, phase);
        self.session_count += usize::from(phase != Phase::Unused);
        self.session_count -= usize::from(before != Phase::Unused);
    }

    #[inline]
    pub(crate) fn session(&mut self, id: SlotId) -> &mut Session {
        if self.sessions.len() <= id.index() {
            self.sessions.resize_with(id.index() + 1, Session::default);
        }
        &mut self.sessions[id.index()]
    }

    /// Does everything that the slot asks for, and closes the session if nobody holds it.
    /// `has_lost_token` says that it may have lost its last holder without being released.
    pub(crate) fn serve_session(
        &mut self,
        id: SlotId,
        has_lost_token: bool,
        host: &mut impl Sockets,
    ) {
        let Session { phase, generation, has_had_token, is_udp, status, .. } = *self.session(id);
        if phase.is_gone(id) {
            return;
        }
        // This is decided first, so that whatever the last holder asked for before it released the
        // session is seen below.
        let is_abandoned = match self.segment.slot(id).release(generation) {
            // A connection can get no new holder, so its tally need not be fetched from the program's CPU.
            Some(Released::ByLastHolder)
                if !has_had_token && !is_udp && status & status::CONNECTED != 0 =>
            {
                true
            }
            Some(Released::Abruptly) if !has_lost_token => {
                self.has_had_holder(id) && !self.is_held(id)
            }
            release => (release.is_some() || has_lost_token) && !self.is_held(id),
        };
        let answer = self.run_command(id, host);
        self.serve_requests(id, host);
        if let Some(answer) = answer {
            self.publish_answer(id, answer);
        }
        if is_abandoned {
            self.close(id, host);
        }
    }

    #[inline]
    fn is_held(&mut self, id: SlotId) -> bool {
        let session = &mut self.sessions[id.index()];
        let holder = self.segment.holder(id, session.holder.into());
        session.holder = holder.map_or(session.holder, |index| index as u16);
        holder.is_some() || session.tokens > 0
    }

    /// Whether a session without a holder has lost one, as opposed to being about to get its first.
    #[cold]
    fn has_had_holder(&mut self, id: SlotId) -> bool {
        match self.sessions[id.index()].phase {
            Phase::Queued => !self.is_in_accept_queue(id),
            Phase::Unused if !self.segment.opened.contains(id.number()) => false,
            Phase::Unused
                if self.segment.holder(id, 0).is_none() && self.segment.are_holds_changing() =>
            {
                self.retry(id, Retry::Serve);
                false
            }
            _ => true,
        }
    }

    #[inline]
    fn serve_requests(&mut self, id: SlotId, host: &mut impl Sockets) {
        let (slot, session) = (self.segment.slot(id), &mut self.sessions[id.index()]);
        let requests = match slot.app.requests.load(Acquire) {
            0 => 0,
            _ => slot.app.requests.swap(0, AcqRel),
        };
        if session.full_at.take().is_some() {
            slot.stack.wants_room.store(0, Relaxed);
        }
        if let Some(socket) = session.socket {
            if requests & request::OPTIONS_CHANGED != 0 {
                host.set_options(socket, &slot.options_for_stack(None));
            }
            if requests & request::PUSH != 0 && !session.is_udp {
                host.push(socket);
            }
            if requests & request::SHUT_WRITE != 0 && !session.is_udp {
                host.shutdown_write(socket);
            }
            host.wake(socket);
        }
        if requests & request::REFUSE_DATA != 0 && !session.is_udp {
            session.refuses_after.get_or_insert(self.segment.receive_fifo(slot).tail().position);
        }
        let is_connecting = session.status & (status::CONNECTED | status::LISTENING) == 0;
        if requests & request::STOP_CONNECTING != 0 && is_connecting || self.has_refused_data(id) {
            self.reset(id, host);
        }
        if requests & request::SIGNAL != 0 {
            self.mark_event(id);
        }
        if requests & request::EVENT != 0 {
            self.set_status(id, |flags| flags.wrapping_add(status::EVENT_COUNT_UNIT));
        }
        if requests & request::REMIND != 0 {
            self.retry(id, Retry::Remind);
        }
        if requests & request::AWAIT_MEMORY != 0 {
            self.shard.send_memory_exhausted.add(1);
            self.sessions[id.index()].lacks_send_memory = true;
            self.retry(id, Retry::Write);
        }
    }

    /// Whether the lcore and the user may have another socket. If not, a refusal is counted.
    pub(crate) fn may_add_socket(&self) -> bool {
        self.shard.has_room(&self.users_sockets)
    }

    /// Counts a host socket that the session is about to get, and returns its tag.
    pub(crate) fn new_tag(&mut self, id: SlotId) -> Tag {
        self.live_sockets += 1;
        self.total_sockets += 1;
        self.shard.count_sockets(&self.users_sockets, 1);
        self.tag(id)
    }

    pub(crate) fn tag(&self, id: SlotId) -> Tag {
        TagParts { application: self.index, id, epoch: self.sessions[id.index()].epoch }.into()
    }

    pub(crate) fn forget_socket(&mut self) {
        self.live_sockets = self.live_sockets.saturating_sub(1);
        self.shard.count_sockets(&self.users_sockets, -1);
    }

    pub(crate) fn set_status(&mut self, id: SlotId, change: impl FnOnce(u32) -> u32) {
        self.store_status(id, change);
        self.mark_event(id);
    }

    /// Like `set_status`, but tells no watcher.
    pub(crate) fn store_status(&mut self, id: SlotId, change: impl FnOnce(u32) -> u32) {
        let session = &mut self.sessions[id.index()];
        session.status = change(session.status);
        self.segment.slot(id).stack.status.store(session.status, Release);
    }

    pub(crate) fn fail(&mut self, id: SlotId, error: Errno) {
        self.segment.slot(id).set_error(error);
        match self.sessions[id.index()].is_udp {
            true => self.set_status(id, |flags| flags.wrapping_add(status::EVENT_COUNT_UNIT)),
            false => self.set_status(id, |flags| flags | status::FAILED),
        }
    }

    /// As in Linux, data that comes after `SHUT_RDWR` resets the connection.
    #[inline]
    pub(crate) fn has_refused_data(&self, id: SlotId) -> bool {
        let last = self.sessions[id.index()].refuses_after;
        last.is_some_and(|last| last != self.receive_fifo(id).tail().position)
    }

    /// Ends the connection for both the peer and the program.
    pub(crate) fn reset(&mut self, id: SlotId, host: &mut impl Sockets) {
        self.abort_socket(id, host);
        self.fail(id, Errno::CONNRESET);
    }

    /// Aborts the host's socket at once. The session stays open.
    pub(crate) fn abort_socket(&mut self, id: SlotId, host: &mut impl Sockets) {
        let session = &mut self.sessions[id.index()];
        session.refuses_after = None;
        if let Some(socket) = session.socket.take() {
            session.epoch = session.epoch.wrapping_add(1);
            host.abort(socket);
        }
        self.discard_unsent(id);
    }

    /// Closes a session that nobody holds. If it has a socket, its slot is freed once the host
    /// releases that.
    pub(crate) fn close(&mut self, id: SlotId, host: &mut impl Sockets) {
        self.remove_accept_queue(id, host);
        let session = &mut self.sessions[id.index()];
        let Some(socket) = session.socket.take() else { return self.free(id) };
        self.set_phase(id, Phase::Closing);
        let session = &self.sessions[id.index()];
        // RFC 2525 §2.17: closing with data unread resets the peer.
        let must_reset = !session.is_udp
            && session.status & status::LISTENING == 0
            && (!self.receive_fifo(id).is_empty()
                || self.segment.slot(id).options.get(Opt::Linger) == 0);
        self.segment.slot(id).prefetch_for_reset();
        if !id.is_accepted() {
            self.segment.opened.prefetch(id.number());
        }
        if must_reset { host.abort(socket) } else { host.close(socket) }
    }

    /// Resets the slot and makes it available for another session.
    pub(crate) fn free(&mut self, id: SlotId) {
        self.discard_unsent(id);
        if let Some(queue) = self.sessions[id.index()].error_slot.take() {
            self.free(queue);
        }
        if self.sessions[id.index()].is_udp {
            let slot = self.segment.slot(id);
            [&slot.drops, &slot.path_changes].into_iter().for_each(|count| count.store(0, Relaxed));
        }
        if let Some(ahead) = self.sessions[id.index()].ahead.take() {
            self.receive_fifo(id).end_write_ahead(ahead, &mut self.receive_pool().source(id));
        }
        if !self.receive_fifo(id).is_empty() {
            self.receive_pool().reclaim(id);
        }
        self.set_phase(id, Phase::Unused);
        self.segment.event_sets_of(id).clear();
        self.segment.waiters_of(id).clear();
        let (slot, session) = (self.segment.slot(id), &mut self.sessions[id.index()]);
        slot.reset(session.generation + 1);
        *session = Session {
            epoch: session.epoch.wrapping_add(1),
            generation: session.generation + 1,
            commands_done: slot.stack.commands_done.load(Relaxed),
            holder: session.holder,
            send_head: session.send_head,
            peeked_to: session.send_head,
            last_sent: session.last_sent,
            last_received: session.last_received,
            is_dirty: session.is_dirty,
            retries: session.retries,
            receive_origin: self.segment.receive_fifo(slot).tail().position,
            ..Session::default()
        };
        if id.is_accepted() {
            self.free_accepted.push(id);
        } else {
            self.segment.opened.remove(id.number());
        }
    }

    pub(crate) fn discard_unsent(&mut self, id: SlotId) {
        let (session, unsent) =
            (&mut self.sessions[id.index()], self.segment.send_fifo(self.segment.slot(id)));
        let tail = unsent.tail();
        if tail.position != session.send_head.position {
            unsent.consume_to(tail);
        }
        (session.send_head, session.peeked_to, session.send_queued) = (tail, tail, 0);
    }
}
