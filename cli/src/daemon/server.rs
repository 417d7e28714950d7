//! The daemon's end of `control.sock`, and the threads for captures, pings and metrics.

use std::io::{BufReader, Read};
use std::net::{Shutdown, SocketAddr, TcpListener};
use std::os::fd::AsFd;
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
use super::streaming::StreamingClients;
use super::topics::Topics;
use super::{capture, metrics, ping, watchdog};
use crate::control::{self, HostCommand, Reply, Request, WATCHED_SESSIONS};
use crate::signals::STOP_SIGNALS;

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
    metrics: Option<TcpListener>,
    /// Becomes readable when it is time to stop: on a signal, or when `stopper` is shut down.
    stopping: UnixStream,
    stopper: UnixStream,
    folder: String,
}

/// Answers requests, and holds the state that lasts from one client to the next.
struct RequestHandler<'scope, 'env> {
    stack: &'env Stack,
    topics: Topics<'env>,
    journal: Journal,
    threads: &'scope Scope<'scope, 'env>,
    captures: StreamingClients,
    pings: StreamingClients,
}

impl Server {
    pub(super) fn bind(folder: &Folder, metrics: Option<SocketAddr>) -> Result<Self> {
        let (stopping, stopper) = UnixStream::pair()?;
        for signal in STOP_SIGNALS {
            signal_hook::low_level::pipe::register(signal, stopper.try_clone()?)?;
        }
        let metrics = metrics.map(metrics::listen).transpose()?;
        let (listener, folder) = (folder.listen(control::SOCKET)?, folder.root().display());
        Ok(Self { listener, metrics, stopping, stopper, folder: folder.to_string() })
    }

    /// Answers until it is told to stop. Returns the client that told it, if it was not a signal.
    pub(super) fn run(&self, stack: &Stack, journal: Journal) -> Option<UnixStream> {
        std::thread::scope(|threads| {
            if let Some(listener) = &self.metrics {
                let answer = move || metrics::answer_next(listener, stack).map(|()| None::<()>);
                threads.spawn(move || self.serve(listener, answer));
            }
            threads.spawn(|| watchdog::feed(stack, self.stopping.as_fd()));
            let topics = Topics::new(stack, &self.folder);
            let captures = StreamingClients::new("captures", MAX_CAPTURES);
            let pings = StreamingClients::new("pings", MAX_PINGS);
            let mut handler = RequestHandler { stack, topics, journal, threads, captures, pings };
            let stop_client =
                self.serve(&self.listener, || handler.answer(self.listener.accept()?.0));
            _ = self.stopper.shutdown(Shutdown::Write);
            stop_client
        })
    }

    /// Answers each client of `listener`, until an answer has a value or it is time to stop.
    fn serve<T>(
        &self,
        listener: &impl AsFd,
        mut answer: impl FnMut() -> Result<Option<T>>,
    ) -> Option<T> {
        loop {
            let mut fds = [self.stopping.as_fd(), listener.as_fd()]
                .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            _ = poll(&mut fds, None);
            match fds.map(|fd| !fd.revents().is_empty()) {
                [true, _] => return None,
                [false, false] => {}
                [false, true] => match answer() {
                    Ok(None) => {}
                    Ok(last) => return last,
                    Err(error) => tracing::debug!("a client was not served: {error:#}"),
                },
            }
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
