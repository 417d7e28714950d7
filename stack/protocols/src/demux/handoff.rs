//! Frames that came to one lcore's copy of a host, on their way to the copy that has their socket.
//!
//! They are copied, so loopback frames travel too and no port's buffers wait in a queue.

use crate::boundary::device::Verified;
use crate::net::reassembly::Datagram;

/// How much may wait for an lcore whose mailbox is full.
const MAX_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Handoff {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
    /// The bytes here and in the entries' datagrams.
    weight: usize,
}

struct Entry {
    end: usize,
    origin: Origin,
    verified: Verified,
    /// The frame is the fragment that completed this.
    whole: Option<Box<Datagram>>,
}

/// How a frame reached the host.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Origin {
    /// `None` is loopback.
    pub port: Option<u16>,
    /// How many lcores have passed it on.
    pub hops: u8,
}

/// A frame, as a port or another lcore has handed it to the host.
pub(crate) struct Handed<'a> {
    pub bytes: &'a [u8],
    pub verified: Verified,
    pub origin: Origin,
    pub whole: Option<&'a Datagram>,
}

impl Handoff {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Returns whether there was room.
    pub(crate) fn push(&mut self, frame: &Handed, whole: Option<Datagram>) -> bool {
        let Handed { bytes, verified, origin, .. } = *frame;
        if self.weight >= MAX_BYTES {
            return false;
        }
        self.weight += bytes.len() + whole.as_ref().map_or(0, Datagram::len);
        self.bytes.extend_from_slice(bytes);
        let origin = Origin { hops: origin.hops + 1, ..origin };
        self.entries.push(Entry {
            end: self.bytes.len(),
            origin,
            verified,
            whole: whole.map(Box::new),
        });
        true
    }

    pub(crate) fn frames(&self) -> impl Iterator<Item = Handed<'_>> {
        self.entries.iter().scan(0, |start, Entry { end, origin, verified, whole }| {
            let bytes = &self.bytes[std::mem::replace(start, *end)..*end];
            Some(Handed { bytes, verified: *verified, origin: *origin, whole: whole.as_deref() })
        })
    }
}
