//! The round-trip time (RTT) estimator: the smoothed `srtt`, its variation `rttvar`, and the
//! retransmission timeout (`rto`) that follows from them (RFC 6298 §2). Times are in nanoseconds.

pub(crate) const MICROSECOND: u64 = 1000;
pub(crate) const MILLISECOND: u64 = 1000 * MICROSECOND;
pub(crate) const SECOND: u64 = 1000 * MILLISECOND;
/// Linux's bounds on the retransmission timeout.
pub(crate) const MIN_RTO: u64 = 200 * MILLISECOND;
pub(crate) const MAX_RTO: u64 = 120 * SECOND;
/// The retransmission timeout until there is an RTT sample (RFC 6298 §2.1).
const INITIAL_RTO: u64 = SECOND;
/// What a tail loss probe allows for the jitter of the peer's scheduling, as in Linux.
const PROBE_MARGIN: u64 = 2 * MILLISECOND;
/// RFC 8985's WCDelAckT. Linux, FreeBSD and Windows delay an ACK for 40 ms.
const DELAYED_ACK: u64 = 50 * MILLISECOND;

/// A connection's RTT estimates. All are zero until the first sample.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rtt {
    /// The smoothed round-trip time.
    pub srtt: u64,
    /// The mean deviation of the samples from `srtt`.
    pub rttvar: u64,
    pub min_rtt: u64,
    pub latest: u64,
}

impl Rtt {
    pub(crate) fn new(first: Option<u64>) -> Self {
        let mut rtt = Self::default();
        first.inspect(|sample| rtt.sample(*sample));
        rtt
    }

    #[inline]
    pub(crate) fn sample(&mut self, sample: u64) {
        self.latest = sample.max(MICROSECOND);
        if self.srtt == 0 {
            (self.srtt, self.rttvar, self.min_rtt) = (self.latest, sample / 2, self.latest);
            return;
        }
        self.rttvar = (3 * self.rttvar + self.srtt.abs_diff(self.latest)) / 4;
        self.srtt = (7 * self.srtt + self.latest) / 8;
        self.min_rtt = self.min_rtt.min(self.latest);
    }

    /// The retransmission timeout, before any back-off. As in Linux, `MIN_RTO` is a floor on the
    /// margin above `srtt`, so that the margin never vanishes on a long, steady path.
    #[inline]
    pub(crate) fn rto(&self) -> u64 {
        match self.srtt {
            0 => INITIAL_RTO,
            srtt => (srtt + (4 * self.rttvar).max(MIN_RTO)).min(MAX_RTO),
        }
    }

    /// The tail loss probe's timeout (RFC 8985 §7.2). `may_be_delayed` means that so little is in
    /// flight that the peer may delay its ACK.
    #[inline]
    pub(crate) fn pto(&self, may_be_delayed: bool) -> u64 {
        match self.srtt {
            0 => INITIAL_RTO,
            srtt => 2 * srtt + if may_be_delayed { DELAYED_ACK } else { PROBE_MARGIN },
        }
    }
}

/// Converts nanoseconds to the saturating 32-bit microseconds of `TCP_INFO`.
pub(crate) fn micros(nanos: u64) -> u32 {
    (nanos / MICROSECOND).try_into().unwrap_or(u32::MAX)
}

pub(crate) fn millis(nanos: u64) -> u32 {
    (nanos / MILLISECOND).try_into().unwrap_or(u32::MAX)
}
