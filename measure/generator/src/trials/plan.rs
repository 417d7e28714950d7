//! What a generator is given: its ports, its options, and each trial.

use std::time::Duration;

use fastsock_protocols::host_config::{Mac, NeighborConfig, RouteConfig};
use ipnet::IpNet;

use crate::traffic::{Fields, Load, Profile};

/// One of the generator's ports, with its host's routes and neighbours.
#[derive(Clone, Debug, Default)]
pub struct Port {
    pub name: String,
    pub mac: Mac,
    pub mtu: u16,
    pub addresses: Vec<IpNet>,
    pub routes: Vec<RouteConfig>,
    pub neighbors: Vec<NeighborConfig>,
    pub queues: usize,
    /// The line rate in bit/s, if the port has one.
    pub line_rate: Option<f64>,
}

/// What stays the same from trial to trial.
#[derive(Clone, Debug)]
pub struct Options {
    pub ipv6: bool,
    pub fields: Fields,
    pub cached: bool,
    /// Replays a capture with its own MAC addresses.
    pub keep_macs: bool,
    /// In a replay, counts frames that are not the capture's too.
    pub count_all: bool,
    pub both_ways: bool,
    pub probes: Probes,
    /// Missing frames are lost once none has come for this long.
    pub wait: Duration,
}

/// Which frames carry the time of their sending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probes {
    /// This many frames a second from each queue.
    PerSecond(u32),
    All,
}

#[derive(Clone, Copy, Debug)]
pub enum Length {
    Time(Duration),
    /// This many frames in each direction, however long they take.
    Frames(u64),
}

/// One trial.
#[derive(Clone, Debug)]
pub struct Plan {
    pub profile: Profile,
    pub load: Load,
    pub length: Length,
    /// For this long before the trial, uncounted frames rise to its rate.
    pub warm_up: Duration,
    /// The share of the trial's length by which sending may run over.
    pub overtime: f64,
}
