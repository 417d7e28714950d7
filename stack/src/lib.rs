//! fastsock's TCP/IP stack. Protocol logic is handed its time, frames and seed; only the lcore
//! loop touches DPDK or a clock.

pub mod apps;
pub mod host_config;
pub mod seam;
pub mod summary;
pub mod time;
pub mod wire;
