//! Starting, querying, changing and stopping a stack, from a thread that is not an lcore.

mod capture;
mod drain;
mod error;
mod kernel_tap;
mod lcore_thread;
mod memory;
mod port_opener;
mod report;
mod settings;
mod setup;
mod tables;

use std::path::Path;
use std::time::Duration;

pub use fastsock_dpdk::version as dpdk_version;
use fastsock_dpdk::{Eal, Pool};
use fastsock_protocols::{Host, HostCopy};
use fastsock_session_server::{AppView, ControlThread, Service, serve_with};
use lcore_thread::{Answer, LcoreThread};
pub use port_opener::PortOpener;

use crate::config::StackConfig;
use crate::dataplane::idle::Idler;
use crate::dataplane::lcore::Parts;
use crate::dataplane::{Lcore, RuntimeReport, mailboxes};
pub use capture::Capture;
pub use error::StartError;
pub use report::{CounterReport, InterfaceReport, NeighborReport, SessionReport};
pub use tables::HostControl;
use tables::Tables;

/// Dropping it drains the connections, stops the lcores and closes the ports.
pub struct Stack {
    /// Dropped first, since it waits for lcores' answers.
    control_thread: ControlThread,
    lcores: Vec<LcoreThread>,
    hosts: Vec<Tables>,
    pool: Pool,
    eal: Eal,
    /// `None` once it has drained.
    drain_limit: Option<Duration>,
}

impl Stack {
    /// Returns once programs can attach on `apps_socket`, which `group` may use too.
    pub fn start(
        config: &StackConfig,
        apps_socket: &Path,
        group: Option<u32>,
    ) -> Result<Self, StartError> {
        Self::start_with(&mut PortOpener::new(config, 1)?, config, apps_socket, group)
    }

    /// For a caller that takes some of the ports itself. `config` has only the stack's.
    pub fn start_with(
        opener: &mut PortOpener,
        config: &StackConfig,
        apps_socket: &Path,
        group: Option<u32>,
    ) -> Result<Self, StartError> {
        Self::start_held(opener, config, apps_socket, group).inspect(Self::release)
    }

    /// The stack has the config's tables, and they can be changed, but it serves no frame or
    /// program until [`Self::release`].
    pub fn start_held(
        opener: &mut PortOpener,
        config: &StackConfig,
        apps_socket: &Path,
        group: Option<u32>,
    ) -> Result<Self, StartError> {
        let (eal, mailboxes) = (opener.eal, mailboxes::mailboxes(config.lcore_count())?);
        let devices = setup::open_wires(opener, config, &mailboxes)?;
        let configs = setup::host_configs(config, &devices[0])?;
        let hosts = config.hosts.iter().zip(&configs);
        let hosts: Vec<_> = hosts.map(|(spec, host)| Tables::new(&spec.name, host)).collect();
        let (socket, views) = (apps_socket, hosts.iter().map(Tables::view).collect());
        let service =
            Service { socket, group, hosts: views, lcores: mailboxes.len(), limits: config.limits };
        let (control_thread, apps) =
            serve_with(service, |lcore| mailboxes[lcore].doorbell.clone())?;

        let mut copies: Vec<_> =
            configs.iter().map(|host| HostCopy::all(host, mailboxes.len())).collect();
        let mut stack = Self {
            control_thread,
            lcores: Vec::new(),
            hosts,
            pool: opener.pool,
            eal,
            drain_limit: None,
        };
        for (index, (devices, apps)) in devices.into_iter().zip(apps).enumerate() {
            let cpu = config.cpus.get(index).copied().unwrap_or_else(rustix::thread::sched_getcpu);
            let (hosts, idler) = (
                copies.iter_mut().flat_map(Iterator::next).collect(),
                Idler::new(config.idle, &devices)?,
            );
            let parts = Parts { index, mailboxes: mailboxes.clone(), hosts, devices, apps, idler };
            stack.lcores.push(LcoreThread::start(eal, cpu, parts)?);
        }
        for spec in &config.hosts {
            let installed = stack.host(Some(&spec.name)).and_then(|host| host.install(spec));
            installed.map_err(|refusal| std::io::Error::other(refusal.reason))?;
        }
        stack.drain_limit = Some(config.drain);
        Ok(stack)
    }

    pub fn release(&self) {
        self.ask_all(Lcore::release);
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
        self.first_sessions(usize::MAX)
    }

    /// Up to `most` of each host on each lcore, which is all the longer that it holds them up.
    pub fn first_sessions(&self, most: usize) -> Vec<SessionReport> {
        let names = self.host_names();
        let mut parts =
            self.ask_all(move |lcore| report::sessions(lcore, &names, most)).into_iter();
        let mut all = parts.next().unwrap_or_default();
        parts.for_each(|part| all.extend(part));
        all
    }

    /// Every named counter, zeros too.
    pub fn counters(&self) -> Vec<CounterReport> {
        let mut all =
            report::add_up(self.report(report::counters), |it, part| it.count += part.count);
        let of_door = self.control_thread.counters().into_iter();
        all.extend(of_door.map(|(name, count)| CounterReport {
            host: None,
            port: None,
            name,
            count,
        }));
        all
    }

    pub fn neighbors(&self) -> Vec<NeighborReport> {
        report::best_of(self.report(report::neighbors).concat())
    }

    pub fn apps(&self) -> Vec<AppView> {
        AppView::combine(self.ask_all(|lcore| lcore.apps.list()).into_iter().flatten())
    }

    /// One for each lcore.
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

    fn host_names(&self) -> Vec<String> {
        self.hosts.iter().map(|host| host.name.clone()).collect()
    }

    /// Each lcore's rows, which it makes with the hosts' names.
    fn report<T: Send + 'static>(&self, rows: fn(&mut Lcore, &[String]) -> Vec<T>) -> Vec<Vec<T>> {
        let names = self.host_names();
        self.ask_all(move |lcore| rows(lcore, &names))
    }

    /// Runs `question` on every lcore at once, between two turns.
    pub fn ask_all<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Lcore) -> T + Clone + Send + 'static,
    ) -> Vec<T> {
        self.ask_each(|| question.clone())
    }

    /// Has every lcore run a question between two turns, and waits for them all.
    fn ask_each<T: Send + 'static, Q: FnOnce(&mut Lcore) -> T + Send + 'static>(
        &self,
        mut question: impl FnMut() -> Q,
    ) -> Vec<T> {
        let answers: Vec<_> = self.lcores.iter().map(|lcore| lcore.ask(question())).collect();
        answers.into_iter().map(Answer::wait).collect()
    }
}
