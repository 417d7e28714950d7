//! A kernel descriptor that becomes readable when sessions change, for a program that sleeps in its
//! own event loop. It is an epoll instance that contains a permanently armed wake socket.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::epoll;
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags};

use super::{Attachment, EventSet, Handle, Registration, Sleeper, timespec};
use crate::{Errno, wake};

pub struct PollableFd {
    epoll: OwnedFd,
    /// A timerfd in `epoll`, with which the client can make it readable without the daemon's help.
    timer: OwnedFd,
    is_timed: bool,
    /// Events are never collected from this set. The sessions are in it only so that the stack
    /// signals the wake socket.
    sessions: EventSet,
    sleeper: Sleeper,
    watches_wake_socket: bool,
}

impl PollableFd {
    pub fn new(attachment: &'static Attachment) -> Result<Self, Errno> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        watch_readable(&epoll, timer.as_fd())?;
        let (sessions, sleeper) = (EventSet::new(attachment), Sleeper::default());
        Ok(Self { epoll, timer, is_timed: false, sessions, sleeper, watches_wake_socket: false })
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

    /// Makes the descriptor unreadable until the next change. Check the sessions after this call,
    /// or a change may be missed.
    pub fn clear_readable(&mut self) {
        const FALLBACK_INTERVAL: Duration = Duration::from_millis(100);
        if !self.sleeper.rearm() {
            // A dead daemon's wake socket would stay readable for ever.
            self.sleeper
                .wake_socket()
                .filter(|_| self.watches_wake_socket)
                .inspect(|wake_socket| _ = epoll::delete(&self.epoll, wake_socket));
            (self.sleeper, self.watches_wake_socket) = (Sleeper::default(), false);
        }
        self.sessions.watch(&mut self.sleeper);
        if !self.watches_wake_socket {
            self.watches_wake_socket = self.sleeper.wake_socket().is_some_and(|wake_socket| {
                watch_readable(&self.epoll, wake_socket.as_fd()).is_ok()
            });
            // The waiter may have been signalled before it had a socket.
            self.watches_wake_socket &= self.sleeper.rearm();
            self.sessions.watch(&mut self.sleeper);
        }
        wake::barrier();
        if !self.watches_wake_socket {
            self.set_timer(FALLBACK_INTERVAL);
        } else if self.is_timed {
            self.set_timer(Duration::ZERO);
        }
    }

    /// Makes the descriptor readable, because there are events that the program has not fetched.
    pub fn set_readable(&mut self) {
        self.set_timer(Duration::from_nanos(1));
    }

    /// Starts the timer, or stops it if `delay` is zero. Either way, an earlier expiry is cleared.
    fn set_timer(&mut self, delay: Duration) {
        let once = Itimerspec { it_interval: timespec(Duration::ZERO), it_value: timespec(delay) };
        let _ = rustix::time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once);
        self.is_timed = !delay.is_zero();
    }
}

fn watch_readable(epoll: &OwnedFd, fd: BorrowedFd) -> Result<(), Errno> {
    epoll::add(epoll, fd, epoll::EventData::new_u64(0), epoll::EventFlags::IN)
}
