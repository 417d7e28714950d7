//! A kernel descriptor that turns readable when sessions change, for a program that sleeps in an
//! event loop of its own. It is an epoll instance around a bell that is left armed.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::epoll;
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags};

use super::{Attachment, EventSet, Handle, Registration, Sleeper, timespec};
use crate::{Errno, wake};

pub struct PollableFd {
    epoll: OwnedFd,
    /// Makes it readable without the daemon.
    timer: OwnedFd,
    is_timed: bool,
    /// Never collected: being a member is what has the stack ring.
    sessions: EventSet,
    sleeper: Sleeper,
    hears_bell: bool,
}

impl PollableFd {
    pub fn new(attachment: &'static Attachment) -> Result<Self, Errno> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        hear(&epoll, timer.as_fd())?;
        let (sessions, sleeper) = (EventSet::new(attachment), Sleeper::default());
        Ok(Self { epoll, timer, is_timed: false, sessions, sleeper, hears_bell: false })
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }

    pub fn include(&mut self, socket: &Handle) -> Result<(), Errno> {
        if !self.sessions.is_for(socket) {
            self.sessions = EventSet::new(socket.attachment());
        }
        self.sessions.add(socket, Registration { key: 0, interest: 0, data: 0 })
    }

    /// Makes it unreadable until the next change. Look at the sessions after this, not before.
    pub fn lower(&mut self) {
        const WITHOUT_A_BELL: Duration = Duration::from_millis(100);
        if !self.sleeper.rearm() {
            // The bell of a dead daemon would be readable for ever.
            self.sleeper
                .wake_socket()
                .inspect(|wake_socket| _ = epoll::delete(&self.epoll, wake_socket));
            (self.sleeper, self.hears_bell) = (Sleeper::default(), false);
        }
        self.sessions.watch(&mut self.sleeper);
        wake::barrier();
        if !self.hears_bell {
            self.hears_bell = self
                .sleeper
                .wake_socket()
                .is_some_and(|wake_socket| hear(&self.epoll, wake_socket.as_fd()).is_ok());
        }
        if !self.hears_bell {
            self.set_timer(WITHOUT_A_BELL);
        } else if self.is_timed {
            self.set_timer(Duration::ZERO);
        }
    }

    /// For events that the program has yet to fetch.
    pub fn raise(&mut self) {
        self.set_timer(Duration::from_nanos(1));
    }

    /// Zero stops it. Either way it forgets that it has fired.
    fn set_timer(&mut self, delay: Duration) {
        let once = Itimerspec { it_interval: timespec(Duration::ZERO), it_value: timespec(delay) };
        let _ = rustix::time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once);
        self.is_timed = !delay.is_zero();
    }
}

fn hear(epoll: &OwnedFd, fd: BorrowedFd) -> Result<(), Errno> {
    epoll::add(epoll, fd, epoll::EventData::new_u64(0), epoll::EventFlags::IN)
}
