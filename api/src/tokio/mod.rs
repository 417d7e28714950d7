//! Sockets for async programs, in the manner of `tokio::net`. They work on any tokio runtime, and
//! need none of its drivers: one thread for each host wakes their tasks.
//!
//! ```
//! use fastsock::tokio::{TcpListener, TcpStream};
//! use tokio::io::{AsyncReadExt, AsyncWriteExt};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> std::io::Result<()> {
//! let stack = fastsock::Stack::start(&fastsock::Config::lab())?;
//! let listener = TcpListener::bind_on(&stack.host("b")?, "198.18.0.2:7").await?;
//! let mut client = TcpStream::connect_on(&stack.host("a")?, "198.18.0.2:7").await?;
//! client.write_u32(42).await?;
//! assert_eq!(listener.accept().await?.0.read_u32().await?, 42);
//! # Ok(())
//! # }
//! ```

mod reactor;
pub mod tcp;

use std::io::{IoSlice, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::{fmt, io};

use fastsock_session::client::CallError;
use fastsock_session::{Errno, Protocol};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{ToSocketAddrs, lookup_host};

use self::reactor::{Direction, Watch};
use crate::host::Host;
use crate::session::{Session, no_address};

/// Defines the async counterpart of a blocking socket type.
macro_rules! watched {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        pub struct $name {
            watch: Watch,
            socket: crate::$name,
        }

        impl $name {
            fn new(socket: crate::$name) -> io::Result<Self> {
                Ok(Self { watch: Watch::new(&socket.0)?, socket })
            }

            /// The address that the socket is bound to.
            pub fn local_addr(&self) -> io::Result<SocketAddr> {
                self.socket.local_addr()
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                self.socket.fmt(f)
            }
        }
    };
}

watched! {
    /// A socket that accepts connections.
    TcpListener
}

watched! {
    /// A connection. It is [`AsyncRead`] and [`AsyncWrite`].
    TcpStream
}

watched! {
    /// A datagram socket.
    UdpSocket
}

async fn resolve(address: impl ToSocketAddrs) -> io::Result<Vec<SocketAddr>> {
    Ok(lookup_host(address).await?.collect())
}

impl TcpListener {
    /// See [`crate::TcpListener::bind`].
    pub async fn bind(address: impl ToSocketAddrs) -> io::Result<Self> {
        Self::bind_on(&Host::from_environment()?, address).await
    }

    /// See [`crate::TcpListener::bind_on`].
    pub async fn bind_on(host: &Host, address: impl ToSocketAddrs) -> io::Result<Self> {
        Self::new(crate::TcpListener::bind_on(host, &resolve(address).await?[..])?)
    }

    /// Waits for a connection, and returns it with its peer's address.
    pub async fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        let (stream, peer) = self.watch.until(Direction::Read, || self.socket.accept()).await?;
        Ok((TcpStream::new(stream)?, peer))
    }
}

impl TcpStream {
    /// See [`crate::TcpStream::connect`].
    pub async fn connect(address: impl ToSocketAddrs) -> io::Result<Self> {
        Self::connect_on(&Host::from_environment()?, address).await
    }

    /// See [`crate::TcpStream::connect_on`].
    pub async fn connect_on(host: &Host, address: impl ToSocketAddrs) -> io::Result<Self> {
        let mut outcome = Err(no_address());
        for address in resolve(address).await? {
            if outcome.is_err() {
                outcome = Self::connect_to(host, address).await;
            }
        }
        outcome
    }

    /// The address that the socket is connected to.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        self.socket.peer_addr()
    }

    /// See [`crate::TcpStream::set_nodelay`].
    pub fn set_nodelay(&self, nodelay: bool) -> io::Result<()> {
        self.socket.set_nodelay(nodelay)
    }

    /// See [`crate::TcpStream::nodelay`].
    pub fn nodelay(&self) -> io::Result<bool> {
        self.socket.nodelay()
    }

    /// Waits until there is data to read, the stream has ended, or the connection has failed.
    ///
    /// If another task reads first, [`Self::try_read`] can still fail with
    /// [`io::ErrorKind::WouldBlock`].
    pub async fn readable(&self) -> io::Result<()> {
        self.watch.ready(Direction::Read).await
    }

    /// Waits until the send queue has room, or a write would fail.
    ///
    /// If another task writes first, [`Self::try_write`] can still fail with
    /// [`io::ErrorKind::WouldBlock`].
    pub async fn writable(&self) -> io::Result<()> {
        self.watch.ready(Direction::Write).await
    }

    /// Reads without waiting. Returns 0 at the end of the stream, and fails with
    /// [`io::ErrorKind::WouldBlock`] if there is no data yet.
    pub fn try_read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        (&self.socket).read(buffer)
    }

    /// Writes as much as fits without waiting, and returns the number of bytes. Fails with
    /// [`io::ErrorKind::WouldBlock`] if the send queue is full.
    pub fn try_write(&self, bytes: &[u8]) -> io::Result<usize> {
        (&self.socket).write(bytes)
    }

    /// Like [`Self::try_write`], but takes the bytes from several buffers in order.
    pub fn try_write_vectored(&self, buffers: &[IoSlice]) -> io::Result<usize> {
        (&self.socket).write_vectored(buffers)
    }

    /// Waits for data, and copies it to `buffer` without removing it from the queue. Returns 0 at
    /// the end of the stream.
    pub async fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.watch.until(Direction::Read, || self.socket.peek(buffer)).await
    }

    fn poll_receive(&self, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        self.watch.poll(Direction::Read, context, || {
            // Initialise only as much of the buffer as there are bytes to read.
            let room = buffer.remaining().min(self.socket.0.queues().readable.max(1));
            let count = self.try_read(buffer.initialize_unfilled_to(room))?;
            buffer.advance(count);
            Ok(())
        })
    }

    fn poll_send(&self, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.watch.poll(Direction::Write, context, || self.try_write(bytes))
    }

    fn poll_send_vectored(
        &self,
        context: &mut Context,
        buffers: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.watch.poll(Direction::Write, context, || self.try_write_vectored(buffers))
    }

    fn shutdown_write(&self) -> io::Result<()> {
        self.socket.shutdown(Shutdown::Write)
    }

    async fn connect_to(host: &Host, address: SocketAddr) -> io::Result<Self> {
        let stream = Self::new(crate::TcpStream(Session::open(host, Protocol::Tcp, address)?))?;
        let (session, address) = (&stream.socket.0, stream.socket.0.to_stack_address(address)?);
        let connected = || match session.connect(address).map_err(CallError::errno) {
            Err(Errno::INPROGRESS | Errno::ALREADY) => Err(io::ErrorKind::WouldBlock.into()),
            outcome => Ok(outcome?),
        };
        stream.watch.until(Direction::Write, connected).await?;
        Ok(stream)
    }
}

impl AsyncRead for TcpStream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        self.poll_receive(context, buffer)
    }
}

impl AsyncWrite for TcpStream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_send(context, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context,
        buffers: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.poll_send_vectored(context, buffers)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(self.shutdown_write())
    }
}

impl UdpSocket {
    /// See [`crate::UdpSocket::bind`].
    pub async fn bind(address: impl ToSocketAddrs) -> io::Result<Self> {
        Self::bind_on(&Host::from_environment()?, address).await
    }

    /// See [`crate::UdpSocket::bind_on`].
    pub async fn bind_on(host: &Host, address: impl ToSocketAddrs) -> io::Result<Self> {
        Self::new(crate::UdpSocket::bind_on(host, &resolve(address).await?[..])?)
    }

    /// See [`crate::UdpSocket::connect`].
    pub async fn connect(&self, address: impl ToSocketAddrs) -> io::Result<()> {
        self.socket.connect(&resolve(address).await?[..])
    }

    /// The address that the socket is connected to.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        self.socket.peer_addr()
    }

    /// See [`crate::UdpSocket::send_to`].
    pub async fn send_to(&self, payload: &[u8], address: impl ToSocketAddrs) -> io::Result<usize> {
        let address = lookup_host(address).await?.next().ok_or_else(no_address)?;
        self.watch.until(Direction::Write, || self.socket.send_to(payload, address)).await
    }

    /// See [`crate::UdpSocket::send`].
    pub async fn send(&self, payload: &[u8]) -> io::Result<usize> {
        self.watch.until(Direction::Write, || self.socket.send(payload)).await
    }

    /// See [`crate::UdpSocket::recv_from`].
    pub async fn recv_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.watch.until(Direction::Read, || self.socket.recv_from(buffer)).await
    }

    /// See [`crate::UdpSocket::recv`].
    pub async fn recv(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.recv_from(buffer).await.map(|(count, _)| count)
    }
}
