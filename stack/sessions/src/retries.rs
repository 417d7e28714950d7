//! The sessions that wait for something that sends no signal, and so are looked at again after a
//! moment.

use std::time::Duration;

use fastsock_session::shared::{SlotId, status};

use crate::application::Application;
use crate::timed_work::Retry;

const INTERVAL: Duration = Duration::from_millis(10);
/// The most writers that are told at once that there is memory again.
const WRITERS_AT_ONCE: usize = 64;

impl Application {
    #[cold]
    pub(crate) fn retry(&mut self, id: SlotId, retry: Retry) {
        let (flags, retries) = (&mut self.sessions[id.index()].retries, &mut self.retries);
        match retry {
            Retry::Write if *flags & Retry::Write as u8 == 0 => retries.writers.push_back(id),
            Retry::Write => {}
            _ if *flags & !(Retry::Write as u8) == 0 => retries.sessions.push(id),
            _ => {}
        }
        *flags |= retry as u8;
        retries.due.get_or_insert(self.shard.now() + INTERVAL);
    }

    #[cold]
    pub(crate) fn run_retries(&mut self) {
        for id in std::mem::take(&mut self.retries.sessions) {
            let flags = self.sessions[id.index()].retries;
            self.sessions[id.index()].retries &= Retry::Write as u8;
            if flags & Retry::Serve as u8 != 0 {
                self.pending.push_back(id);
            }
            if flags & Retry::Offer as u8 != 0 && !self.receive_fifo(id).is_empty() {
                self.mark_offer(id);
            }
            if flags & Retry::Remind as u8 != 0 {
                self.set_status(id, |flags| flags.wrapping_add(status::EVENT_COUNT_UNIT));
            }
        }
        // One writer tries even if the pool looks full, since its sweep may find unused chunks.
        let pool = self.send_pool();
        for _ in 0..pool.capacity().saturating_sub(pool.in_use()).clamp(1, WRITERS_AT_ONCE) {
            let Some(id) = self.retries.writers.pop_front() else { break };
            let session = &mut self.sessions[id.index()];
            session.retries &= !(Retry::Write as u8);
            session.lacks_send_memory = false;
            self.mark_dirty(id);
        }
        self.retries.due = self.retries.writers.front().map(|_| self.shard.now() + INTERVAL);
    }
}
