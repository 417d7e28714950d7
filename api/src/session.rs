//! What all the socket types share: a session, with std's addresses and errors.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::ops::Deref;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{fmt, io};

use fastsock_session::client::{CallError, Handle, Socket};
use fastsock_session::shared::Opt;
use fastsock_session::{Errno, Protocol};

use crate::host::{self, Host};

#[derive(Clone)]
pub(crate) struct Session {
    socket: Socket,
    /// The session that has replaced this one after a daemon restart.
    reopened: Arc<OnceLock<Session>>,
}

/// Tries each address in turn, as std does.
pub(crate) fn first_that_works<T>(
    addresses: impl ToSocketAddrs,
    mut attempt: impl FnMut(SocketAddr) -> io::Result<T>,
) -> io::Result<T> {
    let mut outcome = Err(no_address());
    for address in addresses.to_socket_addrs()? {
        outcome = outcome.or_else(|_| attempt(address));
    }
    outcome
}

pub(crate) fn no_address() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, "could not resolve to any address")
}

impl Session {
    /// Opens a socket of the same family as `address`.
    pub(crate) fn open(host: &Host, protocol: Protocol, address: SocketAddr) -> io::Result<Self> {
        Ok(Socket::open(host.attachment()?, protocol, address.is_ipv6())?.into())
    }

    /// Runs `call` on a listener or UDP socket. If its daemon has died, tries to reopen the socket
    /// and repeats the call.
    pub(crate) fn reopening<T>(
        &self,
        mut call: impl FnMut(&Handle) -> Result<T, CallError>,
    ) -> io::Result<T> {
        loop {
            let latest = self.latest();
            match call(&latest.socket) {
                Err(CallError::Dormant) => latest.reopen(),
                outcome => return Ok(outcome?),
            };
        }
    }

    fn latest(&self) -> &Self {
        self.reopened.get().map_or(self, |next| next.latest())
    }

    fn reopen(&self) -> Option<()> {
        let successor = host::successor_of(self.socket.attachment())?;
        let socket = self.socket.reopen(successor, |_| Err(Errno::OPNOTSUPP)).ok()?;
        self.reopened.set(socket.into()).ok()
    }

    /// Converts an IPv4-mapped address to plain IPv4, which is the only form that the stack
    /// accepts.
    pub(crate) fn to_stack_address(&self, address: SocketAddr) -> io::Result<SocketAddr> {
        if address.is_ipv6() && !self.is_ipv6() {
            return Err(io::Error::from_raw_os_error(libc::EAFNOSUPPORT));
        }
        Ok(SocketAddr::new(address.ip().to_canonical(), address.port()))
    }

    /// Converts an IPv4 address to IPv4-mapped form if this is an IPv6 socket.
    pub(crate) fn to_user_address(&self, address: SocketAddr) -> SocketAddr {
        match address.ip() {
            IpAddr::V4(v4) if self.is_ipv6() => (v4.to_ipv6_mapped(), address.port()).into(),
            _ => address,
        }
    }

    pub(crate) fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.to_user_address(self.local_address()?))
    }

    pub(crate) fn peer_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.to_user_address(self.remote_address()?))
    }

    pub(crate) fn set_flag(&self, option: Opt, on: bool) -> io::Result<()> {
        Ok(self.set_option(option, on.into())?)
    }

    pub(crate) fn flag(&self, option: Opt) -> bool {
        self.options().is_on(option)
    }

    pub(crate) fn set_timeout(&self, option: Opt, timeout: Option<Duration>) -> io::Result<()> {
        if timeout == Some(Duration::ZERO) {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "a timeout cannot be zero"));
        }
        let milliseconds = timeout.map_or(0, |timeout| timeout.as_nanos().div_ceil(1_000_000));
        Ok(self.set_option(option, milliseconds.try_into().unwrap_or(i32::MAX))?)
    }
}

impl From<Socket> for Session {
    fn from(socket: Socket) -> Self {
        Self { socket, reopened: Arc::default() }
    }
}

impl Deref for Session {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.latest().socket
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (local, peer) = (self.local_addr().ok(), self.peer_addr().ok());
        f.debug_struct("Session").field("local", &local).field("peer", &peer).finish()
    }
}

/// The methods that every blocking socket type has.
macro_rules! common_methods {
    () => {
        /// The address that the socket is bound to.
        pub fn local_addr(&self) -> io::Result<SocketAddr> {
            self.0.local_addr()
        }

        /// Another handle to the same socket.
        pub fn try_clone(&self) -> io::Result<Self> {
            Ok(Self(self.0.clone()))
        }

        /// Makes calls fail with [`io::ErrorKind::WouldBlock`] where they would wait.
        pub fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
            self.0.set_nonblocking(nonblocking);
            Ok(())
        }

        /// Whether the socket is non-blocking. See [`Self::set_nonblocking`].
        pub fn nonblocking(&self) -> io::Result<bool> {
            Ok(self.0.is_nonblocking())
        }

        /// Takes the pending error, as `SO_ERROR` does.
        pub fn take_error(&self) -> io::Result<Option<io::Error>> {
            Ok(self.0.take_error().map(io::Error::from))
        }
    };
}

/// The methods of the blocking socket types that carry data.
macro_rules! data_methods {
    () => {
        /// The address that the socket is connected to.
        pub fn peer_addr(&self) -> io::Result<SocketAddr> {
            self.0.peer_addr()
        }

        /// Limits how long a receive waits before it fails with [`io::ErrorKind::WouldBlock`].
        pub fn set_read_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
            self.0.set_timeout(Opt::ReceiveTimeout, timeout)
        }

        /// The limit from [`Self::set_read_timeout`], rounded up to whole milliseconds.
        pub fn read_timeout(&self) -> io::Result<Option<Duration>> {
            Ok(self.0.timeout(Opt::ReceiveTimeout))
        }

        /// Limits how long a send waits before it fails with [`io::ErrorKind::WouldBlock`].
        pub fn set_write_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
            self.0.set_timeout(Opt::SendTimeout, timeout)
        }

        /// The limit from [`Self::set_write_timeout`], rounded up to whole milliseconds.
        pub fn write_timeout(&self) -> io::Result<Option<Duration>> {
            Ok(self.0.timeout(Opt::SendTimeout))
        }
    };
}

pub(crate) use {common_methods, data_methods};
