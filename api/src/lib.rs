//! A userspace TCP/IP stack on DPDK, for Rust programs.
//!
//! | To | Use |
//! |---|---|
//! | Keep std's or tokio's style, on the daemon that `fastsock up` started | [`TcpListener`], [`TcpStream`], [`UdpSocket`], and the same in [`mod@tokio`] |
//! | The same with no daemon | [`Stack::start`], then the `_on` constructors with [`Stack::host`] |
//! | Run on the lcores themselves, with no copy and no thread switch, and see raw frames | [`Stack::run`] and [`Lcore`] |
//!
//! ```
//! use std::io::{Read, Write};
//!
//! use fastsock::{Config, Stack, TcpListener, TcpStream};
//!
//! // Two hosts on a virtual cable. It needs no root, hugepages or NIC.
//! let stack = Stack::start(&Config::lab())?;
//! let listener = TcpListener::bind_on(&stack.host("b")?, "198.18.0.2:7")?;
//! TcpStream::connect_on(&stack.host("a")?, "198.18.0.2:7")?.write_all(b"hello")?;
//!
//! let mut received = String::new();
//! listener.accept()?.0.read_to_string(&mut received)?;
//! assert_eq!(received, "hello");
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! Both features are on by default. `embed` brings the stack, and needs DPDK to build; `tokio`
//! brings the async sockets. Sockets are not file descriptors, and do not survive `fork`.
#![warn(missing_docs)]

#[cfg(feature = "embed")]
mod embed;
mod host;
mod session;
mod tcp;
#[cfg(feature = "tokio")]
pub mod tokio;
mod udp;

#[cfg(feature = "embed")]
pub use embed::{Config, Event, Lcore, Port, Socket, Stack, Verdict};
pub use host::Host;
pub use tcp::{TcpListener, TcpStream};
pub use udp::UdpSocket;
