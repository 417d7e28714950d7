//! An epoll set with VCL's events.
//!
//! VCL reports a session's end once, apart from its data and after it. Programs close at that
//! event without reading, so here it waits until they have been told of all the data.

use fastsock_session::Errno;
use fastsock_session::client::{Attachment, EventSet, Progress, Registration, Sleeper};
use libc::epoll_event;

use crate::session::Session;
use crate::watch::{EDGE, ONESHOT};

pub(crate) const IN: u32 = libc::EPOLLIN as u32;
pub(crate) const OUT: u32 = libc::EPOLLOUT as u32;
pub(crate) const READ_HUP: u32 = libc::EPOLLRDHUP as u32;
pub(crate) const HUP: u32 = libc::EPOLLHUP as u32;
pub(crate) const ERR: u32 = libc::EPOLLERR as u32;

/// A worker's sessions, by index.
pub type Sessions = Vec<Option<Session>>;

pub struct EpollSet {
    attachment: &'static Attachment,
    events: EventSet,
    /// Members that `events` cannot speak for: they have early datagrams, or an earlier daemon.
    by_hand: Vec<u32>,
    ready: Vec<(u32, u32)>,
}

impl EpollSet {
    pub fn new(attachment: &'static Attachment) -> Self {
        let (by_hand, ready) = Default::default();
        Self { attachment, events: EventSet::new(attachment), by_hand, ready }
    }

    /// Has the session's present state reported, as if it were new.
    pub fn arm(&mut self, index: u32, session: &mut Session) -> Result<(), Errno> {
        self.disarm(index, session);
        let has_started = session.has_started();
        let Some(watch) = session.watch.as_mut() else { return Ok(()) };
        watch.is_silent = false;
        if !self.events.is_for(&session.socket) || !session.early.is_empty() {
            self.by_hand.push(index);
        } else if has_started {
            let interest = watch.interest & (IN | OUT | EDGE | ONESHOT) | READ_HUP;
            let interest = if session.is_listener() { interest & !OUT } else { interest };
            self.events
                .add(&session.socket, Registration { key: 0, interest, data: index.into() })?;
        }
        Ok(())
    }

    pub fn disarm(&mut self, index: u32, session: &Session) {
        self.by_hand.retain(|&other| other != index);
        if self.events.is_for(&session.socket) {
            let _may_not_be_there = self.events.remove(&session.socket, 0);
        }
    }

    /// For a member that has been given a new daemon, or has lost its own.
    pub fn carry_over(&mut self, index: u32, session: &mut Session) {
        let is_restored = std::ptr::eq(session.socket.attachment(), self.attachment);
        if is_restored || session.watch.is_some_and(|watch| !watch.is_silent) {
            let _ = self.arm(index, session);
        }
    }

    /// `is_recovering` says that a dead daemon's listeners will be restored, and have not ended.
    pub fn collect(
        &mut self,
        sessions: &mut Sessions,
        room: &mut [epoll_event],
        is_recovering: bool,
    ) -> usize {
        let mut ready = std::mem::take(&mut self.ready);
        self.enlist_caught_up(sessions);
        ready.extend(self.due_by_hand(sessions).take(room.len()));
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

    pub fn has_events(&mut self, sessions: &mut Sessions) -> bool {
        self.enlist_caught_up(sessions);
        self.due_by_hand(sessions).next().is_some() || self.events.has_events()
    }

    pub fn watch(&mut self, sleeper: &mut Sleeper) {
        self.events.watch(sleeper);
    }

    #[inline]
    fn enlist_caught_up(&mut self, sessions: &mut Sessions) {
        for position in (0..self.by_hand.len()).rev() {
            let index = self.by_hand[position];
            if let Some(session) = &mut sessions[index as usize]
                && session.early.is_empty()
                && self.events.is_for(&session.socket)
            {
                session.watch.iter_mut().for_each(|watch| watch.has_told_data = false);
                let _ = self.arm(index, session);
            }
        }
    }

    fn due_by_hand(&self, sessions: &Sessions) -> impl Iterator<Item = (u32, u32)> {
        self.by_hand.iter().filter_map(|&index| {
            let session = sessions[index as usize].as_ref()?;
            let watch = session.watch?;
            let events = session.readiness(watch.interest & (IN | OUT));
            let is_old_news = watch.has_told_data && events & (HUP | ERR) == 0;
            (events != 0 && !is_old_news).then_some((index, events))
        })
    }

    /// Turns what Linux would report into what VCL does.
    #[inline]
    fn report(&mut self, index: u32, session: &mut Session, ready: u32) -> Option<epoll_event> {
        let mut watch = session.watch?;
        let has_ended = ready & (READ_HUP | HUP | ERR) != 0;
        let is_data_first = has_ended
            && watch.interest & IN != 0
            && !watch.has_told_data
            && session.has_unseen_data();
        let is_by_hand = !session.early.is_empty();
        let events = match has_ended {
            false => ready & watch.interest & (IN | OUT),
            true if is_data_first => IN,
            true => last_events(session, ready, watch.interest),
        };
        watch.has_told_data |= (is_data_first || is_by_hand) && watch.is_edge_triggered();
        watch.is_silent = has_ended && !is_data_first || watch.interest & ONESHOT != 0;
        session.watch = Some(watch);
        if watch.is_silent {
            self.disarm(index, session);
        } else if is_data_first && watch.is_edge_triggered() {
            let _ = self.arm(index, session);
        }
        Some(epoll_event { events, u64: watch.data })
    }
}

fn last_events(session: &Session, ready: u32, interest: u32) -> u32 {
    match session.socket.progress() {
        Progress::Refused => OUT | HUP,
        Progress::Connected if ready & ERR == 0 && interest & READ_HUP == 0 => HUP,
        Progress::Connected if ready & ERR == 0 => READ_HUP | ready & HUP,
        _ => ERR | HUP | interest & READ_HUP,
    }
}

impl Session {
    /// What Linux would say of a socket, but nothing for one that has not started.
    #[inline]
    pub fn readiness(&self, interest: u32) -> u32 {
        let early = if self.early.is_empty() { 0 } else { IN & interest };
        let interest = if self.is_listener() { interest & IN } else { interest };
        if self.has_started() { self.socket.readiness(interest) | early } else { 0 }
    }
}
