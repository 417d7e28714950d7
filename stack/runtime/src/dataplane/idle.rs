//! What an lcore does between turns: spin, then yield, then sleep.

use std::io;
use std::num::NonZeroU64;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use fastsock_dpdk::RxInterrupts;
use fastsock_protocols::util::time::Instant;
use fastsock_session::doorbell::Doorbell;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::device::DpdkDevice;
use crate::config::IdleMode;

/// A reply from another CPU often comes sooner than a system call would return.
const SPIN: Duration = Duration::from_micros(3);
/// Several times what a sleep and a wake-up cost.
const STAY_AWAKE: Duration = Duration::from_micros(200);
/// A yield that takes this long gave a whole time slice to someone else.
const LOST_SLICE: Duration = Duration::from_millis(1);
/// After a lost slice we sleep in place of yielding, since a sleeper that is woken runs at once.
const CROWDED_FOR: Duration = Duration::from_millis(50);
/// Devices are looked at this often at least and at most, whatever their interrupts promise.
const SHORTEST_NAP: Duration = Duration::from_micros(20);
const LONGEST_NAP: Duration = Duration::from_millis(4);
const TIMER_SLACK_NS: Option<NonZeroU64> = NonZeroU64::new(5_000);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Turn,
    Yield,
    Sleep,
}

pub struct Idler {
    pace: Pace,
    interrupts: RxInterrupts,
    has_interrupts: bool,
}

impl Idler {
    pub fn new(mode: IdleMode, devices: &[DpdkDevice]) -> io::Result<Self> {
        let ports = || devices.iter().flat_map(|device| &device.ports);
        let mut interrupts = RxInterrupts::new()?;
        let queues = ports().flat_map(|port| &port.queues);
        let has_interrupts = queues.filter(|queue| interrupts.watch(queue)).count() > 0;
        let has_devices = ports().any(|port| !port.is_cable() && !port.queues.is_empty());
        let pace = Pace { mode, has_devices, ..Pace::default() };
        Ok(Self { pace, interrupts, has_interrupts })
    }

    /// To be called on the lcore's thread.
    pub fn settle_in(&self) {
        _ = rustix::thread::set_current_timer_slack(TIMER_SLACK_NS);
    }

    #[inline]
    pub fn next_step(&mut self, now: Instant, worked: bool) -> Step {
        self.pace.next_step(now, worked)
    }

    /// Returns whether the ports must be looked at again before waiting.
    pub fn arm_ports(&mut self) -> bool {
        self.interrupts.arm();
        self.has_interrupts
    }

    pub fn disarm_ports(&mut self) {
        self.interrupts.disarm();
    }

    /// `blocked` says that frames wait for room on a port.
    pub fn wait(
        &self,
        now: Instant,
        deadline: Option<Instant>,
        blocked: bool,
        doorbell: &Doorbell,
        apps: BorrowedFd,
    ) {
        let timeout = self.pace.timeout(now, deadline, blocked);
        let timeout = timeout.and_then(|span| Timespec::try_from(span).ok());
        let fds = [doorbell.as_fd(), apps, self.interrupts.as_fd()];
        let mut fds = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        // A signal ends the wait early, which is how net_tap announces a packet.
        _ = poll(&mut fds, timeout.as_ref());
        if !fds[0].revents().is_empty() {
            doorbell.take_signals();
        }
    }
}

/// The policy, apart from the system calls.
#[derive(Debug, Default)]
struct Pace {
    mode: IdleMode,
    has_devices: bool,
    last_work: Instant,
    yielded_at: Option<Instant>,
    crowded_until: Instant,
}

impl Pace {
    #[inline]
    fn next_step(&mut self, now: Instant, worked: bool) -> Step {
        if self.yielded_at.take().is_some_and(|then| now - then > LOST_SLICE) {
            self.crowded_until = now + CROWDED_FOR;
        }
        if worked {
            self.last_work = now;
        }
        let idle = now - self.last_work;
        if idle < SPIN {
            Step::Turn
        } else if self.mode == IdleMode::Sleep && (idle >= STAY_AWAKE || now < self.crowded_until) {
            Step::Sleep
        } else {
            self.yielded_at = Some(now);
            Step::Yield
        }
    }

    fn timeout(&self, now: Instant, deadline: Option<Instant>, blocked: bool) -> Option<Duration> {
        // A packet waits for an eighth of the silence before it, at worst.
        let nap = ((now - self.last_work) / 8).clamp(SHORTEST_NAP, LONGEST_NAP);
        if blocked {
            // A host that waits for room always has a deadline in the past.
            return Some(nap);
        }
        deadline
            .map(|deadline| deadline - now)
            .into_iter()
            .chain(self.has_devices.then_some(nap))
            .min()
    }
}

#[cfg(test)]
#[path = "idle_tests.rs"]
mod tests;
