//! `fastsock up`: the daemon's life from start to stop.

mod capture;
mod detach;
pub(crate) mod folder;
mod host_commands;
mod journal;
mod metrics;
mod ping;
mod restore;
mod server;
mod setting;
mod streaming;
mod topics;
mod watchdog;

use std::io::Read;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Error, Result};
use fastsock_protocols::host_config::TcpEngine;
use fastsock_protocols::memory::ReserveAllocator;
use fastsock_protocols::summary::Unfinished;
use fastsock_runtime::config::{self, Config};
use fastsock_runtime::control::{PortOpener, Stack};
use fastsock_session::runtime_dir;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::NotifyState;

use crate::control::{self, Client, Request, Stopped};
use crate::exit::exit_on_panic;
use crate::{output, route_acl, shim};
use detach::{Detached, Side};
use folder::Folder;
use journal::Journal;
use server::Server;

pub(crate) fn up(
    config: Option<&Path>,
    engine: Option<TcpEngine>,
    lcores: Option<config::Lcores>,
    foreground: bool,
) -> Result<ExitCode> {
    shim::reexec_without_shim()?;
    let mut config = config.map_or_else(|| Ok(config::lab()), config::load)?;
    config.stack.tcp.engine = engine.unwrap_or(config.stack.tcp.engine);
    config.stack.cpus = lcores.unwrap_or(config.stack.cpus);
    for host in &config.stack.hosts {
        for (scope, acl) in &host.acls {
            for warning in route_acl::acl_warnings(acl.loaded) {
                output::tell(&format!("fastsock: host {}, ACL for {scope}: {warning}", host.name));
            }
        }
    }
    let detached = match (!foreground).then(detach::fork).transpose()? {
        Some(Side::Caller(status)) => return Ok(status),
        Some(Side::Daemon(detached)) => Some(detached),
        None => None,
    };
    serve(&config, detached)?;
    Ok(ExitCode::SUCCESS)
}

fn serve(config: &Config, detached: Option<Detached>) -> Result<()> {
    exit_on_panic();
    raise_fd_limit();
    ReserveAllocator::set_aside();
    let folder = Folder::claim(&runtime_dir::own(), config.group)?;
    let server = Server::bind(&folder, config.metrics)?;
    let (mut stack, journal) = start(config, &folder)?;
    if let Some(detached) = detached {
        detached.finish(&folder.create_log()?)?;
    }
    _ = sd_notify::notify(false, &[NotifyState::Ready]);

    let stop_client = server.run(&stack, journal);
    folder.mark_stopping();
    let forgotten = stop_client.as_ref().map(|_| Journal::forget(folder.root()));
    drop(server);
    let reset = drain(&mut stack, config.stack.drain);
    if stop_client.is_none() && reset.connections > 0 {
        tracing::warn!("{reset}");
    }
    drop(stack);
    drop(folder);
    if let Some((stop_client, forgotten)) = stop_client.zip(forgotten) {
        let stopped = forgotten.map(|forgotten| Stopped { reset, forgotten });
        _ = control::send(&stop_client, &stopped.map_err(|error| format!("{error:#}")));
    }
    Ok(())
}

/// systemd kills a service that takes over 90 s to stop, unless it asks for longer.
fn drain(stack: &mut Stack, limit: Duration) -> Unfinished {
    let micros = (limit + Duration::from_secs(30)).as_micros().try_into().unwrap_or(u32::MAX);
    _ = sd_notify::notify(false, &[NotifyState::Stopping, NotifyState::ExtendTimeoutUsec(micros)]);
    stack.drain()
}

/// Starts the stack and restores the last daemon's changes, before the first frame is read.
fn start(config: &Config, folder: &Folder) -> Result<(Stack, Journal)> {
    let (mut journal, changes) = Journal::open(folder.root())?;
    let (opener, socket) =
        (&mut PortOpener::new(&config.stack, 1)?, folder.path(runtime_dir::APPS_SOCKET));
    let stack = Stack::start_held(opener, &config.stack, &socket, config.group)?;
    let restored = restore::restore(&stack, &config.stack, &mut journal, changes)?;
    stack.release();
    output::print(&(announcement(&stack) + &restored))?;
    Ok((stack, journal))
}

/// Having no daemon to stop is no failure, so that scripts can clean up blindly.
pub(crate) fn down() -> Result<()> {
    let stopped = match Client::find()?.map(|daemon| daemon.open(&Request::Down)) {
        Some(Ok((_, rest))) => await_stop(rest)?,
        // A daemon that was just killed takes a connection, and never answers.
        Some(Err(error)) if Client::find()?.is_some() => return Err(error),
        Some(Err(_)) | None => {
            output::tell(&format!("fastsock: {}", control::no_daemon()));
            Stopped { forgotten: forget_without_daemon()?, ..Stopped::default() }
        }
    };
    let reset = (stopped.reset.connections > 0).then(|| format!("{}\n", stopped.reset));
    let forgotten = stopped.forgotten.iter();
    let forgotten =
        forgotten.map(|line| format!("forgot the changes made while running: {line}\n"));
    output::print(&reset.into_iter().chain(forgotten).collect::<String>())
}

/// Waits while the daemon drains. A daemon that exits without a report counts as stopped.
fn await_stop(rest: impl Read) -> Result<Stopped> {
    let mut reports = serde_json::Deserializer::from_reader(rest).into_iter::<Result<_, String>>();
    reports.next().transpose()?.unwrap_or_else(|| Ok(Stopped::default())).map_err(Error::msg)
}

/// Removes the journal of a daemon that was not stopped by `fastsock down`, and returns its
/// summary.
fn forget_without_daemon() -> Result<Vec<String>> {
    let folder = runtime_dir::own();
    if !Journal::path_for(&folder).exists() {
        return Ok(Vec::new());
    }
    Journal::forget(Folder::claim(&folder, None)?.root())
}

fn announcement(stack: &Stack) -> String {
    let ports = stack.interfaces().into_iter();
    let lines = ports.map(|port| {
        format!("  host {}: {} on {}\n", port.host, port.addresses.join(" "), port.device)
    });
    let cpus: Vec<_> = stack.cpus().iter().map(usize::to_string).collect();
    format!("fastsock is up on CPU {}\n{}", cpus.join(","), lines.collect::<String>())
}

/// Each attached process costs the daemon a few fds.
fn raise_fd_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
