//! The leader/followers pattern, for threads that wait for the same events. Only the leader watches
//! for them, and it wakes one follower when it leaves. So an event wakes two threads, however many
//! wait.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use rustix::thread::futex;

use super::thread;
use crate::Errno;

const FREE: u32 = 0;
const LED: u32 = 1;
const FOLLOWED: u32 = 2;

#[derive(Default)]
pub struct Turnstile(AtomicU32);

/// Makes its thread the leader until it is dropped.
pub struct Lead<'a>(&'a Turnstile);

impl Drop for Lead<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.0.0.swap(FREE, Release) == FOLLOWED {
            self.0.wake_one();
        }
    }
}

/// Passes a wake-up on if its thread is cancelled while it sleeps.
struct PassOn<'a>(&'a Turnstile);

impl Drop for PassOn<'_> {
    fn drop(&mut self) {
        self.0.wake_one();
    }
}

impl Turnstile {
    #[inline]
    pub fn try_lead(&self) -> Option<Lead<'_>> {
        self.0.compare_exchange(FREE, LED, Acquire, Relaxed).ok().map(|_| Lead(self))
    }

    /// Sleeps until the leader leaves, or for `timeout`. Returns the lead if this thread has got it.
    pub fn follow(&self, timeout: Duration) -> Result<Option<Lead<'_>>, Errno> {
        let take = || (self.0.swap(FOLLOWED, Acquire) == FREE).then(|| Lead(self));
        if let Some(lead) = take() {
            return Ok(Some(lead));
        }
        let if_cancelled = PassOn(self);
        let slept = thread::sleep_on_futex(&self.0, FOLLOWED, timeout);
        std::mem::forget(if_cancelled);
        if slept == Err(Errno::INTR) { Err(Errno::INTR) } else { Ok(take()) }
    }

    /// For the child of a fork, in which the leader and its followers no longer exist.
    pub fn reset(&self) {
        // A needless store would copy one of the parent's pages.
        if self.0.load(Relaxed) != FREE {
            self.0.store(FREE, Relaxed);
        }
    }

    fn wake_one(&self) {
        let _ = futex::wake(&self.0, futex::Flags::empty(), 1);
    }
}
