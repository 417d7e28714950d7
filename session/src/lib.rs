//! All that crosses the boundary between the daemon and a program, and the client that gives
//! it the meaning of a socket.

pub mod runtime_dir;
mod types;

pub use rustix::io::Errno;
pub use types::{Congestion, DatagramInfo, Options, Protocol, TcpInfo, TcpState};
