//! What the door tells the lcore. It waits for each answer before it sends another.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use fastsock_session::Errno;
use fastsock_session::shared::{Owner, Segment, SlotId};
use rustix::event::EventfdFlags;

use crate::tls::Registry;

pub type Answer = Result<u32, Errno>;

pub enum Message {
    /// Answered with the application's index.
    Start(Start),
    Change(usize, Change),
    /// Answered once all that programs asked for before it has been acted on.
    Settle,
}

pub struct Start {
    pub segment: Arc<Segment>,
    pub doorbell: OwnedFd,
    pub host: usize,
    pub uid: u32,
    pub program: String,
    pub tls: Arc<Registry>,
}

pub enum Change {
    /// A program has attached or joined. Answered with its `Owner`.
    Enter(String),
    /// Answered with the child's `Owner`.
    Fork(Owner),
    Death(Owner),
    /// The daemon's end of a new bell. Answered with its number.
    Bell(Owner, OwnedFd),
    /// A process wants a token for a session that it holds.
    Pin(Owner, SlotId),
    /// The last copy of a token is gone.
    Unpin(SlotId),
    /// Something wrote to a token as if it were the socket, so the stream has a hole.
    Spoil(SlotId),
    /// No process or token is left, and none can come.
    End,
}

pub fn doorbell() -> Result<OwnedFd, Errno> {
    rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
}
