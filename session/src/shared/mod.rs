//! The memory that one application shares with the daemon.
//!
//! The application can write all of it. So the daemon reaches it only through atomics and raw
//! copies, checks every index, and bounds every loop: scribbling harms the scribbler alone.

mod fifo;
#[cfg(not(loom))]
mod layout;
mod limits;
mod lock;
#[cfg(not(loom))]
mod options;
mod pool;
#[cfg(not(loom))]
mod records;
#[cfg(not(loom))]
mod routes;
#[cfg_attr(loom, path = "loom_segment.rs")]
mod segment;
mod shared_pool;
#[cfg(not(loom))]
mod slot;
mod slot_id;

pub use fifo::{CHUNK_SIZE, ChunkSource, Cursor, Fifo, Sink, Source, Span, WriteAhead, copy};
pub use limits::*;
pub use lock::{Lock, LockGuard, Owner};
pub use pool::PrivatePool;
pub use segment::Segment;
pub use shared_pool::SharedPool;
pub use slot_id::SlotId;
#[cfg(not(loom))]
pub use {
    layout::*,
    options::{Opt, OptionValues, Scope},
    records::{AcceptRecord, AddressCell, DatagramHeader, MAX_DATAGRAM},
    routes::SharedRoutes,
    slot::{Command, Slot, WakeSockets, kind, request, status},
};
