//! The figures for `TCP_INFO`. smoltcp keeps its own private, so these come from watching segments.

use std::time::Duration;

use fastsock_session::TcpInfo;

use crate::tcp::segment::Seq;
use crate::time::Instant;

/// The bounds of smoltcp's timeout, on our clock.
pub const MIN_RTO: Duration = Duration::from_millis(200);
const MAX_RTO: Duration = Duration::from_secs(12);
/// smoltcp's first congestion window.
const FIRST_WINDOW: u32 = 2048;

pub struct Observer {
    /// The fields that are counted or measured.
    pub info: TcpInfo,
    /// The segment being timed: its end, and when it left.
    timed: Option<(Seq, Instant)>,
}

impl Observer {
    pub fn new(handshake_rtt: Option<Duration>) -> Self {
        let (segments_in, segments_out, congestion_window) = (1, 1, FIRST_WINDOW);
        let info = TcpInfo { segments_in, segments_out, congestion_window, ..TcpInfo::default() };
        let mut observer = Self { info, timed: None };
        handshake_rtt.inspect(|rtt| observer.sample(*rtt));
        observer
    }

    #[inline]
    pub fn received(&mut self, segments: u32, payload: usize) {
        self.info.segments_in = self.info.segments_in.wrapping_add(segments);
        let size = if segments == 1 { payload as u32 } else { (payload as u32).div_ceil(segments) };
        self.info.receive_mss = self.info.receive_mss.max(size);
    }

    #[inline]
    pub fn sent(&mut self, segments: usize, payload: usize) {
        self.info.segments_out = self.info.segments_out.wrapping_add(segments as u32);
        self.info.bytes_sent += payload as u64;
    }

    #[inline]
    pub fn sent_new(&mut self, now: Instant, end: Seq) {
        self.timed.get_or_insert((end, now));
    }

    pub fn resent(&mut self, segments: usize, bytes: usize) {
        let info = &mut self.info;
        info.segments_retransmitted = info.segments_retransmitted.wrapping_add(segments as u32);
        info.bytes_retransmitted += bytes as u64;
        // Karn's rule: the ACK could be for either copy.
        self.timed = None;
    }

    #[inline]
    pub fn acknowledged(&mut self, now: Instant, up_to: Seq, bytes: usize) {
        self.info.bytes_acked += bytes as u64;
        if let Some((_, sent_at)) = self.timed.take_if(|(end, _)| up_to - *end >= 0) {
            self.sample(now - sent_at);
        }
    }

    /// When smoltcp holds data back, what is in flight is its congestion window. At other times
    /// that is only a lower bound.
    #[inline]
    pub fn in_flight(&mut self, bytes: usize, is_held_back: bool) {
        let floor = if is_held_back && bytes > 0 { 0 } else { self.info.congestion_window };
        self.info.congestion_window = floor.max(bytes as u32);
    }

    pub fn rto(&self) -> Duration {
        let micros = u64::from(self.info.rtt_us) + 4 * u64::from(self.info.rtt_variance_us);
        Duration::from_micros(micros).clamp(MIN_RTO, MAX_RTO)
    }

    /// RFC 6298 §2.
    fn sample(&mut self, rtt: Duration) {
        let (info, rtt) = (&mut self.info, rtt.as_micros().clamp(1, 1 << 28) as u32);
        if info.rtt_us == 0 {
            (info.rtt_us, info.rtt_variance_us, info.min_rtt_us) = (rtt, rtt / 2, rtt);
            return;
        }
        info.rtt_variance_us = (3 * info.rtt_variance_us + info.rtt_us.abs_diff(rtt)) / 4;
        info.rtt_us = (7 * info.rtt_us + rtt + 4) / 8;
        info.min_rtt_us = info.min_rtt_us.min(rtt);
    }
}
