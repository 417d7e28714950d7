//! Delivery rate samples: the bytes delivered between sending a burst and its ACK, over that time.

use std::collections::VecDeque;
use std::ops::Range;

use super::Acknowledged;
use crate::util::time::Instant;

/// Twice the scoreboard's limit on records. Bursts older than these give no sample.
const MAX_BURSTS: usize = 1 << 15;

/// The connection's totals at the moment when a burst was sent.
#[derive(Clone, Copy)]
pub(super) struct Burst {
    /// No two bursts have the same time, so this also identifies the burst in the scoreboard.
    sent_at: Instant,
    end: u64,
    first_send_time: Instant,
    delivered_time: Instant,
    delivered: u64,
    pub lost: u64,
    /// The bytes in flight, including this burst.
    pub tx_in_flight: f64,
    pub is_app_limited: bool,
}

pub(super) struct RateSample {
    /// Zero if the interval was too short to trust.
    pub delivery_rate: f64,
    pub delivered: f64,
    pub prior_delivered: u64,
    pub tx_in_flight: f64,
    pub lost: f64,
    pub is_app_limited: bool,
}

pub(super) struct RateSampler {
    pub delivered: u64,
    pub lost: u64,
    delivered_time: Instant,
    first_send_time: Instant,
    /// Samples are application-limited until `delivered` exceeds this. 0 if they are not.
    app_limited: u64,
    bursts: VecDeque<Burst>,
}

impl RateSampler {
    pub(super) fn new(now: Instant) -> Self {
        let (delivered, lost, app_limited, bursts) = Default::default();
        Self { delivered, lost, delivered_time: now, first_send_time: now, app_limited, bursts }
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.bursts.capacity() * size_of::<Burst>()
    }

    pub(super) fn is_app_limited(&self) -> bool {
        self.app_limited != 0
    }

    pub(super) fn mark_app_limited(&mut self, pipe: usize) {
        self.app_limited = (self.delivered + pipe as u64).max(1);
    }

    /// Records a burst. `pipe` is the bytes in flight before it.
    pub(super) fn on_send(&mut self, sent_at: Instant, range: &Range<u64>, pipe: usize) {
        if pipe == 0 {
            (self.first_send_time, self.delivered_time) = (sent_at, sent_at);
        }
        if self.bursts.len() == MAX_BURSTS {
            self.bursts.pop_front();
        }
        self.bursts.push_back(Burst {
            sent_at,
            end: range.end,
            first_send_time: self.first_send_time,
            delivered_time: self.delivered_time,
            delivered: self.delivered,
            lost: self.lost,
            tx_in_flight: (pipe as u64 + range.end - range.start) as f64,
            is_app_limited: self.is_app_limited(),
        });
    }

    pub(super) fn burst(&self, sent_at: Instant) -> Option<Burst> {
        let index = self.bursts.binary_search_by_key(&sent_at, |burst| burst.sent_at).ok()?;
        Some(self.bursts[index])
    }

    /// Returns the rate sample that an ACK gives. `acked` is the cumulative ACK's stream offset.
    pub(super) fn on_ack(
        &mut self,
        now: Instant,
        ack: &Acknowledged,
        acked: u64,
        min_rtt: u64,
    ) -> Option<RateSample> {
        if ack.bytes > 0 {
            (self.delivered, self.delivered_time) = (self.delivered + ack.bytes as u64, now);
        }
        if self.delivered > self.app_limited {
            self.app_limited = 0;
        }
        let burst = ack.last_sent_at.and_then(|sent_at| self.burst(sent_at));
        while self.bursts.pop_front_if(|burst| burst.end <= acked).is_some() {}
        if self.bursts.is_empty() && self.bursts.capacity() > 64 {
            self.bursts = VecDeque::new();
        }
        let burst = burst?;
        self.first_send_time = burst.sent_at;
        // Use the slower of the send rate and the ACK rate, since bunched ACKs overstate the path.
        let send_elapsed = burst.sent_at.nanos_since(burst.first_send_time);
        let interval = send_elapsed.max(now.nanos_since(burst.delivered_time));
        let delivered = (self.delivered - burst.delivered) as f64;
        let is_valid = interval >= min_rtt.min(ack.rtt.unwrap_or(u64::MAX)).max(1);
        Some(RateSample {
            delivery_rate: if is_valid { delivered / interval as f64 } else { 0.0 },
            delivered,
            prior_delivered: burst.delivered,
            tx_in_flight: burst.tx_in_flight,
            lost: (self.lost - burst.lost) as f64,
            is_app_limited: burst.is_app_limited,
        })
    }
}
