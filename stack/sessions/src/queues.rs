//! The session layer as hosts see it: the [`Sessions`] and [`Stream`] traits, implemented on the
//! shared queues of bytes, datagrams and connections.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::{Relaxed, Release};

use fastsock_protocols::boundary::sessions::{
    Event, Queue, Sessions, SocketId, Stream, Tag, WriteMarks,
};
use fastsock_protocols::util::checksum::{Sum, Summing};
use fastsock_session::prefetch::{Access, prefetch};
use fastsock_session::shared::{
    Cursor, DRAINING_AFTER, Footprint, MIN_SHARE, Opt, Parts, Sink, SlotId, Source, Uncached,
    status, write_marks,
};
use fastsock_session::{DatagramInfo, QueuedError, wall_clock};

use crate::application::Application;
use crate::apps::{Apps, Counters};
use crate::session::{Phase, Session, TagParts};
use crate::timed_work::Retry;

/// The largest window that a connection offers until its program has begun to read. A window cannot be
/// taken back, so thousands of large ones would promise more memory than there is.
const FIRST_WINDOW: usize = 64 << 10;

/// The send and receive queues of one session.
pub(crate) struct Queues<'a> {
    pub application: &'a mut Application,
    pub counters: &'a mut Counters,
    pub id: SlotId,
}

impl Apps {
    pub(super) fn apply_event(&mut self, tag: Tag, event: Event) {
        if event == Event::Released
            && let Some(application) = self.application(tag)
        {
            application.forget_socket();
        }
        let Some(Queues { application, id, .. }) = self.queues(tag) else { return };
        let flag = match event {
            Event::Released => return application.free(id),
            _ if application.sessions[id.index()].phase == Phase::Closing => return,
            Event::Failed(error) => return application.fail(id, error),
            Event::Connected => status::CONNECTED,
            Event::PeerFinished => status::PEER_FINISHED,
            Event::SendFinished => status::SEND_FINISHED,
        };
        application.set_status(id, |flags| flags | flag);
    }

    fn application(&mut self, tag: Tag) -> Option<&mut Application> {
        self.activate(TagParts::from(tag).application)
    }

    /// The queues for the socket with this tag, or `None` if its session has given that socket up.
    #[inline(always)]
    fn queues(&mut self, tag: Tag) -> Option<Queues<'_>> {
        let TagParts { application, id, epoch } = tag.into();
        let application = self.applications.get_mut(application)?.as_deref_mut()?;
        application.activate(&mut self.active);
        let is_current = application.sessions.get(id.index())?.epoch == epoch;
        is_current.then_some(Queues { application, counters: &mut self.counters, id })
    }
}

impl Queues<'_> {
    /// The cursor that is `offset` bytes into the send queue.
    #[inline(always)]
    fn seek(&self, offset: usize) -> Cursor {
        let session = &self.application.sessions[self.id.index()];
        let fifo = || self.application.send_fifo(self.id);
        match offset.checked_sub(session.peeked_to.since(session.send_head)) {
            Some(0) => session.peeked_to,
            Some(rest) => fifo().skip(session.peeked_to, rest),
            None => fifo().skip(session.send_head, offset),
        }
    }

    #[inline(always)]
    fn read(&mut self, offset: usize, sink: &mut impl Sink) {
        let fifo = self.application.send_fifo(self.id);
        let end = fifo.read(self.seek(offset), sink.remaining(), sink);
        let session = &mut self.application.sessions[self.id.index()];
        session.peeked_to = end;
        if offset == 0 {
            session.last_sent = Footprint::new(end, session.send_queued);
            self.application.expect_arrival(self.id);
        }
        if self.application.segment.slot(self.id).options.is_on(Opt::NotSentLowWater) {
            self.note_sent(end);
        }
    }

    /// Tells the writer that the bytes before `end` have been sent, unless it knows of later ones.
    fn note_sent(&mut self, end: Cursor) {
        let Session { send_head, send_queued, .. } = self.application.sessions[self.id.index()];
        let sent_to = &self.application.segment.slot(self.id).sent_to;
        let known = sent_to.load(Relaxed).wrapping_sub(send_head.position) as usize;
        if known < end.since(send_head) || known > send_queued {
            sent_to.store(end.position, Relaxed);
            self.application.mark_dirty(self.id);
        }
    }

    /// The offset of the first end of a record that lies beyond `offset` and before the queue's end.
    fn record_end(&self, offset: usize) -> Option<usize> {
        let Session { send_head, send_queued, .. } = self.application.sessions[self.id.index()];
        let ends = self.application.segment.details(self.id)?.record_ends.iter();
        let offsets = ends.map(|end| end.load(Relaxed).wrapping_sub(send_head.position) as usize);
        offsets.filter(|end| (offset + 1..send_queued).contains(end)).min()
    }

    /// Notes the time before a stream's bytes become readable, if the program has asked for it.
    #[inline]
    fn stamp_arrival(&self) {
        let slot = self.application.segment.slot(self.id);
        if slot.options.wants_timestamps() {
            slot.arrived_at.store(wall_clock(), Relaxed);
        }
    }

    /// The receive queue's head, and the number of bytes that the queue still has room for.
    #[inline]
    pub(crate) fn room(&mut self) -> (Cursor, usize) {
        let capacity = self.receive_capacity();
        let fifo = self.application.receive_fifo(self.id);
        let head = fifo.head();
        (head, capacity.saturating_sub(fifo.len_from(head)))
    }

    /// The bytes that the receive queue may hold now: its buffer's size, or less if memory is short.
    #[inline(always)]
    fn receive_capacity(&mut self) -> usize {
        let Application { segment, sessions, shard, receive_chunks, .. } = &mut *self.application;
        let (slot, session) = (segment.slot(self.id), &mut sessions[self.id.index()]);
        if !session.is_being_read {
            let read =
                segment.receive_fifo(slot).head().position.wrapping_sub(session.receive_origin);
            session.is_being_read = read as usize >= DRAINING_AFTER;
        }
        let share = shard.receive_pool(segment, receive_chunks).share(session.is_being_read);
        slot.options.capacity(Opt::ReceiveBuffer).min(share.max(2 * slot.options.low_water()))
    }

    /// Whether a segment that ends `ahead` bytes past the tail must be dropped, although the window
    /// may allow it, so that other connections can still have their minimum shares.
    #[inline(always)]
    fn is_over_last_share(&self, ahead: usize) -> bool {
        self.application.receive_pool().is_nearly_full() && {
            let low_water = self.application.segment.slot(self.id).options.low_water();
            let unread = self.application.receive_fifo(self.id).len();
            unread >= low_water && unread + ahead > MIN_SHARE || ahead > FIRST_WINDOW
        }
    }

    /// Writes `count` bytes to the receive queue. If the pool runs out it writes fewer, or none if
    /// that would be fewer than `at_least`.
    #[inline]
    pub(crate) fn write(
        &mut self,
        source: &mut impl Source,
        count: usize,
        at_least: usize,
    ) -> usize {
        let (fifo, pool) =
            (self.application.receive_fifo(self.id), self.application.receive_pool());
        let written = fifo.write(&mut pool.source(self.id), source, count, at_least);
        self.counters.receive_memory_exhausted += u64::from(written < count);
        if written > 0 {
            self.application.mark_arrival(self.id, written);
        }
        written
    }

    #[inline(always)]
    fn fill_ahead(&mut self, offset: usize, source: &mut impl Source) -> Option<()> {
        if self.is_over_last_share(offset + source.remaining()) {
            self.counters.receive_memory_exhausted += 1;
            return None;
        }
        let Application { segment, shard, sessions, receive_chunks, .. } = &mut *self.application;
        let fifo = segment.receive_fifo(segment.slot(self.id));
        let mut chunks = shard.receive_pool(segment, receive_chunks).source(self.id);
        let ahead = &mut sessions[self.id.index()].ahead;
        if ahead.is_none() {
            *ahead = fifo.begin_write_ahead(&mut chunks);
        }
        let written =
            ahead.as_mut().and_then(|it| fifo.write_ahead(it, &mut chunks, offset, source));
        self.counters.receive_memory_exhausted += u64::from(written.is_none());
        written
    }

    /// Arranges for the host's socket to be woken once the reader has moved past `head`.
    fn wake_after(&mut self, head: Cursor) {
        self.application.sessions[self.id.index()].full_at = Some(head);
        self.application.segment.slot(self.id).stack.wants_room.store(1, Relaxed);
        self.application.mark_dirty(self.id);
    }
}

impl Stream for Queues<'_> {
    #[inline(always)]
    fn queued(&mut self) -> usize {
        let Application { segment, sessions, .. } = &mut *self.application;
        let session = &mut sessions[self.id.index()];
        let seen = segment.send_fifo(segment.slot(self.id)).len_from(session.send_head);
        session.send_queued = session.send_queued.max(seen);
        session.send_queued
    }

    #[inline]
    fn peek(&mut self, offset: usize, mut into: &mut [u8]) {
        self.read(offset, &mut into);
    }

    #[inline]
    fn consume(&mut self, count: usize) {
        let head = self.seek(count);
        let session = &mut self.application.sessions[self.id.index()];
        if session.peeked_to.since(session.send_head) <= count {
            session.peeked_to = head;
        }
        (session.send_head, session.send_queued) =
            (head, session.send_queued.saturating_sub(count));
        session.lacks_send_memory = false;
        if session.status & status::DRAINING == 0 {
            session.sent = session.sent.saturating_add(count as u32);
            if session.sent as usize >= DRAINING_AFTER {
                session.status |= status::DRAINING;
                self.application.segment.slot(self.id).stack.status.store(session.status, Release);
            }
        }
        self.application.send_fifo(self.id).consume_to(head);
        self.application.mark_dirty(self.id);
    }

    #[inline(always)]
    fn write_marks(&mut self, offset: usize) -> WriteMarks {
        match self.application.segment.slot(self.id).app.write_marks.load(Relaxed) {
            0 => WriteMarks::default(),
            marks => WriteMarks {
                expects_more: marks & write_marks::MORE != 0,
                record_end: (marks & write_marks::RECORDS != 0)
                    .then(|| self.record_end(offset))
                    .flatten(),
            },
        }
    }

    #[inline]
    fn deliver(&mut self, bytes: &[u8]) -> usize {
        self.stamp_arrival();
        let (head, room) = self.room();
        let fitting = bytes.len().min(room);
        let written = if fitting > 0 { self.write(&mut &*bytes, fitting, 1) } else { 0 };
        if written < fitting {
            self.application.retry(self.id, Retry::Serve);
        }
        if written < bytes.len() {
            self.wake_after(head);
        }
        written
    }

    #[inline]
    fn write_ahead(&mut self, offset: usize, bytes: &[u8]) -> Option<Sum> {
        let mut source = Summing::new(bytes);
        self.fill_ahead(offset, &mut source).map(|()| source.sum)
    }

    fn write_all_ahead(&mut self, offset: usize, parts: &mut [Summing<&[u8]>]) -> Option<()> {
        let len = parts.iter().map(Source::remaining).sum();
        // This is no drop: the frames are then taken one at a time.
        if self.is_over_last_share(offset + len) {
            return None;
        }
        if !self.application.bulk_copy.begin_write(len) {
            return self.fill_ahead(offset, &mut Parts::new(parts, Source::remaining));
        }
        let sum = |part: &mut Summing<&[u8]>| part.sum = part.sum + Sum::of(part.rest);
        parts.iter_mut().for_each(sum);
        self.fill_ahead(offset, &mut Uncached::new(parts.iter().map(|part| part.rest)))
    }

    #[inline]
    fn publish(&mut self, count: usize, keeps_rest: bool) {
        self.application.bulk_copy.end_batch();
        self.stamp_arrival();
        let Application { segment, shard, sessions, receive_chunks, .. } = &mut *self.application;
        let fifo = segment.receive_fifo(segment.slot(self.id));
        let open = &mut sessions[self.id.index()].ahead;
        let Some(ahead) = open else { return };
        fifo.publish(ahead, count);
        if let Some(ahead) = open.take_if(|_| !keeps_rest) {
            fifo.end_write_ahead(
                ahead,
                &mut shard.receive_pool(segment, receive_chunks).source(self.id),
            );
        }
        if count > 0 {
            sessions[self.id.index()].last_received = Footprint::new(fifo.tail(), count);
            self.application.mark_arrival(self.id, count);
        }
    }

    fn await_reader(&mut self, unread: usize) {
        let fifo = self.application.receive_fifo(self.id);
        match fifo.head() {
            head if fifo.len_from(head) < unread => {
                self.application.inbox().ready.insert(self.id.index());
            }
            head => self.wake_after(head),
        }
    }

    #[inline]
    fn peek_summing(&mut self, offset: usize, into: &mut [u8]) -> Sum {
        let mut sink = Summing::new(into);
        self.read(offset, &mut sink);
        sink.sum
    }

    fn peek_all(&mut self, offset: usize, parts: &mut [Summing<&mut [u8]>]) {
        self.read(offset, &mut Parts::new(parts, Sink::remaining));
    }

    #[inline(always)]
    fn unread(&mut self) -> usize {
        self.application.receive_fifo(self.id).len()
    }

    #[inline]
    fn capacity(&mut self, queue: Queue) -> usize {
        if queue == Queue::Send {
            return self.application.segment.slot(self.id).options.capacity(Opt::SendBuffer);
        }
        let capacity = self.receive_capacity();
        let is_being_read = self.application.sessions[self.id.index()].is_being_read;
        if is_being_read { capacity } else { capacity.min(self.unread() + FIRST_WINDOW) }
    }

    fn grow(&mut self, queue: Queue, capacity: usize) {
        self.application.segment.slot(self.id).options.grow(buffer_option(queue), capacity);
        if queue == Queue::Send {
            // A writer may be waiting for the room that this makes.
            self.application.mark_dirty(self.id);
        }
    }

    fn is_send_memory_scarce(&mut self) -> bool {
        let Application { has_ended, shard, .. } = &*self.application;
        self.application.send_pool().is_half_full() || *has_ended && shard.are_too_many_lingering()
    }
}

fn buffer_option(queue: Queue) -> Opt {
    match queue {
        Queue::Send => Opt::SendBuffer,
        Queue::Receive => Opt::ReceiveBuffer,
    }
}

impl Sessions for Apps {
    #[inline]
    fn stream(&mut self, tag: Tag) -> impl Stream {
        self.queues(tag)
    }

    #[inline]
    fn prefetch(&mut self, tag: Tag) {
        let TagParts { application, id, .. } = tag.into();
        let Some(Some(application)) = self.applications.get(application) else { return };
        if let Some(session) = application.sessions.get(id.index()) {
            prefetch(session, Access::Read);
            prefetch(&application.segment.slot(id).stack, Access::Write);
        }
    }

    fn can_accept(&mut self, listener: Tag) -> bool {
        self.application(listener).is_some_and(|application| application.can_accept(listener))
    }

    fn accepted(
        &mut self,
        listener: Tag,
        socket: SocketId,
        local: SocketAddr,
        remote: SocketAddr,
    ) -> Option<Tag> {
        self.application(listener)?.accept(listener, socket, local, remote)
    }

    fn event(&mut self, tag: Tag, event: Event) {
        if event == Event::Connected && self.shard.lcore_count() > 1 {
            return self.deferred_connects.defer(tag);
        }
        if self.deferred_connects.take(tag) {
            self.apply_event(tag, Event::Connected);
        }
        self.apply_event(tag, event);
    }

    fn deliver_datagram(&mut self, tag: Tag, info: &DatagramInfo, payload: &[u8]) -> bool {
        self.queues(tag).is_some_and(|mut queues| queues.deliver_datagram(info, payload))
    }

    fn deliver_error(&mut self, tag: Tag, entry: &QueuedError, payload: &[u8]) -> bool {
        self.queues(tag).is_some_and(|it| it.application.deliver_error(it.id, entry, payload))
    }

    fn next_datagram(&mut self, tag: Tag, payload: &mut [u8]) -> Option<(DatagramInfo, usize)> {
        self.queues(tag)?.next_datagram(payload)
    }
}
