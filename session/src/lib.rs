//! Everything that crosses the boundary between the daemon and a program.
//!
//! - `shared` is the memory segment that they share: sessions, their queues and the chunk pools.
//! - `wake` is the wake-up protocol, and `doorbell` applies it to an lcore's eventfd.
//! - `control` has the messages on the control connection, and `runtime_dir` says where to connect.
//! - `lifeline` tells programs that the daemon has died, and `credential` lets them into the next.
//! - `network` describes a host's interfaces, and `netlink_signal` says that they have changed.
//! - `client` is the program's side, which gives all this the meaning of a socket.
//!
//! The daemon's side is the crate `fastsock-session-server`.

#[cfg(not(loom))]
pub mod client;
#[cfg(not(loom))]
pub mod control;
#[cfg(not(loom))]
pub mod credential;
mod datagram;
pub mod doorbell;
pub mod hidden_fd;
mod ifindex;
#[cfg(not(loom))]
pub mod lifeline;
#[cfg(not(loom))]
pub mod namespace;
#[cfg(not(loom))]
pub mod netlink_signal;
pub mod network;
mod option_names;
mod pause;
pub mod prefetch;
pub mod runtime_dir;
pub mod seccomp;
pub mod shared;
mod sync;
#[cfg(not(loom))]
mod time;
pub mod tls;
mod types;
#[cfg(not(loom))]
pub mod vcl;
pub mod wake;

pub use datagram::{
    DatagramInfo, ExtendedError, MAX_MEMBERSHIPS, Membership, MtuDiscovery, QueuedError, SendRules,
    Sources,
};
pub use ifindex::Interface;
pub use option_names::OptionName;
pub use rustix::io::Errno;
#[cfg(not(loom))]
pub use time::wall_clock;
pub use types::{Congestion, Limit, Options, Protocol, TcpInfo, TcpState};
