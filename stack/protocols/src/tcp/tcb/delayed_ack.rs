//! When to acknowledge: delayed ACKs (RFC 9293 §3.8.6.3, RFC 5681 §4.2), and the rate limit on
//! challenge ACKs (RFC 5961 §7).

use fastsock_session::TcpInfo;

use super::rtt::{MILLISECOND, micros, millis};
use super::sequence::Answer;
use crate::tcp::segment::Seq;
use crate::util::time::Instant;

/// How long an ACK is delayed in the hope that it can go with a reply.
const DELAY: u64 = 2 * MILLISECOND;
/// More bytes than this are acknowledged at once. On Ethernet that is every second segment.
const MAX_DELAYED_BYTES: usize = 1460;
/// The minimum time between challenge ACKs: Linux's `tcp_invalid_ratelimit`.
const CHALLENGE_INTERVAL: u64 = 500 * MILLISECOND;
/// GRO starts only after this many bytes. Some senders grow their congestion window by counting
/// ACKs, so they need many at first.
pub(super) const GRO_START_BYTES: u64 = 128 << 10;

pub(crate) struct AckScheduler {
    /// The acknowledgement number that was last sent (Last.ACK.sent in RFC 7323).
    pub last_sent: Seq,
    pub due_at: Instant,
    pub last_data_at: Instant,
    /// The program tends to answer at once, so ACKs are worth delaying.
    is_interactive: bool,
    challenge_at: Instant,
}

impl AckScheduler {
    pub(crate) fn new(now: Instant, rcv_nxt: Seq, is_owed: bool) -> Self {
        Self {
            last_sent: rcv_nxt,
            due_at: if is_owed { now } else { Instant::NEVER },
            last_data_at: now,
            is_interactive: true,
            challenge_at: Instant::ZERO,
        }
    }

    #[inline]
    pub(crate) fn received_data(&mut self, now: Instant) {
        self.last_data_at = now;
    }

    /// Schedules an ACK up to `rcv_nxt`. Returns whether it covers too many bytes to be delayed.
    #[inline]
    pub(crate) fn schedule(&mut self, now: Instant, rcv_nxt: Seq, mss: usize) -> bool {
        let owed = rcv_nxt.past(self.last_sent);
        let is_urgent = owed > mss.min(MAX_DELAYED_BYTES);
        if owed > 0 {
            let delay = if self.is_interactive && !is_urgent { DELAY } else { 0 };
            self.due_at = self.due_at.min(now.plus_nanos(delay));
        }
        is_urgent
    }

    /// Notes that a segment has carried `ack`. `is_bare` means that it had no data and no FIN.
    #[inline]
    pub(crate) fn sent(&mut self, now: Instant, ack: Seq, is_bare: bool) {
        let waited = now.nanos_since(self.last_data_at);
        if !is_bare {
            self.is_interactive |= waited <= DELAY;
        } else if self.due_at <= now && waited >= DELAY {
            self.is_interactive = false;
        }
        (self.last_sent, self.due_at) = (ack, Instant::NEVER);
    }

    pub(crate) fn describe(&self, now: Instant, info: TcpInfo) -> TcpInfo {
        let since_data_received_ms = millis(now.nanos_since(self.last_data_at));
        TcpInfo { delayed_ack_us: micros(DELAY), since_data_received_ms, ..info }
    }

    /// Whether the answer to a rejected segment may be sent. Challenge ACKs are rate-limited.
    pub(crate) fn permits(&mut self, now: Instant, answer: Answer) -> bool {
        match answer {
            Answer::None => false,
            Answer::Challenge if now < self.challenge_at => false,
            Answer::Challenge => {
                self.challenge_at = now.plus_nanos(CHALLENGE_INTERVAL);
                true
            }
            Answer::Ack => true,
        }
    }
}
