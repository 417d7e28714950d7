//! The memory that one application shares with the daemon.
//!
//! The application can write all of it. So the daemon reaches it only through atomics and raw
//! copies, checks every index, and bounds every loop: scribbling harms the scribbler alone.

mod fifo;
mod layout;
mod lock;
mod options;
mod pool;
mod records;
mod routes;
mod segment;
mod slot;

pub use fifo::{CHUNK_SIZE, ChunkSource, Cursor, Fifo, Sink, Source, Span, WriteAhead, copy};
pub use layout::*;
pub use lock::{Lock, LockGuard, Owner};
pub use options::{Opt, OptionValues, Scope};
pub use pool::{PrivatePool, SharedPool};
pub use records::{AcceptRecord, AddressCell, DatagramHeader, MAX_DATAGRAM};
pub use routes::SharedRoutes;
pub use segment::Segment;
pub use slot::{Command, Slot, SlotId, kind, request, status};
