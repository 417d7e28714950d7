//! fastsock's protocols. A [`Host`] is handed its time, its frames and its random seed, and does
//! no I/O. This crate does not depend on DPDK, and its `clippy.toml` bans clocks, files and threads.

pub mod acl;
pub mod boundary;
mod counters;
pub mod demux;
mod forward;
mod host;
pub mod host_config;
pub mod limits;
pub mod memory;
pub mod net;
pub mod route;
pub mod summary;
mod tcp;
pub mod tls;
mod udp;
pub mod util;

pub use host::{Host, HostCopy};
