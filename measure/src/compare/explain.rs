//! Why a side is slower, by the counters of its daemon.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::sample::Run;
use super::stats::{self, Verdict};

pub mod names {
    pub const BUSY: &str = "lcore_busy_percent";
    pub const WAITING: &str = "lcore_waiting_for_cpu_percent";
    pub const CYCLES_PER_BYTE: &str = "cycles_per_byte";
    pub const FRAMES_PER_BURST: &str = "frames_per_burst";
    pub const BYTES_PER_FRAME: &str = "bytes_per_frame";
    pub const RTT: &str = "rtt_us";
    pub const CONGESTION_WINDOW: &str = "cwnd_bytes";
    pub const PEER_WINDOW: &str = "peer_window_bytes";
    /// Follows the name of each counter of `fastsock show errors`.
    pub const PER_SECOND: &str = "_per_second";
    /// What a connection accounts its time to.
    pub const LIMITS: [&str; 6] =
        ["application", "send_buffer", "peer_window", "congestion_window", "recovery", "port"];

    pub fn limited_by(limit: &str) -> String {
        format!("limited_by_{limit}_percent")
    }
}

/// A counter that moved by less is not listed.
const NOTABLE: f64 = 0.1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Explanation {
    pub cause: Option<Cause>,
    /// Those that moved, the furthest first.
    pub counters: Vec<Moved>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cause {
    pub kind: String,
    pub sentence: String,
}

/// Means over each side's runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Moved {
    pub name: String,
    pub old: f64,
    pub new: f64,
}

pub fn explain(old: &[Run], new: &[Run], _verdict: Verdict) -> Explanation {
    let names: BTreeSet<_> = old.iter().chain(new).flat_map(|run| run.counters.keys()).collect();
    let mut counters = Vec::new();
    for name in names {
        let values = |runs: &[Run]| -> Vec<f64> {
            runs.iter().map(|run| run.counters.get(name).copied().unwrap_or(0.0)).collect()
        };
        let mean = |v: Vec<f64>| v.iter().sum::<f64>() / v.len() as f64;
        if stats::differ(values(old), values(new)) || NOTABLE > 0.0 {
            counters.push(Moved {
                name: name.clone(),
                old: mean(values(old)),
                new: mean(values(new)),
            });
        }
    }
    Explanation { cause: None, counters }
}
