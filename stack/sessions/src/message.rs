//! The messages from the control server to an lcore. The server waits for each answer before it
//! sends the next message.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use fastsock_protocols::tls::Registry;
use fastsock_session::Errno;
use fastsock_session::shared::{Owner, Segment, SlotId};
use parking_lot::Mutex;

use crate::accept_queues::AcceptQueues;
use crate::processes::Processes;

pub(crate) type Answer = Result<(), Errno>;

#[derive(Clone)]
pub(crate) enum Message {
    /// A new application has attached.
    Start(Start),
    /// A change to the application with this index.
    Change(usize, Change),
    /// Answered once everything that programs asked for before it has been acted on.
    Settle,
}

#[derive(Clone)]
pub(crate) struct Start {
    pub index: usize,
    pub segment: Arc<Segment>,
    /// How many chunks the application may use in each direction.
    pub chunks: usize,
    pub accept_queues: Arc<Mutex<AcceptQueues>>,
    pub processes: Arc<Processes>,
    /// The application's doorbell, which all lcores share. Every lcore that is asleep wakes, and
    /// those that have no work sleep again.
    pub doorbell: Arc<OwnedFd>,
    pub host: usize,
    pub uid: u32,
    pub first_port: u16,
    pub program: String,
    pub tls: Arc<Registry>,
}

/// A change to one slot goes only to that slot's lcore.
#[derive(Clone)]
pub(crate) enum Change {
    /// A process has been reaped. These are the numbers of its waiters.
    ProcessExit(Arc<[usize]>),
    /// The daemon's end of the wake socket of the waiter with this number.
    WakeSocket(usize, Arc<OwnedFd>),
    /// A process wants a token for a session that it holds.
    AddToken(Owner, SlotId),
    /// The last copy of a token is gone.
    RemoveToken(SlotId),
    /// Something wrote to a token as if it were the socket, so the stream has a hole.
    RawWrite(SlotId),
    /// No process or token is left, and no new one can appear.
    End,
}
