//! Proportional rate reduction: bringing the flight down to the new window smoothly, over the round
//! trip of a recovery (RFC 6937 §3).

#[derive(Clone, Copy, Debug, Default)]
pub struct Prr {
    /// In flight at the start.
    flight: u64,
    delivered: u64,
    sent: u64,
}

/// What an ACK has brought about, in bytes.
pub struct Progress {
    pub delivered: usize,
    /// Still in the network.
    pub pipe: usize,
    /// It acknowledged more and showed no new loss, so the path can take a little more.
    pub is_safe: bool,
}

impl Prr {
    pub fn new(flight: usize) -> Self {
        Self { flight: flight.max(1) as u64, ..Self::default() }
    }

    #[inline]
    pub fn sent(&mut self, bytes: usize) {
        self.sent += bytes as u64;
    }

    /// The congestion window on the way to `target`.
    pub fn window(&mut self, progress: Progress, target: usize, mss: usize) -> usize {
        let Progress { delivered, pipe, is_safe } = progress;
        self.delivered += delivered as u64;
        let credit = if pipe > target {
            let share = self.delivered.saturating_mul(target as u64).div_ceil(self.flight);
            share.saturating_sub(self.sent) as usize
        } else {
            let conserved = (self.delivered.saturating_sub(self.sent) as usize).max(delivered);
            (conserved + if is_safe { mss } else { 0 }).min(target - pipe)
        };
        // The first retransmission goes at once.
        pipe + if self.sent == 0 { credit.max(mss) } else { credit }
    }
}
