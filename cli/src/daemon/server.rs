//! The daemon's end of the control socket.

use std::io::Read;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use anyhow::Result;
use fastsock_stack::lcore::Stack;
use rustix::event::{PollFd, PollFlags, poll};
use serde_json::json;

use super::folder::Folder;
use crate::control::{self, Reply, Request, Topic};
use crate::tables;

/// Clients are served in turn, so none may dawdle.
const PATIENCE: Duration = Duration::from_secs(2);
/// Enough for any question. Only those who may change tables send more.
const LONGEST_QUESTION: u64 = 1 << 20;
/// A file of tabs and line breaks doubles in JSON.
const LONGEST_ORDER: u64 = 2 * tables::LONGEST_FILE + LONGEST_QUESTION;
const NOT_AN_OWNER: &str = "only root or the daemon's own user may change its routes and ACLs";

pub struct Server {
    listener: UnixListener,
    /// Readable once a signal has told us to stop.
    signals: UnixStream,
    folder: String,
}

impl Server {
    pub fn bind(folder: &Folder) -> Result<Self> {
        let (signals, writer) = UnixStream::pair()?;
        for signal in super::STOP_SIGNALS {
            signal_hook::low_level::pipe::register(signal, writer.try_clone()?)?;
        }
        let listener = folder.listen(control::SOCKET)?;
        Ok(Self { listener, signals, folder: folder.root().display().to_string() })
    }

    /// Answers until it is told to stop. Returns the client that told it, if it was not a signal.
    pub fn run(self, stack: &Stack) -> Result<Option<UnixStream>> {
        loop {
            let mut fds = [
                PollFd::new(&self.signals, PollFlags::IN),
                PollFd::new(&self.listener, PollFlags::IN),
            ];
            rustix::io::retry_on_intr(|| poll(&mut fds, None))?;
            if !fds[0].revents().is_empty() {
                return Ok(None);
            }
            match self.answer_next(stack) {
                Ok(None) => {}
                Ok(stopper) => return Ok(stopper),
                Err(error) => tracing::debug!("a control client was not served: {error:#}"),
            }
        }
    }

    /// Returns the client, unanswered, if it stops the daemon.
    fn answer_next(&self, stack: &Stack) -> Result<Option<UnixStream>> {
        let (client, _) = self.listener.accept()?;
        client.set_read_timeout(Some(PATIENCE))?;
        client.set_write_timeout(Some(PATIENCE))?;
        let owners = [0, rustix::process::geteuid().as_raw()];
        let is_owner = owners.contains(&control::peer_uid(&client)?);
        let mut request = (&client).take(if is_owner { LONGEST_ORDER } else { LONGEST_QUESTION });
        let reply: Reply = match control::receive(&mut request) {
            Ok(Request::Show(topic)) => self.describe(stack, topic),
            Ok(Request::Table { host, order }) if is_owner || !order.changes_something() => {
                let host = stack.host(host.as_deref()).map_err(|refusal| refusal.reason);
                host.map(|host| json!(order.carry_out(&host)))
            }
            Ok(Request::Table { .. }) => Err(NOT_AN_OWNER.into()),
            Err(_) if !is_owner && request.limit() == 0 => Err(NOT_AN_OWNER.into()),
            Ok(Request::Down) if is_owner => return Ok(Some(client)),
            Ok(Request::Down) => Err("only root or the daemon's own user may stop it".into()),
            Err(_) => Err(format!(
                "the daemon, version {}, does not know that request",
                env!("CARGO_PKG_VERSION")
            )),
        };
        control::send(&client, &reply).map(|()| None)
    }

    fn describe(&self, stack: &Stack, topic: Topic) -> Reply {
        Ok(match topic {
            Topic::Version => crate::show::version(json!({
                "pid": std::process::id(),
                "folder": self.folder,
                "build": if cfg!(debug_assertions) { "debug" } else { "release" },
                "lcores": stack.cpus(),
                "hugepages": stack.uses_hugepages(),
            })),
            Topic::Interface => json!(stack.interfaces()),
            Topic::Session => json!(stack.sessions()),
            Topic::Errors => json!(stack.counters()),
            Topic::Runtime => json!(stack.runtime()),
            Topic::Apps => json!(stack.apps()),
            Topic::Neighbor => json!(stack.neighbors()),
            Topic::Route | Topic::Acl => return Err("that topic is listed in pages".into()),
        })
    }
}
