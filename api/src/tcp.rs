//! Blocking TCP, in the manner of std.

use std::io::{self, IoSlice, Read, Write};
use std::net::{Shutdown, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use fastsock_session::client::{CallError, Flags, Gather};
use fastsock_session::shared::Opt;
use fastsock_session::{Errno, Protocol};

use crate::host::Host;
use crate::session::{Session, common_methods, data_methods, first_that_works};

/// The listen backlog. The stack reduces it to its own limit.
const BACKLOG: i32 = i32::MAX;

/// A socket that accepts connections, like [`std::net::TcpListener`].
#[derive(Debug)]
pub struct TcpListener(pub(crate) Session);

/// A connection, like [`std::net::TcpStream`].
#[derive(Debug)]
pub struct TcpStream(pub(crate) Session);

impl TcpListener {
    /// Listens on the daemon's host that `FASTSOCK_HOST` names, or else on its first.
    pub fn bind(address: impl ToSocketAddrs) -> io::Result<Self> {
        Self::bind_on(&Host::from_environment()?, address)
    }

    /// Listens on `host`. A listener on `[::]` accepts IPv4 connections too.
    pub fn bind_on(host: &Host, address: impl ToSocketAddrs) -> io::Result<Self> {
        first_that_works(address, |address| {
            let session = Session::open(host, Protocol::Tcp, address)?;
            session.set_flag(Opt::ReuseAddress, true)?;
            session.bind(session.to_stack_address(address)?)?;
            session.listen(BACKLOG)?;
            Ok(Self(session))
        })
    }

    /// Waits for a connection, and returns it with its peer's address.
    pub fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        let session = Session::from(self.0.reopening(|it| it.accept(false, || Ok(())))?.0);
        let peer = session.to_user_address(session.accepted_from());
        Ok((TcpStream(session), peer))
    }

    /// Accepts connections for ever.
    pub fn incoming(&self) -> impl Iterator<Item = io::Result<TcpStream>> {
        std::iter::repeat_with(|| self.accept().map(|(stream, _)| stream))
    }

    common_methods!();
}

impl TcpStream {
    /// Connects from the daemon's host that `FASTSOCK_HOST` names, or else from its first.
    pub fn connect(address: impl ToSocketAddrs) -> io::Result<Self> {
        Self::connect_on(&Host::from_environment()?, address)
    }

    /// Connects from `host`.
    pub fn connect_on(host: &Host, address: impl ToSocketAddrs) -> io::Result<Self> {
        first_that_works(address, |address| Self::connect_to(host, address, None))
    }

    /// Like [`Self::connect`], but fails with [`io::ErrorKind::TimedOut`] after `timeout`.
    pub fn connect_timeout(address: &SocketAddr, timeout: Duration) -> io::Result<Self> {
        Self::connect_timeout_on(&Host::from_environment()?, address, timeout)
    }

    /// Like [`Self::connect_on`], but fails with [`io::ErrorKind::TimedOut`] after `timeout`.
    pub fn connect_timeout_on(
        host: &Host,
        address: &SocketAddr,
        timeout: Duration,
    ) -> io::Result<Self> {
        Self::connect_to(host, *address, Some(timeout))
    }

    /// Receives without taking the bytes out of the queue.
    pub fn peek(&self, mut buffer: &mut [u8]) -> io::Result<usize> {
        Ok(self.0.receive(&mut buffer, Flags { peek: true, ..Flags::default() })?)
    }

    /// Shuts down reading, writing or both.
    pub fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        Ok(self.0.shutdown(how)?)
    }

    /// Sets `TCP_NODELAY`, which turns off Nagle's algorithm so that small writes are sent at once.
    pub fn set_nodelay(&self, nodelay: bool) -> io::Result<()> {
        self.0.set_flag(Opt::NoDelay, nodelay)
    }

    /// Whether `TCP_NODELAY` is set. See [`Self::set_nodelay`].
    pub fn nodelay(&self) -> io::Result<bool> {
        Ok(self.0.flag(Opt::NoDelay))
    }

    common_methods!();
    data_methods!();

    fn connect_to(host: &Host, address: SocketAddr, timeout: Option<Duration>) -> io::Result<Self> {
        let session = Session::open(host, Protocol::Tcp, address)?;
        session.set_timeout(Opt::SendTimeout, timeout)?;
        match session.connect(session.to_stack_address(address)?).map_err(CallError::errno) {
            Err(Errno::INPROGRESS) => Err(Errno::TIMEDOUT),
            outcome => outcome,
        }?;
        session.set_timeout(Opt::SendTimeout, None)?;
        Ok(Self(session))
    }
}

impl Read for &TcpStream {
    fn read(&mut self, mut buffer: &mut [u8]) -> io::Result<usize> {
        if buffer.is_empty() {
            return Ok(0);
        }
        Ok(self.0.receive(&mut buffer, Flags::default())?)
    }
}

impl Write for &TcpStream {
    fn write(&mut self, mut bytes: &[u8]) -> io::Result<usize> {
        Ok(self.0.send(&mut bytes, Flags::default())?)
    }

    fn write_vectored(&mut self, buffers: &[IoSlice]) -> io::Result<usize> {
        let mut source = Gather::new(buffers.iter().map(|buffer| &**buffer));
        Ok(self.0.send(&mut source, Flags::default())?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for TcpStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self).read(buffer)
    }
}

impl Write for TcpStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self).write(bytes)
    }

    fn write_vectored(&mut self, buffers: &[IoSlice]) -> io::Result<usize> {
        (&*self).write_vectored(buffers)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
