//! fastsock's TCP/IP stack. Protocol logic is handed its time, frames and seed; only the lcore
//! loop touches DPDK or a clock.

pub mod acl;
mod addresses;
pub mod apps;
mod bindings;
mod checksum;
#[cfg(feature = "dpdk")]
pub mod config;
mod counters;
mod flow;
pub mod handoff;
mod host;
pub mod host_config;
#[cfg(feature = "dpdk")]
pub mod lcore;
pub mod limits;
pub mod lines;
pub mod memory;
mod net;
mod ready;
pub mod routing;
pub mod rss;
mod runs;
pub mod seam;
mod slab;
pub mod summary;
mod tcp;
pub mod time;
mod timer_wheel;
pub mod tls;
mod udp;
pub mod units;
pub mod wire;

pub use host::{Host, HostCopy};
