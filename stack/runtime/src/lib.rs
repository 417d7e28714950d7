//! The running stack: hosts on DPDK ports, driven by pinned threads.
//!
//! [`config`] reads what to run, [`control`] starts, queries and stops it from an ordinary thread,
//! and [`dataplane`] is what each lcore runs.

pub mod config;
pub mod control;
pub mod dataplane;
