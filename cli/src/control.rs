//! The control socket's protocol, and its client. A connection carries one line of JSON each way,
//! after which a capture's or a stop's goes on.

use std::io::{BufRead, BufReader, BufWriter, ErrorKind, Write};
use std::net::IpAddr;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use fastsock_protocols::acl::Scope;
use fastsock_protocols::host_config::Mac;
use fastsock_protocols::summary::Unfinished;
use fastsock_protocols::util::lines::Refusal;
use fastsock_session::runtime_dir;
use ipnet::IpNet;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub const SOCKET: &str = "control.sock";
/// Long listings come in pages, so that neither side holds millions of rows.
pub const PAGE: usize = 10_000;
/// Listing a million each second would hold the lcores up.
pub const WATCHED_SESSIONS: usize = 4096;
const PATIENCE: Duration = Duration::from_secs(20);
/// Millions of routes take seconds, and on a busy machine much longer.
const PATIENCE_WITH_TABLES: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, clap::ValueEnum)]
pub enum Topic {
    Version,
    Interface,
    Session,
    Errors,
    Apps,
    Runtime,
    Neighbor,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Show(Topic),
    /// Up to [`WATCHED_SESSIONS`] of each host on each lcore.
    WatchSessions,
    Clear(Topic),
    /// Answered with a `Result` of its own, whose error names a line.
    Host {
        host: Option<String>,
        order: Order,
    },
    /// Answered with the ports' names.
    Capture(CaptureOrder),
    /// Answered at once. [`Stopped`] follows once another daemon can start.
    Down,
}

/// What `fastsock down` tells the user.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Stopped {
    pub reset: Unfinished,
    /// For each host, a line that counts the changes which the next daemon will not have.
    pub forgotten: Vec<String>,
}

/// What is asked about one host.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    AddRoutes { text: String, via: String },
    WithdrawRoutes { text: String },
    GetRoutes(Vec<IpAddr>),
    ListRoutes { after: Option<String> },
    SetAcl { scope: Scope, text: Option<String> },
    ListAcls,
    ListRules { scope: Scope, skip: usize },
    SetUp { port: String, is_up: bool },
    AddAddress { port: String, address: IpNet },
    RemoveAddress { port: String, address: Option<IpNet> },
    SetNeighbor { port: String, address: IpAddr, mac: Option<Mac> },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CaptureOrder {
    pub host: Option<String>,
    pub port: Option<String>,
    pub filter: String,
    pub count: Option<u64>,
    pub snaplen: u32,
}

#[derive(Serialize, Deserialize)]
pub struct CaptureTotals {
    pub frames: u64,
    pub missed: u64,
}

impl Request {
    /// Whether it changes nothing and shows no one's data, so that the daemon's group may ask.
    pub fn only_looks(&self) -> bool {
        match self {
            Self::Show(_) | Self::WatchSessions => true,
            Self::Host { order, .. } => order.only_looks(),
            Self::Clear(_) | Self::Capture(_) | Self::Down => false,
        }
    }
}

impl Order {
    pub fn only_looks(&self) -> bool {
        use Order::{GetRoutes, ListAcls, ListRoutes, ListRules};
        matches!(self, GetRoutes(_) | ListRoutes { .. } | ListAcls | ListRules { .. })
    }
}

pub type Reply = Result<Value, String>;

pub fn send(stream: &UnixStream, message: &impl Serialize) -> Result<()> {
    let mut line = BufWriter::with_capacity(1 << 16, stream);
    let sent = serde_json::to_writer(&mut line, message)
        .map_err(Into::into)
        .and_then(|()| line.write_all(b"\n"))
        .and_then(|()| line.flush());
    // Dropping it would wait once more for a peer that has stopped reading.
    _ = line.into_parts();
    Ok(sent?)
}

pub fn receive<T: DeserializeOwned>(mut stream: impl BufRead) -> Result<T> {
    let mut line = String::new();
    stream.read_line(&mut line)?;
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
        Ok(self.open(request)?.0)
    }

    pub fn rows(self, request: &Request) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.ask(request)?)?)
    }

    /// The answer, and all that follows it.
    pub fn open(self, request: &Request) -> Result<(Value, BufReader<UnixStream>)> {
        let is_table = matches!(request, Request::Host { .. });
        self.0.set_read_timeout(Some(if is_table { PATIENCE_WITH_TABLES } else { PATIENCE }))?;
        // A daemon that stops reading a request has said why.
        _ = send(&self.0, request);
        let mut stream = BufReader::new(self.0);
        let reply: Reply = receive(&mut stream).context("the daemon did not answer")?;
        stream.get_ref().set_read_timeout(None)?;
        Ok((reply.map_err(|refusal| anyhow!(refusal))?, stream))
    }
}

/// `host` is by default the first.
pub fn order<T: DeserializeOwned>(host: Option<&str>, order: Order) -> Result<Result<T, Refusal>> {
    let request = Request::Host { host: host.map(str::to_owned), order };
    Ok(serde_json::from_value(Client::require()?.ask(&request)?)?)
}

/// This program's versions, with what `daemon` says of a running one.
pub fn version(daemon: Value) -> Value {
    let dpdk = fastsock_runtime::control::dpdk_version().replace("DPDK ", "");
    json!({ "fastsock": env!("CARGO_PKG_VERSION"), "dpdk": dpdk, "daemon": daemon })
}

pub fn peer_uid(stream: &UnixStream) -> Result<u32> {
    Ok(rustix::net::sockopt::socket_peercred(stream)?.uid.as_raw())
}

pub fn no_daemon() -> String {
    let folders = runtime_dir::candidates();
    let names: Vec<_> = folders.iter().map(|folder| folder.display().to_string()).collect();
    format!("no daemon is running in {}", names.join(" or "))
}
