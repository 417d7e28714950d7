//! Stopping without losing what programs have written, or leaving a peer waiting.

use std::time::{Duration, Instant};

use fastsock_protocols::Host;
use fastsock_protocols::summary::Unfinished;

use super::stack::Stack;
use crate::dataplane::Lcore;

/// How long resets may wait for room on their ports.
const RESET_LIMIT: Duration = Duration::from_secs(2);
/// How long to stay up after the resets. A peer that has missed a segment answers a reset with a
/// challenge ACK (RFC 5961 §3.2), and accepts only the reset that this ACK draws. That takes a
/// round trip.
const CHALLENGE_TIME: Duration = Duration::from_millis(300);
const MIN_PAUSE: Duration = Duration::from_millis(2);

impl Stack {
    /// Stops accepting connections, waits until peers have acknowledged everything that was
    /// written, and resets every connection. The config's `drain` limits the wait. Returns what was
    /// reset.
    pub fn drain(&mut self) -> Unfinished {
        let Some(limit) = self.drain_limit.take() else { return Unfinished::default() };
        self.ask_all(|lcore| lcore.hosts.iter_mut().for_each(Host::begin_drain));
        self.wait_until(limit, |left| left.sending == 0);
        let left: Unfinished = self.ask_all(Lcore::reset_all).into_iter().sum();
        self.wait_until(RESET_LIMIT, |left| left.connections == 0);
        if left.sending > 0 {
            std::thread::sleep(CHALLENGE_TIME);
        }
        left
    }

    /// Replaces the config's `drain`.
    pub fn set_drain_limit(&mut self, limit: Duration) {
        self.drain_limit = self.drain_limit.and(Some(limit));
    }

    fn wait_until(&self, limit: Duration, is_done: impl Fn(&Unfinished) -> bool) {
        let began = Instant::now();
        loop {
            let asked = Instant::now();
            let left = self.ask_all(Lcore::unfinished).into_iter().sum();
            if is_done(&left) || began.elapsed() >= limit {
                return;
            }
            // Each check walks every socket, so the pause must leave the lcores time to send.
            std::thread::sleep(MIN_PAUSE.max(4 * asked.elapsed()));
        }
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        let left = self.drain();
        if left.bytes > 0 {
            tracing::warn!("{left}");
        }
    }
}

impl Lcore {
    /// What this lcore has yet to finish. It runs a turn first, so that what programs have already
    /// asked for counts.
    fn unfinished(&mut self) -> Unfinished {
        // A stack that was never released may lack an ACL, so it must not receive frames.
        if !self.is_held {
            self.turn(self.now(), &mut ());
        }
        self.hosts.iter().map(|host| host.unfinished(&mut self.apps)).sum()
    }

    /// Resets every connection, and returns what was unfinished.
    fn reset_all(&mut self) -> Unfinished {
        let left = self.unfinished();
        self.hosts.iter_mut().for_each(Host::reset_all);
        left
    }
}
