//! The control plane: starting, querying, changing and stopping a stack, from a thread that is not
//! an lcore. It reaches an lcore's state only by sending it a job, which runs between two turns.

mod capture;
mod drain;
mod error;
mod host_control;
mod host_tables;
mod kernel_tap;
mod lcore_thread;
mod memory;
mod port_opener;
mod port_setup;
mod report;
mod settings;
mod stack;
mod start;

pub use fastsock_dpdk::version as dpdk_version;

pub use capture::Capture;
pub use error::StartError;
pub use host_control::HostControl;
pub use port_opener::PortOpener;
pub use report::{CounterReport, InterfaceReport, NeighborReport, SessionReport};
pub use stack::Stack;
