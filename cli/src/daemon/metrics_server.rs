//! The thread that serves the metrics, which a reload may start, stop or move to another address.

use std::net::{Shutdown, SocketAddr, TcpListener};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::thread::{Scope, ScopedJoinHandle};

use anyhow::Result;
use fastsock_runtime::control::Stack;

use super::metrics;
use super::server::await_readable;

pub(super) struct MetricsServer<'scope, 'env> {
    stack: &'env Stack,
    threads: &'scope Scope<'scope, 'env>,
    serving: Option<Serving<'scope>>,
}

/// Dropping this stops the thread and closes its listener.
struct Serving<'scope> {
    address: SocketAddr,
    stopper: UnixStream,
    thread: Option<ScopedJoinHandle<'scope, ()>>,
}

/// A bound address that is not yet served.
pub(super) struct Bound {
    address: SocketAddr,
    listener: TcpListener,
    stop: (UnixStream, UnixStream),
}

impl Bound {
    pub(super) fn to(address: Option<SocketAddr>) -> Result<Option<Self>> {
        let bind = |address| {
            Ok(Self { address, listener: metrics::listen(address)?, stop: UnixStream::pair()? })
        };
        address.map(bind).transpose()
    }
}

impl<'scope, 'env> MetricsServer<'scope, 'env> {
    pub(super) fn start(
        stack: &'env Stack,
        threads: &'scope Scope<'scope, 'env>,
        bound: Option<Bound>,
    ) -> Self {
        let mut server = Self { stack, threads, serving: None };
        server.serve(bound);
        server
    }

    /// Checks that `address` is free, as far as that shows while the present one is served.
    pub(super) fn check(&self, address: Option<SocketAddr>) -> Result<()> {
        Bound::to(address.filter(|it| !self.has_port(*it))).map(drop)
    }

    /// Moves to `address` if that can be bound and `change` then succeeds.
    pub(super) fn move_if<T>(
        &mut self,
        address: Option<SocketAddr>,
        change: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let old = self.serving.as_ref().map(|serving| serving.address);
        if old == address {
            return change();
        }
        // A wildcard and another address cannot have one port at the same time.
        let must_close_first = address.is_some_and(|it| self.has_port(it));
        if must_close_first {
            self.serving = None;
        }
        let outcome = Bound::to(address).and_then(|bound| Ok((change()?, bound)));
        match outcome {
            Ok((changed, bound)) => {
                self.serve(bound);
                Ok(changed)
            }
            Err(error) => {
                if must_close_first {
                    self.serve(Bound::to(old)?);
                }
                Err(error)
            }
        }
    }

    fn has_port(&self, address: SocketAddr) -> bool {
        self.serving.as_ref().is_some_and(|serving| serving.address.port() == address.port())
    }

    fn serve(&mut self, bound: Option<Bound>) {
        let stack = self.stack;
        self.serving = bound.map(|Bound { address, listener, stop: (stopping, stopper) }| {
            let thread = self.threads.spawn(move || {
                while await_readable([stopping.as_fd(), listener.as_fd()]) != 0 {
                    if let Err(error) = metrics::answer_next(&listener, stack) {
                        tracing::debug!("a client of the metrics was not served: {error:#}");
                    }
                }
            });
            Serving { address, stopper, thread: Some(thread) }
        });
    }
}

impl Drop for Serving<'_> {
    fn drop(&mut self) {
        _ = self.stopper.shutdown(Shutdown::Write);
        self.thread.take().map(ScopedJoinHandle::join);
    }
}
