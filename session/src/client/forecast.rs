//! Prefetching what a program's next calls will probably need: the reply's place when it reads a
//! request, and the request of the session that epoll reported next.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicU32};

use super::Handle;
use crate::prefetch::{Access, prefetch};
use crate::shared::{Cursor, Footprint};

/// All of this is only a hint, so threads may race on it. Zeroed memory is a valid initial state.
pub(super) struct Forecast {
    /// The [`Footprint`]s of the last read and the last write.
    received: AtomicU32,
    sent: AtomicU32,
    /// The readable session that epoll reported after this one, or null.
    next_ready: AtomicPtr<Handle>,
}

impl Handle {
    #[inline]
    pub(super) fn note_received(&self, end: Cursor, len: usize) {
        self.forecast.received.store(Footprint::new(end, len).0, Relaxed);
    }

    #[inline]
    pub(super) fn note_sent(&self, end: Cursor, len: usize) {
        self.forecast.sent.store(Footprint::new(end, len).0, Relaxed);
    }

    #[inline]
    pub(super) fn note_next_ready(&self, next: &'static Self) {
        self.forecast.next_ready.store(ptr::from_ref(next).cast_mut(), Relaxed);
    }

    #[inline]
    pub(super) fn expect_read(&self) {
        prefetch(&self.slot().app, Access::Write);
        self.receive_fifo().prefetch(Footprint(self.forecast.received.load(Relaxed)), Access::Read);
    }

    /// Call this when a read has found data.
    #[inline]
    pub(super) fn expect_reply(&self) {
        let Forecast { sent, next_ready, .. } = &self.forecast;
        self.send_fifo().prefetch(Footprint(sent.load(Relaxed)), Access::Write);
        // SAFETY: the pointer is null or came from a `&'static Handle`.
        if let Some(next) = unsafe { next_ready.load(Relaxed).as_ref() } {
            next_ready.store(ptr::null_mut(), Relaxed);
            next.expect_read();
        }
    }
}
