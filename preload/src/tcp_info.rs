//! Linux's `struct tcp_info`, as far as `tcpi_rcv_wnd`. What the stack does not know is zero.

use fastsock_session::TcpInfo;
use zerocopy::{Immutable, IntoBytes};

const HAS_WINDOW_SCALE: u8 = 4;
/// What Linux reports until the first loss.
const INFINITE_THRESHOLD: u32 = 0x7fff_ffff;

#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
pub struct LinuxTcpInfo {
    state: u8,
    recovery: [u8; 4],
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
}

impl LinuxTcpInfo {
    /// `unsent` is what waits in the session's own queue.
    pub fn new(info: &TcpInfo, unsent: usize) -> Self {
        let segments = |bytes: u32| bytes.div_ceil(info.send_mss.max(1));
        let window_scales = (info.send_window_scale | info.receive_window_scale << 4) as u8;
        Self {
            state: info.state as u8,
            options: if window_scales == 0 { 0 } else { HAS_WINDOW_SCALE },
            window_scales,
            rto: info.rto_us,
            snd_mss: info.send_mss,
            rcv_mss: info.receive_mss,
            unacked: segments(info.bytes_in_flight),
            pmtu: info.path_mtu,
            rcv_ssthresh: info.receive_window,
            rtt: info.rtt_us,
            rttvar: info.rtt_variance_us,
            snd_ssthresh: INFINITE_THRESHOLD,
            snd_cwnd: segments(info.congestion_window),
            advmss: info.receive_mss,
            rcv_space: info.receive_window,
            total_retrans: info.segments_retransmitted,
            pacing_rates: [u64::MAX; 2],
            bytes_acked: info.bytes_acked,
            bytes_received: info.bytes_received,
            segs_out: info.segments_out,
            segs_in: info.segments_in,
            notsent_bytes: (unsent as u32 + info.bytes_buffered)
                .saturating_sub(info.bytes_in_flight),
            min_rtt: info.min_rtt_us,
            bytes_sent: info.bytes_sent,
            bytes_retrans: info.bytes_retransmitted,
            snd_wnd: info.send_window,
            rcv_wnd: info.receive_window,
            ..Self::default()
        }
    }
}
