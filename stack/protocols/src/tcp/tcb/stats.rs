//! What a connection counts for `TCP_INFO`: its segments and its timeouts.

use fastsock_session::TcpInfo;

use super::rtt::{Rtt, micros, millis};
use super::sequence::SequenceSpace;
use super::{AckInfo, Negotiated, payload_size};
use crate::counters::Counter;
use crate::tcp::io::Output;
use crate::tcp::segment::{DEFAULT_MSS_V4, Seq};
use crate::util::time::Instant;

/// Segments are counted as on the wire, from the end of the handshake.
#[derive(Default)]
pub(crate) struct Stats {
    pub bytes_acked: u64,
    pub bytes_received: u64,
    bytes_sent: u64,
    segments_in: u32,
    segments_out: u32,
    data_segments_in: u32,
    data_segments_out: u32,
    largest_payload: u32,
    advertised_mss: u16,
    /// The hop limit and traffic class of the packet that completed the handshake.
    pub first_marks: (u8, u8),
    is_active: bool,
    /// Most connections never need these, and there may be a million connections.
    setbacks: Option<Box<Setbacks>>,
}

/// What has gone wrong on a connection.
#[derive(Clone, Default)]
struct Setbacks {
    bytes_retransmitted: u64,
    segments_retransmitted: u32,
    retransmit_timeouts: u32,
    persist_timeouts: u32,
    out_of_order: u32,
    received_marked: u32,
    delivered_marked: u32,
    duplicates_reported: u32,
    /// The timeouts since the last progress, and the zero-window probes since the last answer.
    retries: u8,
    probes: u8,
    /// A recovery that began with a timeout: when it did, and the ACK that will end it.
    recovery: Option<(Instant, Seq)>,
    recoveries: u32,
    recovery_time: u64,
}

fn add(count: &mut u32, more: u32) {
    *count = count.wrapping_add(more);
}

#[inline]
fn segments(bytes: usize, mss: usize) -> u32 {
    if bytes <= mss { 1 } else { (bytes as u32).div_ceil(mss as u32) }
}

impl Stats {
    #[inline]
    pub(crate) fn new(negotiated: &Negotiated) -> Self {
        let advertised_mss = payload_size(negotiated.own_mss, negotiated.timestamps) as u16;
        Self { advertised_mss, is_active: negotiated.is_active, ..Self::default() }
    }

    #[inline]
    pub(crate) fn received(&mut self, segments: u32, payload: usize) {
        add(&mut self.segments_in, segments);
        add(&mut self.data_segments_in, if payload > 0 { segments } else { 0 });
        if payload as u32 > self.largest_payload * segments {
            self.largest_payload = (payload as u32).div_ceil(segments);
        }
    }

    #[inline]
    pub(crate) fn sent(&mut self, bytes: usize, mss: usize) {
        let segments = segments(bytes, mss);
        add(&mut self.segments_out, segments);
        add(&mut self.data_segments_out, if bytes > 0 { segments } else { 0 });
        self.bytes_sent += bytes as u64;
    }

    /// Counts a retransmission. `sent` must have been called for it too.
    pub(crate) fn resent(&mut self, bytes: usize, mss: usize, output: &mut impl Output) {
        let (segments, setbacks) = (segments(bytes, mss), self.setbacks());
        add(&mut setbacks.segments_retransmitted, segments);
        setbacks.bytes_retransmitted += bytes as u64;
        output.count(Counter::TcpRetransmitted, segments as usize);
    }

    pub(crate) fn retransmit_timeout(
        &mut self,
        now: Instant,
        snd_nxt: Seq,
        output: &mut impl Output,
    ) {
        let setbacks = self.setbacks();
        add(&mut setbacks.retransmit_timeouts, 1);
        add(&mut setbacks.recoveries, setbacks.recovery.is_none().into());
        setbacks.retries = setbacks.retries.saturating_add(1);
        setbacks.recovery.get_or_insert((now, snd_nxt));
        output.count(Counter::TcpRetransmitTimeout, 1);
        output.probe_next_hop();
    }

    pub(crate) fn persist_timeout(&mut self, output: &mut impl Output) {
        let setbacks = self.setbacks();
        add(&mut setbacks.persist_timeouts, 1);
        setbacks.probes = setbacks.probes.saturating_add(1);
        output.count(Counter::TcpPersistTimeout, 1);
    }

    /// Notes an acceptable segment, whose `ack` may have made progress.
    #[inline]
    pub(crate) fn note_answer(&mut self, now: Instant, ack: Seq, is_progress: bool) {
        let Some(setbacks) = &mut self.setbacks else { return };
        (setbacks.probes, setbacks.retries) = (0, if is_progress { 0 } else { setbacks.retries });
        if let Some((began, _)) = setbacks.recovery.take_if(|(_, end)| ack - *end >= 0) {
            setbacks.recovery_time += now.nanos_since(began);
        }
    }

    /// Notes an ACK of `advance` bytes that has ECE or a D-SACK block.
    #[cold]
    pub(crate) fn note_feedback(&mut self, feedback: &AckInfo, advance: usize, mss: usize) {
        let setbacks = self.setbacks();
        add(&mut setbacks.duplicates_reported, feedback.dsack.is_some().into());
        add(
            &mut setbacks.delivered_marked,
            if feedback.has_ece { advance.div_ceil(mss) as u32 } else { 0 },
        );
    }

    pub(crate) fn note_congestion_mark(&mut self, segments: u32) {
        add(&mut self.setbacks().received_marked, segments);
    }

    pub(crate) fn note_out_of_order(&mut self, segments: u32) {
        add(&mut self.setbacks().out_of_order, segments);
    }

    fn setbacks(&mut self) -> &mut Setbacks {
        self.setbacks.get_or_insert_default()
    }

    pub(crate) fn info(&self, now: Instant, seq: &SequenceSpace, rtt: &Rtt) -> TcpInfo {
        let setbacks = self.setbacks.as_deref().cloned().unwrap_or_default();
        let unfinished = setbacks.recovery.map_or(0, |(began, _)| now.nanos_since(began));
        TcpInfo {
            bytes_sent: self.bytes_sent,
            bytes_acked: self.bytes_acked,
            bytes_received: self.bytes_received,
            bytes_retransmitted: setbacks.bytes_retransmitted,
            // Each count includes the handshake's SYN.
            segments_in: self.segments_in.wrapping_add(1),
            segments_out: self.segments_out.wrapping_add(1),
            data_segments_in: self.data_segments_in,
            data_segments_out: self.data_segments_out,
            segments_retransmitted: setbacks.segments_retransmitted,
            retransmit_timeouts: setbacks.retransmit_timeouts,
            persist_timeouts: setbacks.persist_timeouts,
            segments_out_of_order: setbacks.out_of_order,
            segments_received_marked: setbacks.received_marked,
            segments_delivered_marked: setbacks.delivered_marked,
            duplicates_reported: setbacks.duplicates_reported,
            retries: setbacks.retries,
            probes: setbacks.probes,
            timeout_recoveries: setbacks.recoveries,
            timeout_recovery_ms: millis(setbacks.recovery_time + unfinished),
            advertised_mss: self.advertised_mss.into(),
            received_hop_limit: self.first_marks.0,
            received_traffic_class: self.first_marks.1,
            is_active: self.is_active.into(),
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
