//! `fastsock up`: the daemon's life from start to stop.

mod capture;
mod detach;
pub(crate) mod folder;
mod host_commands;
mod journal;
mod metrics;
mod metrics_server;
mod ping;
mod reload;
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
use fastsock_protocols::memory::ReserveAllocator;
use fastsock_protocols::summary::Unfinished;
use fastsock_runtime::config::Config;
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
pub(crate) use reload::Overrides;
use reload::RunningConfig;
use restore::Replayed;
use server::{Hangups, Server};

pub(crate) fn up(
    config: Option<&Path>,
    overrides: Overrides,
    foreground: bool,
) -> Result<ExitCode> {
    shim::reexec_without_shim()?;
    // A supervisor knows our pid already, and may ask for a reload while large files still load.
    let early_hangups = foreground.then(Hangups::catch).transpose()?;
    let running = RunningConfig::load(config, overrides)?;
    route_acl::config_warnings(&running.config.stack.hosts).for_each(output::warn);
    let detached = match (!foreground).then(detach::fork).transpose()? {
        Some(Side::Caller(status)) => return Ok(status),
        Some(Side::Daemon(detached)) => Some(detached),
        None => None,
    };
    serve(running, detached, early_hangups.map_or_else(Hangups::catch, Ok)?)?;
    Ok(ExitCode::SUCCESS)
}

fn serve(mut running: RunningConfig, detached: Option<Detached>, hangups: Hangups) -> Result<()> {
    let config = &running.config;
    exit_on_panic();
    raise_fd_limit();
    ReserveAllocator::set_aside();
    let folder = Folder::claim(&runtime_dir::own(), config.group)?;
    let mut server = Server::bind(&folder, config.metrics, hangups)?;
    let (mut stack, journal) = start(config, &folder)?;
    if let Some(detached) = detached {
        detached.finish(&folder.create_log()?)?;
    }
    _ = sd_notify::notify(false, &[NotifyState::Ready]);

    let stop_client = server.run(&stack, journal, &mut running);
    folder.mark_stopping();
    let forgotten = stop_client.as_ref().map(|_| Journal::forget(folder.root()));
    drop(server);
    let reset = drain(&mut stack, running.config.stack.drain);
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
    stack.set_drain_limit(limit);
    stack.drain()
}

/// Starts the stack and restores the last daemon's changes, before the first frame is read.
fn start(config: &Config, folder: &Folder) -> Result<(Stack, Journal)> {
    let (mut journal, changes) = Journal::open(folder.root())?;
    let (opener, socket) =
        (&mut PortOpener::new(&config.stack, 1)?, folder.path(runtime_dir::APPS_SOCKET));
    let stack = Stack::start_held(opener, &config.stack, &socket, config.group)?;
    let (history, mut replayed) = (journal.history(&changes)?, Replayed::default());
    if !history.changes.is_empty() {
        let mut draft = stack.draft(&config.stack).map_err(Error::msg)?;
        replayed = restore::replay(&mut draft, &config.stack, &history)?;
        replayed.warnings.extend(stack.apply(&draft).map_err(Error::msg)?.failures);
    }
    replayed.warnings.into_iter().for_each(output::warn);
    // The old journal is still right, so a full disk need not keep a router down.
    if let Err(error) = journal.replace(replayed.kept) {
        tracing::warn!("{error:#}");
    }
    stack.release();
    let lines = replayed.summary.iter();
    let restored: String = lines
        .map(|line| format!("  changed while last running, until `fastsock down`: {line}\n"))
        .collect();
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
