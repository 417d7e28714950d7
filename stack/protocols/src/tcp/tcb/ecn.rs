//! Explicit congestion notification: the marks on segments (RFC 3168 §6.1).

use crate::tcp::segment::{CWR, ECE, ECN_CONGESTED, Header};

#[derive(Default)]
pub struct Ecn {
    /// A router has marked the peer's data, and the peer has yet to say that it has slowed down.
    echoes: bool,
}

impl Ecn {
    /// Returns whether the sender should hear from us at once.
    #[inline]
    pub fn received_data(&mut self, header: &Header) -> bool {
        let (is_marked, has_slowed) = (header.ecn == ECN_CONGESTED, header.has(CWR));
        let is_news = has_slowed || is_marked && !self.echoes;
        self.echoes = is_marked || self.echoes && !has_slowed;
        is_news
    }

    /// For every segment that we send.
    #[inline]
    pub fn flags(&self) -> u8 {
        if self.echoes { ECE } else { 0 }
    }
}
