//! What the door tells an lcore. It waits for each answer before it sends another.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use fastsock_protocols::tls::Registry;
use fastsock_session::Errno;
use fastsock_session::shared::{Owner, Segment, SlotId};
use parking_lot::Mutex;

use crate::accept_queues::AcceptQueues;

pub type Answer = Result<u32, Errno>;

#[derive(Clone)]
pub enum Message {
    Start(Start),
    Change(usize, Change),
    /// Answered once all that programs asked for before it has been acted on.
    Settle,
}

#[derive(Clone)]
pub struct Start {
    pub index: usize,
    pub segment: Arc<Segment>,
    pub accept_queues: Arc<Mutex<AcceptQueues>>,
    /// One for all the lcores: each that sleeps wakes, and those not meant sleep again.
    pub doorbell: Arc<OwnedFd>,
    pub host: usize,
    pub uid: u32,
    pub first_port: u16,
    pub program: String,
    pub tls: Arc<Registry>,
}

/// Every lcore hears each in the same order, and so gives the same answer. Those about one slot
/// go only to its lcore.
#[derive(Clone)]
pub enum Change {
    /// A program has attached or joined. Answered with its `Owner`.
    Enter(String),
    /// Close nothing until the `Fork` that follows.
    Pause,
    /// Answered with the child's `Owner`.
    Fork(Owner),
    Death(Owner),
    /// The daemon's end of a new bell. Answered with its number.
    WakeSocket(Owner, Arc<OwnedFd>),
    /// A process wants a token for a session that it holds.
    Pin(Owner, SlotId),
    /// The last copy of a token is gone.
    Unpin(SlotId),
    /// Something wrote to a token as if it were the socket, so the stream has a hole.
    Spoil(SlotId),
    /// No process or token is left, and none can come.
    End,
}
