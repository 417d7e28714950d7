//! Safe DPDK. The EAL, pools and ports are set up once and last as long as the process, as DPDK
//! cannot start twice; queues and mbufs have one owner each.

mod cable;
mod carrier;
mod device;
mod disconnect;
mod eal;
mod error;
mod frame;
mod interrupt_thread;
mod kernel_drops;
mod link;
mod log;
mod mbuf;
pub mod memory;
mod pci;
mod permissions;
mod pool;
mod port;
mod queue;
mod ring_slots;
mod running;
mod rx_interrupts;
mod shaper;
mod signals;
mod status;
pub mod sysfs;
mod tap;
mod tap_queue;

pub use carrier::CarrierWatch;
pub use device::DeviceSpec;
pub use eal::{Eal, LcoreGuard, version};
pub use error::Error;
pub use mbuf::Mbuf;
pub use pci::Pci;
pub use pool::{Allocator, Pool, PoolSize};
pub use port::{Descriptors, Port, PortDrops, PortSetup, RSS, UnstartedPort};
pub use queue::Queue;
pub use running::Features;
pub use rx_interrupts::RxInterrupts;
pub use shaper::{CableDrops, Impairments, Shaper};
pub use tap::Tap;
