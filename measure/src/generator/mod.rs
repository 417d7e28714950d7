//! The traffic generator. Only `lcores` touches DPDK or a clock; the rest is handed its time and
//! its links, and is tested in virtual time.

mod flow;
mod latency;
mod lcores;
#[cfg(test)]
pub(crate) mod mock;
mod neighbors;
mod outcome;
mod pacer;
mod receiver;
mod sender;
#[cfg(test)]
mod tests;
mod trial;
mod worker;

use std::time::Duration;

use fastsock_stack::host_config::{Mac, NeighborConfig, RouteConfig};
use ipnet::IpNet;

pub use flow::FlowSummary;
pub use latency::Latency;
pub use lcores::DpdkLcores;
pub use outcome::{CoreLoad, Direction, Rate, Sample, Shortfall, Traffic, Trial};
pub use trial::Watcher;
pub use worker::{Totals, Worker};

use crate::traffic::{Fields, Load, Profile};
use flow::Flow;

/// Nanoseconds on a clock that all lcores share.
pub type Nanos = u64;

/// Far enough to be never, and near enough to add to.
const LONGEST_SPAN: Nanos = 1 << 60;

fn nanos(span: Duration) -> Nanos {
    span.as_nanos().min(LONGEST_SPAN.into()) as Nanos
}

/// A port's queue.
pub trait Link {
    /// Adds frames to those that wait to be sent, and returns how many it had buffers for.
    /// `write` is given each buffer, which holds any frame, and returns the frame's length.
    fn stage(&mut self, count: usize, write: impl FnMut(&mut [u8]) -> usize) -> usize;

    /// Offers the port the staged frames, and returns how many it took.
    fn flush(&mut self) -> usize;

    /// Drops the staged frames.
    fn discard(&mut self);

    /// Sends a frame ahead of the staged ones, if the port has room.
    fn send_at_once(&mut self, frame: &[u8]) -> bool;

    /// Lets a virtual cable deliver what is due. Returns whether anything was.
    fn advance(&mut self) -> bool;

    /// Takes a burst from the port, and returns its size.
    fn fetch(&mut self) -> usize;

    /// Shows the first bytes and the length of each fetched frame, and drops them.
    fn drain(&mut self, each: impl FnMut(&[u8], usize));
}

/// Workers that keep turning.
pub trait Lcores {
    type Link: Link;

    /// Runs `job` on each worker, between two turns.
    fn each<T: Send + 'static>(
        &mut self,
        job: impl Fn(&mut Worker<Self::Link>, Nanos) -> T + Send + Sync + 'static,
    ) -> Vec<T>;

    fn now(&self) -> Nanos;

    fn pause(&mut self, span: Nanos);

    /// How many frames the ports have dropped because the workers did not read them in time.
    fn missed(&self) -> u64;
}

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
    /// In bit/s, where there is a wire.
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
    pub both_ways: bool,
    pub probes: Probes,
    /// Missing frames are lost once none has come for this long.
    pub wait: Duration,
}

/// Which frames carry the time of their sending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probes {
    /// From each queue.
    PerSecond(u32),
    All,
}

#[derive(Clone, Copy, Debug)]
pub enum Length {
    Time(Duration),
    /// In each direction, however long they take.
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
    /// The share of its length by which sending may run over.
    pub overtime: f64,
}

/// Ports are paired: the first sends to the second, the third to the fourth, and one alone to
/// itself.
pub struct Generator<C> {
    pub lcores: C,
    pub ports: Vec<Port>,
    pub options: Options,
    flows: Vec<Flow>,
    /// Tells one trial's frames from another's, and from another generator's.
    tag: u32,
}

impl<C: Lcores> Generator<C> {
    /// Returns once every flow's next hop has answered.
    pub fn connect(
        mut lcores: C,
        ports: Vec<Port>,
        options: Options,
        is_interrupted: &dyn Fn() -> bool,
    ) -> anyhow::Result<Self> {
        let flows = flow::establish(&mut lcores, &ports, &options, is_interrupted)?;
        Ok(Self { lcores, ports, options, flows, tag: fastrand::u32(1 << 22..1 << 23) })
    }

    pub fn flows(&self) -> Vec<FlowSummary> {
        self.flows.iter().map(|flow| flow.summary(&self.ports)).collect()
    }

    /// How many ports send.
    pub fn directions(&self) -> usize {
        self.flows.len()
    }

    /// That of the slowest port that sends, in bit/s.
    pub fn line_rate(&self) -> Option<f64> {
        let rates = self.flows.iter().map(|flow| self.ports[flow.from].line_rate);
        rates.collect::<Option<Vec<_>>>()?.into_iter().reduce(f64::min)
    }

    /// For each port.
    pub fn totals(&mut self) -> Vec<Totals> {
        let mut totals = vec![Totals::default(); self.ports.len()];
        for lane in self.lcores.each(|it, now| it.tally(now)).iter().flat_map(|it| &it.lanes) {
            totals[lane.port].sent += lane.totals.sent;
            totals[lane.port].received += lane.totals.received;
        }
        totals
    }
}
