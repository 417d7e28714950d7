//! A stand that is set up for one run.

use std::fs::Permissions;
use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result};
use fastsock_report::quoting::quoted;
use rustix::thread::{CpuSet, sched_getaffinity};
use serde_json::Value;
use tempfile::TempDir;

use super::live_side::LiveSide;
use crate::driver::Driver;
use crate::live::stand::{Scripts, Source, Stand};
use crate::process::{ProcessGroup, check_interrupted, shell};
use crate::slices::Processes;
use crate::workload::Workload;

const TIME_TO_SET_UP: Duration = Duration::from_secs(300);
const TIME_TO_TEAR_DOWN: Duration = Duration::from_secs(60);
const STARTING_POLL: Duration = Duration::from_millis(5);

/// A stand that is up. Dropping it takes the stand down.
pub(super) struct RunningStand<'a> {
    pub driver: &'a Driver,
    pub live_side: &'a LiveSide,
    pub workload: &'a Workload,
    scripts: Scripts,
    /// The daemon, or the setup script with all that it left running.
    background: Option<ProcessGroup>,
    pub processes: Processes,
    work: TempDir,
}

impl<'a> RunningStand<'a> {
    pub(super) fn set_up(
        live_side: &'a LiveSide,
        workload: &'a Workload,
        driver: &'a Driver,
    ) -> Result<Self> {
        check_interrupted(&driver.stop)?;
        let work =
            TempDir::with_prefix("fastsock-stand-").context("cannot make a scratch folder")?;
        // Servers drop their rights, and must still find their files.
        std::fs::set_permissions(&work, Permissions::from_mode(0o755))?;
        let (scripts, processes) = (Scripts::default(), Processes::new()?);
        let mut running =
            Self { driver, live_side, workload, scripts, background: None, processes, work };
        match &live_side.stand {
            Stand::Daemon(_) if workload.brings_its_own_stack() => {}
            Stand::Daemon(config) => running.start_daemon(config.as_ref())?,
            Stand::Scripted(scripts, _) => {
                running.scripts = scripts.clone();
                let setup = running
                    .processes
                    .start("the stand's setup", running.command(&scripts.setup))?;
                running.background.insert(setup).finish(TIME_TO_SET_UP, &driver.stop)?;
            }
            Stand::Bare => {}
        }
        Ok(running)
    }

    pub(super) fn work(&self) -> &Path {
        self.work.path()
    }

    pub(super) fn address(&self) -> Result<IpAddr> {
        self.scripts.address.context("the stand needs the server's address: add `address = \"…\"`")
    }

    pub(super) fn start_client(&self, line: &str) -> Result<ProcessGroup> {
        self.processes
            .start("the client", self.command(&format!("exec {} {line}", self.scripts.client)))
    }

    pub(super) fn start_server(&self, line: &str) -> Result<ProcessGroup> {
        self.processes
            .start("the server", self.command(&format!("exec {} {line}", self.scripts.server)))
    }

    /// What `fastsock show TOPIC --json` would print, if the stand has a daemon that knows it.
    pub(super) fn ask(&self, topic: &str) -> Option<Value> {
        (self.driver.ask)(&self.daemon_folder(), topic)
    }

    /// The error of a daemon that has died, which explains any failure of a program.
    pub(super) fn daemon_failure(&mut self) -> Option<anyhow::Error> {
        let daemon = self.background.as_mut()?;
        let status = daemon.status_within(Duration::ZERO).ok()??;
        (!status.success()).then(|| daemon.failure(status))
    }

    fn daemon_folder(&self) -> PathBuf {
        self.work().join("run")
    }

    fn command(&self, script: &str) -> Command {
        let mut command = shell(script);
        command.env("WORK", self.work()).env("FASTSOCK_DIR", self.daemon_folder());
        command.env("BUILD", self.live_side.build(self.driver));
        command.env("WORKLOAD", self.workload.name());
        command.env("DURATION", self.workload.seconds.to_string());
        command.envs(self.scripts.address.map(|address| ("SERVER", address.to_string())));
        if let Stand::Scripted(_, source) = &self.live_side.stand {
            command.envs(source.path.parent().map(|folder| ("STAND", folder)));
        }
        if let Some(folder) = &self.live_side.folder {
            command.current_dir(folder);
        }
        command
    }

    /// Starts a daemon. The client will run on its first host and the server on its last, both away
    /// from the stack's CPUs.
    fn start_daemon(&mut self, config: Option<&Source>) -> Result<()> {
        let fastsock = quoted(&self.live_side.program(self.driver)?.to_string_lossy());
        let allowed = allowed_cpus();
        let chooses_cpu = config.is_some_and(|config| config.table.contains_key("lcores"));
        let pin = pinned_to(if chooses_cpu { &[] } else { &allowed[..allowed.len().min(1)] });
        let path = config.map(|config| quoted(&config.path.to_string_lossy())).unwrap_or_default();
        let line = format!("exec {pin} {fastsock} up --foreground {path}");
        let daemon =
            self.background.insert(self.processes.start("the daemon", self.command(&line))?);
        while daemon.stdout().is_empty() {
            check_interrupted(&self.driver.stop)?;
            if let Some(status) = daemon.status_within(STARTING_POLL)? {
                return Err(daemon.failure(status));
            } else if daemon.elapsed() > TIME_TO_SET_UP {
                return Err(daemon.error_with_output("did not come up"));
            }
        }

        let answers = self.ask("version").zip(self.ask("interface"));
        let (version, ports) = answers.context("the daemon came up, and does not answer")?;
        let lcores: Vec<usize> =
            serde_json::from_value(version["daemon"]["lcores"].clone()).unwrap_or_default();
        let free: Vec<_> = allowed.into_iter().filter(|cpu| !lcores.contains(cpu)).collect();
        let (client, server, address) = ends(&ports).context(
            "a config needs two hosts, for the client and the server: for a server elsewhere, \
             write a stand file",
        )?;
        let on = |host| {
            format!("{} {fastsock} run --strict --host {} --", pinned_to(&free), quoted(host))
        };
        self.scripts = Scripts {
            client: on(client),
            server: on(server),
            address: Some(address),
            ..Scripts::default()
        };
        Ok(())
    }
}

impl Drop for RunningStand<'_> {
    fn drop(&mut self) {
        if self.scripts.teardown.is_empty() {
            return;
        }
        // Every line of the teardown runs, whatever failed before and whatever signal came.
        let script = format!("set +e\n{}", self.scripts.teardown);
        let outcome = ProcessGroup::start("the stand's teardown", self.command(&script))
            .and_then(|mut job| job.finish(TIME_TO_TEAR_DOWN, &AtomicBool::new(false)));
        if let Err(error) = outcome {
            (self.driver.tell)(&format!("warning: {error:#}"));
        }
    }
}

/// The client's host, the server's host, and the server's first address.
fn ends(ports: &Value) -> Option<(&str, &str, IpAddr)> {
    let ports = ports.as_array()?;
    let (client, server) = (ports.first()?["host"].as_str()?, ports.last()?["host"].as_str()?);
    let port = ports.iter().find(|port| port["host"] == server)?;
    let address = port["addresses"][0].as_str()?.split('/').next()?.parse().ok()?;
    (client != server).then_some((client, server, address))
}

fn allowed_cpus() -> Vec<usize> {
    let allowed = sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect()
}

/// A `taskset` prefix for a command line, which is empty if there are no CPUs.
fn pinned_to(cpus: &[usize]) -> String {
    let list: Vec<_> = cpus.iter().map(usize::to_string).collect();
    if list.is_empty() { String::new() } else { format!("taskset -c {}", list.join(",")) }
}
