//! Stopping without losing what programs have written, or leaving a peer waiting.

use std::time::{Duration, Instant};

use super::{Lcore, Stack};
use crate::Host;
use crate::summary::Unfinished;

/// How long resets may wait for room on their ports.
const RESET_LIMIT: Duration = Duration::from_secs(2);
const LEAST_PAUSE: Duration = Duration::from_millis(2);

impl Stack {
    /// Takes no more connections, waits for at most the config's `drain` until peers have
    /// acknowledged all that was written, and resets every connection. Returns what it reset.
    pub fn drain(&mut self) -> Unfinished {
        let Some(limit) = self.drain_limit.take() else { return Unfinished::default() };
        self.ask_all(|lcore| lcore.hosts.iter_mut().for_each(Host::begin_drain));
        let left = self.wait_until(limit, |left| left.sending == 0);
        self.ask_all(|lcore| lcore.hosts.iter_mut().for_each(Host::reset_all));
        self.wait_until(RESET_LIMIT, |left| left.connections == 0);
        left
    }

    fn wait_until(&self, limit: Duration, is_done: impl Fn(&Unfinished) -> bool) -> Unfinished {
        let began = Instant::now();
        loop {
            let asked = Instant::now();
            let left = self.ask_all(Lcore::unfinished).into_iter().sum();
            if is_done(&left) || began.elapsed() >= limit {
                return left;
            }
            // Each look walks every socket, and must leave the lcores time to send.
            std::thread::sleep(LEAST_PAUSE.max(4 * asked.elapsed()));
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
    /// After a turn, so that what programs have already asked for counts.
    fn unfinished(&mut self) -> Unfinished {
        self.turn(self.now(), &mut ());
        self.hosts.iter().map(|host| host.unfinished(&mut self.apps)).sum()
    }
}
