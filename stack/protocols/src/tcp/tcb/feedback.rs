//! The contents of a received ACK, with sequence numbers turned into 64-bit stream offsets.

use std::ops::Range;

use crate::util::time::Instant;

#[derive(Default)]
pub(crate) struct AckInfo {
    /// The cumulative ACK.
    pub acked: u64,
    /// The SACK blocks. Unused entries are empty ranges.
    pub blocks: [Range<u64>; 3],
    /// The D-SACK block: what the peer has received twice (RFC 2883).
    pub dsack: Option<Range<u64>>,
    /// The latest time at which we can have sent the segment whose timestamp is echoed.
    pub echoed: Option<Instant>,
    /// This is a duplicate ACK: it has no data, acknowledges nothing new and has the same window.
    pub is_duplicate: bool,
    /// The ACK has ECE set, to echo a router's congestion mark.
    pub has_ece: bool,
}
