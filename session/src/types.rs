//! Plain values that the stack and its clients share.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Interface;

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
    /// The only interface by which the socket sends and receives.
    pub interface: Interface,
    /// The interface by which a UDP socket's `connect` chooses its source address.
    pub egress: Interface,
    /// The socket may bind to an address that the host does not have.
    pub free_bind: bool,
    /// A bind to port 0 sets only the address, and leaves the port to `connect`.
    pub defers_port: bool,
    /// `IP_MULTICAST_ALL`, for IPv4 and for IPv6: the socket hears the groups that others have joined.
    pub hears_all_groups: [bool; 2],
    pub no_delay: bool,
    /// Hold back a partial segment, for 200 ms at most.
    pub cork: bool,
    pub keepalive: bool,
    pub keepalive_idle_s: u32,
    pub keepalive_interval_s: u32,
    pub keepalive_count: u32,
    /// How long data may stay unacknowledged; 0 leaves it to the retry limit.
    pub user_timeout_ms: u32,
    /// How often a SYN or SYN-ACK is retransmitted; 0 leaves it to the stack.
    pub syn_retries: u8,
    /// How long a listener waits for a connection's first data before it accepts without.
    pub defer_accept_s: u16,
    /// How long a closed connection waits in FIN-WAIT-2. If negative, it is reset at once.
    pub fin_wait_2_s: i8,
    /// In bytes per second.
    pub max_pacing_rate: u64,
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
            interface: Interface::ANY,
            egress: Interface::ANY,
            free_bind: false,
            defers_port: false,
            hears_all_groups: [true; 2],
            no_delay: false,
            cork: false,
            keepalive: false,
            keepalive_idle_s: 7200,
            keepalive_interval_s: 75,
            keepalive_count: 9,
            user_timeout_ms: 0,
            syn_retries: 0,
            defer_accept_s: 0,
            fin_wait_2_s: 60,
            max_pacing_rate: u64::MAX,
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
    /// In bytes per second.
    pub delivery_rate: u64,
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
    /// The MSS in our SYN, less the options that every segment has.
    pub advertised_mss: u32,
    pub delayed_ack_us: u32,
    /// The bytes in flight that are SACKed, and those that are marked as lost.
    pub bytes_sacked: u32,
    pub bytes_lost: u32,
    /// The bytes in flight that have been retransmitted.
    pub bytes_in_repair: u32,
    /// The milliseconds since data was sent, since data arrived, and since any segment arrived.
    pub since_data_sent_ms: u32,
    pub since_data_received_ms: u32,
    pub since_ack_ms: u32,
    pub data_segments_in: u32,
    pub data_segments_out: u32,
    pub segments_out_of_order: u32,
    /// The segments that arrived with a CE mark, and those that ACKs with ECE acknowledged.
    pub segments_received_marked: u32,
    pub segments_delivered_marked: u32,
    /// The number of D-SACK blocks that the peer has sent.
    pub duplicates_reported: u32,
    pub reorderings: u32,
    /// The recoveries that began with a retransmission timeout, and their total length.
    pub timeout_recoveries: u32,
    pub timeout_recovery_ms: u32,
    /// The interface by which the connection sends.
    pub interface: Interface,
    /// The timeouts since the last progress, and the zero-window or keepalive probes since the last
    /// answer.
    pub retries: u8,
    pub probes: u8,
    /// The doublings of the retransmission timeout.
    pub backoff: u8,
    /// The program, and not the network, limited the delivery rate.
    pub is_application_limited: u8,
    /// The hop limit and traffic class of the segment that completed the handshake.
    pub received_hop_limit: u8,
    pub received_traffic_class: u8,
    /// We sent the first SYN.
    pub is_active: u8,
    pub padding: u8,
    /// The congestion state, numbered as in Linux's `tcpi_ca_state`.
    pub congestion_state: u8,
    pub has_timestamps: u8,
    pub has_sack: u8,
    pub has_ecn: u8,
}
