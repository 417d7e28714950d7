//! The protocol between commands and the daemon on `control.sock`, and its client. A connection
//! carries one line of JSON each way. More follows only for `capture`, `ping` and `down`.

use std::io::{BufRead, BufReader, BufWriter, ErrorKind, Write};
use std::net::IpAddr;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use fastsock_protocols::acl::Scope;
use fastsock_protocols::host_config::Mac;
use fastsock_protocols::summary::Unfinished;
use fastsock_protocols::util::lines::Refusal;
use fastsock_runtime::control::SessionFilter;
use fastsock_session::runtime_dir;
use ipnet::IpNet;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::ping::protocol::PingRequest;
use crate::reload::ReloadRequest;

pub(crate) const SOCKET: &str = "control.sock";
/// Long listings come in pages, so that neither side holds millions of rows.
pub(crate) const PAGE: usize = 10_000;
/// The most sessions that `top` asks for. Listing a million each second would slow the lcores.
pub(crate) const WATCHED_SESSIONS: usize = 4096;
const REPLY_TIMEOUT: Duration = Duration::from_secs(20);
/// Loading millions of routes takes seconds, and on a busy machine much longer.
const TABLE_REPLY_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, clap::ValueEnum)]
pub(crate) enum Topic {
    Version,
    Interface,
    Errors,
    Apps,
    Runtime,
    Neighbor,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    Show(Topic),
    Sessions(SessionFilter),
    /// Lists up to [`WATCHED_SESSIONS`] sessions of each host on each lcore.
    WatchSessions,
    Clear(Topic),
    /// Answered with a nested `Result`, whose error can name a line of the input.
    Host {
        host: Option<String>,
        #[serde(rename = "order")]
        command: HostCommand,
    },
    /// Answered with the names of the ports that are captured.
    Capture(CaptureRequest),
    Ping(PingRequest),
    Reload(ReloadRequest),
    /// Answered at once. [`Stopped`] follows once another daemon can start.
    Down,
}

/// What `fastsock down` tells the user.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Stopped {
    pub reset: Unfinished,
    /// For each host, a line that counts the changes which the next daemon will not have.
    pub forgotten: Vec<String>,
}

/// A change to one host's routes, ACLs, ports or neighbours, or a query of them.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum HostCommand {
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
pub(crate) struct CaptureRequest {
    pub host: Option<String>,
    pub port: Option<String>,
    pub filter: String,
    pub count: Option<u64>,
    pub snaplen: u32,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct CaptureTotals {
    pub frames: u64,
    pub missed: u64,
}

impl Request {
    /// Whether the request changes nothing and shows no one's traffic, so that members of the
    /// daemon's group may make it. They may ping, as their programs may send any datagram.
    pub(crate) fn is_read_only(&self) -> bool {
        match self {
            Self::Show(_) | Self::Sessions(_) | Self::WatchSessions | Self::Ping(_) => true,
            Self::Host { command, .. } => command.is_read_only(),
            Self::Clear(_) | Self::Capture(_) | Self::Reload(_) | Self::Down => false,
        }
    }
}

impl HostCommand {
    /// Whether the command loads a file of more than a few lines.
    fn may_take_long(&self) -> bool {
        use HostCommand::{AddRoutes, SetAcl, WithdrawRoutes};
        matches!(self, AddRoutes { text, .. } | WithdrawRoutes { text } | SetAcl { text: Some(text), .. } if text.len() > 4096)
    }

    pub(crate) fn is_read_only(&self) -> bool {
        use HostCommand::{GetRoutes, ListAcls, ListRoutes, ListRules};
        matches!(self, GetRoutes(_) | ListRoutes { .. } | ListAcls | ListRules { .. })
    }
}

pub(crate) type Reply = Result<Value, String>;

pub(crate) fn send(stream: &UnixStream, message: &impl Serialize) -> Result<()> {
    let mut line = BufWriter::with_capacity(1 << 16, stream);
    let sent = serde_json::to_writer(&mut line, message)
        .map_err(Into::into)
        .and_then(|()| line.write_all(b"\n"))
        .and_then(|()| line.flush());
    // Dropping the writer would flush again, and wait once more for a peer that has stopped
    // reading.
    _ = line.into_parts();
    Ok(sent?)
}

pub(crate) fn receive<T: DeserializeOwned>(mut stream: impl BufRead) -> Result<T> {
    let mut line = String::new();
    stream.read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

/// A connection to a running daemon.
pub(crate) struct Client(UnixStream);

impl Client {
    /// `None` if no daemon runs.
    pub(crate) fn find() -> Result<Option<Self>> {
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

    /// Connects to the daemon of one runtime folder. The caller vouches for the folder's owner.
    pub(crate) fn in_folder(folder: &std::path::Path) -> Option<Self> {
        UnixStream::connect(folder.join(SOCKET)).ok().map(Self)
    }

    pub(crate) fn require() -> Result<Self> {
        Self::find()?.with_context(|| format!("{}: start one with `fastsock up`", no_daemon()))
    }

    pub(crate) fn ask(self, request: &Request) -> Result<Value> {
        Ok(self.open(request)?.0)
    }

    pub(crate) fn rows(self, request: &Request) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.ask(request)?)?)
    }

    /// Sends a request. Returns the reply, and the stream for whatever follows it.
    pub(crate) fn open(self, request: &Request) -> Result<(Value, BufReader<UnixStream>)> {
        let is_table = matches!(request, Request::Host { command, .. } if command.may_take_long())
            || matches!(request, Request::Reload(_));
        let timeout = if is_table { TABLE_REPLY_TIMEOUT } else { REPLY_TIMEOUT };
        self.exchange(request, timeout)
    }

    /// Lists the sessions of a daemon of version 0.1.0, which `compare` and `bisect` may run.
    pub(crate) fn sessions_of_first_release(self) -> Result<Value> {
        Ok(self.exchange(&json!({ "Show": "Session" }), REPLY_TIMEOUT)?.0)
    }

    fn exchange(
        self,
        request: &impl Serialize,
        timeout: Duration,
    ) -> Result<(Value, BufReader<UnixStream>)> {
        self.0.set_read_timeout(Some(timeout))?;
        self.0.set_write_timeout(Some(REPLY_TIMEOUT))?;
        // A failed send is ignored, because a daemon that stops reading has replied with the
        // reason.
        _ = send(&self.0, request);
        let mut stream = BufReader::new(self.0);
        if stream.fill_buf().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            bail!(
                "the daemon has not answered for {} s: continue it if it is stopped (`kill -CONT`), or \
                 kill it and start another",
                timeout.as_secs()
            );
        }
        let reply: Reply = receive(&mut stream).context("the daemon did not answer")?;
        stream.get_ref().set_read_timeout(None)?;
        Ok((reply.map_err(|refusal| anyhow!(refusal))?, stream))
    }
}

/// Has the daemon execute a command on `host`, which is by default the first.
pub(crate) fn run_on_host<T: DeserializeOwned>(
    host: Option<&str>,
    command: HostCommand,
) -> Result<Result<T, Refusal>> {
    let request = Request::Host { host: host.map(str::to_owned), command };
    Ok(serde_json::from_value(Client::require()?.ask(&request)?)?)
}

/// The versions of fastsock and DPDK, with `daemon`, which describes the running daemon.
pub(crate) fn version(daemon: Value) -> Value {
    let dpdk = fastsock_runtime::control::dpdk_version().replace("DPDK ", "");
    json!({ "fastsock": env!("CARGO_PKG_VERSION"), "dpdk": dpdk, "daemon": daemon })
}

pub(crate) fn peer_uid(stream: &UnixStream) -> Result<u32> {
    Ok(fastsock_session::control::peer(stream)?.uid)
}

pub(crate) fn no_daemon() -> String {
    let folders = runtime_dir::candidates();
    let names: Vec<_> = folders.iter().map(|folder| folder.display().to_string()).collect();
    format!("no daemon is running in {}", names.join(" or "))
}
