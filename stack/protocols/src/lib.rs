//! fastsock's protocols. A [`Host`] is handed its time, its frames and its random seed, and does
//! no I/O. This crate does not depend on DPDK, and its `clippy.toml` bans clocks, files and
//! threads.
//!
//! | Module | Its job |
//! |---|---|
//! | `boundary` | The traits between a host and its ports below, and its sessions above |
//! | `host` | Ties the rest together, and takes each received frame to its protocol |
//! | `acl` | Access control lists |
//! | `forward` | IP forwarding: the fast path and the slow path |
//! | `route` | The route table, and the FIB that lcores read |
//! | `net` | ARP, neighbour discovery, IP, ICMP, reassembly and the output path |
//! | `demux` | Port bindings, RSS, and handing frames to the lcore that has their socket |
//! | `tcp`, `udp`, `tls` | The transports |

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
