//! The jobs of `make bench`.

use std::time::Duration;

use fastsock_tests::build_folder;

use crate::sides::{LINUX, RunPlan};
use crate::{churn, costs, embedded, forwarding, generator, row, shim, vpp};

#[derive(Clone, Copy, PartialEq, PartialOrd, clap::ValueEnum)]
pub(crate) enum Job {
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
    pub(crate) fn has_own_table(self) -> bool {
        self > Self::Idle
    }

    pub(crate) fn is_usual(self) -> bool {
        self < Self::Churn
    }

    /// Runs the job, and returns its rows of the first table, or a table of its own.
    pub(crate) fn measure(self, plan: RunPlan) -> String {
        let RunPlan { seconds, rounds } = plan;
        let beside_linux = |title, workload, unit| {
            let sides = [LINUX.as_ref(), build_folder()];
            let comparison = plan.compare(sides, &["--workload", workload], &[]);
            row::beside_peer(title, &comparison, unit)
        };
        match self {
            Self::Bulk => beside_linux("iperf3, Gbit/s", "bulk", 1e9),
            Self::Requests => beside_linux("nginx, thousand requests/s", "requests", 1e3),
            Self::Connections => beside_linux("nginx, thousand connections/s", "connections", 1e3),
            Self::RoundTrip => beside_linux("sockperf, median round trip in µs", "round-trip", 1.0),
            Self::Idle => costs::idle(plan.total_seconds()),
            Self::Offloads => vpp::beside_offloads(plan),
            Self::Cycles => costs::cycles(plan),
            Self::Shim => shim::table(),
            Self::Vpp => vpp::table(plan, &build_folder().join("vpp.svg")),
            Self::Forwarding => forwarding::from_memory(plan.total_seconds()),
            Self::ForwardingLinks => forwarding::over_links(plan.total_seconds()),
            Self::ForwardingTables => forwarding::loading(),
            Self::Generator => generator::table(seconds.div_ceil(3), rounds),
            Self::Echo => embedded::echo(plan),
            Self::Scaling => embedded::scaling(plan),
            Self::Crowds => embedded::crowds(),
            Self::Flood => embedded::flood(),
            Self::Churn => churn::run(Duration::from_secs(200 * seconds)),
        }
    }
}
