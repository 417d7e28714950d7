//! The running stack: hosts on DPDK ports, driven by pinned threads.
//!
//! [`config`] reads what to run, [`dataplane`] is what each lcore runs, and [`control`] is the
//! control plane, which starts, queries, changes and stops the stack from an ordinary thread. Each
//! of the three imports only those named before it.

pub mod config;
pub mod control;
pub mod dataplane;
