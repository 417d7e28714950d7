//! Prefetching for a host with more busy sockets than the CPU's caches and TLB can hold.
//!
//! A segment leads to its flow's entry, that to its socket, and that to its session. A burst's flows
//! are looked up together, so that their misses overlap. A socket is prefetched two frames before it
//! is needed and its session one, so that those misses overlap with work. The ready list does the same.

use super::Tcp;
use super::flows::Key;
use crate::boundary::device::Frame;
use crate::boundary::sessions::Sessions;

/// No socket has this index.
const NO_SOCKET: u32 = u32::MAX;

impl Tcp {
    /// Finds the sockets that a burst's frames are for. Returns whether to call [`Self::look_ahead`].
    #[inline(always)]
    pub(crate) fn begin_burst(&mut self, frames: &[impl Frame]) -> bool {
        let is_needed = self.sockets.needs_prefetch() && frames.len() > 1;
        if is_needed {
            self.find_sockets(frames);
        }
        is_needed
    }

    #[inline(never)]
    fn find_sockets(&mut self, frames: &[impl Frame]) {
        let (flows, mut last) = (&mut self.tables.flows, None);
        self.in_burst.clear();
        self.in_burst.extend(frames.iter().map(|frame| {
            let key = Key::of_frame(frame.head()).filter(|&key| last.replace(key) != Some(key));
            key.and_then(|key| flows.socket(key)).unwrap_or(NO_SOCKET)
        }));
        self.in_burst.iter().take(2).for_each(|&index| self.sockets.prefetch(index));
    }

    /// Call this before each frame, with the number of those that follow it in the burst.
    #[inline(always)]
    pub(crate) fn look_ahead(&self, sessions: &mut impl Sessions, following: usize) {
        let later = &self.in_burst[self.in_burst.len() - following..];
        self.prefetch(sessions, [0, 1].map(|nth| later.get(nth).copied()));
    }

    /// Prefetches the session of the socket that comes next, and the socket after that.
    #[inline(always)]
    pub(super) fn prefetch(&self, sessions: &mut impl Sessions, [next, after]: [Option<u32>; 2]) {
        if let Some(tag) = next.and_then(|index| self.sockets.get(index)?.tag) {
            sessions.prefetch(tag);
        }
        if let Some(index) = after {
            self.sockets.prefetch(index);
        }
    }
}
