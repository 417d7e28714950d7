//! An application (a process and its forks) as one lcore sees it, and the life cycle of its
//! sessions.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::time::{Duration, Instant};

use fastsock_protocols::boundary::sessions::{Sockets, Tag};
use fastsock_protocols::tls::Registry;
use fastsock_session::Errno;
use fastsock_session::shared::{Opt, Owner, PrivatePool, Segment, SlotId, request, status};
use fastsock_session::wake::Inbox;
use parking_lot::Mutex;

use crate::accept_queues::AcceptQueues;
use crate::lcore_shard::LcoreShard;
use crate::message::Start;
use crate::session::{Phase, Session, TagParts};

/// Nothing signals that the pool has room again, so sessions that lack memory retry at this
/// interval.
pub(crate) const MEMORY_RETRY_INTERVAL: Duration = Duration::from_millis(10);
/// The number of one application's sessions that a turn serves. Programs hear nothing until a turn
/// ends, so with long turns they and the lcore would wait for each other's big batch. Short turns
/// keep both busy.
const SESSIONS_PER_TURN: usize = 16;

pub(crate) struct Process {
    pub owner: Owner,
    pub program: String,
}

pub(crate) struct Application {
    /// The application's index, which is the same on every lcore.
    pub index: usize,
    pub shard: Arc<LcoreShard>,
    pub segment: Arc<Segment>,
    pub accept_queues: Arc<Mutex<AcceptQueues>>,
    pub doorbell: Arc<OwnedFd>,
    pub host: usize,
    pub uid: u32,
    /// The lowest port that the application may bind.
    pub first_port: u16,
    pub program: String,
    pub tls: Arc<Registry>,
    pub processes: Vec<Option<Process>>,
    /// Counts the processes that have been added, so that each gets a new [`Owner`].
    pub process_serial: u32,
    /// The daemon's end of each wake socket, by number, with the process that it belongs to.
    pub wake_sockets: Vec<Option<(Owner, Arc<OwnedFd>)>>,
    /// No process or token is left. Closed connections may still be sending.
    pub has_ended: bool,
    /// This application's part of [`LcoreShard::lingering_bytes`].
    pub lingering_bytes: i64,
    /// Another lcore is copying a parent's held sessions to its child, so no session may close.
    pub is_paused: bool,
    /// Indexed by slot. The entries for other lcores' slots stay unused.
    pub sessions: Vec<Session>,
    /// The chunks for this lcore's receive queues.
    pub pool: PrivatePool,
    /// Sessions that changed in this turn.
    pub dirty: Vec<SlotId>,
    /// Sessions that cannot deliver because the pool is empty, although their receive queue has
    /// room.
    pub awaiting_memory: Vec<SlotId>,
    memory_retried_at: Instant,
    /// Sessions that were taken from the inbox and have yet to be served.
    pending: VecDeque<SlotId>,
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
        let Start { index, segment, accept_queues, doorbell, host, uid, first_port, program, tls } =
            start;
        Self {
            index,
            pool: PrivatePool::new(shard.receive_chunks()),
            shard,
            segment,
            accept_queues,
            doorbell,
            host,
            uid,
            first_port,
            program,
            tls,
            processes: Vec::new(),
            process_serial: 0,
            wake_sockets: Vec::new(),
            has_ended: false,
            lingering_bytes: 0,
            is_paused: false,
            sessions: Vec::new(),
            dirty: Vec::new(),
            awaiting_memory: Vec::new(),
            memory_retried_at: Instant::now(),
            pending: VecDeque::new(),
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
        &self.segment.inboxes[self.shard.index]
    }

    /// The number of sends refused for lack of memory. The program writes the count, so it is
    /// capped here. Only the first lcore reports it, so that it is not added up twice.
    pub(crate) fn sends_refused(&self) -> u64 {
        let count = self.segment.sends_refused.load(Relaxed).min(u32::MAX.into());
        if self.shard.index == 0 { count } else { 0 }
    }

    pub(crate) fn is_served(&self) -> bool {
        !self.has_ended && !self.is_paused
    }

    /// Serves up to [`SESSIONS_PER_TURN`] of the sessions that have asked for attention, or all of
    /// them if `serves_all` is set. Returns whether there were any.
    #[inline]
    pub(crate) fn poll(&mut self, serves_all: bool, host: &mut impl Sockets) -> bool {
        if !self.is_served() {
            return false;
        }
        let mut worked = self.has_pending();
        if serves_all || !worked {
            worked |= self.take_requests();
        }
        let mut budget = if serves_all { usize::MAX } else { SESSIONS_PER_TURN };
        while budget > 0
            && let Some(id) = self.pending.pop_front()
        {
            // A bind lifts the budget, so that every pending close is served in the same turn. No
            // packet may reach a socket that was closed before its successor took the port.
            budget = if self.is_about_to_bind(id) { usize::MAX } else { budget - 1 };
            self.serve_session(id, false, host);
        }
        worked
    }

    /// Moves the inbox's sessions to `pending`, and returns whether the program has asked for
    /// anything.
    #[inline]
    fn take_requests(&mut self) -> bool {
        let Self { segment, shard, pending, .. } = self;
        segment.inboxes[shard.index].ready.drain(|index| {
            pending.extend(Some(SlotId::new(index)).filter(|&id| shard.owns(id)));
        });
        let has_asked = !pending.is_empty();
        if !self.awaiting_memory.is_empty()
            && self.memory_retried_at.elapsed() >= MEMORY_RETRY_INTERVAL
        {
            // Without this, each duplicate of a session would add another when its retry fails.
            self.awaiting_memory.sort_unstable_by_key(|id| id.index());
            self.awaiting_memory.dedup();
            self.pending.extend(self.awaiting_memory.drain(..));
            self.memory_retried_at = Instant::now();
        }
        has_asked
    }

    pub(crate) fn has_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    #[inline]
    pub(crate) fn session(&mut self, id: SlotId) -> &mut Session {
        if self.sessions.len() <= id.index() {
            self.sessions.resize_with(id.index() + 1, Session::default);
        }
        &mut self.sessions[id.index()]
    }

    /// Does everything that the slot asks for, and closes the session if nobody holds it.
    /// `may_be_orphaned` says that it may have lost its last holder without being released.
    pub(crate) fn serve_session(
        &mut self,
        id: SlotId,
        may_be_orphaned: bool,
        host: &mut impl Sockets,
    ) {
        let Session { phase, generation, .. } = *self.session(id);
        if phase.is_gone(id) {
            return;
        }
        // This is decided first, so that whatever the last holder asked for before it released the
        // session is seen below.
        let was_released = self.segment.slot(id).app.released.load(SeqCst) == generation + 1;
        let is_abandoned =
            (was_released || may_be_orphaned && phase != Phase::Queued) && !self.is_held(id);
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
            if requests & request::SHUT_WRITE != 0 && !session.is_udp {
                host.shutdown_write(socket);
            }
            host.wake(socket);
        }
        if requests & request::REFUSE_DATA != 0 && !session.is_udp {
            session.refuses_after.get_or_insert(self.segment.receive_fifo(id).tail().position);
        }
        let is_connecting = session.status & (status::CONNECTED | status::LISTENING) == 0;
        if requests & request::STOP_CONNECTING != 0 && is_connecting || self.has_refused_data(id) {
            self.reset(id, host);
        }
        if requests & request::SIGNAL != 0 {
            self.mark_event(id);
        }
    }

    /// Counts a host socket that the session is about to get, and returns its tag.
    pub(crate) fn new_tag(&mut self, id: SlotId) -> Tag {
        self.live_sockets += 1;
        self.total_sockets += 1;
        self.shard.count_sockets(1);
        self.tag(id)
    }

    pub(crate) fn tag(&self, id: SlotId) -> Tag {
        TagParts { application: self.index, id, epoch: self.sessions[id.index()].epoch }.into()
    }

    pub(crate) fn forget_socket(&mut self) {
        self.live_sockets = self.live_sockets.saturating_sub(1);
        self.shard.count_sockets(-1);
    }

    pub(crate) fn set_status(&mut self, id: SlotId, change: impl FnOnce(u32) -> u32) {
        let session = &mut self.sessions[id.index()];
        session.status = change(session.status);
        self.segment.slot(id).stack.status.store(session.status, Release);
        self.mark_event(id);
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
        last.is_some_and(|last| last != self.segment.receive_fifo(id).tail().position)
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
        session.phase = Phase::Closing;
        // RFC 2525 §2.17: closing with data unread resets the peer.
        let must_reset = !session.is_udp
            && session.status & status::LISTENING == 0
            && (!self.segment.receive_fifo(id).is_empty()
                || self.segment.slot(id).options.get(Opt::Linger) == 0);
        if must_reset { host.abort(socket) } else { host.close(socket) }
    }

    /// Resets the slot and makes it available for another session.
    pub(crate) fn free(&mut self, id: SlotId) {
        self.discard_unsent(id);
        if let Some(ahead) = self.sessions[id.index()].ahead.take() {
            let mut chunks = self.pool.source(&self.segment, id);
            self.segment.receive_fifo(id).end_write_ahead(ahead, &mut chunks);
        }
        if !self.segment.receive_fifo(id).is_empty() {
            self.pool.reclaim(&self.segment, id);
        }
        let (slot, session) = (self.segment.slot(id), &mut self.sessions[id.index()]);
        slot.reset(session.generation + 1);
        *session = Session {
            epoch: session.epoch.wrapping_add(1),
            generation: session.generation + 1,
            commands_done: slot.stack.commands_done.load(Relaxed),
            holder: session.holder,
            send_head: session.send_head,
            peeked_to: session.send_head,
            is_dirty: session.is_dirty,
            ..Session::default()
        };
        if id.is_accepted() {
            self.free_accepted.push(id);
        } else {
            self.segment.opened.remove(id.number());
        }
    }

    pub(crate) fn discard_unsent(&mut self, id: SlotId) {
        let (session, unsent) = (&mut self.sessions[id.index()], self.segment.send_fifo(id));
        let tail = unsent.tail();
        if tail.position != session.send_head.position {
            unsent.consume_to(tail);
        }
        (session.send_head, session.peeked_to, session.send_queued) = (tail, tail, 0);
    }
}
