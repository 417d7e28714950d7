//! The running stack: hosts on DPDK ports, driven by pinned threads.

mod config;
mod crew;
mod idle;
mod load;
mod opener;
mod ports;
mod report;
mod setup;
mod tables;
mod thread;
mod turn;

use std::io;
use std::path::Path;

use fastsock_dpdk::Eal;

pub use config::{HostSpec, IdleMode, Link, PortSpec, StackConfig};
pub use fastsock_dpdk::{Descriptors, Device, Impairments, version as dpdk_version};
pub use load::RuntimeReport;
pub use opener::Opener;
pub use report::{CounterReport, InterfaceReport, NeighborReport, SessionReport};
pub use tables::HostControl;

use crate::apps::{self, AppView, Door, Service};
use crate::limits::Limits;
use idle::Idler;
use tables::Tables;
use thread::{Answer, LcoreThread};
use turn::Lcore;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Dpdk(#[from] fastsock_dpdk::Error),
    #[error("cannot start the stack: {0}")]
    System(#[from] io::Error),
}

/// Dropping it stops the lcores and closes the ports.
pub struct Stack {
    /// Dropped first, since it waits for lcores' answers.
    _door: Door,
    lcores: Vec<LcoreThread>,
    hosts: Vec<Tables>,
    eal: Eal,
}

impl Stack {
    /// Returns once programs can attach on `apps_socket`, which `group` may use too.
    pub fn start(
        config: &StackConfig,
        apps_socket: &Path,
        group: Option<u32>,
    ) -> Result<Self, StartError> {
        Self::start_with(&mut Opener::new(config, 1)?, config, apps_socket, group)
    }

    /// For a caller that takes some of the ports itself. `config` has only the stack's.
    pub fn start_with(
        opener: &mut Opener,
        config: &StackConfig,
        apps_socket: &Path,
        group: Option<u32>,
    ) -> Result<Self, StartError> {
        let (eal, crew) = (opener.eal, crew::crew(config.lcore_count())?);
        let wires = setup::open_wires(opener, config, &crew)?;
        let configs = setup::host_configs(config, &wires[0])?;
        let hosts = config.hosts.iter().zip(&configs);
        let hosts: Vec<_> = hosts.map(|(spec, host)| Tables::new(&spec.name, host)).collect();
        let (socket, views) = (apps_socket, setup::host_views(&hosts, &configs));
        let service = Service { socket, group, hosts: views, lcores: 1, limits: Limits::default() };
        let (door, apps) = apps::serve(service)?;

        let (mut stack, mut apps) =
            (Self { _door: door, lcores: Vec::new(), hosts, eal }, apps.into_iter());
        for (index, wires) in wires.into_iter().enumerate() {
            let cpu = config.cpus.get(index).copied().unwrap_or_else(rustix::thread::sched_getcpu);
            let (idler, seat) = (Idler::new(config.idle, &wires)?, (index, crew.clone()));
            let (configs, apps) = (configs.clone(), apps.next());
            let make = move || Lcore::new(seat, &configs, wires, apps);
            stack.lcores.push(LcoreThread::start(eal, cpu, (index, crew.clone()), idler, make)?);
        }
        Ok(stack)
    }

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
        report::add_up(self.report(report::interfaces), InterfaceReport::add)
    }

    pub fn sessions(&self) -> Vec<SessionReport> {
        self.report(report::sessions).concat()
    }

    /// Every named counter, zeros too.
    pub fn counters(&self) -> Vec<CounterReport> {
        report::add_up(self.report(report::counters), |total, part| total.count += part.count)
    }

    pub fn neighbors(&self) -> Vec<NeighborReport> {
        report::best_of(self.report(report::neighbors).concat())
    }

    pub fn apps(&self) -> Vec<AppView> {
        let parts = self.ask_all(|lcore| lcore.apps.as_ref().map(apps::Apps::list));
        AppView::combine(parts.into_iter().flatten().flatten())
    }

    /// One for each lcore.
    pub fn runtime(&self) -> Vec<RuntimeReport> {
        let (loads, clock_hz) =
            (self.ask_all(|lcore| lcore.load.report(lcore.now())), self.eal.clock_hz());
        loads.into_iter().map(|load| RuntimeReport { clock_hz, ..load }).collect()
    }

    fn host_names(&self) -> Vec<String> {
        self.hosts.iter().map(|host| host.name.clone()).collect()
    }

    /// Each lcore's rows, which it makes with the hosts' names.
    fn report<T: Send + 'static>(&self, rows: fn(&mut Lcore, &[String]) -> Vec<T>) -> Vec<Vec<T>> {
        let names = self.host_names();
        self.ask_all(move |lcore| rows(lcore, &names))
    }

    fn ask_all<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Lcore) -> T + Clone + Send + 'static,
    ) -> Vec<T> {
        self.ask_each(|| question.clone())
    }

    /// Has every lcore run a question between two turns, and waits for them all.
    fn ask_each<T: Send + 'static, Q: FnOnce(&mut Lcore) -> T + Send + 'static>(
        &self,
        question: impl Fn() -> Q,
    ) -> Vec<T> {
        let answers: Vec<_> = self.lcores.iter().map(|lcore| lcore.ask(question())).collect();
        answers.into_iter().map(Answer::wait).collect()
    }
}
