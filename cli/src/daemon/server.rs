//! The daemon's end of `control.sock`, its signals, and the threads for captures and pings.

use std::io::{BufReader, Read};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread::Scope;
use std::time::Duration;

use anyhow::Result;
use fastsock_input::text_file::LONGEST_FILE;
use fastsock_runtime::control::{SessionFilter, SessionReport, Stack};
use rustix::event::{PollFd, PollFlags, poll};
use serde_json::{Value, json};

use super::folder::Folder;
use super::journal::Journal;
use super::metrics_server::{Bound, MetricsServer};
use super::reload::RunningConfig;
use super::streaming::StreamingClients;
use super::topics::Topics;
use super::{capture, ping, watchdog};
use crate::control::{self, HostCommand, Reply, Request, WATCHED_SESSIONS};
use crate::reload::{ReloadRequest, Reloaded};

/// Clients are served one at a time, so a slow one must not hold up the rest.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(2);
/// The size limit for a request from a user who may only read.
const LONGEST_QUERY: u64 = 1 << 20;
/// The size limit for an owner's request. JSON's escapes double a file of tabs and line breaks.
const LONGEST_COMMAND: u64 = 2 * LONGEST_FILE + LONGEST_QUERY;
const MAX_CAPTURES: usize = 8;
const MAX_PINGS: usize = 16;
const NOT_AN_OWNER: &str = "only root or the daemon's own user may do that: others may only look";

pub(super) struct Server {
    listener: UnixListener,
    metrics: Option<Bound>,
    /// Becomes readable when it is time to stop: on a signal, or when `stopper` is shut down.
    stopping: UnixStream,
    stopper: UnixStream,
    hangups: Hangups,
    folder: String,
}

/// A socket that gets a byte for each SIGHUP.
pub(super) struct Hangups(UnixStream);

impl Hangups {
    pub(super) fn catch() -> Result<Self> {
        let (receiver, sender) = UnixStream::pair()?;
        signal_hook::low_level::pipe::register(libc::SIGHUP, sender)?;
        Ok(Self(receiver))
    }
}

/// Answers requests, and holds the state that lasts from one client to the next.
struct RequestHandler<'scope, 'env> {
    stack: &'env Stack,
    topics: Topics<'env>,
    journal: Journal,
    config: &'env mut RunningConfig,
    metrics: MetricsServer<'scope, 'env>,
    threads: &'scope Scope<'scope, 'env>,
    captures: StreamingClients,
    pings: StreamingClients,
}

impl Server {
    pub(super) fn bind(
        folder: &Folder,
        metrics: Option<SocketAddr>,
        hangups: Hangups,
    ) -> Result<Self> {
        let (stopping, stopper) = UnixStream::pair()?;
        for signal in [libc::SIGINT, libc::SIGTERM] {
            signal_hook::low_level::pipe::register(signal, stopper.try_clone()?)?;
        }
        let metrics = Bound::to(metrics)?;
        let (listener, folder) = (folder.listen(control::SOCKET)?, folder.root().display());
        Ok(Self { listener, metrics, stopping, stopper, hangups, folder: folder.to_string() })
    }

    /// Answers until it is told to stop. Returns the client that told it, if it was not a signal.
    pub(super) fn run(
        &mut self,
        stack: &Stack,
        journal: Journal,
        config: &mut RunningConfig,
    ) -> Option<UnixStream> {
        let (bound, server) = (self.metrics.take(), &*self);
        std::thread::scope(|threads| {
            threads.spawn(|| watchdog::feed(stack, server.stopping.as_fd()));
            let mut handler = RequestHandler {
                stack,
                topics: Topics::new(stack, &server.folder),
                journal,
                config,
                threads,
                metrics: MetricsServer::start(stack, threads, bound),
                captures: StreamingClients::new("captures", MAX_CAPTURES),
                pings: StreamingClients::new("pings", MAX_PINGS),
            };
            let stop_client = server.serve(&mut handler);
            _ = server.stopper.shutdown(Shutdown::Write);
            stop_client
        })
    }

    fn serve(&self, handler: &mut RequestHandler) -> Option<UnixStream> {
        loop {
            match await_readable([
                self.stopping.as_fd(),
                self.hangups.0.as_fd(),
                self.listener.as_fd(),
            ]) {
                0 => return None,
                1 => {
                    // One reload serves all the signals that have come so far.
                    _ = (&self.hangups.0).read(&mut [0; 1024]);
                    handler.reload_for_signal();
                }
                _ => match self
                    .listener
                    .accept()
                    .map_err(Into::into)
                    .and_then(|it| handler.answer(it.0))
                {
                    Ok(None) => {}
                    Ok(stop_client) => return stop_client,
                    Err(error) => tracing::debug!("a client was not served: {error:#}"),
                },
            }
        }
    }
}

/// Waits until one of `fds` is readable, and returns the index of the first that is.
pub(super) fn await_readable<const N: usize>(fds: [BorrowedFd; N]) -> usize {
    loop {
        let mut polled = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        _ = poll(&mut polled, None);
        if let Some(index) = polled.iter().position(|fd| !fd.revents().is_empty()) {
            return index;
        }
    }
}

impl RequestHandler<'_, '_> {
    /// Returns the client if it stops the daemon.
    fn answer(&mut self, client: UnixStream) -> Result<Option<UnixStream>> {
        client.set_read_timeout(Some(CLIENT_TIMEOUT))?;
        client.set_write_timeout(Some(CLIENT_TIMEOUT))?;
        let (stack, owners) = (self.stack, [0, rustix::process::geteuid().as_raw()]);
        let is_owner = owners.contains(&control::peer_uid(&client)?);
        let mut request = (&client).take(if is_owner { LONGEST_COMMAND } else { LONGEST_QUERY });
        let received = control::receive::<Request>(BufReader::new(&mut request));
        let reply: Reply = match received {
            Ok(request) if !is_owner && !request.is_read_only() => Err(NOT_AN_OWNER.into()),
            Err(_) if !is_owner && request.limit() == 0 => Err(NOT_AN_OWNER.into()),
            Ok(Request::Sessions(filter)) => match stack.host(filter.host.as_deref()) {
                Ok(_) => return list(&client, stack.find_sessions(filter, usize::MAX)),
                Err(refusal) => Err(refusal.reason),
            },
            Ok(Request::WatchSessions) => {
                return list(
                    &client,
                    stack.find_sessions(SessionFilter::default(), WATCHED_SESSIONS),
                );
            }
            Ok(Request::Show(topic)) => Ok(self.topics.show(topic)),
            Ok(Request::Clear(topic)) => {
                self.topics.clear(topic);
                Ok(Value::Null)
            }
            Ok(Request::Host { host, command }) => self.execute(host.as_deref(), command),
            Ok(Request::Capture(request)) => {
                let serve = move |client: &_| capture::serve(stack, client, &request);
                return self.captures.start(self.threads, client, serve).map(|()| None);
            }
            Ok(Request::Ping(request)) => {
                let serve = move |client: &_| ping::serve(stack, client, &request);
                return self.pings.start(self.threads, client, serve).map(|()| None);
            }
            Ok(Request::Reload(request)) => self.reload(request).map(|reloaded| json!(reloaded)),
            Ok(Request::Down) => {
                _ = control::send(&client, &Reply::Ok(Value::Null));
                return Ok(Some(client));
            }
            Err(_) => Err(format!(
                "the daemon, version {}, does not know that request",
                env!("CARGO_PKG_VERSION")
            )),
        };
        control::send(&client, &reply).map(|()| None)
    }

    fn reload(&mut self, request: ReloadRequest) -> Result<Reloaded, String> {
        let context =
            if request.check { "the config would be refused" } else { "nothing was reloaded" };
        let outcome = self.config.reload(request, self.stack, &mut self.journal, &mut self.metrics);
        outcome.map_err(|error| format!("{context}: {error:#}"))
    }

    /// A signal's sender gets no answer, so the outcome is logged at a level that shows by default.
    fn reload_for_signal(&mut self) {
        match self.reload(ReloadRequest::default()) {
            Ok(reloaded) => {
                reloaded.warnings.iter().for_each(|warning| tracing::warn!("SIGHUP: {warning}"));
                tracing::warn!("SIGHUP: {}", reloaded.text(false).trim_end());
            }
            Err(error) => tracing::error!("SIGHUP: {error}"),
        }
    }

    fn execute(&mut self, host: Option<&str>, command: HostCommand) -> Reply {
        let host = self.stack.host(host).map_err(|refusal| refusal.reason)?;
        let is_read_only = command.is_read_only();
        let (outcome, changes) = command.execute(&host);
        if !is_read_only {
            self.journal.append(changes).map_err(|error| {
                format!("the change is in force, but a restart would lose it: {error:#}")
            })?;
        }
        Ok(json!(outcome))
    }
}

/// Serializes the rows directly. As a [`Reply`]'s JSON values they would take over ten times the
/// memory.
fn list(client: &UnixStream, rows: Vec<SessionReport>) -> Result<Option<UnixStream>> {
    control::send(client, &Ok::<_, String>(rows)).map(|()| None)
}
