//! What is measured.

use std::time::Duration;

use fastsock_tests::build_folder;

use crate::sides::{LINUX, Turns};
use crate::{churn, costs, embedded, forwarding, generator, row, shim, vpp};

#[derive(Clone, Copy, PartialEq, PartialOrd, clap::ValueEnum)]
pub enum Job {
    Bulk,
    Requests,
    Connections,
    RoundTrip,
    Idle,
    Offloads,
    Cycles,
    Shim,
    Forwarding,
    ForwardingLinks,
    ForwardingTables,
    Generator,
    Echo,
    Scaling,
    Crowds,
    Flood,
    /// Runs only when it is named, for 200 times --seconds
    Churn,
    /// Runs only when it is named, as root, with VPP installed or in VPP_ROOT
    Vpp,
}

impl Job {
    pub fn has_own_table(self) -> bool {
        self > Self::Idle
    }

    pub fn is_usual(self) -> bool {
        self < Self::Churn
    }

    /// Its line of the table.
    pub fn measure(self, turns: Turns) -> String {
        let Turns { seconds, rounds } = turns;
        let beside_linux = |title, workload, unit| {
            let sides = [LINUX.as_ref(), build_folder()];
            let comparison = turns.compare(sides, &["--workload", workload], &[]);
            row::beside_peer(title, &comparison, unit)
        };
        match self {
            Self::Bulk => beside_linux("iperf3, Gbit/s", "bulk", 1e9),
            Self::Requests => beside_linux("nginx, thousand requests/s", "requests", 1e3),
            Self::Connections => beside_linux("nginx, thousand connections/s", "connections", 1e3),
            Self::RoundTrip => beside_linux("sockperf, median round trip in µs", "round-trip", 1.0),
            Self::Idle => costs::idle(turns.total_seconds()),
            Self::Offloads => vpp::beside_offloads(turns),
            Self::Cycles => costs::cycles(turns),
            Self::Shim => shim::table(),
            Self::Vpp => vpp::table(turns, &build_folder().join("vpp.svg")),
            Self::Forwarding => forwarding::from_memory(turns.total_seconds()),
            Self::ForwardingLinks => forwarding::over_links(turns.total_seconds()),
            Self::ForwardingTables => forwarding::loading(),
            Self::Generator => generator::table(seconds.div_ceil(3), rounds),
            Self::Echo => embedded::echo(turns),
            Self::Scaling => embedded::scaling(turns),
            Self::Crowds => embedded::crowds(),
            Self::Flood => embedded::flood(),
            Self::Churn => churn::run(Duration::from_secs(200 * seconds)),
        }
    }
}
