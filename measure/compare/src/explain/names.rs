//! The names of a run's counters.

pub(crate) const BUSY: &str = "lcore_busy_percent";
pub(crate) const WAITING: &str = "lcore_waiting_for_cpu_percent";
pub(crate) const CYCLES_PER_BYTE: &str = "cycles_per_byte";
pub(crate) const FRAMES_PER_BURST: &str = "frames_per_burst";
pub(crate) const BYTES_PER_FRAME: &str = "bytes_per_frame";
pub(crate) const LINK_USE: &str = "link_use_percent";
pub(crate) const RTT: &str = "rtt_us";
pub(crate) const MIN_RTT: &str = "min_rtt_us";
pub(crate) const CONGESTION_WINDOW: &str = "cwnd_bytes";
pub(crate) const PEER_WINDOW: &str = "peer_window_bytes";
/// For how much of the run the busiest connection was on the native engine.
pub(crate) const ON_NATIVE: &str = "on_native_engine_percent";
pub(crate) const UNREAD: &str = "unread_bytes";
/// The suffix for the rate of each counter of `fastsock show errors`.
pub(crate) const PER_SECOND: &str = "_per_second";
pub(crate) const PERCENT: &str = "_percent";
/// The limits on sending, to which a connection attributes its time.
pub(crate) const LIMITS: [&str; 6] =
    ["application", "send_buffer", "peer_window", "congestion_window", "recovery", "port"];

/// Why a connection leaves smoltcp, as `moved_for` has it and in words.
pub(crate) const MOVES: [(&str, &str); 7] = [
    ("loss", "a loss"),
    ("reordering", "data out of order"),
    ("ecn", "a congestion mark"),
    ("rings", "outgrowing its ring"),
    ("idle", "idling"),
    ("bbr", "asking for BBR"),
    ("memory", "finding no socket free"),
];

/// For how much of the run the busiest connection had left smoltcp for that reason.
pub(crate) fn moved_for(reason: &str) -> String {
    format!("moved_for_{reason}{PERCENT}")
}

pub(crate) fn limited_by(limit: &str) -> String {
    format!("limited_by_{limit}{PERCENT}")
}

pub(crate) fn rate_of(event: &str) -> String {
    format!("{event}{PER_SECOND}")
}
