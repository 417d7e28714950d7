//! The data plane: an lcore's run-to-completion loop, and everything between it and the ports.

pub(crate) mod device;
mod embedded;
pub(crate) mod idle;
pub(crate) mod lcore;
mod load;
pub(crate) mod mailboxes;
mod port_hooks;
pub(crate) mod sniffer;
pub(crate) mod tap;

pub use fastsock_dpdk::Mbuf;

pub use device::DpdkDevice;
pub use embedded::{EMBEDDED_TAG, EmbeddedApp};
pub use lcore::Lcore;
pub use load::RuntimeReport;
pub use sniffer::{Captured, FrameFilter};
