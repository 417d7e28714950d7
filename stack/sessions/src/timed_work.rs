//! The work that an application has waiting for a time. `retries.rs` and `reclaim.rs` carry it out.

use std::collections::VecDeque;
use std::ops::Range;

use fastsock_protocols::util::time::Instant;
use fastsock_session::shared::SlotId;

#[derive(Clone, Copy)]
pub(crate) enum Retry {
    /// The receive pool was empty, or the session's holders were changing.
    Serve = 1,
    /// Only some of the threads that wait to take from the session were woken. They may have been
    /// stopped or interrupted since.
    Offer = 2,
    /// A call has given up on one of the session's locks.
    Remind = 4,
    /// The send pool was empty.
    Write = 8,
}

#[derive(Default)]
pub(crate) struct Retries {
    pub sessions: Vec<SlotId>,
    /// The sessions with [`Retry::Write`], oldest first.
    pub writers: VecDeque<SlotId>,
    pub due: Option<Instant>,
}

/// How far an lcore has got with one application's pools.
#[derive(Default)]
pub(crate) enum Reclaim {
    #[default]
    Idle,
    Scheduled,
    Running {
        receive: Range<usize>,
        send: Range<usize>,
    },
}
