//! Clients that stay connected while a thread of their own serves them: captures and pings.

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Weak};
use std::thread::Scope;
use std::time::Duration;

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::control::{self, Reply};

/// The clients of one kind. Dropping this disconnects them, which ends their threads.
pub(super) struct StreamingClients {
    /// What they are called, in the plural.
    kind: &'static str,
    most: usize,
    clients: Vec<Weak<UnixStream>>,
}

impl StreamingClients {
    pub(super) fn new(kind: &'static str, most: usize) -> Self {
        Self { kind, most, clients: Vec::new() }
    }

    /// Starts a thread that serves the client, or refuses it if there are too many.
    pub(super) fn start<'scope>(
        &mut self,
        threads: &'scope Scope<'scope, '_>,
        client: UnixStream,
        serve: impl FnOnce(&UnixStream) -> Result<()> + Send + 'scope,
    ) -> Result<()> {
        let Self { kind, most, clients } = self;
        clients.retain(|client| client.strong_count() > 0);
        if clients.len() == *most {
            let refusal = format!("{most} {kind} are running, which is the most: end one");
            return control::send(&client, &Reply::Err(refusal));
        }
        let client = Arc::new(client);
        clients.push(Arc::downgrade(&client));
        std::thread::Builder::new().spawn_scoped(threads, move || _ = serve(&client))?;
        Ok(())
    }
}

impl Drop for StreamingClients {
    fn drop(&mut self) {
        for client in self.clients.iter().filter_map(Weak::upgrade) {
            _ = client.shutdown(Shutdown::Both);
        }
    }
}

/// Waits up to `wait` for the client to shut down its sending side, and returns whether it has.
pub(super) fn is_asked_to_end(client: &UnixStream, wait: Duration) -> Result<bool> {
    let (entry, wait) = (&mut [PollFd::new(client, PollFlags::IN)], Timespec::try_from(wait)?);
    Ok(rustix::io::retry_on_intr(|| poll(entry, Some(&wait)))? > 0)
}
