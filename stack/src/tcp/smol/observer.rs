//! What smoltcp keeps private, worked out from the segments that it sends.

use crate::tcp::rtt::{MIN_RTO, Rtt, SECOND};
use crate::tcp::segment::Seq;
use crate::time::Instant;

/// smoltcp's greatest timeout, on our clock.
const MAX_RTO: u64 = 12 * SECOND;
/// smoltcp's first congestion window.
const FIRST_WINDOW: u32 = 2048;

pub struct Observer {
    pub rtt: Rtt,
    pub congestion_window: u32,
    /// The segment being timed: its end, and when it left.
    timed: Option<(Seq, Instant)>,
    /// Past what was out at the last retransmission, until that is acknowledged.
    recovery_end: Option<Seq>,
}

impl Observer {
    pub fn new(handshake_rtt: Option<u64>) -> Self {
        let rtt = Rtt::new(handshake_rtt);
        Self { rtt, congestion_window: FIRST_WINDOW, timed: None, recovery_end: None }
    }

    #[inline]
    pub fn sent_new(&mut self, now: Instant, end: Seq) {
        self.timed.get_or_insert((end, now));
    }

    pub fn resent(&mut self, highest_sent: Seq) {
        // Karn's rule: the ACK could be for either copy.
        (self.timed, self.recovery_end) = (None, Some(highest_sent));
    }

    #[inline]
    pub fn acknowledged(&mut self, now: Instant, up_to: Seq) {
        self.recovery_end.take_if(|end| up_to - *end >= 0);
        if let Some((_, sent_at)) = self.timed.take_if(|(end, _)| up_to - *end >= 0) {
            self.rtt.sample(now.nanos_since(sent_at));
        }
    }

    pub fn is_recovering(&self) -> bool {
        self.recovery_end.is_some()
    }

    /// When smoltcp holds data back, what is in flight is its congestion window. At other times
    /// that is only a lower bound.
    #[inline]
    pub fn in_flight(&mut self, bytes: usize, is_held_back: bool) {
        let floor = if is_held_back && bytes > 0 { 0 } else { self.congestion_window };
        self.congestion_window = floor.max(bytes as u32);
    }

    pub fn rto(&self) -> u64 {
        (self.rtt.smoothed + 4 * self.rtt.variance).clamp(MIN_RTO, MAX_RTO)
    }
}
