//! The running stack: hosts on DPDK ports, driven by a pinned thread.

mod config;
mod idle;
mod load;
mod ports;
mod report;
mod setup;
mod turn;

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;

use crossbeam::channel::{self, Sender};
use fastsock_dpdk::Eal;
use rustix::event::{EventfdFlags, eventfd};

pub use config::{HostSpec, IdleMode, Link, PortSpec, StackConfig};
pub use fastsock_dpdk::{Device, Impairments, version as dpdk_version};
pub use load::RuntimeReport;
pub use report::{CounterReport, InterfaceReport, SessionReport};
pub use setup::Opener;

use crate::apps::{self, AppView, Door, Service};
use crate::limits::Limits;
use idle::Idler;
use turn::{Job, Lcore};

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Dpdk(#[from] fastsock_dpdk::Error),
    #[error("cannot start the stack: {0}")]
    System(#[from] io::Error),
}

/// Dropping it stops the lcore and closes the ports.
pub struct Stack {
    eal: Eal,
    cpu: usize,
    jobs: Sender<Job>,
    doorbell: Arc<OwnedFd>,
    running: Option<(Door, JoinHandle<()>)>,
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
        let (eal, wires) = (opener.eal, setup::open_ports(opener, config)?);
        let hosts = setup::host_configs(config, &wires)?;
        let (socket, views) = (apps_socket, setup::host_views(config, &hosts));
        let service = Service { socket, group, hosts: views, lcores: 1, limits: Limits::default() };
        let (door, apps) = apps::serve(service).map(|(door, mut all)| (door, all.remove(0)))?;
        let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK;
        let doorbell = Arc::new(eventfd(0, flags).map_err(io::Error::from)?);
        let idler = Idler::new(config.idle, doorbell.clone(), &wires)?;
        let names = config.hosts.iter().map(|host| host.name.clone()).collect();
        let cpu = config.cpu.unwrap_or_else(rustix::thread::sched_getcpu);

        let (jobs, inbox) = channel::unbounded();
        let (pinned, outcome) = channel::bounded(1);
        let thread = std::thread::Builder::new().name("lcore".into()).spawn(move || {
            match eal.become_lcore(cpu) {
                Ok(_guard) => {
                    let lcore = Lcore::new(names, &hosts, wires, apps);
                    _ = pinned.send(Ok(()));
                    lcore.run(&inbox, idler);
                }
                Err(error) => _ = pinned.send(Err(error)),
            }
        })?;
        outcome.recv().map_err(io::Error::other)??;
        Ok(Self { eal, cpu, jobs, doorbell, running: Some((door, thread)) })
    }

    /// The CPU that the lcore is pinned to.
    pub fn cpu(&self) -> usize {
        self.cpu
    }

    pub fn uses_hugepages(&self) -> bool {
        self.eal.uses_hugepages()
    }

    pub fn interfaces(&self) -> Vec<InterfaceReport> {
        self.ask(|lcore| report::interfaces(lcore))
    }

    pub fn sessions(&self) -> Vec<SessionReport> {
        self.ask(report::sessions)
    }

    /// Every named counter, zeros too.
    pub fn counters(&self) -> Vec<CounterReport> {
        self.ask(|lcore| report::counters(lcore))
    }

    pub fn apps(&self) -> Vec<AppView> {
        self.ask(|lcore| lcore.apps.list())
    }

    /// One for each lcore.
    pub fn runtime(&self) -> Vec<RuntimeReport> {
        let (load, clock_hz) =
            (self.ask(|lcore| lcore.load.report(lcore.now())), self.eal.clock_hz());
        vec![RuntimeReport { clock_hz, ..load }]
    }

    /// Runs `question` on the lcore, between two turns.
    fn ask<T: Send + 'static>(&self, question: fn(&mut Lcore) -> T) -> T {
        let (reply, answer) = channel::bounded(1);
        self.submit(Box::new(move |lcore| _ = reply.send(question(lcore))));
        answer.recv().expect("the lcore runs until the stack is dropped")
    }

    fn submit(&self, job: Job) {
        _ = self.jobs.send(job);
        _ = rustix::io::write(&self.doorbell, &1u64.to_ne_bytes());
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        if let Some((door, thread)) = self.running.take() {
            drop(door);
            self.submit(Box::new(Lcore::stop));
            _ = thread.join();
        }
    }
}
