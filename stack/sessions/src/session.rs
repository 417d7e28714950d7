//! The stack's private record of a slot. Whatever the stack relies on is kept here, because a
//! program can overwrite shared memory.

use std::net::SocketAddr;

use fastsock_protocols::boundary::sessions::{SocketId, Tag};
use fastsock_session::shared::{Cursor, Footprint, MAX_SLOTS, SlotId, WriteAhead};

use crate::accept_queues::QueuePosition;

/// A tag's low half must hold an application's index and a slot below the embedded applications' bit.
pub(crate) const MAX_APPLICATIONS: usize = (1 << 31) / MAX_SLOTS;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    /// No socket has been asked for. The application may have opened the slot all the same.
    #[default]
    Unused,
    /// The connection is established, and has not yet been seen to leave the accept queue.
    Queued,
    Open,
    /// Nobody holds the session, but the host still needs its queues.
    Closing,
}

impl Phase {
    /// Whether the slot has no session that a program could refer to.
    #[inline]
    pub(crate) fn is_gone(self, id: SlotId) -> bool {
        self == Self::Closing || self == Self::Unused && id.is_accepted()
    }
}

#[derive(Default)]
pub(crate) struct Session {
    pub phase: Phase,
    pub socket: Option<SocketId>,
    pub is_udp: bool,
    /// Distinguishes the slot's current host socket from those that it has given up.
    pub epoch: u32,
    /// The number of sessions that have ended in this slot.
    pub generation: u64,
    pub status: u32,
    pub commands_done: u32,
    /// The number of tokens that hold the session.
    pub tokens: u32,
    /// A process may have redeemed a token since the last holder let go.
    pub has_had_token: bool,
    /// The index of the process that held the session when it was last checked.
    pub holder: u16,
    pub send_head: Cursor,
    /// The number of bytes seen after `send_head`. The application cannot take them back.
    pub send_queued: usize,
    /// Where the last peek ended, which is where the next one usually starts.
    pub peeked_to: Cursor,
    /// Where the last messages lay. The slot's next session will use the same chunks.
    pub last_sent: Footprint,
    pub last_received: Footprint,
    /// The receive queue's head when it was found full.
    pub full_at: Option<Cursor>,
    /// Where the receive queue ended when both directions were shut down.
    pub refuses_after: Option<u32>,
    /// The open write-ahead: what lies in the receive queue beyond its tail.
    pub ahead: Option<WriteAhead>,
    /// The slot is in its application's `dirty` list.
    pub is_dirty: bool,
    /// The number of things that have arrived in this turn, or the maximum if there is an event that
    /// concerns every waiter.
    pub offers: u8,
    /// The flags of the [`Retry`](crate::timed_work::Retry)s that the session is listed for.
    pub retries: u8,
    /// A write found the pool empty, and nothing has left the send queue since.
    pub lacks_send_memory: bool,
    /// The bytes that have left the send queue, counted until it is known to drain.
    pub sent: u32,
    /// The position of the receive queue when the session began.
    pub receive_origin: u32,
    /// The program has read enough for the receive queue to get a larger share of memory.
    pub is_being_read: bool,
    /// The accept queue that the connection was put in.
    pub queued_at: QueuePosition,
    /// The session's receive queue is an accept queue, and so belongs to all the lcores.
    pub has_accept_queue: bool,
    /// The number of datagrams that found the receive queue full.
    pub drops: u32,
    /// The slot whose receive queue is this session's error queue.
    pub error_slot: Option<SlotId>,
    /// The address that `bind` asked for, which is bound again after a failed connection.
    pub requested_address: Option<Box<SocketAddr>>,
}

/// The parts of a [`Tag`].
#[derive(Clone, Copy)]
pub struct TagParts {
    pub application: usize,
    pub id: SlotId,
    pub epoch: u32,
}

impl From<TagParts> for Tag {
    fn from(parts: TagParts) -> Self {
        let place = parts.application * MAX_SLOTS + parts.id.index();
        Self(u64::from(parts.epoch) << 32 | place as u64)
    }
}

impl From<Tag> for TagParts {
    #[inline]
    fn from(Tag(bits): Tag) -> Self {
        let place = bits as u32 as usize;
        Self { application: place / MAX_SLOTS, id: SlotId::new(place), epoch: (bits >> 32) as u32 }
    }
}
