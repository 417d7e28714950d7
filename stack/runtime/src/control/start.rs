//! Starting a stack: its ports, its control server, its lcores, and then its routes and ACLs.

use std::path::Path;

use fastsock_protocols::HostCopy;
use fastsock_session_server::{Service, serve_with};

use super::error::StartError;
use super::host_tables::HostTables;
use super::lcore_thread::LcoreThread;
use super::link_up::CardPorts;
use super::port_opener::PortOpener;
use super::port_setup;
use super::routing::RoutingThread;
use super::stack::Stack;
use crate::config::StackConfig;
use crate::dataplane::idle::Idler;
use crate::dataplane::lcore::{Lcore, LcoreParts};
use crate::dataplane::mailboxes;

impl Stack {
    /// Starts a stack, and returns once programs can attach on `apps_socket`. The members of
    /// `group` may attach too.
    pub fn start(
        config: &StackConfig,
        apps_socket: &Path,
        group: Option<u32>,
    ) -> Result<Self, StartError> {
        Self::start_with(&mut PortOpener::new(config, 1)?, config, apps_socket, group)
    }

    /// Like [`Self::start`], for a caller that opens some ports itself. `config` has only the
    /// stack's ports.
    pub fn start_with(
        opener: &mut PortOpener,
        config: &StackConfig,
        apps_socket: &Path,
        group: Option<u32>,
    ) -> Result<Self, StartError> {
        Self::start_held(opener, config, apps_socket, group).inspect(Self::release)
    }

    /// Starts a stack that has the config's tables and lets them be changed, but serves no frame or
    /// program until [`Self::release`].
    pub fn start_held(
        opener: &mut PortOpener,
        config: &StackConfig,
        apps_socket: &Path,
        group: Option<u32>,
    ) -> Result<Self, StartError> {
        let (eal, mailboxes) = (opener.eal, mailboxes::mailboxes(config.lcore_count())?);
        let devices = port_setup::open_devices(opener, config, &mailboxes)?;
        let configs = port_setup::host_configs(config, &devices[0])?;
        let hosts = config.hosts.iter().zip(&configs);
        let hosts: Vec<_> = hosts.map(|(spec, host)| HostTables::new(&spec.name, host)).collect();
        let (socket, views) = (apps_socket, hosts.iter().map(HostTables::view).collect());
        let service =
            Service { socket, group, hosts: views, lcores: mailboxes.len(), limits: config.limits };
        let (control_thread, apps) =
            serve_with(service, |lcore| mailboxes[lcore].doorbell.clone())?;

        let mut copies: Vec<_> =
            configs.iter().map(|host| HostCopy::all(host, mailboxes.len())).collect();
        let card_ports = CardPorts::of(&devices[0][..config.hosts.len()]);
        let mut stack = Self {
            control_thread,
            _carrier_watch: port_setup::publish_carriers(&hosts, &devices[0]),
            ports: port_setup::distinct_devices(&devices[0]),
            _tap_reader: port_setup::read_taps(&devices[0], opener.pool, &mailboxes)?,
            routing_threads: Vec::new(),
            group_reports: None,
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
            let parts =
                LcoreParts { index, mailboxes: mailboxes.clone(), hosts, devices, apps, idler };
            stack.lcores.push(LcoreThread::start(eal, cpu, parts)?);
        }
        for spec in &config.hosts {
            let installed = stack.host(Some(&spec.name)).and_then(|host| host.install(spec));
            installed.map_err(|refusal| std::io::Error::other(refusal.reason))?;
        }
        for (host, spec) in config.hosts.iter().enumerate() {
            let thread = RoutingThread::start(&stack, host, spec)?;
            stack.routing_threads.extend(thread);
        }
        stack.group_reports = card_ports.report_groups_on(&stack.lcores[0]);
        stack.drain_limit = Some(config.drain);
        Ok(stack)
    }

    /// Lets a held stack start serving frames and programs.
    pub fn release(&self) {
        self.ask_all(Lcore::release);
    }
}
