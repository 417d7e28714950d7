//! What a connection counts for `TCP_INFO`: its segments and its timeouts.

use fastsock_session::TcpInfo;

use super::rtt::{Rtt, micros};
use super::sequence::SequenceSpace;
use crate::counters::Counter;
use crate::tcp::io::Output;
use crate::tcp::segment::DEFAULT_MSS_V4;

/// Segments are counted as on the wire, from the end of the handshake.
#[derive(Default)]
pub(crate) struct Stats {
    pub bytes_acked: u64,
    pub bytes_received: u64,
    bytes_sent: u64,
    bytes_retransmitted: u64,
    segments_in: u32,
    segments_out: u32,
    segments_retransmitted: u32,
    retransmit_timeouts: u32,
    persist_timeouts: u32,
    largest_payload: u32,
}

#[inline]
fn segments(bytes: usize, mss: usize) -> u32 {
    if bytes <= mss { 1 } else { (bytes as u32).div_ceil(mss as u32) }
}

impl Stats {
    #[inline]
    pub(crate) fn received(&mut self, segments: u32, payload: usize) {
        self.segments_in = self.segments_in.wrapping_add(segments);
        if payload as u32 > self.largest_payload * segments {
            self.largest_payload = (payload as u32).div_ceil(segments);
        }
    }

    #[inline]
    pub(crate) fn sent(&mut self, bytes: usize, mss: usize) {
        self.segments_out = self.segments_out.wrapping_add(segments(bytes, mss));
        self.bytes_sent += bytes as u64;
    }

    /// Counts a retransmission. `sent` must have been called for it too.
    pub(crate) fn resent(&mut self, bytes: usize, mss: usize, output: &mut impl Output) {
        let segments = segments(bytes, mss);
        self.segments_retransmitted = self.segments_retransmitted.wrapping_add(segments);
        self.bytes_retransmitted += bytes as u64;
        output.count(Counter::TcpRetransmitted, segments as usize);
    }

    pub(crate) fn retransmit_timeout(&mut self, output: &mut impl Output) {
        self.retransmit_timeouts = self.retransmit_timeouts.wrapping_add(1);
        output.count(Counter::TcpRetransmitTimeout, 1);
        output.probe_next_hop();
    }

    pub(crate) fn persist_timeout(&mut self, output: &mut impl Output) {
        self.persist_timeouts = self.persist_timeouts.wrapping_add(1);
        output.count(Counter::TcpPersistTimeout, 1);
    }

    pub(crate) fn info(&self, seq: &SequenceSpace, rtt: &Rtt) -> TcpInfo {
        TcpInfo {
            bytes_sent: self.bytes_sent,
            bytes_acked: self.bytes_acked,
            bytes_received: self.bytes_received,
            bytes_retransmitted: self.bytes_retransmitted,
            // Each count includes the handshake's SYN.
            segments_in: self.segments_in.wrapping_add(1),
            segments_out: self.segments_out.wrapping_add(1),
            segments_retransmitted: self.segments_retransmitted,
            retransmit_timeouts: self.retransmit_timeouts,
            persist_timeouts: self.persist_timeouts,
            receive_mss: self.largest_payload.max(DEFAULT_MSS_V4.into()),
            rtt_us: micros(rtt.srtt),
            rtt_variance_us: micros(rtt.rttvar),
            min_rtt_us: micros(rtt.min_rtt),
            send_window: seq.snd_wnd_end.past(seq.snd_una) as u32,
            receive_window: u32::from(seq.bare_ack().window) << seq.rcv_wscale,
            bytes_in_flight: seq.in_flight() as u32,
            send_window_scale: seq.snd_wscale.into(),
            receive_window_scale: seq.rcv_wscale.into(),
            ..TcpInfo::default()
        }
    }
}
