//! An epoll set with VCL's events.
//!
//! VCL reports the end of a session once, in a separate event after its data. Programs close the
//! session on that event without reading, so it is held back until all the data has been reported.

use fastsock_session::Errno;
use fastsock_session::client::{Attachment, ConnectState, EventSet, Registration, Sleeper};
use libc::epoll_event;

use crate::session::Session;
use crate::watch::{EDGE, ONESHOT};

pub(crate) const IN: u32 = libc::EPOLLIN as u32;
pub(crate) const OUT: u32 = libc::EPOLLOUT as u32;
pub(crate) const READ_HUP: u32 = libc::EPOLLRDHUP as u32;
pub(crate) const HUP: u32 = libc::EPOLLHUP as u32;
pub(crate) const ERR: u32 = libc::EPOLLERR as u32;

/// A worker's sessions, by index.
pub(crate) type Sessions = Vec<Option<Session>>;

pub(crate) struct EpollSet {
    attachment: &'static Attachment,
    events: EventSet,
    /// Members that must be polled one by one, because `events` cannot report them: they have early
    /// datagrams, or belong to an earlier daemon.
    polled: Vec<u32>,
    ready: Vec<(u32, u32)>,
}

impl EpollSet {
    pub(crate) fn new(attachment: &'static Attachment) -> Self {
        let (polled, ready) = Default::default();
        Self { attachment, events: EventSet::new(attachment), polled, ready }
    }

    /// Registers the session afresh, so that its current state is reported as a new event.
    pub(crate) fn arm(&mut self, index: u32, session: &mut Session) -> Result<(), Errno> {
        self.disarm(index, session);
        let has_started = session.has_started();
        let Some(watch) = session.watch.as_mut() else { return Ok(()) };
        watch.is_disabled = false;
        if !self.events.is_for(&session.socket) || !session.early.is_empty() {
            self.polled.push(index);
        } else if has_started {
            let interest = watch.interest & (IN | OUT | EDGE | ONESHOT) | READ_HUP;
            let interest = if session.is_listener() { interest & !OUT } else { interest };
            self.events
                .add(&session.socket, Registration { key: 0, interest, data: index.into() })?;
        }
        Ok(())
    }

    pub(crate) fn disarm(&mut self, index: u32, session: &Session) {
        self.polled.retain(|&other| other != index);
        if self.events.is_for(&session.socket) {
            let _may_not_be_there = self.events.remove(&session.socket, 0);
        }
    }

    /// Re-adds a member after a daemon restart, whether it has been restored or has lost its
    /// daemon.
    pub(crate) fn carry_over(&mut self, index: u32, session: &mut Session) {
        let is_restored = std::ptr::eq(session.socket.attachment(), self.attachment);
        if is_restored || session.watch.is_some_and(|watch| !watch.is_disabled) {
            let _ = self.arm(index, session);
        }
    }

    /// Fills `room` with events, and returns how many. If `is_recovering` is set, a dead daemon's
    /// listeners will be restored, so they are not reported as ended.
    pub(crate) fn collect(
        &mut self,
        sessions: &mut Sessions,
        room: &mut [epoll_event],
        is_recovering: bool,
    ) -> usize {
        let mut ready = std::mem::take(&mut self.ready);
        self.register_caught_up(sessions);
        ready.extend(self.ready_polled(sessions).take(room.len()));
        let limit = room.len() - ready.len();
        self.events.collect(limit, |events, index| ready.push((index as u32, events)));
        let mut count = 0;
        for (index, events) in ready.drain(..) {
            let Some(session) = sessions[index as usize].as_mut() else { continue };
            if is_recovering && session.listening.is_some() && session.socket.attachment().is_dead()
            {
                self.disarm(index, session);
            } else if let Some(event) = self.report(index, session, events) {
                room[count] = event;
                count += 1;
            }
        }
        self.ready = ready;
        count
    }

    pub(crate) fn has_events(&mut self, sessions: &mut Sessions) -> bool {
        self.register_caught_up(sessions);
        self.ready_polled(sessions).next().is_some() || self.events.has_events()
    }

    pub(crate) fn watch(&mut self, sleeper: &mut Sleeper) {
        self.events.watch(sleeper);
    }

    /// Moves to the event set those polled members that no longer need polling.
    #[inline]
    fn register_caught_up(&mut self, sessions: &mut Sessions) {
        for position in (0..self.polled.len()).rev() {
            let index = self.polled[position];
            if let Some(session) = &mut sessions[index as usize]
                && session.early.is_empty()
                && self.events.is_for(&session.socket)
            {
                session.watch.iter_mut().for_each(|watch| watch.has_reported_data = false);
                let _ = self.arm(index, session);
            }
        }
    }

    fn ready_polled(&self, sessions: &Sessions) -> impl Iterator<Item = (u32, u32)> {
        self.polled.iter().filter_map(|&index| {
            let session = sessions[index as usize].as_ref()?;
            let watch = session.watch?;
            let events = session.readiness(watch.interest & (IN | OUT));
            let is_already_reported = watch.has_reported_data && events & (HUP | ERR) == 0;
            (events != 0 && !is_already_reported).then_some((index, events))
        })
    }

    /// Converts the events that Linux would report into those that VCL reports.
    #[inline]
    fn report(&mut self, index: u32, session: &mut Session, ready: u32) -> Option<epoll_event> {
        let mut watch = session.watch?;
        let has_ended = ready & (READ_HUP | HUP | ERR) != 0;
        let is_data_first = has_ended
            && watch.interest & IN != 0
            && !watch.has_reported_data
            && session.has_unseen_data();
        let is_polled = !session.early.is_empty();
        let events = match has_ended {
            false => ready & watch.interest & (IN | OUT),
            true if is_data_first => IN,
            true => last_events(session, ready, watch.interest),
        };
        watch.has_reported_data |= (is_data_first || is_polled) && watch.is_edge_triggered();
        watch.is_disabled = has_ended && !is_data_first || watch.interest & ONESHOT != 0;
        session.watch = Some(watch);
        if watch.is_disabled {
            self.disarm(index, session);
        } else if is_data_first && watch.is_edge_triggered() {
            let _ = self.arm(index, session);
        }
        Some(epoll_event { events, u64: watch.data })
    }
}

fn last_events(session: &Session, ready: u32, interest: u32) -> u32 {
    match session.socket.connect_state() {
        ConnectState::Refused => OUT | HUP,
        ConnectState::Connected if ready & ERR == 0 && interest & READ_HUP == 0 => HUP,
        ConnectState::Connected if ready & ERR == 0 => READ_HUP | ready & HUP,
        _ => ERR | HUP | interest & READ_HUP,
    }
}

impl Session {
    /// The events that Linux would report for the socket, or none if the session has not started.
    #[inline]
    pub(crate) fn readiness(&self, interest: u32) -> u32 {
        let early = if self.early.is_empty() { 0 } else { IN & interest };
        let interest = if self.is_listener() { interest & IN } else { interest };
        if self.has_started() { self.socket.readiness(interest) | early } else { 0 }
    }
}
