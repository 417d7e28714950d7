//! A running stack, and the queries that it answers by running jobs on its lcores.

use std::sync::Arc;
use std::time::Duration;

use fastsock_dpdk::{CarrierWatch, Eal, Pool, Port};
use fastsock_protocols::Host;
use fastsock_session_server::{AppView, ControlThread};

use super::host_tables::HostTables;
use super::lcore_thread::{Answer, LcoreThread};
use super::report::{self, CounterReport, InterfaceReport, NeighborReport};
use super::routing::RoutingThread;
use crate::dataplane::tap::TapReader;
use crate::dataplane::{Lcore, RuntimeReport};

/// A running stack. Dropping it drains the connections, stops the lcores and closes the ports.
pub struct Stack {
    /// This field must be dropped before `lcores`, because the control server waits for their
    /// answers.
    pub(super) control_thread: ControlThread,
    /// It keeps the ports open, so it too must be dropped before `lcores`.
    pub(super) _carrier_watch: Option<CarrierWatch>,
    pub(super) group_reports: Option<CarrierWatch>,
    /// The control plane reads their drivers' state for the lcores, which must not wait for it.
    pub(super) ports: Vec<Arc<Port>>,
    /// They send jobs to the lcores, and so must be dropped before them too.
    pub(super) routing_threads: Vec<RoutingThread>,
    pub(super) lcores: Vec<LcoreThread>,
    /// It closes the taps, once the lcores have let go of them.
    pub(super) _tap_reader: Option<TapReader>,
    pub(super) hosts: Vec<HostTables>,
    pub(super) pool: Pool,
    pub(super) eal: Eal,
    /// How long draining may take, or `None` once the stack has drained.
    pub(super) drain_limit: Option<Duration>,
}

impl Stack {
    /// The CPU that the first lcore is pinned to.
    pub fn cpu(&self) -> usize {
        self.lcores[0].cpu
    }

    pub fn cpus(&self) -> Vec<usize> {
        self.lcores.iter().map(|lcore| lcore.cpu).collect()
    }

    pub fn uses_hugepages(&self) -> bool {
        self.eal.uses_hugepages()
    }

    pub fn interfaces(&self) -> Vec<InterfaceReport> {
        self.ports.iter().for_each(|port| port.refresh_link());
        report::add_up(self.report(report::interfaces), InterfaceReport::add)
    }

    /// Every named counter, including those that are zero.
    pub fn counters(&self) -> Vec<CounterReport> {
        self.ports.iter().for_each(|port| _ = port.drops());
        let mut all =
            report::add_up(self.report(report::counters), |it, part| it.count += part.count);
        let of_control_server = self.control_thread.counters().into_iter();
        all.extend(of_control_server.map(|(name, count)| CounterReport {
            host: None,
            port: None,
            name,
            count,
        }));
        all
    }

    pub fn neighbors(&self) -> Vec<NeighborReport> {
        report::merge_neighbors(self.report(report::neighbors).concat())
    }

    pub fn apps(&self) -> Vec<AppView> {
        AppView::combine(self.ask_all(|lcore| lcore.apps.list()).into_iter().flatten())
    }

    /// A report of each lcore's load.
    pub fn runtime(&self) -> Vec<RuntimeReport> {
        let (loads, clock_hz) =
            (self.ask_all(|lcore| lcore.load.report(lcore.now())), self.eal.clock_hz());
        let buffers_in_use = self.pool.in_use();
        let held = |lcore: &mut Lcore| lcore.hosts.iter().map(Host::connection_memory).sum();
        let connection_memory = self.lcores[0].ask(held).wait();
        loads
            .into_iter()
            .map(|load| RuntimeReport { clock_hz, buffers_in_use, connection_memory, ..load })
            .collect()
    }

    pub(super) fn host_names(&self) -> Vec<String> {
        self.hosts.iter().map(|host| host.name.clone()).collect()
    }

    /// Has each lcore make its rows of a report. `rows` is given the hosts' names.
    fn report<T: Send + 'static>(&self, rows: fn(&mut Lcore, &[String]) -> Vec<T>) -> Vec<Vec<T>> {
        let names = self.host_names();
        self.ask_all(move |lcore| rows(lcore, &names))
    }

    /// Runs `job` on every lcore at once, between two turns, and returns the results.
    pub fn ask_all<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Lcore) -> T + Clone + Send + 'static,
    ) -> Vec<T> {
        self.ask_each(|| job.clone())
    }

    /// Like `ask_all`, but calls `job` to make a separate job for each lcore. All are made before
    /// any is sent, so that the lcores run them at nearly the same time.
    pub(super) fn ask_each<T: Send + 'static, Q: FnOnce(&mut Lcore) -> T + Send + 'static>(
        &self,
        mut job: impl FnMut() -> Q,
    ) -> Vec<T> {
        let jobs: Vec<_> = self.lcores.iter().map(|lcore| (lcore, job())).collect();
        let answers: Vec<_> = jobs.into_iter().map(|(lcore, job)| lcore.ask(job)).collect();
        answers.into_iter().map(Answer::wait).collect()
    }
}
