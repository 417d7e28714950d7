//! Giving queue memory back to the system.
//!
//! A second after an application was busy, each lcore takes back the chunks that its idle receive
//! queues keep, a few in each turn. The *reclaimer* thread then does the same for the send queues,
//! and makes the system calls. This repeats for as long as the pools have memory to spare.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crossbeam::channel::{self, Sender};
use fastsock_protocols::util::time::Instant;
use fastsock_session::shared::{CHUNKS, Owner, Segment, wants};

use crate::application::Application;
use crate::timed_work::Reclaim;

const INTERVAL: Duration = Duration::from_secs(1);
/// Applications fall due together at steps of this many nanoseconds, so that an idle lcore sleeps.
const GRAIN: u64 = 1 << 28;
const CHUNKS_PER_STEP: usize = 32;

pub(crate) fn next_due(now: Instant) -> Instant {
    Instant::from_nanos((now + INTERVAL).as_nanos().next_multiple_of(GRAIN))
}

/// The work that an lcore leaves to the reclaimer. The job may also hold the last reference to the
/// segment, which is slow to unmap.
pub(crate) struct Job {
    pub segment: Arc<Segment>,
    /// The lcore and the chunks of its receive pool, or `None` if the application has finished.
    pub pool: Option<(usize, Range<usize>)>,
}

/// Starts the reclaimer. It ends when the last sender is dropped.
pub(crate) fn start_reclaimer() -> std::io::Result<Sender<Job>> {
    let (sender, jobs) = channel::unbounded::<Job>();
    let run = move || jobs.into_iter().for_each(Job::run);
    std::thread::Builder::new().name("reclaimer".into()).spawn(run).map(|_| sender)
}

impl Job {
    fn run(self) {
        let Some((lcore, chunks)) = self.pool else { return };
        self.segment.receive_pool(lcore, chunks).discard_unused();
        let (pool, mut given) = (self.segment.send_pool(Owner::DAEMON), 0);
        // A program that keeps corrupting its queues could otherwise keep this thread busy.
        for chunk in pool.reach() {
            given += if given < CHUNKS { pool.sweep_owner_of(chunk) } else { break };
        }
        pool.recount();
        pool.discard_unused();
    }
}

impl Application {
    pub(crate) fn begin_reclaim(&mut self) -> bool {
        let (receive, send) = (self.receive_pool(), self.send_pool());
        let has_surplus = receive.has_surplus() || send.has_surplus();
        self.reclaim = match has_surplus {
            true => Reclaim::Running { receive: receive.reach(), send: send.reach() },
            false => Reclaim::Idle,
        };
        has_surplus
    }

    /// Looks at a few more chunks. Returns the job for the reclaimer after the last.
    pub(crate) fn continue_reclaim(&mut self) -> Option<Job> {
        let Reclaim::Running { mut receive, mut send } = std::mem::take(&mut self.reclaim) else {
            return None;
        };
        let pool = self.receive_pool();
        receive.by_ref().take(CHUNKS_PER_STEP).for_each(|chunk| _ = pool.sweep_owner_of(chunk));
        send.by_ref().take(CHUNKS_PER_STEP).for_each(|chunk| self.wake_writer_of(chunk));
        if !receive.is_empty() || !send.is_empty() {
            self.reclaim = Reclaim::Running { receive, send };
            return None;
        }
        let pool = Some((self.shard.index, self.receive_chunks.clone()));
        Some(Job { segment: self.segment.clone(), pool })
    }

    /// A writer's share grows when other queues give memory back, and nothing else tells it so.
    fn wake_writer_of(&mut self, chunk: usize) {
        let Some(id) = self.send_pool().owner(chunk).filter(|&id| self.shard.owns(id)) else {
            return;
        };
        let slot = self.segment.slot(id);
        // A blocking write goes on with any room, although `poll` would not yet report it.
        let has_room = || self.send_fifo(id).len() < self.segment.send_capacity(slot);
        if slot.app.wants_space.load(Relaxed) == wants::ROOM && has_room() {
            self.session(id);
            self.mark_dirty(id);
        }
    }
}
