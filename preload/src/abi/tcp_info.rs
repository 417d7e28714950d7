//! Linux's `struct tcp_info`, followed by fastsock's own fields.

use fastsock_session::client::Handle;
use fastsock_session::{Errno, Limit, TcpInfo, TcpState};
use zerocopy::{FromZeros, Immutable, IntoBytes};

const HAS_TIMESTAMPS: u8 = 1;
const HAS_SACK: u8 = 2;
const HAS_WINDOW_SCALE: u8 = 4;
const HAS_ECN: u8 = 8;
/// The offset of fastsock's fields. It leaves room for Linux's struct to grow.
const EXTENSION_AT: usize = 512;
/// The `ssthresh` that Linux reports until the first loss.
const INFINITE_THRESHOLD: u32 = 0x7fff_ffff;
const DUPLICATE_THRESHOLD: u32 = 3;
const INITIAL_WINDOW: u32 = 10;
const _: () = assert!(size_of::<LinuxTcpInfo>() == 280);

#[derive(FromZeros, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct ExtendedTcpInfo {
    linux: LinuxTcpInfo,
    reserved: [u8; EXTENSION_AT - size_of::<LinuxTcpInfo>()],
    limited_us: [u64; Limit::COUNT],
    retransmit_timeouts: u32,
    persist_timeouts: u32,
}

impl ExtendedTcpInfo {
    pub(crate) fn new(socket: &Handle) -> Result<Self, Errno> {
        let info = socket.tcp_info()?;
        let TcpInfo { limited_us, retransmit_timeouts, persist_timeouts, .. } = info;
        let mut linux = LinuxTcpInfo::new(&info, socket);
        if socket.is_listening() {
            // Linux gives the accept queue's length and limit in these two.
            (linux.unacked, linux.sacked) = (socket.backlog() as u32, socket.backlog_limit());
        }
        Ok(Self { linux, limited_us, retransmit_timeouts, persist_timeouts, ..Self::new_zeroed() })
    }

    /// The bytes to return. fastsock's fields are included only if `room` is enough for all of
    /// them.
    pub(crate) fn bytes(&self, room: usize) -> &[u8] {
        if room >= size_of::<Self>() { self.as_bytes() } else { self.linux.as_bytes() }
    }
}

/// Linux's fields, as of version 7.0.
#[derive(FromZeros, IntoBytes, Immutable)]
#[repr(C)]
struct LinuxTcpInfo {
    state: u8,
    ca_state: u8,
    retransmits: u8,
    probes: u8,
    backoff: u8,
    options: u8,
    window_scales: u8,
    delivery_rate_app_limited: u8,
    rto: u32,
    ato: u32,
    snd_mss: u32,
    rcv_mss: u32,
    unacked: u32,
    sacked: u32,
    lost: u32,
    retrans: u32,
    fackets: u32,
    last_data_sent: u32,
    last_ack_sent: u32,
    last_data_recv: u32,
    last_ack_recv: u32,
    pmtu: u32,
    rcv_ssthresh: u32,
    rtt: u32,
    rttvar: u32,
    snd_ssthresh: u32,
    snd_cwnd: u32,
    advmss: u32,
    reordering: u32,
    rcv_rtt: u32,
    rcv_space: u32,
    total_retrans: u32,
    pacing_rate: u64,
    max_pacing_rate: u64,
    bytes_acked: u64,
    bytes_received: u64,
    segs_out: u32,
    segs_in: u32,
    notsent_bytes: u32,
    min_rtt: u32,
    data_segs_in: u32,
    data_segs_out: u32,
    delivery_rate: u64,
    busy_time: u64,
    rwnd_limited: u64,
    sndbuf_limited: u64,
    delivered: u32,
    delivered_ce: u32,
    bytes_sent: u64,
    bytes_retrans: u64,
    dsack_dups: u32,
    reord_seen: u32,
    rcv_ooopack: u32,
    snd_wnd: u32,
    rcv_wnd: u32,
    rehash: u32,
    total_rto: u16,
    total_rto_recoveries: u16,
    total_rto_time: u32,
    received_ce: u32,
    /// The byte counters of Accurate ECN, which the stack does not negotiate.
    accurate_ecn: [u32; 6],
    /// 1 for the ECN of RFC 3168, and 0 for none.
    ecn_mode: u32,
}

impl LinuxTcpInfo {
    fn new(info: &TcpInfo, socket: &Handle) -> Self {
        let (unsent, is_open) = (socket.queues().unsent, info.send_mss > 0);
        // Linux counts an active open's SYN as a byte, and as a delivered segment.
        let own_syn = u32::from(is_open && info.is_active != 0);
        let undelivered = info.bytes_in_flight.saturating_sub(info.bytes_sacked);
        let has_peer_finished = [TcpState::CloseWait, TcpState::LastAck, TcpState::Closing]
            .map(|state| state as u32)
            .contains(&info.state);
        let segments = |bytes: u32| bytes.div_ceil(info.send_mss.max(1));
        let window_scales = (info.send_window_scale | info.receive_window_scale << 4) as u8;
        let bit = |is_on: u8, bit: u8| if is_on == 0 { 0 } else { bit };
        let limited = |limit: Limit| info.limited_us[limit as usize];
        let all_time = info.limited_us.iter().fold(0, |sum: u64, time| sum.saturating_add(*time));
        Self {
            state: info.state as u8,
            ca_state: info.congestion_state,
            retransmits: info.retries,
            probes: info.probes,
            backoff: info.backoff,
            delivery_rate_app_limited: info.is_application_limited,
            ato: info.delayed_ack_us,
            sacked: segments(info.bytes_sacked),
            lost: segments(info.bytes_lost + info.bytes_in_repair),
            retrans: segments(info.bytes_in_repair),
            last_data_sent: info.since_data_sent_ms,
            last_data_recv: info.since_data_received_ms,
            last_ack_recv: info.since_ack_ms,
            reordering: DUPLICATE_THRESHOLD,
            rcv_rtt: info.rtt_us,
            data_segs_in: info.data_segments_in,
            data_segs_out: info.data_segments_out,
            delivery_rate: info.delivery_rate,
            delivered: (info.data_segments_out.wrapping_add(own_syn))
                .saturating_sub(info.segments_retransmitted.saturating_add(segments(undelivered))),
            delivered_ce: info.segments_delivered_marked,
            dsack_dups: info.duplicates_reported,
            reord_seen: info.reorderings,
            rcv_ooopack: info.segments_out_of_order,
            total_rto_recoveries: info.timeout_recoveries as u16,
            total_rto_time: info.timeout_recovery_ms,
            received_ce: info.segments_received_marked,
            ecn_mode: info.has_ecn.into(),
            options: bit(info.has_timestamps, HAS_TIMESTAMPS)
                | bit(info.has_sack, HAS_SACK)
                | bit(window_scales, HAS_WINDOW_SCALE)
                | bit(info.has_ecn, HAS_ECN),
            window_scales,
            rto: info.rto_us,
            snd_mss: info.send_mss,
            rcv_mss: info.receive_mss,
            unacked: segments(info.bytes_in_flight),
            pmtu: info.path_mtu,
            rcv_ssthresh: info.receive_window,
            rtt: info.rtt_us,
            rttvar: info.rtt_variance_us,
            snd_ssthresh: match info.slow_start_threshold {
                0 => INFINITE_THRESHOLD,
                threshold => segments(threshold),
            },
            snd_cwnd: if is_open { segments(info.congestion_window) } else { INITIAL_WINDOW },
            advmss: info.advertised_mss,
            rcv_space: info.receive_window,
            total_retrans: info.segments_retransmitted,
            pacing_rate: if info.pacing_rate == 0 { u64::MAX } else { info.pacing_rate },
            max_pacing_rate: socket.options().max_pacing_rate(),
            bytes_acked: info.bytes_acked + u64::from(own_syn),
            bytes_received: info.bytes_received + u64::from(has_peer_finished),
            segs_out: info.segments_out,
            segs_in: info.segments_in,
            notsent_bytes: (unsent as u32).saturating_sub(info.bytes_in_flight),
            min_rtt: info.min_rtt_us,
            bytes_sent: info.bytes_sent,
            bytes_retrans: info.bytes_retransmitted,
            snd_wnd: info.send_window,
            rcv_wnd: info.receive_window,
            busy_time: all_time - limited(Limit::Application),
            rwnd_limited: limited(Limit::PeerWindow),
            sndbuf_limited: limited(Limit::SendBuffer),
            total_rto: info.retransmit_timeouts as u16,
            ..Self::new_zeroed()
        }
    }
}
