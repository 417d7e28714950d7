//! The control socket's protocol, and its client. A connection carries one line of JSON each way.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use fastsock_session::runtime_dir;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::tables::Order;

pub const SOCKET: &str = "control.sock";
const PATIENCE: Duration = Duration::from_secs(20);
/// Millions of routes take seconds, and on a busy machine much longer.
const PATIENCE_WITH_TABLES: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Topic {
    /// Versions, and where the daemon runs
    Version,
    /// Ports, with their addresses and traffic
    Interface,
    /// Sockets and connections
    Session,
    /// Drops and other faults, by cause
    Errors,
    /// Attached programs, and how many of their sockets went to the kernel
    Apps,
    /// How busy the stack is
    Runtime,
    /// Every route
    Route,
    /// Neighbours' Ethernet addresses
    Neighbor,
    /// The rules of the access control list, with their hits
    Acl,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Show(Topic),
    /// Answered with a `Result` of its own, whose error names a line.
    Table {
        host: Option<String>,
        order: Order,
    },
    /// Answered once another daemon can start.
    Down,
}

pub type Reply = Result<Value, String>;

pub fn send(mut stream: &UnixStream, message: &impl Serialize) -> Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(stream.write_all(&line)?)
}

pub fn receive<T: DeserializeOwned>(stream: impl Read) -> Result<T> {
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

/// A connection to a running daemon.
pub struct Client(UnixStream);

impl Client {
    /// `None` if no daemon runs.
    pub fn find() -> Result<Option<Self>> {
        for folder in runtime_dir::candidates() {
            match UnixStream::connect(folder.join(SOCKET)) {
                Ok(stream) if runtime_dir::trusts(peer_uid(&stream)?) => {
                    return Ok(Some(Self(stream)));
                }
                Ok(_) => bail!("the daemon in {} is another user's", folder.display()),
                Err(e)
                    if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {}
                Err(e) if e.kind() == ErrorKind::PermissionDenied => bail!(
                    "this user may not open {}: join the `group` of its daemon's config, or start \
                     a daemon of your own with `fastsock up`",
                    folder.display()
                ),
                Err(e) => bail!("cannot reach a daemon in {}: {e}", folder.display()),
            }
        }
        Ok(None)
    }

    /// The daemon of one runtime folder, which is known to be ours.
    pub fn in_folder(folder: &std::path::Path) -> Option<Self> {
        UnixStream::connect(folder.join(SOCKET)).ok().map(Self)
    }

    pub fn require() -> Result<Self> {
        Self::find()?.with_context(|| format!("{}: start one with `fastsock up`", no_daemon()))
    }

    pub fn ask(self, request: &Request) -> Result<Value> {
        let is_table = matches!(request, Request::Table { .. });
        self.0.set_read_timeout(Some(if is_table { PATIENCE_WITH_TABLES } else { PATIENCE }))?;
        // A daemon that stops reading a request has said why.
        _ = send(&self.0, request);
        let reply: Reply = receive(&self.0).context("the daemon did not answer")?;
        reply.map_err(|refusal| anyhow!(refusal))
    }
}

/// Having no daemon to stop is no failure, so that scripts can clean up blindly.
pub fn down() -> Result<()> {
    match Client::find()? {
        Some(daemon) => _ = daemon.ask(&Request::Down)?,
        None => eprintln!("fastsock: {}", no_daemon()),
    }
    Ok(())
}

pub fn peer_uid(stream: &UnixStream) -> Result<u32> {
    Ok(rustix::net::sockopt::socket_peercred(stream)?.uid.as_raw())
}

fn no_daemon() -> String {
    let folders = runtime_dir::candidates();
    let names: Vec<_> = folders.iter().map(|folder| folder.display().to_string()).collect();
    format!("no daemon is running in {}", names.join(" or "))
}
