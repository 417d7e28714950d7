//! The control plane: starting, querying, changing and stopping a stack, from a thread that is not
//! an lcore. It reaches an lcore's state only by sending it a job, which runs between two turns.

mod capture;
mod draft;
mod drain;
mod error;
mod host_control;
mod host_tables;
mod kernel_tap;
mod lcore_thread;
mod link_up;
mod memory;
mod ping;
mod port_opener;
mod port_setup;
mod readdress;
mod reload;
mod report;
mod routing;
mod settings;
mod sockets;
mod stack;
mod start;

pub use fastsock_dpdk::version as dpdk_version;

pub use capture::Capture;
pub use draft::{Draft, HostDraft};
pub use error::StartError;
pub use host_control::HostControl;
pub use ping::Pinger;
pub use port_opener::PortOpener;
pub use reload::Applied;
pub use report::{
    CounterReport, InterfaceReport, ListenerReport, NeighborReport, SessionReport, TCP_STATES,
};
pub use settings::HostSettings;
pub use sockets::{SessionFilter, TcpReport};
pub use stack::Stack;
