//! Proportional rate reduction (PRR): during the round trip of a recovery, the data in flight is
//! brought down smoothly to `ssthresh` (RFC 6937 §3).

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Prr {
    /// The bytes that were in flight when the recovery began.
    recover_fs: u64,
    prr_delivered: u64,
    prr_out: u64,
}

/// The effect of one ACK, in bytes.
pub(crate) struct Progress {
    pub delivered: usize,
    /// The bytes that are still in the network.
    pub pipe: usize,
    /// The ACK advanced `snd_una` and showed no new loss, so the path can take a little more.
    pub is_safe: bool,
}

impl Prr {
    pub(crate) fn new(flight: usize) -> Self {
        Self { recover_fs: flight.max(1) as u64, ..Self::default() }
    }

    #[inline]
    pub(crate) fn sent(&mut self, bytes: usize) {
        self.prr_out += bytes as u64;
    }

    /// The congestion window after this ACK, on its way to `ssthresh`.
    pub(crate) fn cwnd(&mut self, progress: Progress, ssthresh: usize, mss: usize) -> usize {
        let Progress { delivered, pipe, is_safe } = progress;
        self.prr_delivered += delivered as u64;
        let sndcnt = if pipe > ssthresh {
            let share =
                self.prr_delivered.saturating_mul(ssthresh as u64).div_ceil(self.recover_fs);
            share.saturating_sub(self.prr_out) as usize
        } else {
            let conserved =
                (self.prr_delivered.saturating_sub(self.prr_out) as usize).max(delivered);
            (conserved + if is_safe { mss } else { 0 }).min(ssthresh - pipe)
        };
        // The first retransmission goes at once.
        pipe + if self.prr_out == 0 { sndcnt.max(mss) } else { sndcnt }
    }
}
