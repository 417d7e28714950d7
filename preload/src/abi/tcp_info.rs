//! Linux's `struct tcp_info`, followed by fastsock's own fields. Fields that the stack does not
//! track are zero.

use fastsock_session::{Limit, TcpInfo};
use zerocopy::{FromZeros, Immutable, IntoBytes};

const HAS_TIMESTAMPS: u8 = 1;
const HAS_SACK: u8 = 2;
const HAS_WINDOW_SCALE: u8 = 4;
const HAS_ECN: u8 = 8;
/// The offset of fastsock's fields. Linux's struct can double in size before it reaches them.
const EXTENSION_AT: usize = 512;
/// The `ssthresh` that Linux reports until the first loss.
const INFINITE_THRESHOLD: u32 = 0x7fff_ffff;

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
    /// `unsent` is the number of bytes in the session's send queue.
    pub(crate) fn new(info: &TcpInfo, unsent: usize) -> Self {
        let TcpInfo { limited_us, retransmit_timeouts, persist_timeouts, .. } = *info;
        let linux = LinuxTcpInfo::new(info, unsent);
        Self { linux, limited_us, retransmit_timeouts, persist_timeouts, ..Self::new_zeroed() }
    }

    /// The bytes to return. fastsock's fields are included only if `room` is enough for all of
    /// them.
    pub(crate) fn bytes(&self, room: usize) -> &[u8] {
        if room >= size_of::<Self>() { self.as_bytes() } else { self.linux.as_bytes() }
    }
}

/// Linux's fields, up to and including `tcpi_total_rto_time`.
#[derive(FromZeros, IntoBytes, Immutable)]
#[repr(C)]
struct LinuxTcpInfo {
    state: u8,
    ca_state: u8,
    retries: [u8; 3],
    options: u8,
    window_scales: u8,
    flags: u8,
    rto: u32,
    ato: u32,
    snd_mss: u32,
    rcv_mss: u32,
    unacked: u32,
    scoreboard: [u32; 4],
    idle_times: [u32; 4],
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
    pacing_rates: [u64; 2],
    bytes_acked: u64,
    bytes_received: u64,
    segs_out: u32,
    segs_in: u32,
    notsent_bytes: u32,
    min_rtt: u32,
    data_segs: [u32; 2],
    delivery_rate: u64,
    busy_time: u64,
    rwnd_limited: u64,
    sndbuf_limited: u64,
    delivered: [u32; 2],
    bytes_sent: u64,
    bytes_retrans: u64,
    reordering_counts: [u32; 3],
    snd_wnd: u32,
    rcv_wnd: u32,
    rehash: u32,
    total_rto: u16,
    total_rto_recoveries: u16,
    total_rto_time: u32,
}

impl LinuxTcpInfo {
    fn new(info: &TcpInfo, unsent: usize) -> Self {
        let segments = |bytes: u32| bytes.div_ceil(info.send_mss.max(1));
        let window_scales = (info.send_window_scale | info.receive_window_scale << 4) as u8;
        let bit = |is_on: u8, bit: u8| if is_on == 0 { 0 } else { bit };
        let limited = |limit: Limit| info.limited_us[limit as usize];
        let all_time = info.limited_us.iter().fold(0, |sum: u64, time| sum.saturating_add(*time));
        Self {
            state: info.state as u8,
            ca_state: info.congestion_state,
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
            snd_cwnd: segments(info.congestion_window),
            advmss: info.receive_mss,
            rcv_space: info.receive_window,
            total_retrans: info.segments_retransmitted,
            pacing_rates: [
                if info.pacing_rate == 0 { u64::MAX } else { info.pacing_rate },
                u64::MAX,
            ],
            bytes_acked: info.bytes_acked,
            bytes_received: info.bytes_received,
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
