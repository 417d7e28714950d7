//! fastsock's TCP/IP stack. Protocol logic is handed its time, frames and seed; only the lcore
//! loop touches DPDK or a clock.

pub mod acl;
pub mod apps;
mod bindings;
mod checksum;
mod counters;
mod flow;
mod host;
pub mod host_config;
#[cfg(feature = "dpdk")]
pub mod lcore;
pub mod limits;
pub mod lines;
mod net;
mod ready;
pub mod routing;
mod runs;
pub mod seam;
mod slab;
pub mod summary;
mod tcp;
pub mod time;
mod timer_wheel;
pub mod tls;
mod udp;
pub mod wire;

pub use host::Host;
