//! Explicit congestion notification (ECN): the receiver's echo of CE marks (RFC 3168 §6.1).

use crate::tcp::segment::{CWR, ECE, ECN_CE, Header};

#[derive(Default)]
pub(super) struct Ecn {
    /// A segment has arrived with a CE mark, and the peer has not yet answered with CWR.
    sends_ece: bool,
}

impl Ecn {
    /// Notes a data segment's CE mark and CWR flag. Returns whether they call for an ACK at once.
    #[inline]
    pub(super) fn received_data(&mut self, header: &Header) -> bool {
        let (is_marked, has_slowed) = (header.ecn == ECN_CE, header.has(CWR));
        let is_news = has_slowed || is_marked && !self.sends_ece;
        self.sends_ece = is_marked || self.sends_ece && !has_slowed;
        is_news
    }

    /// The ECN flags for every segment that we send.
    #[inline]
    pub(super) fn flags(&self) -> u8 {
        if self.sends_ece { ECE } else { 0 }
    }
}
