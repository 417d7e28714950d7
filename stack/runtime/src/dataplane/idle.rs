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

/// How long to spin. A reply from another CPU often comes sooner than a system call would return.
const SPIN: Duration = Duration::from_micros(3);
/// How long to stay awake without work. It is several times the cost of a sleep and a wake-up.
const STAY_AWAKE: Duration = Duration::from_micros(200);
/// A yield that returns within this found nobody who wanted the CPU. The next one then waits, since
/// each delays whatever arrives meanwhile.
const EMPTY_YIELD: Duration = Duration::from_micros(2);
const BETWEEN_YIELDS: Duration = Duration::from_micros(20);
/// A yield that takes this long gave a whole time slice to someone else.
const LOST_SLICE: Duration = Duration::from_millis(1);
/// For this long after a lost time slice the lcore sleeps instead of yielding, because a thread
/// that is woken runs at once.
const CONTENDED_FOR: Duration = Duration::from_millis(50);
/// The bounds on the time between polls of a device while the lcore sleeps. Devices are polled even
/// if they have interrupts.
const MIN_POLL_INTERVAL: Duration = Duration::from_micros(20);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(4);
const TIMER_SLACK_NS: Option<NonZeroU64> = NonZeroU64::new(5_000);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Turn,
    Yield,
    Sleep,
}

pub(crate) struct Idler {
    policy: IdlePolicy,
    interrupts: RxInterrupts,
    has_interrupts: bool,
}

impl Idler {
    pub(crate) fn new(mode: IdleMode, devices: &[DpdkDevice]) -> io::Result<Self> {
        let ports = || devices.iter().flat_map(|device| &device.ports);
        let mut interrupts = RxInterrupts::new()?;
        let queues = ports().flat_map(|port| &port.queues);
        let has_interrupts = queues.filter(|queue| interrupts.watch(queue)).count() > 0;
        let has_devices = ports().any(|port| !port.is_cable() && !port.queues.is_empty());
        let policy = IdlePolicy { mode, has_devices, ..IdlePolicy::default() };
        Ok(Self { policy, interrupts, has_interrupts })
    }

    /// Makes short sleeps end on time. It must be called on the lcore's thread.
    pub(crate) fn set_timer_slack(&self) {
        _ = rustix::thread::set_current_timer_slack(TIMER_SLACK_NS);
    }

    #[inline]
    pub(crate) fn next_step(&mut self, now: Instant, worked: bool) -> Step {
        self.policy.next_step(now, worked)
    }

    /// Enables receive interrupts. Returns whether the ports must be polled once more before
    /// waiting.
    pub(crate) fn arm_ports(&mut self) -> bool {
        self.interrupts.arm();
        self.has_interrupts
    }

    pub(crate) fn disarm_ports(&mut self) {
        self.interrupts.disarm();
    }

    /// Sleeps until the doorbell, the applications' descriptor or a port signals, or until a
    /// timeout. `blocked` says that frames wait for room on a port.
    pub(crate) fn wait(
        &self,
        now: Instant,
        deadline: Option<Instant>,
        blocked: bool,
        doorbell: &Doorbell,
        apps: BorrowedFd,
    ) {
        let timeout = self.policy.timeout(now, deadline, blocked);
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

/// Decides when to spin, yield or sleep. It makes no system call, so tests can run it in virtual
/// time.
#[derive(Debug, Default)]
struct IdlePolicy {
    mode: IdleMode,
    /// Whether the lcore has a queue on a port that is not a cable.
    has_devices: bool,
    last_work: Instant,
    yielded_at: Option<Instant>,
    next_yield_at: Instant,
    contended_until: Instant,
}

impl IdlePolicy {
    #[inline]
    fn next_step(&mut self, now: Instant, worked: bool) -> Step {
        match self.yielded_at.take().map(|then| now - then) {
            Some(away) if away > LOST_SLICE => self.contended_until = now + CONTENDED_FOR,
            Some(away) if away < EMPTY_YIELD => self.next_yield_at = now + BETWEEN_YIELDS,
            _ => {}
        }
        if worked {
            self.last_work = now;
        }
        let idle = now - self.last_work;
        if idle < SPIN {
            Step::Turn
        } else if self.mode == IdleMode::Sleep && (idle >= STAY_AWAKE || now < self.contended_until)
        {
            Step::Sleep
        } else if now < self.next_yield_at {
            Step::Turn
        } else {
            self.yielded_at = Some(now);
            Step::Yield
        }
    }

    fn timeout(&self, now: Instant, deadline: Option<Instant>, blocked: bool) -> Option<Duration> {
        // At worst, a packet is delayed by an eighth of the idle time before it.
        let poll_interval =
            ((now - self.last_work) / 8).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL);
        if blocked {
            // The deadline is ignored, because that of a host that waits for room is always in the
            // past.
            return Some(poll_interval);
        }
        deadline
            .map(|deadline| deadline - now)
            .into_iter()
            .chain(self.has_devices.then_some(poll_interval))
            .min()
    }
}

#[cfg(test)]
#[path = "idle_tests.rs"]
mod tests;
