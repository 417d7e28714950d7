//! A pool that keeps closed connections' sockets briefly, since a new one costs a system call.

use std::collections::VecDeque;

use super::socket::{Rings, SingleSocket};
use crate::memory::{Budget, Need};
use crate::tcp::tcb::rtt::SECOND;
use crate::util::time::Instant;

const SPARE_LIFE: u64 = SECOND;
/// The most sockets of one size that a call frees, so that the lcore does not stall.
const RECLAIM_BATCH: usize = 64;

/// Unused sockets, each with the time at which to free it, the earliest first.
type Spares = VecDeque<(Instant, SingleSocket)>;

pub(crate) struct Pool {
    budget: Budget,
    by_size: Vec<(Rings, Spares)>,
    in_use: usize,
}

impl Pool {
    pub(crate) fn new(budget: Budget) -> Self {
        Self { budget, by_size: Vec::new(), in_use: 0 }
    }

    #[inline]
    pub(crate) fn in_use(&self) -> usize {
        self.in_use
    }

    #[inline]
    pub(crate) fn take(&mut self, rings: Rings, need: Need) -> Option<SingleSocket> {
        let spares = self.by_size.iter_mut().find(|(size, _)| *size == rings);
        let spare = spares.and_then(|(_, spares)| spares.pop_back()).map(|(_, socket)| socket);
        let socket = spare.or_else(|| SingleSocket::new(rings, &self.budget, need))?;
        self.in_use += 1;
        Some(socket)
    }

    #[inline]
    pub(crate) fn give_back(&mut self, now: Instant, socket: SingleSocket) {
        self.in_use -= 1;
        if socket.is_ring_used {
            return;
        }
        let (rings, spare) = (socket.rings, (now.plus_nanos(SPARE_LIFE), socket));
        match self.by_size.iter_mut().find(|(size, _)| *size == rings) {
            Some((_, spares)) => spares.push_back(spare),
            None => self.by_size.push((rings, [spare].into())),
        }
    }

    /// Frees some of the expired spares. Returns when the next one expires.
    pub(crate) fn reclaim(&mut self, now: Instant) -> Instant {
        for (_, spares) in &mut self.by_size {
            let expired = spares.iter().take(RECLAIM_BATCH).take_while(|(end, _)| *end <= now);
            spares.drain(..expired.count());
        }
        self.by_size.retain(|(_, spares)| !spares.is_empty());
        let ends = self.by_size.iter().filter_map(|(_, spares)| spares.front());
        ends.map(|(end, _)| *end).min().unwrap_or(Instant::NEVER)
    }
}
