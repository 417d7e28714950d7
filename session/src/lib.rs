//! All that crosses the boundary between the daemon and a program, and the client that gives
//! it the meaning of a socket.

#[cfg(not(loom))]
pub mod client;
#[cfg(not(loom))]
pub mod control;
pub mod doorbell;
pub mod runtime_dir;
pub mod shared;
mod sync;
#[cfg(not(loom))]
mod time;
pub mod tls;
mod types;
#[cfg(not(loom))]
pub mod vcl;
pub mod wake;

pub use rustix::io::Errno;
pub use types::{Congestion, DatagramInfo, Limit, Options, Protocol, TcpInfo, TcpState};
