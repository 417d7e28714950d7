//! The stack's private record of a slot. Whatever it relies on is here, not in shared memory.

use std::net::SocketAddr;

use fastsock_protocols::boundary::sessions::{SocketId, Tag};
use fastsock_session::shared::{Cursor, MAX_SLOTS, SlotId, WriteAhead};

pub const MAX_APPLICATIONS: usize = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// No socket has been asked for. The application may have opened the slot all the same.
    #[default]
    Unused,
    /// Accepted by the stack, and not yet seen to leave its listener's queue.
    Queued,
    Open,
    /// Nobody holds it, but the host still needs its queues.
    Closing,
}

impl Phase {
    /// Whether the slot has no session that a program could mean.
    #[inline]
    pub fn is_gone(self, id: SlotId) -> bool {
        self == Self::Closing || self == Self::Unused && id.is_accepted()
    }
}

#[derive(Default)]
pub struct Session {
    pub phase: Phase,
    pub socket: Option<SocketId>,
    pub is_udp: bool,
    /// Tells the host's present socket from those that the slot has given up.
    pub epoch: u32,
    pub generation: u64,
    pub status: u32,
    pub commands_done: u32,
    pub tokens: u32,
    /// The process that held it when we last looked.
    pub holder: u16,
    pub send_head: Cursor,
    /// Bytes seen after `send_head`. The application cannot take them back.
    pub send_queued: usize,
    /// Where the last peek ended, which is where the next one usually starts.
    pub peeked_to: Cursor,
    /// The receive queue's head when it was found full.
    pub full_at: Option<Cursor>,
    /// Where the receive queue ended when both directions were shut down.
    pub refuses_after: Option<u32>,
    /// What lies in the receive queue beyond its tail.
    pub ahead: Option<WriteAhead>,
    pub is_dirty: bool,
    /// Something changed that every watcher should hear of.
    pub has_news: bool,
    /// Its receive queue is an accept queue, and so belongs to all the lcores.
    pub has_queue: bool,
    /// What `bind` asked for, which outlives a failed connection.
    pub asked_address: Option<Box<SocketAddr>>,
}

/// The parts of a [`Tag`].
#[derive(Clone, Copy)]
pub struct Name {
    pub application: usize,
    pub id: SlotId,
    pub epoch: u32,
}

impl From<Name> for Tag {
    fn from(name: Name) -> Self {
        let place = name.application * MAX_SLOTS + name.id.index();
        Self(u64::from(name.epoch) << 32 | place as u64)
    }
}

impl From<Tag> for Name {
    #[inline]
    fn from(Tag(bits): Tag) -> Self {
        let place = bits as u32 as usize;
        Self { application: place / MAX_SLOTS, id: SlotId::new(place), epoch: (bits >> 32) as u32 }
    }
}
