//! The counters of a run.

pub const BUSY: &str = "lcore_busy_percent";
pub const WAITING: &str = "lcore_waiting_for_cpu_percent";
pub const CYCLES_PER_BYTE: &str = "cycles_per_byte";
pub const FRAMES_PER_BURST: &str = "frames_per_burst";
pub const BYTES_PER_FRAME: &str = "bytes_per_frame";
pub const LINK_USE: &str = "link_use_percent";
pub const RTT: &str = "rtt_us";
pub const LEAST_RTT: &str = "min_rtt_us";
pub const CONGESTION_WINDOW: &str = "cwnd_bytes";
pub const PEER_WINDOW: &str = "peer_window_bytes";
pub const UNREAD: &str = "unread_bytes";
/// Follows the name of each counter of `fastsock show errors`.
pub const PER_SECOND: &str = "_per_second";
pub const PERCENT: &str = "_percent";
/// What a connection accounts its time to.
pub const LIMITS: [&str; 6] =
    ["application", "send_buffer", "peer_window", "congestion_window", "recovery", "port"];

pub fn limited_by(limit: &str) -> String {
    format!("limited_by_{limit}{PERCENT}")
}

pub fn rate_of(event: &str) -> String {
    format!("{event}{PER_SECOND}")
}
