//! Plain values that the stack and its clients share.

use std::net::{IpAddr, SocketAddr};

use zerocopy::{FromBytes, Immutable, IntoBytes};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Protocol {
    Tcp,
    Udp,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Congestion {
    #[default]
    Cubic,
    Reno,
    Bbr,
}

impl Congestion {
    /// Every algorithm, at the index that is its number.
    pub const ALL: [Self; 3] = [Self::Cubic, Self::Reno, Self::Bbr];

    /// The algorithm's name in the `TCP_CONGESTION` option.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cubic => "cubic",
            Self::Reno => "reno",
            Self::Bbr => "bbr",
        }
    }

    /// The algorithm with this number, or the default if there is none.
    pub fn numbered(number: i32) -> Self {
        Self::ALL.get(number as usize).copied().unwrap_or_default()
    }
}

/// The socket options that the stack acts on. A program chose them, so any value may appear.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    pub reuse_address: bool,
    pub reuse_port: bool,
    /// A socket bound to `::` does not also take IPv4 traffic.
    pub v6_only: bool,
    pub broadcast: bool,
    pub no_delay: bool,
    /// Hold back a partial segment, for 200 ms at most.
    pub cork: bool,
    pub keepalive: bool,
    pub keepalive_idle_s: u32,
    pub keepalive_interval_s: u32,
    pub keepalive_count: u32,
    /// How long data may stay unacknowledged; 0 leaves it to the retry limit.
    pub user_timeout_ms: u32,
    /// The limit on the MSS; 0 leaves it to the path MTU.
    pub max_segment: u16,
    /// The send buffer's size in bytes; 0 lets the stack choose.
    pub send_buffer: u32,
    /// The receive buffer's size in bytes; 0 lets the stack choose.
    pub receive_buffer: u32,
    /// TTL or hop limit; 0 leaves it to the stack.
    pub hop_limit: u8,
    /// TOS or traffic class.
    pub traffic_class: u8,
    pub congestion: Congestion,
    /// The socket's owner runs on one lcore only, so all of a listener's connections must be served
    /// there.
    pub stays_on_lcore: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            reuse_address: false,
            reuse_port: false,
            v6_only: false,
            broadcast: false,
            no_delay: false,
            cork: false,
            keepalive: false,
            keepalive_idle_s: 7200,
            keepalive_interval_s: 75,
            keepalive_count: 9,
            user_timeout_ms: 0,
            max_segment: 0,
            send_buffer: 0,
            receive_buffer: 0,
            hop_limit: 0,
            traffic_class: 0,
            congestion: Congestion::default(),
            stays_on_lcore: false,
        }
    }
}

/// Numbered as in Linux's `tcpi_state`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum TcpState {
    Established = 1,
    SynSent,
    SynReceived,
    FinWait1,
    FinWait2,
    TimeWait,
    Closed,
    CloseWait,
    LastAck,
    Listen,
    Closing,
}

/// What keeps a connection from sending faster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Limit {
    /// The connection has sent everything that the application wrote.
    #[default]
    Application,
    /// The send buffer is full of bytes that await their ACK.
    SendBuffer,
    /// The peer's receive window is full.
    PeerWindow,
    /// The congestion window (cwnd) is full, or the pacing rate derived from it holds data back.
    CongestionWindow,
    /// The connection is in loss recovery.
    Recovery,
    /// The connection waits for room on its port, or for its turn on the lcore.
    Port,
}

impl Limit {
    pub const COUNT: usize = Self::Port as usize + 1;
}

/// What `TCP_INFO` reports. Sizes are in bytes; segments are counted as on the wire.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct TcpInfo {
    pub bytes_sent: u64,
    pub bytes_acked: u64,
    pub bytes_received: u64,
    pub bytes_retransmitted: u64,
    /// The time spent under each [`Limit`].
    pub limited_us: [u64; Limit::COUNT],
    /// The pacing rate in bytes per second, or 0 if the connection is not paced.
    pub pacing_rate: u64,
    /// A [`TcpState`].
    pub state: u32,
    pub send_mss: u32,
    pub receive_mss: u32,
    pub path_mtu: u32,
    pub rtt_us: u32,
    pub rtt_variance_us: u32,
    pub min_rtt_us: u32,
    pub rto_us: u32,
    pub congestion_window: u32,
    /// The window that the peer has advertised.
    pub send_window: u32,
    /// The window that we have advertised.
    pub receive_window: u32,
    pub bytes_in_flight: u32,
    pub segments_in: u32,
    pub segments_out: u32,
    pub segments_retransmitted: u32,
    pub send_window_scale: u16,
    pub receive_window_scale: u16,
    /// The ssthresh. It is 0 until the first loss, or if it is not known.
    pub slow_start_threshold: u32,
    pub retransmit_timeouts: u32,
    pub persist_timeouts: u32,
    /// The congestion state, numbered as in Linux's `tcpi_ca_state`.
    pub congestion_state: u8,
    pub has_timestamps: u8,
    pub has_sack: u8,
    pub has_ecn: u8,
}

/// What travels with a UDP payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DatagramInfo {
    /// The sender of a received datagram, the destination of a sent one.
    pub remote: SocketAddr,
    /// Where a received datagram was addressed; for a sent one its source, or unspecified.
    pub local: IpAddr,
    /// The port that it arrived on, counted from 0 within the host; `None` for loopback.
    pub port: Option<u16>,
    /// The TTL or hop limit. On sending, 0 lets the stack choose.
    pub hop_limit: u8,
    pub traffic_class: u8,
}
