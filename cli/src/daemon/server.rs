//! The daemon's end of the control socket.

use std::io::Read;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use anyhow::Result;
use fastsock_stack::lcore::Stack;
use rustix::event::{PollFd, PollFlags, poll};
use serde_json::{Value, json};

use super::folder::Folder;
use crate::control::{self, Reply, Request, Topic};

/// Clients are served in turn, so none may dawdle.
const PATIENCE: Duration = Duration::from_secs(2);
const LONGEST_REQUEST: u64 = 4096;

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
        let reply: Reply = match control::receive((&client).take(LONGEST_REQUEST)) {
            Ok(Request::Show(topic)) => Ok(self.describe(stack, topic)),
            Ok(Request::Down) if owners.contains(&control::peer_uid(&client)?) => {
                return Ok(Some(client));
            }
            Ok(Request::Down) => Err("only root or the daemon's own user may stop it".into()),
            Err(_) => Err(format!(
                "the daemon, version {}, does not know that request",
                env!("CARGO_PKG_VERSION")
            )),
        };
        control::send(&client, &reply).map(|()| None)
    }

    fn describe(&self, stack: &Stack, topic: Topic) -> Value {
        match topic {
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
        }
    }
}
