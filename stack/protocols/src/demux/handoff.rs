//! Hands frames from the lcore that received them to the lcore that has their socket.
//!
//! The frames are copied, so loopback frames can be handed off too, and no port's buffers wait in a
//! queue.

use crate::boundary::device::Verified;
use crate::net::reassembly::Datagram;

/// The number of bytes that may wait for an lcore whose mailbox is full.
const MAX_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Handoff {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
    /// The size of `bytes` plus that of the entries' reassembled datagrams.
    total_bytes: usize,
}

struct Entry {
    end: usize,
    origin: Origin,
    verified: Verified,
    /// The reassembled datagram, if this frame is the fragment that completed it.
    reassembled: Option<Box<Datagram>>,
}

/// How a frame reached the host.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Origin {
    /// The port that the frame arrived on. `None` is loopback.
    pub port: Option<u16>,
    /// The number of times that the frame has been handed from one lcore to another.
    pub hops: u8,
}

/// A frame that the host has received from a port, from loopback or from another lcore.
pub(crate) struct ReceivedFrame<'a> {
    pub bytes: &'a [u8],
    pub verified: Verified,
    pub origin: Origin,
    pub reassembled: Option<&'a Datagram>,
}

impl Handoff {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Queues a copy of the frame. Returns whether there was room.
    pub(crate) fn push(&mut self, frame: &ReceivedFrame, reassembled: Option<Datagram>) -> bool {
        let ReceivedFrame { bytes, verified, origin, .. } = *frame;
        if self.total_bytes >= MAX_BYTES {
            return false;
        }
        self.total_bytes += bytes.len() + reassembled.as_ref().map_or(0, Datagram::len);
        self.bytes.extend_from_slice(bytes);
        let origin = Origin { hops: origin.hops + 1, ..origin };
        self.entries.push(Entry {
            end: self.bytes.len(),
            origin,
            verified,
            reassembled: reassembled.map(Box::new),
        });
        true
    }

    pub(crate) fn frames(&self) -> impl Iterator<Item = ReceivedFrame<'_>> + Clone {
        self.entries.iter().scan(0, |start, Entry { end, origin, verified, reassembled }| {
            let bytes = &self.bytes[std::mem::replace(start, *end)..*end];
            Some(ReceivedFrame {
                bytes,
                verified: *verified,
                origin: *origin,
                reassembled: reassembled.as_deref(),
            })
        })
    }
}
