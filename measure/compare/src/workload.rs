//! What is measured, as options and results name it.

use serde::{Deserialize, Serialize};

use crate::sample::Metric;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Workload {
    #[serde(flatten)]
    pub load: Load,
    /// The length of a run.
    pub seconds: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", tag = "name")]
pub enum Load {
    Bulk,
    Requests,
    Connections,
    RoundTrip,
    Udp,
    Forwarding,
    Command { command: String, server: Option<String>, lower_is_better: bool },
}

impl Load {
    /// The load whose runs can be compared with a recorded side that has this metric.
    pub(super) fn measuring(metric: &Metric) -> Self {
        match metric.unit.as_str() {
            "requests/s" => Self::Requests,
            "pps" => Self::Forwarding,
            "µs" => Self::RoundTrip,
            _ if *metric == Metric::throughput(true) => Self::Udp,
            _ => Self::Bulk,
        }
    }
}

impl Workload {
    pub fn name(&self) -> String {
        let described = serde_json::json!(self.load);
        described["name"].as_str().expect("each load has a tag").to_owned()
    }

    pub(super) fn opens_many_connections(&self) -> bool {
        self.load == Load::Connections
    }

    pub(super) fn brings_its_own_stack(&self) -> bool {
        self.load == Load::Forwarding
    }
}
