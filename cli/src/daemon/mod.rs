//! `fastsock up`: the daemon's life from start to stop.

mod capture;
mod detach;
pub mod folder;
mod metrics;
mod orders;
mod server;
mod topics;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use fastsock_session::runtime_dir;
use fastsock_stack::config::{self, Config};
use fastsock_stack::host_config::TcpEngine;
use fastsock_stack::lcore::Stack;
use fastsock_stack::memory::ReserveAllocator;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::control::{self, Reply};
use crate::exit::exit_on_panic;
use crate::shim;
use detach::{Detached, Side};
use folder::Folder;
use server::Server;

pub fn up(
    config: Option<&Path>,
    engine: Option<TcpEngine>,
    lcores: Option<config::Lcores>,
    foreground: bool,
) -> Result<ExitCode> {
    shim::shed_shim()?;
    let mut config = config.map_or_else(|| Ok(config::lab()), config::load)?;
    config.stack.tcp.engine = engine.unwrap_or(config.stack.tcp.engine);
    config.stack.cpus = lcores.unwrap_or(config.stack.cpus);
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
    let stack = Stack::start(&config.stack, &folder.path(runtime_dir::APPS_SOCKET), config.group)?;
    crate::output::print(&announcement(&stack))?;
    if let Some(detached) = detached {
        detached.let_go(&folder.create_log()?)?;
    }
    _ = sd_notify::notify(false, &[sd_notify::NotifyState::Ready]);

    let asker = server.run(&stack);
    drop(server);
    drop(stack);
    drop(folder);
    if let Some(asker) = asker {
        _ = control::send(&asker, &Reply::Ok(serde_json::Value::Null));
    }
    Ok(())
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
