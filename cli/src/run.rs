//! `fastsock run`: a program on the stack.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;

use anyhow::{Context, Result, ensure};

use crate::control::{Client, Request, Topic};
use crate::shim::on_stack;
use crate::table;

/// Returns only if the program cannot be run.
pub(crate) fn run(host: Option<&str>, strict: bool, words: &[OsString]) -> Result<()> {
    let daemon = if strict { Some(Client::require()?) } else { Client::find().unwrap_or(None) };
    if let (Some(daemon), Some(host)) = (daemon, host) {
        check_host(daemon, host)?;
    }
    let mut command = on_stack(&words[0], host, strict)?;
    // The program may change its directory before it opens a socket.
    if let Some(folder) = env::var_os("FASTSOCK_DIR").filter(|folder| !folder.is_empty()) {
        command.env("FASTSOCK_DIR", std::path::absolute(folder)?);
    }
    Err(command.args(&words[1..]).exec()).with_context(|| format!("cannot run {:?}", words[0]))
}

fn check_host(daemon: Client, host: &str) -> Result<()> {
    let ports = daemon.ask(&Request::Show(Topic::Interface))?;
    let ports = ports.as_array().into_iter().flatten();
    let mut hosts: Vec<_> = ports.map(|port| table::cell(&port["host"])).collect();
    hosts.dedup();
    let known = hosts.iter().any(|name| name == host);
    ensure!(known, "the daemon has no host {host:?}: it has {}", hosts.join(", "));
    Ok(())
}
