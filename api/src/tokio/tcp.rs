//! The read and write halves of a [`TcpStream`], as in `tokio::net::tcp`.

use std::io::IoSlice;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{fmt, io};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::TcpStream;

/// The read half of a borrowed stream, from [`TcpStream::split`].
#[derive(Debug)]
pub struct ReadHalf<'a> {
    stream: &'a TcpStream,
}

/// The write half of a borrowed stream, from [`TcpStream::split`]. Dropping it does nothing.
#[derive(Debug)]
pub struct WriteHalf<'a> {
    stream: &'a TcpStream,
}

/// The read half of a stream, from [`TcpStream::into_split`].
#[derive(Debug)]
pub struct OwnedReadHalf {
    stream: Arc<TcpStream>,
}

/// The write half of a stream, from [`TcpStream::into_split`]. Dropping it shuts down writing, so
/// the peer reads the end of the stream.
#[derive(Debug)]
pub struct OwnedWriteHalf {
    stream: Arc<TcpStream>,
    shuts_down_on_drop: bool,
}

/// The error of reuniting halves of different streams. It gives both halves back.
#[derive(Debug)]
pub struct ReuniteError(pub OwnedReadHalf, pub OwnedWriteHalf);

impl TcpStream {
    /// Borrows the stream as two halves, so that one task can read and write at the same time.
    pub fn split(&mut self) -> (ReadHalf<'_>, WriteHalf<'_>) {
        (ReadHalf { stream: self }, WriteHalf { stream: self })
    }

    /// Splits the stream into two halves that can move to different tasks. The connection closes
    /// when both have been dropped.
    pub fn into_split(self) -> (OwnedReadHalf, OwnedWriteHalf) {
        let stream = Arc::new(self);
        let read = OwnedReadHalf { stream: stream.clone() };
        (read, OwnedWriteHalf { stream, shuts_down_on_drop: true })
    }
}

impl OwnedReadHalf {
    /// Puts the stream back together. Fails if the halves come from different streams.
    pub fn reunite(self, other: OwnedWriteHalf) -> Result<TcpStream, ReuniteError> {
        if !Arc::ptr_eq(&self.stream, &other.stream) {
            return Err(ReuniteError(self, other));
        }
        other.forget();
        Ok(Arc::into_inner(self.stream).expect("only the two halves refer to a stream"))
    }
}

impl OwnedWriteHalf {
    /// See [`OwnedReadHalf::reunite`].
    pub fn reunite(self, other: OwnedReadHalf) -> Result<TcpStream, ReuniteError> {
        other.reunite(self)
    }

    /// Drops this half without shutting down writing.
    pub fn forget(mut self) {
        self.shuts_down_on_drop = false;
    }
}

impl Drop for OwnedWriteHalf {
    fn drop(&mut self) {
        if self.shuts_down_on_drop {
            // This fails only if the connection has already ended.
            let _ = self.stream.shutdown_write();
        }
    }
}

impl fmt::Display for ReuniteError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the two halves come from different streams")
    }
}

impl std::error::Error for ReuniteError {}

/// Implements what every half has.
macro_rules! impl_half {
    ($half:ty) => {
        impl $half {
            /// See [`TcpStream::local_addr`].
            pub fn local_addr(&self) -> io::Result<SocketAddr> {
                self.stream.local_addr()
            }

            /// See [`TcpStream::peer_addr`].
            pub fn peer_addr(&self) -> io::Result<SocketAddr> {
                self.stream.peer_addr()
            }
        }

        impl AsRef<TcpStream> for $half {
            fn as_ref(&self) -> &TcpStream {
                &self.stream
            }
        }
    };
}

macro_rules! impl_read_half {
    ($half:ty) => {
        impl_half!($half);

        impl $half {
            /// See [`TcpStream::readable`].
            pub async fn readable(&self) -> io::Result<()> {
                self.stream.readable().await
            }

            /// See [`TcpStream::try_read`].
            pub fn try_read(&self, buffer: &mut [u8]) -> io::Result<usize> {
                self.stream.try_read(buffer)
            }

            /// See [`TcpStream::peek`].
            pub async fn peek(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
                self.stream.peek(buffer).await
            }
        }

        impl AsyncRead for $half {
            fn poll_read(
                self: Pin<&mut Self>,
                context: &mut Context,
                buffer: &mut ReadBuf,
            ) -> Poll<io::Result<()>> {
                self.stream.poll_receive(context, buffer)
            }
        }
    };
}

macro_rules! impl_write_half {
    ($half:ty) => {
        impl_half!($half);

        impl $half {
            /// See [`TcpStream::writable`].
            pub async fn writable(&self) -> io::Result<()> {
                self.stream.writable().await
            }

            /// See [`TcpStream::try_write`].
            pub fn try_write(&self, bytes: &[u8]) -> io::Result<usize> {
                self.stream.try_write(bytes)
            }

            /// See [`TcpStream::try_write_vectored`].
            pub fn try_write_vectored(&self, buffers: &[IoSlice]) -> io::Result<usize> {
                self.stream.try_write_vectored(buffers)
            }
        }

        impl AsyncWrite for $half {
            fn poll_write(
                self: Pin<&mut Self>,
                context: &mut Context,
                bytes: &[u8],
            ) -> Poll<io::Result<usize>> {
                self.stream.poll_send(context, bytes)
            }

            fn poll_write_vectored(
                self: Pin<&mut Self>,
                context: &mut Context,
                buffers: &[IoSlice],
            ) -> Poll<io::Result<usize>> {
                self.stream.poll_send_vectored(context, buffers)
            }

            fn is_write_vectored(&self) -> bool {
                true
            }

            fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
                Poll::Ready(Ok(()))
            }

            fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
                Poll::Ready(self.stream.shutdown_write())
            }
        }
    };
}

impl_read_half!(ReadHalf<'_>);
impl_read_half!(OwnedReadHalf);
impl_write_half!(WriteHalf<'_>);
impl_write_half!(OwnedWriteHalf);
