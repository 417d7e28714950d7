//! What an ACK says, in places in the stream.

use std::ops::Range;

use crate::util::time::Instant;

#[derive(Default)]
pub struct Feedback {
    pub acked: u64,
    /// Its SACK blocks. Those that it lacks are empty.
    pub blocks: [Range<u64>; 3],
    /// What the peer has received twice (RFC 2883).
    pub dsack: Option<Range<u64>>,
    /// The latest time at which the segment whose timestamp it echoes can have left.
    pub echoed: Option<Instant>,
    /// It is bare, and neither its ACK nor its window is new.
    pub is_duplicate: bool,
    /// It echoes a router's mark.
    pub is_congested: bool,
}
