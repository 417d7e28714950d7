//! Receive offload in software: segments of one flow that follow each other in a burst are joined,
//! in the pass that verifies their checksums, and reach the engine as one.

use super::engine::{HEADROOM, Segment};
use super::segment::{ACK, Header, PSH};
use crate::checksum::Sum;
use crate::flow::FlowKey;

/// The most that an engine can put in one IPv4 packet.
pub const MAX_PAYLOAD: usize = 65535 - 40;

/// Segments that are joined so far.
pub struct Run {
    pub key: FlowKey,
    pub socket: u32,
    pub header: Header,
}

pub struct Stage {
    pub run: Option<Run>,
    buffer: Box<[u8]>,
    length: usize,
    count: u32,
}

/// Whether the segment carries data and nothing else.
pub fn is_plain(header: &Header, payload: &[u8]) -> bool {
    header.flags & !PSH == ACK && !payload.is_empty()
}

impl Stage {
    pub fn new() -> Self {
        Self { run: None, buffer: vec![0; HEADROOM + MAX_PAYLOAD].into(), length: 0, count: 0 }
    }

    #[inline]
    pub fn is_continued_by(&self, key: &FlowKey, header: &Header, payload: &[u8]) -> bool {
        self.run.as_ref().is_some_and(|run| {
            header.seq == run.header.seq + self.length
                && (header.ack, header.window) == (run.header.ack, run.header.window)
                && is_plain(header, payload)
                && self.length + payload.len() <= MAX_PAYLOAD
                && *key == run.key
        })
    }

    pub fn clear(&mut self) {
        (self.length, self.count) = (0, 0);
    }

    /// Adds the payload, unless the checksum is wrong. `headers` is the sum of all else that it
    /// covers, or `None` if the port has verified it.
    #[inline]
    pub fn append(&mut self, payload: &[u8], headers: Option<Sum>) -> bool {
        let into = &mut self.buffer[HEADROOM + self.length..][..payload.len()];
        match headers {
            Some(headers) if !(headers + Sum::copying(into, payload)).is_valid() => return false,
            Some(_) => {}
            None => into.copy_from_slice(payload),
        }
        self.length += payload.len();
        self.count += 1;
        true
    }

    pub fn payload_len(&self) -> usize {
        self.length
    }

    pub fn segment<'a>(&'a mut self, header: &'a Header) -> Segment<'a> {
        Segment { header, buffer: &mut self.buffer[..HEADROOM + self.length], count: self.count }
    }
}
